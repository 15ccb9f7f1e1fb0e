"""The tokens still in the running at one position."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ids = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Distribution:
    """Live tokens only, by rising id. After a cut, later stages work on the few that are left.

    Logits are float64: Pythia's reach 846, where float32 steps would show in the probabilities.
    """

    def __init__(self, ids: Ids, logits: Floats) -> None:
        self.ids = ids
        self.logits = logits

    @classmethod
    def of(cls, logits: Floats) -> "Distribution":
        """From one logit per id, -inf where the id is out."""
        whole = cls(np.arange(len(logits)), logits.astype(np.float64))
        return whole.keep(logits > -np.inf)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def best(self) -> int:
        """The position of the likeliest token, the lowest id among equals."""
        return int(self.logits.argmax())

    @cached_property
    def _weights(self) -> tuple[Floats, float]:
        weights = self.logits - self.logits[self.best]
        np.exp(weights, out=weights)
        return weights, float(weights.sum())

    @cached_property
    def probs(self) -> Floats:
        weights, total = self._weights
        return weights * (1 / total)

    @cached_property
    def log_total(self) -> float:
        return float(self.logits[self.best] + np.log(self._weights[1]))

    @cached_property
    def logprobs(self) -> Floats:
        return self.logits - self.log_total

    @cached_property
    def entropy(self) -> float:
        return max(0.0, -float(np.einsum("i,i", self.probs, self.logprobs)))

    def keep(self, mask: Mask) -> "Distribution":
        return self if mask.all() else Distribution(self.ids[mask], self.logits[mask])

    def only_best(self) -> "Distribution":
        chosen = slice(self.best, self.best + 1)
        return Distribution(self.ids[chosen], self.logits[chosen])

    def with_logits(self, logits: Floats) -> "Distribution":
        return Distribution(self.ids, logits)

    def find(self, ids: Ids) -> tuple[Ids, Mask]:
        """Where each id stands, and whether it is live at all."""
        if not len(self):
            return np.zeros(len(ids), np.int64), np.zeros(len(ids), np.bool_)
        positions = np.minimum(self.ids.searchsorted(ids), len(self) - 1)
        return positions, self.ids[positions] == ids

    def without(self, ids: Ids) -> "Distribution":
        positions, live = self.find(ids)
        if not live.any():
            return self
        mask = np.ones(len(self), np.bool_)
        mask[positions[live]] = False
        return self.keep(mask)

    def shifted(self, ids: Ids, amounts: Floats | float) -> "Distribution":
        """Add to the logits of some distinct ids."""
        positions, live = self.find(ids)
        amounts = np.broadcast_to(amounts, ids.shape)[live]
        if not amounts.any():
            return self
        logits = self.logits.copy()
        logits[positions[live]] += amounts
        return self.with_logits(logits)

    def kth_logit(self, k: int) -> float:
        """The k-th largest logit, without sorting."""
        return float(np.partition(self.logits, -k)[-k])

    def top(self, k: int) -> Ids:
        """Positions of the k likeliest tokens, best first, the lower id first among equals."""
        if not k:
            return np.zeros(0, np.int64)
        head = np.flatnonzero(self.logits >= self.kth_logit(k)) if k < len(self) else np.arange(len(self))
        return head[np.argsort(-self.logits[head], kind="stable")[:k]]
