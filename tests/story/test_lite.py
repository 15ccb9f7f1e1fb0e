import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.story import Entry, Story
from playground.story.context import active_entries, assemble
from playground.story.files import open_story, write_story
from playground.story.kobold import export_notices, upgraded
from playground.tokenizer import ByteTokenizer
from tests.support.stories import read_story

SAMPLES = Path(__file__).parents[1] / "data" / "stories"


def seen(story, **more):
    return "".join(part.text for part in assemble(story, ByteTokenizer(), 5000, **more).parts)


def save(prompt, *entries, settings=None, **more):
    content = {"gamestarted": True, "prompt": prompt, "actions": [], "savedsettings": settings}
    content["worldinfo"] = [{"content": "Lore."} | entry for entry in entries]
    return read_story(json.dumps(content | more).encode(), "save.json")


def test_keys_are_blind_to_case_unless_the_save_says_otherwise():
    assert seen(open_story(SAMPLES / "lite-case-blind.json")[0]).startswith("The lighthouse has been empty")
    assert active_entries(save("OLD\xa0ÖLMÜHLE", {"key": "old Ölmühle"})[0])
    assert not active_entries(save("MILL", {"key": "mill"}, settings={"case_sensitive_wi": True})[0])


@pytest.mark.parametrize(
    ("entry", "fires"),
    [
        ({"keyanti": "sea, FIRE", "selective": True}, False),
        ({"keyanti": "fire", "selective": False}, True),
        ({"keyanti": "sea", "keysecondary": "fire", "selective": True}, True),
        ({"keyanti": "fire", "selective": True, "constant": True}, True),
        ({"probability": 0}, True),
        ({"probability": "100"}, True),
    ],
)
def test_anti_keys_and_probability_are_read_as_lite_reads_them(entry, fires):
    assert bool(active_entries(save("A mill on fire.", {"key": "mill"} | entry)[0], seed=1)) == fires


@pytest.mark.parametrize(("depth", "fires"), [(0, True), ("0", True), ("256", False), (512, True)])
def test_the_search_depth_counts_characters(depth, fires):
    story, _ = save("A mill.", {"key": "mill"}, actions=[" And so on."] * 30, wisearchdepth=depth)
    assert bool(active_entries(story)) == fires


def test_placeholders_come_from_the_saves_settings():
    story, _ = open_story(SAMPLES / "lite-placeholders.json")
    assert seen(story) == "Teacher answers Pupil briefly.\n\nQuestion: Name a river.\nAnswer: "
    assert "{{[INPUT]}}" in story.text
    automatic = {"instruct_starttag": "{{[INPUT]}}", "instruct_endtag": "<|bot|>", "chatopponent": "Bo||$||Cy"}
    own = {"placeholder_tags_data": [{"p": "$HOME", "r": r"C:\1"}]}
    story, _ = save("\n{{[INPUT]}}\n{{USER}} at $HOME{{[INPUT_END]}}{{[OUTPUT]}}{{char}}", settings=automatic | own)
    assert seen(story) == "\n### Instruction:\nUser at C:\\1<|bot|>Bo"
    assert seen(save("{{[SYSTEM]}}{{user}}", settings={"placeholder_tags": False})[0]) == "\n### System:\n{{user}}"


@given(st.lists(st.sampled_from(["\n", "{{[INPUT]}}", "{{user}}", "a"]), max_size=9), st.data())
def test_placeholders_are_replaced_wherever_the_turns_are_cut(pieces, data):
    text = "".join(pieces)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=3))), len(text)]
    turns = [text[start:end] for start, end in itertools.pairwise(cuts)]
    expected = text.replace("\n{{[INPUT]}}\n", "Q").replace("{{[INPUT]}}", "Q").replace("{{user}}", "Ann")
    assert seen(Story(actions=turns, placeholders={"{{[INPUT]}}": "Q", "{{user}}": "Ann"})) == expected


def test_placeholders_cannot_blow_a_story_up():
    with pytest.raises(PlaygroundError, match="far too long"):
        seen(Story(memory="a", placeholders={one: two * 999 for one, two in itertools.pairwise("abcdef")}))


def test_what_differs_from_lite_is_said():
    _, notices = save("{{roll:d6}} <|x|>", {"key": "a,"}, settings={"instruct_sysprompt": "Hi"}, wiinsertlocation="1")
    for words in ("system prompt", "beside the note", "{{roll}}", "is a comment", "stray comma"):
        assert words in " ".join(notices)
    assert save("A", wiinsertlocation="0", anotestr=320, altbranches=[])[1] == []


def test_export_writes_changes_where_lite_reads_them():
    story, _ = save("A", {"key": "a"}, settings={"instruct_starttag": "{{[INPUT]}}", "temperature": 2})
    changes = {"{{[OUTPUT]}}": "\nA:", "{{user}}": "Ann", "$": "gold"}
    entries = (Entry(keys="a", anti_keys="b, c", probability=25),)
    story = story.model_copy(
        update={"placeholders": story.placeholders | changes, "scan_characters": 256, "entries": entries}
    )
    written = json.loads(write_story(story, "kobold"))
    assert written["savedsettings"] == {
        **{"instruct_starttag": "{{[INPUT]}}", "temperature": 2, "instruct_endtag": "\\nA:", "chatname": "Ann"},
        **{"case_sensitive_wi": False, "placeholder_tags": True, "placeholder_tags_data": [{"p": "$", "r": "gold"}]},
    }
    assert written["worldinfo"][0].items() >= {"keyanti": "b, c", "selective": True, "probability": 25}.items()
    assert (written["wisearchdepth"], export_notices(story)) == (256, [])
    assert "1 of the entries" in export_notices(Story(entries=[Entry(whole_words=True)]))[0]


KEYS = st.lists(st.sampled_from(["a", "b, c", "/d{1,2}/"]), max_size=2)
SETTINGS = {"case_sensitive": st.booleans(), "scan_characters": st.sampled_from([None, 0, 9])}
ENTRY = st.builds(
    Entry,
    **dict.fromkeys(("keys", "secondary_keys", "anti_keys"), KEYS),
    **dict.fromkeys(("match_all", "patterns", "whole_words"), st.booleans()),
    probability=st.sampled_from([0, 1, 2.5, 100]),
    **SETTINGS,
)


@given(
    st.builds(
        Story,
        entries=st.lists(ENTRY, max_size=2),
        placeholders=st.dictionaries(st.sampled_from(["{{user}}", "{{[INPUT]}}", "x"]), st.sampled_from(["", "\\n\n"])),
        other=st.sampled_from([{}, {"savedsettings": {"chatname": "Ann"}}]),
        **SETTINGS,
    ),
    st.sampled_from(["playground", "kobold"]),
)
def test_every_option_survives_export(story, kind):
    again, _ = read_story(write_story(story, kind).encode(), "a.json")
    assert again.model_dump(exclude={"other"}) == story.model_dump(exclude={"other"})


def test_our_version_1_puts_what_it_carried_in_force():
    entries = [
        {"keys": ["mill"], "content": "Burnt.", "other": {"keyanti": "fire", "probability": "50"}},
        {"keys": ["mill"], "content": "Old.", "other": {"keyanti": "fire", "keysecondary": "switched off"}},
    ]
    content = {"format": "lm-playground-story", "version": 1, "prompt": "{{user}}: MILL, fire", "entries": entries}
    story, _ = read_story(json.dumps(content | {"other": {"savedsettings": {"chatname": "Ann"}}}).encode(), "a.json")
    assert (seen(story), story.entries[0].probability) == ("Old.\nAnn: MILL, fire", 50)


def test_an_upgrade_leaves_alone_what_the_user_has_set():
    entry = {"probability": 30, "other": {"comment": "Mill"}}
    story = upgraded(Story.of({"case_sensitive": True, "entries": [entry], "other": {"wisearchdepth": 256}}))
    assert (story.case_sensitive, story.entries[0].probability, story.scan_characters) == (True, 30, 256)
