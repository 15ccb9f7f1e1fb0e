"""Token masks for constrained decoding under a JSON schema, a regular expression or a grammar, parsed by llguidance."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from playground.errors import PlaygroundError, brief
from playground.sampling.distribution import Mask
from playground.sampling.grammar.sources import compiled_source, explained
from playground.sampling.grammar.unique import Reading, UniqueItems
from playground.tokenizer import Tokenizer

# Recursive GBNF is parsed by the character, for which llguidance's 50,000 items a step are too few.
_LIMITS = LLParserLimits(verbose_errors=False, step_max_items=1_000_000)
_HARMLESS_LENGTH = 2000  # characters; a longer grammar is tried in another process first
_HARMLESS_SOURCE_LENGTH = 20_000  # after our rewriting, which can multiply a schema's unions
_TRIAL, _TRIAL_SECONDS = Path(__file__).with_name("trial.py"), 3
_STEP_SECONDS = 1  # of processor time for one mask, during which all other runs wait
_SPECIAL = b"\xff"  # llguidance's mark for a token that is no text; UTF-8 never has this byte


class _Vocabulary:
    """An adapter from our tokenizer to llguidance's. After the real ids come one per byte, and one for the end."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._first_byte, hidden = len(tokenizer), tokenizer.special_ids | tokenizer.eos_ids
        self.tokens = [
            piece
            if piece and token not in hidden and _SPECIAL not in piece
            else _SPECIAL + (piece or b"<[%d]>" % token)
            for token, piece in enumerate(tokenizer.pieces)
        ] + [*(bytes([value]) for value in range(255)), _SPECIAL + b"<end>"]
        self.eos_token_id = len(self.tokens) - 1
        self.special_token_ids = [token for token, piece in enumerate(self.tokens) if piece.startswith(_SPECIAL)]

    def __call__(self, text: bytes) -> list[int]:
        return [self._first_byte + value for value in text]


_TABLES: WeakKeyDictionary[Tokenizer, LLTokenizer] = WeakKeyDictionary()


@lru_cache(16)
def _try_elsewhere(knob: str, source: str, tokenizer: Tokenizer, salt: int) -> None:
    """Compile a long grammar in a subprocess first, as some overflow llguidance's stack or take it minutes.

    Only a success is cached, as a failure may be that of a busy machine. `salt` keeps visitors apart in that cache, or
    a quick answer would tell that somebody else has sent the grammar.
    """
    task = json.dumps([source, [token.decode("latin-1") for token in _Vocabulary(tokenizer).tokens]]).encode()
    try:
        subprocess.run(
            [sys.executable, "-P", _TRIAL], input=task, capture_output=True, timeout=_TRIAL_SECONDS, check=True
        )
    except (subprocess.SubprocessError, OSError):
        raise PlaygroundError(
            f"{knob} is too complex to compile, or the machine too busy; simplify it, or try again."
        ) from None


def _check_time(knob: str, began: float) -> None:
    if time.thread_time() - began > _STEP_SECONDS:
        raise PlaygroundError(f"{knob} is too complex to follow, as one step took over a second; simplify it.")


class Grammar:
    """A compiled constraint that gives the mask of allowed next tokens, as a function of the generated ids alone."""

    def __init__(
        self,
        knob: str,
        text: str,
        tokenizer: Tokenizer,
        opening_bytes: Callable[[int], bytes],
        openers: Sequence[int],
        started: str = "",
        salt: int = 0,
    ) -> None:
        """Compile `text`, the value of the parameter `knob`: a JSON schema, a regex or a grammar.

        `opening_bytes` gives a token's bytes when generated first; for the ids in `openers` these are not its usual
        bytes. `started` is the beginning of the grammar's text that the prompt already holds, such as a prefilled
        answer.
        """
        self._knob, self._tokenizer, self._opening_bytes, self._openers = knob, tokenizer, opening_bytes, openers
        if tokenizer not in _TABLES:
            _TABLES[tokenizer] = LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer)))
        source = compiled_source(knob, text)
        if len(text) > _HARMLESS_LENGTH or len(source.text) > _HARMLESS_SOURCE_LENGTH:
            _try_elsewhere(knob, source.text, tokenizer, salt)
        self._fresh = LLMatcher(_TABLES[tokenizer], source.text, log_level=0, limits=_LIMITS)
        self._fresh.compute_bitmask()  # one that is too complex fails here, before anything is streamed
        if self._fresh.is_error():
            raise PlaygroundError(explained(knob, text, self._fresh.get_error(), source.schema))
        self.notices = [*source.notices, *(f"{knob}: {warning}" for warning in self._fresh.get_grammar_warnings())]
        schema = source.schema
        self._unique = UniqueItems(schema, tokenizer) if schema and schema.has_unique_items else None
        self._readings: dict[int, tuple[Reading, list[int]]] = {}  # for unique items, like `_matchers`
        self._ends = np.fromiter(tokenizer.eos_ids, np.int64)
        self._matchers: dict[int, tuple[LLMatcher, list[int]]] = {}  # per sample, with the ids that it has consumed
        self._fork_keys = count(-1, -1)
        self._started = [len(tokenizer) + value for value in started.encode()]
        self._check_start(started)
        self._reading_after(self._started, 0)

    def allowed(self, generated: Sequence[int], sample: int) -> Mask:
        """A mask over the vocabulary of the tokens that may follow the generated ones."""
        tokenizer, matcher = self._tokenizer, self._matcher_after(generated, sample)
        size, began = len(tokenizer), time.thread_time()
        mask = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little").view(np.bool_)
        if matcher.is_error():
            raise PlaygroundError(explained(self._knob, "", matcher.get_error()))
        _check_time(self._knob, began)
        unusual = tokenizer.spaced_after(generated[-1]) if len(generated) else self._openers
        text_of = partial(tokenizer.piece, previous=generated[-1]) if len(generated) else self._opening_bytes
        self._judge(unusual, text_of, matcher, mask)
        if self._unique:
            reading = self._reading_after(self._matchers[sample][1], sample)

            def fits(text: bytes) -> bool:
                _check_time(self._knob, began)
                return matcher.validate_tokens([size + value for value in text]) == len(text)

            for token in self._unique.suspects(reading).union(() if len(generated) else unusual):
                mask[token] = mask[token] and self._unique.can_go_on(reading, text_of(token), fits)
        mask[self._ends] = matcher.is_accepting()
        return mask[:size]

    def is_complete(self, generated: Sequence[int], sample: int) -> bool:
        """Whether the generated text is a whole sentence of the grammar, and so may end here."""
        return self._matcher_after(generated, sample).is_accepting()

    def is_exhausted(self, generated: Sequence[int], sample: int) -> bool:
        """Whether the grammar allows nothing after the generated text but the end-of-text token."""
        return int(self.allowed(generated, sample).sum()) <= len(self._ends) * self.is_complete(generated, sample)

    def fork(self, sample: int, copy: bool = True) -> int:
        """Copy a sequence's parser state, or move it if not `copy`. Returns the new key to pass as `sample`."""
        key = next(self._fork_keys)
        if sample in self._matchers:
            matcher, consumed = self._matchers[sample]
            self._matchers[key] = matcher.deep_copy() if copy else matcher, consumed
        if sample in self._readings:
            self._readings[key] = self._readings[sample]
        if not copy:
            self.release(sample)
        return key

    def release(self, sample: int) -> None:
        """Free a sample's parser."""
        self._matchers.pop(sample, None)
        self._readings.pop(sample, None)

    def _check_start(self, started: str) -> None:
        matcher = self._fresh.deep_copy()
        if (taken := matcher.try_consume_tokens(self._started)) < len(self._started):
            if matcher.is_error():
                raise PlaygroundError(explained(self._knob, "", matcher.get_error()))
            place = len(started.encode()[:taken].decode(errors="ignore"))
            raise PlaygroundError(
                f"{self._knob} does not allow {brief(started[place:])} at character {place + 1} of the started text; "
                f"change that text, or switch {self._knob} off."
            )

    def _judge(self, tokens: Sequence[int], text_of: Callable[[int], bytes], matcher: LLMatcher, mask: Mask) -> None:
        """Correct the mask for tokens whose bytes depend on their context, such as a first token's leading space."""
        size = len(self._tokenizer)
        for token in tokens:
            spelt = [size + value for value in text_of(token)]
            may_begin = not spelt or (mask[spelt[0]] and max(spelt) < size + 255)
            mask[token] = may_begin and matcher.validate_tokens(spelt) == len(spelt)

    def _matcher_after(self, generated: Sequence[int], sample: int) -> LLMatcher:
        wanted = self._spelt(generated)
        matcher, consumed = self._matchers.pop(sample) if sample in self._matchers else (self._fresh.deep_copy(), [])
        if wanted[: len(consumed)] != consumed:
            shared = next(
                (place for place, pair in enumerate(zip(wanted, consumed, strict=False)) if pair[0] != pair[1]),
                len(wanted),
            )
            matcher, consumed = (
                (matcher, consumed[:shared])
                if matcher.rollback(len(consumed) - shared)
                else (self._fresh.deep_copy(), [])
            )
        if (taken := len(consumed) + matcher.try_consume_tokens(wanted[len(consumed) :])) < len(wanted):
            if matcher.is_error():
                raise PlaygroundError(explained(self._knob, "", matcher.get_error()))
            token = wanted[taken]
            misfit = self._tokenizer.label(token) if token < len(self._tokenizer) else chr(token - len(self._tokenizer))
            raise PlaygroundError(
                f"{self._knob} does not allow {brief(misfit)} where the generated text has it; "
                "switch it off, or generate anew."
            )
        self._matchers[sample] = matcher, wanted
        self._reading_after(wanted, sample)
        return matcher

    def _reading_after(self, wanted: list[int], sample: int) -> Reading:
        """The JSON parser's state after these llguidance ids, if the schema has `uniqueItems`."""
        if self._unique is None:
            return Reading()
        reading, read = self._readings.get(sample, (Reading(), []))
        if wanted[: len(read)] != read:
            reading, read = Reading(), []
        pieces, size = self._tokenizer.pieces, len(self._tokenizer)
        text = b"".join(pieces[each] or b"" if each < size else bytes([each - size]) for each in wanted[len(read) :])
        if (reached := self._unique.after(reading, text)) is None:
            raise PlaygroundError(
                f"{self._knob} does not allow an item twice where the text so far has it; "
                "switch it off, or generate anew."
            )
        self._readings[sample] = reached, wanted
        return reached

    def _spelt(self, generated: Sequence[int]) -> list[int]:
        """The generated text as llguidance's ids. After an end-of-text token that was written past, it starts anew."""
        tokenizer, ids = self._tokenizer, list(generated)
        size = len(tokenizer)
        if not tokenizer.eos_ids.isdisjoint(ids):
            return ids[max(place for place, token in enumerate(ids) if token in tokenizer.eos_ids) + 1 :]
        if not ids or ids[0] in tokenizer.special_ids:
            return self._started + ids
        opening = self._started + [size + value for value in self._opening_bytes(ids[0])]
        if tokenizer.separates_lines:
            return opening + [size + value for value in b"".join(map(tokenizer.piece, ids[1:], ids))]
        return opening + ids[1:]
