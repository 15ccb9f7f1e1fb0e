import json

import pytest
import torch
import transformers

import playground
from playground.model.backends import cpu as kernels
from tests.support.models import (
    ARCHITECTURES,
    CORPUS,
    assert_same_in_a_space,
    divergence,
    driven,
    edit_config,
    logits_token_by_token,
    random_reference,
    randomised,
    real_model,
)

REAL = [
    "EleutherAI/pythia-160m",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-70m",
]
OLDER_CONFIGS = [
    ("mistral", {}),
    ("mistral", {"sliding_window": None}),
    ("qwen3", {"sliding_window": 5, "rope_theta": 300}),
    (
        "gemma3",
        {
            "sliding_window": 5,
            "sliding_window_pattern": 2,
            "rope_theta": 900,
            "rope_local_base_freq": 50,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
]


def their_ids(reference, ids, end, **options):
    output = reference.generate(torch.tensor([ids]), do_sample=False, eos_token_id=end, pad_token_id=end, **options)
    continuations = [row[len(ids) :].tolist() for row in output]
    return [row[: row.index(end) + 1] if end in row else row for row in continuations]


def our_ids(model, ids, **knobs):
    return [sample.token_ids for sample in model.generate(ids, **knobs).samples]


@torch.no_grad()
def check_agreement(model, reference, ids, record_property):
    passes = model.runner.tokens_processed
    kl = divergence(reference(torch.tensor([ids])).logits[0], logits_token_by_token(model, ids))
    record_property("kl", kl)
    assert kl <= 1e-5
    assert model.runner.tokens_processed - passes <= len(ids), "each token went through the network once"
    (end,), start = model.tokenizer.eos_ids, ids[:6]
    assert our_ids(model, start, temperature=0, max_new_tokens=16) == their_ids(
        reference, start, end, max_new_tokens=16
    )
    assert our_ids(model, start, num_beams=3, n=2, max_new_tokens=10) == their_ids(
        reference, start, end, num_beams=3, num_return_sequences=2, max_new_tokens=10
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_tiny_random_model(architecture, device, tmp_path, record_property):
    reference = random_reference(architecture)
    reference.save_pretrained(tmp_path)
    model = playground.load(tmp_path, device=device)
    assert model.device.type == device
    check_agreement(model, reference, list(CORPUS[0].encode()), record_property)
    from_nothing, from_start = (our_ids(model, prompt, max_new_tokens=5, seed=1, ban_eos=True) for prompt in ("", [4]))
    assert from_nothing == from_start


@pytest.mark.parametrize("name", REAL)
def test_real_model(name, record_property):
    model = real_model(name)
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    text = " ".join(CORPUS[:2]) + " 🤗 한국어"
    ids = model.tokenizer.encode(text)
    assert ids == transformers.AutoTokenizer.from_pretrained(name).encode(text)
    check_agreement(model, reference, ids, record_property)
    assert model.next_logits("").equal(model.next_logits([reference.config.bos_token_id]))


@torch.no_grad()
def test_real_gpt_neo_past_its_window(monkeypatch, record_property):
    name = "EleutherAI/gpt-neo-125m"
    ids = real_model(name).tokenizer.encode(" ".join(CORPUS))[:280]
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = reference(torch.tensor([ids])).logits[0, 250:]
    assert len(ids) > reference.config.window_size + 20
    monkeypatch.setattr(kernels, "why_unavailable", lambda: "a test says so")
    for model in (real_model(name), playground.load(name, device="cpu")):
        kl = divergence(expected, torch.stack([model.next_logits(ids[: end + 1]) for end in range(250, len(ids))]))
        record_property("kl", kl)
        assert kl <= 1e-5


@pytest.mark.parametrize("length_penalty", [-1.0, 0.0, 1.0, 2.0])
@pytest.mark.parametrize("penalties", [{}, {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "min_new_tokens": 3}])
def test_beams_that_end_early(tmp_path, length_penalty, penalties):
    reference = random_reference("gptj")
    reference.lm_head.bias.data[4] += 3.5
    reference.save_pretrained(tmp_path)
    model = playground.load(tmp_path, device="cpu")
    options = {"num_beams": 4, "max_new_tokens": 14, "length_penalty": length_penalty, **penalties}
    results = [(our_ids(model, ids, n=4, **options), ids) for ids in ([1, 2, 3], [70, 71], [200], [9, 9, 9, 9])]
    for ours, ids in results:
        assert ours == their_ids(reference, ids, 4, num_return_sequences=4, **options)
    assert any(beam[-1] == 4 for ours, _ in results for beam in ours)


@pytest.mark.parametrize("negative", ["", "the wolf"])
def test_guidance(byte_model, negative):
    ids = list(b"the king")
    negative_ids = torch.tensor([list(negative.encode())]) if negative else None
    theirs = their_ids(
        random_reference("gptj"), ids, 4, max_new_tokens=12, guidance_scale=2.5, negative_prompt_ids=negative_ids
    )
    assert (
        our_ids(byte_model, ids, max_new_tokens=12, temperature=0, guidance_scale=2.5, negative_prompt=negative)
        == theirs
    )


@torch.no_grad()
def test_scores(byte_model):
    ids = list(CORPUS[0].encode())
    expected = (
        random_reference("gptj")(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    )
    logprobs = byte_model.score(ids).logprobs
    assert logprobs[0] is None
    assert logprobs[1:] == pytest.approx(expected.tolist(), abs=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("architecture", ["mistral-window", "gpt_neo", "qwen3", "gemma3"])
def test_windows_on_plain_pytorch_in_chunks_and_in_a_space(architecture, tmp_path, monkeypatch):
    reference, ids = random_reference(architecture), list(CORPUS[0].encode())[:40]
    reference.save_pretrained(tmp_path)
    expected = reference(torch.tensor([ids])).logits[0]
    assert_same_in_a_space(playground.load(tmp_path, device="cpu"), tmp_path)
    for reason in (None, "a test says so"):
        monkeypatch.setattr(kernels, "why_unavailable", lambda reason=reason: reason)
        stepping, chunking = (driven(tmp_path, chunk=10, threaded=True)[0] for _ in range(2))
        assert ("plain PyTorch" in stepping.facts, stepping.context) == (bool(reason), 128)
        assert divergence(expected, logits_token_by_token(stepping, ids)) <= 1e-5
        assert divergence(expected[-1], chunking.next_logits(ids)) <= 1e-5


@pytest.mark.parametrize(("architecture", "older"), OLDER_CONFIGS)
def test_configs_as_transformers_4_wrote_them(architecture, older, tmp_path):
    random_reference(architecture).save_pretrained(tmp_path)
    values = json.loads((tmp_path / "config.json").read_text())
    kept = {
        key: value for key, value in values.items() if key not in ("rope_parameters", "layer_types", "sliding_window")
    }
    (tmp_path / "config.json").write_text(json.dumps(kept | older))
    reference, model = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path),
        playground.load(tmp_path, device="cpu"),
    )
    assert (model.config.window, "transformers" in model.facts) == (reference.config.sliding_window or 0, False)
    assert divergence(reference(torch.arange(30)[None]).logits[0, -1], model.next_logits(range(30))) <= 1e-5


LINEAR = {"rope_type": "linear", "factor": 4.0}


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("mistral-window", {"layer_types": ["full_attention", "sliding_attention"]}),
        ("mistral", {"attention_bias": True, "mlp_bias": True}),
        ("qwen2", {"attention_bias": True, "partial_rotary_factor": 0.5}),
        ("llama", {"partial_rotary_factor": 0.5}),
        ("llama", {"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5}}),
        ("llama", {"rope_scaling": LINEAR | {"type": "default"}}),
        ("llama", {"rope_scaling": {"rope_type": "default", "type": "linear", "factor": 4.0}}),
        ("llama", {"rope_scaling": LINEAR, "rope_theta": 50.0}),
        ("llama-3", {"original_max_position_embeddings": 16}),
        ("gemma3", {"rope_scaling": LINEAR}),
        ("gemma3", {"rope_parameters": None, "rope_scaling": {"type": "linear", "factor": 4.0}}),
        ("gemma3", {"rope_parameters": {"full_attention": {"rope_type": "default", "partial_rotary_factor": 0.5}}}),
        ("gpt_neox", {"rope_parameters": None, "rope_theta": 50.0, "partial_rotary_factor": 0.5}),
        ("gpt_neox", {"rope_parameters": None, "rotary_emb_base": 50, "rotary_pct": 0.5, "rope_scaling": LINEAR}),
        ("gpt2", {"num_attention_heads": 2}),
        ("gptj", {"num_attention_heads": 2}),
        ("gpt_neo", {"attention_layers": ["local", "global"], "num_attention_heads": 2}),
    ],
)
def test_of_keys_that_disagree_the_same_one_wins(architecture, changes, tmp_path):
    random_reference(architecture).save_pretrained(tmp_path)
    edit_config(tmp_path, **changes)
    reference, model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path), playground.load(tmp_path)
    assert "transformers" not in model.facts
    assert divergence(reference(torch.arange(30)[None]).logits[0, -1], model.next_logits(range(30))) <= 1e-7


def test_a_config_that_looks_ahead_is_not_run_as_a_causal_one(tmp_path):
    random_reference("llama").save_pretrained(tmp_path)
    edit_config(tmp_path, is_causal=False)
    with pytest.raises(playground.PlaygroundError, match="looks at later tokens"):
        playground.load(tmp_path)


def test_the_text_part_of_a_gemma_that_sees_pictures(tmp_path):
    text = random_reference("gemma3").config
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 28,
    }
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"patch_size": 14}, mm_tokens_per_image=1
    )
    reference = randomised(transformers.Gemma3ForConditionalGeneration(config))
    reference.save_pretrained(tmp_path)
    model = playground.load(tmp_path, device="cpu")
    assert model.facts.startswith("Gemma 3")
    assert divergence(reference(torch.arange(30)[None]).logits[0, -1], model.next_logits(range(30))) <= 1e-5
