"""Import lorebooks (keyword-triggered prompt entries) from SillyTavern, character cards and NovelAI, as stories."""

import base64
import binascii
import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from playground.errors import PlaygroundError, listing
from playground.story.decorators import decorated
from playground.story.patterns import compiled, is_pattern
from playground.story.scanning import terms
from playground.story.story import Entry, Story, checked_entry

# SillyTavern's `selectiveLogic`: what its second list of keys is to us, and whether all of them must occur.
_LOGIC = {0: ("secondary_keys", False), 1: ("anti_keys", True), 2: ("anti_keys", False), 3: ("secondary_keys", True)}
_CARD_NAMES = {
    "keys": "key",
    "secondary_keys": "keysecondary",
    "insertion_order": "order",
    "case_sensitive": "caseSensitive",
    "match_whole_words": "matchWholeWords",
    "scan_depth": "scanDepth",
}
# Fields that only organise a book, or ask for what happens here anyway. Any other is listed, unless it is unset.
_HARMLESS = {
    *("uid", "id", "name", "description", "displayIndex", "display_index", "addMemo", "lastUpdatedAt", "category"),
    *("excludeRecursion", "exclude_recursion", "preventRecursion", "prevent_recursion", "use_regex", "open"),
    *("lorebookVersion", "originalData", "order", "categoryDefaults", "useCategoryDefaults", "subcontextSettings"),
}
_USUAL: dict[str, tuple[Any, ...]] = {
    "position": ("before_char",),
    "depth": (4,),
    "groupWeight": (100,),
    "group_weight": (100,),
    "tokenBudget": (1, 2048),
    "budgetPriority": (400,),
    "trimDirection": ("trimBottom",),
    "insertionType": ("newline",),
    "maximumTrimType": ("sentence",),
    "insertionPosition": (-1,),
}
_BOOK_ALONE = "lorebook_v3"
_MACRO = re.compile(r"\{\{[^{}\n]{1,60}\}\}|<(?:user|char|bot)>", re.IGNORECASE)
_REGEX_SIGN = re.compile(r"[\\^$*+?(\[|]|\.\w|\{\d")
_MOST_LISTED = 30
_MOST_PATTERN_TEXT = 100_000  # characters; each pattern is compiled to check it
PNG = b"\x89PNG\r\n\x1a\n"
_KEYWORDS = (b"naidata", b"ccv3", b"chara")  # best first: a version 3 card also holds a poorer copy for older programs
_HEAD, _CHECKSUM = struct.Struct(">I4s"), 4


def is_lorebook(content: Mapping[str, Any]) -> bool:
    return "actions" not in content and isinstance(_book(content).get("entries"), dict | list)


def _book(content: Mapping[str, Any]) -> Mapping[str, Any]:
    """The lorebook in a parsed file, which may be a character card, a NovelAI scenario or a lorebook alone."""
    card = data if isinstance(data := content.get("data"), dict) else content
    if content.get("spec") == _BOOK_ALONE:
        return card
    return book if isinstance(book := card.get("character_book") or card.get("lorebook"), dict) else content


def read(content: Mapping[str, Any], name: str, file_name: str) -> tuple[Story, list[str]]:
    """Convert a lorebook to a story that has only world info. Returns it, and notices of what has no effect here."""
    book = dict(_book(content))
    is_part = _book(content) is not content and content.get("spec") != _BOOK_ALONE
    is_novelai = "lorebookVersion" in book
    try:
        listed = book.pop("entries")
        raw = [dict(entry) for entry in (listed.values() if isinstance(listed, dict) else listed)]
        if not any(("text" if is_novelai else "content") in entry for entry in raw):
            raise PlaygroundError(f"{file_name} has no entries of a lorebook; choose another file.")
        if is_novelai:
            categories = [dict(category) for category in book.pop("categories", None) or []]
            off = [category.get("id") for category in categories if not category.pop("enabled", True)]
            fields = [checked_entry(_novelai_entry(entry, off), number, file_name) for number, entry in enumerate(raw)]
            book |= {field: True for category in categories for field in _set_fields(category)}
        else:
            depth = book.pop("scan_depth", None)
            ranked = [
                (float(entry.get("order") or 0), checked_entry(_tavern_entry(entry, depth), number, file_name))
                for number, entry in enumerate(map(_with_tavern_names, raw))
            ]
            fields = [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]
        card = content.get("data", content) if is_part else {}
        character = str(card.get("nickname") or card.get("name") or "Narrator")
    except (AttributeError, TypeError, ValueError, KeyError, OverflowError):
        raise PlaygroundError(f"{file_name} is a lorebook with a damaged entry; export it again.") from None
    story = Story.of({"name": name, "entries": fields}, file_name)
    notices = ["Only the lorebook in this file was taken, not its description, opening or memory."] if is_part else []
    if sum(len(key) for entry in story.entries for key in entry.all_keys if key.count("/") > 1) > _MOST_PATTERN_TEXT:
        raise PlaygroundError(f"{file_name} has more regular expressions than can be searched for; split the book.")
    entries = tuple(_with_usable_keys(entry, is_novelai, notices) for entry in story.entries)
    macros = {macro.lower() for entry in entries for macro in _MACRO.findall(decorated(entry).entry.content)}
    names = dict.fromkeys(("{{user}}", "<user>"), "User") | dict.fromkeys(("{{char}}", "<char>", "<bot>"), character)
    placeholders = {macro: text for macro, text in names.items() if macro in macros}
    if placeholders:
        notices.append(f"It uses {' and '.join(placeholders)}; set the names under Placeholders.")
    macros = macros - names.keys() | {
        macro for entry in entries for key in entry.all_keys for macro in _MACRO.findall(key)
    }
    if macros:
        notices.append(f"These macros, or their use in keys, stay as they stand: {_listing(sorted(macros))}.")
    if not is_novelai:
        notices.append("Entries do not trigger each other here, unlike in SillyTavern.")
    story = Story.of({"name": name, "entries": entries, "placeholders": placeholders}, file_name)
    return story, notices + _unused(entries, book)


def _with_tavern_names(entry: dict[str, Any]) -> dict[str, Any]:
    """A character card's lorebook entry under SillyTavern's field names, with its `extensions` merged in."""
    merged: dict[str, Any] = {}
    for source in (entry.pop("extensions", None) or {}, entry):
        for name, value in source.items():
            if name not in _CARD_NAMES or merged.get(_CARD_NAMES[name]) is None:
                merged[_CARD_NAMES.get(name, name)] = value
    return merged


def _tavern_entry(left: dict[str, Any], book_depth: Any) -> dict[str, Any]:
    second, match_all = _LOGIC[int(left.pop("selectiveLogic", None) or 0)]
    is_selective, keys = left.pop("selective", True), left.pop("keysecondary", None)
    probability, uses_probability = left.pop("probability", None), left.pop("useProbability", True)
    is_off, is_on = left.pop("disable", False), left.pop("enabled", True)
    depth, whole_words = left.pop("scanDepth", None), left.pop("matchWholeWords", None)
    fields = {
        "keys": left.pop("key", None) or (),
        "content": left.pop("content", None) or "",
        "constant": left.pop("constant", None) or False,
        "disabled": bool(is_off or not is_on),
        "probability": probability if uses_probability and probability is not None else 100,
        # Where an entry does not say, as a new installation of SillyTavern has it.
        "case_sensitive": left.pop("caseSensitive", None) or False,
        "whole_words": True if whole_words is None else whole_words,
        "scan_depth": depth or book_depth or None,
    }
    if is_selective and keys:
        fields |= {second: keys, "match_all": match_all}
    if left.get("use_regex") and not left.keys() & {"display_index", "displayIndex"}:  # SillyTavern always sets it
        flags = "" if fields["case_sensitive"] else "i"
        fields["keys"] = [_as_pattern(key, flags) for key in Entry.model_validate({"keys": fields["keys"]}).keys]
    if depth == 0:
        left["scanDepth of 0"] = True
    return fields | {"other": _other(left.pop("comment", None) or left.get("name"), left)}


def _as_pattern(key: str, flags: str) -> str:
    """A character card's bare regular expression in the form `/source/flags`. A plain word stays as it is."""
    if is_pattern(key) or not _REGEX_SIGN.search(key):
        return key
    escaped = re.sub(r"\\.|/", lambda found: "\\/" if found[0] == "/" else found[0], key)
    return f"/{escaped}/{flags}"


def _novelai_entry(left: dict[str, Any], categories_off: list[Any]) -> dict[str, Any]:
    left |= left.pop("contextConfig", None) or {}
    prefix, text, suffix = (left.pop(name, None) or "" for name in ("prefix", "text", "suffix"))
    fields = {
        "keys": left.pop("keys", None) or (),
        "content": text and prefix + text + suffix.removesuffix("\n"),  # every entry gets a line break here
        "constant": left.pop("forceActivation", None) or False,
        "disabled": not left.pop("enabled", True) or left.get("category", "") in categories_off,
        "case_sensitive": False,
        "scan_characters": left.pop("searchRange", None) or 1000,
    }
    return fields | {"other": _other(left.pop("displayName", None), left)}


def _other(title: Any, left: Mapping[str, Any]) -> dict[str, Any]:
    unused = {name: left[name] for name in _set_fields(left)}
    return ({"comment": title} if title else {}) | ({"lorebook": unused} if unused else {})


def _set_fields(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if name.endswith("BiasGroups") and isinstance(value, list):  # NovelAI writes one without phrases
            is_set = any(not isinstance(group, dict) or group.get("phrases") for group in value)
        else:
            is_set = any(value.values()) if isinstance(value, dict) else bool(value)
        if is_set and name not in _HARMLESS and value not in _USUAL.get(name, ()):
            yield name


def _with_usable_keys(entry: Entry, joins_keys: bool, notices: list[str]) -> Entry:
    """The entry with `patterns` set if a key is a regular expression, and disabled if one does not compile."""
    found = [term for key in entry.all_keys for term in terms(key)]
    patterns = [term for term in found if is_pattern(term)]
    changes = {"patterns": bool(patterns) or (joins_keys and len(found) > len(entry.all_keys))}
    try:
        for pattern in patterns:
            compiled(pattern)
    except PlaygroundError as error:
        changes["disabled"] = True
        notices.append(f"{error} Its entry is switched off.")
    return entry.model_copy(update=changes)


def _unused(entries: tuple[Entry, ...], book: Mapping[str, Any]) -> list[str]:
    counts = Counter(name for entry in entries for name in entry.other.get("lorebook", ()))
    names = [f"{name} ({count} {'entry' if count == 1 else 'entries'})" for name, count in counts.most_common()]
    names += _set_fields(book)
    return [f"Without effect here: {_listing(names)}."] if names else []


def _listing(names: list[str]) -> str:
    return listing([name[:80] for name in names], _MOST_LISTED).encode(errors="replace").decode()


def embedded_file(picture: bytes, file_name: str) -> bytes:
    at = len(PNG)
    texts: dict[bytes, bytes] = {}
    while at + _HEAD.size <= len(picture):
        size, kind = _HEAD.unpack_from(picture, at)
        at += _HEAD.size
        keyword, _, text = picture[at : at + size].partition(b"\0") if kind in (b"tEXt", b"iTXt") else (b"", b"", b"")
        if keyword.lower() in _KEYWORDS:
            texts.setdefault(keyword.lower(), text)
        at += size + _CHECKSUM
    for keyword in filter(texts.__contains__, _KEYWORDS):
        with suppress(binascii.Error):
            return base64.b64decode(texts[keyword].rpartition(b"\0")[2] + b"==")
    raise PlaygroundError(
        f"{file_name} is a picture with no lorebook in it; chat sites often strip that, so fetch the original file."
    )
