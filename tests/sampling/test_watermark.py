"""The watermark: it is found, it keeps the odds, its p-value is exact, and its key gets out nowhere."""

import json
import logging
import math
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from pydantic import SecretStr

import playground
from playground import PlaygroundError, PlaygroundWarning
from playground.cli import main
from playground.request import Request
from playground.sampling.noise import Noise
from playground.sampling.presets.links import Link
from playground.sampling.settings import HIDDEN, Settings
from playground.sampling.watermark import Detection, Watermark, detect
from playground.tokenizer import ByteTokenizer

KEY, PROMPT = "xyzzy-plugh", "Once upon a time"
KNOBS = {"max_new_tokens": 150, "ban_eos": True, "seed": 1}


@pytest.fixture(scope="module")
def marked(tales):
    return tales.generate(PROMPT, watermark_key=KEY, **KNOBS).text


def test_only_the_marked_text_is_found_and_only_with_its_key(tales, marked):
    assert tales.detect(marked, key=KEY).p_value < 1e-6
    assert tales.detect(f"Somebody said: {marked[40:]}", key=KEY).p_value < 1e-3
    assert tales.detect(marked, key=KEY + "!").p_value > 0.01
    assert tales.detect(tales.generate(PROMPT, **KNOBS).text, key=KEY).p_value > 0.01
    assert tales.detect("abcd", key=KEY).p_value == tales.detect("", key=KEY).p_value == 1


def test_continue_equals_an_unbroken_run_and_seeds_part_after_one_beginning(tales, marked):
    knobs = KNOBS | {"watermark_key": KEY, "written": marked.encode()[:70], "max_new_tokens": 80}
    assert tales.generate(PROMPT, **knobs).continuation == marked
    assert len({sample.text for sample in tales.generate(PROMPT, n=6, **knobs).samples}) > 3


def test_over_keys_the_draw_keeps_the_odds_and_a_repeated_context_is_left_to_the_seed():
    odds, history, ids = np.array([0.6, 0.3, 0.1]), np.array([5, 1, 2, 3, 4]), np.arange(3)
    noises = [Watermark(SecretStr(str(key))).marked(Noise(1, 0, 5), history) for key in range(3000)]
    assert all(noise.draw_key is not None for noise in noises)
    counts = Counter(int((np.log(odds) + noise.gumbel(ids)).argmax()) for noise in noises)
    assert [counts[token] / 3000 for token in range(3)] == pytest.approx(odds, abs=0.03)
    assert Watermark(SecretStr(KEY)).marked(Noise(1, 0, 5), np.array([1, 2, 3, 4, 1, 2, 3, 4])).draw_key is None


@pytest.mark.parametrize("text", ["The quick brown fox jumps over the lazy dog.", "la la la, " * 40])
def test_over_keys_the_p_value_of_any_text_is_uniform(text):
    found = np.sort([detect(text, str(key), ByteTokenizer()).p_value for key in range(500)])
    assert np.abs(found - np.linspace(0, 1, 500)).max() < 1.63 / math.sqrt(500)  # Kolmogorov and Smirnov, at 1%


@pytest.mark.parametrize(("count", "each"), [(1, 3.0), (7, 0.2), (200, 1.2), (200, 3.0), (50_000, 1.01)])
def test_the_p_value_is_a_gamma_tail(count, each):
    expected = torch.special.gammaincc(*torch.tensor([count, count * each], dtype=torch.float64))
    assert Detection([], [], [None, *[each] * count]).p_value == pytest.approx(float(expected), rel=1e-5)


def test_texts_that_a_release_has_marked_stay_detectable():
    found = detect("Once up", "secret", ByteTokenizer())
    assert found.evidence[4:] == pytest.approx([0.1171, 3.1873, 0.6556], abs=1e-4)


@pytest.mark.parametrize(
    "knobs", [{"temperature": 0}, {"top_k": 1}, {"num_beams": 2}, {"particles": 2}, {"penalty_alpha": 0.5, "top_k": 2}]
)
def test_a_run_that_cannot_carry_a_mark_says_so(tales, knobs):
    with pytest.warns(PlaygroundWarning) as notices:
        tales.generate(PROMPT, watermark_key=KEY, max_new_tokens=1, **knobs).wait()
    assert any("watermark_key leaves no mark" in str(notice.message) for notice in notices)


def test_the_commands_and_the_routes_agree(tales, tales_server, marked, tmp_path, capsys, monkeypatch):
    flags = ["--watermark-key", KEY, "--max-new-tokens", "150", "--ban-eos", "--seed", "1"]
    main(["generate", "--model", "tales-byte", "--prompt", PROMPT, *flags])
    assert capsys.readouterr().out == f"{marked}\n"
    (file := tmp_path / "text.txt").write_text(marked)
    monkeypatch.setenv("WATERMARK_KEY", KEY)
    main(["detect", str(file), "--model", "tales-byte", "--json"])
    expected, http = tales.detect(marked, key=KEY), tales_server.http
    assert json.loads(capsys.readouterr().out)["p_value"] == expected.p_value
    body = {"prompt": PROMPT, "watermark_key": KEY, **KNOBS}
    assert http.post("/v1/completions", json=body).json()["choices"][0]["text"] == marked
    answer = http.post("/v1/detect", json={"text": marked, "key": KEY}).json()
    assert (answer["p_value"], answer["evidence"]) == (expected.p_value, expected.evidence)
    assert "key is empty" in http.post("/v1/detect", json={"text": marked, "key": ""}).text


def test_the_key_gets_out_nowhere(tales, tales_server, tmp_path, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    knobs, http = {"watermark_key": KEY, "max_new_tokens": 6}, tales_server.http
    with pytest.warns(PlaygroundWarning):
        run = tales.generate(PROMPT, temperature=0, **knobs)
    study = tales.study([PROMPT], {"one": {}}, out=tmp_path / "study", **knobs)
    things = [run, run.settings, dict(run.settings), run.notices, run._repr_html_(), Request("", Settings(**knobs))]
    things += [study.design, study.to_json(), study.samples.to_csv(), tales.detect("a long text", key=KEY)]
    for refused in (
        lambda: Settings(watermark_key=[KEY]),
        lambda: tales.detect("text", key=KEY + "\ud800"),
        lambda: playground.launch(tales, watermark_key=KEY),
    ):
        with pytest.raises(PlaygroundError, match="key") as refusal:
            refused()
        things += [refusal.value, refusal.value.__context__]
    (prompts := tmp_path / "prompts.txt").write_text(PROMPT)
    flags = ["--model", "tales-byte", "--watermark-key", KEY, "--max-new-tokens", "6"]
    main(["generate", "--prompts", str(prompts), "--out", str(tmp_path / "out.jsonl"), *flags])
    order = {"model": "tales-byte", "prompt": PROMPT, "knobs": knobs, "name": "mine"}
    order |= {"prompts": [PROMPT], "settings": {"one": knobs}, "seeds": ["1"]}
    routes = ("write", "inspect", "score", "check", "code", "export-preset", "study", "make-link")
    answers = {route: http.post(f"/playground/api/{route}", json=order).text for route in routes}
    assert not any('"refusal"' in answer for answer in answers.values())
    assert "os.environ['WATERMARK_KEY']" in answers["code"]
    link = Link.decode(json.loads(answers["make-link"].splitlines()[0].removeprefix("data: "))[0]["link"])
    for path in ("/v1/completions", "/api/v1/generate", "/llama/completion", "/completion", "/v1/why", "/v1/detect"):
        for key in (KEY, [KEY]):
            body = {"text": "a", "key": key} if "detect" in path else {"prompt": "a", **knobs, "watermark_key": key}
            answer = http.post(path, json=body)
            assert answer.status_code < 500
            things += [answer.text, answer.headers]
        things.append(http.post(path, json={"key": KEY} if "detect" in path else knobs).text)  # which lacks its text
    answer = http.post("/engines/completions", params={"prompt": "a", "max_tokens": 2, "watermark_key": KEY})
    logs = [record.getMessage() for record in caplog.records if not record.name.startswith("http")]  # not the client's
    files = [file.read_text() for file in tmp_path.rglob("*") if file.is_file()]
    things += [answer.text, answers, link, logs, files, capsys.readouterr()]
    assert [thing for thing in things if KEY in f"{thing} {thing!r}"] == []
    with pytest.raises(PlaygroundError, match=r"watermark_key is a secret.*give it again"):
        tales.generate(PROMPT, **link.knobs)


def test_a_study_is_marked_and_resumes_only_with_its_key(tales, tmp_path):
    def study(key):
        return tales.study([PROMPT], {"one": {"watermark_key": key}}, out=tmp_path, **KNOBS)

    assert tales.detect(study(KEY).texts[0].text, key=KEY).p_value < 1e-4
    assert study(KEY).design.settings["one"]["watermark_key"].startswith(HIDDEN)
    with pytest.raises(PlaygroundError, match="other settings"):
        study("another")


def test_the_green_list_example(tales, own_samplers):
    z_score = runpy.run_path(str(Path(__file__).parents[2] / "assets/samplers/green_list.py"))["z_score"]
    green, plain = (tales.generate(PROMPT, green_list=bias, green_key=7, **KNOBS) for bias in (4, 1e-9))
    assert z_score(green.samples[0].token_ids, 256, key=7) > 4
    assert max(z_score(plain.samples[0].token_ids, 256, key=7), z_score(green.samples[0].token_ids, 256, key=8)) < 2.5
