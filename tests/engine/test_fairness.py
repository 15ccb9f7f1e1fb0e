"""The engine is shared among visitors, first tokens go first, and a stalled reader gives up its place."""

import gc
import weakref
from contextlib import contextmanager

import pytest

from playground.checkpoints.loader import load_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.engine.connection import CONNECTION, Connection
from playground.engine.engine_client import LocalClient
from playground.engine.job_handle import REQUEST_GROUP
from playground.engine.scheduler import Scheduler
from playground.language_model import LanguageModel
from playground.request import Request
from playground.server.guard import ServerGuard
from playground.server.limits import BusyError, Limits

ENDLESS = {"max_new_tokens": 30_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def loaded(byte_folder):
    return load_model(ModelSpec(str(byte_folder), device="cpu", draft="none"), LoadHost())


@pytest.fixture(autouse=True)
def no_time_slices(monkeypatch):
    """These tests count ticks, and a pause of the machine would put a sample off to the next."""
    monkeypatch.setattr("playground.engine.policy._SAMPLING_SECONDS", 60)


def served(loaded, **limits):
    scheduler = Scheduler(threaded=False)

    guard = ServerGuard(Limits(**limits), loaded.tokenizer)

    def tick(count):
        for _ in range(count):
            scheduler.tick()

    return LanguageModel(LocalClient.of(loaded, scheduler), loaded.tokenizer, guard), tick


@contextmanager
def request_of(visitor):
    connection = Connection(visitor)
    resets = CONNECTION.set(connection), REQUEST_GROUP.set(object())
    try:
        yield connection
    finally:
        CONNECTION.reset(resets[0])
        REQUEST_GROUP.reset(resets[1])


def written(run):
    return len(run._generation.steps)


def start(model, visitor, prompt="a", **knobs):
    with request_of(visitor):
        return model.generate(prompt, **ENDLESS | knobs)


def test_a_visitor_with_every_place_yields_one_to_the_next(loaded):
    model, tick = served(loaded, running=3)
    many = [start(model, "greedy") for _ in range(4)]
    tick(2)
    assert [run.queue_position for run in many] == [0, 0, 0, 1]
    other = start(model, "other")
    tick(5)
    assert [run.queue_position for run in (other, *many)] == [0, 0, 0, 1, 2]
    assert written(other) == 5


def test_a_visitors_many_requests_share_one_visitors_rows(loaded):
    model, tick = served(loaded)
    many, other = [start(model, "greedy", n=16) for _ in range(8)], start(model, "other", n=30)
    tick(10)
    assert written(other) >= 0.8 * sum(written(run) for run in many)


@pytest.mark.parametrize("visitors", [range(40), [0] * 40], ids=["apart", "behind one address"])
def test_everybody_gets_a_first_token_before_waiting_in_line(loaded, visitors):
    model, tick = served(loaded, running=8)
    runs = [start(model, visitor, f"{number}") for number, visitor in enumerate(visitors)]
    tick(17)
    assert [written(run) for run in runs] == [17] * 8 + [1] * 32
    assert [run.queue_position for run in runs[8:]] == list(range(1, 33))


def test_requests_from_one_address_do_not_starve_beside_many_visitors(loaded):
    model, tick = served(loaded, running=8)
    shared, others = [start(model, "address") for _ in range(4)], [start(model, visitor) for visitor in range(12)]
    tick(9)
    assert [written(run) for run in (*shared, others[0])] == [9] * 5


def test_a_stalled_reader_gives_up_its_place_and_keeps_its_text(loaded):
    model, tick = served(loaded, running=1)
    with request_of("slow") as connection:
        slow = model.generate("a", seed=1, max_new_tokens=9, ignore_eos=True)
    other = start(model, "other", max_new_tokens=5)
    tick(2)
    connection.sending_since = float("-inf")
    tick(5)
    assert (written(slow), written(other)) == (2, 5)
    connection.sending_since = None
    assert slow.text == start(model, "solo", seed=1, max_new_tokens=9).text


def test_runs_end_with_their_request(loaded):
    model, _ = served(loaded)
    with request_of("gone") as connection:
        early = model.generate("a", **ENDLESS)
        connection.leave()
        late = model.generate("a", **ENDLESS)
    assert [run.samples[0].finish_reason for run in (early, late)] == ["cancelled"] * 2


def test_a_full_queue_refuses_who_filled_it_and_redraws_from_cached_logits(loaded):
    model, _ = served(loaded, queue=128)
    known = model.inspect(Request("known"))
    with request_of("greedy"):
        runs = [model.generate("a", **ENDLESS) for _ in range(128)]
        with pytest.raises(BusyError, match="--limit-queue"):
            model.generate("a")
        assert model.inspect(Request("known")) == known
        with pytest.raises(BusyError, match="--limit-queue"):
            model.inspect(Request("unknown"))
    runs += [start(model, "greedy") for _ in range(16)]  # perhaps classmates behind the same address
    with pytest.raises(BusyError):
        start(model, "greedy")
    assert start(model, "other", max_new_tokens=2).samples[0].finish_reason == "length"


def ticks_until_written(tick, run):
    for count in range(1, 1000):
        tick(1)
        if written(run):
            return count
    raise AssertionError("it got no token")


def hurried(loaded):
    """A pass prefills 16 tokens."""
    model, tick = served(loaded)
    model.runner.chunk = 48
    return model, tick


def test_a_short_prompt_overtakes_a_long_one(loaded):
    model, tick = hurried(loaded)
    long, short = start(model, "first", "x" * 60), start(model, "second", "hi")
    assert ticks_until_written(tick, short) == 1
    assert not written(long)


def test_a_long_prompt_does_not_starve_behind_short_ones(loaded):
    model, tick = hurried(loaded)
    long, short = start(model, "first", "x" * 60), []
    for number in range(60):
        short += [start(model, (number, twin), f"{number:02}{twin}: short", max_new_tokens=1) for twin in "ab"]
        tick(1)
    assert not all(map(written, short))  # they come faster than they are served
    assert written(long)


def test_a_visitors_many_prompts_delay_mostly_each_other(loaded):
    model, tick = hurried(loaded)
    flood = [start(model, "greedy", f"{number:02}" * 8) for number in range(20)]
    ticks_until_written(tick, start(model, "other", "y" * 30))
    assert sum(bool(written(run)) for run in flood) <= 2


def test_a_flood_of_unequal_prompts_never_becomes_overdue(loaded):
    model, tick = hurried(loaded)
    flood = [start(model, "greedy", f"{number:02}".ljust(max(12, 60 // number), "x")) for number in range(1, 20)]
    ticks_until_written(tick, flood[4])
    assert ticks_until_written(tick, start(model, "other", "hello")) == 1


def test_a_very_short_prompt_joins_the_pass_of_a_long_one_that_is_ahead(loaded):
    model, tick = hurried(loaded)
    guided = start(model, "first", guidance_scale=2, negative_prompt="n" * 60)  # which counts as one token at first
    assert ticks_until_written(tick, start(model, "second", "hi")) == 1
    assert not written(guided)


def test_a_long_negative_prompt_does_not_pass_for_a_short_request(loaded):
    model, tick = hurried(loaded)
    guided = start(model, "first", guidance_scale=2, negative_prompt="n" * 60)
    ticks_until_written(tick, start(model, "second", "hello"))
    assert not written(guided)


def test_streams_go_on_beside_a_newcomers_prefill(loaded):
    model, tick = hurried(loaded)
    streams = [start(model, visitor) for visitor in range(8)]
    tick(2)
    before, newcomer = list(map(written, streams)), start(model, "new", "x" * 60)
    tick(2)
    assert not written(newcomer)
    assert [written(run) - count for run, count in zip(streams, before, strict=True)] == [1] * 8


def test_samples_that_never_began_end_as_cancelled(loaded):
    model, tick = served(loaded)
    run = start(model, "visitor", n=3)
    run.cancel()
    tick(1)
    assert [(sample.finish_reason, sample.text) for sample in run.samples] == [("cancelled", "")] * 3


def test_a_finished_run_is_freed_without_a_garbage_collection(loaded):
    model, _ = served(loaded)
    run = start(model, "visitor", n=3, max_new_tokens=2)
    run.wait()
    generation = weakref.ref(run._generation)
    gc.disable()
    try:
        del run
        assert generation() is None
    finally:
        gc.enable()
