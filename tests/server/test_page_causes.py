"""The page's handlers for causes, against the Python interface, and the start-token knob."""

import base64
import json
import random

import numpy as np
import pytest
import torch

from playground.request import Request
from playground.sampling.settings import Settings
from playground.server.page.causes import edited_ids
from playground.tokenizer import TextDecoder

TEXT, COPY, PAIR = "The king saw a wolf", "The girl saw a wolf", {"token": 70, "versus": 9}


@pytest.fixture
def ask(tiny_server):
    """The record that a handler's messages add up to, with any refusal."""

    def record(route, **body):
        body = {"model": "tiny-bytes", "prompt": TEXT, **PAIR} | body
        lines = filter(None, tiny_server.http.post(f"/playground/api/{route}", json=body).text.split("\n"))
        found = {"streamed": {}}
        for message in (message for line in lines for message in json.loads(line.removeprefix("data: "))):
            found["streamed"] |= message["figures"] if message["type"] == "progress" else {}
            found |= message if message["type"] == "found" else {}
            found |= {"refusal": message["text"]} if message["type"] == "refusal" else {}
        return found

    return record


def test_what_if_is_patching_of_the_intact_model_behind_any_start_token(ask, byte_model):
    found = ask("what-if", contrast=f"\x04{COPY}", knobs={"ablate": "mlp 0", "start_token": True})
    effects = byte_model.patch(TEXT, COPY, **PAIR, start_token=True)
    assert found["figures"] == pytest.approx(effects.effects, abs=1e-4)
    assert found["streamed"] == pytest.approx(effects.effects, abs=1e-4)
    assert found["first"] == 5
    np.testing.assert_allclose(found["byWord"], effects.by_position[:, 5:].T, atol=1e-4)
    long = ask("what-if", prompt=TEXT + " a" * 20, contrast=COPY + " a" * 20)
    assert ("byWord" in long, len(long["figures"])) == (False, 10)


def test_each_circuit_has_its_own_measured_faithfulness(ask, byte_model):
    found, circuit = ask("circuits", contrast=COPY), byte_model.circuit(TEXT, COPY, **PAIR, edges=1)
    assert [len(one["edges"]) for one in found["circuits"][:4]] == [10, 13, 18, 25]
    for one in found["circuits"][:4]:
        circuit.edges = one["edges"]
        assert one["faithfulness"] == pytest.approx(circuit.test(TEXT, COPY, **PAIR), abs=1e-4)
    assert found["scores"]["head 1.2"] == pytest.approx(list(byte_model.head_scores().loc["head 1.2"]))
    assert ask("circuits", contrast="The wolf saw a wolf")["scores"] == found["scores"]


def test_a_long_texts_pattern_is_cut_to_its_end_and_loses_no_weight(ask, byte_model):
    for prompt, layer, keys in ((TEXT, None, 19), (TEXT * 3, 1, 41)):
        found = ask("patterns", prompt=prompt, layer=layer)
        sent = np.frombuffer(base64.b64decode(found["levels"]), np.uint8).reshape(found["shape"])[-1] / 255
        true = byte_model.activations(prompt, ["attention 1"])["attention 1"][:, -40:].numpy()
        assert sent.shape[-1] == keys
        np.testing.assert_allclose(sent[..., -40:], true[..., -40:], atol=0.002)
        np.testing.assert_allclose(sent[..., :-40].sum(-1), true[..., :-40].sum(-1), atol=0.002)


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("what-if", {"contrast": TEXT}, "the same as the text"),
        ("what-if", {"contrast": "The queen saw a wolf"}, "q|u|e|e|n"),
        ("circuits", {"contrast": ""}, "same number of tokens"),
        ("circuits", {"contrast": "x" * 300}, "context"),
        ("total-effects", {"token": 999}, "no token"),
        ("patterns", {"prompt": TEXT * 3}, "one layer at a time"),
        ("patterns", {"layer": 2}, "attention 2"),
        ("neurons", {"layer": 0, "versus": 70}, "the same token"),
        ("neuron-examples", {"neurons": ["neuron 0.1"], "text": " "}, "is empty"),
        ("neuron-examples", {"neurons": ["mlp 0"], "text": "a"}, "name a neuron"),
    ],
)
def test_refusals(ask, route, body, words):
    assert words in ask(route, **body)["refusal"]


@pytest.mark.parametrize("name", ["byte_model", "bpe_model", "sentencepiece_model"])
def test_an_edited_copy_reads_as_typed_and_untouched_words_keep_their_pieces(name, request):
    tokenizer, draw = request.getfixturevalue(name).tokenizer, random.Random(0)

    def text_of(ids):
        return "".join(map(TextDecoder(tokenizer).push, ids))

    spelt = [token for letter in "king" for token in tokenizer.encode_inside(letter)]
    ids = tokenizer.encode("The wolf met the ") + spelt + tokenizer.encode_inside(" and ran away")
    text = text_of(ids)
    for _ in range(300):
        start = draw.randrange(1, len(text) + 1)
        copy = text[:start] + "".join(draw.choices("ae t", k=draw.randrange(4))) + text[start + draw.randrange(5) :]
        assert text_of(edited_ids(ids, copy, tokenizer)) == copy
    for copy in (text.replace("wolf", "bear"), text.replace("away", "home")):
        edited = edited_ids(ids, copy, tokenizer)
        assert any(edited[at : at + 4] == spelt for at in range(len(edited)))


def test_the_start_token_comes_first_once_and_stays_when_the_context_shifts(byte_model):
    ids = list(TEXT.encode())
    for prompt in (TEXT, [4, *ids]):
        torch.testing.assert_close(byte_model.next_logits(prompt, start_token=True), byte_model.next_logits([4, *ids]))
    plan = byte_model.plan(Request(TEXT * 10, Settings(start_token=True, guidance_scale=2, negative_prompt="a")))
    prompt, negative = (request.text.tokens for request in plan.logits_requests([]))
    assert (prompt[0], len(prompt) <= 128, negative) == (4, True, (4, 97))
    assert "start_token has no effect" in byte_model.plan(Request([4], Settings(start_token=True))).context.notices[0]
