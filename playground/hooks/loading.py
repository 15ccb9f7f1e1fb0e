"""Load generation hooks from files, names or objects, and serialise each hook's calls with a lock."""

import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from playground.errors import PlaygroundError, brief
from playground.files import ASSETS
from playground.hooks.lua import Userscript
from playground.request import InstalledHook

_FUNCTIONS = ("edit_request", "edit_logits", "on_token", "edit_text")
# A call may be waiting for the very run that waits for it, which cannot be seen from here.
_LONGEST_CALL = 60


def install(hook: object) -> InstalledHook:
    """Load a hook from an object, a .py or .lua path, or a bundled hook's name. It runs code, so trust the name."""
    if isinstance(hook, InstalledHook):
        return hook
    if isinstance(hook, str | Path) and Path(hook).suffix.lower() == ".lua":
        return InstalledHook(Path(hook).stem, Userscript.open(Path(hook)))
    if isinstance(hook, str | Path):
        installed = InstalledHook(Path(hook).stem, _run_file(Path(hook)))
    else:
        installed = InstalledHook(
            str(getattr(hook, "name", None) or getattr(hook, "__name__", type(hook).__name__)), hook
        )
    if not any(map(installed.has, _FUNCTIONS)):
        raise PlaygroundError(f"The hook {installed.name} has none of {', '.join(_FUNCTIONS)}; define one.")
    return installed


def file_name(hook: InstalledHook) -> str:
    """The file name of a generation hook (a Python or Lua plugin), by which it can be loaded from its folder."""
    if isinstance(hook.code, Userscript):
        return hook.code.path.name
    return hook.name if (ASSETS / "hooks" / f"{hook.name}.py").is_file() else f"{hook.name}.py"


def _run_file(path: Path) -> object:
    bundled = {file.stem: file for file in (ASSETS / "hooks").glob("*.py")}
    file = bundled.get(str(path), path)
    spec = importlib.util.spec_from_file_location(f"playground_hook_{file.stem}", file) if file.is_file() else None
    if spec is None or spec.loader is None:
        raise PlaygroundError(
            f"There is no hook {path}; name a .py or .lua file, or one of {', '.join(sorted(bundled))}."
        )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise PlaygroundError(f"The hook {path} failed to load ({brief(error, 200)}); repair it.") from error
    return module


class _Call(NamedTuple):
    thread: int
    deadline: float


class HookLocks:
    """A re-entrant lock for each hook, so that it gets one call at a time."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._calls: dict[int, _Call] = {}  # by the id of the hook's code, which several `InstalledHook`s may share
        self._changed = threading.Condition()

    def must_wait(self, hook: InstalledHook) -> bool:
        """Whether another thread is in a call of this hook, so that `held` would block."""
        call = self._calls.get(id(hook.code))
        return call is not None and call.thread != threading.get_ident() and monotonic() < call.deadline

    @contextmanager
    def held(self, hook: InstalledHook) -> Iterator[None]:
        """A context manager that holds a hook's lock. Raises if another thread has held it for over a minute."""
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


HOOK_LOCKS = HookLocks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HOOK_LOCKS.reset)
