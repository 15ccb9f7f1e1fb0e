"""The stages that are fixed in front of the chain: guidance, grammars, biases and bans."""

import numpy as np

from playground.sampling.distribution import Distribution
from playground.sampling.position import Position
from playground.sampling.token_sets import as_ids


def guidance_scale(live: Distribution, at: Position) -> Distribution:
    assert at.negative_logits is not None
    negative = live.with_logits(at.negative_logits[live.ids]).logprobs
    return live.with_logits(negative + at.settings.guidance_scale * (live.logprobs - negative))


def token_healing(live: Distribution, at: Position) -> Distribution:
    if at.step or at.healing_ids is None:
        return live
    return live.keep(np.isin(live.ids, at.healing_ids))


def grammar(live: Distribution, at: Position) -> Distribution:
    assert at.allowed is not None
    return live.keep(at.allowed if live.size == len(at.allowed) else at.allowed[live.ids])


json_schema = regex = grammar


def logit_bias(live: Distribution, at: Position) -> Distribution:
    return live.shifted(at.token_sets.bias_ids, at.token_sets.biases)


def banned_phrases(live: Distribution, at: Position) -> Distribution:
    banned = set(at.token_sets.ids_finishing_a_phrase(at.history))
    for *start, last in at.token_sets.banned_sequences:
        if not start or at.history[-len(start) :].tolist() == start:
            banned.add(last)
    return live.without(at.token_sets.ids_holding_a_phrase).without(as_ids(banned))


def ban_brackets(live: Distribution, at: Position) -> Distribution:
    return live.without(at.token_sets.bracket_ids)


def no_repeat_ngram_size(live: Distribution, at: Position) -> Distribution:
    size, history = at.settings.no_repeat_ngram_size, at.history
    ends = np.arange(size - 1, len(history))
    for back in range(1, size):
        if not len(ends):
            break
        ends = ends[history[ends - back] == history[-back]]
    return live.without(as_ids(set(history[ends].tolist())))


def ban_eos(live: Distribution, at: Position) -> Distribution:
    return live.without(at.token_sets.eos_ids)


def min_new_tokens(live: Distribution, at: Position) -> Distribution:
    return ban_eos(live, at) if at.step < at.settings.min_new_tokens else live
