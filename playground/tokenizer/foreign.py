"""A user's own tokenizer behind our interface: any object with `encode` and `decode`."""

import copy
import re
import string
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product, takewhile
from typing import Any

import numpy as np

from playground.errors import PlaygroundError, brief, fault_of
from playground.tokenizer.base import Tokenizer, UnknownTextError, as_token_id
from playground.tokenizer.files import settle_special_tokens
from playground.tokenizer.subword import SentencePieceTokenizer

_REPLACEMENT = "\ufffd".encode()
_SPECIAL = re.compile(rb"<\|[\w ]+\|>")
# One of each makes whole characters of a token that begins or ends inside one.
_OPENINGS = (b"", b"\xc2", b"\xe1", b"\xf1")
_CLOSINGS = (b"", b"\x80", b"\x80\x80", b"\xa0\x80", b"\x80\x80\x80", b"\x90\x80\x80")


def adopt_tokenizer(inner: Any, rows: int) -> Tokenizer:
    """Wrap a user's tokenizer object as a `Tokenizer`. `rows` is the vocabulary size of the network's logits."""
    if isinstance(inner, Tokenizer):
        return copy.copy(inner)
    if hasattr(inner, "serialized_model_proto"):
        own = SentencePieceTokenizer(inner.serialized_model_proto(), {}, "never")
        settle_special_tokens(own, {"add_bos_token": inner.encode("a", out_type=int)[:1] == [own.bos_id]}, None, ())
        return own
    if not all(callable(getattr(inner, name, None)) for name in ("encode", "decode")):
        raise PlaygroundError(
            f"tokenizer must be a name, a path, or an object with encode and decode, not {brief(inner)}."
        )
    return ForeignTokenizer(inner, rows)


class ForeignTokenizer(Tokenizer):
    """A wrapper of any object with `encode` and `decode`, which finds each token's bytes for streaming and grammars."""

    def __init__(self, inner: Any, rows: int) -> None:
        self._inner, self._suffix, self._known_letters = inner, list[int](), set(string.whitespace)
        is_tiktoken = hasattr(inner, "encode_ordinary") and hasattr(inner, "special_tokens_set")
        self._to_ids: Callable[[str], Any] = (
            partial(inner.encode, allowed_special="all") if is_tiktoken else inner.encode
        )
        self._as_input: Callable[[Sequence[int]], Any] = list
        if not any(self._decoded([token]) for token in range(rows)):
            self._as_input = np.array  # its decode may call `tolist`
        alone = [self._decoded([token]) for token in range(rows)]
        anchor = self._find_ordinary_token(alone)
        while alone[-1] is None:  # rows that pad the output matrix
            alone.pop()
        self.pieces = self._read_pieces(anchor, alone)
        self.pads_first_word = any(
            text and piece == b" " + text for piece, text in zip(self.pieces, alone, strict=True)
        )
        self._find_special_tokens((alone[anchor] or b"").decode())

    def _find_ordinary_token(self, alone: list[bytes | None]) -> int:
        """The id of a token that survives decoding and encoding again. Without any, the tokenizer is refused."""
        failure = "no id's text encodes to that id"
        ranked = sorted((not text.isalnum(), token, text) for token, text in enumerate(alone) if text and text.strip())
        for _, token, text in ranked[:500]:
            try:
                if token in self._ids(text.decode()):
                    return token
            except Exception as error:
                failure = fault_of(error)
        try:
            self._inner.decode([0])
        except Exception as error:
            failure = failure if ranked else fault_of(error)
        raise PlaygroundError(
            f"The tokenizer does not work ({failure}); encode must turn text into ids, and decode a list of ids "
            "into text."
        )

    def _read_pieces(self, anchor: int, alone: list[bytes | None]) -> list[bytes | None]:
        pieces, start = alone[:], alone[anchor] or b""
        if read := getattr(self._inner, "decode_single_token_bytes", None):
            return [None if text is None else read(token) for token, text in enumerate(alone)]
        for token in (token for token, text in enumerate(alone) if text is not None):
            # Behind another token, as decoders drop a text's first space, or join words with one.
            if (text := self._decoded([anchor, token])) and text.startswith(start):
                pieces[token] = text[len(start) :]
        broken = [token for token, piece in enumerate(pieces) if piece == b"" or _REPLACEMENT in (piece or b"")]
        byte_ids = self._byte_ids() if broken else {}
        bytes_by_id = {token: bytes([byte]) for byte, token in byte_ids.items()}
        for token in broken if byte_ids else ():
            pieces[token] = bytes_by_id.get(token) or self._completed(token, byte_ids) or pieces[token]
        return pieces

    def _byte_ids(self) -> dict[int, int]:
        """The token id of each single byte, found from characters that the tokenizer encodes byte by byte."""
        found: dict[int, int] = {}
        for letter in map(chr, (*range(0x80, 0x800), *range(0x800, 0x110000, 0x401))):
            with suppress(Exception):  # it may lack the character
                ids, data = self._ids(letter + letter), letter.encode()
                for at in range(len(ids) - len(data) + 1):
                    own = ids[at : at + len(data)]
                    if self._decoded(own) == data and self._decoded(own[1:]) != data != self._decoded(own[:-1]):
                        found |= zip(data, own, strict=True)
        return found

    def _completed(self, token: int, byte_ids: Mapping[int, int]) -> bytes | None:
        """The bytes of a token with part of a UTF-8 character, found by decoding it among bytes that complete one."""
        for opening, closing in product(_OPENINGS, _CLOSINGS):
            if byte_ids.keys() >= {*opening, *closing}:
                text = self._decoded([*map(byte_ids.__getitem__, opening), token, *map(byte_ids.__getitem__, closing)])
                if text and _REPLACEMENT not in text and text.startswith(opening) and text.endswith(closing):
                    return text[len(opening) : len(text) - len(closing)]
        return None

    def _find_special_tokens(self, sample: str) -> None:
        with suppress(Exception):  # it may refuse an empty text
            added, ids = self._ids(""), self._ids(sample)
            before = [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(added, ids, strict=False))]
            if len(ids) > len(added) and ids[len(ids) - len(added) + len(before) :] == added[len(before) :]:
                self.prefix_ids, self._suffix = tuple(before), added[len(before) :]
        ends = self._named("eos_token_id", "eos_id", "eot_token") or self._suffix[-1:]
        starts = [*self.prefix_ids, *self._named("bos_token_id", "bos_id")]
        marked = [token for token, piece in enumerate(self.pieces) if piece == b"" or _SPECIAL.fullmatch(piece or b"")]
        ends = ends or [token for token in marked if self.pieces[token] == b"<|endoftext|>"]
        self.eos_ids, self.special_ids = frozenset(ends), frozenset([*ends, *starts, *marked])
        first = next(filter(self.is_token, range(len(self))))
        self.start_id = [*starts, *ends, *self.encode_if_known("\n"), first][0]

    def _named(self, *attributes: str) -> list[int]:
        """The id in the first of these attributes of the user's tokenizer that gives a token, in a list; else []."""
        for attribute in attributes:
            with suppress(Exception):  # most objects lack it, and tiktoken's may raise
                value = getattr(self._inner, attribute)
                if self.is_token(token := as_token_id(value() if callable(value) else value)):
                    return [token]
        return []

    def _decoded(self, ids: Sequence[int]) -> bytes | None:
        """The text of these ids in UTF-8, or None if one of them is no token."""
        try:
            text = self._inner.decode(self._as_input(ids))
            return text if isinstance(text, bytes) else str.encode(text, errors="replace")
        except UnicodeDecodeError:
            return _REPLACEMENT
        except Exception:
            return None

    def _ids(self, text: str) -> list[int]:
        """The ids from the user's `encode` as a list, without the start and end tokens that it adds to every text."""
        result = self._to_ids(text)
        result = result["input_ids"] if isinstance(result, Mapping) else getattr(result, "ids", result)
        listed = result.reshape(-1).tolist() if hasattr(result, "reshape") else result
        ids = list(map(as_token_id, listed))
        return ids[len(self.prefix_ids) : len(ids) - len(self._suffix)]

    def _encode(self, text: str) -> list[int]:
        try:
            ids = self._ids(text) if text else []
        except Exception as error:
            key = error.args[0] if isinstance(error, KeyError) and error.args else None
            part = key if isinstance(key, str) and key and key in text else self._unknown_letter(text)
            if part:
                raise UnknownTextError.of(part) from None
            raise UnknownTextError(f"The tokenizer failed on {brief(text)} ({fault_of(error)}); repair it.") from error
        if not all(map(self.is_token, ids)):
            token = next(token for token in ids if not self.is_token(token))
            raise UnknownTextError(
                f"The tokenizer gives the id {token} for {brief(text)}, but the network has logits for {len(self)} "
                "tokens; use the tokenizer that it was trained with."
            )
        if not self._known_letters.issuperset(text):
            kept = (self._decoded(ids) or b"").decode(errors="replace")
            if lost := self._unknown_letter("".join(letter for letter in text if letter not in kept)):
                raise UnknownTextError.of(lost)
            self._known_letters.update(set(text) & set(kept))
        return ids

    def _unknown_letter(self, text: str) -> str | None:
        """The first character that the user's `encode` refuses or drops."""
        for letter in dict.fromkeys(text):
            with suppress(Exception):
                if self._ids(letter) or letter.isspace():
                    continue
            return letter
        return None

    def _stop_finding_special_tokens(self) -> None:
        self._to_ids = getattr(self._inner, "encode_ordinary", self._to_ids)
