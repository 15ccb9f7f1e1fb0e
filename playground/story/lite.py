"""KoboldAI Lite's additions to a KoboldAI save: the settings for matching world info keys, and placeholders.

Its settings stay in the story's `other`, and export changes only those that the user has changed.
"""

import re
from collections.abc import Mapping
from typing import Any

from playground.story.rewriting import COMMENT
from playground.story.story import Story

FIELDS = ("case_sensitive", "scan_characters", "placeholders")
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


def is_save(content: Mapping[str, Any]) -> bool:
    return any(mark in content for mark in _MARKS)


def read(content: Mapping[str, Any]) -> dict[str, Any]:
    """The `Story` fields that a KoboldAI Lite save's settings decide, with Lite's defaults for missing ones."""
    if not is_save(content):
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


def write(story: Story) -> dict[str, Any]:
    """The story's preserved foreign fields, `other`, with KoboldAI Lite's settings updated for export."""
    content = dict(story.other)
    was = Story.of(read(content))
    if all(getattr(was, name) == getattr(story, name) for name in FIELDS):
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


def unused(story: Story) -> list[str]:
    """The names of a KoboldAI Lite save's features that have no effect here."""
    if not is_save(story.other):
        return []
    settings = _settings(story.other)
    idle: tuple[Any, ...] = (None, False, "", "0", [], {}, [[]])
    names = [words for name, words in _WITHOUT_EFFECT.items() if settings.get(name) not in idle]
    if not story.note and _WITHOUT_EFFECT["anotestr"] in names:
        del names[0]
    return names + (["Lite's mode and sampler settings"] if _saved(story.other) else [])


def differences(story: Story, content: Mapping[str, Any]) -> list[str]:
    """Notices of the ways in which this save's prompt differs here from what KoboldAI Lite would send."""
    if not is_save(content):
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
