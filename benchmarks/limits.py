"""The machine's physical limits, against which speeds are judged."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import torch
from numba.core import cgutils
from numba.extending import intrinsic

from playground.model.backends.cpu.tiles import LANES, Sums
from playground.model.backends.cpu.vectors import FLOAT, I64, Vectors
from playground.model.machine import usable_cores

_STEPS, _ROWS = 10**7, 6


def bandwidth() -> float:
    """Bytes per second that all cores can read from memory."""
    data, best = torch.ones(2**28), 0.0
    for _ in range(8):
        began = time.perf_counter()
        data.sum()
        best = max(best, data.nbytes / (time.perf_counter() - began))
    return best


@intrinsic
def _multiply_in_registers(_: Any, address: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        code, columns = Vectors(build), range(0, 2 * LANES, LANES)
        factor, vector = code.load(given[0], FLOAT), code.load(given[0], FLOAT, LANES)
        sums = Sums(code, _ROWS, columns, lambda r, c: code.load(code.cell(given[0], r, 8 * LANES, c), FLOAT, LANES))
        with cgutils.for_range(build, I64(_STEPS)):
            sums.add(lambda _: factor, lambda _: vector, code.fma)
        sums.store(given[0], 8 * LANES)

    return numba.void(numba.int64), generate


def multiply_adds() -> float:
    """Float32 multiply-adds per second that all cores can do, with nothing to wait for."""
    run = numba.njit("void(int64)", nogil=True)(lambda address: _multiply_in_registers(address))
    memory, best = torch.zeros(usable_cores(), _ROWS, 2 * LANES), 0.0
    with ThreadPoolExecutor(len(memory)) as pool:
        for _ in range(20):
            began = time.perf_counter()
            list(pool.map(run, [own.data_ptr() for own in memory]))
            best = max(best, _STEPS * memory.numel() / (time.perf_counter() - began))
    return best
