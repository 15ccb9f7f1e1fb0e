"""How a model is cut. Threads stand in for the ranks here, as each process would take seconds to start."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

import playground
from playground import PlaygroundError
from playground.checkpoints import build, loader
from playground.checkpoints.readers import tensor_files
from playground.cli import main
from playground.model.backends import cpu as kernels
from playground.model.fabric import make_fabric
from playground.model.parallel.shards import RankInfo
from tests.checkpoints.test_adapters import IDS, tuned
from tests.support.gguf_files import save_gguf
from tests.support.models import ARCHITECTURES, divergence, logits_token_by_token, random_reference
from tests.support.rounding import rounded_alike
from tests.support.shards import VARIANT, assert_same_why


class ThreadRanks:
    def __init__(self, monkeypatch, checkpoint, precision, device, count, slots):
        parts, barrier = [None] * count, threading.Barrier(count, timeout=20)

        def joined(first, precision, share, _):
            def all_reduce(tensor, reduce_op):
                parts[share.rank] = tensor
                barrier.wait()
                total = torch.stack(parts).sum(0)
                barrier.wait()
                return total

            fabric = make_fabric(first, precision)
            fabric.strategy.all_reduce = all_reduce
            return fabric

        monkeypatch.setattr(build, "join_ranks", joined)
        shares = [RankInfo(rank, count) for rank in range(count)]
        self.shards = [build.load_shard(checkpoint, precision, device, share, slots, None)[0] for share in shares]

    def ask(self, message):
        with ThreadPoolExecutor(len(self.shards)) as pool:
            return list(pool.map(lambda shard: shard.answer(message), self.shards))


@pytest.fixture(autouse=True)
def threads_for_ranks(monkeypatch):
    def start(name, spec, checkpoint, precision, device, slots):
        return ThreadRanks(monkeypatch, checkpoint, precision, device, spec.devices, slots), ""

    monkeypatch.setattr(loader, "start_ranks", start)


def one_and_sharded(path, devices=2, **options):
    return (playground.load(path, device="cpu", devices=count, **options) for count in (1, devices))


@pytest.mark.parametrize(
    ("architecture", "devices"), [*((name, 2) for name in ARCHITECTURES if name != "mistral"), ("gptj", 4)]
)
@torch.no_grad()
def test_every_family_matches_transformers_and_explains_itself(architecture, devices, tmp_path):
    reference = random_reference(architecture)
    reference.save_pretrained(tmp_path)
    one, sharded = one_and_sharded(tmp_path, devices)
    assert divergence(reference(torch.tensor([IDS])).logits[0], logits_token_by_token(sharded, IDS)) <= 1e-6
    assert_same_why(one, sharded, IDS, **VARIANT)


def test_without_kernels_and_from_a_pickle(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "why_unavailable", lambda: "a test says so")
    reference = random_reference("gpt2")
    reference.config.save_pretrained(tmp_path)
    torch.save(reference.state_dict(), tmp_path / "pytorch_model.bin")
    one, sharded = one_and_sharded(tmp_path)
    assert divergence(one.next_logits(IDS), sharded.next_logits(IDS)) <= 1e-9


@pytest.mark.parametrize(("precision", "most"), [("int8", 1e-9), ("int4", 1e-9), ("fp16", 1e-3), ("bf16", 3e-2)])
def test_every_precision(tmp_path, precision, most):
    """The cuts fall between the groups that share a scale, so the weights are rounded as on one device."""
    random_reference("llama", head_dim=64, intermediate_size=256).bfloat16().save_pretrained(tmp_path)
    one, sharded = one_and_sharded(tmp_path, precision=precision)
    assert sharded.precision == precision
    assert divergence(*rounded_alike(lambda: one.next_logits(IDS), lambda: sharded.next_logits(IDS))) <= most
    held = [rank["weights"] for rank in sharded.runner.executor.held_bytes()]
    assert sum(held) == pytest.approx(sharded.weight_bytes, rel=0.05)


def test_a_lora_matches_peft(tmp_path):
    expected = tuned(tmp_path, random_reference("llama"), target_modules="all-linear", use_dora=True)
    assert divergence(expected, playground.load(tmp_path / "lora", device="cpu", devices=2).next_logits(IDS)) <= 1e-8


def test_a_gguf_is_cut_unless_it_is_quantised(tmp_path):
    reference = random_reference("llama")
    one, sharded = one_and_sharded(save_gguf(tmp_path / "half.gguf", reference, type_of=lambda _: "F16"))
    assert divergence(one.next_logits(IDS), sharded.next_logits(IDS)) <= 1e-9
    with pytest.raises(PlaygroundError, match=r"quantised GGUF.*leave devices out"):
        playground.load(save_gguf(tmp_path / "q.gguf", reference, type_of=lambda _: "Q8_0"), device="cpu", devices=2)


@pytest.mark.parametrize("architecture", ["gpt_neox", "gptj", "gpt2", "llama"])
def test_the_ranks_together_read_each_block_matrix_once(architecture, tmp_path, monkeypatch):
    reference, read = random_reference(architecture), {}
    reference.save_pretrained(tmp_path)

    def counting(function):
        def counted(path, name, *more):
            tensor = function(path, name, *more)
            read.setdefault(name, []).append(tensor.numel())
            return tensor

        return counted

    for function in ("_read_one", "_read_slices"):
        monkeypatch.setattr(tensor_files, function, counting(getattr(tensor_files, function)))
    playground.load(tmp_path, device="cpu", devices=2)
    halves = {
        name: [matrix.numel() // 2] * 2
        for name, matrix in reference.named_parameters()
        if matrix.ndim == 2 and (".0." in name or ".1." in name)
    }
    assert len(halves) >= 8
    assert {name: read[name] for name in halves} == halves


def test_slices_of_a_file_that_was_cut_short(tmp_path):
    random_reference().save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    stored = tensor_files.read_file(file)["gpt_neox.layers.1.mlp.dense_4h_to_h.weight"]
    slices = [slice(3, 9), slice(20, 21)]
    for axis in (0, 1):
        assert stored.take(axis, slices).equal(replace(stored, read_slices=None).take(axis, slices))
    file.write_bytes(file.read_bytes()[:9000])
    with pytest.raises(PlaygroundError, match="changed or became unreadable"):
        stored.take(0, slices)


@pytest.mark.parametrize(
    ("architecture", "changes", "options", "words"),
    [
        ("gptj", {}, {"devices": 3}, "heads of .* number 4, which 3 devices .* set devices to 1 or 2 or 4"),
        ("mistral", {}, {"devices": 2}, "key and value heads of .* number 1"),
        ("llama", {"intermediate_size": 33}, {"devices": 2}, "MLP columns of .* number 33"),
        ("llama", {"hidden_act": "tanh"}, {"devices": 2}, "through transformers, which takes one device"),
        *(("gptj", {}, {"devices": bad}, "devices must be a whole number") for bad in (0, -1, 2.0, "2", True, None)),
    ],
)
def test_refusals(tmp_path, architecture, changes, options, words):
    random_reference(architecture, **changes).save_pretrained(tmp_path)
    with pytest.raises(PlaygroundError, match=words):
        playground.load(tmp_path, device="cpu", **options)


def test_places_that_cannot_have_shards(byte_folder, monkeypatch):
    with pytest.raises(PlaygroundError, match="devices cannot be set"):
        playground.load(random_reference(), tokenizer="bytes", devices=2)
    for variable, value, words in (("SPACES_ZERO_GPU", "true", "ZeroGPU"), ("PLAYGROUND_CUDA_GRAPHS", "on", "GRAPHS")):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            with pytest.raises(PlaygroundError, match=f"several devices.*{words}"):
                playground.load(byte_folder, device="cpu", devices=2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(PlaygroundError, match="needs the GPUs cuda:1 to cuda:2, and this computer has 2"):
        playground.load(byte_folder, device="cuda:1", devices=2)


def test_heads_that_do_not_divide_are_refused_before_the_download(hub, byte_folder):
    hub.publish("someone/tiny", byte_folder)
    with pytest.raises(PlaygroundError, match="heads of someone/tiny number 4"):
        playground.load("someone/tiny", device="cpu", devices=3)
    assert "model.safetensors" not in hub.downloads


def test_the_flag(byte_folder, byte_model, tmp_path, capsys):
    model = ["--model", str(byte_folder), "--device", "cpu"]
    main(["generate", *model, "--devices", "2", "--prompt", "Once", "--seed", "1", "--max-new-tokens", "9"])
    assert capsys.readouterr().out.strip() == byte_model.generate("Once", seed=1, max_new_tokens=9).text.strip()
    for command, words in (
        (["generate", *model, "--prompt", "Once"], "3 devices cannot share"),
        (["score", __file__, *model], "3 devices cannot share"),
        (["serve"], "--devices must divide"),
        (["space", *model, "--out", str(tmp_path / "space")], "leave --devices out"),
    ):
        with pytest.raises(SystemExit):
            main([*command, "--devices", "3"])
        assert words in capsys.readouterr().err
    with pytest.raises(PlaygroundError, match="3 devices cannot share"):
        playground.launch(byte_folder, device="cpu", devices=3)
