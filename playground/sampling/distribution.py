"""The tokens still in the running at one position."""

import math
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ids = NDArray[np.int64]
Mask = NDArray[np.bool_]
Shifts = tuple[tuple[Ids, Floats], ...]  # positions, and what is added there

_LONG = 4096  # from this many tokens on, passes over all of them are what sampling costs
_SHORT = 128  # up to this many, plain Python beats NumPy's cost per call
_BLOCKS = 1024


@cache
def _all_ids(count: int) -> Ids:
    return np.arange(count)


class Distribution:
    """Live tokens only, by rising id. After a cut, later stages work on the few that are left.

    Edited logits are float64: Pythia's reach 846, where float32 steps would show in the probabilities.
    """

    def __init__(self, ids: Ids, logits: Floats) -> None:
        self.ids = ids
        self.logits = logits
        self.size = len(ids)

    @classmethod
    def of(cls, logits: Floats) -> "Distribution":
        """From one logit per id, -inf where the id is out."""
        whole = cls(_all_ids(len(logits)), logits)
        return whole if logits.min() > -np.inf else whole.keep(logits > -np.inf)

    def __len__(self) -> int:
        return self.size

    @cached_property
    def best(self) -> int:
        """The position of the likeliest token, the lowest id among equals."""
        return int(self.logits.argmax())

    @cached_property
    def _sums(self) -> tuple[Floats, Floats, float]:
        logits = self.logits if self.size > _LONG else self.logits.astype(np.float64, copy=False)
        gaps = logits - logits[self.best]
        # Gaps to the best logit are small where they matter, so for a long list float32 does.
        gaps = gaps.astype(np.float32, copy=False) if self.size > _LONG else gaps
        weights = np.exp(gaps)
        return gaps, weights, float(np.add.reduce(weights))

    @cached_property
    def probs(self) -> Floats:
        _, weights, total = self._sums
        probs: Floats = np.divide(weights, total, dtype=np.float64)
        return probs

    @cached_property
    def log_total(self) -> float:
        return float(self.logits[self.best]) + math.log(self._sums[2])

    @cached_property
    def logprobs(self) -> Floats:
        logprobs: Floats = np.subtract(self.logits, self.log_total, dtype=np.float64)
        return logprobs

    @cached_property
    def entropy(self) -> float:
        gaps, weights, total = self._sums
        return max(0.0, math.log(total) - float(np.add.reduce(gaps * weights)) / total)

    def mass_in(self, raw: "Distribution") -> float:
        """The probability that these tokens had before any stage."""
        return 1.0 if self.size == raw.size else raw.mass_of(self.ids)

    def mass_of(self, ids: Ids) -> float:
        """`ids` must be live."""
        _, weights, total = self._sums
        return (
            float(np.add.reduce(weights[ids if self._is_whole else self.ids.searchsorted(ids)], dtype=np.float64))
            / total
        )

    @cached_property
    def _is_whole(self) -> bool:
        """Whether each id stands at its own position."""
        return bool(self.size and self.ids[-1] == self.size - 1)

    def keep(self, mask: Mask) -> "Distribution":
        (positions,) = mask.nonzero()
        if len(positions) == self.size:
            return self
        return Distribution(self.ids[positions], self.logits[positions].astype(np.float64, copy=False))

    def only_best(self) -> "Distribution":
        chosen = slice(self.best, self.best + 1)
        return Distribution(self.ids[chosen], self.logits[chosen].astype(np.float64))

    def with_logits(self, logits: Floats) -> "Distribution":
        return Distribution(self.ids, logits)

    def find(self, ids: Ids) -> tuple[Ids, Mask]:
        """Where each id stands, and whether it is live at all."""
        if not self.size:
            return np.zeros(len(ids), np.int64), np.zeros(len(ids), np.bool_)
        positions = np.minimum(ids if self._is_whole else self.ids.searchsorted(ids), self.size - 1)
        return positions, (positions if self._is_whole else self.ids[positions]) == ids

    def survivors(self, ids: set[int]) -> set[int]:
        if self.size <= _SHORT:
            return ids.intersection(self.ids.tolist())
        asked = np.fromiter(ids, np.int64, len(ids))
        return set(asked[self.find(asked)[1]].tolist())

    def logits_of(self, ids: Ids) -> Floats:
        """Any number for an id that is not live."""
        return self.logits[self.find(ids)[0]].astype(np.float64)

    def without(self, ids: Ids) -> "Distribution":
        if not len(ids) or not self.size:
            return self
        base, alive, shifts = self._edits()
        positions, found = base.find(ids)
        alive = alive.copy()
        alive[positions[found]] = False
        size = int(np.count_nonzero(alive))
        return _Edited(base, alive, shifts, size) if size < self.size else self

    def shifted(self, ids: Ids, amounts: Floats | float) -> "Distribution":
        """Add to the logits of some distinct ids."""
        if not len(ids) or not self.size:
            return self
        base, alive, shifts = self._edits()
        positions, found = base.find(ids)
        amounts = amounts * (found & alive[positions])
        (moved,) = amounts.nonzero()
        return _Edited(base, alive, (*shifts, (positions[moved], amounts[moved])), self.size) if len(moved) else self

    def _edits(self) -> tuple["Distribution", Mask, Shifts]:
        return self, np.ones(self.size, np.bool_), ()

    def kth_logit(self, k: int) -> float:
        """The k-th largest logit, without sorting."""
        return float(np.partition(self.logits[self._head(k)], -k)[-k])

    def top(self, k: int) -> Ids:
        """Positions of the k likeliest tokens, best first, the lower id first among equals."""
        if not k:
            return np.zeros(0, np.int64)
        head = self._head(k)
        return head[np.argsort(-self.logits[head], kind="stable")[:k]]

    def _head(self, k: int) -> Ids:
        """Positions that include the k likeliest and their ties: the k best blocks each hold one at least this good."""
        logits = self.logits
        if len(logits) <= _LONG or k > _BLOCKS // 2:
            return np.arange(len(logits))
        peaks = logits[: len(logits) // _BLOCKS * _BLOCKS].reshape(-1, _BLOCKS).max(axis=0)
        peaks.partition(-k)
        head: Ids = (logits >= peaks[-k]).nonzero()[0]
        return head


class _Edited(Distribution):
    """Bans and shifts, only noted until a stage needs every logit, so that a row of them costs one copy."""

    def __init__(self, base: Distribution, alive: Mask, shifts: Shifts, size: int) -> None:
        self._base, self._alive, self._shifts, self.size = base, alive, shifts, size

    def _edits(self) -> tuple[Distribution, Mask, Shifts]:
        return self._base, self._alive, self._shifts

    def _shifted_logits(self) -> Floats:
        logits = self._base.logits.astype(np.float64)
        for positions, amounts in self._shifts:
            logits[positions] += amounts
        return logits

    @cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        return self._base.ids if self.size == self._base.size else self._base.ids[self._alive]

    @cached_property
    def logits(self) -> Floats:  # type: ignore[override]
        return self._shifted_logits() if self.size == self._base.size else self._shifted_logits()[self._alive]

    def survivors(self, ids: set[int]) -> set[int]:
        asked = np.fromiter(ids, np.int64, len(ids))
        positions, found = self._base.find(asked)
        return set(asked[found & self._alive[positions]].tolist())

    def logits_of(self, ids: Ids) -> Floats:
        return self._shifted_logits()[self._base.find(ids)[0]] if self._shifts else self._base.logits_of(ids)

    def mass_in(self, raw: Distribution) -> float:
        return self._base.mass_in(raw) - raw.mass_of(self._base.ids[(~self._alive).nonzero()[0]])
