import os
import platform
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground.checkpoints.families import ConfigFile, recognise
from playground.model.attention import KVCache, PackedAttention, Span
from playground.model.backends import cpu as kernels
from playground.model.linear import PanelLinear
from playground.model.panels import pack, pack_levels
from playground.model.transformer import Block
from tests.support.models import ARCHITECTURES, CORPUS, divergence, driven, logits_token_by_token, random_reference
from tests.support.rounding import in_16_bits, inputs_through, rounded_alike

pytestmark = pytest.mark.skipif(bool(kernels.why_unavailable()), reason="no kernels on this machine")
STORAGES = [
    (torch.float32, None),
    (torch.float16, None),
    (torch.bfloat16, None),
    (torch.float32, 8),
    (torch.float32, 4),
]
IDS = list(CORPUS[0].encode())
_, ONE_LAYER = recognise(
    ConfigFile({"model_type": "gptj", "n_layer": 1, "n_embd": 64, "n_head": 1, "vocab_size": 64}, "config")
)


@given(st.sampled_from(STORAGES), st.integers(1, 60), st.sampled_from([1, 24, 96, 256, 320]), st.integers(1, 900))
def test_matmuls_equal_pytorchs_whatever_the_batch(storage, rows, inputs, outputs):
    from playground.model.backends.cpu.layers import KernelLinear

    generator = torch.Generator().manual_seed(outputs)
    weight, bias, x = (
        torch.randn(shape, generator=generator) for shape in ((outputs, inputs), (outputs,), (rows, inputs))
    )
    panels = pack(weight.to(storage[0]), storage[1])
    layer = KernelLinear(panels, outputs, bias)
    seen = in_16_bits(x, panels)
    torch.testing.assert_close(layer(x), PanelLinear(panels, outputs, bias)(seen), atol=1e-4, rtol=1e-5)
    assert layer(x)[-1:].equal(layer(x[-1:]))


def test_a_large_output_takes_a_freed_ones_memory_but_not_while_a_view_of_that_lives():
    from playground.model.backends.cpu.layers import KernelLinear

    layer, x = KernelLinear(pack(torch.ones(9000, 8)), 9000, None), torch.ones(64, 8)
    row = layer(x).numpy()[0]
    address, other = row.ctypes.data, layer(2 * x)
    assert (set(row), set(other.numpy()[0])) == ({8}, {16})
    del row
    assert layer(x).data_ptr() == address


@pytest.mark.parametrize("bits", [8, 4])
def test_integer_sums_bear_extremes_and_an_outlier_coarsens_only_its_own_group(bits):
    from playground.model.backends.cpu.layers import KernelLinear

    weight, x = torch.ones(3, 256), torch.ones(5, 256)
    weight[1], weight[2, :128], weight[2, 128] = -1, 0, -1
    x[1], x[2], x[3, 0], x[4, 7] = -3e30, 0, 1e9, torch.nan
    panels = pack(weight, bits)
    assert panels.is_paired
    found = KernelLinear(panels, 3, None)(x)
    torch.testing.assert_close(found, PanelLinear(panels, 3, None)(x), atol=0, rtol=1e-5, equal_nan=True)


@pytest.mark.parametrize(
    "vector_features", [set(), {"avx2", "avx512bw"}, {"avx2", "avx512bw", "avxvnni", "avx512vnni"}]
)
def test_every_way_to_a_dot_product_gives_the_same_integers(vector_features):
    import numba

    from playground.model.backends.cpu.integer_matmul import dot_pairs
    from playground.model.backends.cpu.tiles import LANES
    from playground.model.backends.cpu.vectors import FEATURES, I32, Vectors

    @numba.extending.intrinsic
    def dot(_, address):
        def generate(context, build, signature, given):
            code = Vectors(build)
            operands = (code.load(code.at(given[0], row, 4 * LANES), I32, LANES) for row in range(3))
            code.store(given[0], dot_pairs(code, *operands, FEATURES & vector_features))

        return numba.void(numba.int64), generate

    rows = torch.randint(-(2**15), 2**15, (3, LANES, 2), dtype=torch.int16, generator=torch.Generator().manual_seed(0))
    expected = (rows[0].int() * rows[1]).sum(-1).int() + rows[2].view(torch.int32)[:, 0]
    numba.njit(lambda address: dot(address))(rows.data_ptr())
    assert rows[0].view(torch.int32)[:, 0].equal(expected)


@given(
    st.sampled_from([(64, 3, 1, 64), (64, 2, 2, 20), (24, 8, 1, 6)]),
    st.sampled_from([0, 1, 3, 20]),
    st.lists(st.tuples(st.integers(0, 40), st.integers(1, 30)), min_size=1, max_size=4),
)
def test_attention_equals_the_reference_and_itself_token_by_token(heads, window, sequences):
    from playground.model.backends.cpu.layers import KernelAttention

    sizes = dict(zip(("head_size", "heads", "kv_heads", "rotary_dims"), heads, strict=True))
    config = replace(ONE_LAYER, **sizes, window=window, local_layers=(0,) if window else ())
    generator = torch.Generator().manual_seed(window)
    cache = KVCache(config, 280, torch.float32, torch.device("cpu"))
    cache.keys.normal_(generator=generator), cache.values.normal_(generator=generator)
    slots = torch.randperm(280, generator=generator).view(4, -1).numpy()
    spans = [Span(own[: cached + new], new) for own, (cached, new) in zip(slots, sequences, strict=False)]
    qkv = torch.randn(sum(span.new for span in spans), config.qkv_width, generator=generator)
    together = KernelAttention(cache, spans)(0, qkv.clone())
    steps = [Span(span.slots[: len(span.slots) - later], 1) for span in spans for later in range(span.new)[::-1]]
    alone = [KernelAttention(cache, [step])(0, row.clone()) for step, row in zip(steps, qkv.split(1), strict=True)]
    assert together.equal(torch.cat(alone))
    torch.testing.assert_close(together, PackedAttention(cache, spans)(0, qkv), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("inputs", "group_size"), [(320, 32), (288, 96), (384, 192), (512, 256), (200, 200), (36, 12)])
@pytest.mark.parametrize("rows", [7, 19, 20, 25, 61])
def test_every_row_of_a_batch_equals_itself_alone_in_groups_of_any_size(rows, inputs, group_size):
    from playground.model.backends.cpu.layers import KernelLinear

    generator = torch.Generator().manual_seed(rows)
    levels = torch.randint(16, (70, inputs), generator=generator, dtype=torch.uint8)
    scales, offsets = torch.randn(2, 70, inputs // group_size, generator=generator).half()
    x = torch.randn(rows, inputs, generator=generator)
    layer = KernelLinear(pack_levels(lambda part: (levels[part], scales[part], offsets[part]), 4, 70, inputs), 70, None)
    weight = levels.double() * scales.repeat_interleave(group_size, 1) + offsets.repeat_interleave(group_size, 1)
    torch.testing.assert_close(layer(x).double(), x.double() @ weight.T, atol=2e-3, rtol=1e-5)
    assert layer(x).equal(torch.cat([layer(row) for row in x.split(1)]))


@pytest.mark.parametrize("precision", ["exact", "int8", "int4"])
@pytest.mark.parametrize(
    ("family", "changes"), [("gpt_neox", {}), ("llama", {}), ("gpt2", {"activation_function": "relu"}), ("gptj", {})]
)
def test_plain_pytorch_takes_over_with_the_same_results_and_says_so(tmp_path, monkeypatch, family, changes, precision):
    random_reference(family, **changes).save_pretrained(tmp_path)
    fast = playground.load(tmp_path, precision=precision, device="cpu")
    monkeypatch.setattr(kernels, "why_unavailable", lambda: "this processor lacks AVX2")
    plain = playground.load(tmp_path, precision=precision, device="cpu")
    assert plain.facts == f"{fast.facts} · plain PyTorch, as this processor lacks AVX2"
    found, expected = rounded_alike(*(partial(logits_token_by_token, model, IDS[::-1][:20]) for model in (fast, plain)))
    assert divergence(expected, found) < 1e-9
    with inputs_through(lambda x: x):
        assert plain.score(IDS).logprobs[1:] == pytest.approx(fast.score(IDS).logprobs[1:], abs=1e-3)
        texts = [
            [sample.text for sample in model.generate("a", n=3, seed=1, max_new_tokens=20).samples]
            for model in (plain, fast)
        ]
    assert texts[0] == texts[1]


@pytest.mark.parametrize("family", ARCHITECTURES)
def test_replayed_passes_equal_ordinary_ones_to_the_bit(tmp_path, family):
    random_reference(family).save_pretrained(tmp_path)
    stepping, prefilling = (driven(tmp_path)[0] for _ in range(2))
    samples = stepping.generate("a", n=3, seed=1, temperature=9, max_new_tokens=30, ignore_eos=True).samples
    assert stepping.runner.executor.forward._recordings.keys() == {1, 2}
    if stepping.config.mlp_width % 64 == 0:  # else a copy that drops the padding stands between two kernels
        assert all(recording.is_replayable for recording in stepping.runner.executor.forward._recordings.values())
    for sample in samples:
        assert prefilling.score([ord("a"), *sample.token_ids]).logprobs[1:] == sample.logprobs


def test_passes_share_one_recording_whatever_their_size(byte_folder, monkeypatch):
    monkeypatch.setattr("playground.model.backends.cpu.replay._ROOM", 40)
    replaying, stepping = driven(byte_folder)[0], driven(byte_folder, chunk=1)[0]
    for first, length in enumerate((3, 40, 2, 33, 50, 17, 50)):
        ids = [first, *CORPUS[0].encode()][:length]
        assert replaying.next_logits(ids).equal(stepping.next_logits(ids))
    (recording,) = replaying.runner.executor.forward._recordings.values()
    assert (recording.rows, recording.is_replayable) == (50, True)


def test_logits_do_not_depend_on_chunks_or_company_by_a_bit(pythia):
    ids = pythia.tokenizer.encode(" ".join(CORPUS[:3]))
    crowded, _ = driven("pythia-70m", chunk=7)
    with crowded.generate("Another user", n=3, max_new_tokens=99):
        assert crowded.next_logits(ids).equal(driven("pythia-70m")[0].next_logits(ids))


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="not an x86 processor")
def test_the_code_for_avx2_gives_the_same_text(byte_folder, byte_model):
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    command = [
        sys.executable,
        "-m",
        "playground",
        "generate",
        "--model",
        byte_folder,
        "--prompt",
        CORPUS[0],
        "--seed",
        "1",
        "--device",
        "cpu",
    ]
    result = subprocess.run(command, env=os.environ | target, capture_output=True, check=True)
    assert b"plain PyTorch" not in result.stderr
    assert result.stdout.decode() == byte_model.generate(CORPUS[0], seed=1).text + "\n"


@pytest.mark.skipif(sys.platform != "linux", reason="OpenMP may be out of reach")
def test_a_pass_wakes_none_of_pytorchs_threads_and_restores_their_count(byte_folder, monkeypatch):
    model, before, counts = driven(byte_folder)[0], torch.get_num_threads(), []
    network = model.runner.executor.network
    for owner, name in ((network, "embed"), (network.head, "product")):
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda x, step=step: counts.append(torch.get_num_threads()) or step(x))
    torch.set_num_threads(3)
    try:
        model.next_logits(IDS)
        assert (counts, torch.get_num_threads()) == ([1, 1], 3)
    finally:
        torch.set_num_threads(before)


def _through_numpy(x):
    x.numpy()[:] *= 0.5
    return x


_EXTRA_STEPS = {
    "a new tensor": lambda block, x, attention: x * 0.5,
    "in place": lambda block, x, attention: x.mul_(0.5),
    "NumPy": lambda block, x, attention: _through_numpy(x),
    "a branch on a value": lambda block, x, attention: block.add(x, x) if x[0, 0] > 0 else x,
    "a view": lambda block, x, attention: block.add(block.add(x, x).view(x.shape), block.attention_norm.of(x)),
    "a tensor of this pass": lambda block, x, attention: block.add(x, attention.extra),
}


@pytest.mark.parametrize("step", _EXTRA_STEPS)
def test_pytorch_between_two_kernels_is_never_dropped(byte_folder, monkeypatch, step):
    from playground.model.backends.cpu.layers import KernelAttention

    def with_extra(attention, *arguments):
        build(attention, *arguments)
        attention.extra = attention.positions[:, None].float().sin() * torch.arange(64.0)

    forward, build = Block.forward, KernelAttention.__init__
    monkeypatch.setattr(KernelAttention, "__init__", with_extra)
    monkeypatch.setattr(
        Block, "forward", lambda block, x, at, edits: _EXTRA_STEPS[step](block, forward(block, x, at, edits), at)
    )
    replaying, plain = (driven(byte_folder)[0] for _ in range(2))
    plain.runner.executor.forward = plain.runner.executor.network
    assert logits_token_by_token(replaying, IDS[:12]).equal(logits_token_by_token(plain, IDS[:12]))
