"""Estimate an outcome's probability after each token of a text, from rollouts stratified by where they leave it.

Place t is the text after t tokens. There the model writes the text's next token with a known probability q, so
p[t] = q p[t + 1] + (1 - q) d[t], and only d[t], the outcome's probability after any other token, has to be sampled.
A continuation that leaves at one place thus counts for every earlier place too, and none is written twice.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

_Z = 1.959964  # for 95%
_NEIGHBOURS = 3  # places on each side
_MOVE = 0.2  # between the two sides
_DOUBT = 0.05, 0.12  # the rarer result's share of them, from the shortest continuations to the longest
_ROUNDING = 1e-5  # of the tokens' probabilities, which come from float32 logits


class Estimate(NamedTuple):
    """A probability with its 95% interval."""

    probability: float
    low: float
    high: float


class Tally(NamedTuple):
    """A count of the rollouts that branch off a text at one token: those with the tested outcome, and all."""

    hits: int = 0
    total: int = 0


def allocation(follows: Sequence[float], n: int) -> list[int]:
    """How many rollouts must branch off at each token of a text, for an effective sample size of `n` at each.

    `follows` has the probability of each of the text's tokens, up to where the outcome is settled.
    """
    counts, unknown, squares = [], 0.0, 0.0  # the sum of the continuations' weights, and of their squares
    for q in reversed(follows):
        unknown, squares = q * unknown + 1 - q, q * q * squares
        room = max(unknown / n - squares, (1 - q) / n)  # the second is a lower bound, but for rounding
        counts.append(0 if q == 1 else max(1, math.ceil((1 - q) ** 2 / room - 1e-9)))
        squares += (1 - q) ** 2 / max(1, counts[-1])
    return counts[::-1]


def may_move(place: int, tallies: Sequence[Tally], ending: Tally, cost: float) -> bool:
    """Whether the token at `place` may shift the outcome's probability, and so merits more rollouts.

    Only its neighbours' rollouts are consulted, which keeps its own mean unbiased. `ending` is the tally after the last
    token, where the outcome is settled, and `cost` is a rollout's length as a fraction of the whole text's.
    """
    before, after = (
        tallies[max(0, place - _NEIGHBOURS) : place],
        [*tallies, ending][place + 1 : place + 1 + _NEIGHBOURS],
    )
    left, right = (Tally(*map(sum, zip(*side, strict=True))) for side in (before, after))
    if left.total and right.total and abs(left.hits / left.total - right.hits / right.total) >= _MOVE:
        return True
    hits, total = left.hits + right.hits, left.total + right.total
    return min(hits, total - hits) >= max(_DOUBT[0], cost * _DOUBT[1]) * total


def estimates(follows: Sequence[float], tallies: Sequence[Tally], ending: bool) -> list[Estimate]:
    """The outcome's probability and 95% interval after each prefix of a text, from the rollouts' counts.

    `follows` has each token's probability, and `ending` is the outcome once it is settled. A position without rollouts
    yet takes the next position's estimate, with an interval widened by all of the unsampled probability.
    """
    found = [Estimate(*[float(ending)] * 3)]
    certain, hits, sampled, squares, unseen = float(ending), 0.0, 0.0, 0.0, 0.0  # sums of weights
    for q, tally in zip(reversed(follows), reversed(tallies), strict=True):
        certain, hits, sampled, squares, unseen = q * certain, q * hits, q * sampled, q * q * squares, q * unseen
        later = found[-1].probability
        if tally.total:
            share = tally.hits / tally.total
            hits, sampled, squares = hits + (1 - q) * share, sampled + 1 - q, squares + (1 - q) ** 2 / tally.total
        else:
            share, unseen = later, unseen + 1 - q
        low, high = wilson(hits / sampled, sampled**2 / squares) if squares else (0, 1)
        probability = min(1.0, q * later + (1 - q) * share)
        low, high = certain + sampled * low, min(1, certain + sampled * high + unseen)
        least = _ROUNDING if sampled else 0
        found.append(
            Estimate(probability, max(0.0, min(low, probability - least)), min(1.0, max(high, probability + least)))
        )
    return found[::-1]


def wilson(share: float, count: float) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion in `count` trials, with Poisson's bound after a lone hit or miss."""

    def lower(share: float) -> float:
        spread = _Z * math.sqrt(max(0, share * (1 - share)) / count + (_Z / 2 / count) ** 2)
        bound = (share + _Z**2 / 2 / count - spread) / (1 + _Z**2 / count)
        return max(0, min(bound, -math.log(0.95) * share) if share * count < 1.5 else bound)

    return lower(share), 1 - lower(1 - share)
