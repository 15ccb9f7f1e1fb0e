"""A time limit on a call of a user's code, which raises `Overdue` at the line where that code is stuck."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

LONGEST_SECONDS = 20.0
_POLL_SECONDS = 0.25


class Overdue(BaseException):
    """Raised inside a call that has taken too long. As with Ctrl-C, `except Exception` does not catch it."""


class _Call(NamedTuple):
    thread: int
    began: float


class Watchdog:
    """Interrupts calls of users' code that pass a time limit, from a thread that lives only while there are any."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._calls: dict[FrameType, _Call] = {}  # by the frame of `call`
        self._lock = threading.Lock()
        self._is_watching = False

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Call the function under the time limit, and return its result.

        Code that is stuck in C, as in `sleep`, is interrupted only when that returns.
        """
        with self._lock:
            self._calls[sys._getframe()] = _Call(threading.get_ident(), time.monotonic())
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, name="playground-watchdog", daemon=True).start()
        try:
            return function(*arguments, **keywords)
        finally:
            with self._lock:
                self._calls.pop(sys._getframe(), None)

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                if not self._calls:
                    self._is_watching = False
                    return
                for caller, call in list(self._calls.items()):
                    if time.monotonic() - call.began > LONGEST_SECONDS and _may_interrupt(call.thread, caller):
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(
                            ctypes.c_ulong(call.thread), ctypes.py_object(Overdue)
                        )
                        del self._calls[caller]


def _may_interrupt(thread: int, caller: FrameType) -> bool:
    """Whether a thread is in the user's code called from the frame `caller`, and not in ours, which may hold locks."""
    frame = top = sys._current_frames().get(thread)
    while frame and not frame.f_globals.get("__name__", "").startswith("playground."):
        frame = frame.f_back
    return frame is caller and top is not caller


WATCHDOG = Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WATCHDOG.reset)
