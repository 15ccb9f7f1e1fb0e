"""The GGUF container: its header, its tensors, and its quantised blocks, which are unpacked without rounding."""

import math
import mmap
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import gguf.quants
import numpy as np
import torch
from gguf import GGMLQuantizationType, GGUFValueType
from torch import Tensor

from playground.checkpoints.checkpoint import StoredTensor
from playground.errors import PlaygroundError
from playground.model.panels import Panels, pack_levels

# Real files have some 50 keys, 2,000 tensors and a million array entries, in a header of up to 50 MB.
_MOST_KEYS, _MOST_TENSORS, _MOST_ENTRIES, _MOST_BYTES = 2**12, 2**15, 2**22, 2**27
_MOST_DIMENSIONS, _LONGEST_NAME = 4, 2**16
_FORMATS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))  # struct's, by value type
_LENGTH = struct.Struct("<Q")
Fields = Sequence[Tensor | None]  # levels, scales, offsets, super scales, super offsets; a row for each block
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_TYPE_IN_NAME = re.compile(r"(?<![A-Z0-9])(?:B?F16|F32|[IT]?Q\d_(?:\d(?:_\d)*|K|[A-Z]+)|[A-Z]+FP4)")
# A picture encoder, calibration data, an adapter, or Unsloth's mixture of types, which has some that we lack.
_NO_PLAIN_MODEL = re.compile(r"MMPROJ|(?<![A-Z0-9])(IMATRIX\.GGUF|LORA[-.](B?F16\.|F32\.)?GGUF|UD-I?Q[1-4])")


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]  # rows first
    type: GGMLQuantizationType
    offset: int  # in the file


def read_header(path: Path) -> tuple[dict[str, Any], list[TensorInfo]]:
    """A GGUF file's metadata and tensor descriptions. Damage raises ValueError or struct.error."""
    with path.open("rb") as file:
        size = min(path.stat().st_size, _MOST_BYTES)
        with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as data:
            return _Parser(data).header()


class _Parser:
    """A GGUF header parser that checks each count before allocating. The `gguf` package's reader trusts them all."""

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


class Quant(NamedTuple):
    bits: int  # of a level
    bits_in_memory: float  # of a weight, with its share of the scales
    split: Callable[[Tensor], Fields]


def _unpacked(data: Tensor, bits: int, run: int) -> Tensor:
    """Unpack `bits`-wide integers from bytes. Each group of `run` bytes gives its lowest bits first, then the next."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)[:, None]
    return torch.flatten(data.reshape(len(data), -1, 1, run) >> shifts & 2**bits - 1, 1)


def _half(blocks: Tensor, start: int) -> Tensor:
    return blocks[:, start : start + 2].clone(memory_format=torch.contiguous_format).view(torch.float16)


def _five_bits(data: Tensor) -> Tensor:
    return _unpacked(data[:, 4:], 4, 16) | _unpacked(data[:, :4], 1, 1) << 4


def _q2_k(b: Tensor) -> Fields:
    factors = b[:, :16]
    return _unpacked(b[:, 16:80], 2, 32), (factors & 15).char(), (factors >> 4).char(), _half(b, 80), -_half(b, 82)


def _q3_k(b: Tensor) -> Fields:
    scales = _unpacked(b[:, 96:104], 4, 8) | _unpacked(b[:, 104:108], 2, 4) << 4
    return _unpacked(b[:, 32:96], 2, 32) | _unpacked(b[:, :32], 1, 32) << 2, scales.char() - 32, None, _half(b, 108)


def _k_factors(b: Tensor) -> Fields:
    scales, minima = gguf.quants.Q4_K.get_scale_min(b[:, 4:16].numpy())
    return torch.from_numpy(scales).char(), torch.from_numpy(minima).char(), _half(b, 0), -_half(b, 2)


def _q5_k(b: Tensor) -> Fields:
    return _unpacked(b[:, 48:], 4, 32) | _unpacked(b[:, 16:48], 1, 32) << 4, *_k_factors(b)


def _q6_k(b: Tensor) -> Fields:
    levels = _unpacked(b[:, :128], 4, 64) | _unpacked(b[:, 128:192], 2, 32) << 4
    return levels, b[:, 192:208].view(torch.int8), None, _half(b, 208)


def _non_linear(data: Tensor) -> Tensor:
    return torch.tensor(gguf.quants.IQ4_NL.kvalues, dtype=torch.int8)[_unpacked(data, 4, 16).int()]


def _iq4_xs(b: Tensor) -> Fields:
    scales = _unpacked(b[:, 4:8], 4, 1) | _unpacked(b[:, 2:4], 2, 1) << 4
    return _non_linear(b[:, 8:]), scales.char() - 32, None, _half(b, 0)


QUANTS = {
    "Q8_0": Quant(8, 8.5, lambda b: (b[:, 2:].view(torch.int8), _half(b, 0))),
    "Q4_0": Quant(4, 4.5, lambda b: (_unpacked(b[:, 2:], 4, 16), _half(b, 0))),
    "Q4_1": Quant(4, 5, lambda b: (_unpacked(b[:, 4:], 4, 16), _half(b, 0), _half(b, 2))),
    "Q5_0": Quant(5, 5.5, lambda b: (_five_bits(b[:, 2:]), _half(b, 0))),
    "Q5_1": Quant(5, 6, lambda b: (_five_bits(b[:, 4:]), _half(b, 0), _half(b, 2))),
    "Q2_K": Quant(2, 3.125, _q2_k),
    "Q3_K": Quant(3, 3.5625, _q3_k),
    "Q4_K": Quant(4, 4.625, lambda b: (_unpacked(b[:, 16:], 4, 32), *_k_factors(b))),
    "Q5_K": Quant(5, 5.625, _q5_k),
    "Q6_K": Quant(6, 6.5625, _q6_k),
    "IQ4_NL": Quant(8, 8.5, lambda b: (_non_linear(b[:, 2:]), _half(b, 0))),
    "IQ4_XS": Quant(8, 8.3125, _iq4_xs),
}


def readable_file(names: Iterable[str]) -> str | None:
    """The first of these GGUF file names that suggests a model in a supported quantisation type, or None."""
    models = {name: _TYPE_IN_NAME.findall(name.upper()) for name in names if not _NO_PLAIN_MODEL.search(name.upper())}
    known = (name for name, types in models.items() if types and types[-1] in _FLOATS | QUANTS)
    return next(known, None) or next((name for name, types in models.items() if not types), None)


class GgufTensor:
    """One tensor of a GGUF file, whose rows are read on demand, as a memory map would double the resident size."""

    def __init__(self, path: Path, entry: TensorInfo) -> None:
        self._path, self._type, self._offset = path, entry.type, entry.offset
        self.shape, self.type_name = entry.shape, entry.type.name
        if self.type_name not in _FLOATS | QUANTS:
            raise PlaygroundError(
                f"{path} stores {entry.name} as {self.type_name}, which is not supported; "
                "choose a file in Q8_0, Q4_0, a K-quant such as Q4_K_M, or F16."
            )
        block, block_bytes = gguf.GGML_QUANT_SIZES[self._type]
        self.bytes = math.prod(self.shape) // block * block_bytes
        if not self.shape or 0 in self.shape or self.shape[-1] % block:
            raise ValueError(f"{entry.name} has an impossible shape")
        if self._offset + self.bytes > path.stat().st_size:
            raise ValueError(f"{entry.name} is cut short")

    def stored(self, order: Tensor | None = None) -> StoredTensor:
        """The tensor as a lazy `StoredTensor`, with its rows permuted by `order` if given."""
        read = partial(self._rows, order)
        if dtype := _FLOATS.get(self.type_name):
            return StoredTensor(self.shape, dtype, lambda: read(slice(None)).view(dtype).view(self.shape))

        def unpacked() -> Tensor:
            return torch.from_numpy(gguf.dequantize(read(slice(None)).numpy(), self._type)).view(self.shape)

        if len(self.shape) != 2:
            return StoredTensor(self.shape, torch.float32, unpacked)
        size = int(math.prod(self.shape) * QUANTS[self.type_name].bits_in_memory / 8)
        return StoredTensor(self.shape, torch.float32, unpacked, False, partial(self._panels, read), size)

    def _rows(self, order: Tensor | None, chosen: slice) -> Tensor:
        """Read the chosen rows, after the permutation `order`, as raw bytes."""
        wanted = (torch.arange(self.shape[0]) if order is None else order)[chosen]
        first, row_bytes = int(wanted.min()), self.bytes // self.shape[0]
        count = (int(wanted.max()) + 1 - first) * row_bytes
        data = np.fromfile(self._path, np.uint8, count, offset=self._offset + first * row_bytes)
        rows = torch.from_numpy(data).view(-1, row_bytes)
        return rows if order is None else rows[wanted - first]

    def _panels(self, read: Callable[[slice], Tensor]) -> Panels:
        quant, block_bytes = QUANTS[self.type_name], gguf.GGML_QUANT_SIZES[self._type][1]

        def fields(chosen: slice) -> list[Tensor | None]:
            rows = read(chosen)
            return [
                None if field is None else field.reshape(len(rows), -1)
                for field in quant.split(rows.view(-1, block_bytes))
            ]

        return pack_levels(fields, quant.bits, *self.shape)


def open_gguf(path: Path) -> tuple[dict[str, Any], dict[str, GgufTensor]]:
    """A GGUF file's metadata, and its tensors by name. A damaged file is refused."""
    try:
        values, tensors = read_header(path)
        return values, {entry.name: GgufTensor(path, entry) for entry in tensors}
    except (ValueError, struct.error) as error:
        raise PlaygroundError(f"{path} is truncated or damaged ({str(error)[:120]}); fetch it again.") from None
