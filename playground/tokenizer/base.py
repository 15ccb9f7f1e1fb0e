"""The tokenizer interface, in which every token is a string of bytes, with the byte and character tokenizers."""

import codecs
import copy
import operator
import os
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise, takewhile
from pathlib import Path

from playground.errors import PlaygroundError, brief
from playground.files import short_hash
from playground.tokenizer.templates import ChatTemplate

_LONGEST_CHARACTER = 4  # in UTF-8 bytes
_LONG_TEXT = 200_000  # characters
END_OF_TEXT_BYTE = 4  # ASCII "end of transmission", as in Olmax


@cache
def _long_texts(process: int) -> ThreadPoolExecutor:
    """This process's single thread for encoding long texts, as each takes 100 times its size in memory."""
    return ThreadPoolExecutor(1, "playground-tokenizer")


def as_token_id(token: int) -> int:
    """The id as a plain int. Raises TypeError for a float or a boolean."""
    if isinstance(token, bool):
        raise TypeError("a boolean is no token id")
    return operator.index(token)


class UnknownTextError(PlaygroundError):
    """Raised when a text holds a character or a word that the vocabulary cannot encode."""

    @classmethod
    def of(cls, part: str) -> "UnknownTextError":
        named = f"character {part!r} (U+{ord(part):04X})" if len(part) == 1 else f"word {brief(part)}"
        return cls(f"This model has no {named}; remove or replace it.")


class Tokenizer(ABC):
    pieces: Sequence[bytes | None]  # by id; None where the id is no real token
    special_ids: frozenset[int] = frozenset()
    eos_ids: frozenset[int] = frozenset()
    prefix_ids: tuple[int, ...] = ()  # what the model expects before every text
    start_id: int  # what an empty prompt starts from
    unwritable_ids: frozenset[int] = frozenset()  # may occur in a prompt, but are never drawn
    separates_lines = False  # whether a line break is a special token between sentences, as in BERT
    pads_first_word = False  # whether encoding puts a space before the text
    file: Path | None = None  # that it was read from
    added_ids: frozenset[int] = frozenset()  # found in a text as they stand, before it is split into pieces
    chat_template: ChatTemplate | None = None
    named_tokens: Mapping[str, str] = {}  # such as `bos_token`, for a chat template
    _without_rows: Mapping[int, str] = {}

    def __len__(self) -> int:
        return len(self.pieces)

    @abstractmethod
    def _encode(self, text: str) -> list[int]: ...

    def encode_if_known(self, text: str) -> list[int]:
        """A text's token ids without the start token, or an empty list if the vocabulary cannot express it."""
        try:
            return self._encode(text)
        except UnknownTextError:
            return []

    def encode(self, text: str, *, prefix: bool = True) -> list[int]:
        """The ids of a text, after the start token if the model expects one."""
        if not isinstance(text, str):
            raise PlaygroundError(f"Only text can be encoded, not {brief(text)}.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise PlaygroundError(f"The text holds half of a character ({text[error.start]!a}); remove it.") from None
        is_long = len(text) > _LONG_TEXT
        ids = _long_texts(os.getpid()).submit(self._encode, text).result() if is_long else self._encode(text)
        if self._without_rows and (unusable := self._without_rows.keys() & ids):
            raise PlaygroundError(
                f"The text holds {self._without_rows[min(unusable)]}, "
                "which the tokenizer knows and the model does not; "
                "remove it."
            )
        has_prefix = tuple(ids[: len(self.prefix_ids)]) == self.prefix_ids
        return [*self.prefix_ids, *ids] if prefix and not has_prefix else ids

    @cached_property
    def without_special_tokens(self) -> "Tokenizer":
        """A copy of the tokenizer that encodes special tokens' names, such as `<|endoftext|>`, as ordinary text."""
        plain = copy.copy(self)
        plain._stop_finding_special_tokens()
        return plain

    def _stop_finding_special_tokens(self) -> None:  # noqa: B027
        """Make this shallow copy encode special tokens' names as ordinary text. By default there are none."""

    def fit(self, rows: int) -> bool:
        """Drop added tokens beyond the model's `rows` embeddings. Returns False if ordinary tokens lie beyond too."""
        beyond = [token for token in range(rows, len(self)) if self.pieces[token] is not None]
        if not self.added_ids.issuperset(beyond) or self.start_id >= rows:
            return False
        self._without_rows = {token: self.label(token) for token in beyond}
        self.pieces = self.pieces[:rows]
        self.special_ids, self.eos_ids, self.added_ids = (
            ids.difference(beyond) for ids in (self.special_ids, self.eos_ids, self.added_ids)
        )
        return True

    def encode_inside(self, text: str) -> list[int]:
        """The ids of a text that continues another: without a start token, or SentencePiece's leading space."""
        ids = self.encode(text, prefix=False)
        if not self.pads_first_word:
            return ids
        anchor, anchored = self.encode_if_known("\n"), self.encode_if_known("\n" + text)
        return anchored[len(anchor) :] if anchor and anchored[: len(anchor)] == anchor else ids

    def last_token_of(self, text: str) -> list[int]:
        """The last token of a text as encoded after a word, in a list; empty if the text cannot be encoded."""
        word = self.encode_if_known("a")
        ids = self.encode_if_known("a" + text if word else text)
        return [] if ids == word else ids[-1:]

    def decode(self, ids: Iterable[int]) -> str:
        decoder = TextDecoder(self)
        return "".join(map(decoder.push, self.checked(ids))) + decoder.flush()

    def is_token(self, token: int) -> bool:
        return 0 <= token < len(self.pieces) and self.pieces[token] is not None

    def checked(self, ids: Iterable[int], owner: str = "The text") -> list[int]:
        """The ids as plain integers. Raises PlaygroundError, naming `owner`, if one is not a valid token id."""
        try:
            checked = [as_token_id(token) for token in ids]
        except TypeError:
            raise PlaygroundError(f"{owner} must be text or a list of token ids, not {brief(ids)}.") from None
        for token in checked:
            if not self.is_token(token):
                raise PlaygroundError(
                    f"{owner} has the id {token}, which is no token; use ids from 0 to {len(self) - 1}."
                )
        return checked

    def piece(self, token: int, previous: int | None) -> bytes:
        """The bytes that a token adds to the text after `previous`, which is None at the start."""
        piece = self.pieces[token] or b""
        if previous is None and token in self.prefix_ids:
            return b""
        if self.pads_first_word and (previous is None or previous in self.prefix_ids):
            return piece.removeprefix(b" ")
        return piece

    def spaced_after(self, previous: int) -> Sequence[int]:
        """The ids of the tokens that are decoded with a space in front when they follow `previous`."""
        return ()

    def label(self, token: int) -> str:
        """A token's text for display, with bytes that are not whole characters written as \\xNN."""
        return (self.pieces[token] or b"").decode(errors="backslashreplace")

    def starting_with(self, start: bytes) -> list[int]:
        """The ids of the non-special tokens whose bytes begin with `start`."""
        table = self._sorted_pieces
        onwards = (table[row] for row in range(bisect_left(table, (start,)), len(table)))
        return [token for _, token in takewhile(lambda entry: entry[0].startswith(start), onwards)]

    def containing(self, *parts: bytes) -> list[int]:
        """The ids of the non-special tokens whose bytes contain any of these byte strings."""
        return list(self._holders(parts)) if parts else []

    @cached_property
    def _holders(self) -> Callable[[tuple[bytes, ...]], list[int]]:
        pieces = self._sorted_pieces
        joined, ends = b"".join(piece for piece, _ in pieces), list(accumulate(len(piece) for piece, _ in pieces))
        pairs = {pair for piece, _ in pieces for pair in pairwise(piece)}

        @lru_cache(16)  # each run of a batch asks for the same parts
        def holders(parts: tuple[bytes, ...]) -> list[int]:
            rows = set()
            for part in parts:
                at = joined.find(part) if pairs.issuperset(pairwise(part)) else -1
                while 0 <= at < len(joined):
                    row = bisect_right(ends, at)
                    if at + len(part) <= ends[row]:
                        rows.add(row)
                    at = joined.find(part, ends[row])  # a later start in this piece would not fit either
            return [pieces[row][1] for row in sorted(rows)]

        return holders

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the vocabulary, equal for two tokenizers whose ids stand for the same bytes."""
        return short_hash(repr(list(self.pieces)).encode())

    @cached_property
    def padding_ids(self) -> list[int]:
        """The ids below `len(self)` that only pad the vocabulary, and are never drawn."""
        return [token for token, piece in enumerate(self.pieces) if piece is None]

    @cached_property
    def _sorted_pieces(self) -> list[tuple[bytes, int]]:
        return sorted(
            (piece, token) for token, piece in enumerate(self.pieces) if piece and token not in self.special_ids
        )


class TextDecoder:
    """An incremental detokenizer: turns tokens into whole characters as they arrive."""

    def __init__(self, tokenizer: Tokenizer, after: Sequence[int] = (), skip_bytes: int = 0) -> None:
        """Start decoding after the tokens `after`, whose last character may be unfinished.

        `skip_bytes` drops the first token's leading bytes, which under token healing the prompt already shows.
        """
        self._tokenizer = tokenizer
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._previous: int | None = None
        self._skip_bytes = 0
        for token in after[-_LONGEST_CHARACTER:]:
            self.push(token)
        self._skip_bytes = skip_bytes

    def push(self, token: int) -> str:
        piece = self._tokenizer.piece(token, self._previous)[self._skip_bytes :]
        self._previous, self._skip_bytes = token, 0
        return self._utf8.decode(piece)

    def flush(self) -> str:
        """The remaining text: a replacement character if the tokens end inside a character, else nothing."""
        return self._utf8.decode(b"", final=True)


class ByteTokenizer(Tokenizer):
    """A tokenizer with one token per UTF-8 byte."""

    def __init__(self) -> None:
        self.pieces = [bytes([value]) for value in range(256)]
        self.special_ids = self.eos_ids = frozenset({END_OF_TEXT_BYTE})
        self.start_id = END_OF_TEXT_BYTE

    def _encode(self, text: str) -> list[int]:
        return list(text.encode())


class CharacterTokenizer(Tokenizer):
    """A tokenizer with one token per character of a fixed alphabet, and no end-of-text token."""

    def __init__(self, characters: Iterable[str]) -> None:
        self.alphabet = alphabet = list(characters)
        self._ids = {character: token for token, character in enumerate(alphabet)}
        self.pieces = [character.encode(errors="replace") for character in alphabet]
        self.start_id = self._ids.get("\n", 0)

    def _encode(self, text: str) -> list[int]:
        try:
            return [self._ids[character] for character in text]
        except KeyError as error:
            raise UnknownTextError.of(error.args[0]) from None

    def last_token_of(self, text: str) -> list[int]:
        return [self._ids[text[-1]]] if text[-1] in self._ids else []
