"""Story files: ours, KoboldAI's and plain text."""

import json
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from playground.errors import PlaygroundError
from playground.files import decode_text, read_limited
from playground.story import kobold
from playground.story.story import Story

FORMAT = "lm-playground-story"
VERSION = 1
LARGEST_FILE = 70 * 10**6  # a server has a limit of its own


def open_story(path: str | Path) -> tuple[Story, list[str]]:
    return read_story(read_limited(Path(path), LARGEST_FILE), str(path))


def read_story(data: bytes, file_name: str) -> tuple[Story, list[str]]:
    """The story, and a notice of anything in it that has no effect here."""
    notices: list[str] = []
    text, name = decode_text(data, file_name, say=notices.append), PureWindowsPath(file_name).stem
    if not text.strip():
        raise PlaygroundError(f"{file_name} is empty; choose another file.")
    if not file_name.lower().endswith(".json") and not re.match(r'\s*\{\s*"', text):
        opening, *turns = re.split(r"(?<=[^\n])(?=\n+[^\n])", text)  # a paragraph counts as a turn
        return Story.of({"name": name, "prompt": opening, "actions": turns}, file_name), notices
    content = _json_object(text, file_name)
    if content.get("format") != FORMAT:
        story = Story.of({"name": name} | kobold.read(content, file_name), file_name)
        return story, notices + kobold.notices(story)
    if content.get("version") != VERSION:
        raise PlaygroundError(f"{file_name} was written by a newer release; upgrade to open it.")
    return Story.of(
        {key: value for key, value in content.items() if key not in ("format", "version")}, file_name
    ), notices


def write_story(story: Story, kind: str) -> str:
    if kind == "text":
        return story.text
    content = kobold.write(story) if kind == "kobold" else {"format": FORMAT, "version": VERSION, **story.model_dump()}
    return json.dumps(content, indent=1) + "\n"


def _json_object(text: str, file_name: str) -> dict[str, Any]:
    try:
        # Infinities are not JSON, and could not travel to the browser.
        content = json.loads(
            text, parse_constant=lambda _: None, parse_float=lambda number: max(-1e300, min(1e300, float(number)))
        )
    except (ValueError, RecursionError) as error:
        raise PlaygroundError(
            f"{file_name} is not valid JSON ({error}); it may have been cut short, so save it again."
        ) from None
    if not isinstance(content, dict):
        raise PlaygroundError(f"{file_name} is no story; choose a KoboldAI story, one of ours, or plain text.")
    return content
