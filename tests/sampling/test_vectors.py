"""Outputs of KoboldAI, transformers, text-generation-webui, Olmax and split_lm."""

import json
from pathlib import Path

import numpy as np
import pytest

import playground
from playground.tokenizer import ByteTokenizer

CASES = json.loads((Path(__file__).parents[1] / "data" / "sampler_vectors.json").read_text())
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
