"""Enforce a JSON schema's `uniqueItems` during decoding, which no context-free grammar can."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from playground.sampling.grammar.schema import UNIQUE, PlainSchema
from playground.sampling.grammar.schema_reader import Node, identity
from playground.tokenizer import Tokenizer

_SPACE = b" \t\r\n"
_QUOTE, _BACKSLASH, _COMMA, _COLON = b'"\\,:'


class _Open(NamedTuple):
    """A JSON array or object that the text has opened and not yet closed."""

    outer: "_Open | None"
    schemas: list[Node]  # that it may be following
    is_unique: bool
    place: int | str | None  # of the current value: its index, or its key once that is written
    text: bytes = b""  # of the current item or key, without white space
    spellings: tuple[bytes, ...] = ()  # of the earlier items
    values: frozenset[str] = frozenset()


class Reading(NamedTuple):
    """The state of an incremental JSON parser after some text."""

    inner: _Open | None = None
    in_string: bool = False
    is_escaped: bool = False

    def unique_arrays(self) -> list[_Open]:
        found, each = [], self.inner
        while each:
            found += [each] if each.is_unique else []
            each = each.outer
        return found

    def endings(self) -> list[bytes]:
        """The continuations that would make the current array item equal an earlier one."""
        return [
            spelling[len(array.text) :]
            for array in self.unique_arrays()
            for spelling in array.spellings
            if spelling.startswith(array.text)
        ]


class _Pieces:
    """An index of the vocabulary's tokens that can complete a duplicate array item."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.whole_arrays = set(tokenizer.containing(b",")) & set(tokenizer.containing(b"["))
        self.closers = tokenizer.containing(b",", b"]")
        self.closers_in_string = set(self.closers) & set(tokenizer.containing(b'"'))
        self.by_text: defaultdict[bytes, list[int]] = defaultdict(list)
        for token, piece in enumerate(tokenizer.pieces):
            self.by_text[(piece or b"").translate(None, _SPACE)].append(token)
        self.longest = max(map(len, self.by_text))


_PIECES: WeakKeyDictionary[Tokenizer, _Pieces] = WeakKeyDictionary()


class UniqueItems:
    """A filter beside the grammar's mask, which refuses tokens that would repeat an item of an array."""

    def __init__(self, schema: PlainSchema, tokenizer: Tokenizer) -> None:
        if tokenizer not in _PIECES:
            _PIECES[tokenizer] = _Pieces(tokenizer)
        self._schema, self._pieces = schema, _PIECES[tokenizer]

    def suspects(self, reading: Reading) -> set[int]:
        """The tokens that could lead to a duplicate item here, and so must be checked with `can_go_on`."""
        pieces = self._pieces
        if not reading.unique_arrays():
            return pieces.whole_arrays
        endings = [ending.translate(None, _SPACE)[: pieces.longest] for ending in reading.endings()]
        starts = {ending[:length] for ending in endings for length in range(len(ending) + 1)}
        closers = pieces.closers_in_string if reading.in_string else pieces.closers
        return {*closers, *(token for start in starts for token in pieces.by_text.get(start, ()))}

    def can_go_on(self, reading: Reading, text: bytes, fits: Callable[[bytes], bool]) -> bool:
        """Whether appending `text` neither repeats an array item nor forces a repeat. `fits` asks the grammar.

        For example, no comma may follow an enum's last unused member, and a used member cannot be begun.
        """

        def steps(text: bytes, reached: Reading) -> Iterator[tuple[bytes, Reading | None]]:
            for value in range(0x20 if reached.in_string else 0x21, 0xF5):
                if fits(longer := text + bytes([value])):
                    yield longer, self.after(reached, [value])

        paths = [iter([(text, self.after(reading, text))])]  # depth first, as nearly any byte is a way out
        while paths:
            match next(paths[-1], None):
                case None:
                    paths.pop()
                case (longer, Reading() as reached):
                    if not reached.endings():
                        return True
                    paths.append(steps(longer, reached))
        return False

    def after(self, reading: Reading, text: Iterable[int]) -> Reading | None:
        """The parser's state after more text, or None if that text repeats an item."""
        inner, in_string, is_escaped = reading
        for value in text:
            if in_string or value == _QUOTE:
                in_string ^= value == _QUOTE and not is_escaped
                is_escaped = value == _BACKSLASH and not is_escaped
                inner = _with_byte(inner, value)
            elif value in _SPACE:
                continue
            elif value in b"[{":
                inner = self._opened(_with_byte(inner, value), value in b"[")
            elif inner and value in b",]}":
                if inner.is_unique and inner.text:
                    if (item := _identity_of(inner.text)) in inner.values:
                        return None
                    inner = inner._replace(spellings=(*inner.spellings, inner.text), values=inner.values | {item})
                place = inner.place + 1 if isinstance(inner.place, int) else None
                outer = _with_byte(inner.outer, value)
                inner = inner._replace(outer=outer, place=place, text=b"") if value == _COMMA else outer
            elif inner and value == _COLON and inner.place is None:
                inner = _with_byte(inner._replace(place=json.loads(inner.text)), value)
            else:
                inner = _with_byte(inner, value)
        return Reading(inner, in_string, is_escaped)

    def _opened(self, outer: _Open | None, is_array: bool) -> _Open:
        parts = [part for each in outer.schemas for part in _parts(each, outer.place)] if outer else [self._schema.root]
        options = [option for part in parts if part for option in part.get("anyOf", [part])]
        found = [self._schema.definitions.get(option.get("$ref", "").rpartition("/")[2], option) for option in options]
        schemas = list({id(schema): schema for schema in found}.values())
        is_unique = is_array and any(UNIQUE in schema for schema in schemas)
        return _Open(outer, schemas, is_unique, 0 if is_array else None)


def _parts(schema: Node, place: int | str | None) -> list[Any]:
    """The subschemas that may apply to the JSON value that is being written."""
    if isinstance(place, int):
        return schema.get("prefixItems", [])[place : place + 1] or [schema.get("items")]
    if place in schema.get("properties", ()):
        return [schema["properties"][place]]
    return [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")]


def _with_byte(inner: _Open | None, value: int) -> _Open | None:
    """The open containers after one more byte, which is recorded only in keys and in unique items."""
    if inner is None:
        return None
    outer = _with_byte(inner.outer, value)
    if inner.is_unique or inner.place is None:
        return inner._replace(outer=outer, text=inner.text + bytes([value]))
    return inner if outer is inner.outer else inner._replace(outer=outer)


def _identity_of(text: bytes) -> str:
    try:
        return identity(json.loads(text))
    except ValueError:  # a number of more digits than Python reads
        return text.decode()
