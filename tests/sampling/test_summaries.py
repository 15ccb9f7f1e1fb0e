"""Backends' summaries of rows, and traces that wait to be read, against the chain on whole rows in float64."""

import copy
import gc
import pickle
import tracemalloc
from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from playground.engine.sampling_step import SamplingStep
from playground.model.backends import cpu as kernels
from playground.model.backends.gpu.summaries import device_summaries
from playground.sampling.chain import Chain, draw
from playground.sampling.distribution import Distribution
from playground.sampling.noise import Noise
from playground.sampling.position import Position
from playground.sampling.settings import Settings
from playground.sampling.stages.truncation import expected_cut
from playground.sampling.summary import Cut, Row
from playground.sampling.token_sets import TokenSets

SIZE = 9001
PRESET = {"temperature": 0.8, "top_p": 0.95}
KNOBS = [
    *({}, PRESET, PRESET | {"top_k": 40}, PRESET | {"min_p": 0.001}, {"temperature": 0}, {"top_k": 700}),
    *({"temperature": 1.5, "top_p": 0.9}, {"top_p": 0.3}, {"top_p": 0}, {"top_p": 0.9, "typical_p": 0.2}),
    PRESET | {"sampler_order": ["top_p", "temperature"]},
    PRESET | {"max_probability_to_filter": 1e-5},
    PRESET | {"dynatemp_range": 0.3},
    PRESET | {"repetition_penalty": 1.01},
    {"top_k": 5, "logit_bias": {7: 100}, "no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 1},
]


@pytest.fixture(scope="module", params=["kernel", "device"])
def summarise(request):
    if request.param == "device":
        return device_summaries
    if reason := kernels.why_unavailable():
        pytest.skip(reason)
    from playground.model.backends.cpu.sampling.summaries import KernelSummariser

    return KernelSummariser(SIZE)


def logits_of(seed, spread, rows=1):
    """Like Pythia's, they are large; and they have many ties."""
    return (800 + spread * torch.randn(rows, SIZE, generator=torch.Generator().manual_seed(seed))).round(decimals=2)


def prepared(knobs, history=()):
    chosen = Settings(**knobs)
    chain, at = Chain(chosen), Position(chosen, TokenSets(chosen, None, SIZE), np.array(history, int), Noise(1, 0, 0))
    return chain, at, expected_cut(chain.stages, chosen)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**16),
    spread=st.sampled_from([0.3, 2, 4, 30]),
    knobs=st.sampled_from(KNOBS),
    count=st.sampled_from([0, 20, 200, 600]),
    forced=st.none() | st.integers(0, SIZE - 1),
)
def test_a_summarised_row_gives_the_draw_and_trace_of_a_whole_one(summarise, seed, spread, knobs, count, forced):
    logits = logits_of(seed, spread)
    chain, at, cut = prepared(knobs, logits[0].topk(150).indices[::2].tolist())
    (row,) = summarise(logits, [cut])
    assert isinstance(row, Row)
    step, whole = (
        SamplingStep(chain, row, at, count),
        chain.run(Distribution(np.arange(SIZE), logits[0].double().numpy()), at),
    )
    assert step.final.ids.tolist() == whole.final.ids.tolist()
    assert step.draw() == draw(whole.final, at)
    token = step.draw() if forced is None else forced
    record, expected = step.record(token), whole.trace(count, [token])
    assert record.logprob == record.chosen.raw_logprob
    assert record.trace.entropy == pytest.approx(expected.entropy, abs=1e-5)
    for part in ("candidates", "stages"):
        for ours, theirs in zip(getattr(record.trace, part), getattr(expected, part), strict=True):
            assert asdict(ours) == pytest.approx(asdict(theirs), abs=2e-6)


def test_a_summary_does_not_depend_on_the_batch(summarise):
    logits, cuts = logits_of(0, 4, rows=70), [Cut(1.25, 0.95), Cut()] * 35
    together = summarise(torch.nn.functional.pad(logits, (0, 7), value=900)[:, :SIZE], cuts)
    for number in (0, 33, 68):
        (alone,), other = summarise(logits[number : number + 1], cuts[number : number + 1]), together[number]
        assert other.leader_ids.tolist() == alone.leader_ids.tolist()
        np.testing.assert_equal(other.nucleus and other.nucleus.ids, alone.nucleus and alone.nucleus.ids)
        assert summarise is device_summaries or (other.total, other.weighted_gaps) == (alone.total, alone.weighted_gaps)
        np.testing.assert_equal(pickle.loads(pickle.dumps(other)), logits[number].numpy())


def test_rows_that_are_flat_or_not_finite_stay_whole(summarise):
    logits = logits_of(0, 4, rows=5)
    logits[0, 5], logits[1, -1], logits[2, 4000], logits[3] = torch.nan, torch.inf, -torch.inf, 3
    logits[4, 9] = -3e38
    *flawed, masked = summarise(logits, [Cut(1.25, 0.95)] * 5)
    assert [type(row) for row in flawed] == [np.ndarray] * 4
    np.testing.assert_equal(flawed, logits[:4].numpy())
    assert masked.total == pytest.approx(float((logits[4] - logits[4].max()).exp().sum()))


@pytest.mark.parametrize("knobs", [PRESET, PRESET | {"top_k": 40}, {"temperature": 0}])
def test_usual_knobs_never_fetch_the_row(knobs):
    chain, at, cut = prepared(knobs)
    (row,) = device_summaries(logits_of(0, 5), [cut])
    row.fetch = None
    step = SamplingStep(chain, row, at, 20)
    assert len(step.record(step.draw()).trace.candidates) == 20


@pytest.mark.parametrize(
    "knobs", [{}, PRESET, {"temperature": 1.5, "top_p": 0.95}, {"top_k": 1, "presence_penalty": 1}]
)
def test_an_unread_trace_holds_no_row_and_knows_its_size(knobs):
    chain, at, _ = prepared(knobs)

    def traces(count):
        steps = (SamplingStep(chain, logits_of(seed, 3)[0].numpy().copy(), at, 20) for seed in range(count))
        return [step.record(step.draw()).trace for step in steps]

    traces(1)
    tracemalloc.start()
    kept = traces(20)
    gc.collect()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 1.2 * sum(trace.nbytes for trace in kept) < 20 * SIZE * 4 / 3
    assert all(trace._pending for trace in kept)
    assert pickle.loads(pickle.dumps(kept[0])) == copy.copy(traces(1)[0]) == kept[0]
    assert not kept[0]._pending


@pytest.mark.parametrize("knobs", [PRESET, {"temperature": 0.8, "top_k": 40, "top_p": 0.95}])
def test_the_garbage_collector_has_nothing_to_walk_through_in_an_unread_trace(knobs):
    chain, at, _ = prepared(knobs)
    step = SamplingStep(chain, logits_of(0, 3)[0].numpy().copy(), at, 20)
    trace = step.record(step.draw()).trace
    for _ in range(3):  # one for each level of tuples
        gc.collect()
    assert trace._pending
    assert not gc.is_tracked(trace._pending)
