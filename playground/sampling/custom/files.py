"""Files of custom samplers: running them, running them again once they are saved, and sending them to workers."""

import linecache
import os
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from playground.errors import PlaygroundError, brief
from playground.files import read_text
from playground.sampling.custom.declaration import COLLECTED
from playground.sampling.custom.source import describe_failure, digest_of_text
from playground.sampling.custom.watchdog import WATCHDOG, Overdue
from playground.sampling.registry import Origin, Stage, custom_stages, register_custom

_LONGEST_WAIT = 2  # seconds, for another thread's reload; then the last good version serves


class Version(NamedTuple):
    """A snapshot of a custom sampler's Python file: its path, its source text and when it was read."""

    path: Path
    text: str
    read_at: int


@dataclass
class _File:
    good: Version
    stamp: object  # of the version on disk that was tried last
    problem: str = ""  # why that one was refused


class SamplerFiles:
    """The loaded Python files of custom samplers, reloaded when saved. They are run, so never load a visitor's path."""

    def __init__(self) -> None:
        self._files: dict[Path, _File] = {}
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._files)

    @property
    def problems(self) -> list[str]:
        """The error message of each sampler file whose latest saved text failed to load."""
        return [file.problem for file in list(self._files.values()) if file.problem]

    @property
    def is_stale(self) -> bool:
        """Whether any sampler file has changed on disk since the last attempt to load it."""
        return any(_stamp(path) != file.stamp for path, file in list(self._files.items()))

    def load(self, paths: Iterable[object]) -> list[str]:
        """Run the files, and return their samplers' names."""
        owners: dict[str, Path] = {}
        for path in dict.fromkeys(map(_checked_path, paths)):
            with self._lock:
                stamp, version = _stamp(path), _read(path)
                stages = _stages_of(version)
                for name in (stage.name for stage in stages):
                    if owners.setdefault(name, path) != path:
                        raise PlaygroundError(f"{owners[name].name} and {path.name} both define {name}; rename one.")
                _install(path, stages)
                self._files[path] = _File(version, stamp)
        return list(owners)

    def refresh(self) -> None:
        """Reload the sampler files that have changed on disk. If one fails, its last good version stays in use."""
        if not self._lock.acquire(timeout=_LONGEST_WAIT):
            return
        try:
            for path, file in list(self._files.items()):
                if (stamp := _stamp(path)) == file.stamp:
                    continue
                try:
                    _install(path, _stages_of(version := _read(path)))
                    file.good, file.problem = version, ""
                except PlaygroundError as error:
                    file.problem = f"{error} Its last good version stays in use.".replace(str(path), path.name)
                    print(file.problem, file=sys.stderr)
                file.stamp = stamp
        finally:
            self._lock.release()

    def forget(self) -> None:
        """Remove every custom sampler."""
        with self._lock:
            register_custom([], dropped=custom_stages())
            self._files = {}

    def shipment(self) -> "Shipment":
        return Shipment(tuple(file.good for file in list(self._files.values())))

    def receive(self, versions: Iterable[Version]) -> None:
        """Load, in a worker process, those of the server's sampler files that are newer than its own copies."""
        with self._lock:
            for version in versions:
                if version.path not in self._files or self._files[version.path].good.read_at < version.read_at:
                    _install(version.path, _stages_of(version))
                    self._files[version.path] = _File(version, _stamp(version.path))


@dataclass(frozen=True)
class Shipment:
    """The source of a server's custom sampler files, for a worker process. Unpickling a `Shipment` loads them."""

    versions: tuple[Version, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.versions,)


def _received(versions: tuple[Version, ...]) -> Shipment:
    SAMPLER_FILES.receive(versions)
    return Shipment(versions)


def load_samplers(*paths: str | os.PathLike[str]) -> list[str]:
    """Run Python files that use `@playground.sampler`, and return the samplers' names. A server follows their edits."""
    return SAMPLER_FILES.load(paths)


def _checked_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise PlaygroundError(f"A sampler file is named by its path, not by {brief(given)}; a function needs no file.")
    return Path(os.path.abspath(given))  # noqa: PTH100, as `resolve` would lose the name of a link


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _read(path: Path) -> Version:
    if _stamp(path) is None:
        raise PlaygroundError(f"There is no sampler file {path}; name a .py file that uses @playground.sampler.")
    return Version(path, read_text(path), time.time_ns())


def _stages_of(version: Version) -> list[Stage]:
    """Execute a custom sampler file's source, and return the logits processors that it defines.

    An import would trust cached bytecode, which misses two saves within a second.
    """
    path, text, _ = version
    module, stages = ModuleType(f"playground_sampler_{path.stem}"), list[Stage]()
    module.__file__, sys.modules[module.__name__] = str(path), module
    linecache.cache[str(path)] = (len(text), None, text.splitlines(keepends=True), str(path))
    token = COLLECTED.set(stages)
    try:
        WATCHDOG.call(exec, compile(text, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit, Overdue) as error:
        raise PlaygroundError(f"Loading samplers failed {describe_failure(error, str(path))}.") from error
    finally:
        COLLECTED.reset(token)
    if not stages:
        raise PlaygroundError(f"{path.name} defines no sampler; put @playground.sampler above a function.")
    origin = Origin(digest_of_text(text), path)
    return [replace(stage, origin=origin) for stage in stages]


def _install(path: Path, stages: list[Stage]) -> None:
    earlier = [name for name, stage in custom_stages().items() if stage.origin and stage.origin.file == path]
    try:
        register_custom(stages, dropped=earlier)
    except PlaygroundError as error:
        raise PlaygroundError(f"{path.name} cannot be used. {error}") from None


SAMPLER_FILES = SamplerFiles()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SAMPLER_FILES.renew_lock)
