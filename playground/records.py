"""Records from CSV, TSV, JSON and JSON Lines, as people save them."""

import csv
import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple

from playground.errors import PlaygroundError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\x1f,;\t|"  # the first occurs in no file, and so reads a table of one column
_MOST_TITLE_LINES = 50
_LINE = re.compile(r".*\n|.+")
_SPACE = re.compile(r"\s*")


class Table(NamedTuple):
    names: list[str]  # in lower case; a column without one has ""
    rows: Iterator[tuple[int, list[str]]]  # each with its line, and with a cell for each name
    is_sure: bool  # false if a line above is as full as the header, which may then be a row under another


def read_table(text: str, file_name: str, wanted: Collection[str]) -> Table | None:
    """The table whose header has one of the `wanted` names, or None. Titles may stand above the header."""
    for number, line in enumerate(islice(_LINE.finditer(text), _MOST_TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            names = [cell.strip().strip(' "').lower() for cell in line[0].split(delimiter)]
            if any(name in wanted for name in names):
                while not names[-1]:
                    names.pop()
                lines = (found[0] for found in _LINE.finditer(text, line.end()))
                marks = f"[{_DELIMITERS if len(names) == 1 else delimiter}]"
                titles = (re.split(marks, title) for title in text[: line.start()].split("\n"))
                is_sure = all(sum(bool(cell.strip()) for cell in cells) < max(2, len(names)) for cells in titles)
                return Table(names, _rows(lines, delimiter, names, number, file_name), is_sure)
    return None


def _rows(
    lines: Iterator[str], delimiter: str, names: list[str], header_line: int, file_name: str
) -> Iterator[tuple[int, list[str]]]:
    """Without empty rows and repeats of the header."""
    csv.field_size_limit(2**31 - 1)  # the text is in memory already, so the limit would guard nothing
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    try:
        for row in reader:
            line, cells = header_line + reader.line_num, row[: len(names)] + [""] * (len(names) - len(row))
            if any(map(str.strip, row[len(names) :])):
                raise PlaygroundError(
                    f"{file_name} has more cells in line {line} than its header; put its text in quotes."
                )
            if any(map(str.strip, cells)) and [cell.strip().lower() for cell in cells] != names:
                yield line, cells
    except csv.Error as error:
        raise PlaygroundError(
            f"{file_name} has a bad cell in line {header_line + reader.line_num} ({error}); check its quotes."
        ) from None


def read_json_records(text: str, file_name: str) -> Iterator[Any]:
    """Each of the values that follow each other, on one line or several. A list that stands alone gives its items."""
    decoder, start = json.JSONDecoder(), _after_space(text, 0)
    is_first = True
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line, cause = text.count("\n", 0, start) + 1, getattr(error, "msg", "it is too deep or too long")
            raise PlaygroundError(
                f"{file_name} is not valid JSON in line {getattr(error, 'lineno', line)} ({cause}); repair it."
            ) from None
        start = _after_space(text, end)
        yield from value if is_first and start == len(text) and isinstance(value, list) else [value]
        is_first = False


def by_name(record: dict[str, Any]) -> dict[str, Any]:
    """A JSON record with its names as a table has them."""
    return {name.strip().lower(): value for name, value in record.items()}


def spaced(prompt: str, reference: str) -> str:
    """The reference, with the space between two words that cells seldom keep. Scripts without spaces get none."""
    needs_one = re.search(r"[!-~\u00c0-\u04ff’”]\Z", prompt) and re.match(r"[0-9A-Za-z\u00c0-\u04ff‘“]", reference)
    opens_a_quote = re.search(r"""\s["'(\[]\Z""", prompt)
    return f" {reference}" if needs_one and not opens_a_quote else reference


def _after_space(text: str, start: int) -> int:
    found = _SPACE.match(text, start)
    return found.end() if found else start
