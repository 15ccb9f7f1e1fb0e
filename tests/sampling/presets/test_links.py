import base64
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from playground import PlaygroundError
from playground.evaluate.study import Design
from playground.sampling.presets.links import Link
from playground.story import Story

VERSION_1 = (Path(__file__).parents[2] / "data" / "link-v1.txt").read_text().strip()


def test_a_version_1_link_opens():
    assert Link.decode(VERSION_1) == Link(
        model="tales-byte",
        prompt="Once 🤗",
        knobs={"seed": 5, "top_p": 0.9},
        sample=1,
        written=[32, 90],
        picked=[1],
        drawn=12,
    )


def test_a_version_3_link_opens():
    link = Link.decode((Path(__file__).parents[2] / "data" / "link-v3.txt").read_text().strip())
    assert (link.prompt, link.started, link.drawn) == ("No. 12", 2, 2)


@given(st.text(), st.lists(st.integers(0, 50_000)), st.integers(0, 2**64 - 1))
def test_a_link_holds_its_run(prompt, written, seed):
    link = Link(model="m", prompt=prompt, written=written, knobs={"seed": seed})
    assert Link.decode(link.encode()) == link


@given(st.integers(0, len(VERSION_1) - 3), st.sampled_from(["", "A", "é", "%", None]))
def test_a_damaged_link_is_never_misread(place, replacement):
    damaged = VERSION_1[:place] + ("" if replacement is None else replacement + VERSION_1[place + 1 :])
    try:
        link = Link.decode(damaged)
    except PlaygroundError:
        return
    assert link == Link.decode(VERSION_1)


def test_a_link_that_unpacks_to_a_huge_size_is_refused():
    packed = zlib.compress(b'{"model": "m", "prompt": "' + b"a" * 2**25 + b'"}')
    with pytest.raises(PlaygroundError, match="damaged"):
        Link.decode("1." + base64.urlsafe_b64encode(packed).decode())


@pytest.mark.parametrize("item", [b'"",', b"1,", b"[],"])
def test_a_link_of_millions_of_values_is_refused_before_it_is_parsed(item):
    packed = zlib.compress(b'{"model": "m", "prompt": "", "written": [' + item * 4_000_000 + b"1]}", 1)
    with pytest.raises(PlaygroundError, match="at most 500,000"):
        Link.decode("1." + base64.urlsafe_b64encode(packed).decode())


def test_no_link_is_made_that_would_not_open():
    with pytest.raises(PlaygroundError, match="export so long a text"):
        Link(model="m", prompt="", written=[1] * 500_000).encode()


@pytest.mark.parametrize("bad", [[[None]] * 3, dict.fromkeys("abc", 1), [dict.fromkeys("abc", 1)] * 3])
@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (Link, {"model": "m", "prompt": ""}),
        (Story, {}),
        (Design, {"model": "m", "precision": "exact", "prompts": ["a"], "settings": {"a": {}}, "seeds": [1]}),
    ],
)
def test_each_list_of_a_link_a_story_or_a_study_stops_at_its_first_bad_item(kind, fields, bad):
    cases = [{name: bad} for name in kind.model_fields if name not in ("knobs", "other")]
    cases += [{"entries": [{name: bad}]} for name in ("keys", "secondary_keys", "anti_keys") if kind is Story]
    cases += [dict.fromkeys("abc")] if kind is not Design else []
    for case in cases:
        with pytest.raises(ValidationError) as refusal:
            kind.model_validate(fields | case)
        assert refusal.value.error_count() == 1, case
