"""The CPU kernel that finds each row of logits' softmax sums, likeliest tokens and top-p nucleus.

It sorts nothing: a logit threshold (`bar`) is found by bisection, each step of which is a vectorised sum.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from playground.model.backends.cpu.compiling import task
from playground.model.backends.cpu.elementwise import exp
from playground.model.backends.cpu.vectors import FLOAT, I64, Vectors, floats_at, integers_at

BLOCKS = 1024  # a row has at least so many logits, and a summary at most so many leaders
# A row's record, in float64. The first two are given, and a count of 0 means that there is no result.
FIELDS = SCALE, MASS, LEADER_COUNT, TOTAL, WEIGHTED_GAPS, NUCLEUS_COUNT, NUCLEUS_TOTAL, RAW_MASS = range(8)
_FIELD_COUNT = len(FIELDS)
_LANES = 32
_RUN = 512  # terms that are added in float32, a few in each lane, before their sum is added in float64
_DEEPEST_GAP = 41  # in nats; `exp` goes no lower, and a whole vocabulary of such tokens weighs nothing
_F = np.float32
_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # which compiles sooner
_plain = numba.njit(**_OPTIONS)
_summing = numba.njit(**_OPTIONS, fastmath={"contract", "reassoc", "nnan", "nsz"})


@intrinsic
def _reaching(_: Any, address: Any, bar: Any) -> Any:
    """A Numba intrinsic for a bit mask of which floats, in one SIMD vector, are at least the threshold `bar`."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> Any:
        vectors = Vectors(build)
        mask = build.fcmp_ordered(">=", vectors.load(given[0], FLOAT, _LANES), vectors.splat(given[1], _LANES))
        return build.zext(build.bitcast(mask, ir.IntType(_LANES)), I64)

    return types.int64(types.int64, types.float32), generate


@_plain
def _list_reaching(x: Any, bar: Any, ids: Any) -> int:
    """Write to `ids` the tokens whose logits are at least `bar`. Returns their count, or 0 if they do not fit."""
    count, whole, address = 0, len(x) // _LANES * _LANES, np.int64(x.ctypes.data)
    for start in range(0, whole, _LANES):
        bits = _reaching(address + 4 * start, bar)
        if bits and count + _LANES > len(ids):
            return 0
        while bits:
            ids[count] = start + trailing_zeros(bits)
            count, bits = count + 1, bits & (bits - 1)
    if count + len(x) - whole > len(ids):
        return 0
    for token in range(whole, len(x)):
        ids[count] = token
        count += x[token] >= bar
    return count


@_plain
def _find_peaks(x: Any, peaks: Any) -> bool:
    """Write to `peaks` the maximum of each interleaved block of the logits. Returns whether all logits are finite."""
    flaws = np.int32(0)
    for block in range(BLOCKS):
        peaks[block] = -np.inf
    for start in range(0, len(x), BLOCKS):
        part = x[start : start + BLOCKS]
        for block in range(len(part)):
            logit, peak = part[block], peaks[block]
            peaks[block] = logit if logit > peak else peak
            flaws = np.int32(flaws | np.int32(not abs(logit) < _F(np.inf)))
    return not flaws


@_plain
def _bar_for(peaks: Any, best: Any, wanted: int) -> Any:
    """A logit threshold that at least `wanted` of the blocks' maxima (`peaks`) reach, and few more."""
    low, high = best, best
    for peak in peaks:
        low = min(low, peak)
    for _ in range(32):
        middle, count = _F(0.5) * low + _F(0.5) * high, 0
        for block in range(BLOCKS):
            count += peaks[block] >= middle
        if count < wanted:
            high = middle
        elif count < wanted + 4:
            return middle
        else:
            low = middle
    return low


@_summing
def _sums(x: Any, best: Any) -> tuple[float, float]:
    total = weighted = 0.0
    for start in range(0, len(x), _RUN):
        part, part_total, part_weighted = x[start : start + _RUN], _F(0), _F(0)
        for place in range(len(part)):
            gap = max(part[place] - best, _F(-_DEEPEST_GAP))
            weight = exp(gap)
            part_total += weight
            part_weighted += weight * gap
        total, weighted = total + np.float64(part_total), weighted + np.float64(part_weighted)
    return total, weighted


@_summing
def _weigh(x: Any, best: Any, scale: Any, weights: Any) -> None:
    for place in range(len(x)):
        weights[place] = exp((x[place] - best) * scale)


@_summing
def _weight_reaching(x: Any, weights: Any, bar: Any) -> float:
    total = 0.0
    for start in range(0, len(x), _RUN):
        part, part_weights, part_total = x[start : start + _RUN], weights[start:], _F(0)
        for place in range(len(part)):
            weight = part_weights[place]
            part_total += weight if part[place] >= bar else _F(0)
        total += np.float64(part_total)
    return total


@_plain
def _find_nucleus(x: Any, best: Any, low: Any, weights: Any, ids: Any, logits: Any, record: Any) -> None:
    """Write a row's top-p nucleus to `ids` and `logits`. `low` is a first guess at its lowest logit."""
    scale = _F(record[SCALE])
    _weigh(x, best, scale, weights)
    needed, steps = record[MASS] * _weight_reaching(x, weights, _F(-np.inf)), 0
    while _weight_reaching(x, weights, low) < needed:
        if steps == _DEEPEST_GAP:
            return
        low, steps = _F(low - 1.5 / scale), steps + 1
    count = _list_reaching(x, low, ids)
    for place in range(count):
        logits[place], weights[place] = x[ids[place]], weights[ids[place]]
    # Narrow the bars until no float is between them. Those above `low` then fall short, and its ties make up the rest.
    high, total = np.nextafter(best, _F(np.inf)), 0.0
    while True:
        middle = _F(0.5 * low + 0.5 * high)
        if middle <= low or middle >= high:
            break
        weight = _weight_reaching(logits[:count], weights, middle)
        if weight < needed:
            high, total = middle, weight
        else:
            low = middle
    kept = 0
    for place in range(count):
        logit = logits[place]
        is_kept = logit > low
        if logit == low and total < needed:
            is_kept, total = True, total + weights[place]
        ids[kept], logits[kept] = ids[place], logit
        kept += is_kept
    record[NUCLEUS_COUNT], record[NUCLEUS_TOTAL] = kept, total
    record[RAW_MASS] = _sums(logits[:kept], best)[0] / record[TOTAL]


@task()
def summary_kernel(index: int, tasks: int, arguments: int) -> None:
    source, rows, stride, size, room, wanted, records, leaders, ids, logits, scratch = integers_at(arguments, 11)
    weights = floats_at(scratch + 4 * index * room, room)
    for row in range(index * rows // tasks, (index + 1) * rows // tasks):
        x, peaks = floats_at(source + 4 * row * stride, size), weights[:BLOCKS]
        record = integers_at(records + 8 * row * _FIELD_COUNT, _FIELD_COUNT).view(np.float64)
        if not _find_peaks(x, peaks):
            continue
        best = peaks[0]
        for peak in peaks:
            best = max(best, peak)
        bar = _bar_for(peaks, best, wanted)
        record[LEADER_COUNT] = _list_reaching(x, bar, integers_at(leaders + 8 * row * BLOCKS, BLOCKS))
        record[TOTAL], record[WEIGHTED_GAPS] = _sums(x, best)
        if 0 < record[MASS] < 1:
            own_ids, own_logits = integers_at(ids + 8 * row * room, room), floats_at(logits + 4 * row * room, room)
            _find_nucleus(x, best, bar, weights, own_ids, own_logits, record)
