"""Stages that make repetition less likely."""

import math

import numpy as np

from playground.sampling.distribution import Distribution, Floats, Ids
from playground.sampling.lexicon import as_ids
from playground.sampling.position import Position

_LONGEST_DRY_MATCH = 50


def repetition_penalty(live: Distribution, at: Position) -> Distribution:
    settings = at.settings
    newest_first = at.history[-settings.repetition_range :][::-1]
    ids, ages = _first_places(newest_first, at.lexicon.vocabulary_size)
    strength = _sloped(settings.repetition_penalty, ages, settings.repetition_range, settings.repetition_slope)
    if settings.repetition_subtractive:
        return live.shifted(ids, -np.log(strength))
    logits = live.logits_of(ids)
    return live.shifted(ids, np.where(logits > 0, logits / strength, logits * strength) - logits)


def _first_places(tokens: Ids, vocabulary_size: int) -> tuple[Ids, Ids]:
    """The distinct tokens, and where each first occurs. Sorting would be slow for the history of a whole book."""
    places, table = np.arange(len(tokens)), np.empty(vocabulary_size, np.int64)
    table[tokens] = len(tokens)
    np.minimum.at(table, tokens, places)
    (firsts,) = (table[tokens] == places).nonzero()
    return tokens[firsts], firsts


def _sloped(penalty: float, ages: Ids, span: int, slope: float) -> Floats:
    if not slope or span <= 1:
        return np.full(len(ages), penalty)
    recency = 1 - 2 * ages / (span - 1)
    ramp = slope * recency / (1 - np.abs(recency) + slope * np.abs(recency))
    strength: Floats = 1 + (penalty - 1) * (1 + ramp) / 2
    return strength


def presence_penalty(live: Distribution, at: Position) -> Distribution:
    return live.shifted(at.generated_counts[0], -at.settings.presence_penalty)


def frequency_penalty(live: Distribution, at: Position) -> Distribution:
    ids, counts = at.generated_counts
    return live.shifted(ids, -at.settings.frequency_penalty * counts)


def punish_rate(live: Distribution, at: Position) -> Distribution:
    ids, counts = at.generated_counts
    return live.shifted(ids, math.log(at.settings.punish_rate) * counts)


def dry_multiplier(live: Distribution, at: Position) -> Distribution:
    settings, breakers = at.settings, at.lexicon.breaker_ids
    window = at.history[-settings.dry_range :]
    longest: dict[int, int] = {}
    # Positions whose preceding tokens match the end of the window, narrowed one token at a time.
    followers = (window[:-1] == window[-1:]).nonzero()[0] + 1
    for length in range(1, min(_LONGEST_DRY_MATCH, len(window)) + 1):
        if not len(followers) or window[-length] in breakers:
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
