"""Helpers for commands that read and write tables: their flags, input, progress bar, warnings and output."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from playground.cli.terminal import say
from playground.errors import PlaygroundWarning
from playground.files import decode_text, read_text, write_whole
from playground.records import Column, Record, beside, encoded

Item = TypeVar("Item")
_MOST_NOTICES = 5  # each long text has its own


def add_table_arguments(parser: argparse.ArgumentParser, usual: str, out_help: str) -> None:
    parser.add_argument("--column", metavar="NAME", help=f"the column or field to read (default: {usual})")
    parser.add_argument("--out", type=Path, metavar="FILE", help=f"a .jsonl, .csv or .tsv file {out_help}")
    parser.add_argument("--encoding", help="the input's encoding, such as cp1250 (default: detected)")


def read_input(name: str, encoding: str | None) -> str:
    """The text of the file `name`, or of standard input if `name` is `-`."""
    if name == "-":
        return decode_text(sys.stdin.buffer.read(), "Standard input", encoding, say)
    return read_text(Path(name), encoding, say)


def read_column(name: str, arguments: argparse.Namespace, usual: Sequence[str]) -> Column:
    return Column.read(read_input(name, arguments.encoding), name, arguments.column, usual, say)


def with_progress(items: Iterable[Item], total: int, unit: str) -> Iterable[Item]:
    return tqdm(items, total=total, unit=unit, delay=2, mininterval=1, leave=False)


def say_notices(notices: Iterable[str]) -> None:
    distinct = list(dict.fromkeys(notices))
    more = [f"There are {len(distinct) - _MOST_NOTICES:,} more notices."] if len(distinct) > _MOST_NOTICES else []
    say(*distinct[:_MOST_NOTICES], *more)


@contextmanager
def shown_notices() -> Iterator[None]:
    """A context manager that collects the warnings raised inside it, and prints each once at its end."""
    notices: dict[str, None] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("always", PlaygroundWarning)
        warnings.showwarning = lambda message, *_: notices.setdefault(str(message))
        yield
    say_notices(notices)


def with_results(records: Sequence[Record], results: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The input's records as dicts, each extended by the columns of the corresponding result."""
    names = beside(records, results[0])
    pairs = zip(records, results, strict=True)
    return [record.value | {names[name]: value for name, value in result.items()} for record, result in pairs]


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    write_whole(path, encoded(rows, path))
    say(f"Wrote {len(rows):,} rows to {path}.")
