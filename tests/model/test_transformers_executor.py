import json
import subprocess
import sys

import pytest
import torch
import transformers

import playground
from playground import PlaygroundError
from playground.request import SoftPrompt
from tests.model.test_against_transformers import our_ids, their_ids
from tests.support.models import (
    assert_same_in_a_space,
    divergence,
    driven,
    edit_config,
    logits_token_by_token,
    random_reference,
    randomised,
)

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
WIDE = SIZES | {"intermediate_size": 48, "num_key_value_heads": 2}
FAMILIES = {
    "opt": SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 16},
    "phi": WIDE,
    "olmo2": WIDE,
    "falcon": SIZES,
    "bloom": SIZES,
    "gemma2": WIDE | {"head_dim": 8, "sliding_window": 5, "final_logit_softcapping": 3.0},
    "llama": WIDE | {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}},
    "lfm2": WIDE | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
}
IDS = list(b"The king said: go to the")


def reference_of(kind, **changes):
    ids = {"bos_token_id": 4, "eos_token_id": 4, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, vocab_size=256, **ids, **FAMILIES.get(kind, {}) | changes)
    return randomised(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def test_contrastive_search_is_the_same_through_transformers(byte_model):
    live = playground.load(random_reference("gptj"), tokenizer="bytes")
    ours, theirs, greedy = (
        our_ids(model, IDS, max_new_tokens=8, penalty_alpha=alpha, top_k=k)
        for model, alpha, k in ((byte_model, 0.8, 4), (live, 0.8, 4), (live, 0, 1))
    )
    assert ours == theirs != greedy


@torch.no_grad()
@pytest.mark.parametrize("kind", FAMILIES)
def test_other_families_match_with_seeds_samples_beams_and_continue(kind, device, tmp_path):
    reference = reference_of(kind)
    reference.save_pretrained(tmp_path)
    model, _ = driven(tmp_path, chunk=10, device=device, threaded=True)
    assert model.facts.endswith("slower, through transformers")
    expected = reference(torch.tensor([IDS])).logits[0]
    assert divergence(expected[-1], model.next_logits(IDS)) <= 1e-5
    assert divergence(expected, logits_token_by_token(model, IDS)) <= 1e-5
    scores = expected[:-1].log_softmax(-1)[range(len(IDS) - 1), IDS[1:]].tolist()
    assert model.score(IDS).logprobs[1:] == pytest.approx(scores, abs=1e-3)
    assert our_ids(model, IDS, temperature=0, max_new_tokens=8) == their_ids(reference, IDS, 4, max_new_tokens=8)
    beams = {"num_beams": 3, "max_new_tokens": 6}
    assert our_ids(model, IDS, n=2, **beams) == their_ids(reference, IDS, 4, num_return_sequences=2, **beams)

    knobs = {"seed": 5, "ban_eos": True, "max_new_tokens": 8}
    samples = our_ids(model, IDS, n=3, **knobs)
    assert len(set(map(tuple, samples))) == 3
    assert our_ids(model, IDS, first_sample=2, written=samples[2][:3], **knobs | {"max_new_tokens": 5}) == [
        samples[2][3:]
    ]


@pytest.mark.parametrize("kind", ["opt", "mamba"])
def test_a_step_reads_one_token(kind):
    reference, lengths = reference_of(kind), []
    model = playground.load(reference)
    reference.get_input_embeddings().register_forward_hook(lambda _, ids, __: lengths.append(ids[0].shape[1]))
    model.generate(IDS, n=2, seed=1, max_new_tokens=6, ban_eos=True).wait()
    assert [length for length in lengths if length > 1] == [len(IDS)]


@torch.no_grad()
def test_a_live_model_is_used_as_it_is_and_left_so(bpe_folder, bpe_model):
    reference = random_reference("gpt_neox", vocab_size=384, eos=0, hidden_dropout=0.5).train()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(bpe_folder / "tokenizer.json"))
    tokenizer.chat_template = "{{ messages[0].content }}!"
    model = playground.load(reference, tokenizer=tokenizer)
    knobs = {"seed": 1, "max_new_tokens": 12, "soft_prompt": SoftPrompt("soft", torch.randn(3, 64).numpy())}
    assert (
        model.chat([{"role": "user", "content": "The king"}], **knobs).text
        == bpe_model.generate("The king!", **knobs).text
    )
    assert reference.training
    with pytest.raises(PlaygroundError, match="precision cannot be set"):
        playground.load(reference, tokenizer=tokenizer, precision="int8")
    with pytest.raises(PlaygroundError, match="from ids to logits, not 7"):
        playground.load(7)


@torch.no_grad()
@pytest.mark.parametrize("family", ["opt", "mamba"])
def test_a_live_model_follows_its_weights(family):
    reference, ids = reference_of(family), list(b"The king said")
    model = playground.load(reference, tokenizer="bytes")
    for _ in range(2):
        logits = reference(torch.tensor([ids])).logits[0]
        assert divergence(logits[-1, :256], model.next_logits(ids)[:256]) <= 1e-8
        (sample,) = model.generate(ids[:-1], forced=ids[-1:], max_new_tokens=1).samples
        assert sample.logprobs == pytest.approx([float(logits[-2, :256].log_softmax(-1)[ids[-1]])], abs=1e-4)
        for weight in reference.parameters():
            weight.data.mul_(1.5)  # which, unlike an optimizer's step, leaves no mark on the tensor


def test_it_goes_into_a_space(tmp_path):
    reference_of("bloom").save_pretrained(tmp_path)
    assert_same_in_a_space(playground.load(tmp_path, device="cpu"), tmp_path)


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"model_type": "homemade", "auto_map": {"AutoConfig": "code.Config"}}, {}, "own code, which is never run"),
        ({"model_type": "t5"}, {}, "no causal language model"),
        ({"num_hidden_layers": 3}, {}, "lacks the tensor model.layers.2"),
        ({"num_hidden_layers": 1}, {}, "unused the tensor model.layers.1"),
        ({"intermediate_size": 10**9}, {}, "does not fit its config"),
        ({}, {"precision": "int4"}, "no precision int4"),
    ],
)
def test_refusals(tmp_path, changes, options, words):
    reference_of("phi").save_pretrained(tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(PlaygroundError, match=words):
        playground.load(tmp_path, **options)


def test_a_repositorys_code_is_not_run_and_a_masked_model_is_refused(tmp_path):
    reference_of("phi").save_pretrained(tmp_path)
    (tmp_path / "code.py").write_text(f"open({json.dumps(str(tmp_path / 'sprung'))}, 'w')")
    edit_config(tmp_path, auto_map={"AutoModelForCausalLM": "code.Model"}, _attn_implementation_internal="a/b")
    assert playground.load(tmp_path).generate(IDS, max_new_tokens=2, ban_eos=True).samples[0].token_ids
    assert not (tmp_path / "sprung").exists()
    with pytest.raises(PlaygroundError, match="looks at later tokens"):
        playground.load(reference_of("bert", **SIZES))


def test_our_own_families_never_import_it(chat_folder):
    program = f"""import sys, playground
playground.load({str(chat_folder)!r}).chat([{{"role": "user", "content": "Hi"}}], regex="a+", max_new_tokens=2).wait()
assert "transformers" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)
