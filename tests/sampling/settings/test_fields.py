import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError, PlaygroundWarning
from playground.sampling.notices import idle_knob_notices
from playground.sampling.presets import PRESETS
from playground.sampling.reference import with_knob_reference
from playground.sampling.settings import Settings
from playground.sampling.text_forms import from_entries, panel_values
from playground.server.page.payloads import panel_settings


@pytest.mark.parametrize(
    ("knobs", "words"),
    [
        ({"top_p": 1.5}, "top_p must be a number that is at least 0 and at most 1, not 1.5"),
        ({"temperature": math.nan}, "temperature .* not nan"),
        ({"temperature": math.inf}, "temperature"),
        ({"top_k": 2.5}, "top_k must be a whole number"),
        ({"seed": -1}, "seed"),
        ({"temprature": 1}, r"did you mean temperature\?"),
        ({"stop": [""]}, "stop must not have an empty entry"),
        ({"stop": 5}, "stop cannot take 5"),
        ({"logit_bias": {1: 500}}, "logit_bias cannot take 500"),
        ({"logit_bias": {1: math.nan}}, "logit_bias"),
        ({"sampler_order": ["top_pp"]}, r"sampler_order has no stage 'top_pp' \(did you mean top_p"),
        ({"sampler_order": ["top_p", "top_p"]}, "lists top_p twice"),
        ({"sampler_order": [0, 1, 2]}, "each of 0 to 6"),
        ({"top_k_schedule": [(5, 3), (2, 3)]}, "top_k_schedule needs bounds"),
        ({"min_new_tokens": 9, "max_new_tokens": 8}, "min_new_tokens .* max_new_tokens"),
        ({"n": 3, "best_of": 2}, "best_of .* n"),
        ({"n": 3, "num_beams": 2}, "num_beams .* n"),
        ({"best_of": 2, "num_beams": 2}, "best_of .* num_beams"),
    ],
)
def test_bad_values_are_refused_by_name(knobs, words):
    with pytest.raises(PlaygroundError, match=words):
        Settings.of(knobs)


@pytest.mark.parametrize(
    ("knobs", "words"),
    [
        ({"dry_base": 2}, "dry_base has no effect while dry_multiplier is off"),
        ({"negative_prompt": "x"}, "negative_prompt has no effect"),
        ({"num_beams": 2, "top_p": 0.5}, "top_p is not used"),
    ],
)
def test_a_knob_without_effect_is_reported(byte_model, knobs, words):
    with pytest.warns(PlaygroundWarning, match=words):
        byte_model.generate("a", max_new_tokens=1, **knobs)


def test_a_stage_that_is_off_is_not_said_to_be_replaced():
    notices = idle_knob_notices(Settings(adaptive_target=0.3, penalty_alpha=0.6))
    assert notices == ["penalty_alpha has no effect while top_k is off."]


@pytest.mark.parametrize("name", PRESETS)
def test_presets_have_no_idle_knob(name):
    assert idle_knob_notices(PRESETS[name]) == []


@pytest.mark.parametrize(
    ("name", "entries", "value"),
    [
        ("stop", ["\\n\\n", '" and "', "[1]", "C:\\users"], ("\n\n", " and ", "[1]", "C:\\users")),
        ("banned_phrases", ["wolf", "[2, 5]"], ("wolf", (2, 5))),
        ("logit_bias", ['" the": -5', "7=2", '":": 1', '{"9": 3}'], {" the": -5, 7: 2, ":": 1, 9: 3}),
        ("temperature_schedule", ["2 until 2, 0.5:5"], ((2, 2), (0.5, 5))),
        ("top_k_schedule", ["[[8, 3]]"], ((8, 3),)),
        ("seed", [" 18446744073709551615 "], 2**64 - 1),
    ],
)
def test_typed_values(name, entries, value):
    assert getattr(Settings.of({name: from_entries(name, entries)}), name) == value


_TEXTS = st.text(st.sampled_from(list(' \n\t\r\\"[]:=,n1a🤗')), min_size=1, max_size=6)


@given(
    st.fixed_dictionaries(
        {
            "stop": st.lists(_TEXTS),
            "banned_phrases": st.lists(_TEXTS | st.lists(st.integers(0, 9), min_size=1)),
            "dry_sequence_breakers": st.lists(_TEXTS | st.integers(0, 9)),
            "logit_bias": st.dictionaries(_TEXTS | st.integers(0, 9), st.floats(-100, 100)),
            "negative_prompt": _TEXTS,
        }
    )
)
def test_settings_survive_being_shown_in_the_panel(knobs):
    settings = Settings.of(knobs)
    assert panel_settings(panel_values(settings)) == settings


def test_the_knob_reference_is_up_to_date():
    page = (Path(__file__).parents[3] / "docs" / "knobs.md").read_text()
    assert page == with_knob_reference(page.replace("| Top-p |", "| stale |")), "run make docs"
