"""Register tiling for the CPU matmuls and attention: a few rows and columns (a tile) accumulate in SIMD registers."""

from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import cgutils

from playground.model.backends.cpu.vectors import FEATURES, I64, Vectors

MOST_ROWS = 6  # of a tile
FEW_ROWS = 48  # with more, waiting for memory is a small part of the time
PREFETCH_BYTES = 2048  # ahead of a pass that reads its weights once
LANES, SUMS_IN_REGISTERS = (16, 24 * 16) if "avx512f" in FEATURES else (8, 96)


@numba.njit(forceinline=True, error_model="numpy")
def panel_parts(rows: int, panels: int, tasks: int) -> int:
    """Into how many tasks, 1 or 2, to split the rows of each block of 64 outputs, so that threads get equal work."""
    return 2 if rows > FEW_ROWS and panels < 2 * tasks else 1


def each_pass(
    code: Vectors, rows: Any, width: int, widest: int = 64, fewest: int = 1, lanes: int = LANES
) -> Iterator[tuple[int, range]]:
    """Emit an IR branch for each possible row count, and split `width` columns into runs whose sums fit the registers.

    Yields, for each branch and run, the row count and the first column of each of the run's SIMD vectors.
    """
    for count in range(fewest, MOST_ROWS + 1):
        span = next(span for span in (widest, 32, 16) if count * span <= SUMS_IN_REGISTERS)
        with code.ir.if_then(code.ir.icmp_signed("==", rows, I64(count))):
            for start in range(0, width, span):
                yield count, range(start, min(start + span, width), lanes)


class Sums:
    """The SIMD accumulators of a matmul or attention tile, one for each row and vector of columns, in registers."""

    def __init__(self, code: Vectors, rows: int, columns: range, initial: Callable[[int, int], Any]) -> None:
        self.code, self.rows, self.columns = code, rows, columns
        self._sums = {
            (row, column): cgutils.alloca_once_value(code.ir, initial(row, column))
            for row in range(rows)
            for column in columns
        }

    def add(self, factor: Callable[[int], Any], vector: Callable[[int], Any], multiply_add: Callable[..., Any]) -> None:
        """Emit IR that adds each row's scalar `factor` times each column's `vector` to the accumulators."""
        build, vectors = self.code.ir, {}
        for row in range(self.rows):
            repeated = self.code.splat(factor(row), self.columns.step)
            for column in self.columns:
                if row == 0:
                    vectors[column] = vector(column)
                total = self._sums[row, column]
                build.store(multiply_add(vectors[column], repeated, build.load(total)), total)

    def __getitem__(self, row_and_column: tuple[int, int]) -> Any:
        return self.code.ir.load(self._sums[row_and_column])

    def store(self, out: Any, stride: Any) -> None:
        """Emit IR that writes the accumulators to rows at `out` that are `stride` bytes apart."""
        for row, column in self._sums:
            self.code.store(self.code.cell(out, row, stride, column), self[row, column])
