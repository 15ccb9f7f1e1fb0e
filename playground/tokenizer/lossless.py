"""Encoding with the tokenizers library that refuses a text of which it would drop a part."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import tokenizers

from playground.tokenizer.base import UnknownTextError

_UNKNOWN = "\0<unknown>"  # in no vocabulary


class LosslessEncoder:
    """Without an unknown token, BPE skips what it lacks. A pre-tokenizer may keep only what its pattern matches."""

    def __init__(self, inner: tokenizers.Tokenizer) -> None:
        self._inner = inner
        if isinstance(inner.model, tokenizers.models.BPE) and inner.model.unk_token is None:
            inner.model.unk_token = _UNKNOWN  # so it fails instead, as the other models do, at no cost to other texts
        self._keeps_only_matches = any(
            step.get("behavior") == "Removed" and step.get("invert") for step in steps_of(inner.pre_tokenizer)
        )

    def encode(self, text: str) -> list[int]:
        try:
            # Only the batch form lets other threads run meanwhile.
            ids: list[int] = self._inner.encode_batch_fast([text], add_special_tokens=False)[0].ids
        except Exception:  # the tokenizers library raises plain Exception
            self._refuse_unknown(text)
            raise
        if self._keeps_only_matches:
            self._refuse_unmatched(text)
        return ids

    def _refuse_unknown(self, text: str) -> None:
        (encoding,) = self._marking.encode_batch([text], add_special_tokens=False)
        if (unknown := self._marking.token_to_id(_UNKNOWN)) in encoding.ids:
            start, end = encoding.offsets[encoding.ids.index(unknown)]
            is_word = isinstance(self._inner.model, tokenizers.models.WordLevel)
            raise UnknownTextError.of(text[start:end] if is_word else text[start]) from None

    def _refuse_unmatched(self, text: str) -> None:
        split = self._inner.pre_tokenizer.pre_tokenize_str
        # Such a character may still match beside others, or be part of an added token.
        if doubtful := {letter for letter in set(text) if not letter.isspace() and not split(letter)}:
            reached, (encoding,) = 0, self._inner.encode_batch([text], add_special_tokens=False)
            for start, end in (*encoding.offsets, (len(text), len(text))):
                if lost := next(filter(doubtful.__contains__, text[reached:start]), None):
                    raise UnknownTextError.of(lost)
                reached = max(reached, end)

    @cached_property
    def _marking(self) -> tokenizers.Tokenizer:
        """A copy that has an unknown token, whose offsets show what it stands for."""
        description = json.loads(self._inner.to_str()) | {"post_processor": None}
        model = description["model"]
        if model["type"] == "Unigram":
            model["unk_id"] = len(model["vocab"])
            model["vocab"].append([_UNKNOWN, 0.0])
        else:
            known = self._inner.get_vocab()
            model |= {"unk_token": _UNKNOWN, "vocab": known | {_UNKNOWN: max(known.values()) + 1}}
        marking = tokenizers.Tokenizer.from_str(json.dumps(description))
        marking.encode_special_tokens = self._inner.encode_special_tokens
        return marking


def steps_of(part: Any) -> Iterator[dict[str, Any]]:
    """The descriptions of a tokenizer's decoder or pre-tokenizer, and of all the steps inside it."""
    waiting = [] if part is None else [json.loads(part.__getstate__())]
    while waiting:
        yield (step := waiting.pop())
        waiting += step.get("decoders", []) + step.get("pretokenizers", [])
