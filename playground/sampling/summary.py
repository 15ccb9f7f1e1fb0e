"""A row of logits with its top tokens, softmax sums and top-p nucleus, which a backend finds for a whole batch.

The logits processors then work on short lists, and the full row is read only if one of them needs it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from playground.sampling.distribution import Floats, Ids

LEADERS = 128  # a summary lists at least so many of the likeliest tokens, and their ties


class Cut(NamedTuple):
    """The top-p nucleus that a backend should find: inverse temperature `scale`, and p as `mass` (1 for none)."""

    scale: float = 1.0  # of the logits; the inverse of the temperature
    mass: float = 1.0


class Nucleus(NamedTuple):
    """The tokens that top-p keeps, as a backend found them. Of equal logits, the lower ids come first."""

    cut: Cut
    ids: Ids  # rising
    logits: Floats  # scaled, in float64
    total: float  # of the exponentials of their gaps to the best
    raw_mass: float  # their probability before scaling


class Row:
    """A row of finite logits with its top tokens, softmax sums and any top-p nucleus. As an array, it is the logits."""

    __slots__ = ("fetch", "leader_ids", "leader_logits", "nucleus", "size", "total", "weighted_gaps")

    def __init__(
        self,
        fetch: Callable[[], Floats],
        size: int,
        leaders: tuple[Ids, Floats],
        sums: tuple[float, float],
        nucleus: Nucleus | None,
    ) -> None:
        self.fetch, self.size, self.nucleus = fetch, size, nucleus
        self.leader_ids, self.leader_logits = leaders  # by rising id, in float64
        self.total, self.weighted_gaps = sums  # as in `Distribution`

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.fetch(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self.fetch(),)


# A row stays an array if it has no summary: the backend makes none, or some logit is not finite.
AnyRow = Row | Floats


def has_finite_best(row: AnyRow) -> bool:
    """Whether a row has a finite maximum, and no NaN."""
    return isinstance(row, Row) or bool(np.isfinite(row.max()))
