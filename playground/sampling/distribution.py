"""The tokens still in the running at one position."""

import math
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ids = NDArray[np.int64]
Mask = NDArray[np.bool_]

_LONG = 4096  # from this many tokens on, passes over all of them are what sampling costs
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

    @classmethod
    def of(cls, logits: Floats) -> "Distribution":
        """From one logit per id, -inf where the id is out."""
        whole = cls(_all_ids(len(logits)), logits)
        return whole if logits.min() > -np.inf else whole.keep(logits > -np.inf)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def best(self) -> int:
        """The position of the likeliest token, the lowest id among equals."""
        return int(self.logits.argmax())

    @cached_property
    def _sums(self) -> tuple[Floats, Floats, float]:
        # Gaps to the best logit are small where they matter, so for a long list float32 does.
        gaps: Floats = np.empty(len(self), np.float32 if len(self) > _LONG else np.float64)
        np.subtract(
            self.logits, self.logits[self.best], out=gaps, dtype=np.result_type(self.logits, gaps), casting="same_kind"
        )
        weights = np.exp(gaps)
        return gaps, weights, float(weights.sum())

    @cached_property
    def probs(self) -> Floats:
        return self.probs_at(slice(None))

    def probs_at(self, positions: Ids | slice) -> Floats:
        _, weights, total = self._sums
        probs: Floats = np.divide(weights[positions], total, dtype=np.float64)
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
        return max(0.0, math.log(total) - float((gaps * weights).sum()) / total)

    def mass_in(self, raw: "Distribution") -> float:
        """The probability that these tokens had before any stage."""
        if len(self) == len(raw):
            return 1.0
        is_whole = raw.ids[-1] == len(raw) - 1
        return float(raw.probs_at(self.ids if is_whole else raw.ids.searchsorted(self.ids)).sum())

    def keep(self, mask: Mask) -> "Distribution":
        (positions,) = mask.nonzero()
        if len(positions) == len(self):
            return self
        return Distribution(self.ids[positions], self.logits[positions].astype(np.float64))

    def only_best(self) -> "Distribution":
        chosen = slice(self.best, self.best + 1)
        return Distribution(self.ids[chosen], self.logits[chosen].astype(np.float64))

    def with_logits(self, logits: Floats) -> "Distribution":
        return Distribution(self.ids, logits)

    def find(self, ids: Ids) -> tuple[Ids, Mask]:
        """Where each id stands, and whether it is live at all."""
        if not len(self):
            return np.zeros(len(ids), np.int64), np.zeros(len(ids), np.bool_)
        positions = np.minimum(self.ids.searchsorted(ids), len(self.ids) - 1)
        return positions, self.ids[positions] == ids

    def logits_of(self, ids: Ids) -> Floats:
        """Any number for an id that is not live."""
        return self.logits[self.find(ids)[0]].astype(np.float64)

    def without(self, ids: Ids) -> "Distribution":
        gone = np.unique(ids[self.find(ids)[1]]) if len(ids) else ids
        return self._edited(gone, np.full(len(gone), -np.inf), len(self) - len(gone)) if len(gone) else self

    def shifted(self, ids: Ids, amounts: Floats | float) -> "Distribution":
        """Add to the logits of some distinct ids."""
        live = self.find(ids)[1]
        shifts = (amounts * live)[live]
        return self._edited(ids[live], shifts, len(self)) if shifts.any() else self

    def _edited(self, ids: Ids, shifts: Floats, count: int) -> "Distribution":
        return _Edited(self, ids, shifts, count)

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
        return np.flatnonzero(logits >= np.partition(peaks, -k)[-k])


class _Edited(Distribution):
    """Bans and shifts, kept as a list until a stage needs every logit, so that a row of them costs one copy."""

    def __init__(self, base: Distribution, ids: Ids, shifts: Floats, count: int) -> None:
        self._base, self._count = base, count
        self._touched, self._shifts = ids, shifts  # a ban is a shift by -inf

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _applied(self) -> tuple[Ids, Floats]:
        base, logits = self._base, self._base.logits.astype(np.float64)
        np.add.at(logits, base.find(self._touched)[0], self._shifts)
        if self._count == len(base):
            return base.ids, logits
        live = logits > -np.inf
        return base.ids[live], logits[live]

    @cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        return self._applied[0]

    @cached_property
    def logits(self) -> Floats:  # type: ignore[override]
        return self._applied[1]

    @cached_property
    def _banned(self) -> Ids:
        return np.sort(self._touched[self._shifts == -np.inf])

    def find(self, ids: Ids) -> tuple[Ids, Mask]:
        positions, live = self._base.find(ids)
        if self._count == len(self._base):
            return positions, live
        earlier = self._banned.searchsorted(ids)
        live &= self._banned.searchsorted(ids, side="right") == earlier
        return np.maximum(0, np.minimum(positions - earlier, self._count - 1)), live

    def logits_of(self, ids: Ids) -> Floats:
        """`ids` must be rising."""
        logits = self._base.logits_of(ids)
        places, found = Distribution(ids, logits).find(self._touched)
        found &= self._shifts > -np.inf
        np.add.at(logits, places[found], self._shifts[found])
        return logits

    def _edited(self, ids: Ids, shifts: Floats, count: int) -> Distribution:
        return _Edited(self._base, np.concatenate([self._touched, ids]), np.concatenate([self._shifts, shifts]), count)

    def mass_in(self, raw: Distribution) -> float:
        return self._base.mass_in(raw) - float(raw.probs_at(raw.find(self._banned)[0]).sum())
