"""BERT's WordPiece vocabulary, as Chinese language models use it."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path

import tokenizers

from playground.errors import PlaygroundError
from playground.tokenizer.base import Tokenizer

_LATIN = re.compile(r"[0-9A-Za-z\u00c0-\u024f]")


class WordPieceTokenizer(Tokenizer):
    """A text starts with [CLS], and [SEP] is a line break. Encoding loses other white space."""

    separates_lines = True

    def __init__(self, words: Sequence[str], lower_case: bool, path: Path) -> None:
        ids = {word: token for token, word in enumerate(words)}
        for needed in ("[UNK]", "[CLS]", "[SEP]"):
            if needed not in ids:
                raise PlaygroundError(
                    f"{path} has no {needed}, so it is no WordPiece vocabulary; name another tokenizer."
                )
        self._inner = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
        self._inner.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=lower_case)
        self._inner.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        special = [word for word in ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]") if word in ids]
        self._inner.add_special_tokens(special)
        self._words, self._line_break = words, ids["[SEP]"]
        self.pieces = [
            b"\n" if word == "[SEP]" else (word.removeprefix("##") or word).encode() or None for word in words
        ]
        self.special_ids = frozenset(ids[word] for word in special if word != "[SEP]")
        self.unwritable_ids = frozenset(ids[word] for word in ("[PAD]", "[UNK]") if word in ids)
        self._latin_ids = [token for token, word in enumerate(words) if _LATIN.match(word)]
        self.start_id = ids["[CLS]"]
        self.prefix_ids, self.eos_ids = (self.start_id,), frozenset({self.start_id})

    def _encode(self, text: str) -> list[int]:
        return [token for line in text.split("\n") for token in (self._line_break, *self._inner.encode(line).ids)][1:]

    def _stop_finding_special_tokens(self) -> None:
        self._inner = copy.deepcopy(self._inner)
        self._inner.encode_special_tokens = True

    def spaced_after(self, previous: int) -> Sequence[int]:
        return self._latin_ids if _LATIN.match(self._words[previous][-1:]) else ()

    def piece(self, token: int, previous: int | None) -> bytes:
        between_latin_words = (
            previous is not None and _LATIN.match(self._words[token]) and _LATIN.match(self._words[previous][-1:])
        )
        return (b" " if between_latin_words else b"") + super().piece(token, previous)
