"""Outputs of KoboldAI, transformers, text-generation-webui, llama.cpp, Olmax and split_lm."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import playground
from playground.sampling.chain import Chain, state_after
from playground.sampling.deferred import raw_distribution
from playground.sampling.noise import Noise
from playground.sampling.position import Position
from playground.sampling.settings import Settings
from playground.sampling.token_sets import TokenSets
from playground.tokenizer import ByteTokenizer
from tests.support.models import real_model

DATA, BYTES = Path(__file__).parents[1] / "data", ByteTokenizer()
CASES = json.loads((DATA / "sampler_vectors.json").read_text())
OUR_NAMES = {
    "typical": "typical_p",
    "rep_pen": "repetition_penalty",
    "rep_pen_range": "repetition_range",
    "rep_pen_slope": "repetition_slope",
    "use_alt_rep_pen": "repetition_subtractive",
    "bad_words_ids": "banned_phrases",
    "dry_breaker_ids": "dry_sequence_breakers",
}


def tokenizer_ending_on(ids):
    tokenizer = ByteTokenizer()
    tokenizer.eos_ids = frozenset(ids)
    return tokenizer


def arguments_for(case):
    knobs = {OUR_NAMES.get(name, name): value for name, value in case["params"].items()}
    if "dynatemp_low" in knobs:
        low, high = knobs.pop("dynatemp_low"), knobs.pop("dynatemp_high")
        knobs |= {"temperature": (low + high) / 2, "dynatemp_range": (high - low) / 2}
    if "mu" in knobs:
        knobs["mirostat_tau"] = knobs.pop("mu") / 2
    if "eos_token_id" in knobs:
        knobs["tokenizer"] = tokenizer_ending_on([knobs.pop("eos_token_id")])
    if protected := knobs.pop("protected_ids", None):
        knobs["tokenizer"] = tokenizer_ending_on(protected)
    return knobs


def test_no_case_is_lost():
    assert len(CASES) == 134


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reference_vector(case):
    logits = [-np.inf if logit is None else logit for logit in case["logits"]]
    probs = playground.explain(logits, case["history"], **arguments_for(case)).probs
    expected = np.array(case["expected_probs"])
    np.testing.assert_allclose(probs, expected, rtol=0, atol=1e-5)
    assert not probs[expected == 0].any()


@pytest.mark.parametrize("case", json.loads((DATA / "stateful_vectors.json").read_text()), ids=lambda c: c["origin"])
def test_stages_with_state_follow_their_origins_from_step_to_step(case):
    settings, state = Settings.of(case["knobs"]), ()
    for number, step in enumerate(case["steps"]):
        ids = np.arange(len(step["logits"]))
        at = Position(settings, TokenSets(settings, None, len(ids)), ids[:0], Noise(1, 0, number), state)
        outcome = Chain(settings).run(raw_distribution(np.array(step["logits"])), at)
        np.testing.assert_allclose(outcome.final_probs(ids), step["probs"], rtol=0, atol=1e-5)
        state = state_after(outcome, step["chosen"], at)


@pytest.mark.parametrize("penalty", [0.7, 1.3])
def test_the_encoder_penalty_is_that_of_transformers(penalty):
    logits, prompt = torch.randn(1, 12, generator=torch.Generator().manual_seed(1)) * 3, torch.tensor([[0, 3, 3, 5, 9]])
    expected = transformers.EncoderRepetitionPenaltyLogitsProcessor(penalty, prompt)(prompt, logits).softmax(-1)[0]
    found = playground.explain(logits[0], [0, 3, 3, 5, 9, 1, 2], prompt_length=5, encoder_repetition_penalty=penalty)
    np.testing.assert_allclose(found.probs, expected, atol=1e-6)


@pytest.mark.parametrize("case", json.loads((DATA / "contrastive_vectors.json").read_text()), ids=lambda c: c["model"])
def test_contrastive_search_writes_what_transformers_4_wrote(case):
    run = real_model(case["model"]).generate(case["prompt"], max_new_tokens=24, **case["knobs"])
    assert run.samples[0].token_ids == case["token_ids"]


def test_koboldcpps_penalties():
    def logits(history, **knobs):
        probs = playground.explain([4.0] * 256, history, prompt_length=len(history), tokenizer=BYTES, **knobs).probs
        return 4 + np.log(probs / probs[0])

    theirs = {"koboldcpp_penalties": True, "repetition_range": 4}
    halves = logits([1, 2, 3, 5, 6], repetition_penalty=2, repetition_slope=0.25, **theirs)
    assert halves[[1, 2, 3, 5, 6]] == pytest.approx([4, 3.2, 3.2, 2, 2])
    assert logits([1, 2, 3, 5, 6], presence_penalty=1, **theirs)[[1, 2, 6]] == pytest.approx([4, 3, 3])
    dry = {"dry_multiplier": 1, "dry_base": 2, "dry_allowed_length": 1, "dry_sequence_breakers": ["ab"]}
    for text, ours, expected in ((b"abcd!abcd", 2, 2), (b"xbcd!xbcd", 2, -4)):
        assert logits(list(text), **dry)[ord("!")] == pytest.approx(ours)
        assert logits(list(text), koboldcpp_penalties=True, **dry)[ord("!")] == pytest.approx(expected)
