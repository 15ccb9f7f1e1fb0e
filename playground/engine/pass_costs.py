"""Running estimates of a decode pass's time, from which speculation decides how many tokens to guess."""

from collections import deque
from statistics import median

_USUAL_ROW_COST = 0.12
_LEAST_ROW_COST = 0.02


class PassCosts:
    """A linear cost model: a one-token forward pass takes `seconds`, and each further token adds `row * seconds`.

    `row` is fitted to pairs of consecutive passes, so drift in the machine's speed does not bias the estimate.
    """

    def __init__(self) -> None:
        self.seconds, self.row = 0.0, _USUAL_ROW_COST
        self._single_seconds: deque[float] = deque(maxlen=7)
        self._row_costs = deque([_USUAL_ROW_COST] * 4, maxlen=31)
        self._sizes: set[int] = set()
        self._last: tuple[int, float] | None = None

    def record(self, rows: int, seconds: float) -> None:
        if rows not in self._sizes:  # the first pass of each size is slow, as it is recorded for replay
            self._sizes.add(rows)
            self._last = None
            return
        if self._last and self._last[0] != rows:
            (few, short), (many, long) = sorted([self._last, (rows, seconds)])
            divisor = short * (many - 1) - long * (few - 1)
            self._row_costs.append((long - short) / divisor if divisor > 0 else 1.0)
            self.row = min(1.0, max(_LEAST_ROW_COST, median(self._row_costs)))
        self._last = rows, seconds
        self._single_seconds.append(seconds / self.relative(rows))
        self.seconds = median(self._single_seconds)

    def relative(self, rows: int) -> float:
        """The time of a forward pass over `rows` tokens, as a multiple of a one-token pass."""
        return 1 + self.row * (rows - 1)
