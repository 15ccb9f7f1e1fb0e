import json
import shutil

import peft
import pytest
import tokenizers
import torch
import transformers

import playground
from playground import PlaygroundError
from tests.model.test_transformers_executor import reference_of
from tests.support.models import assert_same_in_a_space, divergence, random_reference, save_bpe

IDS = list(b"The king said")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@torch.no_grad()
def tuned(folder, base, dtype=torch.float32, rows=None, ids=IDS, **options):
    """Saves `base` and `lora` in the folder, and returns peft's logits."""
    base.to(dtype).save_pretrained(folder / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base", dtype=torch.float32)
    base.resize_token_embeddings(rows, mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, **options)).eval()
    generator = torch.Generator().manual_seed(1)
    for parameter in model.parameters():
        parameter += parameter.requires_grad * 0.1 * torch.randn(parameter.shape, generator=generator)
    model.save_pretrained(folder / "lora")
    return model(torch.tensor([ids])).logits[0, -1]


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("gpt_neox", {"dtype": torch.float16}),
        ("gpt_neox", {"target_modules": "all-linear", "bias": "all", "lora_bias": True}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "use_dora": True}),
        ("gpt2", {"target_modules": ["c_fc", "wte"]}),
        ("gpt_neo", {"target_modules": ["k_proj", "lm_head"], "use_rslora": True}),
        (
            "llama",
            {"target_modules": "all-linear", "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"1.mlp.up_proj": 20}},
        ),
        ("llama-3", {"modules_to_save": ["lm_head", "norm"], "layers_to_transform": [1]}),
        ("gemma3", {"target_modules": ["q_proj", "embed_tokens"], "modules_to_save": ["k_norm"]}),
        ("llama-3", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama-3", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama-3", {"trainable_token_indices": IDS[:3]}),
        ("opt", {}),
        ("bloom", {"target_modules": ["dense", "lm_head"]}),
    ],
)
def test_a_lora_matches_peft(tmp_path, architecture, options):
    base = reference_of(architecture) if architecture in ("opt", "bloom") else random_reference(architecture)
    expected = tuned(tmp_path, base, **options)
    model = playground.load(tmp_path / "base", adapter=tmp_path / "lora", device="cpu")
    assert "+ LoRA lora" in model.facts
    assert divergence(expected, model.next_logits(IDS)) <= 1e-8
    assert divergence(expected, playground.load(tmp_path / "base").next_logits(IDS)) > 1e-4


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("gptj", {"modules_to_save": ["wte", "lm_head"]}),
        ("gemma3", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama-3", {"modules_to_save": ["embed_tokens"]}),
        ("llama-3", {"modules_to_save": ["lm_head"]}),
        ("llama-3", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama-3", {"target_modules": ["embed_tokens"]}),
        ("llama-3", {"trainable_token_indices": [331, 330]}),
        ("llama", {"trainable_token_indices": {"embed_tokens": [331, 330]}}),
        ("opt", {"modules_to_save": ["embed_tokens", "lm_head"]}),
    ],
)
def test_a_lora_with_added_tokens_matches_peft(tmp_path, architecture, options):
    base = reference_of("opt") if architecture == "opt" else random_reference(architecture, vocab_size=330, eos=0)
    (tmp_path / "lora").mkdir()
    save_bpe(tmp_path / "lora")
    tokenizer = tokenizers.Tokenizer.from_file(path := str(tmp_path / "lora/tokenizer.json"))
    tokenizer.add_special_tokens(["<ask>", "<answer>"])
    tokenizer.save(path)
    ids = tokenizer.encode(text := "<ask>The king<answer>").ids
    assert (ids[0], ids[-1]) == (330, 331)
    expected, logits = (
        tuned(tmp_path, base, rows=332, ids=ids, **options),
        playground.load(tmp_path / "lora").next_logits(text),
    )
    assert len(logits) == 332
    assert divergence(expected, logits) <= 1e-8


@torch.no_grad()
def test_merged_weights_beside_a_leftover_adapter_load_as_in_transformers(saved, tmp_path, hub):
    """From the Hub it takes the adapter's base in their place. In a folder it puts the adapter on top."""
    folder, expected = saved
    base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
    both = edited(saved, tmp_path, base_model_name_or_path="someone/base")
    peft.PeftModel.from_pretrained(base, both).merge_and_unload().save_pretrained(both)
    hub.publish("someone/base", folder / "base")
    hub.publish("someone/merged", both)
    assert divergence(expected, playground.load("someone/merged").next_logits(IDS)) <= 1e-8
    assert hub.downloads.count("model.safetensors") == 1
    for name in ("someone/merged", both):
        theirs = transformers.AutoModelForCausalLM.from_pretrained(name)(torch.tensor([IDS])).logits[0, -1]
        assert divergence(theirs, playground.load(name).next_logits(IDS)) <= 1e-8
    hub.stop()
    assert divergence(expected, playground.load("someone/merged").next_logits(IDS)) <= 1e-8


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return folder, tuned(folder, random_reference("gpt_neox"))


def edited(saved, tmp_path, **changes):
    folder = shutil.copytree(saved[0] / "lora", tmp_path / "lora")
    values = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(values | changes))
    return folder


def test_an_adapter_is_never_ignored(saved, tmp_path, hub):
    folder, expected = saved
    together = shutil.copytree(folder / "base", tmp_path / "together")
    shutil.copytree(folder / "lora", together, dirs_exist_ok=True)
    moved = edited(saved, tmp_path / "moved", base_model_name_or_path="/content/base")
    shutil.copytree(folder / "base", tmp_path / "moved/base")
    hub.publish("someone/base", folder / "base")
    hub.publish("someone/lora", edited(saved, tmp_path, base_model_name_or_path="someone/base"))
    hub.publish("someone/together", together)
    names = [
        folder / "lora",
        folder / "lora/adapter_model.safetensors",
        moved,
        together,
        together / "model.safetensors",
    ]
    loads = [(name, None) for name in (*names, "someone/lora", "someone/together")]
    loads += [("someone/base", "someone/lora"), (together, together)]
    for name, adapter in loads:
        assert divergence(expected, playground.load(name, adapter=adapter).next_logits(IDS)) <= 1e-8, name
    hub.stop()
    assert divergence(expected, playground.load("someone/lora").next_logits(IDS)) <= 1e-8
    (together / "adapter_config.json").unlink()
    with pytest.raises(PlaygroundError, match=r"no adapter_config\.json"):
        playground.load(together)


def test_a_space_gets_the_merged_weights(saved):
    model = playground.load(saved[0] / "lora", device="cpu")
    assert_same_in_a_space(model, saved[0] / "lora")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"peft_type": "IA3"}, "peft_type to 'IA3'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights to 'pissa'"),
        ({"layer_replication": [[0, 2]]}, "sets layer_replication"),
        ({"an_option_of_tomorrow": 3}, "sets an_option_of_tomorrow"),
        ({"use_dora": True}, "use_dora"),
        ({"base_model_name_or_path": "/content/gone"}, "trained on /content/gone"),
        ({"base_model_name_or_path": "tales-byte"}, "does not have"),
    ],
)
def test_what_we_lack_is_refused_by_name(saved, tmp_path, changes, words):
    with pytest.raises(PlaygroundError, match=words):
        playground.load(edited(saved, tmp_path, **changes))


def test_an_adapter_of_another_size_is_refused(saved, tmp_path):
    random_reference("gpt_neox", hidden_size=32).save_pretrained(tmp_path)
    with pytest.raises(PlaygroundError, match="does not fit this model at gpt_neox"):
        playground.load(tmp_path, adapter=saved[0] / "lora")
