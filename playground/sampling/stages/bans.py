"""Logit biases and hard bans, which run before the penalties whatever the sampler order."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

import numpy as np

from playground.errors import PlaygroundError, brief
from playground.sampling.automaton import Automaton
from playground.sampling.distribution import Distribution, Floats, Ids
from playground.sampling.pattern_mask import PatternMask, TextScanner
from playground.sampling.position import Position
from playground.sampling.registry import declare, stage
from playground.sampling.settings import BANS, REPETITION, STOPPING, UNLIMITED, Knob, Settings
from playground.sampling.token_sets import TokenSets, as_ids
from playground.sampling.values import Biases, Phrases, Strings


def _bias_arrays(settings: Settings, sets: TokenSets) -> tuple[Ids, Floats]:
    """The token ids that `logit_bias` names and the bias of each, as two arrays."""
    biases: dict[int, float] = {}
    for key, bias in settings.logit_bias.items():
        ids = (
            sets.tokenizer_for("logit_bias").encode_inside(key)
            if isinstance(key, str)
            else sets.checked("logit_bias", [key])
        )
        if len(ids) != 1:
            parts = brief(list(map(sets.tokenizer_for("logit_bias").label, ids)))
            raise PlaygroundError(
                f"logit_bias names {brief(key)}, which is {len(ids)} tokens for this model ({parts}); "
                "bias one of them, or use banned_phrases."
            )
        biases[ids[0]] = biases.get(ids[0], 0) + bias
    return as_ids(biases), np.array(list(biases.values()))


@stage(
    "shaping",
    Knob("Biases", {}, BANS, form="biases", example='" the": -5', type=Biases, prepare=_bias_arrays),
    place="front",
)
def logit_bias(live: Distribution, at: Position) -> Distribution:
    """Add a number from -100 to 100 to a token's logit, naming the token by its text or its id."""
    return live.shifted(*at.token_sets.prepared["logit_bias"])


class _BannedPhrases:
    """Banned texts and id sequences, indexed to find the tokens that would complete one."""

    def __init__(self, settings: Settings, sets: TokenSets) -> None:
        phrases = settings.banned_phrases
        self._sequences = [sets.checked("banned_phrases", ids) for ids in phrases if not isinstance(ids, str)]
        self._texts = sorted({text.encode() for text in phrases if isinstance(text, str)})
        self._longest = max(map(len, self._texts), default=0)
        self._finishers: dict[bytes, set[int]] = {}  # by the beginning of some phrases
        if self._texts:
            self._tokenizer = sets.tokenizer_for("banned_phrases")
        self.always = as_ids(self._tokenizer.containing(*self._texts) if self._texts else ())

    def finishing_ids(self, history: Ids) -> Iterator[int]:
        """The tokens that would complete a banned sequence of ids."""
        for *start, last in self._sequences:
            if not start or history[-len(start) :].tolist() == start:
                yield last

    def finishing(self, history: Ids) -> Iterator[int]:
        """The tokens that would complete a banned phrase whose beginning ends the text."""
        yield from self.finishing_ids(history)
        if not self._texts:
            return
        tokenizer, recent = self._tokenizer, history[-self._longest - 1 :].tolist()
        tail, phrases = b"".join(map(tokenizer.piece, recent, [None, *recent])), self._texts
        for size in range(1, min(len(tail) + 1, self._longest)):
            first = bisect_right(phrases, begun := tail[-size:])
            if first < len(phrases) and phrases[first].startswith(begun):
                if begun not in self._finishers:
                    rests = [phrase[size:] for phrase in phrases[first:] if phrase.startswith(begun)]
                    self._finishers[begun] = {token for rest in rests for token in tokenizer.starting_with(rest)}
                yield from self._finishers[begun]


@stage(
    "ban",
    Knob("Banned phrases", (), BANS, type=Phrases, form="phrases", example="suddenly", prepare=_BannedPhrases,
        aliases="bad words, banned strings, banned tokens, blocklist", common=True),
    place="front",
)  # fmt: skip
def banned_phrases(live: Distribution, at: Position) -> Distribution:
    """Never write these, however they are split into tokens; case matters."""
    phrases = at.token_sets.prepared["banned_phrases"]
    if at.taken_back:
        live = live.without(at.taken_back.by("banned_phrases"))
    finishing = phrases.finishing if _masks(at) else phrases.finishing_ids
    return live.without(phrases.always).without(as_ids(set(finishing(at.history))))


def _masks(at: Position) -> bool:
    """Whether banned texts are blocked here by masking their last token, rather than by backtracking afterwards."""
    return at.taken_back is None or at.taken_back.masks


def _pattern_mask(settings: Settings, sets: TokenSets) -> PatternMask:
    automaton = Automaton({"banned_patterns": settings.banned_patterns})
    return PatternMask(TextScanner(automaton, sets.tokenizer_for("banned_patterns")))


@stage(
    "ban",
    Knob("Banned patterns", (), BANS, type=Strings, form="patterns", example="(?i)shivers? down",
        prepare=_pattern_mask, aliases="banned regex, regular expression blocklist"),
    place="front",
)  # fmt: skip
def banned_patterns(live: Distribution, at: Position) -> Distribution:
    """Never write a match of these regular expressions; (?i) in front ignores case."""
    if at.taken_back:
        live = live.without(at.taken_back.by("banned_patterns"))
    mask = at.token_sets.prepared["banned_patterns"]
    return live.without(mask.completing(at.history, at.step)) if _masks(at) else live


def _no_rewinding(settings: Settings) -> str:
    if settings.num_beams > 1 or settings.particles > 1:
        return "rewind_bans has no effect with beams or particles, which search for a way round a ban themselves."
    return ""


def _rewinding_scanner(settings: Settings, sets: TokenSets) -> TextScanner | None:
    """The matcher of all banned phrases and patterns for backtracking; None if that is off or nothing is banned."""
    phrases = [re.escape(phrase) for phrase in settings.banned_phrases if isinstance(phrase, str)]
    bans = {"banned_phrases": phrases, "banned_patterns": settings.banned_patterns}
    if _no_rewinding(settings) or not (bans := {knob: own for knob, own in bans.items() if own}):
        return None
    return TextScanner(Automaton(bans), sets.tokenizer_for("rewind_bans"))


declare(
    rewind_bans=Knob("Rewind bans", False, BANS, scope="run", needs=("banned_phrases", "banned_patterns"),
        aliases="anti-slop, antislop, backtracking, phrase banning", notice=_no_rewinding, prepare=_rewinding_scanner,
        help="Go back to where a banned phrase or pattern began and draw again, so that its beginning goes too."),
)  # fmt: skip


def _bracket_ids(_: Settings, sets: TokenSets) -> Ids:
    return as_ids(sets.tokenizer_for("ban_brackets").containing(b"[", b"]"))


@stage("ban", Knob("Ban brackets", False, BANS, prepare=_bracket_ids), place="front")
def ban_brackets(live: Distribution, at: Position) -> Distribution:
    """Never write a token that holds [ or ]."""
    return live.without(at.token_sets.prepared["ban_brackets"])


@stage("ban", Knob("No repeated n-grams", 0, REPETITION, (0, 20, 1), le=1000), place="front")
def no_repeat_ngram_size(live: Distribution, at: Position) -> Distribution:
    """Never write a run of this many tokens that is already in the text."""
    size, history = at.settings.no_repeat_ngram_size, at.history
    ends = np.arange(size - 1, len(history))
    for back in range(1, size):
        if not len(ends):
            break
        ends = ends[history[ends - back] == history[-back]]
    return live.without(as_ids(set(history[ends].tolist())))


def _eos_ids(knob: str, _: Settings, sets: TokenSets) -> Ids:
    return as_ids(sets.tokenizer_for(knob).eos_ids)


@stage("ban", Knob("Ban end of text", False, BANS, prepare=partial(_eos_ids, "ban_eos")), place="front")
def ban_eos(live: Distribution, at: Position) -> Distribution:
    """Never draw the end-of-text token."""
    return live.without(at.token_sets.prepared["ban_eos"])


def _above_the_length(settings: Settings) -> str:
    least, most = settings.min_new_tokens, settings.max_new_tokens
    problem = f"min_new_tokens ({least}) is above max_new_tokens ({most}); lower the first or raise the second."
    return problem if least > most else ""


@stage(
    "ban",
    Knob("Minimum length", 0, STOPPING, (0, 2048, 1), le=UNLIMITED, prepare=partial(_eos_ids, "min_new_tokens"),
        refusal=_above_the_length,
        notice=lambda settings: "min_new_tokens has no effect while ban_eos is on." if settings.ban_eos else ""),
    place="front",
)  # fmt: skip
def min_new_tokens(live: Distribution, at: Position) -> Distribution:
    """Ban the end-of-text token until this many tokens are written."""
    return live.without(at.token_sets.prepared["min_new_tokens"]) if at.step < at.settings.min_new_tokens else live
