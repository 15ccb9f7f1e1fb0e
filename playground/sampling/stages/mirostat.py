"""Mirostat: a truncation that steers the text's surprise towards a target (Basu et al., 2021)."""

import math

import numpy as np

from playground.sampling.distribution import Distribution
from playground.sampling.position import Position
from playground.sampling.registry import State, stage
from playground.sampling.settings import TRUNCATION, Knob
from playground.sampling.stages.truncation import lowest

_ZIPF_TOKENS = 100


def _mu_offset(offset: float, token: int, before: Distribution, after: Distribution, at: Position) -> float:
    """Mirostat's update after a token: the new offset of its threshold mu from its start, twice the target."""
    surprise = -float(after.logprobs[after.ids.searchsorted(token)]) / math.log(2)
    return float(offset - at.settings.mirostat_eta * (surprise - at.settings.mirostat_tau))


@stage(
    "truncation",
    Knob("Mirostat target", 0.0, TRUNCATION, (0, 10, 0.1)),
    mirostat_eta=Knob("Mirostat rate", 0.1, slider=(0, 1, 0.01), aliases="learning rate", off=False, scope="sequence",
        help="How quickly Mirostat corrects its course."),
    mirostat_version=Knob("Mirostat version", 2, slider=(1, 2, 1), off=False,
        help="2 drops tokens that are too surprising; 1 fits Zipf's law to choose a top-k."),
    place="final",
    state=State(0.0, _mu_offset),
    replaces=lambda other: other.kind == "truncation",  # they would fight its feedback
    reason="does its own truncation",
)  # fmt: skip
def mirostat_tau(live: Distribution, at: Position, offset: float) -> Distribution:
    """Steer the surprise towards this many bits a token, in place of all other truncations."""
    mu = 2 * at.settings.mirostat_tau + offset
    if at.settings.mirostat_version == 2:
        return live.keep(live.logprobs >= -mu * math.log(2))
    # Fit Zipf's exponent to the likeliest tokens, and solve for k.
    logits = live.logits_of(live.top(_ZIPF_TOKENS))
    rank_steps = np.diff(np.log(np.arange(1, len(logits) + 1)))
    exponent = -np.diff(logits) @ rank_steps / (rank_steps @ rank_steps)
    with np.errstate(all="ignore"):  # a flat distribution gives infinity
        excess, size = exponent - 1, np.float64(at.token_sets.vocabulary_size)
        scale = excess / (1 - size**-excess) if excess else 1 / np.log(size)
        k = (scale * np.exp2(mu)) ** (1 / exponent)
    return live.keep(lowest(-live.logits, max(1, int(k)))) if k < live.size else live
