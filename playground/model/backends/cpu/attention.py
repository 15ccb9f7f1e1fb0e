"""Rotary positions, the write to the KV cache and attention, in one call per layer."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from playground.model.backends.cpu.compiling import task
from playground.model.backends.cpu.elementwise import exp
from playground.model.backends.cpu.vectors import FLOAT, I64, Vectors, floats, floats_at, integers_at

SLOTS_AHEAD = 12  # slots lie anywhere, so the processor cannot guess the next


def _each_slot(code: Vectors, size: int, table: Any, slots: Any, count: Any) -> Any:
    """Loop over a sequence, giving each place and its row of the table."""

    def row(place: Any) -> Any:
        return code.at(table, code.load(code.at(slots, place, 8), I64), 4 * size)

    with cgutils.for_range(code.ir, count) as loop:
        code.prefetch(row(code.at(loop.index, SLOTS_AHEAD, 1)), 4 * size)
        yield loop.index, code.load(row(loop.index), FLOAT, size)


@intrinsic(prefer_literal=True)
def _score(_: Any, size: Any, query: Any, keys: Any, slots: Any, count: Any, scores: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, width = Vectors(build), size.literal_value
        vector = code.load(given[1], FLOAT, width)
        for place, key in _each_slot(code, width, *given[2:5]):
            code.store(code.at(given[5], place, 4), code.total(build.fmul(vector, key, flags=("contract",))))

    return (types.void(size, *[types.int64] * 5), generate) if isinstance(size, types.Literal) else None


@intrinsic(prefer_literal=True)
def _mix(_: Any, size: Any, weights: Any, values: Any, slots: Any, count: Any, out: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, width = Vectors(build), size.literal_value
        total = cgutils.alloca_once_value(build, floats(width)(None))
        for place, value in _each_slot(code, width, *given[2:5]):
            weight = code.splat(code.load(code.at(given[1], place, 4), FLOAT), width)
            build.store(code.fma(weight, value, build.load(total)), total)
        code.store(given[5], build.load(total))

    return (types.void(size, *[types.int64] * 5), generate) if isinstance(size, types.Literal) else None


@numba.njit(fastmath={"contract", "reassoc", "nsz", "nnan"}, error_model="numpy")
def _softmax(scores: Any, scale: Any) -> None:
    best, total = scores[0], np.float32(0)
    for place in range(len(scores)):
        best = scores[place] if scores[place] > best else best
    for place in range(len(scores)):
        scores[place] = exp((scores[place] - best) * scale)
        total += scores[place]
    for place in range(len(scores)):
        scores[place] /= total


@numba.njit(error_model="numpy")
def _rotate(head: Any, turns: Any) -> None:
    half = len(turns) // 2
    cos, sin = turns[:half], turns[half:]
    for pair in range(half):
        first, second = head[pair], head[half + pair]
        head[pair], head[half + pair] = first * cos[pair] - second * sin[pair], second * cos[pair] + first * sin[pair]


@cache
def attention_kernel(size: int, score_scale: float) -> Any:
    """For heads of this size, with a task for each key head. It overwrites `qkv`.

    A token's row of `spans` says which part of `slots` it sees, the last being its own, and its row of
    `turns` has its cosines, then its sines. A layer with a `window` takes a second such table, behind the first.
    `slots` has `SLOTS_AHEAD` spare entries.
    """
    scale, head_bytes = np.float32(score_scale), 4 * size

    @task()
    def attend(group: int, kv_heads: int, arguments: int) -> None:
        qkv, keys, values, out, window = integers_at(arguments, 5)
        tokens, heads, cache_slots, turns, pairs, slots, spans, scratch, longest = integers_at(arguments + 40, 9)
        turns += 8 * pairs * tokens * (window > 0)
        keys, values = keys + group * cache_slots * head_bytes, values + group * cache_slots * head_bytes
        token_bytes, scores = (heads + 2 * kv_heads) * head_bytes, scratch + 4 * group * longest
        for token in range(tokens):
            key = floats_at(qkv + token * token_bytes + (heads + group) * head_bytes, size)
            value = floats_at(qkv + token * token_bytes + (heads + kv_heads + group) * head_bytes, size)
            _rotate(key, floats_at(turns + 8 * pairs * token, 2 * pairs))
            start, count = integers_at(spans + 16 * token, 2)
            place = integers_at(slots, start + count)[-1] * head_bytes
            stored_key, stored_value = floats_at(keys + place, size), floats_at(values + place, size)
            for dimension in range(size):
                stored_key[dimension], stored_value[dimension] = key[dimension], value[dimension]
        for token in range(tokens):
            start, count = integers_at(spans + 16 * token, 2)
            if 0 < window < count:
                start, count = start + count - window, window
            for head in range(group * heads // kv_heads, (group + 1) * heads // kv_heads):
                query = qkv + token * token_bytes + head * head_bytes
                _rotate(floats_at(query, size), floats_at(turns + 8 * pairs * token, 2 * pairs))
                _score(size, query, keys, slots + 8 * start, count, scores)
                _softmax(floats_at(scores, count), scale)
                _mix(size, scores, values, slots + 8 * start, count, out + (token * heads + head) * head_bytes)

    return attend
