"""The one reader and writer of records: the rows of CSV and TSV, JSON Lines or a JSON list, and the lines of a text."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from playground.errors import PlaygroundError, brief
from playground.files import JSON_SUFFIXES, TABLE_SUFFIXES, by_name, read_json_records, read_table

JSON_START = re.compile(r'\s*+(\[\s*+)?\{\s*+"[^"\n]*+"\s*+:')
_LIKE_A_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)[\s\u200b-\u200f\ufeff]*[=+\-@＝＋－＠]|[\t\r]")
_OUTPUT_SUFFIXES = (".jsonl", ".ndjson", *TABLE_SUFFIXES)


class NoHeaderError(PlaygroundError):
    """Raised when a table has none of the wanted columns. `start` is its first line, for a message."""

    start = ""


class Record(NamedTuple):
    """One row of a table, one JSON value or one line of text."""

    place: str  # such as "line 3", for a message
    value: Any  # a dict, by the columns' names as they are written, unless it is a line or a bare JSON value
    is_row: bool = False  # of a table, whose cells are all text

    @property
    def named(self) -> dict[str, Any]:
        """The record's fields, by their names in lower case."""
        return by_name(self.value) if isinstance(self.value, dict) else {}


def records_in(
    text: str, file_name: str, wanted: Collection[str], is_named: bool = False, anywhere: Collection[str] = ()
) -> Iterator[Record] | None:
    """A file's records, or None for plain text. A table's header is the first line with one of the `wanted` names.

    A header below another full row is refused, unless `is_named` says that the user chose the column. A file with
    neither a table's suffix nor tabs counts as a table only if its header has a name in `anywhere`.
    """
    suffix, header = PureWindowsPath(file_name).suffix.lower(), text[:1000].partition("\n")[0]
    if suffix in JSON_SUFFIXES or JSON_START.match(text):
        return _json_records(text, file_name, wanted)
    # A spreadsheet saves its table with tabs as .txt.
    is_table = suffix in TABLE_SUFFIXES or (
        "\t" in header and any(name in wanted for name in header.lower().split("\t"))
    )
    table = read_table(text, file_name, wanted if is_table else anywhere) if is_table or anywhere else None
    if not (table or is_table):
        return None
    if not table or not (table.is_sure or is_named):
        error = NoHeaderError(f"{file_name} has no column called {' or '.join(wanted)}; put that name above it.")
        error.start = brief(header, 100)
        raise error
    if twice := next((name for name in wanted if table.names.count(name) > 1), None):
        raise PlaygroundError(f"{file_name} has two columns called {twice}; rename one.")
    titles = list(_distinct(table.titles))
    return (Record(f"line {line}", dict(zip(titles, cells, strict=True)), True) for line, cells in table.rows)


def lines_in(text: str) -> Iterator[Record]:
    """The lines of a text that are not blank, without the spaces at their ends."""
    lines = enumerate(map(str.rstrip, text.split("\n")), 1)
    return (Record(f"line {number}", line) for number, line in lines if line)


def _distinct(titles: Iterable[str]) -> Iterator[str]:
    """A table's column names, with a repeated one numbered as pandas does, so that no column is lost."""
    seen, repeats = set[str](), Counter[str]()
    for title in titles:
        name = title
        while name.lower() in seen:
            repeats[title] += 1
            name = f"{title}.{repeats[title]}"
        seen.add(name.lower())
        yield name


def _json_records(text: str, file_name: str, wanted: Collection[str]) -> Iterator[Record]:
    """The records of a JSON or JSONL file, unwrapping a list inside an object such as `{"data": […]}`."""
    values = read_json_records(text, file_name)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0], dict) and by_name(first[0]).keys().isdisjoint(wanted):
        lists = [value for value in first[0].values() if isinstance(value, list)]
        first = lists[0] if len(lists) == 1 else first
    return (Record(f"record {number:,}", value) for number, value in enumerate(chain(first, values), 1))


class Column(NamedTuple):
    """A file's records, each as a dict, and the name of the column that holds their texts."""

    file_name: str
    name: str  # in lower case
    records: list[Record]

    @classmethod
    def read(
        cls, text: str, file_name: str, column: str | None, usual: Sequence[str], say: Callable[[str], None]
    ) -> "Column":
        """Parse a file's text into records, and pick the text column: `column`, or else the first of the `usual`.

        Plain text gives a record for each line.
        """
        wanted = usual if column is None else [column.strip().lower()]
        # In a list of texts, a later line that happens to be "prompt" must not pass for a header.
        may_be_table = column is not None or wanted[0] in re.findall(r"\w+", text[:1000].partition("\n")[0].lower())
        try:
            found = records_in(text, file_name, wanted, column is not None, wanted[:1] if may_be_table else ())
        except NoHeaderError as error:
            raise PlaygroundError(
                f"{file_name} has no column called {wanted[0]}, and begins with {error.start}; "
                "name the column with --column."
            ) from None
        if found is None and column is not None:
            raise PlaygroundError(f"{file_name} is plain text and has no columns; leave out --column, or call it .csv.")
        records = [
            record if isinstance(record.value, dict) else record._replace(value={wanted[0]: record.value})
            for record in (lines_in(text) if found is None else found)
        ]
        if not records:
            raise PlaygroundError(f"{file_name} holds no {usual[0]}s; put one on each line.")
        if (name := next((name for name in wanted if name in records[0].named), None)) is None:
            raise PlaygroundError(
                f"The records of {file_name} have {brief(list(records[0].value), 150)} and no {wanted[0]}; "
                "name the field with --column."
            )
        if any("\xa0" in str(record.named.get(name)) for record in records):
            say(f"{file_name} has non-breaking spaces, which a model reads as other tokens than plain ones.")
        return cls(file_name, name, records)

    def texts(self, name: str | None = None, keeps_spaces: bool = False) -> list[Any]:
        """Each record's text, or list of chat messages, in the text column or in `name`. An empty one is refused."""
        return [self._text(record, (name or self.name).strip().lower(), keeps_spaces) for record in self.records]

    def where(self, record: Record) -> str:
        return f"{self.file_name}, {record.place}"

    def _text(self, record: Record, name: str, keeps_spaces: bool) -> Any:
        value = record.named.get(name)
        if record.is_row and value and name == "messages":
            value = json_cell(value, self.where(record))
        if isinstance(value, list) and value and all(isinstance(message, dict) for message in value):
            return value
        if not (isinstance(value, str) and value.strip()):
            found = "" if value is None or isinstance(value, str) else f", but {brief(value)}"
            raise PlaygroundError(
                f"{self.where(record)} has no text under {name}{found}; add it, or remove the record."
            )
        return value.strip(" \t\xa0") if record.is_row and not keeps_spaces else value


def json_cell(cell: str, where: str) -> Any:
    """The value of a table's cell that holds JSON."""
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        raise PlaygroundError(
            f"{where} has {brief(cell)} where JSON is expected; write it with double quotes."
        ) from None


def beside(records: Iterable[Record], names: Iterable[str]) -> dict[str, str]:
    """For each new column name, one that the records do not use yet: a taken name gets `model_` in front."""
    taken, free = {name for record in records for name in record.named}, {}
    for name in names:
        free[name] = name
        while free[name] in taken:
            free[name] = f"model_{free[name]}"
    return free


def check_output(path: Path, *inputs: Path) -> None:
    """Refuse an output path whose suffix names no supported format, or that would overwrite one of the inputs."""
    if path.suffix.lower() not in _OUTPUT_SUFFIXES or path.is_dir():
        raise PlaygroundError(f"--out must be a file that ends in .jsonl, .csv or .tsv, not {path}.")
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise PlaygroundError(f"--out would write over the input, {path}; choose another name.")


def encoded(rows: Sequence[Mapping[str, Any]], path: Path) -> bytes:
    """The rows as the bytes of a CSV, TSV or JSON Lines file, according to the suffix of `path`."""
    if (suffix := path.suffix.lower()) in TABLE_SUFFIXES:
        text = to_csv(list(dict.fromkeys(chain.from_iterable(rows))), rows, "\t" if suffix == ".tsv" else ",")
    else:
        text = "".join(to_json(row) + "\n" for row in rows)
    return text.encode(errors="backslashreplace")  # half a character, from JSON, is written as its escape again


def to_json(value: Any) -> str:
    """One line of strict JSON, in which NaN and the infinities are null."""
    text = json.dumps(_finite(value), ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)  # some readers split lines there


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], delimiter: str = ",") -> str:
    """The rows as CSV for spreadsheets: with a byte order mark, and with cells that look like formulas escaped."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return f"'{value}" if _LIKE_A_FORMULA.match(value) else value
        if isinstance(value, list | dict):
            return to_json(value)
        return "" if value != value or value in (math.inf, -math.inf) else value

    text = io.StringIO()
    # In quotes, a text cannot start a new cell in a spreadsheet that splits at semicolons too.
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(text, delimiter=delimiter).writerow(map(cell, columns))
    writer.writerows([cell(row.get(name, "")) for name in columns] for row in rows)
    return "\ufeff" + text.getvalue()
