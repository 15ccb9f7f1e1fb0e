"""Matmul of `int8` and `int4` weights by integer dot products, which have twice the throughput of float32.

Activations are first rounded to 16 bits, with a scale for each row and group: 8 bits are too few for a Pythia's
outliers. A group's sum is exact, and is scaled once.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from playground.model.backends.cpu.compiling import task
from playground.model.backends.cpu.tiles import (
    LANES,
    MOST_ROWS,
    PREFETCH_BYTES,
    SUMS_IN_REGISTERS,
    Sums,
    each_pass,
    panel_parts,
)
from playground.model.backends.cpu.vectors import FEATURES, FLOAT, HALF, I8, I16, I32, I64, Vectors, floats, integers_at
from playground.model.panels import PANEL, WORDS

_TOP_LEVEL = 32767  # 128 inputs times 127 times this fit an int32
_LEAST_PEAK = int(np.float32(1e-30).view(np.int32))  # so that a group of zeros has a scale
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
_STREAMED_ROWS = SUMS_IN_REGISTERS // PANEL  # one pass serves so many, and prefetches just ahead of itself
_WORDS, _PAIRS = ir.VectorType(I32, LANES), ir.VectorType(I16, 2 * LANES)


def rounded_width(inputs: int, groups: int) -> int:
    """The size in floats of a row of int16-quantised activations, with each group's scale and sum of inputs."""
    return inputs // 2 + 2 * groups


@intrinsic(prefer_literal=True)
def _round_group(_: Any, size: Any, source: Any, levels: Any, factors: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, count = Vectors(build), size.literal_value
        x, integers = code.load(given[1], FLOAT, count), ir.VectorType(I32, count)
        sizes = build.and_(build.bitcast(x, integers), integers([2**31 - 1] * count))  # as integers, a NaN wins
        peak = code.call(f"llvm.vector.reduce.smax.v{count}i32", I32, sizes)
        peak = build.bitcast(code.call("llvm.smax.i32", I32, peak, I32(_LEAST_PEAK)), FLOAT)
        scaled = build.fmul(x, code.splat(build.fdiv(FLOAT(_TOP_LEVEL), peak), count))
        shifted = build.bitcast(build.fadd(scaled, floats(count)([_ROUNDER] * count)), integers)
        rounded = build.trunc(shifted, ir.VectorType(I16, count))
        total = code.call(f"llvm.vector.reduce.add.v{count}i32", I32, build.sext(rounded, integers))
        scale = build.fdiv(peak, FLOAT(_TOP_LEVEL))
        code.store(given[2], rounded)
        code.store(given[3], scale)
        code.store(code.at(given[3], 1, 4), build.fmul(scale, build.sitofp(total, FLOAT)))

    return (types.void(size, *[types.int64] * 3), generate) if isinstance(size, types.Literal) else None


@cache
def rounding_kernel(group_size: int) -> Any:
    @task()
    def round_rows(index: int, tasks: int, arguments: int) -> None:
        source, rows, target, width, inputs = integers_at(arguments, 5)
        for row in range(index * rows // tasks, (index + 1) * rows // tasks):
            x, out = source + 4 * row * inputs, target + 4 * row * width
            for group in range(inputs // group_size):
                first = group * group_size
                _round_group(group_size, x + 4 * first, out + 2 * first, out + 2 * inputs + 8 * group)

    return round_rows


def dot_pairs(code: Vectors, first: Any, second: Any, addend: Any, features: set[str] = FEATURES) -> Any:
    """Emit IR for `addend` plus, in each 32-bit lane, the dot product of its two int16 in `first` and in `second`."""
    build = code.ir
    if ("avx512vnni" if LANES == 16 else "avxvnni") in features:
        return code.call(f"llvm.x86.avx512.vpdpwssd.{32 * LANES}", _WORDS, addend, first, second)
    pairs = [build.bitcast(operand, _PAIRS) for operand in (first, second)]
    if ("avx512bw" if LANES == 16 else "avx2") in features:
        name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
        return build.add(addend, code.call(name, _WORDS, *pairs))
    for half in (0, 1):  # on Arm, two widening multiply-adds
        factors = (build.sext(code.shuffle(each, each, range(half, 2 * LANES, 2)), _WORDS) for each in pairs)
        addend = build.add(addend, build.mul(*factors))
    return addend


class _Tile(NamedTuple):
    """The addresses and counts for one integer matmul tile: a few rows of activations times 64 output columns."""

    x: int  # the first row's rounded activations
    x_stride: int  # in bytes
    factors: int  # the first row's
    groups: int
    lines: int  # of words, in a group
    weights: int
    scales: int
    offsets: int
    bias: int
    out: int
    out_stride: int  # in bytes
    prefetch: int
    prefetch_stride: int  # bytes per line


def _levels(code: Vectors, bits: int, line: Any, pair: int, column: int) -> Any:
    """Emit IR that unpacks the quantised weights of one pair of inputs, as two int16 for each column of a vector."""
    build = code.ir
    if bits == 8:
        return build.bitcast(build.sext(code.load(code.at(line, column, 2), I8, 2 * LANES), _PAIRS), _WORDS)
    shifted = build.lshr(code.load(code.at(line, column, 4), I16, 2 * LANES), _PAIRS([4 * pair] * 2 * LANES))
    return build.bitcast(build.and_(shifted, _PAIRS([15] * 2 * LANES)), _WORDS)


def _add_group(code: Vectors, bits: int, rows: int, columns: range, tile: _Tile, group: Any) -> None:
    """Emit IR that adds one quantisation group's scaled integer dot products to a matmul tile's output."""
    build, line_bytes, passes = code.ir, WORDS[bits].itemsize * PANEL, PANEL // (LANES * len(columns))
    pairs = WORDS[bits].itemsize * 4 // bits
    sums, first = Sums(code, rows, columns, lambda *_: _WORDS(None)), build.mul(group, tile.lines)

    def pair_of(x: Any, pair: int, row: int) -> Any:
        return code.load(code.cell(x, row, tile.x_stride, pair), I32)

    def per_column(table: Any, column: int) -> Any:
        return build.fpext(code.load(code.at(code.at(table, group, 2 * PANEL), column, 2), HALF, LANES), floats(LANES))

    def per_row(row: int, entry: int) -> Any:
        return code.splat(
            code.load(code.cell(code.at(tile.factors, group, 8), row, tile.x_stride, entry), FLOAT), LANES
        )

    for table in (tile.scales, tile.offsets)[: 1 + (bits == 4)]:
        code.prefetch(code.at(code.at(table, group, 2 * PANEL), 4, 2 * PANEL), 2 * PANEL)
    with cgutils.for_range_slice(build, first, build.add(first, tile.lines), I64(1)) as (number, _):
        # Each pass over the panel prefetches an equal slice, so that memory is never idle.
        turn = code.at(number, build.mul(tile.groups, tile.lines), columns.start * passes // PANEL)
        ahead = build.add(tile.prefetch, build.udiv(build.mul(turn, tile.prefetch_stride), I64(passes)))
        code.prefetch(ahead, line_bytes // passes)
        line, x = code.at(tile.weights, number, line_bytes), code.at(tile.x, number, 4 * pairs)
        for pair in range(pairs):
            sums.add(partial(pair_of, x, pair), partial(_levels, code, bits, line, pair), partial(dot_pairs, code))
    for column in columns:
        scale, offset = per_column(tile.scales, column), per_column(tile.offsets, column) if bits == 4 else None
        for row in range(rows):
            place = code.cell(tile.out, row, tile.out_stride, column)
            scaled = build.fmul(build.sitofp(sums[row, column], floats(LANES)), scale)
            total = code.fma(scaled, per_row(row, 0), code.load(place, FLOAT, LANES))
            code.store(place, total if offset is None else code.fma(offset, per_row(row, 1), total))


@intrinsic(prefer_literal=True)
def _multiply_tile(_: Any, bits: Any, rows: Any, tile: Any) -> Any:
    """A Numba intrinsic that multiplies up to six rows of int16 activations by 64 columns of int8 or int4 weights."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, operands = Vectors(build), _Tile(*cgutils.unpack_tuple(build, given[2]))
        with cgutils.for_range(build, given[1]) as row:
            code.store(code.at(operands.out, row.index, operands.out_stride), code.load(operands.bias, FLOAT, PANEL))
        for count, columns in each_pass(code, given[1], PANEL):
            with cgutils.for_range(build, operands.groups) as group:
                _add_group(code, bits.literal_value, count, columns, operands, group.index)

    return (types.void(bits, rows, tile), generate) if isinstance(bits, types.Literal) else None


@cache
def integer_matmul_kernel(bits: int) -> Any:
    """Compile the CPU matmul kernel for int8 or int4 weights, whose activations are first rounded to int16."""
    line_bytes = WORDS[bits].itemsize * PANEL

    @task()
    def integer_matmul(index: int, tasks: int, arguments: int) -> None:
        x, rows, out, out_stride, inputs, panels, groups, _ = integers_at(arguments, 8)
        values, scales, offsets, _, _, bias = integers_at(arguments + 64, 6)
        tiles, panel_bytes = (rows + MOST_ROWS - 1) // MOST_ROWS, inputs * PANEL * bits // 8
        x_stride, lines, share = 2 * inputs + 8 * groups, panel_bytes // line_bytes, -(-line_bytes // tiles)
        parts = panel_parts(rows, panels, tasks)
        for unit in range(index * panels * parts // tasks, (index + 1) * panels * parts // tasks):
            panel, part = divmod(unit, parts)
            weights = values + panel * panel_bytes
            for number in range(part * tiles // parts, (part + 1) * tiles // parts):
                first, last = number * rows // tiles, (number + 1) * rows // tiles
                tile = _Tile(
                    x=x + first * x_stride,
                    x_stride=x_stride,
                    factors=x + first * x_stride + 2 * inputs,
                    groups=groups,
                    lines=lines // groups,
                    weights=weights,
                    scales=scales + panel * groups * 2 * PANEL,
                    offsets=offsets + panel * groups * 2 * PANEL,
                    bias=bias + 4 * PANEL * panel,
                    out=out + first * out_stride + 4 * PANEL * panel,
                    out_stride=out_stride,
                    prefetch=weights
                    + (PREFETCH_BYTES if rows <= _STREAMED_ROWS else panel_bytes + number * share * lines),
                    prefetch_stride=share,
                )
                _multiply_tile(bits, last - first, tile)

    return integer_matmul
