"""Logits processors that make repetition less likely: the repetition, presence and frequency penalties, and DRY."""

import math
from functools import lru_cache, partial

import numpy as np

from playground.sampling.distribution import SHORT, Distribution, Floats, Ids
from playground.sampling.position import Position, counts_of
from playground.sampling.registry import declare, ordered, stage
from playground.sampling.settings import DEFAULTS, REPETITION, UNLIMITED, Knob, Settings
from playground.sampling.token_sets import TokenSets, as_ids
from playground.sampling.values import Breakers

_LONGEST_DRY_MATCH = 50


def _idle_slope(settings: Settings) -> str:
    if settings.repetition_range == 1:
        return "repetition_slope has no effect while repetition_range is 1."
    is_capped = settings.koboldcpp_penalties and settings.repetition_slope > 1
    return "repetition_slope has no effect above 1 while koboldcpp_penalties is on." if is_capped else ""


@stage(
    "penalty",
    Knob("Repetition penalty", 1.0, REPETITION, (1, 3, 0.01), ge=0.01, le=100, aliases="rep pen, repeat penalty",
        common=True),
    repetition_subtractive=Knob("Subtractive penalty", False,
        needs=("repetition_penalty", "encoder_repetition_penalty"),
        help="Divide the probability, not the logit, which is far too harsh where logits are large (Pythia)."),
    repetition_range=Knob("Repetition range", 0, slider=(0, 4096, 1), le=UNLIMITED,
        aliases="rep pen range, repeat last n", needs=("repetition_penalty", "koboldcpp_penalties"),
        help="Penalise only this many of the latest tokens, not the whole text."),
    repetition_slope=Knob("Repetition slope", 0.0, slider=(0, 10, 0.1), le=1000, aliases="rep pen slope",
        needs=("repetition_range",), notice=_idle_slope,
        help="Fade the penalty across the range: 1 is a straight line, and more is nearer a step."),
)  # fmt: skip
def repetition_penalty(live: Distribution, at: Position) -> Distribution:
    """Make tokens already in the text less likely; on Pythia, use the subtractive form."""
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


@stage("penalty", Knob("Presence penalty", 0.0, REPETITION, (-2, 2, 0.01)))
def presence_penalty(live: Distribution, at: Position) -> Distribution:
    """Subtract this from the logit of any token generated before."""
    return live.shifted(_penalised_counts(at)[0], -at.settings.presence_penalty)


@stage("penalty", Knob("Frequency penalty", 0.0, REPETITION, (-2, 2, 0.01)))
def frequency_penalty(live: Distribution, at: Position) -> Distribution:
    """Subtract this from a token's logit for each time it was generated."""
    ids, counts = _penalised_counts(at)
    return live.shifted(ids, -at.settings.frequency_penalty * counts)


def _penalised_counts(at: Position) -> tuple[Ids, Ids]:
    if at.settings.koboldcpp_penalties:
        return counts_of(at.history[-at.settings.repetition_range :])
    return at.generated_counts


@stage("penalty", Knob("Punish rate", 1.0, REPETITION, (0.01, 1.5, 0.01), gt=0, le=100), place="closing")
def punish_rate(live: Distribution, at: Position) -> Distribution:
    """After truncation, multiply a token's probability by this for each time it was generated."""
    ids, counts = at.generated_counts
    return live.shifted(ids, math.log(at.settings.punish_rate) * counts)


class _Breakers:
    """DRY's sequence breakers, as token ids."""

    def __init__(self, settings: Settings, sets: TokenSets) -> None:
        knob, breakers = "dry_sequence_breakers", settings.dry_sequence_breakers
        if sets.tokenizer is None and breakers == DEFAULTS[knob]:
            breakers = ()
        texts = [breaker for breaker in breakers if isinstance(breaker, str)]
        self.ids = set(sets.checked(knob, [token for token in breakers if not isinstance(token, str)]))
        self._long: list[bytes] = []  # those that may be spread over several tokens
        if texts and settings.koboldcpp_penalties:
            self._tokenizer = sets.tokenizer_for(knob)
            self.ids.update(self._tokenizer.containing(*map(str.encode, texts)))
            self._long = [text for text in map(str.encode, texts) if len(text) > 1]
        else:
            self.ids.update(token for text in texts for token in sets.tokenizer_for(knob).last_token_of(text))

    def end(self, tokens: Ids) -> bool:
        """Whether the last of these tokens is a breaker, or completes one."""
        for breaker in self._long:
            *before, last = (self._tokenizer.pieces[token] or b"" for token in tokens[-len(breaker) :].tolist())
            if breaker in b"".join(before)[1 - len(breaker) :] + last:
                return True
        return tokens[-1] in self.ids


@stage(
    "penalty",
    Knob("DRY strength", 0.0, REPETITION, (0, 5, 0.05), aliases="don't repeat yourself", prepare=_Breakers),
    dry_base=Knob("DRY base", 1.75, slider=(1, 4, 0.05), off=False,
        help="The penalty grows by this factor with each further repeated token."),
    dry_allowed_length=Knob("DRY allowed length", 2, slider=(1, 20, 1), off=False,
        help="Repeats of up to this many tokens are free."),
    dry_range=Knob("DRY range", 0, slider=(0, 4096, 1), le=UNLIMITED,
        help="Look for repeats only in this many of the latest tokens, not the whole text."),
    dry_sequence_breakers=Knob("DRY breakers", ("\n", ":", '"', "*"), form="strings", off=False, type=Breakers,
        help="A repeat never reaches across one of these."),
)  # fmt: skip
def dry_multiplier(live: Distribution, at: Position) -> Distribution:
    """Penalise a token that would lengthen a repeated passage; 0.8 is usual."""
    settings, breakers = at.settings, at.token_sets.prepared["dry_multiplier"]
    window = at.history[-settings.dry_range :]
    longest: dict[int, int] = {}
    # Positions whose preceding tokens match the end of the window, narrowed one token at a time.
    followers = (window[:-1] == window[-1:]).nonzero()[0] + 1
    for length in range(1, min(_LONGEST_DRY_MATCH, len(window)) + 1):
        if not len(followers) or breakers.end(window[: len(window) - length + 1]):
            break
        if length > 1:
            followers = followers[followers >= length]
            followers = followers[window[followers - length] == window[-length]]
        if length >= settings.dry_allowed_length:
            longest |= dict.fromkeys(set(window[followers].tolist()) - breakers.ids, length)
    if not longest:
        return live
    excess = as_ids(longest.values()) - settings.dry_allowed_length
    return live.shifted(as_ids(longest), -settings.dry_multiplier * settings.dry_base**excess)


@stage("penalty", Knob("Encoder penalty", 1.0, REPETITION, (0.5, 2, 0.01), ge=0.01, le=100), place="after hooks")
def encoder_repetition_penalty(live: Distribution, at: Position) -> Distribution:
    """Above 1, favour the prompt's own tokens; on Pythia, use the subtractive form."""
    ids, _ = _last_uses(at.history[: len(at.history) - at.step], at.token_sets.vocabulary_size)
    return _weakened(live, ids, np.full(len(ids), 1 / at.settings.encoder_repetition_penalty), at)


declare(
    koboldcpp_penalties=Knob("KoboldCpp's penalties", False, REPETITION, needs=partial(ordered, "penalty"),
        help="Give the slope, presence, frequency and DRY breakers their meaning in KoboldCpp and llama.cpp."),
)  # fmt: skip
