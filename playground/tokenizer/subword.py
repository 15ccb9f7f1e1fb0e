"""Subword tokenizers: Hugging Face's `tokenizer.json`, SentencePiece and BERT's WordPiece."""

import copy
import json
import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import sentencepiece
import tokenizers

from playground.errors import PlaygroundError
from playground.files import read_text
from playground.tokenizer.base import Tokenizer, UnknownTextError

# Whether SentencePiece's space before a text also follows an added token: as in transformers, in its legacy mode,
# and in llama.cpp.
Spacing = Literal["never", "unless spaced", "always"]

_SPACE_MARK = "▁"
# Appended to a model's protocol buffer, it switches off its normalizer's add_dummy_prefix and remove_extra_whitespaces.
_KEEP_SPACES = bytes([3 << 3 | 2, 4, 3 << 3, 0, 4 << 3, 0])
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_FILLER = re.compile(r"<\|extratoken_\d+\|>")  # GPT-J pads its vocabulary with these
_UNKNOWN = "\0<unknown>"  # in no vocabulary
_LATIN = re.compile(r"[0-9A-Za-z\u00c0-\u024f]")


class JsonTokenizer(Tokenizer):
    def __init__(self, inner: tokenizers.Tokenizer, path: Path) -> None:
        self._inner = inner
        self._inner.no_truncation()
        self._inner.no_padding()
        self._encoder = LosslessEncoder(inner)
        to_bytes = _piece_reader(inner, path)
        added = self._inner.get_added_tokens_decoder()
        vocabulary = self._inner.get_vocab()
        self._fillers = {token: text for text, token in vocabulary.items() if _FILLER.fullmatch(text)}
        pieces = {
            token: text.encode() if token in added and _SPACE_MARK not in text else to_bytes(text)
            for text, token in vocabulary.items()
            if token not in self._fillers
        }
        self.pieces = [pieces.get(token) for token in range(max(pieces) + 1)]
        self.special_ids = frozenset(token for token, entry in added.items() if entry.special and token in pieces)
        self.added_ids = frozenset(added.keys() & pieces.keys())
        # A vocabulary of nucleotides or of digits has no "a".
        sample = next((letter for letter in string.ascii_letters + string.digits if self.encode_if_known(letter)), "")
        bare, dressed = self._encode(sample), self._inner.encode(sample).ids
        self.prefix_ids = tuple(dressed[: dressed.index(bare[0])]) if bare else ()
        self.pads_first_word = bool(bare) and (self.pieces[bare[0]] or b"").startswith(b" ")

    def _encode(self, text: str) -> list[int]:
        ids = self._encoder.encode(text)
        if self._fillers.keys().isdisjoint(ids):
            return ids
        # A filler's name in a prompt is ordinary text: the model never learnt that id.
        return [part for token in ids for part in self._spelt_out(token)]

    def _stop_finding_special_tokens(self) -> None:
        inner = copy.deepcopy(self._inner)
        inner.encode_special_tokens = True
        self._encoder = LosslessEncoder(inner)

    def _spelt_out(self, token: int) -> list[int]:
        name = self._fillers.get(token)
        return [token] if name is None else self._encode(name[:2]) + self._encode(name[2:])


class SentencePieceTokenizer(Tokenizer):
    lacks_unknown_token = False  # SentencePiece insists on one, so another token may stand in

    def __init__(self, model: bytes, added: Mapping[int, tokenizers.AddedToken], spacing: Spacing) -> None:
        self._model, self._spacing = model, spacing
        self._inner = inner = sentencepiece.SentencePieceProcessor(model_proto=model)
        ids = range(inner.get_piece_size())
        controls = [token for token in ids if inner.is_control(token) or inner.is_unknown(token)]
        added = {token: tokenizers.AddedToken(inner.id_to_piece(token), special=True) for token in controls} | dict(
            added
        )
        self.pieces = [_marked_piece(inner.id_to_piece(token)) for token in ids] + [
            added[token].content.encode() if token in added else None for token in range(len(ids), max(added) + 1)
        ]
        self.added_ids = frozenset(added)
        self.special_ids = frozenset([*controls, *(token for token, entry in added.items() if entry.special)])
        self.eos_ids = frozenset({inner.eos_id()} - {-1})
        self.bos_id: int | None = inner.bos_id() if inner.bos_id() >= 0 else None
        self.pads_first_word = inner.encode("a", out_type=str)[0].startswith(_SPACE_MARK)
        self._added = {entry.content: (token, entry) for token, entry in added.items()}
        self._splitter = _splitter(self._added)

    def _stop_finding_special_tokens(self) -> None:
        self._splitter = _splitter(text for text, (token, _) in self._added.items() if token not in self.special_ids)

    @cached_property
    def _unpadded(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self._model + _KEEP_SPACES)

    def _encode(self, text: str) -> list[int]:
        parts, ids = self._splitter.split(text), []
        for index in range(0, len(parts), 2):
            before, after = (self._added[parts[at]] if 0 <= at < len(parts) else None for at in (index - 1, index + 1))
            plain = parts[index].lstrip() if before and before[1].rstrip else parts[index]
            plain = plain.rstrip() if after and after[1].lstrip else plain
            if before and plain and self._spacing != "never" and self.pads_first_word:
                plain = " " + (plain if self._spacing == "always" else plain.removeprefix(" "))
            inner = self._unpadded if before else self._inner
            found = inner.encode(plain)
            if self.lacks_unknown_token and inner.unk_id() in found:
                raise UnknownTextError.of(inner.encode(plain, out_type=str)[found.index(inner.unk_id())][0])
            ids += found + ([after[0]] if after else [])
        return ids


def _splitter(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True))) or '(?!)'})")


def from_vocabulary_and_merges(vocabulary: dict[str, int], path: Path) -> tokenizers.Tokenizer:
    """Build a byte-level BPE from GPT-2's `vocab.json` and `merges.txt`, which many fine-tunes still ship."""
    lines = read_text(path.with_name("merges.txt")).split("\n")
    merges = [(line.split(" ")[0], line.split(" ")[1]) for line in lines if line and not line.startswith("#version")]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    if inner.token_to_id("<|endoftext|>") is not None:
        inner.add_special_tokens(["<|endoftext|>"])
    return inner


def _piece_reader(inner: tokenizers.Tokenizer, path: Path) -> Callable[[str], bytes]:
    steps = {step["type"] for part in (inner.decoder, inner.pre_tokenizer) for step in steps_of(part)}
    if "ByteLevel" in steps:
        alphabet = _byte_level_alphabet()
        return lambda text: b"".join(alphabet.get(letter) or letter.encode() for letter in text)
    if steps & {"WordPiece", "BPEDecoder", "CTC"}:
        raise PlaygroundError(f"{path} marks word boundaries in a way that is not supported; pass another tokenizer.")
    return _marked_piece


def _byte_level_alphabet() -> dict[str, bytes]:
    """GPT-2's table from the characters of byte-level BPE to the bytes that they stand for."""
    visible = [value for value in range(256) if chr(value).isprintable() and value != ord(" ")]
    hidden = [value for value in range(256) if value not in visible]
    letters = [chr(value) for value in visible] + [chr(256 + rank) for rank in range(len(hidden))]
    return {letter: bytes([value]) for letter, value in zip(letters, visible + hidden, strict=True)}


def _marked_piece(text: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(text)
    return bytes.fromhex(byte[1]) if byte else text.replace(_SPACE_MARK, " ").encode()


class LosslessEncoder:
    """An encoder that refuses text which the tokenizers library would silently drop for lack of an unknown token."""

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
        """A copy of the tokenizer with an unknown token added, whose offsets locate the text that cannot be encoded."""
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
    """Yield the JSON description of a tokenizers-library decoder or pre-tokenizer, and of each one nested in it."""
    waiting = [] if part is None else [json.loads(part.__getstate__())]
    while waiting:
        yield (step := waiting.pop())
        waiting += step.get("decoders", []) + step.get("pretokenizers", [])


class WordPieceTokenizer(Tokenizer):
    """BERT's WordPiece tokenizer. A text starts with [CLS], [SEP] is a line break, and other white space is lost."""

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
