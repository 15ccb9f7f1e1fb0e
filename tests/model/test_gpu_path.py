"""The code for a GPU, on the CPU and on any accelerator that is present."""

from dataclasses import replace

import numpy as np
import pytest
import tokenizers
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import playground
from playground.checkpoints import loader
from playground.checkpoints.families import ConfigFile, recognise
from playground.errors import PlaygroundError, PlaygroundWarning
from playground.model.attention import KVCache, PackedAttention, Span
from playground.model.backend import Backend, choose_backend
from playground.model.backends import cpu as kernels
from playground.model.backends.gpu import graphs, host_logits, tiling
from playground.model.backends.gpu.attention import batched_attention
from playground.model.backends.gpu.summaries import device_summaries
from playground.model.config import ModelConfig
from playground.model.executor import Work
from playground.model.machine import choose_device
from playground.model.precision import (
    Stored,
    choose_precision,
    choose_transformers_precision,
    needed_bytes,
    suited_device,
)
from tests.support.graphs import capture_on_cpu
from tests.support.models import divergence, random_reference

CPU, CUDA, MPS = map(torch.device, ("cpu", "cuda", "mps"))
TINY = ModelConfig(vocab_size=9, context=999, width=32, layers=2, heads=4, kv_heads=2, head_size=8, mlp_width=8)
LARGE = replace(TINY, vocab_size=50_000, width=4096, layers=28, heads=32, kv_heads=32, head_size=128, mlp_width=16384)


def poisoned(cache):
    for part in (cache.keys, cache.values, cache.states):
        part.fill_(torch.nan)
    return cache


@pytest.fixture
def load(monkeypatch, device):
    """Loads a model with a GPU's backend. Where there is no CUDA, a recording stands in for a graph."""

    def loaded(folder, graphed, **options):
        capture = graphs.CudaCapture if device == "cuda" else lambda _: capture_on_cpu
        with monkeypatch.context() as patch:
            backend = {"attention": batched_attention, "capture": capture if graphed else None}
            patch.setattr(loader, "choose_backend", lambda precision, _: Backend(precision, **backend))
            patch.setattr(loader, "cache_slots", lambda *_: 1500)
            model = playground.load(folder, device=device, **options)
        poisoned(model.runner.executor.cache)
        return model

    return loaded


@settings(max_examples=25, deadline=None)
@given(
    sizes=st.lists(st.tuples(st.integers(0, 300), st.sampled_from([1, 1, 2, 5, 16, 17, 150])), min_size=1, max_size=7),
    kv_heads=st.sampled_from([1, 2, 4]),
    window=st.sampled_from([1, 7, 128, 200]),
    call_bytes=st.sampled_from([1, 300_000, tiling.CALL_BYTES]),
)
def test_batched_attention_equals_one_sequence_at_a_time(device, sizes, kv_heads, window, call_bytes):
    config = replace(TINY, kv_heads=kv_heads, rotary_dims=4, window=window, local_layers=(1,), local_rotary_base=50.0)
    torch.manual_seed(0)
    free, spans = iter(np.random.default_rng(0).permutation(4000)), []
    ours, plain = (poisoned(KVCache(config, 4000, torch.float32, torch.device(place))) for place in (device, "cpu"))
    for old, new in sizes:
        shared = spans[-1].slots[: old // 2] if spans else []  # perhaps with slots that this very pass fills
        own = [next(free) for _ in range(old - len(shared) + new)]
        for part in (plain.keys, plain.values):
            part[:, :, own[:-new]] = torch.randn(2, kv_heads, len(own) - new, 8)
        spans.append(Span(np.array([*shared, *own], np.int64), new))
    ours.keys.copy_(plain.keys)
    ours.values.copy_(plain.values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "CALL_BYTES", call_bytes)
        batched, packed = batched_attention(ours, spans), PackedAttention(plain, spans)
    for layer, qkv in enumerate(torch.randn(2, sum(span.new for span in spans), config.qkv_width)):
        torch.testing.assert_close(batched(layer, qkv.to(device)).cpu(), packed(layer, qkv), atol=5e-5, rtol=0)
    torch.testing.assert_close(ours.keys.cpu(), plain.keys, equal_nan=True, atol=5e-5, rtol=0)


def test_a_mixed_pass_is_one_call_on_keys_as_they_are_stored(monkeypatch):
    calls, attend = [], F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *a, **k: calls.append(a) or attend(*a, **k))
    spans = [Span(np.arange(100 * number, 100 * number + new), new) for number, new in enumerate([1, 90, 1, 4])]
    batched_attention(KVCache(TINY, 400, torch.float16, CPU), spans)(0, torch.ones(96, TINY.qkv_width).half())
    ((queries, keys, _),) = calls
    assert (keys.dtype, keys.shape[:2], len(keys)) == (torch.float16, queries.shape[:2], TINY.kv_heads)


@pytest.mark.parametrize("gap", [0, 1])
@pytest.mark.parametrize("samples", [1, 5])
def test_samples_of_one_prompt_read_each_key_once_and_in_place(monkeypatch, samples, gap):
    config = replace(TINY, rotary_dims=4, window=7, local_layers=(1,), local_rotary_base=50.0)
    prompt, seen, attend = np.arange(3, 43), [], F.scaled_dot_product_attention
    steps = [[Span(prompt, 40)], [Span(np.append(prompt, 43 + gap + number), 1) for number in range(samples)]]
    ours, plain = (poisoned(KVCache(config, 60, torch.float32, CPU)) for _ in range(2))
    for spans in steps:
        for layer, qkv in enumerate(torch.randn(2, sum(span.new for span in spans), config.qkv_width)):
            expected = PackedAttention(plain, spans)(layer, qkv)
            with monkeypatch.context() as patch:
                patch.setattr(F, "scaled_dot_product_attention", lambda *a, **k: seen.append(a[1]) or attend(*a, **k))
                torch.testing.assert_close(batched_attention(ours, spans)(layer, qkv), expected, atol=5e-5, rtol=0)
    assert seen[-1].shape[1:3] == (1, 40 + samples)
    assert (seen[-1].untyped_storage().data_ptr() == ours.keys.data_ptr()) == (not gap)


@pytest.mark.parametrize(
    "knobs", [{"top_p": 0.2, "temperature": 0.5}, {"top_k": 9, "guidance_scale": 2}, {"num_beams": 2}]
)
def test_rows_that_are_summarised_on_the_device_give_the_same_run(load, tmp_path, knobs):
    random_reference("gpt_neox", vocab_size=4500).save_pretrained(tmp_path)
    words = tokenizers.models.BPE({chr(0x4E00 + token): token for token in range(4490)}, [])
    tokenizers.Tokenizer(words).save(str(tmp_path / "tokenizer.json"))
    models = [load(tmp_path, False), load(tmp_path, False), playground.load(tmp_path, device="cpu")]
    assert models[1].runner._summarise is device_summaries
    models[0].runner._summarise = None
    whole, *others = (model.generate([5, 6], max_new_tokens=6, n=2, seed=1, **knobs).samples for model in models)
    for samples in others:
        for ours, theirs in zip(samples, whole, strict=True):
            assert (ours.token_ids, ours.logprobs) == (theirs.token_ids, pytest.approx(theirs.logprobs, abs=1e-4))
    assert models[1].next_logits([5, 6]).shape == (len(models[1].tokenizer),)


def test_scores_beyond_float16_and_a_neighbours_nan(device):
    torch.manual_seed(0)
    qkv = torch.cat([400 + torch.randn(12, 48), torch.randn(12, 16)], dim=1).half()  # scores near 450,000
    qkv[:3] = torch.nan
    spans = [Span(np.arange(3), 3), Span(np.arange(3, 12), 9)]
    expected = PackedAttention(KVCache(TINY, 12, torch.float16, CPU), spans)(0, qkv)
    mixed = batched_attention(KVCache(TINY, 12, torch.float16, torch.device(device)), spans)(0, qkv.to(device))
    torch.testing.assert_close(mixed[3:].cpu(), expected[3:], atol=0.05, rtol=0)


def test_shapes_are_few_and_calls_are_bounded():
    assert len({tiling.lay_out(TINY, [Span(np.arange(length), 1)])[0] for length in range(1, 2049, 7)}) == 8
    assert len({tiling.lay_out(TINY, [Span(np.arange(99), new)], 99)[0] for new in range(1, 17)}) == 5
    shape, _ = tiling.lay_out(LARGE, [Span(np.arange(8000), 2048), *[Span(np.arange(100), 1)] * 64])
    assert all(
        tiles * length * tiling.slot_bytes(LARGE, shape.height) <= tiling.CALL_BYTES for tiles, length in shape.calls
    )
    assert shape.calls[-1][1] == 128, "short sequences are not padded to the long one"


@pytest.mark.parametrize("graphed", [False, True])
@pytest.mark.parametrize("architecture", ["gpt_neox", "gpt_neo", "gemma3"])
@torch.inference_mode()
def test_passes_of_every_kind_against_transformers(load, tmp_path, architecture, graphed):
    reference = random_reference(architecture, max_position_embeddings=256)
    reference.save_pretrained(tmp_path)
    executor, chance = load(tmp_path, graphed).runner.executor, np.random.default_rng(0)
    texts, slots = chance.integers(256, size=(3, 160)), chance.permutation(1500)[:480].reshape(3, 160)
    expected, ends = reference(torch.from_numpy(texts)).logits, np.zeros(3, int)
    # Shapes come again with other numbers of real rows, and the first text outgrows a length.
    passes = [(110, 1, 0), (1, 1, 1), (1, 1, 1), (4, 0, 0), (0, 3, 0), (5, 2, 1), (1, 1, 3), (6, 0, 0), (1, 0, 0)]
    for counts in [*passes, (1, 0, 0), (0, 0, 1), (1, 1, 1), (16, 0, 0), (9, 0, 0)]:
        ends += counts
        parts = [(text, end, new) for text, (end, new) in enumerate(zip(ends, counts, strict=True)) if new]
        logits = executor.run([Work(slots[text, :end], new, tuple(texts[text]), new) for text, end, new in parts])
        assert logits.device == CPU
        assert logits.isfinite().all()
        assert divergence(torch.cat([expected[text, end - new : end] for text, end, new in parts]), logits) < 1e-8
    assert executor.cache.states[:1500, 0].isfinite().sum() == ends.sum(), "padding wrote to no sequence's slot"
    assert not graphed or len(executor._graphs._graphs) == 8


@pytest.mark.parametrize("precision", ["exact", "fp16", "int4"])
def test_graphs_leave_texts_as_they_are(load, byte_folder, monkeypatch, precision):
    monkeypatch.setattr(graphs, "_KEPT_GRAPHS", 2)
    models = [load(byte_folder, graphed, precision=precision) for graphed in (False, True)]
    for knobs in ({"n": 3}, {"num_beams": 2}, {"steer_toward": "a", "steer_away": "b", "steer_strength": 2}, {}):
        eager, graphed = (model.generate("Once", max_new_tokens=6, seed=1, **knobs).samples for model in models)
        assert [sample.token_ids for sample in graphed] == [sample.token_ids for sample in eager]
    assert len(models[1].runner.executor._graphs._graphs) == 2


@pytest.mark.filterwarnings("error::UserWarning")
def test_all_weights_reach_the_device_without_a_warning(load, byte_folder, device):
    network = load(byte_folder, False).runner.executor.network
    assert {weights.device.type for weights in network.parameters()} == {device}


def test_graphs_are_opt_in(monkeypatch):
    monkeypatch.delenv(graphs.SWITCH, raising=False)
    assert choose_backend("exact", CUDA) == Backend("exact", attention=batched_attention)
    monkeypatch.setenv(graphs.SWITCH, "on")
    assert choose_backend("exact", CUDA).capture is graphs.CudaCapture
    with pytest.warns(PlaygroundWarning, match="no effect on mps"):
        assert choose_backend("exact", MPS).capture is None
    monkeypatch.setenv(graphs.SWITCH, "yes")
    with pytest.raises(PlaygroundError, match="on or off"):
        choose_backend("exact", CUDA)


def test_many_logits_reach_the_host_in_parts(device):
    states, sizes = torch.randn(600, 4, device=device).half(), []
    logits = host_logits.copied_in_parts(lambda rows: sizes.append(len(rows)) or rows * 2, states)
    assert logits.equal(2 * states.float().cpu())
    assert sizes == [256, 256, 88]


def tf32_switches():
    return torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision


@pytest.mark.parametrize(
    "switch_on",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_tf32_stays_out_of_a_pass_and_on_for_the_program(load, byte_folder, switch_on):
    expected, model, seen = load(byte_folder, False).next_logits("Once upon"), load(byte_folder, False), set()
    network = model.runner.executor.network
    for part in (network.blocks[0], network.head):
        part.register_forward_hook(lambda *_: seen.add(tf32_switches()))
    try:
        switch_on()
        before = tf32_switches()
        assert model.next_logits("Once upon").equal(expected)
        assert (seen, tf32_switches(), before[0]) == ({("ieee", "ieee")}, before, "tf32")
    finally:
        torch.set_float32_matmul_precision("highest")
        for level in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            level.fp32_precision = "none"


def test_bf16_only_on_cards_that_have_it(monkeypatch):
    def chosen(asked, capability):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        return choose_precision("model", asked, LARGE, Stored(torch.bfloat16), CUDA, 10**11)

    assert [chosen("auto", (8, 0)), chosen("auto", (7, 5)), chosen("bf16", (8, 0))] == ["bf16", "exact", "bf16"]
    with pytest.raises(PlaygroundError, match="no bfloat16"):
        chosen("bf16", (7, 5))


def test_a_gpu_needs_room_for_its_larger_passes():
    stored = Stored(torch.float16)
    free = needed_bytes(LARGE, "exact", stored, CPU)
    assert choose_precision("model", "auto", LARGE, stored, CPU, free) == "exact"
    with pytest.raises(PlaygroundError, match="choose precision int8"):
        choose_precision("model", "auto", LARGE, stored, CUDA, free)


@pytest.mark.parametrize("macos", [13, 14])
def test_a_mac_gets_bf16_from_macos_14(monkeypatch, macos):
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda major, _: macos >= major)
    chosen = choose_precision("model", "auto", LARGE, Stored(torch.bfloat16), MPS, 10**11)
    assert chosen == {13: "exact", 14: "bf16"}[macos]


@pytest.mark.parametrize("kind", ["gemma3_text", "gemma2"])
def test_gemma_never_runs_in_fp16(monkeypatch, kind):
    def chosen(asked):
        if kind == "gemma2":
            return choose_transformers_precision("model", asked, config, 10**9, torch.float16, CUDA, 10**11)
        return choose_precision("model", asked, config, Stored(torch.float16), CUDA, 10**11)

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    _, config = recognise(ConfigFile({"model_type": kind}, "config"))
    assert chosen("auto") == "exact"
    for asked, cause in (("fp16", "overflows in fp16"), ("bf16", "no bfloat16 arithmetic")):
        with pytest.raises(PlaygroundError, match=rf"{cause}; choose precision exact\."):
            chosen(asked)


@pytest.mark.parametrize(
    ("cards", "builds", "chosen"),
    [
        ([(6, 1)], ["sm_75", "sm_80", "sm_120", "compute_120"], "cpu"),
        ([(6, 1), (8, 9)], ["sm_75", "sm_86"], "cuda:1"),
        ([(12, 0)], ["sm_60", "sm_90a"], "cpu"),
        ([(6, 1)], ["sm_50", "sm_60", "sm_90"], "cuda"),
        ([(12, 0)], ["sm_90", "compute_90"], "cuda"),
    ],
)
def test_a_card_that_pytorch_has_no_code_for_is_passed_over(monkeypatch, cards, builds, chosen):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: cards[device.index or 0])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GeForce")
    if chosen == "cuda":
        assert choose_device("auto") == choose_device("cuda") == CUDA
        return
    with pytest.warns(playground.PlaygroundWarning, match=f"no code for the GPU GeForce .* so {chosen} is used"):
        assert choose_device("auto") == torch.device(chosen)
    with pytest.raises(PlaygroundError, match="no code for the GPU GeForce"):
        choose_device("cuda")


def test_a_mac_runs_small_and_quantised_models_on_our_kernels(monkeypatch, byte_folder):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(kernels, "why_unavailable", lambda: None)
    assert playground.load(byte_folder).device == CPU
    plain, packed = Stored(torch.float16), Stored(torch.float16, 10**9)
    cases = [("auto", LARGE, plain), ("fp16", TINY, plain), ("int4", LARGE, plain), ("auto", LARGE, packed)]
    assert [suited_device(MPS, *case) for case in cases] == [MPS, MPS, CPU, CPU]
    assert suited_device(CUDA, "auto", TINY, plain) == CUDA
    monkeypatch.setattr(kernels, "why_unavailable", lambda: "a test says so")
    assert suited_device(MPS, "auto", TINY, plain) == MPS
