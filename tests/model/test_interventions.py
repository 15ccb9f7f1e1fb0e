"""Ablation and steering, against hooks on transformers."""

import pytest
import torch

import playground
from playground.model.backends import cpu as kernels
from playground.request import Request
from playground.sampling.settings import Settings
from tests.support.hooked import Hooked
from tests.support.models import ARCHITECTURES, CORPUS, divergence, driven, random_reference

IDS = list(CORPUS[0].encode())[:16]
ABLATED = {"ablate": ["head 0.1", "head 1.3", "mlp 0"]}
STEERED = {"steer_toward": "king", "steer_away": "a wolf", "steer_layer": 1, "steer_strength": 1.5}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_token_by_token_through_the_cache_and_beside_the_intact_model(architecture, device, tmp_path, monkeypatch):
    reference = random_reference(architecture)
    reference.save_pretrained(tmp_path)
    hooked = Hooked(reference)
    vectors = [1.5 * hooked.steering_vector([4, *b"king"], [4, *b"a wolf"], layer) for layer in (0, 1)]
    cases = [
        ({}, hooked.run(IDS)),
        (ABLATED, hooked.run(IDS, **ABLATED)),
        (STEERED | {"steer_layer": 0}, hooked.run(IDS, steering=(0, vectors[0]))),
        (ABLATED | STEERED, hooked.run(IDS, **ABLATED, steering=(1, vectors[1]))),
    ]
    for reason in (None, "a test says so"):
        monkeypatch.setattr(kernels, "why_unavailable", lambda reason=reason: reason)
        model = playground.load(tmp_path, device=device)
        found = [[model.next_logits(IDS[: end + 1], **knobs) for knobs, _ in cases] for end in range(len(IDS))]
        assert model.runner.tokens_processed == len(cases) * len(IDS)
        for rows, (_, (output, *_)) in zip(zip(*found, strict=True), cases, strict=True):
            assert divergence(output.logits[0], torch.stack(rows)) <= 1e-5


@pytest.mark.parametrize("more", [{}, {"num_beams": 2}, {"guidance_scale": 2}])
def test_variants_share_a_pass_and_each_writes_what_it_would_alone(byte_folder, more):
    knobs = [{}, ABLATED, STEERED, STEERED | {"steer_strength": -1}]
    usual = {"seed": 1, "max_new_tokens": 12, "ban_eos": True} | more
    alone = [driven(byte_folder)[0].generate(IDS, **usual, **own).text for own in knobs]
    model, _ = driven(byte_folder, chunk=32)
    runs = [model.generate(IDS, **usual, **own) for own in knobs]
    assert [run.text for run in runs] == alone
    assert len(set(alone)) == len(knobs)
    assert model.runner.forward_passes < 2 * 12


def test_scores_and_the_inspector_see_the_variant(byte_model):
    (sample,) = byte_model.generate(IDS, max_new_tokens=4, seed=1, ban_eos=True, **STEERED).samples
    assert byte_model.score(IDS + sample.token_ids, **STEERED).logprobs[-4:] == pytest.approx(sample.logprobs, abs=1e-4)
    requests = (Request(IDS, Settings.of(own)) for own in ({}, ABLATED))
    intact, ablated = (byte_model.inspect(request)[0].entropy for request in requests)
    assert intact != ablated
