import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.checkpoints.aliases import locate
from playground.checkpoints.families import ConfigFile, recognise
from playground.checkpoints.spec import LoadHost
from playground.model.panels import pack
from playground.model.precision import Stored, choose_precision
from tests.model.test_transformers_executor import reference_of
from tests.support.models import CORPUS, divergence, logits_token_by_token, random_reference

GPT_J_6B = {"model_type": "gptj", "n_layer": 28, "n_embd": 4096, "n_head": 16, "vocab_size": 50400}


@given(outputs=st.integers(1, 200), inputs=st.sampled_from([1, 24, 64, 96, 256]), bits=st.sampled_from([None, 8, 4]))
def test_rounding_stays_within_a_level(outputs, inputs, bits):
    weight = torch.randn(outputs, inputs, generator=torch.Generator().manual_seed(outputs))
    weight[0] = 0
    restored = pack(weight, bits).weights(slice(None)).mT.flatten(0, 1)[:outputs]
    assert (restored - weight).abs().max() <= (2 * weight.abs().max() / (2**bits - 2) if bits else 0)


@pytest.mark.parametrize("family", ["gpt_neox", "gptj", "gpt2", "llama"])
def test_int8_and_int4_on_every_family(tmp_path, family, device):
    random_reference(family).save_pretrained(tmp_path)
    ids = list(CORPUS[0][:30].encode())
    exact, int8, int4 = (
        logits_token_by_token(playground.load(tmp_path, precision=precision, device=device), ids)
        for precision in ("exact", "int8", "int4")
    )
    assert 0 < divergence(exact, int8) < 0.02
    assert divergence(exact, int8) < divergence(exact, int4) < 0.8


def test_int8_keeps_a_pythias_probabilities_and_the_size_of_its_logits(pythia):
    ids = pythia.tokenizer.encode(CORPUS[0])
    exact, int8 = (
        logits_token_by_token(model, ids) for model in (pythia, playground.load("pythia-70m", precision="int8"))
    )
    assert divergence(exact, int8) < 0.02
    assert int8.mean().item() == pytest.approx(exact.mean().item(), rel=0.01)


@pytest.mark.parametrize(
    ("free", "remedy"),
    [(12, r"precision int8 \(\d.\d GB\) or int4 \(\d.\d GB\)"), (7, "precision int4 "), (4, "a smaller model")],
)
def test_auto_never_quantises_and_the_refusal_names_what_fits(free, remedy):
    def chosen(asked, free):
        return choose_precision("gpt-j-6b", asked, config, Stored(torch.float16), torch.device("cpu"), free * 10**9)

    _, config = recognise(ConfigFile(GPT_J_6B, "config"))
    assert chosen("auto", 16) == "exact"
    with pytest.raises(PlaygroundError, match=f"at precision exact.*choose {remedy}") as refusal:
        chosen("auto", free)
    assert [chosen(named, free) for named in refusal.value.fitting] == {12: ["int8", "int4"], 7: ["int4"], 4: []}[free]
    with pytest.raises(PlaygroundError, match="at precision int4"):
        chosen("int4", 4)


def test_auto_does_not_round_a_model_that_runs_through_transformers(tmp_path, monkeypatch):
    (reference := reference_of("phi")).save_pretrained(tmp_path)
    monkeypatch.setattr(LoadHost, "available", lambda *_: 3 * reference.num_parameters())
    with pytest.raises(PlaygroundError, match=r"at precision exact.*choose precision bf16"):
        playground.load(tmp_path, device="cpu")
    assert playground.load(tmp_path, device="cpu", precision="bf16").precision == "bf16"


def test_the_gptj_alias_takes_the_float16_branch():
    assert locate("gpt-j-6b").revision == "float16"
