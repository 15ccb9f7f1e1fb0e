"""Stages that cut tokens. Each returns those that it keeps; the chain sees to it that one always survives."""

import math

import numpy as np

from playground.sampling.distribution import SHORT, Distribution, Floats, Mask
from playground.sampling.position import Position

# Float32 logits cannot state a probability more finely, so .5 must count as having reached .5.
_ROUNDING = 1e-7
_ZIPF_TOKENS = 100
_HEAD_PROBABILITIES = (1e-4, 1e-5, 1e-6)


def top_k(live: Distribution, at: Position) -> Distribution:
    k = at.scheduled(at.settings.top_k_schedule, at.settings.top_k)
    return _gated(live.likeliest(k), live, at) if 0 < k < live.size else live


def top_p(live: Distribution, at: Position) -> Distribution:
    head, probs = _likeliest_reaching(live, at.settings.top_p)
    kept = head.keep(_lowest_until(-head.logits, probs, at.settings.top_p))
    return _gated(live if kept.size == live.size else kept, live, at)


def min_p(live: Distribution, at: Position) -> Distribution:
    return _at_least(live, at.settings.min_p * live.probs[live.best])


def top_a(live: Distribution, at: Position) -> Distribution:
    return _at_least(live, at.settings.top_a * live.probs[live.best] ** 2)


def adaptive_filter_scale(live: Distribution, at: Position) -> Distribution:
    bar = at.settings.adaptive_filter_scale * live.probs[live.best] ** at.settings.adaptive_filter_power
    return _gated(_at_least(live, bar), live, at)


def epsilon_cutoff(live: Distribution, at: Position) -> Distribution:
    return _at_least(live, min(at.settings.epsilon_cutoff, live.probs[live.best]))


def eta_cutoff(live: Distribution, at: Position) -> Distribution:
    eta = at.settings.eta_cutoff
    return _at_least(live, min(eta, math.sqrt(eta) * math.exp(-live.entropy), live.probs[live.best]))


def top_n_sigma(live: Distribution, at: Position) -> Distribution:
    gaps = np.subtract(live.logits, live.logits[live.best], dtype=np.float64)
    mean = float(np.add.reduce(gaps)) / live.size
    deviation = math.sqrt(float(np.add.reduce((gaps - mean) ** 2)) / live.size)
    return live.keep(gaps >= -at.settings.top_n_sigma * deviation)


def typical_p(live: Distribution, at: Position) -> Distribution:
    return live.keep(_lowest_until(np.abs(live.logprobs + live.entropy), live.probs, at.settings.typical_p))


def tfs(live: Distribution, at: Position) -> Distribution:
    # Removed tokens count as zeros, but past the second one they add no curvature.
    zeros = np.zeros(min(2, at.token_sets.vocabulary_size - len(live)))
    falling = np.concatenate([np.sort(live.probs)[::-1], zeros])
    slopes = falling[1:] - falling[:-1]
    curvature = np.abs(slopes[1:] - slopes[:-1]).cumsum()
    if not len(curvature) or not curvature[-1]:
        return live
    return live.keep(_lowest(-live.logits, 1 + int(np.count_nonzero(curvature <= at.settings.tfs * curvature[-1]))))


def xtc_probability(live: Distribution, at: Position) -> Distribution:
    if not (at.noise.uniform("xtc") < at.settings.xtc_probability if at.xtc_fires is None else at.xtc_fires):
        return live
    excluded = live.top(int(np.count_nonzero(live.probs >= at.settings.xtc_threshold)))[:-1]
    return live.without(excluded) if at.token_sets.xtc_protected_ids.isdisjoint(excluded.tolist()) else live


def mirostat_tau(live: Distribution, at: Position) -> Distribution:
    if at.settings.mirostat_version == 2:
        return live.keep(live.logprobs >= -at.mirostat_mu * math.log(2))
    # Basu et al., "Mirostat" (2021): fit Zipf's exponent to the likeliest tokens, and solve for k.
    logits = live.logits_of(live.top(_ZIPF_TOKENS))
    rank_steps = np.diff(np.log(np.arange(1, len(logits) + 1)))
    exponent = -np.diff(logits) @ rank_steps / (rank_steps @ rank_steps)
    with np.errstate(all="ignore"):  # a flat distribution gives infinity
        excess, size = exponent - 1, np.float64(at.token_sets.vocabulary_size)
        scale = excess / (1 - size**-excess) if excess else 1 / np.log(size)
        k = (scale * np.exp2(at.mirostat_mu)) ** (1 / exponent)
    return live.keep(_lowest(-live.logits, max(1, int(k)))) if k < live.size else live


def _at_least(live: Distribution, probability: float) -> Distribution:
    return live.keep(live.probs >= probability)


def _gated(kept: Distribution, live: Distribution, at: Position) -> Distribution:
    """`kept` plus the tokens that reach the filter gate. Both are top sets, so that is the larger of the two."""
    gate = at.settings.max_probability_to_filter
    if gate == 1 or kept.size * gate > 1:  # no more than 1 / gate tokens can reach it
        return kept
    return max(kept, live.keep(live.logits >= live.log_total + math.log(gate)) if gate else live, key=len)


def _likeliest_reaching(live: Distribution, mass: float) -> tuple[Distribution, Floats]:
    """Some of the likeliest tokens, whose probabilities reach `mass`, and those probabilities."""
    for least in _HEAD_PROBABILITIES if live.size > SHORT else ():
        (positions,) = (live.logits >= live.log_total + math.log(least)).nonzero()
        probs = np.divide(live.sums.weights[positions], live.sums.total, dtype=np.float64)
        if np.add.reduce(probs) >= mass:
            return Distribution(live.ids[positions], live.logits[positions].astype(np.float64)), probs
    return live, live.probs


def _lowest(keys: Floats, count: int) -> Mask:
    """The `count` lowest keys, the earlier first among equals."""
    count = min(count, len(keys))
    bar = np.partition(keys, count - 1)[count - 1]
    keep: Mask = keys < bar
    keep[(keys == bar).nonzero()[0][: count - np.count_nonzero(keep)]] = True
    return keep


def _lowest_until(keys: Floats, probs: Floats, mass: float) -> Mask:
    """The shortest run of tokens, by rising key, whose probabilities reach `mass`.

    Only a head of the list is sorted, and it grows until it holds enough.
    """
    size = 512
    while True:
        head = np.flatnonzero(_lowest(keys, size)) if size < len(keys) else np.arange(len(keys))
        if size >= len(keys) or probs[head].sum() >= mass:
            break
        size *= 8
    head = head[keys[head].argsort(kind="stable")]
    keep = np.zeros(len(keys), np.bool_)
    keep[head[: 1 + probs[head].cumsum().searchsorted(mass - _ROUNDING)]] = True
    return keep
