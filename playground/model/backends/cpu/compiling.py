"""Compile kernels with Numba, through a disk cache that detects stale and corrupt entries.

Numba's cache looks only at the file of the outermost function, so it misses an edit to a helper in another file. It
also runs whatever bytes it finds.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc

_FOLDER = Path(__file__).parent
_SOURCES = [*sorted(_FOLDER.glob("*.py")), _FOLDER.parents[1] / "panels.py"]  # the last sets the weights' layout
_SOURCE_DIGEST = hashlib.sha256(b"".join(file.read_bytes() for file in _SOURCES)).hexdigest()


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Numba's disk cache of compiled kernels, with a checksum on each entry. One that fails it counts as missing."""

    def load(self, key: Any) -> Any:
        name = self._load_index().get(key)
        return _read_checked(self._data_path(name), (self._source_stamp, key)) if name else None

    def save(self, key: Any, data: Any) -> None:
        content = self._dump(data)
        with suppress(OSError):  # a full disk only costs the next start a compilation
            super().save(key, _checksum((self._source_stamp, key), content) + content)

    def _save_data(self, name: str, data: bytes) -> None:
        with self._open_for_write(self._data_path(name)) as file:
            file.write(data)

    def _save_index(self, overloads: dict[Any, str]) -> None:
        content = self._dump(overloads)
        self._save_data(self._index_name, _checksum("index", content) + content)

    def _load_index(self) -> Any:
        return _read_checked(self._index_path, "index") or {}


def _read_checked(path: str, key: Any) -> Any:
    with suppress(OSError):
        stored = Path(path).read_bytes()
        if stored[:32] == _checksum(key, stored[32:]):
            return pickle.loads(stored[32:])  # machine code that this program compiled, as in Numba's own cache
    return None


def _checksum(key: Any, content: bytes) -> bytes:
    return hashlib.sha256(f"{numba.__version__} {_SOURCE_DIGEST} {key}".encode() + content).digest()


def _cache_for(function: Any) -> Any:
    try:
        cache = FunctionCache(function)
    except RuntimeError:  # no folder can hold it
        return NullCache()
    own = hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).hexdigest()  # it may be in a subfolder
    cache._cache_file = _CheckedFiles(cache.cache_path, cache._impl.filename_base, own)
    return cache


def entry_point(*arguments: Any) -> Callable[[Any], Any]:
    """A decorator that compiles, with Numba, a function that Python calls with these types. It releases the GIL."""

    def compile_now(function: Any) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
        dispatcher._cache = _cache_for(function)
        dispatcher.compile(types.void(*arguments))
        dispatcher.disable_compile()
        return dispatcher

    return compile_now


def task(**options: Any) -> Callable[[Any], Any]:
    """A decorator that compiles a thread pool kernel: a function of a task's index, the task count and an address.

    The address is that of its int64 arguments.
    """

    def compile_now(function: Any) -> Any:
        kernel = CFunc(function, ((types.int64,) * 3, types.void), {}, {"error_model": "numpy", **options})
        kernel._cache = _cache_for(function)
        kernel.compile()
        return kernel

    return compile_now
