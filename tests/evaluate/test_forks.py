"""Forks, against probabilities that are enumerated with transformers."""

import functools
import json
import math
import pickle
import re

import httpx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError, PlaygroundWarning
from playground.cli import main
from playground.evaluate.forks.estimates import Tally, allocation, estimates, may_move, wilson
from playground.evaluate.forks.outcome import Outcome
from playground.evaluate.forks.search import forks_program
from playground.server.limits import Limits
from tests.support.browser import eventually, running
from tests.support.models import random_reference

PROMPT, END, LENGTH = "Once", "\x04", 6
KNOBS = {"regex": "[ab.]*", "temperature": 3, "stop": [".."], "max_new_tokens": LENGTH}
STORY = {"prompt": "The old k", "text": "ing said", "outcome": "said|was", "n": 4, "seed": 1, "temperature": 0.8}


@pytest.fixture(scope="module")
def truth():
    reference, letters = random_reference("gptj"), "ab." + END

    @functools.cache
    @torch.no_grad()
    def chances(text):
        logits = reference(torch.tensor([list((PROMPT + text).encode())])).logits[0, -1].double()
        return (logits[list(letters.encode())] / KNOBS["temperature"]).softmax(0).tolist()

    def probability(text, outcome):
        if len(text) == LENGTH or text.endswith((END, "..")):
            return float(bool(re.search(outcome, text.removesuffix(END).removesuffix(".."))))
        return sum(p * probability(text + letter, outcome) for letter, p in zip(letters, chances(text), strict=True))

    return lambda text, outcome: np.array([probability(text[:end], outcome) for end in range(len(text) + 1)])


@pytest.mark.parametrize(("text", "outcome"), [("b.aab.", "ab"), ("abab", "a$"), ("aba..", r"\."), ("bab" + END, "bb")])
def test_estimates_are_unbiased_and_intervals_cover_the_truth(byte_model, truth, text, outcome):
    expected = truth(text, outcome)
    runs = [byte_model.forks(PROMPT, list(text.encode()), outcome, 8, seed=seed, **KNOBS) for seed in range(20)]
    found, low, high = np.array([run.estimates for run in runs]).transpose(2, 0, 1)
    is_open = abs(expected - 0.5) < 0.5 - 1e-9  # sums of probabilities are rounded
    assert is_open.sum() >= 4
    assert ((low <= expected) & (expected <= high))[:, is_open].mean() >= 0.9
    assert (abs(found.mean(0) - expected) <= 3 * np.sqrt(expected * (1 - expected) / (20 * 4)) + 1e-6).all()
    assert (found[:, -1] == expected[-1]).all() or text == "abab"
    assert (high - low)[:, is_open].mean() < 0.6


def test_a_seed_repeats_it_and_stopping_at_a_match_changes_nothing(byte_model):
    first, again, whole, other = (
        byte_model.forks(PROMPT, "b.aab.", outcome, seed=seed, **KNOBS)
        for outcome, seed in [("ab", 1), ("ab", 1), (lambda text: "ab" in text, 1), ("ab", 2)]
    )
    assert first == again
    assert first.estimates != other.estimates
    early = [{each.place: [] for each in first.continuations} for _ in range(2)]
    for texts, forks in zip(early, (first, whole), strict=True):
        for each in forks.continuations:
            texts.get(each.place, []).append(each)
    pairs = [pair for place in early[0] for pair in zip(early[0][place], early[1][place], strict=False)]
    assert all(long.text.startswith(short.text) and long.has_outcome == short.has_outcome for short, long in pairs)
    assert any(long.text != short.text for short, long in pairs)
    assert list(first.to_frame()) == ["token", "probability", "low", "high"]
    assert first.to_frame().iloc[-2:].values.tolist() == [["b", 1, 1, 1], [".", 1, 1, 1]]


def test_the_knobs_act_as_in_a_run(tales):
    knobs = {"mirostat_tau": 0.5, "repetition_penalty": 1.3, "guidance_scale": 1.5, "negative_prompt": "A"}
    knobs |= {"max_new_tokens": 12, "seed": 1}
    text = tales.generate("The old k", **knobs).text
    scored = tales.score(text, prompt="The old k", **knobs | {"max_new_tokens": None, "seed": None})
    assert tales.forks("The old k", text, "@", 2, **knobs).follows == pytest.approx(np.exp(scored.final_logprobs))
    greedy = {"temperature": 0, "repetition_penalty": 1.5, "max_new_tokens": 12}
    text = tales.generate("The old k", **greedy).text
    assert tales.forks("The old k", text, re.escape(text), **greedy).estimates == [(1, 1, 1)] * 13
    turned = tales.forks("The old k", "x", "@", 1, **greedy)
    assert [each.text for each in turned.continuations if not each.place] == [text]
    assert not any(tales.forks("The old k", text, "@", 1, xtc_probability=0.5).follows)
    with pytest.warns(PlaygroundWarning, match="num_beams is not used"):
        tales.forks("The old k", "ing", "@", num_beams=2)


def test_chat_messages_and_a_worker(chat_model):
    messages = [{"role": "user", "content": "Hi"}]
    forks = chat_model.forks(messages, "The king", "e", 3, seed=1)
    assert forks == chat_model.forks(chat_model.render(messages, tokenize=True), "The king", "e", 3, seed=1)
    sent = pickle.loads(pickle.dumps(forks_program(chat_model, messages, "The king", "e", 3, seed=1)))
    assert list(chat_model.results(sent))[-1] == forks


def test_the_drawing_keeps_text_as_text(byte_model):
    forks = byte_model.forks(PROMPT, "<b>", "<b>", 16, seed=1)
    assert forks.finding.startswith("Token 3, “>”, did most")
    assert "&lt;b&gt;" in forks._repr_html_()
    assert "<b>" not in forks._repr_html_()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": ""}, "at least one token"),
        ({"outcome": "(died"}, "no usable regular expression"),
        ({"outcome": ""}, "must be a regular expression"),
        ({"outcome": "(a|aa)+$", "text": "a" * 60 + "b"}, "takes too long"),
        ({"n": 0}, "n must be"),
        ({"max_new_tokens": 3}, "counts from the prompt"),
        ({"stop": ["g s"]}, "goes on after the stop string"),
        ({"regex": "[0-9]+"}, "does not allow"),
    ],
)
def test_refusals(byte_model, change, message):
    with pytest.raises(PlaygroundError, match=message):
        byte_model.forks(**STORY | change)


@given(
    st.lists(st.sampled_from(["a", "b", " ", r"\b", r"\B", "$", "a*", "a*+", "(?!b+a)", "(?<=a)", "|"]), min_size=1),
    *[st.text("ab \n", max_size=5)] * 2,
)
def test_a_certain_outcome_holds_however_the_text_goes_on(parts, beginning, rest):
    outcome = Outcome("".join(parts))
    assert outcome.holds(beginning + rest) or not outcome.is_certain(beginning)


def test_a_word_is_certain_only_behind_its_boundary():
    assert [Outcome(r"(?i)\bdie\b").is_certain(text) for text in ("Die", "Diet it", "Die. A")] == [False, False, True]
    assert Outcome("a/b").is_certain("a/b")


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30), st.integers(1, 64), st.booleans())
def test_every_point_is_worth_n_continuations_for_fewer(follows, n, ending):
    counts = allocation(follows, n)
    assert all(count <= math.ceil(n * (1 - q)) for count, q in zip(counts, follows, strict=True))
    found = estimates(follows, [Tally(0, count) for count in counts], ending)
    assert all(each.high - each.low <= wilson(0, n)[1] + 2e-5 for each in found)


@given(st.lists(st.builds(Tally, st.integers(0, 8), st.just(8)), min_size=1, max_size=9), st.data())
def test_a_places_own_continuations_do_not_decide_how_many_it_gets(tallies, data):
    place = data.draw(st.integers(0, len(tallies) - 1))
    others = ([*tallies[:place], Tally(hits, 8), *tallies[place + 1 :]] for hits in (0, 4, 8))
    assert len({may_move(place, own, Tally(0, 16), 0.5) for own in others}) == 1
    assert [may_move(at, [Tally(0, 8)] * 5, Tally(16, 16), 1) for at in range(5)] == [False, False, True, True, True]


def test_the_command_and_the_route_give_pythons_figures(tales, tales_server, capsys):
    expected = tales.forks(**STORY).to_dict()
    flags = [f"--{name}={value}" for name, value in STORY.items()]
    main(["forks", *flags, "--model", "tales-byte", "--device", "cpu", "--json"])
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    served = tales_server.http.post("/v1/forks", json=STORY).json()
    assert rows == served["tokens"] == [pytest.approx(row, abs=1e-4) for row in expected["tokens"]]
    assert served["continuations"] == expected["continuations"]
    assert "event: progress" in tales_server.http.post("/v1/forks", json=STORY | {"stream": True}).text
    assert "no knob" in tales_server.http.post("/v1/forks", json=STORY | {"story": "miller.json"}).json()["detail"]


def test_a_servers_limits_hold_and_hanging_up_stops_it():
    with running("tales-byte", limits=Limits(batch=300, samples=64, tokens=400)) as server:
        for change, flag in [
            ({"text": "a" * 301}, "batch"),
            ({"n": 65}, "samples"),
            ({"max_new_tokens": 401}, "tokens"),
        ]:
            assert f"--limit-{flag}" in server.http.post("/v1/forks", json=STORY | change).json()["detail"]
        with pytest.raises(httpx.ReadTimeout):
            server.http.post("/v1/forks", json=STORY | {"text": "a" * 300, "n": 64}, timeout=0.5)
        eventually(lambda: not server.pool.get("tales-byte").runs_in_progress, 5)
