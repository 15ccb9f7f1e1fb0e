"""A lock per hook, so that it gets one call at a time across runs and threads, and need not guard its state."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import NamedTuple

from playground.errors import PlaygroundError
from playground.request import InstalledHook

# A call may be waiting for the very run that waits for it, which cannot be seen from here.
_LONGEST_CALL = 60


class _Call(NamedTuple):
    thread: int
    deadline: float


class Turns:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._calls: dict[int, _Call] = {}  # by the id of the hook's code, which several `InstalledHook`s may share
        self._changed = threading.Condition()

    def must_wait(self, hook: InstalledHook) -> bool:
        """Whether another thread is in a call of this hook, so that this one would block."""
        call = self._calls.get(id(hook.code))
        return call is not None and call.thread != threading.get_ident() and monotonic() < call.deadline

    @contextmanager
    def turn(self, hook: InstalledHook) -> Iterator[None]:
        """Hold a hook's lock for one call. It is re-entrant, and refuses once another call has taken too long."""
        key, thread = id(hook.code), threading.get_ident()
        with self._changed:
            while (call := self._calls.get(key)) and call.thread != thread:
                if monotonic() >= call.deadline:
                    raise PlaygroundError(
                        f"The hook {hook.name} has been in one call for over {_LONGEST_CALL} seconds, and takes one "
                        "at a time; switch it off, or try again when it has returned."
                    )
                self._changed.wait(call.deadline - monotonic())
            self._calls.setdefault(key, _Call(thread, monotonic() + _LONGEST_CALL))
        try:
            yield
        finally:
            if call is None:
                with self._changed:
                    self._calls.pop(key, None)
                    self._changed.notify_all()


TURNS = Turns()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=TURNS.reset)
