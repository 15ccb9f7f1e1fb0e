import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import playground
from playground import PlaygroundError, PlaygroundWarning
from playground.cli import main
from playground.model.backends import cpu as kernels
from playground.request import SoftPrompt
from tests.model.test_transformers_executor import reference_of
from tests.support.hooked import Hooked
from tests.support.models import ARCHITECTURES, CORPUS, driven, random_reference, real_model

IDS = list(CORPUS[0].encode())[:20]
NAMES = "When Mary and John went to the store, John gave a drink to"
STEERED = {"steer_toward": "king", "steer_away": "wolf", "steer_layer": 1, "steer_strength": 0.7}


def assert_adds_up(model, prompt, *pair, **options):
    why, logits = model.why(prompt, *pair, **options), model.next_logits(prompt, **options)
    assert why.logit_difference == pytest.approx(float(logits[why.token_id] - logits[why.versus_id]), abs=1e-3)
    assert sum(why.contributions.values()) == pytest.approx(why.logit_difference, abs=1e-3)
    assert sum(why.context) == pytest.approx(sum(part for name, part in why.contributions.items() if "head" in name))
    return why


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_family_matches_hooks_on_transformers(architecture, device, tmp_path):
    reference = random_reference(architecture)
    reference.save_pretrained(tmp_path)
    why = assert_adds_up(playground.load(tmp_path, device=device), IDS, 70, 9)
    logits, contributions, context, attention, lens = Hooked(reference).why(IDS, 70, 9)
    contributions["bias"] = float(logits[70] - logits[9]) - sum(contributions.values())
    assert why.contributions == pytest.approx(contributions, abs=1e-3)
    assert why.context == pytest.approx(context.tolist(), abs=1e-3)
    torch.testing.assert_close(why.attention, attention, atol=1e-4, rtol=0)
    assert [layer.top_token_ids for layer in why.lens] == lens.topk(5).indices.tolist()
    assert [layer.rank for layer in why.lens] == (1 + (lens > lens[:, 70:71]).sum(1)).tolist()
    assert [layer.logprob for layer in why.lens] == pytest.approx(lens.log_softmax(-1)[:, 70].tolist(), abs=1e-3)
    assert_adds_up(playground.load(tmp_path, device=device, precision="int8"), IDS, ablate="head 0.1, mlp 1", **STEERED)


def test_the_name_movers_of_gpt2():
    why = assert_adds_up(real_model("gpt2"), NAMES, " Mary", " John")
    found = [why.logit_difference, *(why.contributions[f"head {name}"] for name in ("9.6", "10.0", "9.9", "10.7"))]
    assert found == pytest.approx([2.006, 1.162, 0.723, 0.427, -1.028], abs=1e-3)


def test_pythias_large_logits_add_up_too(pythia):
    why = assert_adds_up(pythia, NAMES)
    assert [why.token_id, why.versus_id] == pythia.next_logits(NAMES).topk(2).indices.tolist()
    assert pythia.why(NAMES, versus=why.token_id).token_id == why.versus_id
    assert "".join(why.words) == NAMES


def test_on_plain_pytorch_with_one_token_and_with_a_soft_prompt(byte_folder, monkeypatch):
    monkeypatch.setattr(kernels, "why_unavailable", lambda: "a test says so")
    model, soft = playground.load(byte_folder, device="cpu"), SoftPrompt("soft", np.ones((3, 64), np.float32))
    assert assert_adds_up(model, "a", **STEERED).contributions["steering"] == 0
    assert assert_adds_up(model, "ab", soft_prompt=soft).words == ["▪", "▪", "▪", "a", "b"]


def test_it_prefills_once_and_leaves_the_cache_as_it_was(byte_folder):
    model, _ = driven(byte_folder, chunk=8, threaded=True)
    model.why(IDS)
    before = model.next_logits([*IDS, 5])
    model.why(IDS, 3, 8)
    assert model.runner.tokens_processed == len(IDS) + 1
    assert model.next_logits([*IDS, 5]).equal(before)


@pytest.mark.parametrize("kind", ["gemma2", "mamba"])
def test_through_transformers_it_shows_what_holds_and_says_what_does_not(kind):
    reference = reference_of(kind)
    model = playground.load(reference, tokenizer="bytes")
    with pytest.warns(PlaygroundWarning, match="cannot be split"):
        why = model.why(IDS, 70, 9)
    with torch.no_grad():
        output = reference(torch.tensor([IDS]), **({"output_attentions": True} if kind == "gemma2" else {}))
    assert why.logit_difference == pytest.approx(float(output.logits[0, -1, 70] - output.logits[0, -1, 9]), abs=1e-3)
    assert (why.contributions, why.context, why.lens) == ({}, [], [])
    rows = [layer[0, :, -1] for layer in output.attentions] if kind == "gemma2" else []
    torch.testing.assert_close(list(why.attention), rows, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"token": "ab"}, "2 tokens"),
        ({"versus": 999}, "id 999"),
        ({"token": "a", "versus": 97}, "the same token"),
        ({"ablate": "head 2.0"}, "layers 0 to 1"),
        ({"ablate": ["L0H4"]}, "head 0.4.*heads 0 to 3"),
        ({"ablate": "neuron 3"}, "such as head 9.6"),
        (STEERED | {"steer_layer": 2}, "at most 1"),
        (STEERED | {"steer_away": ""}, "steer_away has 0 tokens"),
    ],
)
def test_refusals(byte_model, options, words):
    with pytest.raises(PlaygroundError, match=words):
        byte_model.why("a", **options)


def test_knobs_without_effect_are_named(byte_model):
    notices = byte_model.why("a", temperature=2, steer_toward="b").notices
    assert [notice.split()[0] for notice in notices] == ["steer_toward", "Nothing"]


def test_the_command_and_the_route(tales, tales_server, capsys):
    expected = tales.why("Once upon a tim", "e", "o", ablate="mlp 1").to_dict()
    arguments = ["why", "--model", "tales-byte", "--prompt", "Once upon a tim", "--token", "e", "--versus", "o"]
    main([*arguments, "--ablate", "mlp 1", "--json"])
    body = {"prompt": "Once upon a tim", "token": "e", "versus": 111, "ablate": ["mlp 1"], "attention": True}
    served = tales_server.http.post("/v1/why", json=body).json()
    for found in (json.loads(capsys.readouterr().out), served):
        assert found["contributions"] == pytest.approx(expected["contributions"], abs=1e-3)
    assert np.shape(served["attention"]) == (4, 4, 15)
    main(arguments)
    assert capsys.readouterr().out.startswith('"e" leads "o" by')


def test_on_a_server_it_waits_its_turn(tales, monkeypatch):
    monkeypatch.setattr(tales.guard, "limits", replace(tales.guard.limits, running=1))
    with tales.generate("a", max_new_tokens=300, ban_eos=True) as ahead:
        tales.why("b")
        assert len(ahead.take()) == 300
