import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.sampling.chain import Chain
from playground.sampling.presets import PRESETS
from playground.sampling.presets.files import read_presets, write_preset

SAMPLES = Path(__file__).parents[2] / "data" / "presets"


def imported(name):
    return read_presets((SAMPLES / name).read_bytes(), name)


def knobs(preset):
    return {name: value for name, value in preset.settings.changed().items() if name != "sampler_order"}


def test_koboldai():
    first, second = imported("kobold.presets")
    assert (first.name, first.not_carried) == ("Fireside", ())
    assert knobs(first) == {
        **{"temperature": 0.7, "top_k": 500, "top_p": 0.9, "tfs": 0.97, "max_new_tokens": 80},
        **{"repetition_penalty": 1.1, "repetition_range": 1024, "repetition_slope": 0.7},
    }
    assert Chain(first.settings).stages == ["repetition_penalty", "top_k", "top_p", "tfs", "temperature"]
    assert (second.name, knobs(second)) == ("Früh 🌅", {"temperature": 1.2})


def test_sillytavern_kobold():
    (preset,) = imported("tavern-kobold.json")
    assert Chain(preset.settings).stages == ["ban_eos", "repetition_penalty", "top_p", "min_p", "temperature"]
    assert (preset.name, preset.settings.max_new_tokens, preset.not_carried) == (
        "tavern-kobold",
        150,
        ("max_length = 4096",),
    )


def test_sillytavern_text_completion():
    (preset,) = imported("tavern-completion.json")
    assert knobs(preset) == {
        **{"min_p": 0.1, "epsilon_cutoff": 0.0003, "frequency_penalty": 0.2, "dynatemp_range": 0.5},
        **{"encoder_repetition_penalty": TAVERN["encoder_rep_pen"]},
        **{"dry_multiplier": 0.8, "dry_sequence_breakers": ("\n", ":")},
    }
    assert Chain(preset.settings).stages == [
        "encoder_repetition_penalty",
        "frequency_penalty",
        "dry_multiplier",
        "epsilon_cutoff",
        "min_p",
        "temperature",
    ]
    assert [line.split()[0] for line in preset.not_carried] == [
        "logit_bias",
        "frequency_penalty",
        "encoder_repetition_penalty",
    ]


def test_text_generation_webui():
    (preset,) = imported("webui.yaml")
    settings = preset.settings
    assert (settings.repetition_range, settings.dry_range, settings.dynatemp_range) == (1024, 1024, 0)
    assert (settings.eta_cutoff, settings.dry_sequence_breakers) == (pytest.approx(0.001078), ("\n", "*"))
    assert Chain(settings).stages[2:] == ["top_n_sigma", "temperature", "smoothing_factor", "top_p", "eta_cutoff"]
    assert [line.split()[0] for line in preset.not_carried] == ["smoothing_curve"]


@pytest.mark.parametrize(
    ("text", "expected", "lost"),
    [
        ("do_sample: false\ntop_p: 0.5", {"temperature": 0}, 0),
        ("mirostat_mode: 2\nmirostat_tau: 8\ntop_p: 0.9", {"mirostat_tau": 8}, 1),
        ("mirostat_mode: 1", {"mirostat_tau": 5, "mirostat_version": 1}, 0),
        ("mirostat_mode: 3", {}, 1),
        ("do_sample: false\nnum_beams: 4\nlength_penalty: 1.2", {"num_beams": 4, "length_penalty": 1.2}, 0),
        ("num_beams: 4\ntop_p: 0.5", {"num_beams": 4}, 1),
        ("do_sample: false\npenalty_alpha: 0.6\ntop_k: 4\ntop_p: 0.5", {"penalty_alpha": 0.6, "top_k": 4}, 0),
        ("penalty_alpha: 0.6\ntop_k: 4", {"top_k": 4}, 1),
        ("adaptive_target: 0.4\nadaptive_decay: 0.8", {"adaptive_target": 0.4, "adaptive_decay": 0.8}, 0),
        ('{"temp": null, "top_k": 4}', {"top_k": 4}, 1),
        ("# Mine\n\nDo_Sample = False,\npenalty_alpha=.6\ntop_k=4  # few\n", {"penalty_alpha": 0.6, "top_k": 4}, 0),
        ("top_p=0.5\nmax_new_tokens=tokens\npad_token_id=tokenizer.eos_token_id", {"top_p": 0.5}, 1),
        ("mirostat_tau: 8\ntop_k: 4", {"top_k": 4}, 0),
    ],
)
def test_switches(text, expected, lost):
    (preset,) = read_presets(text.encode(), "p.yaml")
    assert (knobs(preset), len(preset.not_carried)) == (expected, lost)


@pytest.mark.parametrize("order", [["6", "5", "0", "1", "2", "3", "4"], "6, 5, 0, 1, 2, 3, 4"])
def test_an_order_whose_numbers_are_text(order):
    (preset,) = read_presets(json.dumps({"temp": "0.7", "top_k": "4", "sampler_order": order}).encode(), "p.json")
    assert (Chain(preset.settings).stages, preset.not_carried) == (["temperature", "top_k"], ())


def test_novelai():
    (preset,) = imported("novelai-preset.json")
    assert knobs(preset) == {
        **{"temperature": 1.2, "top_k": 60, "tfs": 0.97, "max_new_tokens": 90},
        **{"repetition_penalty": 1.1, "repetition_range": 512, "repetition_slope": 2},
    }
    assert Chain(preset.settings).stages == ["repetition_penalty", "tfs", "temperature", "top_k"]
    assert preset.not_carried == ("phrase_rep_pen = 'light'",)

    parameters = json.loads((SAMPLES / "novelai-preset.json").read_text())
    order = [{"id": name, "enabled": name != "top_p"} for name in ("tfs", "top_p", "temperature", "top_k")]
    export = {"presetVersion": 3, "name": preset.name, "parameters": parameters | {"order": order}}
    assert read_presets(json.dumps(export).encode(), "x.preset") == [preset]

    more = {"mirostat_tau": 4, "mirostat_lr": 0.2, "math1_temp": 0.3, "min_p": 0.1}
    for order, expected, lost in (
        ([8], {"mirostat_tau": 4, "mirostat_eta": 0.2}, ()),
        ([9, 10], {"min_p": 0.1}, ("math1_temp = 0.3",)),
    ):
        (preset,) = read_presets(json.dumps(more | {"temperature": 2, "order": order}).encode(), "p.json")
        assert (knobs(preset), preset.not_carried) == (expected, lost)


def test_our_own_files():
    for name, settings in PRESETS.items():
        (preset,) = read_presets(write_preset(name, settings).encode(), "p.json")
        assert (preset.name, preset.settings) == (name, settings)
    assert knobs(imported("version-1.json")[0]) == {
        "top_p": 0.9,
        "stop": ("\n",),
        "logit_bias": {" the": -2, 7: 1},
        "top_k_schedule": ((5, 3),),
    }


@pytest.mark.parametrize("name", ["kobold.presets", "webui.yaml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_files_saved_on_windows(name, encoding):
    text = (SAMPLES / name).read_text(encoding="utf-8")
    assert read_presets(text.replace("\n", "\r\n").encode(encoding), name) == imported(name)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"temp": 0.7', "not valid JSON"),
        (b'// mine\n{"temp": 0.7}', "not valid JSON.*no comments"),
        (b'/* mine */ {"temp": 0.7}', "not valid JSON.*no comments"),
        (b'# mine\n{"temp": 0.7}', "not valid JSON.*no comments"),
        (b'{"temp": 0.7 // mine\n}', "not valid JSON.*no comments"),
        (b"top_p=0.5\nimport os", "line 2"),
        (b'{"temperature": 1, "order": [99]}', "no list of NovelAI's samplers"),
        (b'{"temp": "hot"}', "temp is 'hot'"),
        (b'{"temp": NaN}', "no number"),
        (b'{"prompt": "a story"}', "none of the settings"),
        (b"[]", "no presets"),
        (b"top_p: !!python/object/apply:os.getpid []", "not plain YAML"),
        (b"a: &a [1]\ntop_p: *a", "aliases"),
        (b'{"format": "lm-playground-preset", "version": 2}', "newer release"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep"),
        pytest.param(b" " * 2**21, "larger than", id="large"),
    ],
)
def test_damaged_files(content, words):
    with pytest.raises(PlaygroundError, match=f"mine.json.*{words}"):
        read_presets(content, "mine.json")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
TAVERN = json.loads((SAMPLES / "tavern-completion.json").read_text())


@given(
    st.dictionaries(
        st.sampled_from([*TAVERN, "sampler_order", "format", "knobs", "preset", "order", "parameters"]),
        JSON,
        max_size=4,
    )
)
def test_any_values_are_imported_or_refused(changes):
    with contextlib.suppress(PlaygroundError):
        assert len(read_presets(json.dumps(TAVERN | changes).encode(), "p.json")) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        *((f"temperature: !!{tag}", "not plain YAML") for tag in ("bool x", "int ''", "float ''", "timestamp x")),
        ("temperature: " + "1:" * 400 + "1.5", "not plain YAML"),
        ("temperature: " + "[" * 10_000, "nest"),
        ("temperature: " + "{a: " * 10_000, "nests more than 20 deep"),
        ("temperature:\n" + "- " * 100_000, "nests more than 20 deep"),
        ("temperature: [" + "1," * 400_000 + "]", "more than 10,000 values"),
        ("temperature: " + "1:" * 5000 + "1", "line 1 is too long"),
        ("? 0x" + "f" * 5000 + "\n: 1", "line 1 is too long"),
        ("".join(f"%TAG !{n}! x\n" for n in range(99)) + "---\ntop_p: 1", "too many tags"),
        ("[" + '{"temp": 1},' * 1000 + "{}]", "more than 1,000 presets"),
    ],
    ids=lambda value: value[:24],
)
def test_what_would_break_or_stall_the_parser_is_refused(content, words):
    with pytest.raises(PlaygroundError, match=words):
        read_presets(content.encode(), "p.yaml")


@pytest.mark.parametrize(("target", "ours"), [(-0.01, 0), (-1, 0), (0.5, 0.5)])
def test_a_negative_adaptive_target_is_off(target, ours):
    content = {"temp": 0.7, "adaptive_target": target, "adaptive_decay": 0.9}
    (preset,) = read_presets(json.dumps(content).encode(), "p.json")
    assert (preset.settings.adaptive_target, preset.not_carried) == (ours, ())


def test_sillytaverns_chat_preset_gives_its_length_and_not_its_password():
    content = {"temperature": 0.7, "openai_max_tokens": 300, "proxy_password": "hunter2"}
    (preset,) = read_presets(json.dumps(content).encode(), "p.json")
    assert (preset.settings.max_new_tokens, preset.not_carried) == (300, ("proxy_password",))
