import itertools
import math
from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from playground import PlaygroundError, PlaygroundWarning, explain
from playground.sampling.distribution import Distribution
from playground.sampling.noise import Noise
from playground.sampling.registry import complete_order, default_order
from playground.sampling.settings import DEFAULTS, KNOBS
from playground.tokenizer import ByteTokenizer

SIX = np.log([0.4, 0.3, 0.15, 0.08, 0.04, 0.03])


def survivors(logits, *history, **knobs):
    return np.flatnonzero(explain(logits, *history, **knobs).probs).tolist()


@pytest.mark.parametrize("temperature", [0, 0.0001, 1e-320])
def test_a_vanishing_temperature_is_greedy(temperature):
    assert explain([845.0, 846.0, -3.0], temperature=temperature).probs.tolist() == [0, 1, 0]


def test_greedy_takes_the_lowest_id_among_equals():
    assert survivors([1, 5, 5], temperature=0) == [1]


def test_top_p_at_its_edges():
    assert survivors(SIX, top_p=0) == [0]
    assert survivors(SIX, top_p=1) == [0, 1, 2, 3, 4, 5]
    assert survivors(torch.tensor([0.5, 0.25, 0.25]).log(), top_p=0.5) == [0]
    assert survivors(SIX, top_p=0.8) == [0, 1, 2]


@pytest.mark.parametrize("order", list(itertools.permutations(["top_k", "top_p", "temperature"])))
def test_a_token_always_survives(order):
    assert survivors(SIX, top_k=1, top_p=0.8, temperature=0.01, sampler_order=order) == [0]


@given(st.integers(0, 99), st.floats(0.1, 6), st.floats(0, 1), st.booleans())
def test_top_p_keeps_the_same_tokens_when_it_looks_at_the_likeliest_first(seed, spread, mass, has_ties):
    logits = np.random.default_rng(seed).normal(0, spread, 30_000).round(1 if has_ties else 9).astype(np.float32)
    with patch("playground.sampling.stages.truncation._HEAD_PROBABILITIES", ()):
        expected = explain(logits, top_p=mass).probs
    np.testing.assert_allclose(explain(logits, top_p=mass).probs, expected, rtol=1e-6)


def test_top_k_beyond_the_vocabulary_and_typical_1_are_off(byte_model):
    plain = byte_model.generate("a", seed=1, max_new_tokens=30).text
    assert byte_model.generate("a", seed=1, max_new_tokens=30, top_k=300, typical_p=1.0).text == plain


def test_a_repeat_never_becomes_likelier_when_all_logits_are_negative():
    logits = [-1.0, -2.0, -3.0]
    assert explain(logits, [1], repetition_penalty=1.5).probs[1] < explain(logits).probs[1]


@given(generated=st.integers(0, 1000), seed=st.integers(0, 99))
def test_counting_penalties_in_short_and_long_runs(generated, seed):
    history = np.random.default_rng(seed).integers(500, size=20 + generated).tolist()
    counts = np.array([history[20:].count(token) for token in range(600)])
    expected = np.exp(-0.5 * (counts > 0) - 0.25 * counts) * 0.9**counts
    knobs = {"presence_penalty": 0.5, "frequency_penalty": 0.25, "punish_rate": 0.9}
    assert explain(np.zeros(600), history, prompt_length=20, **knobs).probs == pytest.approx(expected / expected.sum())


def test_bans_come_before_truncation():
    result = explain(SIX, banned_phrases=[[0], [1]], top_k=1)
    assert result.removed_by == ["banned_phrases", "banned_phrases", None, "top_k", "top_k", "top_k"]


def test_a_ban_may_name_ids_beyond_the_logits():
    assert survivors(np.zeros(92), ban_brackets=True, tokenizer=ByteTokenizer()) == [*range(ord("["))]


def test_the_order_decides_what_top_p_keeps():
    assert survivors(SIX, temperature=0.3, top_p=0.8) == [0, 1]
    assert survivors(SIX, temperature=0.3, top_p=0.8, sampler_order=["top_p", "temperature"]) == [0, 1, 2]


def test_stages_left_out_of_an_order_follow_their_usual_neighbour():
    order = complete_order([0, 1, 2, 3, 4, 5])
    assert order[0] == "repetition_penalty"
    assert order[order.index("top_p") + 1] == "min_p"
    assert order[-5:] == ("temperature", "smoothing_factor", "top_h", "punish_rate", "xtc_probability")
    assert complete_order([]) == complete_order(["temperature"]) == default_order()


def test_independent_filters_judge_one_distribution_from_before_temperature():
    assert survivors(SIX, top_k=3, top_p=0.8) == [0, 1]
    result = explain(SIX, top_k=3, top_p=0.8, temperature=0.5, independent_filters=True)
    np.testing.assert_allclose(result.probs, np.array([0.16, 0.09, 0.0225, 0, 0, 0]) / 0.2725)


def test_the_gate_does_not_spare_tokens_from_typical():
    assert survivors(SIX, typical_p=0.3, max_probability_to_filter=0) == survivors(SIX, typical_p=0.3) != [*range(6)]


@pytest.mark.parametrize(
    ("step", "temperature", "k"), [(0, 2, 5), (1, 2, 5), (2, 0.5, 5), (3, 0.5, 3), (4, 0.5, 3), (5, 1, 3), (6, 1, 1)]
)
def test_schedules_change_at_their_bounds(step, temperature, k):
    history = [0] * step
    scheduled = explain(SIX, history, temperature_schedule=[(2, 2), (0.5, 5)])
    assert scheduled.probs.tolist() == explain(SIX, temperature=temperature).probs.tolist()
    assert len(survivors(SIX, history, top_k=1, top_k_schedule=[(5, 3), (3, 6)])) == k


def test_mirostat_says_that_it_replaces_other_truncations():
    with pytest.warns(PlaygroundWarning, match="top_k is not used"):
        assert survivors(SIX, mirostat_tau=1, top_k=1) == [0, 1]


def test_the_trace_gives_the_funnel():
    trace = explain(SIX, top_k=4, top_p=0.7, min_p=0.01).trace
    funnel = [(stage.knob, stage.tokens_left, round(stage.mass_left, 6), stage.changed) for stage in trace.stages]
    assert funnel == [("top_k", 4, 0.93, True), ("top_p", 2, 0.7, True), ("min_p", 2, 0.7, False)]
    assert [candidate.removed_by for candidate in trace.candidates] == [None, None, "top_p", "top_p", "top_k", "top_k"]
    assert trace.candidates[0].final_probability == pytest.approx(4 / 7)
    assert trace.candidates[0].raw_logprob == pytest.approx(math.log(0.4))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"logits": [1, math.nan]}, "NaN"),
        ({"logits": [[1, 2]]}, "one row"),
        ({"logits": [1, 2], "history": [2]}, "history"),
        ({"logits": [1, 2], "guidance_scale": 2}, "negative_logits"),
        ({"logits": [1, 2], "ban_brackets": True}, "ban_brackets"),
        ({"logits": [1, 2], "banned_phrases": [[0], [1]]}, "No token is left"),
    ],
)
def test_explain_refuses_what_it_cannot_do(arguments, cause):
    with pytest.raises(PlaygroundError, match=cause):
        explain(**arguments)


@pytest.mark.parametrize("spread", [0.5, 3])
@pytest.mark.parametrize(
    ("knobs", "warper"),
    [
        ({"top_k": 40}, transformers.TopKLogitsWarper(40)),
        ({"top_p": 0.95}, transformers.TopPLogitsWarper(0.95)),
        ({"typical_p": 0.9}, transformers.TypicalLogitsWarper(0.9)),
        ({"min_p": 0.05}, transformers.MinPLogitsWarper(0.05)),
        ({"eta_cutoff": 0.0003}, transformers.EtaLogitsWarper(0.0003)),
    ],
)
def test_a_full_size_vocabulary_is_cut_as_transformers_cuts_it(knobs, warper, spread):
    logits = spread * torch.randn(50_000, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    expected = warper(None, logits[None])[0].softmax(-1)
    np.testing.assert_allclose(explain(logits, **knobs).probs, expected, atol=1e-9)


_SLIDERS = {
    name: st.integers(*knob.slider[:2]) if isinstance(DEFAULTS[name], int) else st.floats(*knob.slider[:2])
    for name, knob in KNOBS.items()
    if knob.slider and knob.group in ("Basics", "Truncation", "Repetition", "Temperature shaping")
}


@given(
    logits=st.lists(st.floats(-900, 900), min_size=9, max_size=40),
    history=st.lists(st.integers(0, 7), max_size=30),
    knobs=st.fixed_dictionaries({}, optional=_SLIDERS | {"independent_filters": st.booleans()}),
    order=st.permutations(default_order()),
)
def test_any_settings_give_a_distribution(logits, history, knobs, order):
    result = explain(logits, history, sampler_order=order, seed=1, **knobs)
    assert result.probs.sum() == pytest.approx(1)
    assert all(probability == 0 for probability, knob in zip(result.probs, result.removed_by, strict=True) if knob)


@pytest.mark.parametrize("varied", ["seed", "sample", "step"])
def test_draws_follow_the_probabilities(varied):
    draws = [
        (SIX + Noise(**{"seed": 1, "sample": 0, "step": 0} | {varied: number}).gumbel(np.arange(6))).argmax()
        for number in range(6000)
    ]
    expected = 6000 * np.exp(SIX)
    assert ((np.bincount(draws) - expected) ** 2 / expected).sum() < 20.5  # chi-squared, 5 degrees, p = 0.001


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**16),
    spread=st.sampled_from([0.3, 3, 12]),
    banned=st.sampled_from([0, 1, 200, 700]),
    repeated=st.sampled_from([0, 5, 300]),
    bias=st.sampled_from([0, -100, 3, 100]),
    usual=st.fixed_dictionaries({"top_k": _SLIDERS["top_k"], "dynatemp_range": st.sampled_from([0, 0.4])}),
    knobs=st.fixed_dictionaries({}, optional=_SLIDERS | {"independent_filters": st.booleans()}),
    order=st.just(default_order()) | st.permutations(default_order()),
)
def test_deferred_edits_equal_edits_made_at_once(seed, spread, banned, repeated, bias, usual, knobs, order):
    random = np.random.default_rng(seed)
    logits = (800 + spread * random.standard_normal(9000)).round(2)  # with ties
    ranking = np.argsort(-logits)
    # Bans and penalties fall on the likeliest tokens, where a shortcut would go wrong.
    history = random.choice(ranking[: 2 * repeated + 1], repeated).tolist()
    # A smoothing factor of 1e-300 would round all logits to one, and then ties decide.
    knobs = {name: round(value, 4) if isinstance(value, float) else value for name, value in (usual | knobs).items()}
    # So does rounding in the entropy, where a dynamic temperature sinks to the bar for greedy.
    assume(not knobs["dynatemp_range"] or knobs.get("temperature", 1) > knobs["dynatemp_range"])
    knobs |= {
        "banned_phrases": [[token] for token in ranking[:banned].tolist()],
        "logit_bias": {int(ranking[place]): bias for place in (0, 3, 8000)},
        "sampler_order": order,
    }
    deferred = explain(logits, history, seed=1, **knobs)
    with patch("playground.sampling.explain.raw_distribution", lambda row: Distribution(np.arange(len(row)), row)):
        at_once = explain(logits, history, seed=1, **knobs)
    assert deferred.removed_by == at_once.removed_by
    np.testing.assert_allclose(deferred.probs, at_once.probs, atol=1e-5)
    for one, other in zip(deferred.trace.stages, at_once.trace.stages, strict=True):
        assert (one.knob, one.tokens_left, one.changed) == (other.knob, other.tokens_left, other.changed)
        assert one.mass_left == pytest.approx(other.mass_left, abs=1e-6)
