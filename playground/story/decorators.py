"""The decorators of Character Card V3: lines such as `@@activate` that set options of a world info entry.

They stay in the entry's content and are parsed at each use, so they work whatever format it was imported from.
"""

import re
from typing import Any, NamedTuple

from playground.errors import listing
from playground.story.rewriting import without_note_comments
from playground.story.story import Entry, Story

_LINE = re.compile(r"^[ \t]*@@(@?)([A-Za-z]\w*)(.*)\n?", re.MULTILINE)
_DEPTH = re.compile(r"[1-9][0-9]{0,3}")
_MOST_NAMED = 5


class Decorated(NamedTuple):
    entry: Entry  # with the decorators in force, and with the content that the model sees
    ignored: tuple[str, ...] = ()  # the decorators that have no effect here

    @property
    def remark(self) -> str:
        return f"; {', '.join(self.ignored[:_MOST_NAMED])} without effect" if self.ignored else ""


def decorated(entry: Entry) -> Decorated:
    content = without_note_comments(entry.content)
    lines = _LINE.findall(content) if "@@" in content else []
    if not lines and content == entry.content:
        return Decorated(entry)
    changes: dict[str, dict[str, Any]] = {}
    ignored: dict[str, None] = {}
    was_obeyed = False
    for is_fallback, name, value in lines:
        if is_fallback and was_obeyed:
            continue
        change = _change(entry, name, value.strip())
        if was_obeyed := bool(change):
            changes.setdefault(name, change)  # of several with one name, the first counts
        else:
            ignored[f"@@{name[:40]}"] = None
    if "activate" in changes:
        changes.pop("dont_activate", None)
    fields = {field: value for change in changes.values() for field, value in change.items()}
    content = _LINE.sub("", content).strip("\r\n")
    return Decorated(entry.model_copy(update=fields | {"content": content if content.strip() else ""}), tuple(ignored))


def _change(entry: Entry, name: str, value: str) -> dict[str, Any]:
    """The world info entry's fields that one `@@` decorator sets; empty if it is not supported."""
    keys = tuple(filter(None, map(str.strip, value.split(","))))
    match name:
        case "activate":
            return {"constant": True}
        case "dont_activate":
            return {"disabled": True}
        case "scan_depth" if _DEPTH.fullmatch(value):
            return {"scan_depth": int(value), "scan_characters": None}
        case "additional_keys" if keys and not (entry.secondary_keys or entry.match_all):
            return {"secondary_keys": keys}
        case "exclude_keys" if keys and not entry.match_all:
            return {"anti_keys": entry.anti_keys + keys}
    return {}


def notices(story: Story) -> list[str]:
    ignored = list(dict.fromkeys(name for entry in story.entries for name in decorated(entry).ignored))
    names = listing(ignored, 4 * _MOST_NAMED)
    return [f"These decorators have no effect here, and the model does not see them: {names}."] if ignored else []
