"""Read text, tables, JSON and YAML as people save them, in any encoding, and write files atomically."""

import codecs
import csv
import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from playground.errors import PlaygroundError, brief

_PACKAGE = Path(__file__).parent
# A wheel carries the assets inside the package; a checkout has them beside it.
ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.with_name("assets")
_USUAL_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_OTHER_SCRIPTS = ("cp1251", "cp1253", "gb18030", "big5hkscs", "cp932", "cp949")
_UTF16_SIGN = re.compile(rb"[\x00-\x08\x0e-\x1f]")  # control bytes, in what may also be valid UTF-8
_SURE = 0.3  # chardet is up to 0.27 sure that a short French or Italian text is Cyrillic
_LIKELY, _FAR_LIKELIER = 0.1, 1.5  # no Western text of 1,000 reached both, and nine misread ones in ten did
_SAMPLE = 100_000  # bytes
_DEEPEST_YAML, _MOST_YAML_VALUES, _LONGEST_YAML_INTEGER = 20, 10_000, 100
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\x1f,;\t|"  # the first occurs in no file, and so reads a table of one column
_MOST_TITLE_LINES = 50
_LINE = re.compile(r".*\n|.+")
_SPACE = re.compile(r"\s*")


class DoubtfulEncodingError(PlaygroundError):
    """Raised when a file decodes in the default legacy encoding, `usual`, but looks more like another."""

    usual = ""


def read_bytes(path: Path, count: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise PlaygroundError(f"{path} cannot be read ({error.strerror}); check the path.") from None


def read_limited(path: Path, most: int) -> bytes:
    if path.is_file() and path.stat().st_size > most:
        raise PlaygroundError(
            f"{path} is larger than {most // 10**6} MB, the limit for such a file; check that it is the right one."
        )
    return read_bytes(path)


def read_text(path: Path, encoding: str | None = None, say: Callable[[str], None] = lambda _: None) -> str:
    return decode_text(read_bytes(path), path, encoding, say)


def decode_text(
    data: bytes, name: object, encoding: str | None = None, say: Callable[[str], None] = lambda _: None
) -> str:
    """Decode a text file's bytes, normalising line ends to LF and dropping any byte order mark."""
    text = decode_bytes(data, name, encoding, say)
    if "\0" in text:
        raise PlaygroundError(f"{name} holds NUL bytes, so it is not plain text; save it as UTF-8 text.")
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


def decode_bytes(
    data: bytes, name: object, encoding: str | None = None, say: Callable[[str], None] = lambda _: None
) -> str:
    """Decode bytes, keeping line ends, in a detected encoding unless one is given. `say` gets a notice of a guess."""
    chosen = encoding or _likeliest_encoding(data)
    try:
        text = data.decode(chosen)
    except LookupError:
        raise PlaygroundError(f"There is no text encoding {chosen!r}; try a name such as gbk or cp1251.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise PlaygroundError(
            f"{name} is not {chosen.upper()} text (see line {line}); save it as UTF-8, or name its encoding."
        ) from None
    if not (encoding or chosen.startswith("utf") or data.isascii()):
        if chosen.startswith("cp125") and (rival := _rival_encoding(data[:_SAMPLE], chosen)):
            doubt = DoubtfulEncodingError(
                f"{name} is not UTF-8, and its encoding may be {rival}; save it as UTF-8, or name its encoding."
            )
            doubt.usual = chosen
            raise doubt
        say(f"{name} is not UTF-8, so it was read as {chosen.replace('cp125', 'Windows-125')}.")
    return text


def _likeliest_encoding(data: bytes) -> str:
    if not data.startswith(codecs.BOM_UTF8) and not _UTF16_SIGN.search(data):
        with suppress(UnicodeError):
            data.decode()
            return "utf-8"
    import chardet  # here, so that start-up does not pay for it

    # Twice over, as chardet takes an accent in the very last byte for UTF-8 that was cut short.
    guesses = chardet.detect_all(
        data * 2,
        ignore_threshold=True,
        max_bytes=2 * len(data) + 1,
        include_encodings=_USUAL_ENCODINGS + _OTHER_SCRIPTS,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    fitting = (guess for guess in guesses if guess["encoding"] not in _OTHER_SCRIPTS or guess["confidence"] > _SURE)
    return next((guess["encoding"] for guess in fitting), None) or "utf-8"


def _rival_encoding(data: bytes, chosen: str) -> str | None:
    """An encoding that fits the bytes far better than `chosen`, or None. The guess suits a warning, not decoding."""
    import chardet

    guesses = chardet.detect_all(data * 2, ignore_threshold=True, compat_names=False)
    text = data.decode(chosen)
    alike = (guess for guess in guesses if data.decode(guess["encoding"] or "ascii", "replace") == text)
    least = max(_LIKELY, _FAR_LIKELIER * next((guess["confidence"] for guess in alike), 0))
    return guesses[0]["encoding"] if guesses[0]["confidence"] > least else None


def write_whole(path: Path, data: bytes) -> None:
    """Write a file atomically, so that a crash leaves either the old content or all of the new."""
    part = path.with_name(path.name + ".part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with part.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    except OSError as error:
        raise PlaygroundError(
            f"{path} cannot be written ({error.strerror}); free some space or choose another place."
        ) from None
    finally:
        with suppress(OSError):
            part.unlink()


def short_hash(data: bytes | memoryview) -> str:
    """The first 16 hexadecimal digits of the data's SHA-256. Saved runs hold such hashes, so they may never change."""
    return hashlib.sha256(data).hexdigest()[:16]


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise PlaygroundError(f"{path} is not valid JSON ({error}); repair it or fetch it again.") from None
    if not isinstance(content, dict):
        raise PlaygroundError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content


class _SmallYaml(yaml.CSafeLoader):
    """A safe YAML loader that refuses long integers: `1:1:1:…` is one in base 60, and would take minutes."""

    def construct_short_integer(self, node: yaml.ScalarNode) -> int:
        if len(node.value) > _LONGEST_YAML_INTEGER:
            raise yaml.YAMLError(f"the number in line {node.start_mark.line + 1} is too long")
        return self.construct_yaml_int(node)


_SmallYaml.add_constructor("tag:yaml.org,2002:int", _SmallYaml.construct_short_integer)


def _check_yaml_size(text: str) -> None:
    """Refuse YAML that is too deep or too large, or has aliases, before libyaml spends quadratic time on it."""
    if text.count("%TAG") > _DEEPEST_YAML:  # it compares each with all before it
        raise yaml.YAMLError("it declares too many tags")
    depth = 0
    for count, event in enumerate(yaml.parse(text, _SmallYaml)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):  # a few lines could stand for gigabytes, and no file of ours needs them
            raise yaml.YAMLError("it uses aliases")
        if depth > _DEEPEST_YAML:
            raise yaml.YAMLError(f"it nests more than {_DEEPEST_YAML} deep")
        if count > _MOST_YAML_VALUES:
            raise yaml.YAMLError(f"it has more than {_MOST_YAML_VALUES:,} values")


def parse_yaml_object(text: str, name: object) -> dict[str, Any]:
    try:
        _check_yaml_size(text)
        content = yaml.load(text, _SmallYaml)
    except Exception as error:  # a value that does not suit its tag, as in `!!bool x`, raises any kind
        cause = str(error)[:200] if isinstance(error, yaml.YAMLError) else f"a value is bad: {brief(error, 100)}"
        raise PlaygroundError(f"{name} is not plain YAML ({cause}); repair it.") from None
    if not isinstance(content, dict):
        raise PlaygroundError(f"{name} must hold names with values, as in 'top_p: 0.9'.")
    return content


class Table(NamedTuple):
    names: list[str]  # in lower case; a column without one has ""
    rows: Iterator[tuple[int, list[str]]]  # each with its line, and with a cell for each name
    is_sure: bool  # false if a line above is as full as the header, which may then be a row under another
    titles: list[str]  # the names as they are written


def read_table(text: str, file_name: str, wanted: Collection[str]) -> Table | None:
    """Parse CSV or TSV whose header has one of the `wanted` names, or return None. Title lines may precede it."""
    for number, line in enumerate(islice(_LINE.finditer(text), _MOST_TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            written = _header_cells(line[0], delimiter)
            names = [name.lower() for name in written]
            if any(name in wanted for name in names):
                while not names[-1]:
                    names.pop()
                lines = (found[0] for found in _LINE.finditer(text, line.end()))
                marks = f"[{_DELIMITERS if len(names) == 1 else delimiter}]"
                titles = (re.split(marks, title) for title in text[: line.start()].split("\n"))
                is_sure = all(sum(bool(cell.strip()) for cell in cells) < max(2, len(names)) for cells in titles)
                return Table(names, _rows(lines, delimiter, names, number, file_name), is_sure, written[: len(names)])
    return None


def _header_cells(line: str, delimiter: str) -> list[str]:
    cells = line.split(delimiter)
    if '"' in line:  # a name in quotes may hold the delimiter
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    return [cell.strip().strip(' "') for cell in cells]


def _rows(
    lines: Iterator[str], delimiter: str, names: list[str], header_line: int, file_name: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield each data row with its line number, padded to the header, skipping empty rows and repeated headers."""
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
    """Yield the records of JSON Lines, of concatenated JSON values, or of a single JSON array."""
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
    """A JSON record with its keys stripped and in lower case, like a table's column names."""
    return {name.strip().lower(): value for name, value in record.items()}


def spaced(prompt: str, reference: str) -> str:
    """The continuation `reference`, with a leading space if one is needed after `prompt`, as table cells lose it."""
    needs_one = re.search(r"[!-~\u00c0-\u04ff’”]\Z", prompt) and re.match(r"[0-9A-Za-z\u00c0-\u04ff‘“]", reference)
    opens_a_quote = re.search(r"""\s["'(\[]\Z""", prompt)
    return f" {reference}" if needs_one and not opens_a_quote else reference


def _after_space(text: str, start: int) -> int:
    found = _SPACE.match(text, start)
    return found.end() if found else start
