import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.story.files import open_story, write_story
from tests.support.stories import read_story

SAMPLES = Path(__file__).parents[1] / "data" / "stories"
NAMES = ["kobold-1.json", "kobold-2.json", "version-1.json", "version-2.json"]
NAMES += ["lite-case-blind.json", "lite-placeholders.json", "tavern-lorebook.json", "novelai.lorebook"]


def sample(name):
    return read_story((SAMPLES / name).read_bytes(), name)


def test_koboldai_version_1_and_lite():
    story, notices = sample("kobold-1.json")
    assert (story.memory, story.note, story.note_template, len(story.actions)) == (
        "The miller is poor.",
        "A fairy tale.",
        "[Style: <|>]",
        3,
    )
    assert [(entry.keys, entry.secondary_keys, entry.constant) for entry in story.entries] == [
        (("wolf", "Greymane"), (), False),
        (("daughter",), ("castle",), False),
        ((), (), True),
    ]
    assert story.entries[2].probability == 50
    assert "without effect here: Lite's mode and sampler settings" in notices[0]
    again = json.loads(write_story(story, "kobold"))
    assert (again["wifolders_l"], again["worldinfo"][0]["comment"], again["worldinfo"][2]["keysecondary"]) == (
        [7],
        "main beast",
        "unused",
    )


def test_koboldai_version_2_whose_pickles_are_never_decoded(monkeypatch):
    monkeypatch.setattr("binascii.a2b_base64", lambda *_, **__: pytest.fail("decoded"))
    story, _ = sample("kobold-2.json")
    assert (story.name, story.text, story.note, story.note_depth, story.keep_prompt, story.dynamic) == (
        "United tale",
        "Zero. Two. Ten.",
        "Dark.",
        2,
        True,
        True,
    )
    (entry,) = story.entries
    assert (entry.secondary_keys, entry.content) == (("Ten",), "base64:Y29zCmdldHBpZAoodFIu")


@pytest.mark.parametrize("name", ["version-1.json", "version-2.json"])
def test_our_files_open_whole_and_are_written_in_the_newest_version(name):
    written, stored = json.loads(write_story(sample(name)[0], "playground")), json.loads((SAMPLES / name).read_text())
    for new, old in zip(written.pop("entries"), stored.pop("entries"), strict=True):
        assert new.items() >= old.items()
    assert written.items() >= (stored | {"version": 2}).items()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", ["playground", "kobold"])
def test_import_export_and_import_again_loses_nothing(name, kind):
    story, _ = sample(name)
    again, _ = read_story(write_story(story, kind).encode(), "again.json")
    if kind == "kobold" and not story.other:  # it may have gained Lite's settings
        again = again.model_copy(update={"other": {}})
    assert again == story


@given(st.text(st.sampled_from(list("ab \n{国")), min_size=1).filter(str.strip))
def test_plain_text_comes_back_as_it_was(text):
    assert write_story(read_story(text.encode(), "tale.txt")[0], "text") == text


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_files_saved_on_windows(name, encoding):
    text = (SAMPLES / name).read_text(encoding="utf-8")
    assert read_story(text.replace("\n", "\r\n").encode(encoding), name) == sample(name)


def test_line_ends_of_windows_inside_json_become_line_feeds():
    saved = {"gamestarted": True, "prompt": "A\r\nB\r", "memory": "M\r\nN", "actions": ["\nC"]}
    story, _ = read_story(json.dumps(saved).encode(), "a.json")
    assert (story.text, story.memory) == ("A\nB\nC", "M\nN")


def test_optional_keys_may_be_missing():
    story, _ = read_story(
        b'{"gamestarted": true, "prompt": "A", "memory": "", "actions": ["B"], "authorsnote": null}', "a.json"
    )
    assert (story.text, story.entries, story.note_template) == ("AB", (), "[Author's note: <|>]")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"gamestarted": true, "prompt": "A', "not valid JSON"),
        (b'{"temp": 0.7}', "no story"),
        (b"[1]", "no story"),
        (b"", "empty"),
        (b"PK\x03\x04\0\0", "not plain text"),
        (b'{"actions": [1]}', "actions.0"),
        (b'{"actions": [], "worldinfo": [3]}', "damaged actions or world info"),
        (b'{"format": "lm-playground-story", "version": 3}', "newer release"),
    ],
)
def test_wrong_files_are_named(content, words):
    with pytest.raises(PlaygroundError, match=f"mine.json .*{words}"):
        read_story(content, "mine.json")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(PlaygroundError, match="larger than 70 MB"):
        open_story(tmp_path / "huge.txt")


@given(st.sampled_from(NAMES), st.data())
def test_any_value_in_any_place_is_read_or_refused(name, data):
    content = holder = json.loads((SAMPLES / name).read_text(encoding="utf-8"))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not isinstance(holder[key], dict | list) or not holder[key] or data.draw(st.booleans()):
            break
        holder = holder[key]
    holder[key] = data.draw(st.sampled_from([None, True, -1, 1e999, "", "\ud83e", [], [[]], {}, {"a": 1}]))
    with contextlib.suppress(PlaygroundError):
        assert (
            json.loads(write_story(read_story(json.dumps(content).encode(), name)[0], "kobold"))["actions"] is not None
        )


@pytest.mark.parametrize("content", ['{"actions": []}', '{"name": "ci", "actions": null}', '{"file_version": 3}'])
def test_other_programs_json_is_no_empty_story(content):
    with pytest.raises(PlaygroundError, match="is no story"):
        read_story(content.encode(), "other.json")
