"""Read training files (plain text, or CSV, TSV and JSON records, chats among them) into one array of token ids."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playground.errors import PlaygroundError, brief
from playground.files import DoubtfulEncodingError, by_name, read_json_records, read_text, short_hash, spaced
from playground.records import JSON_START, NoHeaderError, Record, records_in
from playground.tokenizer import Tokenizer
from playground.tokenizer.base import END_OF_TEXT_BYTE

Tokens = NDArray[np.uint8 | np.int32]

_TEXT_SUFFIXES = (".txt", ".md")
_HELD_OUT_SHARE = 20  # one part in this many
_MOST_HELD_OUT = 500_000
_END_OF_TEXT = b"<|endoftext|>"
_BREAK = re.compile(r"<\|(?:endoftext|startoftext|end_of_text|begin_of_text)\|>[ \t]*\n*")
_PIECE, _OVERLAP = 50_000, 200  # characters
_WORD_END = re.compile(r"(?<=\S)\s|(?<=\w)[^\w\s]")
_RAW = "add --raw to learn the file as it stands"
_CHATS = ("messages", "conversations", "conversation")
_SOLE_NAMES = ("text", "content", "document", "story", "body", *_CHATS)
_CONTINUATIONS = (("prompt", "completion"), ("prompt", "continuation"), ("prompt", "reference"))
_EXCHANGES = (("instruction", "output"), ("instruction", "response"), ("prompt", "response"), ("question", "answer"))
_MORE_OF_THE_QUESTION = ("input", "context")
_USUAL_NAMES = frozenset(chain(_SOLE_NAMES, *_CONTINUATIONS, *_EXCHANGES))
_SPEAKERS = {
    **dict.fromkeys(("system", "developer"), ""),
    **dict.fromkeys(("user", "human"), "User: "),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), "Assistant: "),
}
_MARKUP_SUFFIXES = (".html", ".htm", ".xhtml", ".xml", ".rtf", ".srt", ".vtt", ".ipynb", ".yaml", ".yml", ".pdf")
_MARKUP_START = re.compile(r"\s*(<!doctype html|<html[\s>]|<\?xml\s|\{\\rtf|%PDF-|WEBVTT\b)", re.IGNORECASE)


def read_corpus(
    paths: Sequence[Path],
    encoding: str | None,
    say: Callable[[str], None],
    tokenizer: Tokenizer | None = None,
    columns: Sequence[str] = (),
    raw: bool = False,
) -> Tokens:
    """The ids of all the files' documents, each after an end-of-text token. With no tokenizer, a token is a byte."""
    ids, keeps_marks = array("i" if tokenizer else "B"), tokenizer is not None and _END_OF_TEXT in tokenizer.pieces
    for document in read_documents(paths, encoding, say, columns, raw, keeps_marks):
        ids.append(tokenizer.start_id if tokenizer else END_OF_TEXT_BYTE)
        for piece in _encoded(document, tokenizer) if tokenizer else _as_bytes(document):
            ids.extend(piece)
    return np.frombuffer(ids, np.int32 if tokenizer else np.uint8)


def read_documents(
    paths: Sequence[Path],
    encoding: str | None,
    say: Callable[[str], None],
    columns: Sequence[str] = (),
    raw: bool = False,
    keeps_marks: bool = False,
) -> Iterator[str]:
    """Yield the files' documents. Plain text is split at marks such as `<|endoftext|>`, unless `keeps_marks` is set.

    With `raw`, each file is one document, whatever records and marks it holds, and a doubtful encoding is only a
    notice. Runs saved in state version 1 or 2 may have read their files raw, and resume only with the same tokens.
    """
    has_text = has_records = False
    for file in (file for path in paths for file in _files(path, say, raw)):
        try:
            text = read_text(file, encoding, say)
        except DoubtfulEncodingError as doubt:
            if not raw:
                raise
            say(str(doubt))
            text = read_text(file, doubt.usual)
        records = None if raw else documents_in(text, file, columns, say)
        has_records = has_records or records is not None
        is_whole = raw or (records is None and keeps_marks)
        for document in filter(None, [text]) if is_whole else _between_marks([text] if records is None else records):
            has_text = has_text or not document.isspace()
            yield document
    if columns and not has_records:
        raise PlaygroundError(f"{paths[0]} is plain text and has no columns; leave out --column, or call it .csv.")
    if not has_text:
        raise PlaygroundError(f"There is no text in {', '.join(map(str, paths))}; name files that have some.")


def hold_out(corpus: Tokens) -> tuple[Tokens, Tokens]:
    """Split a corpus into training tokens and, from its end, validation tokens."""
    cut = len(corpus) - min(_MOST_HELD_OUT, max(2, len(corpus) // _HELD_OUT_SHARE))
    return corpus[:cut], corpus[cut:]


def digest(text: Tokens) -> str:
    """A short hash of the training tokens, by which a resumed run checks that it has the same text."""
    return short_hash(text.data)


def _between_marks(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        start = 0
        for mark in _BREAK.finditer(text):
            if (document := text[start : mark.start()]).strip():
                yield document
            start = mark.end()
        if start < len(text):
            yield text[start:]


def _as_bytes(text: str) -> Iterator["array[int]"]:
    return (array("B", text[start : start + _PIECE].encode()) for start in range(0, len(text), _PIECE))


def _encoded(text: str, tokenizer: Tokenizer) -> Iterator[list[int]]:
    """Yield a long text's token ids in pieces, as a tokenizer takes a hundred times its input's size in memory.

    Each piece is encoded behind the end of the one before, so that it is not taken for the start of a text.
    """

    def encode(start: int, end: int) -> list[int]:
        return tokenizer.encode(text[start:end], prefix=False)

    start, skipped, at = 0, 0, _PIECE
    while word_end := _WORD_END.search(text, at):
        cut = word_end.start()
        before = encode(cut - _OVERLAP, cut)
        if encode(cut - _OVERLAP, cut + _OVERLAP)[: len(before)] == before:  # no token spans the cut
            yield encode(start, cut)[skipped:]
            start, skipped, at = cut - _OVERLAP, len(before), cut + _PIECE
        else:
            at = cut + _OVERLAP
    yield encode(start, len(text))[skipped:]


def _files(path: Path, say: Callable[[str], None], raw: bool) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    visible = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    suffixes = _TEXT_SUFFIXES if raw else (*_TEXT_SUFFIXES, ".jsonl")
    skipped = [file for file in visible if file.suffix.lower() not in suffixes]
    if skipped:
        kinds = " or ".join(suffixes)
        say(f"Left out {len(skipped)} file(s) in {path} that are not {kinds}, such as {skipped[0].name}.")
    yield from (file for file in visible if file.suffix.lower() in suffixes)


def documents_in(text: str, file: Path, columns: Sequence[str], say: Callable[[str], None]) -> Iterator[str] | None:
    """The texts of a CSV, TSV or JSON file's records, or None for plain text. `columns` names the text fields."""
    suffix, columns = file.suffix.lower(), [name.strip().lower() for name in columns]
    wanted = frozenset(columns) or _USUAL_NAMES
    if suffix in _MARKUP_SUFFIXES or _MARKUP_START.match(text):
        raise PlaygroundError(f"{file} is markup, which the model would learn too; save it as plain text, or {_RAW}.")
    try:
        records = records_in(text, str(file), wanted, is_named=bool(columns))
    except NoHeaderError as error:
        raise PlaygroundError(
            f"{file} has no column called {' or '.join(columns) or 'text'}, and begins with {error.start}; "
            f"name the texts' column with --column, or {_RAW}."
        ) from None
    return None if records is None else _texts(map(_value_of, records), file, columns, say)


def _value_of(record: Record) -> Any:
    """A JSON record as it is, or a table's row with stripped cells. A column that continues a prompt keeps spaces."""
    if not record.is_row:
        return record.value
    return {
        name: cell if ("prompt", name) in _CONTINUATIONS else cell.strip(" ") for name, cell in record.named.items()
    }


def _texts(records: Iterator[Any], file: Path, columns: Sequence[str], say: Callable[[str], None]) -> Iterator[str]:
    """Yield each record's text. Unless `columns` names the fields, the first record decides which are read."""
    names, unused, count, number = tuple(columns), None, 0, 0
    for number, record in enumerate(records, 1):
        if isinstance(record, dict):
            record = by_name(record)
            names = names or _text_fields(record, file)
            unused = [name for name in record if name and name not in names] if unused is None else unused
        try:
            text = _text_of(record, names) if isinstance(record, dict) else _as_text(record)
            text.encode()
        except (KeyError, TypeError, AttributeError, UnicodeError) as error:
            lack = f"no readable {' and '.join(names) or 'text'}"
            problem = "half of a character" if isinstance(error, UnicodeError) else lack
            raise PlaygroundError(
                f"Record {number:,} of {file} has {problem}: {brief(record, 100)}; repair or remove it."
            ) from None
        if text.strip():
            count += 1
            yield re.sub(r"\r\n?", "\n", text)
    say(
        f"Read {count:,} texts from {' and '.join(names) + ' in ' if names else ''}{file}"
        + (f", and left out {number - count:,} empty ones" if number > count else "")
        + (f". Not used: {brief(unused, 100)}." if unused else ".")
    )


def _text_fields(record: dict[str, Any], file: Path) -> tuple[str, ...]:
    if "role" in record:  # one message, whose conversation's ends cannot be told
        raise PlaygroundError(
            f'{file} has a record for each message; write each conversation as {{"messages": […]}}, '
            "or learn the messages one by one with --column content."
        )
    if "text" in record:
        return ("text",)
    kinds = (*((name,) for name in _SOLE_NAMES), *_CONTINUATIONS, *_EXCHANGES)
    found = [names for names in kinds if record.keys() >= set(names)]
    found = found or [(name,) for name, value in record.items() if isinstance(value, str) and len(record) == 1]
    if len(found) != 1:
        raise PlaygroundError(
            f"The records of {file} have {brief(list(record), 150)}; name the texts' field with --column, or {_RAW}."
        )
    first, *last = found[0]
    more = [name for name in _MORE_OF_THE_QUESTION if name in record] if found[0] in _EXCHANGES else []
    return (first, *more, *last)


def _text_of(record: dict[str, Any], names: tuple[str, ...]) -> str:
    is_exchange = (names[0], names[-1]) in _EXCHANGES
    optional = names[1:-1] if is_exchange else ()
    parts = [_as_text(record.get(name) if name in optional else record[name], name) for name in names]
    if names in _CONTINUATIONS:
        prompt, rest = parts
        return prompt + spaced(prompt, rest)
    if is_exchange:
        question = "\n\n".join(filter(None, parts[:-1]))
        return _transcript([{"role": "user", "content": question}, {"role": "assistant", "content": parts[-1]}])
    return "\n\n".join(filter(None, parts))


def _as_text(value: Any, name: str = "") -> str:
    if name in _CHATS and isinstance(value, str) and JSON_START.match(value):  # a table's cell
        (value,) = read_json_records(f"[{value}]", f"A cell of {name}")
    if isinstance(value, list):
        return "\n\n".join(value) if all(isinstance(item, str) for item in value) else _transcript(value)
    if not isinstance(value, str | None):
        raise TypeError
    return value or ""


def _transcript(messages: list[Any]) -> str:
    """A conversation, in OpenAI's or ShareGPT's form, as "User: … Assistant: …" text like the `plain` template's."""
    turns = []
    for message in messages:
        speaker = _SPEAKERS[message.get("role") or message["from"]]
        content = message["content"] if "content" in message else message["value"]
        text = "\n".join(part["text"] for part in content) if isinstance(content, list) else content
        turns.append(f"{speaker}{text.strip()}\n\n")
    return "".join(turns)
