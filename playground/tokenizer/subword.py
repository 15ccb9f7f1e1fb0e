"""The two common vocabulary files: `tokenizer.json` and SentencePiece's `tokenizer.model`."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers

from playground.errors import PlaygroundError
from playground.files import read_text
from playground.tokenizer.base import Tokenizer

_SPACE_MARK = "▁"
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_FILLER = re.compile(r"<\|extratoken_\d+\|>")  # GPT-J pads its vocabulary with these


class JsonTokenizer(Tokenizer):
    @classmethod
    def from_vocabulary_and_merges(cls, vocabulary: dict[str, int], path: Path) -> "JsonTokenizer":
        """GPT-2's older pair of files, which many fine-tunes still ship."""
        lines = read_text(path.with_name("merges.txt")).split("\n")
        merges = [
            (line.split(" ")[0], line.split(" ")[1]) for line in lines if line and not line.startswith("#version")
        ]
        inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
        inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        if inner.token_to_id("<|endoftext|>") is not None:
            inner.add_special_tokens(["<|endoftext|>"])
        return cls(inner, path)

    def __init__(self, inner: tokenizers.Tokenizer, path: Path) -> None:
        self._inner = inner
        self._inner.no_truncation()
        self._inner.no_padding()
        description = json.loads(self._inner.to_str())
        to_bytes = _piece_reader(description, path)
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
        bare, dressed = self._encode("a"), self._inner.encode("a").ids
        self.prefix_ids = tuple(dressed[: dressed.index(bare[0])]) if bare else ()
        self.pads_first_word = bool(bare) and (self.pieces[bare[0]] or b"").startswith(b" ")

    def _encode(self, text: str) -> list[int]:
        # Only the batch form lets other threads run meanwhile.
        ids: list[int] = self._inner.encode_batch_fast([text], add_special_tokens=False)[0].ids
        if self._fillers.keys().isdisjoint(ids):
            return ids
        # A filler's name in a prompt is ordinary text: the model never learnt that id.
        return [part for token in ids for part in self._spelt_out(token)]

    def _spelt_out(self, token: int) -> list[int]:
        name = self._fillers.get(token)
        return [token] if name is None else self._encode(name[:2]) + self._encode(name[2:])


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, path: Path) -> None:
        self._inner = inner = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
        ids = range(inner.get_piece_size())
        self.pieces = [_marked_piece(inner.id_to_piece(token)) for token in ids]
        self.special_ids = frozenset(token for token in ids if inner.is_control(token) or inner.is_unknown(token))
        self.eos_ids = frozenset({inner.eos_id()} - {-1})
        self.bos_id: int | None = inner.bos_id() if inner.bos_id() >= 0 else None
        self.pads_first_word = inner.encode("a", out_type=str)[0].startswith(_SPACE_MARK)

    def _encode(self, text: str) -> list[int]:
        return list(self._inner.encode(text))


def _piece_reader(description: dict[str, Any], path: Path) -> Callable[[str], bytes]:
    steps = {*_step_types(description.get("decoder")), *_step_types(description.get("pre_tokenizer"))}
    if "ByteLevel" in steps:
        alphabet = _byte_level_alphabet()
        return lambda text: b"".join(alphabet.get(letter) or letter.encode() for letter in text)
    if steps & {"WordPiece", "BPEDecoder", "CTC"}:
        raise PlaygroundError(f"{path} marks word boundaries in a way that is not supported; pass another tokenizer.")
    return _marked_piece


def _step_types(step: dict[str, Any] | None) -> Iterator[str]:
    if step:
        yield step["type"]
        for inner in step.get("decoders", []) + step.get("pretokenizers", []):
            yield from _step_types(inner)


def _byte_level_alphabet() -> dict[str, bytes]:
    """Byte-level BPE writes visible Latin-1 bytes as themselves, and the others from U+0100 up."""
    visible = [value for value in range(256) if chr(value).isprintable() and value != ord(" ")]
    hidden = [value for value in range(256) if value not in visible]
    letters = [chr(value) for value in visible] + [chr(256 + rank) for rank in range(len(hidden))]
    return {letter: bytes([value]) for letter, value in zip(letters, visible + hidden, strict=True)}


def _marked_piece(text: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(text)
    return bytes.fromhex(byte[1]) if byte else text.replace(_SPACE_MARK, " ").encode()
