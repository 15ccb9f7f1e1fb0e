"""An installed Lua userscript, with its source and config file, and the console that collects a run's output."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from playground.errors import PlaygroundError
from playground.files import read_limited, write_whole
from playground.hooks.lua.sandbox import Sandbox, UserscriptError

MODIFIERS = ("inmod", "genmod", "outmod")
_LARGEST = 10**7
_KEPT_CHARACTERS = 4000  # of a served script's output
_PRINTED_CHARACTERS = 10**7
_MOST_NOTICES = 20


class _NeedsRunError(Exception):
    """Raised when a script needs a model or a story at load time, so that it cannot be test-loaded."""


@dataclass(frozen=True)
class Userscript:
    path: Path
    source: bytes
    is_served: bool = False  # whether its runs are those of visitors, which must leave nothing behind

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read a script and test-load it, so that a broken one is refused now and a new one writes its config."""
        source = read_limited(path, _LARGEST).removeprefix(b"\xef\xbb\xbf")
        script = cls(path.absolute(), b"--" + source if source.startswith(b"#") else source)
        sandbox = Sandbox()
        try:
            state = sandbox.create(script.name)
            script.checked(sandbox.call(state, script.name, script._trial, "load", path.name, script.source, 0))
        except _NeedsRunError:
            pass
        finally:
            sandbox.close()
        return script

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def may_rewrite(self) -> bool:
        """Whether the script might replace generated tokens, in which case its output cannot be streamed."""
        return re.search(rb"\bgenerated\b", self.source) is not None

    @property
    def may_restart(self) -> bool:
        return b"restart_generation" in self.source

    @property
    def config_path(self) -> Path:
        return self.path.with_name(self.path.name + ".conf")

    def read_config(self) -> bytes:
        return read_limited(self.config_path, _LARGEST) if self.config_path.exists() else b""

    def write_config(self, content: bytes) -> None:
        write_whole(self.config_path, content)

    def checked(self, defined: list[Any]) -> set[str]:
        """The names of the script's callbacks, given a flag for each of `MODIFIERS`. Raises if it has none."""
        if not any(defined):
            raise UserscriptError(f"The userscript {self.name} has none of {', '.join(MODIFIERS)}; define one.")
        return {name for name, is_defined in zip(MODIFIERS, defined, strict=True) if is_defined}

    def _trial(self, request: str, *arguments: Any) -> tuple[object, ...]:
        """Answer a script's calls during the test load: only its config file is available, and output is dropped."""
        if request == "read_config":
            return (self.read_config(),)
        if request == "write_config":
            with suppress(PlaygroundError):
                if not self.read_config():
                    self.write_config(bytes.fromhex(arguments[0]))
        elif request not in ("print", "warn"):
            raise _NeedsRunError
        return ()


class Console:
    def __init__(self) -> None:
        self._notices: dict[str, None] = {}
        self._kept: dict[str, str] = {}
        self._printed = 0

    @property
    def notices(self) -> list[str]:
        """The scripts' warnings and captured output so far. Safe to read while the engine's thread adds more."""
        return [*self._notices.copy(), *(f"{name} printed:\n{text}" for name, text in self._kept.copy().items())]

    def notice(self, text: str) -> None:
        is_full = len(self._notices) >= _MOST_NOTICES and text not in self._notices
        self._notices["The userscripts had more to report than is shown here." if is_full else text] = None

    def print(self, script: Userscript, text: str) -> None:
        """Print a script's output to standard error, or on a server keep it as a notice for the visitor."""
        if script.is_served:
            kept = f"{self._kept[script.name]}\n{text}" if script.name in self._kept else text
            self._kept[script.name] = kept if len(kept) <= _KEPT_CHARACTERS else "…" + kept[-_KEPT_CHARACTERS:]
            return
        lines = "".join(f"[{script.name}] {line}\n" for line in text.split("\n"))
        self._printed += len(lines)
        if self._printed > _PRINTED_CHARACTERS:
            self.notice(f"{script.name} printed more than {_PRINTED_CHARACTERS:,} characters; the rest is left out.")
        else:
            sys.stderr.write(lines)
