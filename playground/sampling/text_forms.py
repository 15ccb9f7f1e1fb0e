"""Parse and format sampling parameters' values as people type them, on the command line and on the page.

A value is a list of entries: the lines of a text box, or the repeats of a flag.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from playground.errors import PlaygroundError, brief
from playground.sampling.settings import DEFAULTS, HIDDEN, KNOBS, Settings

_SCHEDULE_STEP = re.compile(r"\s*(\S+?)\s*(?:until|:)\s*(\S+)\s*")
_NOT_JSON = object()


def from_entries(name: str, entries: Sequence[str]) -> Any:
    """Parse a sampling parameter's typed lines or repeated flags into a value, which is not yet validated."""
    form = KNOBS[name].form
    if form == "text":
        return "\n".join(entries)
    entries = [entry for entry in entries if entry]
    if form == "patterns":  # as typed: they have escapes of their own, and [1] is no list
        return entries
    if form in ("strings", "phrases"):
        return [item for entry in entries for item in _strings(name, entry)]
    entries = [entry for entry in entries if entry.strip()]
    if form == "biases":
        return {token: bias for entry in entries for token, bias in _biases(entry).items()}
    text = ",".join(entries)
    if isinstance(parsed := _json(text), list):
        return parsed
    if form == "schedule":
        return [_schedule_step(name, part) for part in text.split(",") if part.strip()]
    if form == "order":
        return [_number(part) for part in text.replace(",", " ").split()]
    return _number(text.strip()) if text else None


def to_entries(name: str, value: Any) -> list[str]:
    """Format a sampling parameter's value as typed lines; the inverse of `from_entries`."""
    form = KNOBS[name].form
    if form == "text":
        return [HIDDEN if value and KNOBS[name].secret else value]
    if form == "patterns":
        return [pattern.replace("\\\n", "\n").replace("\n", "\\n") for pattern in value]
    if form in ("strings", "phrases"):
        return [_entry(item) for item in value]
    if form == "biases":
        return [f"{json.dumps(token, ensure_ascii=False)}: {bias}" for token, bias in value.items()]
    if form == "schedule":
        return [", ".join(f"{level} until {bound}" for level, bound in value)] if value else []
    if form == "order":
        return [", ".join(value)]
    return [] if value is None else [str(value)]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def to_flags(settings: Settings) -> list[str]:
    """Command-line arguments for these settings."""
    arguments = []
    for name, value in settings.changed().items():
        entries = (to_entries(name, value) or [""]) if KNOBS[name].form else [] if value is True else [str(value)]
        for entry in entries:
            arguments += [f"{flag(name)}={entry}"] if entry.startswith("-") else [flag(name), entry]
        arguments += [] if entries else [flag(name)]
    return arguments


def panel_values(settings: Settings) -> dict[str, Any]:
    """Each sampling parameter's value as its Gradio control holds it: a number, a boolean or typed text."""
    return {name: "\n".join(to_entries(name, value)) if KNOBS[name].form else value for name, value in settings}


def describe_default(name: str) -> str:
    """A few words for help texts: the value at which a sampling parameter does nothing, or else its default."""
    default = DEFAULTS[name]
    if isinstance(default, bool):
        return f"{'On' if default else 'Off'} by default."
    if not isinstance(default, int | float):
        return "Off when empty." if KNOBS[name].off else ""
    return f"{'Off at' if KNOBS[name].off else 'Default'} {default:g}."


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _number(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _string(entry: str) -> str:
    quoted = _json(entry)
    return quoted if isinstance(quoted, str) else entry.replace("\\n", "\n").replace("\\t", "\t")


def _strings(name: str, entry: str) -> list[Any]:
    listed = _json(entry)
    if isinstance(listed, list) and listed:
        if any(isinstance(item, str | list) for item in listed):
            return listed
        if name != "stop":  # token ids; as a stop string, "[1]" can only be text
            return [listed] if KNOBS[name].form == "phrases" else listed
    return [_string(entry)]


def _entry(item: str | int | Sequence[int]) -> str:
    if not isinstance(item, str):
        return json.dumps([item] if isinstance(item, int) else list(item))
    plain = item.replace("\n", "\\n").replace("\t", "\\t")
    is_clear = plain.isprintable() and plain == plain.strip() and _json(plain) is _NOT_JSON
    return plain if is_clear and _string(plain) == item else json.dumps(item, ensure_ascii=False)


def _biases(entry: str) -> dict[str, Any]:
    if isinstance(mapping := _json(entry), dict):
        return mapping
    pair = re.fullmatch(r"(.+)[:=]\s*([^\s:=]+)\s*", entry, re.DOTALL)
    if not pair:
        raise PlaygroundError(f'logit_bias needs entries like " the": -5 or 262: -5, not {brief(entry)}.')
    return {_string(pair[1]): _number(pair[2])}


def _schedule_step(name: str, text: str) -> tuple[Any, Any]:
    step = _SCHEDULE_STEP.fullmatch(text)
    if not step:
        raise PlaygroundError(f"{name} is written like '{KNOBS[name].example}', not {brief(text.strip())}.")
    return _number(step[1]), _number(step[2])
