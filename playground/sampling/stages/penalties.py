"""Stages that make repetition less likely."""

import math
from functools import lru_cache

import numpy as np

from playground.sampling.distribution import SHORT, Distribution, Floats, Ids
from playground.sampling.position import Position
from playground.sampling.token_sets import as_ids

_LONGEST_DRY_MATCH = 50


def repetition_penalty(live: Distribution, at: Position) -> Distribution:
    settings = at.settings
    window = at.history[-settings.repetition_range :]
    ids, ages = _last_uses(window, at.token_sets.vocabulary_size)
    if settings.koboldcpp_penalties:
        penalty, share = settings.repetition_penalty, min(1, settings.repetition_slope) or 1
        is_old = ages >= (settings.repetition_range or len(window)) // 2
        return _weakened(live, ids, np.where(is_old & (penalty > 1), 1 + (penalty - 1) * share, penalty), at)
    oldest = 1 << len(window).bit_length()  # rounded up, so that the table is seldom made anew
    strength = _by_age(settings.repetition_penalty, settings.repetition_range, settings.repetition_slope, oldest)[ages]
    return _weakened(live, ids, strength, at)


def encoder_repetition_penalty(live: Distribution, at: Position) -> Distribution:
    ids, _ = _last_uses(at.history[: len(at.history) - at.step], at.token_sets.vocabulary_size)
    return _weakened(live, ids, np.full(len(ids), 1 / at.settings.encoder_repetition_penalty), at)


def _weakened(live: Distribution, ids: Ids, strength: Floats, at: Position) -> Distribution:
    if at.settings.repetition_subtractive:
        return live.shifted(ids, -np.log(strength))
    logits = live.logits_of(ids)
    return live.shifted(ids, np.where(logits > 0, logits / strength, logits * strength) - logits)


def _last_uses(tokens: Ids, vocabulary_size: int) -> tuple[Ids, Ids]:
    """The distinct tokens, and how many tokens ago each was last used. Sorting would be slow for a whole book."""
    if len(tokens) <= SHORT:
        latest = dict(zip(tokens.tolist(), reversed(range(len(tokens))), strict=True))
        return as_ids(latest), as_ids(latest.values())
    newest_first, ages, table = tokens[::-1], np.arange(len(tokens)), np.empty(vocabulary_size, np.int64)
    table[tokens] = len(tokens)
    np.minimum.at(table, newest_first, ages)
    (latest_ages,) = (table[newest_first] == ages).nonzero()
    return newest_first[latest_ages], latest_ages


@lru_cache(16)
def _by_age(penalty: float, span: int, slope: float, oldest: int) -> Floats:
    if not slope or span <= 1:
        return np.broadcast_to(penalty, oldest)
    recency = 1 - 2 * np.arange(min(span, oldest)) / (span - 1)
    ramp = slope * recency / (1 - np.abs(recency) + slope * np.abs(recency))
    strength: Floats = 1 + (penalty - 1) * (1 + ramp) / 2
    return strength


def presence_penalty(live: Distribution, at: Position) -> Distribution:
    return live.shifted(at.penalised_counts[0], -at.settings.presence_penalty)


def frequency_penalty(live: Distribution, at: Position) -> Distribution:
    ids, counts = at.penalised_counts
    return live.shifted(ids, -at.settings.frequency_penalty * counts)


def punish_rate(live: Distribution, at: Position) -> Distribution:
    ids, counts = at.generated_counts
    return live.shifted(ids, math.log(at.settings.punish_rate) * counts)


def dry_multiplier(live: Distribution, at: Position) -> Distribution:
    settings, breakers = at.settings, at.token_sets.breaker_ids
    window = at.history[-settings.dry_range :]
    longest: dict[int, int] = {}
    # Positions whose preceding tokens match the end of the window, narrowed one token at a time.
    followers = (window[:-1] == window[-1:]).nonzero()[0] + 1
    for length in range(1, min(_LONGEST_DRY_MATCH, len(window)) + 1):
        if not len(followers) or at.token_sets.ends_in_a_breaker(window[: len(window) - length + 1]):
            break
        if length > 1:
            followers = followers[followers >= length]
            followers = followers[window[followers - length] == window[-length]]
        if length >= settings.dry_allowed_length:
            longest |= dict.fromkeys(set(window[followers].tolist()) - breakers, length)
    if not longest:
        return live
    excess = as_ids(longest.values()) - settings.dry_allowed_length
    return live.shifted(as_ids(longest), -settings.dry_multiplier * settings.dry_base**excess)
