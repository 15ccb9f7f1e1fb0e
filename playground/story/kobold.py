"""Import and export the story files of KoboldAI (version 1, and United's version 2) and of KoboldAI Lite.

Lite's settings are kept in `Story.other`. Version 2's pickles, in strings that start with `base64:`, are never loaded.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from playground.errors import PlaygroundError
from playground.story.rewriting import COMMENT
from playground.story.story import Entry, Story, checked_entry

NO_STORY = "is no story; choose a KoboldAI story, one of ours, a lorebook, or plain text."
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
LITE_FIELDS = ("case_sensitive", "scan_characters", "placeholders")
_MARKS = ("savedsettings", "wisearchdepth", "anotestr")
# A placeholder, its setting, and what Lite sends to a server that has no tags of its own.
_TAGS = {
    "{{[INPUT]}}": ("instruct_starttag", "\n### Instruction:\n"),
    "{{[OUTPUT]}}": ("instruct_endtag", "\n### Response:\n"),
    "{{[SYSTEM]}}": ("instruct_systag", "\n### System:\n"),
    "{{[INPUT_END]}}": ("instruct_starttag_end", ""),
    "{{[OUTPUT_END]}}": ("instruct_endtag_end", ""),
    "{{[SYSTEM_END]}}": ("instruct_systag_end", ""),
}
_NAMES = {"{{user}}": ("chatname", "User"), "{{char}}": ("chatopponent", "KoboldAI")}
_DROPPED = "{{original}}"
_OWN = "placeholder_tags_data"
_BETWEEN_NAMES = "||$||"  # in a group chat
_RANDOM = re.compile(r"\{\{(?:pick|random|roll)", re.IGNORECASE)
_WITHOUT_EFFECT = {
    "anotestr": "the note's distance in characters",
    "wiinsertlocation": "world info's place beside the note",
    "instruct_sysprompt": "the system prompt (copy it into the memory)",
    "instruct_gentag": "the generation tag",
    "regexreplace_data": "the regex replacements",
    "documentdb_data": "the TextDB",
    "altbranches": "other branches",
    "completed_imgs_meta": "pictures",
    "personal_notes": "personal notes",
}


def read(content: dict[str, Any], file_name: str) -> dict[str, Any]:
    """Convert a parsed KoboldAI save to the fields of a `Story`."""
    has_content = "actions" in content and any(content.get(key) for key in _CONTENT)
    if not ("gamestarted" in content or has_content or (content.get("file_version") == 2 and "actions" in content)):
        raise PlaygroundError(f"{file_name} {NO_STORY}")
    try:
        left = _as_version_1(content) if content.get("file_version") == 2 else dict(content)
        left.pop("gamestarted", None)
        fields = {ours: value for theirs, ours in _FIELDS.items() if (value := left.pop(theirs, None)) is not None}
        listed = enumerate(left.pop("worldinfo", None) or [])
        entries = [checked_entry(_entry(dict(entry)), number, file_name) for number, entry in listed]
        actions, ours = left.pop("actions", None) or [], dict(left.pop(_OURS, None) or {})
        fields |= _read_lite(left) | {name: ours[name] for name in LITE_FIELDS if name in ours}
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
    """Read world info entries that KoboldAI Lite exported without a story. As in Lite, keys ignore case by default."""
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
    """Upgrade a story from version 1 of our format, moving KoboldAI Lite's settings from `other` into their fields.

    A field that the user has already set keeps its value.
    """
    entries = []
    for entry in story.entries:
        left = dict(entry.other)
        # Version 1 dropped `selective`, and kept secondary keys here only if that was off.
        fields = _lite_fields(left, bool(entry.secondary_keys) or not left.get("keysecondary"))
        entries.append(fields | entry.model_dump(exclude_unset=True) | {"other": left})
    return Story.of(_read_lite(story.other) | story.model_dump(exclude_unset=True) | {"entries": entries})


def notices(story: Story, content: dict[str, Any]) -> list[str]:
    metadata = story.other.get("actions_metadata")
    turns = metadata.values() if isinstance(metadata, dict) else ()
    has_alternatives = any(isinstance(turn, dict) and turn.get("Alternative Text") for turn in turns)
    names = _unused_of_lite(story) + (["alternative turns"] if has_alternatives else [])
    unused = [f"Kept for export, but without effect here: {', '.join(names)}."] if names else []
    return unused + _differences_from_lite(story, content)


def export_notices(story: Story) -> list[str]:
    count = sum(_OURS in _written_entry(entry) for entry in story.entries)
    notice = (
        f"KoboldAI and Lite lack some options of {count} of the entries, such as whole words and patterns, so those "
        "may fire differently there. The file keeps them for the way back."
    )
    return [notice] if count else []


def write(story: Story) -> dict[str, Any]:
    fields = {theirs: getattr(story, ours) for theirs, ours in _FIELDS.items()}
    other = _write_lite(story)
    again = Story.of(_read_lite(other))
    ours = {name: getattr(story, name) for name in LITE_FIELDS if getattr(again, name) != getattr(story, name)}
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


def _is_lite(content: Mapping[str, Any]) -> bool:
    return any(mark in content for mark in _MARKS)


def _read_lite(content: Mapping[str, Any]) -> dict[str, Any]:
    """The `Story` fields that a KoboldAI Lite save's settings decide, with Lite's defaults for missing ones."""
    if not _is_lite(content):
        return {}
    settings = _settings(content)
    depth = str(settings.get("wisearchdepth"))  # Lite writes a number at first, and a string once it is chosen
    return {
        "case_sensitive": bool(settings.get("case_sensitive_wi")),
        "scan_characters": int(depth) if re.fullmatch("[0-9]{1,8}", depth) else 0,
        "placeholders": _placeholders(settings),
    }


def _settings(content: Mapping[str, Any]) -> dict[str, Any]:
    # Older saves have at the top what newer ones have among the settings.
    return {**content, **_saved(content)} | ({_OWN: content[_OWN]} if content.get(_OWN) else {})


def _saved(content: Mapping[str, Any]) -> dict[str, Any]:
    saved = content.get("savedsettings")
    return saved if isinstance(saved, dict) else {}


def _placeholders(settings: Mapping[str, Any]) -> dict[str, str]:
    texts = {}
    for name, (setting, usual) in _TAGS.items():
        tag = settings.get(setting)
        texts[name] = tag.replace("\\n", "\n") if isinstance(tag, str) and tag != name else usual
    if not settings.get("placeholder_tags", True):
        return texts
    for name, (setting, usual) in _NAMES.items():
        texts[name] = next(filter(None, str(settings.get(setting) or "").split(_BETWEEN_NAMES)), usual)
    texts[_DROPPED] = ""
    for pair in own if isinstance(own := settings.get(_OWN), list) else ():
        if isinstance(pair, dict) and pair.get("p") and pair.get("r"):
            texts.setdefault(str(pair["p"]), str(pair["r"]))
    return texts


def _write_lite(story: Story) -> dict[str, Any]:
    """The story's preserved foreign fields, `other`, with KoboldAI Lite's settings updated for export."""
    content = dict(story.other)
    was = Story.of(_read_lite(content))
    if all(getattr(was, name) == getattr(story, name) for name in LITE_FIELDS):
        return content
    settings = _saved(content) | {"case_sensitive_wi": story.case_sensitive}
    changed = {name: text for name, text in story.placeholders.items() if was.placeholders.get(name) != text}
    for name, (setting, _) in (_TAGS | _NAMES).items():
        if name in changed:
            settings[setting] = changed[name].replace("\n", "\\n") if name in _TAGS else changed[name]
    if changed.keys() - _TAGS.keys():
        settings["placeholder_tags"] = True
    if was.placeholders != story.placeholders:
        content.pop(_OWN, None)
        built_in = (*_TAGS, *_NAMES, _DROPPED)
        settings[_OWN] = [{"p": name, "r": text} for name, text in story.placeholders.items() if name not in built_in]
    return content | {"savedsettings": settings, "wisearchdepth": story.scan_characters or 0}


def _unused_of_lite(story: Story) -> list[str]:
    """The names of a KoboldAI Lite save's features that have no effect here."""
    if not _is_lite(story.other):
        return []
    settings = _settings(story.other)
    idle: tuple[Any, ...] = (None, False, "", "0", [], {}, [[]])
    names = [words for name, words in _WITHOUT_EFFECT.items() if settings.get(name) not in idle]
    if not story.note and _WITHOUT_EFFECT["anotestr"] in names:
        del names[0]
    return names + (["Lite's mode and sampler settings"] if _saved(story.other) else [])


def _differences_from_lite(story: Story, content: Mapping[str, Any]) -> list[str]:
    """Notices of the ways in which this save's prompt differs here from what KoboldAI Lite would send."""
    if not _is_lite(content):
        return []
    texts = (story.text, story.memory, story.note, *(entry.content for entry in story.entries))
    keys = [entry.get("key") for entry in content.get("worldinfo") or [] if isinstance(entry, dict)]
    cases = {
        "{{random}}, {{pick}} and {{roll}} reach the model as they stand.": any(map(_RANDOM.search, texts)),
        "Text between <| and |> is a comment here, which the model does not see.": any(map(COMMENT.search, texts)),
        "A stray comma among an entry's keys makes it always fire in Lite, but not here; tick Constant for that.": any(
            isinstance(key, str) and key and not all(map(str.strip, key.split(","))) for key in keys
        ),
    }
    return [notice for notice, applies in cases.items() if applies]
