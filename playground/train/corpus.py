"""Read training files into one array of token ids."""

import hashlib
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from playground.errors import PlaygroundError
from playground.files import DoubtfulEncodingError, read_text
from playground.tokenizer import Tokenizer
from playground.tokenizer.base import END_OF_TEXT_BYTE
from playground.train.documents import documents_in

Tokens = NDArray[np.uint8 | np.int32]

_TEXT_SUFFIXES = (".txt", ".md")
_HELD_OUT_SHARE = 20  # one part in this many
_MOST_HELD_OUT = 500_000
_END_OF_TEXT = b"<|endoftext|>"
_BREAK = re.compile(r"<\|(?:endoftext|startoftext|end_of_text|begin_of_text)\|>[ \t]*\n*")
_PIECE, _OVERLAP = 50_000, 200  # characters
_WORD_END = re.compile(r"(?<=\S)\s|(?<=\w)[^\w\s]")


def read_corpus(
    paths: Sequence[Path],
    encoding: str | None,
    say: Callable[[str], None],
    tokenizer: Tokenizer | None = None,
    columns: Sequence[str] = (),
    raw: bool = False,
) -> Tokens:
    """The token ids of all the files' documents, each after an end-of-text token. With no tokenizer, a token is a byte.

    With `raw`, each file is one document, whatever records and marks it holds, and a doubt about its encoding is only
    a notice. A version 1 or 2 state may have begun so, and resumes only with the same tokens.
    """
    ids, has_text, has_records = array("i" if tokenizer else "B"), False, False
    knows_the_mark = tokenizer is not None and _END_OF_TEXT in tokenizer.pieces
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
        is_whole = raw or (records is None and knows_the_mark)
        for document in filter(None, [text]) if is_whole else _between_marks([text] if records is None else records):
            has_text = has_text or not document.isspace()
            ids.append(tokenizer.start_id if tokenizer else END_OF_TEXT_BYTE)
            for piece in _encoded(document, tokenizer) if tokenizer else _as_bytes(document):
                ids.extend(piece)
    if columns and not has_records:
        raise PlaygroundError(f"{paths[0]} is plain text and has no columns; leave out --column, or call it .csv.")
    if not has_text:
        raise PlaygroundError(f"There is no text in {', '.join(map(str, paths))}; name files that have some.")
    return np.frombuffer(ids, np.int32 if tokenizer else np.uint8)


def hold_out(corpus: Tokens) -> tuple[Tokens, Tokens]:
    """Split a corpus into training tokens and, from its end, validation tokens."""
    cut = len(corpus) - min(_MOST_HELD_OUT, max(2, len(corpus) // _HELD_OUT_SHARE))
    return corpus[:cut], corpus[cut:]


def digest(text: Tokens) -> str:
    """A short hash of the training tokens, by which a resumed run checks that it has the same text."""
    return hashlib.sha256(text.data).hexdigest()[:16]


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
