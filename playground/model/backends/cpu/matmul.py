"""Matmul of float32 activations with packed weights, which are converted to float32 in the registers.

It serves the precision `exact`, which includes a GGUF file's quantised weights. For many rows those are dequantised
once, a block at a time, which gives bit-identical results.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from playground.model.backends.cpu.compiling import task
from playground.model.backends.cpu.tiles import (
    FEW_ROWS,
    LANES,
    MOST_ROWS,
    PREFETCH_BYTES,
    SUMS_IN_REGISTERS,
    Sums,
    each_pass,
    panel_parts,
)
from playground.model.backends.cpu.vectors import FLOAT, HALF, I8, I16, I32, I64, Vectors, floats, integers_at
from playground.model.panels import PANEL, SUPER_BLOCK, planes

_FLOAT_BITS = {"float32": 32, "float16": 16, "bfloat16": 16}
_BLOCK = 128  # inputs whose weights fit the nearest cache beside the next block's
_ROWS_TO_WIDEN = 20  # from here on that pays, and every tile has five or six rows
_UNROLL = 4


class Tile(NamedTuple):
    """The addresses and counts for one matmul tile: a few rows of activations, a block of inputs and 64 outputs."""

    x: int  # the activations of the first row, at the block's first input
    x_stride: int  # in floats
    length: int  # inputs in the block
    group_size: int  # inputs that share a scale
    weights: int
    initial: int  # what the sums start from: the bias, or the last block's sums
    initial_stride: int  # in bytes
    out: int
    out_stride: int  # in bytes
    prefetch: int  # this tile's part of the next block's weights
    prefetch_stride: int  # bytes of that part per input


class Factors(NamedTuple):
    """The addresses of the scales and offsets that dequantise one matmul tile's weights."""

    scales: int  # at the block's first input
    offsets: int
    super_scales: int  # at the panel's first input
    super_offsets: int
    first_input: int  # of the block


def _bits(kind: str) -> int:
    """The bits per stored weight of a format such as `float16` or `int4+offsets`."""
    return _FLOAT_BITS.get(kind) or int(kind[len("int")])


def _widest_pass(kind: str) -> int:
    """The most output columns that the matmul sums at once for a weight format. Under 8 bits, scales need registers."""
    return 4 * LANES if _bits(kind) < 8 else PANEL


def _narrow_levels(code: Vectors, kind: str, line: Any, column: int) -> Any:
    """Emit IR that unpacks a vector of quantised weights of under 8 bits, each still shifted left by `_excess` bits."""
    build, integers, levels = code.ir, ir.VectorType(I32, LANES), None
    columns = range(column, column + LANES)
    for low, size in planes(_bits(kind)):
        words = code.load(code.at(line, 8 * low, 1), I32, 2 * size)
        words = code.shuffle(words, words, [each % (2 * size) for each in columns])
        excess = _excess(kind, column)
        shifts = [each // (2 * size) * size - left for each, left in zip(columns, excess, strict=True)]
        mask = integers([2**size - 1 << left for left in excess])
        if LANES == 8 and _bits(kind) == 4 and excess != [0] * LANES:
            mask = code.opaque(mask)
        field = build.and_(build.lshr(words, integers(shifts)), mask)
        field = build.shl(field, integers([low] * LANES))
        levels = field if levels is None else build.or_(levels, field)
    return levels


def _excess(kind: str, column: int) -> list[int]:
    """How many bits each unpacked quantised weight of a vector stays shifted left. The scales undo that for free."""
    bits = _bits(kind)
    if bits not in (2, 4):
        return [0] * LANES
    places = [each // (2 * bits) * bits for each in range(column, column + LANES)]
    return places if places[-1] + bits < 32 else [place - places[0] for place in places]  # clear of the sign


def _stored(code: Vectors, kind: str, line: Any, column: int) -> Any:
    """Emit IR that loads a vector of one input's weights as floats; if they are quantised, not yet scaled."""
    build, integers, result = code.ir, ir.VectorType(I32, LANES), floats(LANES)
    if _bits(kind) < 8:
        return build.sitofp(_narrow_levels(code, kind, line, column), result)
    address = code.at(line, column, _bits(kind) // 8)
    if _bits(kind) == 8:
        return build.sitofp(code.load(address, I8, LANES), result)
    if kind == "bfloat16":
        halves = build.zext(code.load(address, I16, LANES), integers)
        return build.bitcast(build.shl(halves, integers([16] * LANES)), result)
    if kind == "float16":
        return build.fpext(code.load(address, HALF, LANES), result)
    return code.load(address, FLOAT, LANES)


def _group_factors(code: Vectors, kind: str, column: int, group: Any, tile: Tile, tables: Factors) -> tuple[Any, Any]:
    """Emit IR that loads one quantisation group's scales and any offsets, for a vector of output columns."""
    build, vector = code.ir, floats(LANES)

    def entry(table: Any, index: Any, element: Any) -> Any:
        size, widen = (1, build.sitofp) if element is I8 else (2, build.fpext)
        address = code.at(code.at(table, index, size * PANEL), column, size)
        if column * size % 64 == 0:
            code.prefetch(code.at(address, 4, size * PANEL), 1)
        return widen(code.load(address, element, LANES), vector)

    def factor(table: Any, super_table: Any) -> Any:
        if "nested" not in kind:
            return entry(table, group, HALF)
        block = build.udiv(code.at(tables.first_input, group, tile.group_size), I64(SUPER_BLOCK))
        return build.fmul(entry(table, group, I8), entry(super_table, block, HALF))

    scale, offset = factor(tables.scales, tables.super_scales), None
    if "offsets" in kind:
        offset = factor(tables.offsets, tables.super_offsets)
    elif _bits(kind) < 8:
        offset = build.fmul(scale, vector([-(2.0 ** (_bits(kind) - 1))] * LANES))
    return build.fmul(scale, vector([2.0**-left for left in _excess(kind, column)])), offset


def _each_run(
    code: Vectors, kind: str, columns: range, tile: Tile, tables: Factors, unroll: int = 1
) -> Iterator[list[tuple[Any, Callable[[int], Any]]]]:
    """Emit an IR loop over a matmul tile's inputs, `unroll` at a time. Yields each one's index and weight loader."""
    build, quantised = code.ir, kind.startswith("int")
    with cgutils.for_range(build, build.sdiv(tile.length, tile.group_size)) as group:
        factors = {
            column: _group_factors(code, kind, column, group.index, tile, tables) for column in columns if quantised
        }

        def weights(k: Any, column: int) -> Any:
            stored = _stored(code, kind, code.at(tile.weights, k, _bits(kind) * PANEL // 8), column)
            if not quantised:
                return stored
            scale, offset = factors[column]
            return build.fmul(stored, scale) if offset is None else code.fma(stored, scale, offset)

        start, left = build.mul(group.index, tile.group_size), tile.group_size
        for size in sorted({unroll, 1}, reverse=True):
            runs = build.sdiv(left, I64(size))
            with cgutils.for_range(build, runs) as run:
                inputs = [code.at(code.at(start, run.index, size), place, 1) for place in range(size)]
                yield [(k, partial(weights, k)) for k in inputs]
            start, left = code.at(start, runs, size), code.at(left, runs, -size)


class _Sums(Sums):
    """The matmul's accumulator registers for some rows and columns of one tile. `tile` holds IR values."""

    def __init__(self, code: Vectors, rows: int, columns: range, tile: Tile) -> None:
        def initial(row: int, column: int) -> Any:
            return code.load(code.cell(tile.initial, row, tile.initial_stride, column), FLOAT, LANES)

        super().__init__(code, rows, columns, initial)
        self._tile = tile
        # Only the first pass over a block waits for memory, so each pass prefetches an equal slice of the next block.
        span = columns.stop - columns.start
        self.passes = PANEL // span
        self._pace = code.ir.sdiv(code.at(I64(self.passes - 1), tile.prefetch_stride, 1), I64(self.passes))
        self._ahead = code.at(tile.prefetch, code.ir.mul(tile.length, self._pace), columns.start // span)

    def prefetch(self, k: Any, size: int) -> None:
        self.code.prefetch(self.code.at(self._ahead, k, self._pace), size)

    def add_input(self, k: Any, weights: Callable[[int], Any]) -> None:
        code, tile = self.code, self._tile
        self.add(lambda row: code.load(code.at(tile.x, code.at(k, row, tile.x_stride), 4), FLOAT), weights, code.fma)


def _each_pass(code: Vectors, rows: Any, fewest: int, widest: int, tile: Tile) -> Iterator[_Sums]:
    for count, columns in each_pass(code, rows, PANEL, widest, fewest):
        sums = _Sums(code, count, columns, tile)
        yield sums
        sums.store(tile.out, tile.out_stride)


@intrinsic(prefer_literal=True)
def _multiply_tile(_: Any, kind: Any, rows: Any, tile: Any, tables: Any) -> Any:
    """A Numba intrinsic that multiplies up to six rows of activations by 64 output columns of packed weights."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, operands = Vectors(build), Tile(*cgutils.unpack_tuple(build, given[2]))
        factors, name = Factors(*cgutils.unpack_tuple(build, given[3])), kind.literal_value
        for sums in _each_pass(code, given[1], 1, _widest_pass(name), operands):
            unroll = 4 if sums.rows == 1 and name.startswith("int") else 1  # where the loop's own steps would count
            for run in _each_run(code, name, sums.columns, operands, factors, unroll):
                sums.prefetch(run[0][0], len(run) * _bits(name) * PANEL // 8 // sums.passes)
                for k, weights in run:
                    sums.add_input(k, weights)

    return (types.void(kind, rows, tile, tables), generate) if isinstance(kind, types.Literal) else None


@intrinsic(prefer_literal=True)
def _multiply_unrolled(_: Any, kind: Any, rows: Any, tile: Any) -> Any:
    """A Numba intrinsic that multiplies five or six rows of activations by 64 output columns of float weights."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, operands, name = Vectors(build), Tile(*cgutils.unpack_tuple(build, given[2])), kind.literal_value
        for sums in _each_pass(code, given[1], MOST_ROWS - 1, PANEL, operands):
            for row in range(sums.rows):  # a large output is in no cache, and its stores would hold up the next tile
                place = code.cell(operands.out, row, operands.out_stride, sums.columns.start)
                code.prefetch(place, 4 * PANEL // sums.passes)
            with cgutils.for_range(build, build.sdiv(operands.length, I64(_UNROLL))) as step:
                first = build.mul(step.index, I64(_UNROLL))
                sums.prefetch(first, 1)  # enough, as several tiles share the work
                for k in (code.at(first, offset, 1) for offset in range(_UNROLL)):
                    line = code.at(operands.weights, k, _bits(name) * PANEL // 8)
                    sums.add_input(k, partial(_stored, code, name, line))

    return (types.void(kind, rows, tile), generate) if isinstance(kind, types.Literal) else None


@intrinsic(prefer_literal=True)
def _widen(_: Any, kind: Any, tile: Any, tables: Any) -> Any:
    """A Numba intrinsic that converts a matmul tile's weights to float32 on the stack, and returns their address."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> Any:
        code, operands = Vectors(build), Tile(*cgutils.unpack_tuple(build, given[1]))
        factors, columns = Factors(*cgutils.unpack_tuple(build, given[2])), range(0, PANEL, LANES)
        with build.goto_entry_block():
            memory = build.alloca(ir.ArrayType(FLOAT, _BLOCK * PANEL))
            memory.align = 64
        address = build.ptrtoint(memory, I64)
        for [(k, weights)] in _each_run(code, kind.literal_value, columns, operands, factors):
            for column in columns:
                code.store(code.at(address, code.at(I64(column), k, PANEL), 4), weights(column))
        return address

    return (types.int64(kind, tile, tables), generate) if isinstance(kind, types.Literal) else None


@cache
def matmul_kernel(kind: str) -> Any:
    line_bytes, factor_bytes = _bits(kind) * PANEL // 8, PANEL * (1 if "nested" in kind else 2)
    quantised = kind.startswith("int")
    float_kind = "float32" if quantised else kind
    one_pass = SUMS_IN_REGISTERS // PANEL if _widest_pass(kind) == PANEL else 0  # the most rows that need no more

    @task()
    def matmul(index: int, tasks: int, arguments: int) -> None:
        x, rows, out, out_stride, inputs, panels, groups, super_blocks = integers_at(arguments, 8)
        values, scales, offsets, super_scales, super_offsets, bias = integers_at(arguments + 64, 6)
        tiles = (rows + MOST_ROWS - 1) // MOST_ROWS
        group_size, share = inputs // groups, (line_bytes + tiles - 1) // tiles
        widens = quantised and rows >= _ROWS_TO_WIDEN and group_size % _UNROLL == 0
        unrolls = widens or (not quantised and rows > FEW_ROWS and inputs % _UNROLL == 0)
        in_blocks = widens or one_pass < rows <= FEW_ROWS
        streams = not in_blocks and min(rows, MOST_ROWS) <= one_pass
        block = inputs
        if in_blocks:  # whole groups, or equal parts of one
            block = _BLOCK if groups == 1 else _BLOCK // group_size * group_size or math.gcd(group_size, _BLOCK)
        parts = 1 if widens else panel_parts(rows, panels, tasks)
        for unit in range(index * panels * parts // tasks, (index + 1) * panels * parts // tasks):
            panel, part = divmod(unit, parts)
            for k in range(0, inputs, block):
                length, factors = min(block, inputs - k), (panel * groups + k // group_size) * factor_bytes
                lines = values + (panel * inputs + k) * line_bytes
                larger = panel * super_blocks * 2 * PANEL
                tables = Factors(scales + factors, offsets + factors, super_scales + larger, super_offsets + larger, k)
                widened = 0
                if widens:
                    widened = _widen(kind, Tile(0, 0, length, min(length, group_size), lines, 0, 0, 0, 0, 0, 0), tables)
                for number in range(part * tiles // parts, (part + 1) * tiles // parts):
                    first, last = number * rows // tiles, (number + 1) * rows // tiles
                    target = out + first * out_stride + 4 * PANEL * panel
                    tile = Tile(
                        x=x + 4 * (first * inputs + k),
                        x_stride=inputs,
                        length=length,
                        group_size=min(length, group_size),
                        weights=widened if widens else lines,
                        initial=target if k else bias + 4 * PANEL * panel,
                        initial_stride=out_stride if k else 0,
                        out=target,
                        out_stride=out_stride,
                        prefetch=lines + (PREFETCH_BYTES if streams else (line_bytes + number * share) * length),
                        prefetch_stride=line_bytes if streams else share,
                    )
                    if unrolls:
                        _multiply_unrolled(float_kind, last - first, tile)
                    else:
                        _multiply_tile(kind, last - first, tile, tables)

    return matmul
