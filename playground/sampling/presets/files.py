"""Read and write preset files: ours, and those of KoboldAI, NovelAI, SillyTavern and text-generation-webui."""

import json
import re
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from playground.errors import PlaygroundError
from playground.files import decode_text, parse_yaml_object
from playground.sampling.presets.foreign import translate
from playground.sampling.settings import Settings

FORMAT = "lm-playground-preset"
VERSION = 1
LARGEST_FILE = 2**20
_MOST_PRESETS = 1000
_ASSIGNMENT = re.compile(r"(\w+)[ \t]*=(.*)")


@dataclass(frozen=True)
class Preset:
    """Named settings from a file, with a line for each of its settings that could not be imported."""

    name: str
    settings: Settings
    not_carried: tuple[str, ...] = ()
    stated: tuple[str, ...] = ()  # the knobs that its file names, even at their defaults


def write_preset(name: str, settings: Settings) -> str:
    """A preset file's JSON, without secrets. `max_new_tokens` is always written, or loading would keep the page's."""
    knobs = settings.but(**dict.fromkeys(settings.secrets)).changed() | {"max_new_tokens": settings.max_new_tokens}
    return json.dumps({"format": FORMAT, "version": VERSION, "name": name, "knobs": knobs}, indent=2) + "\n"


def read_presets(data: bytes, file_name: str) -> list[Preset]:
    if len(data) > LARGEST_FILE:
        raise PlaygroundError(f"{file_name} is larger than 1 MB, which no preset is; check that it is the right file.")
    content = _parse(decode_text(data, file_name), file_name)
    entries = content if isinstance(content, list) else [content]
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise PlaygroundError(f"{file_name} holds no presets; choose a .json, .presets, .yaml or .txt preset file.")
    if len(entries) > _MOST_PRESETS:
        raise PlaygroundError(f"{file_name} holds more than {_MOST_PRESETS:,} presets; split it.")
    return [_preset(entry, file_name) for entry in entries]


def _parse(text: str, file_name: str) -> Any:
    start = re.sub(r"\A(\s*#.*)*+\s*", "", text)  # after any comments
    if _ASSIGNMENT.match(start):
        return _assignments(text, file_name)
    if not start.startswith(("{", "[", "//", "/*")):
        return parse_yaml_object(text, file_name)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        has_comment = text[getattr(error, "pos", 0) :].startswith(("//", "/*", "#"))
        remedy = "JSON allows no comments, so remove them" if has_comment else "export it again"
        raise PlaygroundError(f"{file_name} is not valid JSON ({error}); {remedy}.") from None


def _assignments(text: str, file_name: str) -> dict[str, Any]:
    """Parse an old text-generation-webui preset of `name=value` lines, as plain values and not as Python."""
    settings = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.partition("#")[0].strip().rstrip(",")):
            continue
        if not (found := _ASSIGNMENT.fullmatch(line)):
            raise PlaygroundError(f"{file_name} has no name=value in line {number}; repair it.")
        name, value = found[1].lower(), found[2].strip()
        try:
            settings[name] = json.loads("null" if value == "None" else value.lower())
        except (ValueError, RecursionError):
            settings[name] = value
    if settings.get("max_new_tokens") == "tokens":  # its first presets named the length slider here
        del settings["max_new_tokens"]
    return settings


def _preset(entry: dict[Any, Any], file_name: str) -> Preset:
    name = entry.get("preset") or entry.get("name")
    name = (name if isinstance(name, str) else PureWindowsPath(file_name).stem).encode(errors="replace").decode()
    try:
        if entry.get("format") != FORMAT:
            return Preset(name, *translate({str(key): value for key, value in entry.items()}))
        if entry.get("version") != VERSION:
            raise PlaygroundError("It was written by a newer release; upgrade to open it.")
        if not isinstance(entry.get("knobs"), dict):
            raise PlaygroundError("It has no knobs; export it again.")
        return Preset(name, Settings.of(entry["knobs"]), stated=tuple(entry["knobs"]))
    except PlaygroundError as error:
        raise PlaygroundError(f"{file_name} cannot be imported. {error}") from None
