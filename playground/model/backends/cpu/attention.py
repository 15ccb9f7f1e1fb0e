"""CPU kernels for RoPE, the KV cache write, and attention for small groups (tiles) of queries that share their keys.

A score is summed as a binary tree, and the weighted values in order of position, so no result depends on the tiling.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from playground.model.backends.cpu.compiling import task
from playground.model.backends.cpu.elementwise import exp
from playground.model.backends.cpu.tiles import LANES, MOST_ROWS, Sums, each_pass
from playground.model.backends.cpu.vectors import FLOAT, I32, I64, Vectors, floats, floats_at, integers_at

_SLOTS_AHEAD = 16  # slots lie anywhere, so the processor cannot guess the next
SPARE_SLOTS = _SLOTS_AHEAD + LANES  # entries that are read past the end of a pass's slots


def _slot_row(code: Vectors, size: int, table: Any, slots: Any, place: Any) -> Any:
    """Emit IR for the address, in the KV cache, of the key or value at this position of a sequence."""
    return code.at(table, code.load(code.at(slots, place, 8), I64), 4 * size)


def _folded(code: Vectors, product: Any) -> Any:
    """Emit IR that adds a vector's halves together until it fits one SIMD register, and return that vector."""
    size = product.type.count
    length = max(LANES, 1 << (size - 1).bit_length())
    vector = code.shuffle(product, floats(size)([-0.0] * size), [min(place, size) for place in range(length)])
    while (length := length // 2) >= LANES:
        vector = code.ir.fadd(*(code.shuffle(vector, vector, range(at, at + length)) for at in (0, length)))
    return vector


def _totals(code: Vectors, vector: Any, numbers: range, by_neighbours: bool) -> tuple[Any, list[int]]:
    """Emit IR that sums the lanes of several vectors into one register. Returns it, and whose sum each lane holds.

    `by_neighbours` adds the last four terms as (a + b) + (c + d), and not as (a + c) + (b + d).
    """
    if len(numbers) == 1:
        return vector(numbers[0]), [numbers[0]] * LANES
    middle, half = len(numbers) // 2, LANES // len(numbers)
    half = 1 if by_neighbours and half == 2 else half
    (first, owners), (second, others) = (
        _totals(code, vector, part, by_neighbours) for part in (numbers[:middle], numbers[middle:])
    )
    unit = LANES if half >= 4 else 4  # a shuffle is cheapest if it moves whole sets of four lanes, or stays in them
    lower = [
        side + lane
        for start in range(0, LANES, unit)
        for side in (0, LANES)
        for lane in range(start, start + unit)
        if lane % (2 * half) < half
    ]
    halves = (code.shuffle(first, second, [lane + shift for lane in lower]) for shift in (0, half))
    return code.ir.fadd(*halves), [(owners + others)[lane] for lane in lower]


@intrinsic(prefer_literal=True)
def _score(_: Any, size: Any, operands: Any) -> Any:
    """A Numba intrinsic for attention scores: a few queries' dot products with `count` keys, in whole vectors."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, width = Vectors(build), size.literal_value
        # Seeded texts depend on this order, which is that of LLVM's own sum of a vector.
        by_neighbours = width.bit_count() > 1 or not build.module.triple.startswith("x86")
        rows, queries, keys, slots, count, scores, stride = cgutils.unpack_tuple(build, given[1])
        with cgutils.for_range_slice(build, I64(0), count, I64(LANES)) as (first, _):
            places = [_slot_row(code, width, keys, slots, code.at(first, ahead, 1)) for ahead in range(SPARE_SLOTS)]
            for place in places[_SLOTS_AHEAD:]:
                code.prefetch(place, 4 * width)
            with cgutils.for_range(build, rows) as row:
                query = code.load(code.at(queries, row.index, 4 * width), FLOAT, width)
                totals, owners = _totals(
                    code,
                    lambda key: _folded(code, build.fmul(query, code.load(places[key], FLOAT, width))),
                    range(LANES),
                    by_neighbours,
                )
                in_order = code.shuffle(totals, totals, [owners.index(key) for key in range(LANES)])
                code.store(code.cell(scores, row.index, stride, first), in_order)

    return (types.void(size, operands), generate) if isinstance(size, types.Literal) else None


@intrinsic(prefer_literal=True)
def _mix(_: Any, size: Any, operands: Any) -> Any:
    """A Numba intrinsic that adds the values at positions `start` to `end`, weighted by attention, to rows of `out`."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, width = Vectors(build), size.literal_value
        rows, weights, stride, values, slots, start, end, out = cgutils.unpack_tuple(build, given[1])

        def mix(count: int, columns: range) -> None:
            sums = Sums(code, count, columns, lambda r, c: code.load(code.cell(out, r, 4 * width, c), FLOAT, lanes))
            with cgutils.for_range_slice(build, start, end, I64(1)) as (place, _):
                value, ahead = (
                    _slot_row(code, width, values, slots, code.at(place, by, 1)) for by in (0, _SLOTS_AHEAD)
                )
                code.prefetch(code.at(ahead, columns.start, 4), 4 * lanes * len(columns))
                sums.add(
                    lambda row: code.load(code.cell(weights, row, stride, place), FLOAT),
                    lambda column: code.load(code.at(value, column, 4), FLOAT, lanes),
                    code.fma,
                )
            sums.store(out, 4 * width)

        lanes = math.gcd(width, LANES)
        for count, columns in each_pass(code, rows, width, lanes=lanes):
            mix(count, columns)

    return (types.void(size, operands), generate) if isinstance(size, types.Literal) else None


@intrinsic(prefer_literal=True)
def _copy(_: Any, size: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code = Vectors(build)
        code.store(given[2], code.load(given[1], FLOAT, size.literal_value))

    return (types.void(size, types.int64, types.int64), generate) if isinstance(size, types.Literal) else None


@intrinsic
def _greatest(_: Any, address: Any, count: Any) -> Any:
    """A Numba intrinsic for the maximum of `count` floats, in SIMD. It reads to the end of a vector."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> Any:
        code, lanes = Vectors(build), ir.VectorType(I32, LANES)(list(range(LANES)))
        best = cgutils.alloca_once_value(build, code.splat(code.load(given[0], FLOAT), LANES))
        with cgutils.for_range_slice(build, I64(0), given[1], I64(LANES)) as (first, _):
            vector, so_far = code.load(code.at(given[0], first, 4), FLOAT, LANES), build.load(best)
            counts = build.icmp_signed("<", lanes, code.splat(build.trunc(build.sub(given[1], first), I32), LANES))
            vector = build.select(counts, vector, floats(LANES)([-math.inf] * LANES))
            build.store(build.select(build.fcmp_ordered(">", vector, so_far), vector, so_far), best)
        return code.call(f"llvm.vector.reduce.fmax.v{LANES}f32", FLOAT, build.load(best))

    return types.float32(types.int64, types.int64), generate


@numba.njit(fastmath={"contract", "reassoc", "nsz", "nnan"}, error_model="numpy")
def _softmax(scores: Any, best: Any, scale: Any) -> None:
    total = np.float32(0)
    for place in range(len(scores)):
        scores[place] = exp((scores[place] - best) * scale)
        total += scores[place]
    for place in range(len(scores)):
        scores[place] /= total


@intrinsic
def _rotate(_: Any, head: Any, turns: Any, pairs: Any) -> Any:
    """A Numba intrinsic that applies RoPE to one head in place. `turns` has each pair's cosine, and then the sines."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, done = Vectors(build), I64(0)
        for lanes in (8, 1):
            end = build.and_(given[2], I64(-lanes))
            with cgutils.for_range_slice(build, done, end, I64(lanes)) as (pair, _):
                places = [code.at(row, code.at(pair, half, given[2]), 4) for row in given[:2] for half in (0, 1)]
                first, second, cos, sin = (code.load(place, FLOAT, lanes) for place in places)
                code.store(places[0], build.fsub(build.fmul(first, cos), build.fmul(second, sin)))
                code.store(places[1], build.fadd(build.fmul(second, cos), build.fmul(first, sin)))
            done = end

    return types.void(*[types.int64] * 3), generate


def scratch_floats(size: int, longest: int) -> int:
    """The floats of scratch memory that one attention task needs for up to `longest` tokens, in whole cache lines."""
    return MOST_ROWS * 16 * (2 + (2 * size + longest) // 16)


@cache
def attention_kernels(size: int, score_scale: float) -> tuple[Any, Any]:
    """Compile two CPU kernels for this head size: one applies RoPE and writes the KV cache, and one then attends.

    A token's row of `spans` is the start and length of the KV `slots` that it sees, its own last. Its row of
    `turns` has RoPE's cosines, then sines. A layer with a sliding `window` reads a second `turns`, after the first.
    `slots` has `SPARE_SLOTS` spare entries. The second kernel's task count must be a multiple of the KV heads.
    """
    scale, head_bytes = np.float32(score_scale), 4 * size

    @task()
    def store(index: int, tasks: int, arguments: int) -> None:
        qkv, keys, values, _, window, tokens, heads, kv_heads = integers_at(arguments, 8)
        cache_slots, turns, pairs, slots, spans = integers_at(arguments + 64, 5)
        turns += 8 * pairs * tokens * (window > 0)
        for token in range(index * tokens // tasks, (index + 1) * tokens // tasks):
            own = qkv + token * (heads + 2 * kv_heads) * head_bytes
            for head in range(heads + kv_heads):
                _rotate(own + head * head_bytes, turns + 8 * pairs * token, pairs)
            start, count = integers_at(spans + 16 * token, 2)
            for group in range(kv_heads):
                place = (group * cache_slots + integers_at(slots, start + count)[-1]) * head_bytes
                _copy(size, own + (heads + group) * head_bytes, keys + place)
                _copy(size, own + (heads + kv_heads + group) * head_bytes, values + place)

    @task()
    def attend(index: int, tasks: int, arguments: int) -> None:
        qkv, keys, values, out, window, tokens, heads, kv_heads = integers_at(arguments, 8)
        cache_slots, _, _, slots, spans, scratch, room = integers_at(arguments + 64, 7)
        parts, sharing = tasks // kv_heads, heads // kv_heads
        group, part = index // parts, parts - 1 - index % parts  # a prefill's last tokens cost most, so they go first
        keys, values = keys + group * cache_slots * head_bytes, values + group * cache_slots * head_bytes
        queries, stride = scratch + 4 * index * room, 4 * (room // MOST_ROWS - 2 * size)
        mixed, scores = queries + MOST_ROWS * head_bytes, queries + 2 * MOST_ROWS * head_bytes
        seen, reach = integers_at(spans, 2 * tokens), window or cache_slots
        first, end = part * tokens // parts * sharing, (part + 1) * tokens // parts * sharing
        while first < end:
            start, rows = seen[first // sharing * 2], 0
            while rows < min(MOST_ROWS, end - first) and seen[(first + rows) // sharing * 2] == start:
                token, head = divmod(first + rows, sharing)
                query = qkv + (token * (heads + 2 * kv_heads) + group * sharing + head) * head_bytes
                _copy(size, query, queries + rows * head_bytes)
                rows += 1
            # Places count from the earliest that a query of the tile sees. All see those from `low` to `high`.
            skipped = max(0, seen[first // sharing * 2 + 1] - reach)
            own_slots, longest = slots + 8 * (start + skipped), seen[(first + rows - 1) // sharing * 2 + 1] - skipped
            low = max(0, longest - reach)
            high = max(low, seen[first // sharing * 2 + 1] - skipped)
            _score(size, (rows, queries, keys, own_slots, longest, scores, stride))
            floats_at(mixed, rows * size)[:] = 0
            for row in range(rows):
                count, weights = seen[(first + row) // sharing * 2 + 1] - skipped, scores + row * stride
                begin = max(0, count - reach)
                _softmax(
                    floats_at(weights + 4 * begin, count - begin), _greatest(weights + 4 * begin, count - begin), scale
                )
                if begin < low:
                    _mix(size, (1, weights, 0, values, own_slots, begin, min(low, count), mixed + row * head_bytes))
            _mix(size, (rows, scores, stride, values, own_slots, low, high, mixed))
            for row in range(rows):
                token, head = divmod(first + row, sharing)
                count, own = seen[token * 2 + 1] - skipped, mixed + row * head_bytes
                _mix(size, (1, scores + row * stride, 0, values, own_slots, high, count, own))
                _copy(size, own, out + (token * heads + group * sharing + head) * head_bytes)
            first += rows

    return store, attend
