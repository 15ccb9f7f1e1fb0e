"""Activations, gradients and edits at every site, against hooks on transformers."""

import re

import pytest
import torch
import transformers

import playground
from playground import PlaygroundError
from playground.model.backends import cpu
from tests.model.test_transformers_executor import reference_of
from tests.support.hooked import Hooked
from tests.support.models import ARCHITECTURES, CORPUS, driven, random_reference, real_model

IDS = list(CORPUS[0].encode())[:14]
REAL = {"gpt2": "openai-community/gpt2", "pythia-70m": "EleutherAI/pythia-70m"}
REAL["smollm2-135m-instruct"] = "HuggingFaceTB/SmolLM2-135M-Instruct"


def assert_close(found, expected, share=1e-3):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (torch.float32, tensor.shape), name
        assert (found[name] - tensor).abs().max() <= share * tensor.abs().max(), name


def assert_matches(model, reference, ids, token, versus):
    values, gradients = Hooked(reference).sites(ids, token, versus)
    assert_close(model.activations(ids, values), values)
    assert_close(model.gradients(ids, gradients, token, versus), gradients)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_site_of_each_family(architecture, device, tmp_path):
    (reference := random_reference(architecture)).save_pretrained(tmp_path)
    assert_matches(playground.load(tmp_path, device=device), reference, IDS, 70, 9)


def real_case(name):
    model = real_model(name)
    reference = transformers.AutoModelForCausalLM.from_pretrained(REAL[name], dtype=torch.float32)
    ids = model.tokenizer.encode("When Mary and John went out, John gave it to")
    return model, reference.eval(), ids, *model.tokenizer.encode_inside(" Mary John")


@pytest.mark.parametrize("name", ["gpt2", "smollm2-135m-instruct"])
def test_every_site_of_real_models(name):
    assert_matches(*real_case(name))


def test_pythias_sites_are_as_near_to_float64_as_those_of_transformers(monkeypatch):
    """Its attention scores are so large that float32's rounding alone moves a gradient by 2%."""
    model, reference, ids, *pair = real_case("pythia-70m")
    theirs = Hooked(reference).sites(ids, *pair)
    monkeypatch.setattr(torch.nn.functional, "softmax", lambda x, dim, dtype=None: x.softmax(dim))
    true = Hooked(reference.double()).sites(ids, *pair)
    ours = model.activations(ids, true[0]), model.gradients(ids, true[1], *pair)
    for found, single, double in zip(ours, theirs, true, strict=True):
        gap = max((single[name] - value).abs().max() / value.abs().max() for name, value in double.items())
        assert_close(found, double, max(1e-3, 3 * gap))
    first = [name for name in true[0] if re.search(r" [012]\b", name)]  # before the scores grow
    assert_close({name: ours[0][name] for name in first}, {name: theirs[0][name] for name in first})


@pytest.mark.parametrize("precision", ["bf16", "fp16", "int8", "int4"])
def test_each_precision_has_gradients_of_its_own_function(byte_folder, byte_model, precision):
    model = playground.load(byte_folder, precision=precision, device="cpu")
    gradient = model.gradients(IDS, ["resid 0"], 70, 9)["resid 0"]
    if precision in ("bf16", "fp16"):
        assert_close({0: gradient}, {0: byte_model.gradients(IDS, ["resid 0"], 70, 9)["resid 0"]}, 0.25)
        return
    step = 0.002 * gradient / gradient.norm()
    up, down = (model.next_logits(IDS, edits={"resid 0": lambda x, _, s=s: x + s}) for s in (step, -step))
    assert float((up - down)[70] - (up - down)[9]) == pytest.approx(2 * float((gradient * step).sum()), rel=0.02)


def test_plain_pytorch_gives_the_kernels_figures(byte_folder, byte_model, monkeypatch):
    monkeypatch.setattr(cpu, "why_unavailable", lambda: "a test says so")
    plain, sites = playground.load(byte_folder, device="cpu"), ["q 1", "attention 1", "head 0.2", "neuron 1.5"]
    assert_close(plain.activations(IDS, sites), byte_model.activations(IDS, sites))
    assert_close(plain.gradients(IDS, sites), byte_model.gradients(IDS, sites))


def test_a_list_of_texts_gives_what_each_does_alone(byte_model):
    texts, sites = [CORPUS[0][:size] for size in (1, 90, 7, 100, 100, 2)], ["attention 1", "neuron 0.3", "resid 2"]
    for method in (byte_model.activations, byte_model.gradients):
        for found, text in zip(method(texts, sites), texts, strict=True):
            assert_close(found, method(text, sites), 1e-4)


SITES = [
    "resid 0",
    "resid 2",
    "q 1",
    "k 0",
    "v 1",
    "attention 0",
    "z 1.1",
    "head 0.1",
    "mlp 1",
    "neurons 0",
    "neuron 1.7",
]


@pytest.mark.parametrize("architecture", ["gptj", "gemma3"])
def test_an_edit_acts_alike_through_the_cache_and_in_one_pass(architecture, tmp_path):
    random_reference(architecture).save_pretrained(tmp_path)
    model, _ = driven(tmp_path, chunk=5)
    plain = model.generate(IDS, seed=1, max_new_tokens=6, ban_eos=True).samples[0]
    for site in SITES:

        def edit(x, positions, site=site):
            weights = 0.2 + positions / 10
            return x * (weights[:, None] if site == "attention 0" else weights.view(-1, *[1] * (x.ndim - 1)))

        edits = {site: edit}
        (sample,) = model.generate(IDS, seed=1, max_new_tokens=6, ban_eos=True, edits=edits).samples
        assert sample.logprobs != plain.logprobs, site
        assert model.score(sample.token_ids, prompt=IDS, edits=edits).logprobs == pytest.approx(
            sample.logprobs, abs=1e-3
        )
        before, after = (model.activations(IDS, [site], edits=own)[site] for own in (None, edits))
        torch.testing.assert_close(after, edit(before, torch.arange(len(IDS))))
        why = model.why(IDS, 70, 9, edits=edits)
        logits = model.next_logits(IDS, edits=edits)
        assert sum(why.contributions.values()) == pytest.approx(float(logits[70] - logits[9]), abs=1e-3), site


def test_zeroing_edits_are_ablation(byte_model):
    edits = dict.fromkeys(["head 0.1", "mlp 1"], lambda x, _: x.zero_())
    ablated = byte_model.next_logits(IDS, ablate=list(edits))
    torch.testing.assert_close(byte_model.next_logits(IDS, edits=edits), ablated, atol=1e-4, rtol=0)


def test_edited_runs_change_no_plain_text_and_share_no_cache(byte_folder):
    knobs = {"seed": 1, "max_new_tokens": 12, "ban_eos": True}
    alone = driven(byte_folder)[0].generate(IDS, **knobs).samples
    model, _ = driven(byte_folder, chunk=64)
    scale = [3.0]
    edits = dict.fromkeys(SITES, lambda x, _: x.mul_(scale[0]))
    broken = {"resid 1": lambda x, _: x * float("nan")}
    edited, plain, failing = (model.generate(IDS, **knobs, edits=own) for own in (edits, None, broken))
    assert plain.samples == alone != edited.samples
    assert model.runner.forward_passes == 12
    with pytest.raises(PlaygroundError, match="NaN"):
        failing.wait()
    scale[0] = 1.0  # the very same functions
    assert model.generate(IDS, **knobs, edits=edits).text == alone[0].text


def test_an_edit_sees_each_position_once(bpe_model):
    seen = []
    note = {"mlp 0": lambda x, positions: seen.extend(positions.tolist()) or x}
    bpe_model.generate([5, 6, 7] * 4, temperature=0, max_new_tokens=20, ban_eos=True, edits=note).wait()
    assert seen == list(range(31))


def test_chat_messages_are_a_prompt(chat_model):
    messages = [{"role": "user", "content": "The king"}]
    assert len(chat_model.activations(messages, ["resid 1"])["resid 1"]) == len(chat_model.why(messages).token_ids) > 5


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"resid 3": abs}, "no resid 3, as this model has layers 0 to 2"),
        ({"head 1.4": abs}, "heads 0 to 3"),
        ({"neuron 0.256": abs}, "neurons 0 to 255"),
        ({"blocks.0.hook_resid_pre": abs}, "is no site; name one as resid L"),
        ({"mlp 0": 3}, "must be a function"),
        ({"mlp 0": lambda x, _: None}, r"mlp 0 returned None.*\[2, 64\]"),
        ({"mlp 0": lambda x, _: x[0]}, r"the shape \[64\]"),
        ({"mlp 0": lambda x: x}, "edit of mlp 0 failed"),
        (["mlp 0"], "edits must be like"),
    ],
)
def test_refusals(byte_model, edits, words):
    with pytest.raises(PlaygroundError, match=words):
        byte_model.next_logits("ab", edits=edits)


def test_an_edit_that_calls_the_model_is_refused_and_does_not_hang(byte_model):
    with pytest.raises(PlaygroundError, match="cannot call a model"):
        byte_model.next_logits("ab", edits={"mlp 0": lambda x, _: byte_model.next_logits("c")})


@pytest.mark.parametrize("architecture", ["gptj", "gpt2", "llama", "qwen3"])
def test_through_transformers_the_sites_that_hooks_reach_are_ours(architecture, tmp_path):
    (reference := random_reference(architecture)).set_attn_implementation("eager")
    reference.save_pretrained(tmp_path)
    ours, theirs = playground.load(tmp_path, device="cpu"), playground.load(reference, tokenizer="bytes")
    missing = {"gpt2": "qkv", "qwen3": "qk"}.get(architecture, "")
    sites = [site for site in SITES if site.split()[0] not in missing]
    assert_close(theirs.activations(IDS, sites), ours.activations(IDS, sites))
    sites.remove("attention 0")
    assert_close(theirs.gradients(IDS, sites), ours.gradients(IDS, sites))
    assert all(parameter.grad is None for parameter in reference.parameters())
    options = {
        "edits": dict.fromkeys(sites, lambda x, _: 0.9 * x),
        "ablate": "head 1.2",
        "seed": 1,
        "max_new_tokens": 5,
    }
    options |= {"steer_toward": "king", "steer_away": "wolf", "steer_layer": 1, "steer_strength": 1}
    assert theirs.generate(IDS, **options).text == ours.generate(IDS, **options).text
    with pytest.raises(PlaygroundError, match="attention 0 can be read, but"):
        theirs.gradients(IDS, ["attention 0"])


@pytest.mark.parametrize(
    ("kind", "reached", "refused"),
    [
        ("gemma2", "mlp 1", "head 0.1"),  # a norm follows the heads
        ("bloom", "mlp 1", "q 0"),  # its MLP module adds the residual too
        ("opt", "mlp 1", None),
        ("lfm2", "mlp 1", "z 0"),  # a convolution
        ("mamba", "resid 1", "mlp 0"),
    ],
)
def test_other_families_have_true_sites_or_a_refusal_by_name(kind, reached, refused):
    model = playground.load(reference_of(kind), tokenizer="bytes")
    value = model.activations(IDS, [reached, "resid 2"])
    without = model.activations(IDS, ["resid 2"], edits={reached: lambda x, _: 0 * x})["resid 2"]
    assert not without.equal(value["resid 2"])
    if reached == "mlp 1":
        torch.testing.assert_close(value["resid 2"] - without, value[reached], atol=1e-3, rtol=0)
    if refused:
        with pytest.raises(PlaygroundError, match=f"cannot reach {re.escape(refused)}"):
            model.activations(IDS, [refused])
