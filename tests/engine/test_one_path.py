"""Caching, batching, chunking and eviction must never change a text."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import playground
from playground.request import Request
from playground.sampling.noise import Noise
from tests.support.models import CORPUS, driven, random_reference

REFERENCE = random_reference("gptj")
KNOBS = {"temperature": 0.9, "top_p": 0.9, "repetition_penalty": 1.2, "ignore_eos": True}


@torch.no_grad()
def naive(prompt, count, seed, sample=0):
    """transformers, reading the whole window again for every token."""
    ids = list(prompt)
    for step in range(count):
        start = 0
        while len(ids) - start > 128:
            start += 32
        logits = REFERENCE(torch.tensor([ids[start:]]), use_cache=False).logits[0, -1]
        with np.errstate(divide="ignore"):
            logprobs = np.log(playground.explain(logits, ids, **KNOBS).probs)
        ids.append(int((logprobs + Noise(seed, sample, step).gumbel(np.arange(256))).argmax()))
    return ids[len(prompt) :]


_USER = st.tuples(st.integers(1, 100), st.binary(max_size=40), st.integers(1, 12), st.integers(1, 2), st.integers(0, 6))


@settings(max_examples=20)
@given(
    users=st.lists(_USER, min_size=1, max_size=5),
    slots=st.sampled_from([128, 200, 4000]),
    chunk=st.sampled_from([3, 16, 512]),
)
def test_any_mix_of_users_equals_a_naive_decoder(byte_folder, device, users, slots, chunk):
    model, scheduler = driven(byte_folder, slots, chunk, device, draft=None)
    started = []
    for seed, (shared, own, count, n, ticks_before_next) in enumerate(users):
        prompt = list(CORPUS[0].encode()[:shared] + own)
        started.append((model.generate(prompt, max_new_tokens=count, n=n, seed=seed, **KNOBS), prompt, count))
        for _ in range(ticks_before_next):
            scheduler.tick()
    for run, prompt, count in started:
        for index, sample in enumerate(run.samples):
            assert sample.token_ids == naive(prompt, count, run.seed, index)


def test_the_window_slides_and_says_so(byte_model):
    prompt = list(CORPUS[0].encode())
    run = byte_model.generate(prompt, max_new_tokens=70, seed=1, **KNOBS)
    with pytest.warns(playground.PlaygroundWarning, match="context of 128 tokens.* first 64"):
        (sample,) = run.samples
    assert sample.token_ids == naive(prompt, 70, 1)
    assert byte_model.score(prompt + sample.token_ids).logprobs[-70:] == pytest.approx(sample.logprobs, abs=1e-3)


def test_the_start_token_stays_when_the_window_slides(sentencepiece_model):
    ids = sentencepiece_model.tokenizer.encode(" ".join(CORPUS))[:130]
    assert sentencepiece_model.next_logits(ids).equal(sentencepiece_model.next_logits([1, *ids[33:]]))


def test_users_share_forward_passes_and_a_common_prompt(byte_folder):
    model, _ = driven(byte_folder)
    runs = [model.generate("0123456789", max_new_tokens=20, seed=seed, ignore_eos=True) for seed in range(6)]
    assert all(len(run.samples[0].token_ids) == 20 for run in runs)
    assert model.runner.forward_passes == 20
    assert model.runner.tokens_processed <= 10 + 6 * 19


def test_retry_and_continue_do_not_read_the_prompt_again(byte_folder):
    model, _ = driven(byte_folder)
    first = model.generate(CORPUS[0], max_new_tokens=5, seed=1).samples[0]
    read = model.runner.tokens_processed
    assert model.generate(CORPUS[0], max_new_tokens=1, seed=2).samples[0].token_ids
    assert model.runner.tokens_processed == read
    assert model.generate(Request(CORPUS[0], written=first.token_ids), max_new_tokens=1).samples[0].token_ids
    assert model.runner.tokens_processed == read + 1


def test_a_seed_gives_one_text_cold_cached_and_in_company(pythia):
    def write(seed):
        return pythia.generate("A prompt that no other test uses:", max_new_tokens=20, seed=seed).text

    cold = write(1)
    assert write(1) == cold
    with ThreadPoolExecutor(5) as pool:
        texts = list(pool.map(write, range(1, 6)))
    assert texts[0] == cold
    assert len(set(texts)) == 5


def test_a_run_without_a_seed_draws_one_that_replays_it(byte_model):
    first, second = byte_model.generate("a"), byte_model.generate("a")
    assert first.seed != second.seed
    assert byte_model.generate("a", seed=first.seed).text == first.text


def test_two_mirostat_runs_at_once_equal_their_solo_runs(byte_folder):
    model, _ = driven(byte_folder)
    requests = [{"mirostat_tau": tau, "mirostat_eta": 0.5, "seed": 1, "max_new_tokens": 40} for tau in (2, 5)]
    solo = [model.generate("a", **knobs).text for knobs in requests]
    assert [run.text for run in [model.generate("a", **knobs) for knobs in requests]] == solo


@pytest.mark.parametrize("tau", [2, 4])
def test_mirostat_holds_its_target(byte_model, tau):
    run = byte_model.generate("a", mirostat_tau=tau, seed=1, max_new_tokens=400, ignore_eos=True)
    chosen = [next(c for c in step.trace.candidates if c.token_id == step.token_id) for step in run]
    assert np.mean([-np.log2(candidate.final_probability) for candidate in chosen]) == pytest.approx(tau, abs=0.15)


@pytest.mark.parametrize(
    "knobs",
    [
        {"mirostat_tau": 3, "mirostat_eta": 0.5, "guidance_scale": 2},
        {"temperature_schedule": [(0.2, 10), (3, 50)], "frequency_penalty": 1, "xtc_probability": 0.5},
        {"token_healing": True},
    ],
)
def test_a_paused_run_goes_on_as_if_it_had_not_paused(bpe_model, knobs):
    knobs |= {"seed": 1, "ignore_eos": True}
    whole = bpe_model.generate("there was a", max_new_tokens=160, **knobs).samples[0]
    first = bpe_model.generate("there was a", max_new_tokens=45, **knobs).samples[0]
    rest = bpe_model.generate(Request("there was a", written=first.token_ids), max_new_tokens=115, **knobs).samples[0]
    assert first.token_ids + rest.token_ids == whole.token_ids
    assert first.text + rest.text == whole.text
