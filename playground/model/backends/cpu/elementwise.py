"""CPU kernels for norms, activations and sums. PyTorch's would wake a second thread pool to fight ours for cores."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from playground.model.backends.cpu.compiling import task
from playground.model.backends.cpu.vectors import FLOAT, I32, floats_at, integers_at

_F = np.float32
_INVERSE_FACTORIALS = tuple(_F(1 / factorial) for factorial in (5040, 720, 120, 24, 6, 2, 1, 1))
_ERFC_TERMS = tuple(
    map(_F, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592))
)  # Abramowitz and Stegun, 7.1.26
_KINDS = ("gelu", "silu", "relu", "gelu_tanh")
_GELU, _SILU, _RELU = range(3)
_ONE, _HALF = _F(1), _F(0.5)
_inline = numba.njit(fastmath={"contract", "nnan"}, error_model="numpy", forceinline=True)


@intrinsic
def _power_of_two(_: Any, whole: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> Any:
        return build.bitcast(build.shl(build.add(build.fptosi(given[0], I32), I32(127)), I32(23)), FLOAT)

    return types.float32(types.float32), generate


@_inline
def exp(x: Any) -> Any:
    """The exponential of a float32, as a polynomial that vectorises, which the C library's function does not."""
    exponent = min(max(x * _F(1.4426950408889634), _F(-60)), _F(60))
    whole = np.rint(exponent)
    rest, power = (exponent - whole) * _F(0.6931471805599453), _F(0)
    for coefficient in _INVERSE_FACTORIALS:
        power = power * rest + coefficient
    return power * _power_of_two(whole)


@_inline
def _activated(x: Any, kind: int) -> Any:
    if kind == _GELU:
        t, series = _ONE / (_ONE + _F(0.3275911 * 0.5**0.5) * abs(x)), _F(0)
        for term in _ERFC_TERMS:
            series = (series + term) * t
        tail = _HALF * series * exp(-_HALF * x * x)
        return x * (tail if x < 0 else _ONE - tail)
    if kind == _RELU:
        return x * _F(x > 0)
    return x / (_ONE + exp(-(x if kind == _SILU else x * (_F(1.5957691216057308) + _F(0.07135481627260025) * x * x))))


@cache
def activation_kernel(name: str, gated: bool) -> Any:
    kind = _KINDS.index(name)

    @task(fastmath={"contract"})
    def activate(index: int, tasks: int, arguments: int) -> None:
        source, rows, target, width = integers_at(arguments, 4)
        for row in range(index * rows // tasks, (index + 1) * rows // tasks):
            x, out = (
                floats_at(source + 4 * row * width * (1 + gated), 2 * width),
                floats_at(target + 4 * row * width, width),
            )
            values = x[width:]
            for place in range(width):
                out[place] = _activated(x[place], kind) * (values[place] if gated else _ONE)

    return activate


@task(fastmath={"contract", "reassoc"})
def norm_kernel(index: int, tasks: int, arguments: int) -> None:
    source, rows, target, width, weight_address, bias_address, centred, eps_address = integers_at(arguments, 8)
    weight, bias, eps = floats_at(weight_address, width), floats_at(bias_address, width), floats_at(eps_address, 1)[0]
    for row in range(index * rows // tasks, (index + 1) * rows // tasks):
        x, out = floats_at(source + 4 * row * width, width), floats_at(target + 4 * row * width, width)
        total, squares = 0.0, 0.0  # in float64, as a few of a Pythia's features dwarf the rest
        for place in range(width):
            total += x[place]
            squares += np.float64(x[place]) * x[place]
        mean = total / width * centred
        scale = 1 / np.sqrt(squares / width - mean * mean + eps)
        for place in range(width):
            out[place] = _F((x[place] - mean) * scale) * weight[place] + bias[place]


@task(fastmath={"contract", "reassoc"})
def qk_norm_kernel(index: int, tasks: int, arguments: int) -> None:
    source, rows, target, width, size, heads, kv_heads, query_weight, key_weight, eps = integers_at(arguments, 10)
    for row in range(index * rows // tasks, (index + 1) * rows // tasks):
        for head in range(width // size):
            offset = 4 * (row * width + head * size)
            x, out = floats_at(source + offset, size), floats_at(target + offset, size)
            weight, squares = floats_at(query_weight if head < heads else key_weight, size), 0.0
            for place in range(size):
                squares += np.float64(x[place]) * x[place]
            scale = 1 / np.sqrt(squares / size + floats_at(eps, 1)[0])
            for place in range(size):
                out[place] = _F(x[place] * scale) * weight[place] if head < heads + kv_heads else x[place]


@task()
def sum_kernel(index: int, tasks: int, arguments: int) -> None:
    first, rows, target, width, second = integers_at(arguments, 5)
    start = index * rows // tasks * width
    count = (index + 1) * rows // tasks * width - start
    x, y, out = (
        floats_at(first + 4 * start, count),
        floats_at(second + 4 * start, count),
        floats_at(target + 4 * start, count),
    )
    for place in range(count):
        out[place] = x[place] + y[place]
