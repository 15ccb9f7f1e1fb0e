import json
from pathlib import Path

import pytest

from playground.story import Entry, Story
from playground.story.context import assemble
from playground.story.files import write_story
from playground.tokenizer import ByteTokenizer
from tests.support.stories import picture_with, read_story

CARD = (Path(__file__).parents[1] / "data" / "stories" / "card-v3.json").read_bytes()


def seen(story, turn=""):
    return bytes(assemble(story, ByteTokenizer(), 500, turn).ids).decode()


def test_a_cards_decorators_are_obeyed_or_named_and_never_shown():
    story, notices = read_story(CARD, "card.json")
    assert seen(story, "The ferry came.") == "The ferry is red.\nIt is winter.\nThe ferry came."
    assert notices[-1].endswith(": @@depth.")
    assert assemble(story, ByteTokenizer(), 500, "ferry").parts[0].reason == "“ferry”; @@depth without effect"


@pytest.mark.parametrize("kind", ["playground", "kobold"])
def test_a_stored_story_keeps_its_decorators_and_obeys_them(kind):
    stored = Story(entries=[Entry(keys=["zebra"], content="@@depth 4\n@@activate\nIt is winter.")])
    story, notices = read_story(write_story(stored, kind).encode(), "story.json")
    assert (story.entries[0].content, seen(story)) == (stored.entries[0].content, "It is winter.\n")
    assert "@@depth" in notices[-1]


@pytest.mark.parametrize(
    ("decorators", "fires"),
    [
        ("", [0, 1, 1]),
        ("@@dont_activate", [0, 0, 0]),
        ("@@dont_activate\r\n@@activate\r\n\r", [1, 1, 1]),
        ("@@additional_keys moon, sun", [0, 0, 1]),
        ("@@exclude_keys moon,sun\n@@exclude_keys ferry", [0, 1, 0]),
        ("@@unknown 4\n@@@other\n@@@activate", [1, 1, 1]),
        ("@@scan_depth 2\n@@@activate", [0, 1, 1]),
        ("@@scan_depth many\n@@@dont_activate", [0, 0, 0]),
        ("<|\n@@activate\n|>", [0, 1, 1]),
    ],
)
def test_each_decorator(decorators, fires):
    story = Story(entries=[Entry(keys=["ferry"], content=f"{decorators}\nLore.".lstrip())])
    turns = ["a cat", "a ferry", "a ferry in the sun"]
    assert [seen(story, turn) for turn in turns] == ["Lore.\n" * n + turn for n, turn in zip(fires, turns, strict=True)]


def test_a_decorator_sets_the_scan_depth():
    entries = [Entry(keys=["ferry"], content=f"@@scan_depth {depth}\n{depth}") for depth in (1, 5)]
    assert seen(Story(prompt="ferry", actions=list("abcd"), entries=entries)) == "5\nferryabcd"


@pytest.mark.parametrize(
    "comment",
    ["<|a\nb|>", "{{// a\n{{char}} b}}", "{{Comment: a}}", "{{hidden_key:a}}", "{{//}}a}} {{// b}}{{///}}"],
)
def test_no_note_shows_its_comments(comment):
    entries = [Entry(constant=True, content=content) for content in (f"Lo{comment}re.", comment, "@@ -1 +1 @@ a@@b")]
    story = Story(memory=f"Mem{comment}ory.", note=f"No{comment}te.", note_template="[<|>]", entries=entries)
    assert seen(story) == "Memory.\nLore.\n@@ -1 +1 @@ a@@b\n\n[Note.]\n"


def test_a_lorebook_v3_file():
    book = json.loads(CARD)["data"]["character_book"]
    story, notices = read_story(json.dumps({"spec": "lorebook_v3", "data": book}).encode(), "card.json")
    assert (story, notices) == (read_story(CARD, "card.json")[0], read_story(CARD, "card.json")[1][1:])


def test_a_cards_bare_patterns_and_its_names():
    entry = {"keys": ["wol(f|ves)", "a/b+", "Mr. Fox"], "content": "<BOT>, {{char}}, <user>", "use_regex": True}
    card = {"data": {"name": "Wren of Ash", "nickname": "Wren", "character_book": {"entries": [entry]}}}
    story, _ = read_story(json.dumps(card).encode(), "card.json")
    for turn in ("Wolves", "a/bb", "mr. fox"):
        assert seen(story, turn) == f"Wren, Wren, User\n{turn}"
    entry["extensions"] = {"display_index": 0}  # SillyTavern's mark; its keys are plain whatever use_regex says
    assert seen(read_story(json.dumps(card).encode(), "card.json")[0], "Wolves") == "Wolves"


def test_a_pictures_version_3_card_goes_before_its_older_copy():
    older = picture_with("chara", CARD.replace(b"@@activate", b""))
    both = older[:-12] + picture_with("ccv3", CARD)[8:]
    assert read_story(both, "card.png") == read_story(CARD, "card.json")
