"""The header of a GGUF file. Each count and length is checked before anything is read or allocated for it.

The `gguf` package's reader trusts them all, and takes seconds and 100s of MB for a vocabulary.
"""

import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

from gguf import GGMLQuantizationType, GGUFValueType

# Real files have some 50 keys, 2,000 tensors and a million array entries, in a header of up to 50 MB.
_MOST_KEYS, _MOST_TENSORS, _MOST_ENTRIES, _MOST_BYTES = 2**12, 2**15, 2**22, 2**27
_MOST_DIMENSIONS, _LONGEST_NAME = 4, 2**16
_FORMATS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))  # struct's, by value type
_LENGTH = struct.Struct("<Q")


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]  # rows first
    type: GGMLQuantizationType
    offset: int  # in the file


def read_header(path: Path) -> tuple[dict[str, Any], list[TensorInfo]]:
    """The metadata and the tensors. Damage raises a ValueError or a struct.error."""
    with path.open("rb") as file:
        size = min(path.stat().st_size, _MOST_BYTES)
        with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as data:
            return _Parser(data).header()


class _Parser:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at, self._entries_left = data, 0, _MOST_ENTRIES

    def header(self) -> tuple[dict[str, Any], list[TensorInfo]]:
        magic, version = self._unpack("4sI")
        if magic != b"GGUF":
            raise ValueError("it does not begin as a GGUF")
        if version not in (2, 3):
            raise ValueError(f"it has version {version}" if version & 0xFFFF else "it is for a big-endian machine")
        tensor_count, key_count = self._count("tensors", _MOST_TENSORS), self._count("keys", _MOST_KEYS)
        values = {self._string(_LONGEST_NAME): self._value() for _ in range(key_count)}
        tensors = [self._tensor() for _ in range(tensor_count)]
        if len(values) < key_count or len({tensor.name for tensor in tensors}) < tensor_count:
            raise ValueError("two keys or tensors have one name")
        alignment = values.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise ValueError("its alignment is no power of two")
        start = self._at + -self._at % alignment
        return values, [tensor._replace(offset=start + tensor.offset) for tensor in tensors]

    def _tensor(self) -> TensorInfo:
        name, dimensions = self._string(_LONGEST_NAME), self._count("dimensions", _MOST_DIMENSIONS, "I")
        *shape, kind, offset = self._unpack(f"{dimensions}QIQ")
        return TensorInfo(name, tuple(reversed(shape)), GGMLQuantizationType(kind), offset)

    def _value(self) -> Any:
        (kind,) = self._unpack("I")
        if kind != GGUFValueType.ARRAY:
            return self._several(kind, 1)[0]
        (kind,), count = self._unpack("I"), self._count("entries in an array", self._entries_left)
        self._entries_left -= count
        return self._several(kind, count)

    def _several(self, kind: int, count: int) -> list[Any]:
        if kind == GGUFValueType.STRING:
            return [self._string() for _ in range(count)]
        if kind not in _FORMATS:
            raise ValueError(f"it has a value of the type {kind}")
        return list(self._unpack(f"{count}{_FORMATS[kind]}"))

    def _string(self, longest: int = _MOST_BYTES) -> str:
        (length,), start = _LENGTH.unpack_from(self._data, self._at), self._at + _LENGTH.size
        if length > longest or start + length > len(self._data):
            raise ValueError(f"it claims a string of {length:,} bytes")
        self._at = start + length
        return self._data[start : self._at].decode(errors="replace")

    def _count(self, what: str, most: int, layout: str = "Q") -> int:
        count: int = self._unpack(layout)[0]
        if count > min(most, len(self._data) - self._at):
            raise ValueError(f"it claims {count:,} {what}")
        return count

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values
