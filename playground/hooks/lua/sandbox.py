"""The client of the subprocess in which Lua userscripts run, under limits on time and memory."""

import importlib.util
import marshal
import os
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError

INSTRUCTIONS = 100_000_000  # in one call of a script
SECONDS = 5.0  # likewise
MEMORY_MB = 128  # of one Lua state

_HERE = Path(__file__).parent
# Answers a script's request, a name and its arguments, with a tuple of values.
Host = Callable[..., tuple[object, ...]]


class UserscriptError(PlaygroundError):
    """Raised when a Lua userscript fails. The message already names the script."""


class Sandbox:
    def __init__(self) -> None:
        lupa = importlib.util.find_spec("lupa")
        if lupa is None or lupa.origin is None:
            raise PlaygroundError('Lua userscripts need lupa; install it with: pip install ".[lua]"')
        arguments = (_HERE / "worker.py", Path(lupa.origin).parents[1], MEMORY_MB * 2**20, SECONDS)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            raise PlaygroundError(f"No process could be started for the userscripts ({error}); try again.") from None
        if sys.platform == "linux" and self._process.stdin:
            import fcntl

            with suppress(OSError):  # so that a row of logits passes in one write
                fcntl.fcntl(self._process.stdin, fcntl.F_SETPIPE_SZ, 2**19)
        self._numbers = count()
        self._end = weakref.finalize(self, _end, self._process, os.getpid())

    @property
    def is_open(self) -> bool:
        return self._end.alive

    def close(self) -> None:
        self._end()

    def create(self, name: str) -> int:
        """Create an empty Lua interpreter in the subprocess, and return its handle."""
        state = next(self._numbers)
        self._exchange(name, lambda *_: (), state, "create", *_sources(), INSTRUCTIONS)
        return state

    def drop(self, state: int, name: str) -> None:
        self._exchange(name, lambda *_: (), state, "drop")

    def call(self, state: int, name: str, host: Host, command: str, *arguments: object) -> list[Any]:
        """Run a command of `runtime.lua` in the interpreter `state`, and return its results.

        `host` answers the script's calls into Python, and `name` names the script in errors.
        """
        succeeded, *results = self._exchange(name, host, state, command, *arguments)
        if succeeded:
            return results
        problem = _text(results[0])[:500].rstrip(".")
        if problem.endswith("not enough memory"):
            raise _failure(name, command, _limit("memory"))
        raise _failure(name, command, problem)

    def _exchange(self, name: str, host: Host, state: int, command: str, *arguments: object) -> list[Any]:
        try:
            kind, *values = self._reply_to(state, command, *arguments)
            while kind == "ask":
                try:
                    answer = (True, *host(*map(_text, values)))
                except PlaygroundError as error:  # the script may catch it
                    answer = (False, str(error))
                kind, *values = self._reply_to(*answer)
        except BaseException:  # the two sides are out of step
            self.close()
            raise
        if kind == "limit":
            self.close()
            raise _failure(name, command, _limit(_text(values[0])))
        return list(values)

    def _reply_to(self, *message: Any) -> Any:
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        # As one block of bytes, which `marshal` reads at once and not item by item.
        block = marshal.dumps(
            tuple(part.encode(errors="replace") if isinstance(part, str) else part for part in message)
        )
        try:
            marshal.dump(block, process.stdin)
            process.stdin.flush()
            return marshal.loads(marshal.load(process.stdout))
        except (OSError, EOFError, ValueError):
            return "limit", b"time" if process.wait() == 1 else b"crash"


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _limit(kind: str) -> str:
    return {
        "instructions": f"it ran more than {INSTRUCTIONS:,} instructions, the limit for one call",
        "time": f"it took more than {SECONDS:g} seconds, the limit for one call",
        "memory": f"it needed more than {MEMORY_MB} MB, the limit on memory",
    }.get(kind, "its process ended")


def _failure(name: str, command: str, problem: str) -> UserscriptError:
    place = f"in {command.split()[-1]}" if command.endswith("mod") else "to load"
    return UserscriptError(f"The userscript {name} failed {place} ({problem}); switch it off or repair it.")


@cache
def _sources() -> tuple[bytes, ...]:
    return tuple((_HERE / f"{name}.lua").read_bytes() for name in ("runtime", "environment", "kobold", "config_file"))


def _end(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() != owner:  # a fork inherits this object, but not the process
        return
    process.kill()
    with suppress(OSError), process:  # closes the pipes, and waits
        pass
