"""Read pickles, PyTorch's among them, without running anything they ask for.

`torch.load(weights_only=True)` will not do: it rejects protocol 5, which older lit-gpt files use,
and it reads every tensor at once. Here a tensor is only described until it is needed.
"""

import io
import math
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import torch
from torch import Tensor

from playground.checkpoints.checkpoint import StoredTensor
from playground.errors import PlaygroundError, refusing

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C  # files from before PyTorch 1.6 start with this number
_CHUNK = 2**24
_LARGEST_DESCRIPTION = 2**24  # bytes of `data.pkl`; a 6B model's with its optimizer has 200 kB
_MOST_NESTED_TUPLES = 1000
_TUPLE_CODES = (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)
_STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


@dataclass(frozen=True, slots=True)
class _Storage:
    key: str
    dtype: torch.dtype
    length: int


class _Inert:
    """A do-nothing replacement for a harmless object, such as a path, that a trainer pickled beside the weights."""

    def __init__(self, *_: object) -> None: ...
    def __setstate__(self, state: object) -> None: ...


_INERT = {
    *(("pathlib" + module, name) for module in ("", "._local") for name in ("PosixPath", "WindowsPath", "Path")),
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(("numpy", "dtype"), ("numpy", "ndarray"), ("argparse", "Namespace"), ("torch", "device")),
    *(("torch", name) for name in ("float32", "float16", "bfloat16")),
    *(("_codecs", "encode"), ("__builtin__", "set")),
}


@dataclass(frozen=True, slots=True)
class _Allowed:
    """A callable whose attributes a pickle cannot rewrite, as it could a function's."""

    call: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)

    def __setstate__(self, state: object) -> None:
        raise pickle.UnpicklingError("it tries to alter a function")


def _with_shallow_tuples(load: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wrap a pickle tuple opcode to refuse deep nesting, as hashing such a tuple would crash or hang Python."""

    def checked(unpickler: Any) -> None:
        load(unpickler)
        inner, count = [unpickler.stack[-1]], 0
        while inner := [item for outer in inner for item in outer if type(item) is tuple]:
            if (count := count + len(inner)) > _MOST_NESTED_TUPLES:
                raise pickle.UnpicklingError("its tuples nest too deeply")

    return checked


class _Unpickler(pickle._Unpickler):  # the C one sizes its memo by a number that the file chooses
    dispatch = {  # noqa: RUF012 (as in the base class)
        code: _with_shallow_tuples(load) if bytes([code]) in _TUPLE_CODES else load
        for code, load in pickle._Unpickler.dispatch.items()
        if bytes([code]) != pickle.BYTEARRAY8  # it fills as much memory as the file names
    }

    def __init__(self, stream: IO[bytes], file: "_TorchFile") -> None:
        super().__init__(stream, encoding="latin-1")
        self._file = file

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if (module, name) in _INERT:
            return type(name, (_Inert,), {})
        allowed: dict[tuple[str, str], Callable[..., Any]] = {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch", "Size"): tuple,
            ("torch._utils", "_rebuild_tensor_v2"): self._file.describe,
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
        }
        if (module, name) not in allowed:
            raise PlaygroundError(
                f"{self._file.name} is a pickle that asks for {module}.{name}, which is not on the allow-list; "
                "save the weights alone, or as safetensors."
            )
        return _Allowed(allowed[module, name])

    def persistent_load(self, pid: Any) -> _Storage:
        _, dtype, key, _, length, *_ = pid
        if not isinstance(dtype, torch.dtype) or not isinstance(length, int) or length < 0 or type(key) is not str:
            raise pickle.UnpicklingError("a storage is malformed")
        self._file.storages[key] = storage = _Storage(key, dtype, length)
        return storage


class _TorchFile:
    def __init__(self, opener: Opener, name: object) -> None:
        self._open, self.name = opener, name
        self.storages: dict[str, _Storage] = {}
        self._archive_folder: str | None = None
        self._offsets: dict[str, int] = {}  # of storages, in the old format

    def load(self) -> Any:
        with refusing(self._problem), self._open() as stream:
            is_zip = stream.read(2) == b"PK"
            stream.seek(0)
            return self._load_zip(stream) if is_zip else self._load_stream(stream)

    def _load_zip(self, stream: IO[bytes]) -> Any:
        with zipfile.ZipFile(stream) as archive:
            self._archive_folder = folder = PurePosixPath(archive.namelist()[0]).parts[0]
            if any(
                member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.filelist
            ):
                raise pickle.UnpicklingError("PyTorch does not pack files in this way")
            if archive.getinfo(f"{folder}/data.pkl").file_size > _LARGEST_DESCRIPTION:
                raise pickle.UnpicklingError("its list of tensors is too long")
            with archive.open(f"{folder}/data.pkl") as description:
                content = _Unpickler(io.BytesIO(description.read(_LARGEST_DESCRIPTION)), self).load()
            for storage in self.storages.values():
                if archive.getinfo(f"{folder}/data/{storage.key}").file_size < storage.length * storage.dtype.itemsize:
                    raise EOFError("a tensor is cut short")
            return content

    def _load_stream(self, stream: IO[bytes]) -> Any:
        first = _Unpickler(stream, self).load()
        if first != _OLD_FORMAT_MAGIC:
            return first
        _version, _system, content, keys = (_Unpickler(stream, self).load() for _ in range(4))
        position = stream.tell()
        for key in keys:
            self._offsets[key] = position + struct.calcsize("<q")  # each storage starts with its length
            position = self._offsets[key] + self.storages[key].length * self.storages[key].dtype.itemsize
        if position > stream.seek(0, 2):
            raise EOFError("a tensor is cut short")
        return content

    def describe(self, storage: _Storage, offset: int, shape: Any, strides: Any, *_: object) -> StoredTensor:
        if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
            raise pickle.UnpicklingError("a tensor is malformed")
        reach = (
            1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if math.prod(shape) else 0
        )
        if offset + reach > storage.length:
            raise pickle.UnpicklingError("a tensor reaches beyond its data")
        return StoredTensor(tuple(shape), storage.dtype, lambda: self._read(storage, offset, reach, shape, strides))

    def _read(self, storage: _Storage, offset: int, reach: int, shape: Any, strides: Any) -> Tensor:
        with refusing(self._problem), self._open() as stream, ExitStack() as opened:
            if self._archive_folder is None:
                stream.seek(self._offsets[storage.key])
            else:
                archive = opened.enter_context(zipfile.ZipFile(stream))
                stream = opened.enter_context(archive.open(f"{self._archive_folder}/data/{storage.key}"))
            stream.seek(offset * storage.dtype.itemsize, 1)
            data = torch.empty(reach, dtype=storage.dtype)
            buffer = data.view(torch.uint8).numpy().data
            for start in range(0, len(buffer), _CHUNK):
                size = min(_CHUNK, len(buffer) - start)
                buffer[start : start + size] = stream.read(size)
            return data.as_strided(shape, strides)

    def _problem(self, error: Exception) -> str:
        """The message for an error in reading the file. A damaged pickle can raise nearly anything."""
        if isinstance(error, OSError):
            return f"{self.name} cannot be read ({error.strerror or error}); check the file."
        cause = str(error)[:100] or type(error).__name__
        return f"{self.name} is truncated, damaged or no checkpoint ({cause}); fetch it again."


def load_pickle(opener: Opener, name: object) -> Any:
    """The content of a `torch.save` file or a plain pickle, with a `StoredTensor` for each tensor."""
    return _TorchFile(opener, name).load()
