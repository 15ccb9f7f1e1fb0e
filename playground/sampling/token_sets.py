"""The knobs that name tokens by their text, turned into ids once per run."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

import numpy as np

from playground.errors import PlaygroundError, brief
from playground.sampling.distribution import Ids
from playground.sampling.settings import DEFAULTS, Settings
from playground.tokenizer import Tokenizer


def as_ids(ids: Iterable[int]) -> Ids:
    return np.fromiter(ids, np.int64)


class TokenSets:
    def __init__(self, settings: Settings, tokenizer: Tokenizer | None, vocabulary_size: int) -> None:
        self._tokenizer = tokenizer
        self.vocabulary_size = vocabulary_size

        biases: dict[int, float] = {}
        for key, bias in settings.logit_bias.items():
            token = self._single_token(key) if isinstance(key, str) else self._checked("logit_bias", [key])[0]
            biases[token] = biases.get(token, 0) + bias
        self.bias_ids, self.biases = as_ids(biases), np.array(list(biases.values()))

        phrases = settings.banned_phrases
        self.banned_sequences = [self._checked("banned_phrases", ids) for ids in phrases if not isinstance(ids, str)]
        self._banned_texts = sorted({text.encode() for text in phrases if isinstance(text, str)})
        self._longest_text = max(map(len, self._banned_texts), default=0)
        self._finishers: dict[bytes, set[int]] = {}  # by the beginning of some phrases
        self.ids_holding_a_phrase = as_ids(self._holding("banned_phrases", self._banned_texts))
        self.bracket_ids = as_ids(self._holding("ban_brackets", [b"[", b"]"] if settings.ban_brackets else []))

        for knob in ("ban_eos", "min_new_tokens"):
            if getattr(settings, knob):
                self._tokenizer_for(knob)
        self.eos_ids = as_ids(tokenizer.eos_ids if tokenizer else ())
        self.unwritable_ids = as_ids(tokenizer.unwritable_ids if tokenizer else ())
        self.breaker_ids = frozenset(self._breakers(settings) if settings.dry_multiplier else ())
        # Those that may be spread over several tokens.
        self._long_breakers = [
            breaker.encode()
            for breaker in (settings.dry_sequence_breakers if settings.koboldcpp_penalties else ())
            if isinstance(breaker, str) and len(breaker.encode()) > 1
        ]
        newline = tokenizer.last_token_of("\n") if tokenizer and settings.xtc_probability else []
        self.xtc_protected_ids = frozenset([*self.eos_ids.tolist(), *newline])

    def ids_finishing_a_phrase(self, history: Ids) -> Iterator[int]:
        """The tokens that would complete a banned phrase whose beginning ends the text."""
        if not self._banned_texts:
            return
        tokenizer = self._tokenizer_for("banned_phrases")
        recent = history[-self._longest_text - 1 :].tolist()
        tail, phrases = b"".join(map(tokenizer.piece, recent, [None, *recent])), self._banned_texts
        for size in range(1, min(len(tail) + 1, self._longest_text)):
            first = bisect_right(phrases, begun := tail[-size:])
            if first < len(phrases) and phrases[first].startswith(begun):
                if begun not in self._finishers:
                    rests = [phrase[size:] for phrase in phrases[first:] if phrase.startswith(begun)]
                    self._finishers[begun] = {token for rest in rests for token in tokenizer.starting_with(rest)}
                yield from self._finishers[begun]

    def ends_in_a_breaker(self, tokens: Ids) -> bool:
        """Whether the last of these tokens is a DRY breaker, or completes one."""
        if tokens[-1] in self.breaker_ids:
            return True
        for breaker in self._long_breakers:
            pieces = self._tokenizer_for("dry_sequence_breakers").pieces
            *before, last = (pieces[token] or b"" for token in tokens[-len(breaker) :].tolist())
            if breaker in b"".join(before)[1 - len(breaker) :] + last:
                return True
        return False

    def _tokenizer_for(self, knob: str) -> Tokenizer:
        if self._tokenizer is None:
            raise PlaygroundError(f"{knob} needs to know the tokens' text; pass tokenizer=model.tokenizer.")
        return self._tokenizer

    def _checked(self, knob: str, ids: Iterable[int]) -> list[int]:
        if self._tokenizer is not None:
            return self._tokenizer.checked(ids, knob)
        for token in ids:
            if not 0 <= token < self.vocabulary_size:
                raise PlaygroundError(f"{knob} has the id {token}; use ids from 0 to {self.vocabulary_size - 1}.")
        return list(ids)

    def _single_token(self, text: str) -> int:
        tokenizer = self._tokenizer_for("logit_bias")
        ids = tokenizer.encode_inside(text)
        if len(ids) != 1:
            parts = brief([tokenizer.label(token) for token in ids])
            raise PlaygroundError(
                f"logit_bias names {brief(text)}, which is {len(ids)} tokens for this model ({parts}); "
                "bias one of them, or use banned_phrases."
            )
        return ids[0]

    def _holding(self, knob: str, parts: list[bytes]) -> list[int]:
        return self._tokenizer_for(knob).containing(*parts) if parts else []

    def _breakers(self, settings: Settings) -> Iterator[int]:
        knob = "dry_sequence_breakers"
        if self._tokenizer is None and settings.dry_sequence_breakers == DEFAULTS[knob]:
            return
        texts = [breaker for breaker in settings.dry_sequence_breakers if isinstance(breaker, str)]
        if settings.koboldcpp_penalties:
            yield from self._holding(knob, [text.encode() for text in texts])
        else:
            yield from (token for text in texts for token in self._tokenizer_for(knob).last_token_of(text))
        yield from self._checked(
            knob, [token for token in settings.dry_sequence_breakers if not isinstance(token, str)]
        )
