import json
import os
import shutil
import sys

import pytest
import tokenizers
import torch

import playground
from playground import PlaygroundError
from playground.checkpoints.families import ConfigFile, recognise
from playground.model import machine
from playground.model.precision import Stored, choose_precision
from tests.support.models import divergence, edit_config, random_reference, real_model

IDS = list(b"Once upon a time")


@pytest.fixture
def folder(byte_folder, tmp_path):
    return shutil.copytree(byte_folder, tmp_path / "model")


def as_bin(folder, shards=1, **options):
    weights = random_reference("gptj").state_dict()
    (folder / "model.safetensors").unlink()
    if shards == 1:
        return torch.save(weights, folder / "pytorch_model.bin", **options)
    places = {name: f"part-{number % shards}.bin" for number, name in enumerate(weights)}
    for file in set(places.values()):
        torch.save({name: weights[name] for name in places if places[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))


def as_safetensors_shards(folder):
    (folder / "model.safetensors").unlink()
    random_reference("gptj").save_pretrained(folder, max_shard_size="100KB")
    assert (folder / "model.safetensors.index.json").exists()


@pytest.mark.parametrize(
    "convert",
    [
        as_bin,
        lambda folder: as_bin(folder, shards=3),
        lambda folder: as_bin(folder, pickle_protocol=5),
        lambda folder: as_bin(folder, _use_new_zipfile_serialization=False),
        as_safetensors_shards,
    ],
)
def test_every_container_gives_the_same_logits(folder, byte_model, convert):
    convert(folder)
    assert playground.load(folder, device="cpu").next_logits(IDS).equal(byte_model.next_logits(IDS))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_exact_is_float32_arithmetic_on_the_stored_weights(tmp_path, dtype):
    reference = random_reference("gptj").to(dtype)
    reference.save_pretrained(tmp_path)
    model = playground.load(tmp_path, device="cpu")
    expected = random_reference("gptj")
    expected.load_state_dict(reference.state_dict())
    assert model.precision == "exact"
    assert divergence(expected(torch.tensor([IDS])).logits[0, -1], model.next_logits(IDS)) < 1e-9


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precisions_are_near_but_not_exact(byte_folder, byte_model, precision, device):
    model = playground.load(byte_folder, precision=precision, device=device)
    assert precision in model.facts
    assert 1e-9 < divergence(byte_model.next_logits(IDS), model.next_logits(IDS)) < 0.05
    assert torch.get_default_dtype() == torch.float32


def test_attention_scores_that_overflow_float16_do_no_harm(tmp_path, device):
    reference = random_reference("gptj")
    for projection in (reference.transformer.h[0].attn.q_proj, reference.transformer.h[0].attn.k_proj):
        projection.weight.data *= 300
    reference.save_pretrained(tmp_path)
    assert playground.load(tmp_path, precision="fp16", device=device).next_logits(IDS).isfinite().all()


def test_a_small_pythia_in_fp16_writes_text(pythia):
    model = playground.load("pythia-70m", precision="fp16", device="cpu")
    assert model.next_logits(" ".join(["Once upon a time,"] * 8)).isfinite().sum() == 50277


def test_nan_logits_give_an_error_and_never_text(tmp_path, device):
    reference = random_reference("gptj")
    reference.transformer.h[0].mlp.fc_out.weight.data *= 1e6
    reference.save_pretrained(tmp_path)
    run = playground.load(tmp_path, precision="fp16", device=device).generate(IDS)
    with pytest.raises(PlaygroundError, match=r"NaN.*precision exact"):
        next(run)


def test_pythia_never_draws_padding_but_may_draw_spaces(pythia):
    logits = pythia.next_logits("def f():\n")
    assert logits[50254:50277].isfinite().all()
    assert not logits[50277:].isfinite().any()
    run = pythia.generate("a", temperature=5, max_new_tokens=40, n=8, seed=1)
    assert {step.trace.stages[-1].tokens_left for step in run} == {50277}
    assert max(max(sample.token_ids) for sample in run.samples) < 50277


@pytest.mark.parametrize("rows", [50257, 50400])
def test_gptj_fillers_are_never_drawn(tmp_path, rows):
    from huggingface_hub import hf_hub_download

    real_model("openai-community/gpt2")
    reference = random_reference("gptj", vocab_size=rows, eos=50256, n_layer=1)
    reference.lm_head.bias.data[50257:] = 50
    reference.save_pretrained(tmp_path)
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    tokenizer.add_tokens([f"<|extratoken_{number}|>" for number in range(1, 144)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    model = playground.load(tmp_path, device="cpu")
    assert max(model.generate("a", max_new_tokens=20, seed=1).samples[0].token_ids) < 50257
    assert model.tokenizer.decode(model.tokenizer.encode("a <|extratoken_7|>")) == "a <|extratoken_7|>"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mamba"}, "model_type to 'mamba', which is not supported"),
        ({"activation_function": "mish"}, "activation_function"),
        ({"n_head": 5}, "5 heads"),
        ({"n_head": "four"}, "n_head"),
        ({"rotary_dim": 64}, "rotary dimensions"),
        ({"n_layer": 3}, "missing the tensor h.2"),
        ({"n_layer": 1}, r"h\.1.* unused"),
        ({"n_inner": 100}, r"fc_in.weight with the shape \[256, 64\], but its config implies \[100, 64\]"),
        ({"vocab_size": 300}, "without a tokenizer"),
        ({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
    ],
)
def test_a_wrong_config_is_explained(folder, changes, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    edit_config(folder, **changes)
    with pytest.raises(PlaygroundError, match=words):
        playground.load(folder)


def test_unsupported_rotary_scaling_is_refused(bpe_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    folder = shutil.copytree(bpe_folder, tmp_path / "model")
    edit_config(folder, rope_scaling={"type": "yarn", "factor": 4})
    with pytest.raises(PlaygroundError, match=r"yarn.*not installed.*pip install"):
        playground.load(folder)


@pytest.mark.parametrize(
    "convert", [lambda _: None, as_bin, lambda folder: as_bin(folder, _use_new_zipfile_serialization=False)]
)
def test_a_truncated_file_is_named(folder, convert):
    convert(folder)
    file = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    file.write_bytes(file.read_bytes()[:-5000])
    with pytest.raises(PlaygroundError, match=f"{file.name} is truncated"):
        playground.load(folder)


def test_a_pickle_cannot_run_code(folder):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(folder / "sprung"),)

    (folder / "model.safetensors").unlink()
    torch.save({"weight": Trap()}, folder / "pytorch_model.bin")
    with pytest.raises(PlaygroundError, match=r"pytorch_model.bin .*mkdir.* allow-list"):
        playground.load(folder)
    assert not (folder / "sprung").exists()


def test_a_tokenizer_larger_than_the_model_is_refused(byte_folder, bpe_folder):
    with pytest.raises(PlaygroundError, match=r"330 entries.* only 256"):
        playground.load(byte_folder, tokenizer=bpe_folder)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("pythia-160", {}, r"did you mean pythia-160m\?"),
        ("./nowhere/model", {}, "path that exists"),
        ("", {}, "alias"),
        ("gpt2", {"precision": "fp8"}, "precision"),
        ("gpt2", {"device": "tpu"}, "device"),
        ("gpt2", {"device": "cuda:99"}, "not available"),
        ("pythia-70m@step1", {"revision": "step2"}, "revision"),
        (".", {"revision": "step2"}, "no revision"),
    ],
)
def test_bad_names_and_options(name, options, words):
    with pytest.raises(PlaygroundError, match=words):
        playground.load(name, **options)


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")])
def test_an_accelerator_is_used_when_present(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.version, "cuda", None)  # else a CUDA build would ask about a card that is not there
    assert machine.choose_device(None).type == chosen


@pytest.mark.parametrize(
    ("layers", "device", "chosen"), [(28, "cuda", "fp16"), (1, "cuda", "exact"), (28, "cpu", "exact")]
)
def test_auto_is_exact_except_for_large_models_on_a_gpu(layers, device, chosen):
    values = {"model_type": "gptj", "n_layer": layers, "n_embd": 4096, "n_head": 16, "vocab_size": 50400}
    _, config = recognise(ConfigFile(values, "config"))
    assert choose_precision("model", "auto", config, Stored(torch.float16), torch.device(device), 80 * 10**9) == chosen


def test_container_limits_count(tmp_path, monkeypatch):
    files = {
        "memory.max": "1000",
        "memory.current": "700",
        "memory.stat": "anon 500\ninactive_file 200",
        "cpu.max": "150000 100000",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert machine.free_memory(torch.device("cpu")) == 500
    assert machine.usable_cores() == 1


@pytest.mark.parametrize("precision", ["exact", "bf16", "int8", "int4"])
def test_every_weight_is_registered_and_placed(tmp_path, precision, device):
    for seed in (0, 1):
        random_reference("gptj", seed=seed).save_pretrained(tmp_path / str(seed))
    first, second = (playground.load(tmp_path / name, precision=precision, device=device) for name in "01")
    weights = second.runner.executor.network.state_dict()
    levels = {torch.uint8: 2, torch.int16: 2, torch.int32: 8}  # in one element
    count = sum(tensor.numel() * levels.get(tensor.dtype, 1) for tensor in weights.values())
    assert count >= second.config.parameters
    assert {tensor.device.type for tensor in weights.values()} == {device}
    first.runner.executor.network.load_state_dict(weights)
    assert first.next_logits("abc").equal(second.next_logits("abc")), "nothing that counts is held elsewhere"
