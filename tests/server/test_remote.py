"""Runs in a worker, against the same runs here. The worker is this process."""

import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest

from playground.checkpoints.loader import load_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.hooks import install
from playground.language_model import LanguageModel
from playground.server.limits import Limits
from playground.server.workers.gpu_calls import GpuDispatcher


@pytest.mark.parametrize("delivered", [0, 6])
def test_a_cancelled_run_goes_on_with_its_own_noise(byte_folder, byte_model, delivered):
    paused, cancelled = threading.Event(), threading.Event()

    def on_gpu(work):
        def call(tasks, seconds):
            with closing(work(tasks, seconds)) as batches:
                updates = [batch[0] for batch in batches]
            steps = [step for update in updates for step in update.steps]
            yield {0: replace(updates[-1], steps=steps[:delivered], done=False, samples=[])}
            paused.set()
            cancelled.wait(30)
            yield {}

        return call

    loaded = load_model(ModelSpec(str(byte_folder), device="cpu"), LoadHost())
    model = LanguageModel(GpuDispatcher(on_gpu, {}, Limits()).client_for(loaded), loaded.tokenizer)
    knobs = {"seed": 1, "max_new_tokens": 12, "ignore_eos": True}
    run = model.generate("a", first_sample=3, n=2, **knobs)
    run.wait_for_news(0)
    assert paused.wait(30)
    run.cancel()
    cancelled.set()
    assert [(sample.noise_index, sample.finish_reason) for sample in run.samples] == [
        (3, "cancelled"),
        (4, "cancelled"),
    ]
    for part, whole in zip(run.samples, byte_model.generate("a", first_sample=3, n=2, **knobs).samples, strict=True):
        rest = byte_model.generate("a", written=part.token_ids, first_sample=part.noise_index, **knobs).samples[0]
        assert (part.token_ids + rest.token_ids)[:12] == whole.token_ids


class Slow:
    """It keeps a run going until that is stopped."""

    def __init__(self):
        self.has_written = threading.Event()

    def on_token(self, draft):
        if len(draft.token_ids) >= 5:
            self.has_written.set()
            time.sleep(0.01)


class Shouting(Slow):
    def edit_text(self, text):
        return text.upper() + "!"


@pytest.mark.parametrize(("code", "knobs"), [(Slow, {"best_of": 3}), (Shouting, {})])
def test_stop_keeps_a_text_that_was_held_back(byte_folder, byte_model, code, knobs):
    hook, loaded = install(code()), load_model(ModelSpec(str(byte_folder), device="cpu"), LoadHost())
    dispatcher = GpuDispatcher(lambda work: work, {hook.name: hook}, Limits())
    model = LanguageModel(dispatcher.client_for(loaded), loaded.tokenizer)
    run = model.generate("a", hooks=[hook], seed=1, max_new_tokens=2000, regex="[a-z]+", ban_eos=True, **knobs)
    run.wait_for_news(0)
    assert hook.code.has_written.wait(30)
    run.cancel()
    (sample,) = run.samples
    plain = byte_model.tokenizer.decode(sample.token_ids)
    assert (sample.finish_reason, len(plain) >= 4) == ("cancelled", True)
    assert sample.text == "".join(step.text for step in run) == (plain if knobs else plain.upper() + "!")
