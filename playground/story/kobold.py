"""KoboldAI's story files: version 1, which KoboldAI Lite also writes, and United's version 2.

Version 2 keeps pickles in strings that start with `base64:`. To us they are strings like any other.
"""

from contextlib import suppress
from typing import Any

from playground.errors import PlaygroundError
from playground.story import lite
from playground.story.story import Entry, Story, checked_entry

# Their name and ours. Version 1 has no place for those from `andepth` on, and KoboldAI passes over them there.
_FIELDS = {
    "prompt": "prompt",
    "memory": "memory",
    "authorsnote": "note",
    "anotetemplate": "note_template",
    "andepth": "note_depth",
    "widepth": "scan_depth",
    "useprompt": "keep_prompt",
    "dynamicscan": "dynamic",
    "story_name": "name",
    "singleline": "one_line",
    "frmttriminc": "whole_sentences",
}
_CONTENT = ("actions", "prompt", "memory", "authorsnote", "worldinfo")  # other programs have `actions` too
_VERSION_2_NAMES = {"authornote": "authorsnote", "authornotetemplate": "anotetemplate"}
_ENTRY_FIELDS = {
    "key": "keys",
    "keysecondary": "secondary_keys",
    "content": "content",
    "constant": "constant",
    "widisabled": "disabled",
}
_VERSION_1_ENTRY = {"comment": "", "folder": None}  # KoboldAI expects these of every entry
_KEYS = {"key": "keys", "keysecondary": "secondary_keys", "keyanti": "anti_keys"}
_OURS = "lm_playground"  # what the format has no place for, so that it comes back from a file of our own
_OUR_ENTRY_FIELDS = {"match_all", "whole_words", "patterns", "case_sensitive", "scan_depth", "scan_characters"}
_NEVER = 1  # to Lite a probability of 0 is none, and it rolls from 1 to 100 for less than this


def read(content: dict[str, Any], file_name: str) -> dict[str, Any]:
    """Convert a parsed KoboldAI save to the fields of a `Story`."""
    has_content = "actions" in content and any(content.get(key) for key in _CONTENT)
    if not ("gamestarted" in content or has_content or (content.get("file_version") == 2 and "actions" in content)):
        raise PlaygroundError(
            f"{file_name} is no story; choose a KoboldAI story, one of ours, a lorebook, or plain text."
        )
    try:
        left = _as_version_1(content) if content.get("file_version") == 2 else dict(content)
        left.pop("gamestarted", None)
        fields = {ours: value for theirs, ours in _FIELDS.items() if (value := left.pop(theirs, None)) is not None}
        listed = enumerate(left.pop("worldinfo", None) or [])
        entries = [checked_entry(_entry(dict(entry)), number, file_name) for number, entry in listed]
        actions, ours = left.pop("actions", None) or [], dict(left.pop(_OURS, None) or {})
        fields |= lite.read(left) | {name: ours[name] for name in lite.FIELDS if name in ours}
        return {"dynamic": False} | fields | {"actions": actions, "entries": entries, "other": left}
    except (AttributeError, TypeError, ValueError, KeyError):
        raise PlaygroundError(f"{file_name} has damaged actions or world info; save it again from KoboldAI.") from None


def _as_version_1(content: dict[str, Any]) -> dict[str, Any]:
    renamed = {_VERSION_2_NAMES.get(key, key): value for key, value in content.items()}
    numbered = (content.get("actions") or {}).get("actions") or {}
    actions = [numbered[number] for number in sorted(numbered, key=int)]
    entries = [
        # United ignores the stored flag, and needs a secondary key whenever there is one. Its folders are names.
        {key: value for key, value in entry.items() if key in (*_ENTRY_FIELDS, "comment", "title")}
        | {"selective": True, "group": entry.get("folder")}
        for entry in ((content.get("worldinfo_v2") or {}).get("entries") or {}).values()
        if entry.get("type") != "commentator"
    ]
    alternatives = {
        str(number): {
            "Selected Text": action["Selected Text"],
            "Alternative Text": [{"Text": option.get("text")} for option in action["Options"]],
        }
        for number, action in enumerate(actions)
        if action.get("Options")
    }
    story = {key: renamed[key] for key in _FIELDS if key in renamed} | (
        {"actions_metadata": alternatives} if alternatives else {}
    )
    return story | {"actions": [action["Selected Text"] for action in actions], "worldinfo": entries}


def read_entries(entries: list[Any], file_name: str) -> list[Entry]:
    """Read world info that KoboldAI Lite exported without a story. As there, keys ignore case by default."""
    read_ones = read({"gamestarted": False, "worldinfo": entries}, file_name)["entries"]
    return [entry.model_copy(update={"case_sensitive": bool(entry.case_sensitive)}) for entry in read_ones]


def _entry(left: dict[str, Any]) -> dict[str, Any]:
    is_selective, ours = left.pop("selective", False), dict(left.pop(_OURS, None) or {})
    fields = {
        name: value
        for theirs, name in _ENTRY_FIELDS.items()
        if (is_selective or theirs != "keysecondary" or not left.get(theirs))
        and (value := left.pop(theirs, None)) is not None
    }
    fields |= _lite_fields(left, is_selective)
    fields |= {name: ours[name] for name in _OUR_ENTRY_FIELDS if name in ours}
    # These count only if nobody has changed the entry since we wrote it.
    fields |= {
        name: ours[name] for name in _KEYS.values() if name in ours and ", ".join(ours[name]) == fields.get(name)
    }
    if ours.get("probability") == 0 and fields.get("probability") == _NEVER:
        fields["probability"] = 0
    return fields | {
        "other": {key: value for key, value in left.items() if (key, value) not in _VERSION_1_ENTRY.items()}
    }


def _lite_fields(left: dict[str, Any], is_selective: bool) -> dict[str, Any]:
    """Pop KoboldAI Lite's anti-keys and probability from a raw entry, and return them as `Entry` fields."""
    fields: dict[str, Any] = {}
    if (is_selective or not left.get("keyanti")) and (keys := left.pop("keyanti", None)):
        fields["anti_keys"] = keys
    with suppress(TypeError, ValueError, OverflowError):  # to Lite, what is no number is 100
        fields["probability"] = max(0, min(100, float(left.pop("probability", None) or 100)))
    return fields


def upgraded(story: Story) -> Story:
    """Upgrade a story of our format's version 1, putting into effect the Lite settings that it kept in `other`.

    A field that it has already, as the user has set it since, stays as it is.
    """
    entries = []
    for entry in story.entries:
        left = dict(entry.other)
        # Version 1 dropped `selective`, and kept secondary keys here only if that was off.
        fields = _lite_fields(left, bool(entry.secondary_keys) or not left.get("keysecondary"))
        entries.append(fields | entry.model_dump(exclude_unset=True) | {"other": left})
    return Story.of(lite.read(story.other) | story.model_dump(exclude_unset=True) | {"entries": entries})


def notices(story: Story, content: dict[str, Any]) -> list[str]:
    metadata = story.other.get("actions_metadata")
    turns = metadata.values() if isinstance(metadata, dict) else ()
    has_alternatives = any(isinstance(turn, dict) and turn.get("Alternative Text") for turn in turns)
    names = lite.unused(story) + (["alternative turns"] if has_alternatives else [])
    unused = [f"Kept for export, but without effect here: {', '.join(names)}."] if names else []
    return unused + lite.differences(story, content)


def export_notices(story: Story) -> list[str]:
    count = sum(_OURS in _written_entry(entry) for entry in story.entries)
    notice = (
        f"KoboldAI and Lite lack some options of {count} of the entries, such as whole words and patterns, so those "
        "may fire differently there. The file keeps them for the way back."
    )
    return [notice] if count else []


def write(story: Story) -> dict[str, Any]:
    fields = {theirs: getattr(story, ours) for theirs, ours in _FIELDS.items()}
    other = lite.write(story)
    again = Story.of(lite.read(other))
    ours = {name: getattr(story, name) for name in lite.FIELDS if getattr(again, name) != getattr(story, name)}
    return {
        **other,
        "gamestarted": bool(story.text),
        **fields,
        "actions": story.actions,
        "worldinfo": list(map(_written_entry, story.entries)),
    } | ({_OURS: ours} if ours else {})


def _written_entry(entry: Entry) -> dict[str, Any]:
    is_selective = bool(entry.secondary_keys or entry.anti_keys)
    fields: dict[str, Any] = {theirs: ", ".join(getattr(entry, ours)) for theirs, ours in _KEYS.items()}
    if not is_selective:  # keys that are switched off
        fields |= {name: entry.other[name] for name in ("keysecondary", "keyanti") if name in entry.other}
    probability = entry.probability or _NEVER
    fields |= {"selective": is_selective, "probability": int(probability) if probability % 1 == 0 else probability}
    ours = entry.model_dump(include=_OUR_ENTRY_FIELDS, exclude_defaults=True)
    ours |= {name: getattr(entry, name) for name in _KEYS.values() if "," in "".join(getattr(entry, name))}
    ours |= {} if entry.probability else {"probability": 0}
    return (
        _VERSION_1_ENTRY
        | entry.other
        | fields
        | {"content": entry.content, "constant": entry.constant, "widisabled": entry.disabled}
        | ({_OURS: ours} if ours else {})
    )
