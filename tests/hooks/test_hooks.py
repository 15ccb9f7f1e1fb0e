import dataclasses
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from playground import PlaygroundError
from playground.hooks import Rebuild, Stop
from playground.request import Request
from tests.support.browser import PROMPT
from tests.support.models import driven


def test_each_part_of_a_hook(tales):
    class Meddler:
        def edit_request(self, request):
            return dataclasses.replace(request, settings=request.settings.but(temperature=0))

        def on_token(self, draft):
            return {5: Rebuild(prompt="The old king"), 20: Stop()}.get(len(draft.token_ids))

        def edit_text(self, text):
            return text.upper()

    first = tales.generate(PROMPT, temperature=0, max_new_tokens=5).text
    rest = tales.generate("The old king" + first, temperature=0, max_new_tokens=15).text
    run = tales.generate(PROMPT, hooks=[Meddler()])
    assert "".join(step.text for step in run) == run.text == (first + rest).upper()
    assert (run.samples[0].finish_reason, run.samples[0].stopped_by) == ("stop", "Meddler")


def test_the_bundled_hooks(tales):
    run = tales.generate("Once upon a tim", hooks=["no_letter_e"], seed=1, max_new_tokens=200)
    trace = next(run).trace
    assert (trace.stages[0].knob, trace.candidates[0].token_id, trace.candidates[0].removed_by) == (
        "hook no_letter_e",
        ord("e"),
        "hook no_letter_e",
    )
    assert "e" not in run.text
    looping = tales.generate(Request(forced=list(b"and so on " * 20)), hooks=["stop_at_loops"], max_new_tokens=200)
    assert looping.text == "and so on " * 7


@pytest.mark.parametrize(
    "code",
    [
        "def edit_request(request): return 5",
        "def edit_logits(logits, draft): 1 / 0",
        "def edit_logits(logits, draft): return logits * float('nan')",
        "def on_token(draft): raise SystemExit",
        "def edit_text(text): return None",
        "import nothing_of_the_kind",
        "answer = 42",
    ],
)
def test_a_faulty_hook_ends_that_run_alone_and_is_named(byte_model, tmp_path, code):
    (tmp_path / "clumsy.py").write_text(code)
    other = byte_model.generate("a", max_new_tokens=200, ignore_eos=True)
    with pytest.raises(PlaygroundError, match=r"hook \S*clumsy"):
        byte_model.generate("a", hooks=[tmp_path / "clumsy.py"], max_new_tokens=3, ban_eos=True).wait()
    assert len(other.samples[0].token_ids) == 200


def _on_another_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result(timeout=20)


def finished_text(run):
    """So that a deadlock fails the test and does not hang it."""
    run.take(30)
    assert run.exhausted
    return run.text


@pytest.mark.parametrize("where", ["same thread", "another thread"])
@pytest.mark.parametrize("function", ["edit_logits", "on_token", "edit_text"])
def test_a_hook_may_call_a_model(byte_folder, bpe_model, function, where):
    model, _ = driven(byte_folder, threaded=True)
    knobs, results = {"seed": 1, "max_new_tokens": 2, "ignore_eos": True}, []

    def use_models():
        return model.score("abc").logprobs, model.generate("b", **knobs).text, bpe_model.next_logits("a").tolist()

    def hook(value, *_):
        results.append(use_models() if where == "same thread" else _on_another_thread(use_models))
        return value if function == "edit_text" else None

    expected, beside = use_models(), model.generate("c", **knobs | {"max_new_tokens": 99})
    text = finished_text(model.generate("a", hooks=[SimpleNamespace(**{function: hook})], **knobs))
    assert text == model.generate("a", **knobs).text
    assert results == [expected] * (1 if function == "edit_text" else 2)
    assert beside.text == model.generate("c", **knobs | {"max_new_tokens": 99}).text


def test_a_hook_may_call_a_model_where_there_is_no_engine_thread(byte_folder):
    model, _ = driven(byte_folder)
    lean = SimpleNamespace(edit_logits=lambda logits, draft: model.next_logits([98, *draft.token_ids]).numpy())
    assert model.generate("a", hooks=[lean], seed=1).text == model.generate("b", seed=1).text


@pytest.mark.parametrize(("fault", "words"), [("itself", "cannot wait for the run"), ("endless", "RecursionError")])
def test_a_hook_that_cannot_be_served_ends_its_run_alone(byte_folder, fault, words):
    model, _ = driven(byte_folder)
    hook = SimpleNamespace(on_token=lambda _: run.wait() if fault == "itself" else model.generate(hooks=[hook]).wait())
    run = model.generate("a", hooks=[hook], ban_eos=True)
    with pytest.raises(PlaygroundError, match="hook SimpleNamespace failed") as failure:
        run.wait()
    assert words in "".join(traceback.format_exception(failure.value))
    assert model.generate("a", max_new_tokens=1).samples[0].token_ids


class Gate:
    """A hook whose first call lasts until it is let go."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()
        self.inside, self.overlaps = [], 0

    def on_token(self, _):
        self.overlaps += len(self.inside)
        self.inside.append(None)
        if not self.entered.is_set():
            self.entered.set()
            self.opened.wait(30)
        self.inside.pop()

    def edit_request(self, request):
        self.overlaps += len(self.inside)
        return request


KNOBS = {"seed": 1, "max_new_tokens": 3, "ignore_eos": True}


@pytest.mark.parametrize("functions", [["on_token"], ["on_token", "edit_request"]])
def test_a_slow_hook_takes_one_call_at_a_time_and_holds_up_no_other_run(byte_folder, functions):
    (model, _), gate = driven(byte_folder, threaded=True), Gate()
    hook = SimpleNamespace(**{name: getattr(gate, name) for name in functions})
    bystander = SimpleNamespace(on_token=lambda _: None)
    older = model.generate("a", **KNOBS | {"max_new_tokens": 100})
    first = model.generate("a", hooks=[bystander, hook], **KNOBS)
    assert gate.entered.wait(30)
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(lambda: finished_text(model.generate("a", hooks=[hook], **KNOBS))) for _ in range(3)]
        try:
            expected = finished_text(model.generate("a", hooks=[bystander], **KNOBS))
            finished_text(older)
            assert gate.inside
            assert not any(future.done() for future in waiting)
        finally:
            gate.opened.set()
        assert [finished_text(first), *(future.result() for future in waiting)] == [expected] * 4
    assert gate.overlaps == 0


def test_a_run_that_waits_for_a_hook_can_be_cancelled(byte_folder):
    (model, _), gate = driven(byte_folder, threaded=True), Gate()
    hook = SimpleNamespace(on_token=gate.on_token)
    first = model.generate("a", hooks=[hook], **KNOBS)
    assert gate.entered.wait(30)
    second = model.generate("a", hooks=[hook], **KNOBS)
    second.cancel()
    assert (finished_text(second), gate.inside) == ("", [None])
    gate.opened.set()
    finished_text(first)


def test_a_hook_that_waits_for_itself_on_another_thread_fails_and_does_not_hang(byte_folder, monkeypatch):
    monkeypatch.setattr("playground.hooks.loading._LONGEST_CALL", 0.1)
    model, _ = driven(byte_folder, threaded=True)
    hook = SimpleNamespace(on_token=lambda _: _on_another_thread(model.generate("b", hooks=[hook], **KNOBS).wait))
    with pytest.raises(PlaygroundError, match="takes one at a time"):
        finished_text(model.generate("a", hooks=[hook], **KNOBS))
