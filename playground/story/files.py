"""Import and export story files: our format, KoboldAI's, lorebooks and plain text."""

import json
import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from playground.errors import PlaygroundError
from playground.files import decode_text, read_limited
from playground.story import decorators, kobold, lorebooks
from playground.story.lorebooks import PNG, embedded_file
from playground.story.story import Story

FORMAT = "lm-playground-story"
VERSION = 2
LARGEST_FILE = 70 * 10**6  # a server has a limit of its own


class Imported(NamedTuple):
    story: Story
    notices: list[str]  # of anything in the file that has no effect here
    is_lorebook: bool = False  # then the story has only world info


def open_story(path: str | Path) -> tuple[Story, list[str]]:
    story, notices, _ = import_file(read_limited(Path(path), LARGEST_FILE), str(path))
    return story, notices


def import_file(data: bytes, file_name: str) -> Imported:
    story, notices, is_lorebook = _imported(data, file_name)
    return Imported(_with_line_feeds(story), notices + decorators.notices(story), is_lorebook)


def _with_line_feeds(story: Story) -> Story:
    """The story with LF for each CRLF that a Windows program left in its texts, which a text box cannot hold."""

    def plain(text: str) -> str:
        return text.replace("\r\n", "\n")

    turns = [story.prompt, *story.actions]
    prompt, *actions = (
        plain(turn.removesuffix("\r") if after.startswith("\n") else turn)
        for turn, after in zip(turns, [*turns[1:], ""], strict=True)
    )
    notes = {name: plain(getattr(story, name)) for name in ("memory", "note", "note_template")}
    entries = tuple(entry.model_copy(update={"content": plain(entry.content)}) for entry in story.entries)
    return story.model_copy(update={"prompt": prompt, "actions": tuple(actions), "entries": entries, **notes})


def _imported(data: bytes, file_name: str) -> Imported:
    notices: list[str] = []
    data = embedded_file(data, file_name) if data.startswith(PNG) else data
    text, name = decode_text(data, file_name, say=notices.append), PureWindowsPath(file_name).stem
    if not text.strip():
        raise PlaygroundError(f"{file_name} is empty; choose another file.")
    if not file_name.lower().endswith((".json", ".lorebook", ".png")) and not re.match(r'\s*(\[\s*)?\{\s*"', text):
        opening, *turns = re.split(r"(?<=[^\n])(?=\n+[^\n])", text)  # a paragraph counts as a turn
        return Imported(Story.of({"name": name, "prompt": opening, "actions": turns}, file_name), notices)
    content = _json(text, file_name)
    if isinstance(content, list) and content and all(isinstance(entry, dict) and "key" in entry for entry in content):
        story = Story.of({"name": name, "entries": kobold.read_entries(content, file_name)}, file_name)
        return Imported(story, notices, is_lorebook=True)
    if not isinstance(content, dict):
        raise PlaygroundError(f"{file_name} {kobold.NO_STORY}")
    if content.get("format") == FORMAT:
        return Imported(_our_story(content, file_name), notices)
    if lorebooks.is_lorebook(content):
        story, more = lorebooks.read(content, name, file_name)
        return Imported(story, notices + more, is_lorebook=True)
    story = Story.of({"name": name} | kobold.read(content, file_name), file_name)
    return Imported(story, notices + kobold.notices(story, content))


def write_story(story: Story, kind: str) -> str:
    if kind == "text":
        return story.text
    content = kobold.write(story) if kind == "kobold" else {"format": FORMAT, "version": VERSION, **story.model_dump()}
    return json.dumps(content, indent=1) + "\n"


def _our_story(content: dict[str, Any], file_name: str) -> Story:
    if content.get("version") not in (1, VERSION):
        raise PlaygroundError(f"{file_name} was written by a newer release; upgrade to open it.")
    story = Story.of({key: value for key, value in content.items() if key not in ("format", "version")}, file_name)
    return kobold.upgraded(story) if content["version"] == 1 else story


def _json(text: str, file_name: str) -> Any:
    try:
        # Infinities are not JSON, and could not travel to the browser.
        return json.loads(
            text, parse_constant=lambda _: None, parse_float=lambda number: max(-1e300, min(1e300, float(number)))
        )
    except (ValueError, RecursionError) as error:
        raise PlaygroundError(
            f"{file_name} is not valid JSON ({error}); it may have been cut short, so save it again."
        ) from None
