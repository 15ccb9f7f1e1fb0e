"""`Distribution`: the tokens that no logits processor has removed yet (the live ones), with their logits."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ids = NDArray[np.int64]
Mask = NDArray[np.bool_]
Curve = Callable[[Floats], Floats]  # gives new float64 logits, and never changes their order

LONG = 4096  # from this many tokens on, passes over all of them are what sampling costs
# Up to this many, plain Python beats NumPy, whose code the last forward pass has swept out of the processor's caches.
SHORT = 256
_BLOCKS = 1024


class Sums(NamedTuple):
    """The terms of a numerically stable softmax."""

    gaps: Floats  # to the best logit
    weights: Floats  # their exponentials
    total: float  # of the weights


class Distribution:
    """An immutable next-token distribution: the sorted ids of the tokens not yet removed (live), and their logits.

    Edited logits are float64: Pythia's reach 846, where float32 steps would show in the probabilities.
    """

    def __init__(self, ids: Ids, logits: Floats) -> None:
        self.ids = ids
        self.logits = logits
        self.size = len(ids)

    def __len__(self) -> int:
        return self.size

    @cached_property
    def best(self) -> int:
        """The index in `ids` of the likeliest token, the lowest id among equals."""
        return int(self.logits.argmax())

    @property
    def best_logit(self) -> float:
        return float(self.logits[self.best])

    @cached_property
    def sums(self) -> Sums:
        is_long = len(self.logits) > LONG
        logits = self.logits if is_long else self.logits.astype(np.float64, copy=False)
        gaps = logits - logits[self.best]
        # Gaps to the best logit are small where they matter, so for a long list float32 does.
        gaps = gaps.astype(np.float32, copy=False) if is_long else gaps
        weights = np.exp(gaps)
        return Sums(gaps, weights, float(np.add.reduce(weights)))

    @cached_property
    def total(self) -> float:
        return self.sums.total

    @cached_property
    def weighted_gaps(self) -> float:
        return float(np.add.reduce(self.sums.gaps * self.sums.weights))

    @cached_property
    def probs(self) -> Floats:
        probs: Floats = np.divide(self.sums.weights, self.total, dtype=np.float64)
        return probs

    @property
    def log_total(self) -> float:
        return self.best_logit + math.log(self.total)

    @cached_property
    def logprobs(self) -> Floats:
        logprobs: Floats = np.subtract(self.logits, self.log_total, dtype=np.float64)
        return logprobs

    @property
    def entropy(self) -> float:
        return entropy_from(self.total, self.weighted_gaps)

    def mass_in(self, raw: "Distribution") -> float:
        """The total probability of the remaining tokens under `raw`, the model's own distribution."""
        return 1.0 if self.size == raw.size else raw.mass_of(self.ids)

    def mass_of(self, ids: Ids) -> float:
        """The total probability of these ids, which must all be in the distribution."""
        return float(np.add.reduce(self.sums.weights[self.positions_of(ids)])) / self.total

    def positions_of(self, ids: Ids) -> Ids:
        """The index in `self.ids` of each id, which must be among them."""
        return self.ids.searchsorted(ids)

    def find(self, ids: Ids) -> tuple[Ids, Mask]:
        """Each id's index in `self.ids`, and a mask of those that are present."""
        if not len(self.ids):
            return np.zeros(len(ids), np.int64), np.zeros(len(ids), np.bool_)
        positions = np.minimum(self.positions_of(ids), len(self.ids) - 1)
        return positions, self.ids[positions] == ids

    def holds(self, ids: Ids) -> Mask:
        """Whether each id is still in the distribution."""
        return self.find(ids)[1]

    def logits_of(self, ids: Ids) -> Floats:
        """The logit of each id; an arbitrary number for one that has been removed."""
        return self.logits[self.find(ids)[0]].astype(np.float64)

    def keep(self, mask: Mask) -> "Distribution":
        """The distribution cut to the tokens where the mask, which is aligned with `ids`, is true."""
        (positions,) = mask.nonzero()
        if len(positions) == self.size:
            return self
        return Distribution(self.ids[positions], self.logits[positions].astype(np.float64, copy=False))

    def only_best(self) -> "Distribution":
        chosen = slice(self.best, self.best + 1)
        return Distribution(self.ids[chosen].copy(), self.logits[chosen].astype(np.float64))

    def with_logits(self, logits: Floats) -> "Distribution":
        return Distribution(self.ids, logits)

    def reshaped(self, curve: Curve) -> "Distribution":
        """The distribution with an order-preserving function applied to its logits."""
        return self.with_logits(curve(self.logits))

    def scaled(self, factor: float) -> "Distribution":
        """The distribution with its logits multiplied by a positive factor."""
        return self.reshaped(scaling(factor))

    def known_nucleus(self, mass: float) -> "Distribution | None":
        """The top-p nucleus for p = `mass`, if the backend has already found it; else None."""
        return None

    def without(self, ids: Ids) -> "Distribution":
        """The distribution without these distinct ids."""
        positions, found = self.find(ids)
        mask = np.ones(self.size, np.bool_)
        mask[positions[found]] = False
        return self.keep(mask)

    def shifted(self, ids: Ids, amounts: Floats | float) -> "Distribution":
        """The distribution with `amounts` added to the logits of these distinct ids."""
        positions, found = self.find(ids)
        amounts = amounts * found
        (moved,) = amounts.nonzero()
        if not len(moved):
            return self
        logits = self.logits.astype(np.float64)
        logits[positions[moved]] += amounts[moved]
        return self.with_logits(logits)

    def likeliest(self, k: int) -> "Distribution":
        """The distribution cut to the k likeliest tokens and their ties, found without sorting."""
        few = self.contenders(k)
        kept = few.keep(few.logits >= np.partition(few.logits, -k)[-k])
        return self if kept.size == self.size else kept

    def top(self, k: int) -> Ids:
        """The ids of the k likeliest tokens, best first, the lower id first among equals."""
        if not k:
            return self.ids[:0]
        few = self.contenders(k)
        return few.ids[(-few.logits).argsort(kind="stable")[:k]]

    def contenders(self, k: int) -> "Distribution":
        """A cheaply found subset that includes the k likeliest tokens and their ties."""
        bar = self.bar_for(k)
        return self if bar == -math.inf else self.keep(self.logits >= bar)

    def bar_for(self, k: int) -> float:
        """A cheap lower bound on the k-th largest logit; -inf if there are too few tokens for filtering to pay."""
        if len(self.ids) <= max(SHORT, k):
            return -math.inf
        if len(self.ids) <= LONG or k > _BLOCKS // 2:
            return float(np.partition(self.logits, -k)[-k])
        return float(self._block_peaks[-k])

    @cached_property
    def _block_peaks(self) -> Floats:
        peaks: Floats = self.logits[: self.size // _BLOCKS * _BLOCKS].reshape(-1, _BLOCKS).max(axis=0)
        peaks.sort()
        return peaks


def scaling(factor: float) -> Curve:
    return lambda logits: np.multiply(logits, factor, dtype=np.float64)


def entropy_from(total: float, weighted_gaps: float) -> float:
    return max(0.0, math.log(total) - weighted_gaps / total)
