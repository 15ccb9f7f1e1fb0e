"""Logits processors that cut unlikely tokens (top-k, top-p, min-p and others), and XTC.

Each returns the tokens that it keeps; the chain sees that one survives.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from playground.sampling.distribution import SHORT, Distribution, Floats, Mask
from playground.sampling.position import Position
from playground.sampling.registry import declare, ordered, stage
from playground.sampling.settings import BASIC, ORDER, TRUNCATION, UNLIMITED, Knob, Settings
from playground.sampling.summary import Cut
from playground.sampling.token_sets import TokenSets
from playground.sampling.values import (
    TopKs,
    schedule_notice,
)

# Float32 logits cannot state a probability more finely, so .5 must count as having reached .5.
_ROUNDING = 1e-7
_HEAD_PROBABILITIES = (1e-4, 1e-5)
_SORTED_WHOLE, _BINNED_NATS, _BINS_PER_NAT = 512, 32, 64
_COLDEST_CUT = 1e-3  # a temperature; below it, a step of one nat may be finer than float32
_TOP_H_TOKENS = 100  # as in transformers


@stage("truncation", Knob("Top-p", 1.0, BASIC, (0, 1, 0.01), aliases="nucleus sampling"))
def top_p(live: Distribution, at: Position) -> Distribution:
    """Keep the likeliest tokens until they add up to this probability."""
    if not (kept := live.known_nucleus(at.settings.top_p - _ROUNDING)):
        head, probs = _likeliest_reaching(live, at.settings.top_p)
        kept = head.keep(_lowest_until(-head.logits, probs, at.settings.top_p))
    return _gated(live if kept.size == live.size else kept, live, at)


def expected_cut(stages: Sequence[str], settings: Settings) -> Cut:
    """The temperature and top-p that these logits processors begin with, so a backend can find the nucleus ahead."""
    is_tempered = stages[:1] == ["temperature"]
    is_steady = settings.temperature > _COLDEST_CUT and not (settings.dynatemp_range or settings.temperature_schedule)
    if stages[is_tempered:][:1] != ["top_p"] or (is_tempered and not is_steady):
        return Cut()
    return Cut(1 / settings.temperature if is_tempered else 1, settings.top_p - _ROUNDING)


@stage(
    "truncation",
    Knob("Top-k", 0, BASIC, (0, 300, 1), le=UNLIMITED, notice=partial(schedule_notice, "top_k")),
    top_k_schedule=Knob("Top-k schedule", (), ORDER, form="schedule", example="100 until 5, 10 until 50", type=TopKs,
        enables=True,
        help="Top-k values that hold until so many tokens are written; then the plain one takes over."),
    after="smoothing_factor",
)  # fmt: skip
def top_k(live: Distribution, at: Position) -> Distribution:
    """Keep only this many of the likeliest tokens."""
    k = at.scheduled(at.settings.top_k_schedule, at.settings.top_k)
    return _gated(live.likeliest(k), live, at) if 0 < k < live.size else live


@stage("truncation", Knob("Top-h", 0.0, TRUNCATION, (0, 1, 0.01), aliases="bounded entropy"), after="smoothing_factor")
def top_h(live: Distribution, at: Position) -> Distribution:
    """Of the 100 likeliest tokens, keep the first ones until they hold this share of the entropy."""
    few = live.contenders(_TOP_H_TOKENS)
    head = few.keep(lowest(-few.logits, _TOP_H_TOKENS))
    entropies = (-head.probs * head.logprobs)[(-head.logits).argsort(kind="stable")].cumsum()
    kept = head.keep(
        lowest(-head.logits, max(1, int(np.count_nonzero(entropies <= at.settings.top_h * entropies[-1]))))
    )
    return live if kept.size == live.size else kept


@stage("truncation", Knob("Min-p", 0.0, BASIC, (0, 1, 0.005)))
def min_p(live: Distribution, at: Position) -> Distribution:
    """Drop tokens less likely than this fraction of the best one."""
    return _at_least(live, at.settings.min_p * live.probs[live.best])


@stage("truncation", Knob("Typical", 1.0, TRUNCATION, (0, 1, 0.01), aliases="locally typical sampling"))
def typical_p(live: Distribution, at: Position) -> Distribution:
    """Keep the tokens whose surprise is nearest the average, up to this probability."""
    return live.keep(_lowest_until(np.abs(live.logprobs + live.entropy), live.probs, at.settings.typical_p))


@stage("truncation", Knob("Epsilon cutoff", 0.0, TRUNCATION, (0, 0.05, 0.0001), lt=1))
def epsilon_cutoff(live: Distribution, at: Position) -> Distribution:
    """Drop tokens less likely than this."""
    return _at_least(live, min(at.settings.epsilon_cutoff, live.probs[live.best]))


@stage("truncation", Knob("Eta cutoff", 0.0, TRUNCATION, (0, 0.05, 0.0001), lt=1))
def eta_cutoff(live: Distribution, at: Position) -> Distribution:
    """Like epsilon, but the bar sinks when the model is unsure."""
    eta = at.settings.eta_cutoff
    return _at_least(live, min(eta, math.sqrt(eta) * math.exp(-live.entropy), live.probs[live.best]))


@stage("truncation", Knob("Tail-free", 1.0, TRUNCATION, (0, 1, 0.005), aliases="tail free sampling"))
def tfs(live: Distribution, at: Position) -> Distribution:
    """Cut where the sorted probabilities flatten into a tail; lower cuts sooner."""
    # Removed tokens count as zeros, but past the second one they add no curvature.
    zeros = np.zeros(min(2, at.token_sets.vocabulary_size - len(live)))
    falling = np.concatenate([np.sort(live.probs)[::-1], zeros])
    slopes = falling[1:] - falling[:-1]
    curvature = np.abs(slopes[1:] - slopes[:-1]).cumsum()
    if not len(curvature) or not curvature[-1]:
        return live
    return live.keep(lowest(-live.logits, 1 + int(np.count_nonzero(curvature <= at.settings.tfs * curvature[-1]))))


@stage("truncation", Knob("Top-a", 0.0, TRUNCATION, (0, 1, 0.01)))
def top_a(live: Distribution, at: Position) -> Distribution:
    """Drop tokens less likely than this times the square of the best one's probability."""
    return _at_least(live, at.settings.top_a * live.probs[live.best] ** 2)


@stage("truncation", Knob("Top-n-sigma", 0.0, TRUNCATION, (0, 5, 0.05), le=1000))
def top_n_sigma(live: Distribution, at: Position) -> Distribution:
    """Keep logits within this many standard deviations of the best, at any temperature."""
    gaps = np.subtract(live.logits, live.logits[live.best], dtype=np.float64)
    mean = float(np.add.reduce(gaps)) / live.size
    deviation = math.sqrt(float(np.add.reduce((gaps - mean) ** 2)) / live.size)
    return live.keep(gaps >= -at.settings.top_n_sigma * deviation)


@stage(
    "truncation",
    Knob("Adaptive filter", 0.0, TRUNCATION, (0, 1, 0.005), le=1000),
    adaptive_filter_power=Knob("Adaptive filter power", 1.0, slider=(0, 4, 0.05), le=100, off=False,
        help="That power: 1 acts like min-p and 2 like top-a."),
)  # fmt: skip
def adaptive_filter_scale(live: Distribution, at: Position) -> Distribution:
    """Drop tokens less likely than this times a power of the best one's probability."""
    bar = at.settings.adaptive_filter_scale * live.probs[live.best] ** at.settings.adaptive_filter_power
    return _gated(_at_least(live, bar), live, at)


@stage("truncation", Knob("P-less", False, TRUNCATION, aliases="collision probability"))
def p_less(live: Distribution, at: Position) -> Distribution:
    """Drop tokens less likely than the sum of all squared probabilities; it has nothing to tune."""
    return _at_least(live, float(np.add.reduce(live.probs**2)) * (1 - _ROUNDING))


declare(
    max_probability_to_filter=Knob("Filter gate", 1.0, TRUNCATION, (0, 1, 0.005),
        needs=("top_k", "top_k_schedule", "top_p", "adaptive_filter_scale"),
        help="Top-k, top-p and the adaptive filter spare any token at least this likely."),
    independent_filters=Knob("Independent filters", False, TRUNCATION,
        needs=lambda: (*ordered("truncation"), "top_k_schedule"),
        help="Every truncation judges the same probabilities, taken before temperature and before any cut."),
)  # fmt: skip


def _line_and_text_ends(_: Settings, sets: TokenSets) -> set[int]:
    """The tokens that XTC never removes."""
    return {*sets.tokenizer.eos_ids, *sets.tokenizer.last_token_of("\n")} if sets.tokenizer else set()


@stage(
    "truncation",
    Knob("XTC probability", 0.0, TRUNCATION, (0, 1, 0.01), aliases="exclude top choices", prepare=_line_and_text_ends),
    xtc_threshold=Knob("XTC threshold", 0.1, slider=(0, 0.5, 0.01), off=False,
        help="A token at least this likely counts as a top choice."),
    place="closing",
    random=True,
)  # fmt: skip
def xtc_probability(live: Distribution, at: Position) -> Distribution:
    """How often to exclude the top choices, leaving the least likely of them."""
    if not (at.noise.uniform("xtc") < at.settings.xtc_probability if at.xtc_fires is None else at.xtc_fires):
        return live
    excluded = live.top(int(np.count_nonzero(live.probs >= at.settings.xtc_threshold)))[:-1]
    return live.without(excluded) if at.token_sets.prepared["xtc_probability"].isdisjoint(excluded.tolist()) else live


def _at_least(live: Distribution, probability: float) -> Distribution:
    return live.keep(live.probs >= probability)


def _gated(kept: Distribution, live: Distribution, at: Position) -> Distribution:
    """`kept` plus the tokens with a probability of at least `max_probability_to_filter`, which no filter removes."""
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


def lowest(keys: Floats, count: int) -> Mask:
    """A mask of the `count` lowest keys, the earlier first among equals."""
    count = min(count, len(keys))
    bar = np.partition(keys, count - 1)[count - 1]
    keep: Mask = keys < bar
    keep[(keys == bar).nonzero()[0][: count - np.count_nonzero(keep)]] = True
    return keep


def _lowest_until(keys: Floats, probs: Floats, mass: float) -> Mask:
    """A mask of the fewest tokens, taken by rising key, whose probabilities reach `mass`.

    Of a long list, only the tokens near the cut are sorted, which a histogram finds.
    """
    needed = mass - _ROUNDING
    if len(keys) <= _SORTED_WHOLE:
        keep, order = np.zeros(len(keys), np.bool_), keys.argsort(kind="stable")
    else:
        bins = (np.minimum(keys - keys.min(), _BINNED_NATS) * _BINS_PER_NAT).astype(np.intp)
        reached = np.bincount(bins, probs).cumsum()
        edge = min(int(reached.searchsorted(needed)), len(reached) - 1)
        keep, (near,) = bins < edge, (bins == edge).nonzero()
        order, needed = near[keys[near].argsort(kind="stable")], needed - (reached[edge - 1] if edge else 0)
    keep[order[: 1 + probs[order].cumsum().searchsorted(needed)]] = True
    return keep
