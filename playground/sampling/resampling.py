"""Resampling without replacement, for particles over discrete choices (Fearnhead and Clifford, 2003).

A candidate that outweighs an even share is kept as it is. The others draw lots for the places left, and the winners
share their weight. So no place goes to a copy, the total weight stays, and a small language is enumerated exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playground.sampling.distribution import Distribution, Floats, Ids

_ALMOST_SURE = -1e-12  # as a log-probability


class Candidates(NamedTuple):
    """One particle's possible next tokens in sequential Monte Carlo, with their log-weights and Gumbel noise."""

    ids: Ids
    weights: Floats
    noise: Floats
    rest: float  # the log-weight of all its other tokens

    @classmethod
    def shortlist(cls, ids: Ids, weights: Floats, noise: Floats, places: int) -> "Candidates":
        """The tokens that could survive resampling to `places` particles: the top by weight, with or without noise."""
        lucky = 2 * places + 16
        if len(ids) <= places + lucky:
            return cls(ids, weights, noise, -np.inf)
        positions = np.arange(len(ids))
        listed = np.union1d(
            Distribution(positions, weights).top(places), Distribution(positions, weights + noise).top(lucky)
        )
        others = weights.copy()
        others[listed] = -np.inf
        return cls(ids[listed], weights[listed], noise[listed], Distribution(positions, others).log_total)

    @property
    def total(self) -> float:
        """The log-weight of all of the particle's tokens."""
        return float(np.logaddexp.reduce(self.weights, initial=self.rest))


class Survivor(NamedTuple):
    """A particle's next token that survived resampling: its parent, id, log-weight and log-chance of survival."""

    parent: int  # the index of its `Candidates`
    token: int
    weight: float  # a logarithm; a winner of the lottery gains that of the losers
    chance: float  # the log-probability with which it was kept


def resample(groups: Sequence[Candidates], places: int) -> list[Survivor]:
    """Resample the particles' next tokens without replacement: at most `places`, in order, with unbiased weights."""
    parents = np.repeat(np.arange(len(groups)), [len(group.ids) for group in groups])
    ids = np.concatenate([group.ids for group in groups])
    weights = np.concatenate([group.weights for group in groups])
    kept, chances = np.arange(len(ids)), np.zeros(len(ids))
    if len(ids) > places:
        order = np.argsort(-weights, kind="stable")
        unlisted = np.logaddexp.reduce([group.rest for group in groups])
        from_here = np.logaddexp(np.logaddexp.accumulate(weights[order[::-1]])[::-1][:places], unlisted)
        even_shares = from_here - np.log(np.arange(places, 0, -1))
        sure = int(np.append(weights[order[: places - 1]] < even_shares[:-1], True).argmax())
        light = order[sure:]
        chances[light] = np.minimum(weights[light] - even_shares[sure], _ALMOST_SURE)
        # Pareto sampling (Rosén, 1997). Unlike a cumulative sum, its ranks do not move with the logits' last digits.
        logistic = -np.log(np.expm1(np.exp(-np.concatenate([group.noise for group in groups])[light])))
        ranks = chances[light] - np.log(-np.expm1(chances[light])) + logistic
        kept = np.sort(np.append(order[:sure], light[np.argsort(-ranks, kind="stable")[: places - sure]]))
    columns = (parents, ids, weights - chances, chances)
    return [Survivor(*row) for row in zip(*(column[kept].tolist() for column in columns), strict=True)]
