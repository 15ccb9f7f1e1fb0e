"""Read a study's prompts, and any human reference continuations, from text, CSV or JSONL, or cut them from a book."""

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from playground.errors import PlaygroundError, brief
from playground.files import (
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    Table,
    by_name,
    decode_text,
    read_json_records,
    read_table,
    spaced,
)

_PROMPT_NAMES = ("prompt", "prompts")
_REFERENCE_NAMES = ("reference", "references", "continuation", "continuations", "human")
_PROMPT_WORDS, _LEAST_REFERENCE_WORDS = 20, 60


class Prompts(NamedTuple):
    prompts: list[str]
    references: list[str] | None
    notices: list[str]


def read_prompts(data: bytes, file_name: str) -> Prompts:
    notices: list[str] = []
    text, suffix = decode_text(data, file_name, say=notices.append), PureWindowsPath(file_name).suffix.lower()
    if suffix in JSON_SUFFIXES:
        pairs = [_pair(record, file_name) for record in read_json_records(text, file_name)]
    elif table := read_table(text, file_name, _PROMPT_NAMES):
        pairs = list(_from_table(table, file_name, notices))
    elif suffix in TABLE_SUFFIXES:
        raise PlaygroundError(f"{file_name} has no column called prompt; put that word above the prompts.")
    else:
        pairs = [(line.rstrip(), "") for line in text.split("\n") if line.strip()]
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


def cut_passages(data: bytes, file_name: str, count: int) -> Prompts:
    """Cut `count` prompts from a book's long paragraphs: the first 20 words, with the rest as the reference."""
    notices: list[str] = []
    text = decode_text(data, file_name, say=notices.append).strip()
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


def _from_table(table: Table, file_name: str, notices: list[str]) -> Iterator[tuple[str, str]]:
    names = table.names
    indices = [[index for index, name in enumerate(names) if name in own] for own in (_PROMPT_NAMES, _REFERENCE_NAMES)]
    if any(len(own) > 1 for own in indices):
        raise PlaygroundError(f"{file_name} has two columns of prompts or of references; keep one of each.")
    if unused := [name for name in names if name and name not in _PROMPT_NAMES + _REFERENCE_NAMES]:
        notices.append(f"Of {file_name}, only the columns prompt and reference are used, and not {brief(unused)}.")
    for line, row in table.rows:
        prompt, reference = (row[own[0]] if own else "" for own in indices)
        if prompt.strip():
            yield prompt.strip(" \t\xa0"), re.sub(r"\A +", " ", reference.rstrip(" \t\xa0"))
        elif reference.strip():
            raise PlaygroundError(f"{file_name} has no prompt in line {line}; add it, or remove the line.")


def _pair(entry: Any, file_name: str) -> tuple[str, str]:
    fields = by_name(entry) if isinstance(entry, dict) else {"prompt": entry}
    prompt = next((fields[name] for name in _PROMPT_NAMES if name in fields), None)
    reference = next((fields[name] for name in _REFERENCE_NAMES if name in fields), None) or ""
    if not isinstance(prompt, str) or not isinstance(reference, str):
        raise PlaygroundError(f'{file_name} has {brief(entry)}; write each as {{"prompt": "…", "reference": "…"}}.')
    return prompt, reference
