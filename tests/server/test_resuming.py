"""A run whose worker is lost, against the same run unbroken. The worker is this process."""

from contextvars import copy_context
from dataclasses import replace
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground.engine.connection import CONNECTION, Connection
from playground.errors import PlaygroundError
from playground.hooks import install
from playground.request import Request
from playground.sampling.settings import Settings
from playground.server.limits import Limits
from playground.server.workers.remote import RemoteTask, RemoteUpdate
from playground.server.workers.resuming import WorkerLostError, resuming

TOKENS = 14


class Shouting:
    def edit_text(self, text):
        return text.upper()


class Workers:
    """Each is lost once it has sent its allowance of each task's steps."""

    def __init__(self, model, allowances):
        self.model, self.allowances, self.requests = model, list(allowances), []

    def __call__(self, tasks, seconds):
        updates = {}
        for number, task in enumerate(tasks):
            self.requests.append(task.work)
            generation = task.start(self.model.client, {}, Limits())
            generation.wait()
            updates[number] = RemoteUpdate.taken_from(generation)
        if not self.allowances:
            yield updates
            return
        allowance = self.allowances.pop(0)
        yield {
            number: update if len(update.steps) < allowance else RemoteUpdate(update.steps[:allowance])
            for number, update in updates.items()
        }
        raise WorkerLostError("killed")


def task(seed=1, hooks=(), request=None, **knobs):
    knobs = Settings.of({"seed": seed, "max_new_tokens": TOKENS} | knobs)
    return RemoteTask("", Request("The king", knobs, **request or {}), tuple(map(install, hooks)), TOKENS)


def outcome(workers, *tasks):
    """For each task: its steps, ordered by sample, and its samples or error."""
    steps, ends = [[] for _ in tasks], {}
    for updates in resuming(workers, list(tasks), 60):
        for number, update in updates.items():
            assert number not in ends
            steps[number] += [(step.sample, step.token_id, step.text, step.piece) for step in update.steps]
            if update.done:
                assert all(len(sample.logprobs) == len(sample.token_ids) for sample in update.samples)
                ends[number] = update.error or [replace(sample, logprobs=[]) for sample in update.samples]
    return [(sorted(own, key=lambda step: step[0]), ends[number]) for number, own in enumerate(steps)]


CASES = {
    "half characters": {"temperature": 3},
    "held-back text": {"regex": "[ab ]+", "stop": ["aab", "b b"]},
    "an early end of text": {"logit_bias": {4: 7}},
    "a grammar that ends": {"regex": "[a-z]{3,6}"},
    "a stateful sampler": {"mirostat_tau": 3},
    "a least length": {"logit_bias": {4: 50}, "min_new_tokens": 6},
    "written and forced ids": {"request": {"written": [97, 97], "forced": [98, 32, 97, 98]}, "stop": ["aab a!"]},
    "teacher forcing": {"request": {"written": [97, 98, 99], "echo": True}},
    "samples": {"n": 3, "regex": "[ab ]+", "stop": ["aab"]},
    "best of": {"n": 2, "best_of": 3},
    "beams": {"num_beams": 2, "request": {"watch_beams": True}},
    "particles": {"particles": 3, "power": 2, "request": {"watch_beams": True}},
    "rewound bans": {"regex": "[abc ]+", "banned_patterns": ["ab", "c.a"], "rewind_bans": True},
    "a watermark": {"watermark_key": "secret"},
    "a hook": {"hooks": [Shouting()]},
}


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=6)
@given(seed=st.integers(0, 99), allowances=st.lists(st.integers(0, TOKENS), min_size=1, max_size=2))
def test_losing_workers_changes_nothing(byte_model, case, seed, allowances):
    tasks = [task(seed, **CASES[case]), task(seed + 1, **CASES[case])]
    unbroken = outcome(Workers(byte_model, []), *tasks)
    assert all(isinstance(samples, list) for _, samples in unbroken)
    assert outcome(Workers(byte_model, allowances), *tasks) == unbroken


@pytest.mark.parametrize("case", ["an early end of text", "a grammar that ends", "held-back text"])
def test_a_run_lost_after_its_last_token_does_not_go_on(byte_model, case):
    ((steps, samples),) = unbroken = outcome(Workers(byte_model, []), task(**CASES[case]))
    assert samples[0].finish_reason == "stop"
    assert outcome(Workers(byte_model, [len(steps)]), task(**CASES[case])) == unbroken


def test_a_plain_run_goes_on_from_its_ids(byte_model):
    workers = Workers(byte_model, [9])
    ((_, (sample,)),) = outcome(workers, task(ignore_eos=True))
    assert [*workers.requests[1].written, *workers.requests[1].forced] == sample.token_ids[:9]
    assert len(workers.requests[1].forced) == 1


def test_a_text_that_cannot_be_repeated_fails_and_is_not_spliced(byte_model):
    class Fickle:
        calls = count()

        def edit_logits(self, logits, draft):
            logits[97 + next(self.calls) % 26] += 1000

    ((steps, error),) = outcome(Workers(byte_model, [5]), task(hooks=[Fickle()]))
    assert len(steps) == 5
    assert "did not arrive at the same text" in str(error)


def test_only_a_run_that_makes_no_progress_is_given_up(byte_model):
    plain = task(ignore_eos=True)
    assert outcome(Workers(byte_model, [3] * 5), plain) == outcome(Workers(byte_model, []), plain)
    with pytest.raises(PlaygroundError, match="3 replicas in a row"):
        outcome(Workers(byte_model, [0] * 5), plain)


def test_a_stalled_readers_run_leaves_its_replica_and_comes_back(byte_model, caplog):
    workers, connection, steps = Workers(byte_model, [5]), Connection("slow"), []
    context = copy_context()
    context.run(CONNECTION.set, connection)
    batches = resuming(workers, [task(ignore_eos=True)], 60)
    steps += context.run(next, batches)[0].steps
    connection.sending_since = float("-inf")
    assert (next(batches), next(batches), len(workers.requests)) == ({}, {}, 1)
    connection.sending_since = None
    steps += [step for updates in batches for step in updates[0].steps]
    ((unbroken, _),) = outcome(Workers(byte_model, []), task(ignore_eos=True))
    assert [(step.sample, step.token_id, step.text, step.piece) for step in steps] == unbroken
    assert not caplog.records  # no replica counts as lost
