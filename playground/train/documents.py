"""Extract training documents from CSV, TSV and JSON records, including chat and instruction data sets."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError, brief
from playground.files import JSON_SUFFIXES, TABLE_SUFFIXES, by_name, read_json_records, read_table, spaced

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
_JSON_START = re.compile(r'\s*+(\[\s*+)?\{\s*+"[^"\n]*+"\s*+:')


def documents_in(text: str, file: Path, columns: Sequence[str], say: Callable[[str], None]) -> Iterator[str] | None:
    """The texts of a file's records, or None for plain text. `columns` names the fields that hold them."""
    suffix, columns = file.suffix.lower(), [name.strip().lower() for name in columns]
    wanted = frozenset(columns) or _USUAL_NAMES
    if suffix in _MARKUP_SUFFIXES or _MARKUP_START.match(text):
        raise PlaygroundError(f"{file} is markup, which the model would learn too; save it as plain text, or {_RAW}.")
    if suffix in JSON_SUFFIXES or _JSON_START.match(text):
        return _texts(_json_records(text, file, wanted), file, columns, say)
    header = text[:1000].partition("\n")[0]
    # A spreadsheet saves its table with tabs as .txt.
    is_tabbed = "\t" in header and not wanted.isdisjoint(header.lower().split("\t"))
    if suffix not in TABLE_SUFFIXES and not is_tabbed:
        return None
    if not (table := read_table(text, str(file), wanted)) or not (table.is_sure or columns):
        raise PlaygroundError(
            f"{file} has no column called {' or '.join(columns) or 'text'}, and begins with {brief(header, 100)}; "
            f"name the texts' column with --column, or {_RAW}."
        )
    if twice := next((name for name in wanted if table.names.count(name) > 1), None):
        raise PlaygroundError(f"{file} has two columns called {twice}; rename one.")
    return _texts((_table_record(table.names, cells) for _, cells in table.rows), file, columns, say)


def _table_record(names: list[str], cells: list[str]) -> dict[str, str]:
    """A table row as a dict, with spaces stripped from its cells, except from a continuation's."""
    pairs = zip(names, cells, strict=True)
    return {name: cell if ("prompt", name) in _CONTINUATIONS else cell.strip(" ") for name, cell in pairs}


def _json_records(text: str, file: Path, wanted: frozenset[str]) -> Iterator[Any]:
    """The records of a JSON or JSONL file, unwrapping a list inside an object such as `{"data": […]}`."""
    records = read_json_records(text, str(file))
    first = list(islice(records, 2))
    if len(first) == 1 and isinstance(first[0], dict) and wanted.isdisjoint(by_name(first[0])):
        lists = [value for value in first[0].values() if isinstance(value, list)]
        first = lists[0] if len(lists) == 1 else first
    return chain(first, records)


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
    if name in _CHATS and isinstance(value, str) and _JSON_START.match(value):  # a table's cell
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
