"""The engine outlives its own faults, a fork, and a cache that is too small."""

import asyncio
import multiprocessing
import os
import threading
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.engine import prefix_cache
from playground.model.backends import cpu as kernels
from playground.sampling.distribution import Distribution
from tests.support.models import CORPUS, driven, random_reference

KNOBS = {"seed": 1, "max_new_tokens": 20, "ignore_eos": True}
can_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this system")


def outcome(run):
    """The text or the error, and a failure in place of a hang."""
    run.take(10)
    assert run.exhausted
    try:
        return run.text
    except PlaygroundError as error:
        return str(error)


@pytest.mark.parametrize("error", [RuntimeError, MemoryError, SystemExit])
def test_an_error_that_escapes_a_tick_fails_the_waiting_runs_and_no_later_one(byte_folder, monkeypatch, error):
    def fail(*_):
        both_wait.wait(10)
        raise error

    model, scheduler = driven(byte_folder, threaded=True)
    expected, both_wait = model.generate("a", **KNOBS).text, threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(scheduler, "tick", fail)
        runs = [model.generate("a", **KNOBS) for _ in range(2)]
        both_wait.set()
        assert all(outcome(run).startswith(("The run failed", "The run ran out of memory")) for run in runs)
    assert outcome(model.generate("a", **KNOBS)) == expected


@pytest.mark.parametrize("error", [KeyboardInterrupt, asyncio.CancelledError])
def test_a_hooks_base_exception_ends_its_run_alone(byte_folder, error):
    def fail(_):
        raise error

    model, _ = driven(byte_folder, threaded=True)
    beside = model.generate("b", **KNOBS | {"max_new_tokens": 300})
    assert error.__name__ in outcome(model.generate("a", hooks=[SimpleNamespace(on_token=fail)], **KNOBS))
    assert outcome(beside) == model.generate("b", **KNOBS | {"max_new_tokens": 300}).text


def in_a_child(action):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(action()))
    child.start()
    try:
        assert receiver.poll(20), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@can_fork
@pytest.mark.parametrize("moment", ["in a pass", "in the sampler"])
def test_a_child_that_is_forked_mid_run_gives_right_texts(byte_folder, byte_model, monkeypatch, moment):
    model, parent = playground.load(byte_folder, device="cpu"), os.getpid()
    expected, reached, go_on = byte_model.generate(CORPUS[0], **KNOBS).text, threading.Event(), threading.Event()
    owner, name = (model.runner.executor, "run") if moment == "in a pass" else (vars(Distribution)["sums"], "func")
    original = getattr(owner, name)

    def paused(*arguments):
        if os.getpid() == parent:
            reached.set()
            go_on.wait(30)
        return original(*arguments)

    monkeypatch.setattr(owner, name, paused)
    run = model.generate(CORPUS[0], **KNOBS)
    try:
        assert reached.wait(10)
        text, inherited = in_a_child(lambda: (model.generate(CORPUS[0], **KNOBS).text, outcome(run)))
    finally:
        go_on.set()
    assert text == run.text == expected
    assert "began before a fork" in inherited


@can_fork
def test_a_child_does_not_wait_for_its_parents_pytorch_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "why_unavailable", lambda: "this is a test")
    random_reference("gptj", n_embd=256).save_pretrained(tmp_path)
    model = playground.load(tmp_path, device="cpu")
    torch.ones(10**6).exp()  # gives this thread an OpenMP pool
    assert in_a_child(lambda: model.generate(CORPUS[0], **KNOBS).text) == model.generate(CORPUS[0], **KNOBS).text


def guided(model, letter, length=60):
    prompt, negative = letter * length, letter.upper() * length
    return model.generate(prompt, negative_prompt=negative, guidance_scale=1.5, **KNOBS)


def test_two_guided_runs_take_turns_in_a_cache_that_holds_one(byte_folder, byte_model):
    model, _ = driven(byte_folder, slots=160)
    runs = [guided(model, letter) for letter in "ab"]
    assert [run.text for run in runs] == [guided(byte_model, letter).text for letter in "ab"]
    assert model.runner.tokens_processed <= 4 * (60 + 20)
    assert not any(run.notices for run in runs)


def test_a_guided_run_that_cannot_fit_is_told_and_keeps_its_text(byte_folder, byte_model):
    model, _ = driven(byte_folder, slots=160)
    with pytest.warns(playground.PlaygroundWarning, match="cache cannot hold"):
        assert guided(model, "a", 100).text == guided(byte_model, "a", 100).text


def test_beams_that_share_a_prompt_are_not_counted_twice(byte_folder):
    model, _ = driven(byte_folder, slots=160)
    run = model.generate("a" * 100, num_beams=6, max_new_tokens=8)
    assert run.text
    assert (run.notices, model.runner.tokens_processed <= 100 + 6 * 8) == ([], True)


_SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1, max_size=6)


@given(_SEQUENCES, _SEQUENCES)
def test_a_footprint_is_the_number_of_distinct_prefixes(cached, wanted):
    def prefixes(sequences):
        return {tokens[:end] for tokens in sequences for end in range(1, len(tokens) + 1)}

    cache = prefix_cache.PrefixCache(100)
    for tokens in cached:
        if len(slots := cache.longest_prefix(tokens)) < len(tokens):
            cache.extend(slots, tokens[len(slots) :])
    held, missing = prefix_cache.footprint([(tokens, cache.longest_prefix(tokens)) for tokens in wanted])
    assert (len(held), missing) == (len(prefixes(wanted) & prefixes(cached)), len(prefixes(wanted) - prefixes(cached)))
