"""Read a study's prompts, and any human reference continuations, from text, CSV or JSONL, or cut them from a book."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from playground.errors import PlaygroundError, brief
from playground.files import by_name, decode_text, spaced
from playground.records import Column, NoHeaderError, Record, lines_in, records_in

_PROMPT_NAMES = ("prompt", "prompts")
_REFERENCE_NAMES = ("reference", "references", "continuation", "continuations", "human")
_PROMPT_WORDS, _LEAST_REFERENCE_WORDS = 20, 60


class Prompts(NamedTuple):
    prompts: list[Any]  # texts, or lists of chat messages
    references: list[str] | None
    notices: list[str]


def read_prompts(data: bytes, file_name: str, encoding: str | None = None) -> Prompts:
    notices: list[str] = []
    text = decode_text(data, file_name, encoding, notices.append)
    try:
        records = records_in(text, file_name, _PROMPT_NAMES, is_named=True, anywhere=_PROMPT_NAMES)
    except NoHeaderError:
        raise PlaygroundError(f"{file_name} has no column called prompt; put that word above the prompts.") from None
    pairs = list(_pairs(lines_in(text) if records is None else records, file_name, notices))
    if not pairs:
        raise PlaygroundError(f"{file_name} holds no prompts; put one on each line.")
    if any("\xa0" in prompt + reference for prompt, reference in pairs):
        notices.append(f"{file_name} has non-breaking spaces, which a model reads as other tokens than plain ones.")
    lacking = [prompt for prompt, reference in pairs if not reference.strip()]
    if 0 < len(lacking) < len(pairs):
        raise PlaygroundError(f"{file_name} has no reference for {brief(lacking[0])}; give all prompts one, or none.")
    references = None if lacking else [spaced(prompt, reference) for prompt, reference in pairs]
    if references is not None and references != [reference for _, reference in pairs]:
        notices.append("A space was put between prompts and their references, where they had none.")
    return Prompts([prompt for prompt, _ in pairs], references, notices)


def prompts_of(column: Column) -> Prompts:
    """A study's prompts from a file's chosen column, with the human reference continuations if a column has them."""
    prompts, fields = column.texts(), column.records[0].named
    if not (name := next((name for name in _REFERENCE_NAMES if name in fields and name != column.name), None)):
        return Prompts(prompts, None, [])
    pairs = zip(prompts, column.texts(name, keeps_spaces=True), strict=True)
    return Prompts(prompts, [spaced(one, rest) if isinstance(one, str) else rest for one, rest in pairs], [])


def cut_passages(data: bytes, file_name: str, count: int, encoding: str | None = None) -> Prompts:
    """Cut `count` prompts from a book's long paragraphs: the first 20 words, with the rest as the reference."""
    notices: list[str] = []
    text = decode_text(data, file_name, encoding, notices.append).strip()
    paragraphs = (
        paragraph.split() for paragraph in re.split(r"\n\s*\n" if re.search(r"\n\s*\n", text) else "\n", text)
    )
    long = [words for words in paragraphs if len(words) >= _PROMPT_WORDS + _LEAST_REFERENCE_WORDS]
    if not 0 < count <= len(long):
        least = _PROMPT_WORDS + _LEAST_REFERENCE_WORDS
        raise PlaygroundError(
            f"{file_name} has {len(long)} paragraphs of {least} words or more; ask for 1 to that many."
        )
    chosen = [long[index * len(long) // count] for index in range(count)]
    prompts = [" ".join(words[:_PROMPT_WORDS]) for words in chosen]
    return Prompts(prompts, [" " + " ".join(words[_PROMPT_WORDS:]) for words in chosen], notices)


def _pairs(records: Iterable[Record], file_name: str, notices: list[str]) -> Iterator[tuple[str, str]]:
    for number, record in enumerate(records):
        if not record.is_row:
            yield _pair(record.value, file_name)
            continue
        row = record.named
        cells = [
            [row[name] for name in row if name.partition(".")[0] in own] for own in (_PROMPT_NAMES, _REFERENCE_NAMES)
        ]
        if any(len(own) > 1 for own in cells):
            raise PlaygroundError(f"{file_name} has two columns of prompts or of references; keep one of each.")
        if not number and (unused := [name for name in row if name and name not in _PROMPT_NAMES + _REFERENCE_NAMES]):
            notices.append(f"Of {file_name}, only the columns prompt and reference are used, and not {brief(unused)}.")
        prompt, reference = map("".join, cells)
        if prompt.strip():
            yield prompt.strip(" \t\xa0"), re.sub(r"\A +", " ", reference.rstrip(" \t\xa0"))
        elif reference.strip():
            raise PlaygroundError(f"{file_name} has no prompt in {record.place}; add it, or remove the line.")


def _pair(entry: Any, file_name: str) -> tuple[str, str]:
    fields = by_name(entry) if isinstance(entry, dict) else {"prompt": entry}
    prompt = next((fields[name] for name in _PROMPT_NAMES if name in fields), None)
    reference = next((fields[name] for name in _REFERENCE_NAMES if name in fields), None) or ""
    if not isinstance(prompt, str) or not isinstance(reference, str):
        raise PlaygroundError(
            f'{file_name} has {brief(entry)}; write each as {{"prompt": "…", "reference": "…"}}, '
            "or on the command line name the field with --column."
        )
    return prompt, reference
