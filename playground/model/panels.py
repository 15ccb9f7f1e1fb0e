"""Weight matrices packed for the CPU matmul in blocks of 64 outputs (panels), as stored or quantised.

Within a panel the 64 weights of one input lie side by side, so a matmul reads memory in one stream.
"""

import math
import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.switches import KernelActivity

PANEL = 64
SUPER_BLOCK = 256  # inputs that share a super scale
WORDS = {8: torch.int16, 4: torch.int32}  # what holds paired levels of so many bits
_LARGE_MATRIX = 2**24  # weights
_ELEMENTS_AT_ONCE = 2**19  # keeps the temporaries in the processor's cache
_REFITS = 2
_HUGE_PAGE = 2**21


class Panels(NamedTuple):
    """A weight matrix packed in blocks of 64 outputs. A quantised weight is an integer (level) * scale + offset.

    Levels of 8 bits are signed. Narrower ones are stored in bit fields (see `planes`), and without offsets they count
    from the middle of their range. With `super_scales`, as in GGUF's K-quants, `scales` and `offsets` are int8
    multiples of those of a larger block.

    Weights quantised at load are `is_paired` instead, for integer dot products: a word holds one output's levels
    for several inputs, the even inputs' in its lower half and the odd inputs' in its upper.
    """

    values: Tensor  # panels x inputs x 64, or x 8 bytes for each bit of a narrow level; or panels x words x 64
    scales: Tensor | None = None  # panels x groups x 64
    offsets: Tensor | None = None  # likewise
    super_scales: Tensor | None = None  # panels x blocks x 64
    super_offsets: Tensor | None = None  # likewise

    @property
    def is_paired(self) -> bool:
        return self.values.dtype in WORDS.values()

    @property
    def bits(self) -> int:
        """The number of bits per quantised weight."""
        return next((bits for bits, word in WORDS.items() if word == self.values.dtype), self.values.shape[-1] // 8)

    @property
    def inputs(self) -> int:
        return self.values.shape[1] * (8 * self.values.element_size() // self.bits if self.is_paired else 1)

    @property
    def kind(self) -> str:
        """The name of the matrix's storage format, such as `float16`, `int8` or `int4+offsets+nested`."""
        if self.scales is None:
            return str(self.values.dtype).removeprefix("torch.")
        marks = "+offsets" * (self.offsets is not None) + "+nested" * (self.super_scales is not None)
        return f"int{self.bits}{marks}"

    def weights(self, chosen: slice) -> Tensor:
        """The chosen blocks of 64 outputs (panels), dequantised to float32, as panels x inputs x 64."""

        def take(table: Tensor, indices: Tensor) -> Tensor:
            return table[chosen] if table.shape[-1] == PANEL else table[chosen].index_select(2, indices)

        return self._widened(take, torch.arange(PANEL))

    def rows(self, outputs: Tensor) -> Tensor:
        """Some rows of the matrix in float32, as outputs x inputs."""
        panels = outputs[:, None] // PANEL
        return self._widened(
            lambda table, indices: table[panels, :, indices[:, :, 0]].mT, outputs[:, None, None] % PANEL
        )[..., 0]

    def _widened(self, take: Callable[[Tensor, Tensor], Tensor], columns: Tensor) -> Tensor:
        """Dequantise these columns to float32. `take` gathers from a table along its last dimension."""
        columns, bits = columns.to(self.values.device), self.bits
        if self.is_paired:
            weights = _unpaired(take(self.values, columns), bits).float()
        elif self.values.dtype == torch.uint8:
            levels = sum(
                (take(self.values, 8 * low + bit // 8) >> (bit % 8).byte() & 2**size - 1) << low
                for low, size in planes(bits)
                for bit in [columns % (2 * size) * 32 + columns // (2 * size) * size]
            )
            weights = torch.as_tensor(levels).float() - (2 ** (bits - 1) if self.offsets is None else 0)
        else:
            weights = take(self.values, columns).float()

        def per_group(table: Tensor, larger: Tensor | None) -> Tensor:
            factors = take(table, columns).float()
            if larger is not None:
                factors = (factors.unflatten(1, (larger.shape[1], -1)) * take(larger, columns)[:, :, None]).flatten(
                    1, 2
                )
            return factors[:, :, None]

        if self.scales is None:
            return weights
        groups: Tensor = weights.unflatten(1, (self.scales.shape[1], -1)) * per_group(self.scales, self.super_scales)
        return (groups if self.offsets is None else groups.add_(per_group(self.offsets, self.super_offsets))).flatten(
            1, 2
        )


def planes(bits: int) -> list[tuple[int, int]]:
    """How a quantised weight of under 8 bits is split into bit fields (planes): each one's lowest bit and width.

    A plane of p bits takes 2p little-endian words of 32 bits, and output c stands in word c mod 2p, from bit
    p * (c div 2p) up. So a mask alone leaves neighbouring outputs in the neighbouring lanes of a vector.
    """
    return [(bits & -2 * size, size) for size in (4, 2, 1) if bits & size]


def _in_planes(levels: Tensor, bits: int) -> Tensor:
    """Pack rows of 64 unsigned quantised weights into bytes, split into bit fields as `planes` describes."""
    stored = []
    for low, size in planes(bits):
        fields = (levels >> low & 2**size - 1).unflatten(-1, (4, 8 // size, 2 * size)).unbind(-2)
        merged = reduce(torch.bitwise_or, (field << index * size for index, field in enumerate(fields)))
        stored.append(merged.mT.flatten(-2))  # from bytes x words
    return torch.cat(stored, dim=-1)


def _places_in_word(bits: int, device: torch.device) -> Tensor:
    """The bit offset of each input's quantised weight within a packed word, as a column vector."""
    half = 4 * WORDS[bits].itemsize
    inputs = torch.arange(2 * half // bits, dtype=WORDS[bits], device=device)[:, None]
    return torch.as_tensor(inputs % 2 * half + inputs // 2 * bits)


def _paired(levels: Tensor, bits: int) -> Tensor:
    """Pack quantised weights, shaped blocks x inputs x 64, into words of several inputs, for integer dot products."""
    places = _places_in_word(bits, levels.device)
    fields = (levels.to(places.dtype) & 2**bits - 1).unflatten(1, (-1, len(places))) << places
    return torch.as_tensor(reduce(torch.bitwise_or, fields.unbind(2)))


def _unpaired(words: Tensor, bits: int) -> Tensor:
    fields = (words[:, :, None] >> _places_in_word(bits, words.device)).flatten(1, 2)
    return fields.to(torch.int8) if bits == 8 else fields.bitwise_and_(15)


def _group_size(bits: int, weights: int) -> int:
    """The quantisation group size for a matrix of `weights` entries. Large models tolerate larger groups."""
    return 128 if bits == 8 else 64 if weights >= _LARGE_MATRIX else 32


def bytes_per_weight(bits: int, width: int) -> float:
    return bits / 8 + (2 if bits == 8 else 4) / _group_size(bits, width * width)


def pack(weight: Tensor, bits: int | None = None, centre: Tensor | None = None) -> Panels:
    """Pack a weight matrix of outputs x inputs for the CPU matmul, quantised to `bits` if that is given.

    `centre` is taken off every row first.
    """

    def tables(chosen: slice) -> Sequence[Tensor]:
        panels = _as_panels(weight[chosen] if centre is None else weight[chosen].float() - centre)
        return (
            _quantised(panels, bits, math.gcd(weight.shape[1], _group_size(bits, weight.numel()))) if bits else [panels]
        )

    return _in_steps(tables, *weight.shape)


def pack_levels(read: Callable[[slice], Sequence[Tensor | None]], bits: int, outputs: int, inputs: int) -> Panels:
    """Pack an already quantised matrix for the CPU matmul. `read` gives some rows' integers, scales and offsets."""

    def tables(chosen: slice) -> Sequence[Tensor | None]:
        levels, *factors = read(chosen)
        assert levels is not None
        lines = _as_panels(levels) if bits == 8 else _in_planes(_as_panels(levels).contiguous(), bits)
        return [lines, *(None if table is None else _as_panels(table) for table in factors)]

    return _in_steps(tables, outputs, inputs)


def _as_panels(rows: Tensor) -> Tensor:
    padded = F.pad(rows, (0, 0, 0, -len(rows) % PANEL)) if len(rows) % PANEL else rows  # padding by 0 would copy
    return padded.reshape(-1, PANEL, rows.shape[1]).mT


def _in_steps(tables: Callable[[slice], Sequence[Tensor | None]], outputs: int, inputs: int) -> Panels:
    count, step = -(-outputs // PANEL), max(1, _ELEMENTS_AT_ONCE // (PANEL * inputs))
    packed: list[Any] = []
    for start in range(0, count, step):
        with KernelActivity.sparing_cores():
            parts = tables(slice(start * PANEL, (start + step) * PANEL))
            packed = packed or [None if part is None else _allocate((count, *part.shape[1:]), part) for part in parts]
            for whole, part in zip(packed, parts, strict=True):
                if whole is not None:
                    whole[start : start + step] = part
    return Panels(*packed)


def _allocate(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """An empty tensor, in huge pages where Linux offers them, which saves TLB misses while streaming weights."""
    size = math.prod(shape) * like.element_size()
    if not hasattr(mmap, "MADV_HUGEPAGE") or size < _HUGE_PAGE // 2:
        return like.new_empty(shape)
    memory = mmap.mmap(-1, size + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    data = torch.frombuffer(memory, dtype=torch.uint8)
    start = -data.data_ptr() % _HUGE_PAGE
    with suppress(OSError):  # a last page that would be mostly empty stays small
        memory.madvise(mmap.MADV_HUGEPAGE, start, (size + _HUGE_PAGE // 2) // _HUGE_PAGE * _HUGE_PAGE)
    return data[start : start + size].view(like.dtype).view(shape)


def _quantised(panels: Tensor, bits: int, group_size: int) -> list[Tensor]:
    def stored(levels: Tensor) -> Tensor:
        if group_size % 8 == 0:  # else a word might hold parts of two groups
            return _paired(levels, bits)
        return levels.to(torch.int8) if bits == 8 else _in_planes(levels.to(torch.uint8), bits)

    groups = panels.contiguous().float().unflatten(1, (-1, group_size))
    if bits == 8:
        scales = (groups.abs().amax(2, keepdim=True) / 127).half()
        return [stored(_levels(groups, scales, -127, 127).flatten(1, 2)), scales[:, :, 0]]
    offsets = groups.amin(2, keepdim=True)
    scales = (groups.amax(2, keepdim=True) - offsets) / 15
    mean = groups.mean(2, keepdim=True)
    for _ in range(_REFITS):  # least squares for the levels that rounding chose
        levels = _levels(groups - offsets, scales, 0, 15)
        middle = levels.mean(2, keepdim=True)
        levels -= middle
        scales = (levels * groups).sum(2, keepdim=True) / levels.square_().sum(2, keepdim=True).clamp_min(1e-6)
        offsets = mean - scales * middle
    scales, offsets = scales.half(), offsets.half()
    levels = _levels(groups - offsets.float(), scales, 0, 15).flatten(1, 2)
    return [stored(levels), scales[:, :, 0], offsets[:, :, 0]]


def _levels(values: Tensor, scales: Tensor, lowest: int, highest: int) -> Tensor:
    return (values / scales.float().clamp_min(1e-12)).round_().clamp_(lowest, highest)
