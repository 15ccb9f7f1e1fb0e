import statistics

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.engine.output_text import StopScanner
from playground.request import Request
from tests.support.models import CORPUS, driven

ENDLESS = {"max_new_tokens": 10**6, "ignore_eos": True}


def scripted(model, text, prompt="a", then=(), **knobs):
    """A run in which the model writes `text`."""
    ids = [*model.tokenizer.encode_inside(text), *then]
    return model.generate(Request(prompt, forced=ids), **{"max_new_tokens": len(ids)} | knobs)


def test_streamed_text_is_whole_characters(byte_model):
    run = scripted(byte_model, "🤗한")
    assert [step.text for step in run] == ["", "", "", "🤗", "", "", "한"]
    assert run.text == "🤗한"


def test_a_character_cut_by_the_length_limit_is_left_for_continue(byte_model):
    first = scripted(byte_model, "한국", max_new_tokens=4)
    assert "".join(step.text for step in first) == first.text == "한"
    rest = Request("a", written=first.samples[0].token_ids, forced=list("국".encode())[1:])
    assert byte_model.generate(rest, max_new_tokens=2).text == "국"


def test_sentencepiece_keeps_the_first_space_after_the_prompt(sentencepiece_model):
    assert scripted(sentencepiece_model, " the  king 🤗", prompt="Once").text == " the  king 🤗"


def test_a_stop_string_across_tokens_is_cut_exactly(bpe_model):
    run = scripted(bpe_model, " the king said", stop="he ki")
    steps = list(run)
    assert steps[0].piece == " the"
    assert "".join(step.text for step in steps) == run.text == " t"
    assert (run.samples[0].finish_reason, run.samples[0].stop_string) == ("stop", "he ki")


@pytest.mark.parametrize("reason", ["length", "stop", "cancelled", "time", "banned"])
def test_held_back_text_is_released_on_every_finish(byte_folder, reason):
    model, scheduler = driven(byte_folder)
    knobs = {
        "length": {},
        "stop": {"then": [4], "max_new_tokens": 9},
        "banned": {"max_new_tokens": 9, "banned_phrases": [[ord("D"), token] for token in range(256)]},
    }.get(reason, {"max_new_tokens": 9})
    run = scripted(model, "END", stop="END!", **knobs)
    steps = [next(run), next(run), next(run)]
    if reason == "cancelled":
        run.cancel()
    if reason == "time":
        scheduler.jobs[0]._deadline = -1
    assert [step.text for step in steps[:2]] == ["", ""]
    assert "".join(step.text for step in steps + list(run)) == run.text
    assert run.text.startswith("END")
    assert run.samples[0].finish_reason == reason


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=2, max_size=4), min_size=1, max_size=3))
def test_the_scanner_shows_exactly_what_precedes_the_first_stop(chunks, stops):
    scanner, shown, written = StopScanner(stops), "", ""
    for chunk in chunks:
        shown, written = shown + scanner.push(chunk), written + chunk
        assert bool(scanner.found) == any(stop in written for stop in stops)
        if scanner.found:
            break
    assert (
        shown + scanner.release()
        == written[: min((written.find(stop) for stop in stops if stop in written), default=None)]
    )


def test_a_stop_string_that_began_before_a_pause_still_stops(byte_model):
    run = byte_model.generate(Request("a", written=list(b"the EN"), forced=list(b"D! more")), stop="END!")
    assert (run.text, run.samples[0].stop_string) == ("", "END!")


def test_beams_end_at_a_stop_string(bpe_model):
    run = bpe_model.generate("a", num_beams=3, n=3, max_new_tokens=30, stop="e", logit_bias={"e": 4})
    assert all(sample.stop_string == "e" and "e" not in sample.text for sample in run.samples)


def test_when_everything_is_banned_the_finish_reason_says_so(byte_model):
    run = byte_model.generate("a", banned_phrases=[[token] for token in range(256)], top_k=1)
    assert (run.text, run.samples[0].finish_reason) == ("", "banned")


def test_a_banned_phrase_cannot_be_spelt_another_way(bpe_model):
    knobs = {"logit_bias": dict.fromkeys(["t", "h", "e", "he"], 14), "max_new_tokens": 200, "n": 3, "seed": 1}
    assert all("he" in sample.text for sample in bpe_model.generate("a", **knobs).samples)
    assert all("he" not in sample.text for sample in bpe_model.generate("a", banned_phrases="he", **knobs).samples)


@pytest.mark.parametrize(
    ("prompt", "wanted"), [("The capital of the United ", "States"), ("The capital of the United Sta", "tes")]
)
def test_token_healing(pythia, prompt, wanted):
    assert pythia.generate(prompt, temperature=0, max_new_tokens=1, token_healing=True).text == wanted
    assert pythia.score(prompt).token_ids == pythia.tokenizer.encode(prompt)


def test_best_of_keeps_the_likeliest_samples(byte_model):
    everyone = byte_model.generate("a", n=6, seed=1, max_new_tokens=9).samples
    ranked = sorted(everyone, key=lambda sample: -statistics.fmean(sample.logprobs))
    run = byte_model.generate("a", n=2, best_of=6, seed=1, max_new_tokens=9)
    assert [step.token_id for step in run if step.sample == 1] == ranked[1].token_ids
    assert [sample.token_ids for sample in run.samples] == [sample.token_ids for sample in ranked[:2]]


def test_zero_new_tokens(byte_model):
    for knobs in ({}, {"num_beams": 2}):
        (sample,) = byte_model.generate("a", max_new_tokens=0, **knobs).samples
        assert (sample.token_ids, sample.finish_reason) == ([], "length")


def test_the_time_limit(byte_model):
    assert byte_model.generate("a", max_time=0.05, **ENDLESS).samples[0].finish_reason == "time"


@pytest.mark.parametrize("way", ["cancel", "with", "drop"])
def test_stopping_ends_one_users_work_at_once(byte_folder, way):
    model, scheduler = driven(byte_folder)
    other, run = model.generate("b", max_new_tokens=20, ignore_eos=True), model.generate("a", **ENDLESS)
    next(run)
    if way == "cancel":
        run.cancel()
    elif way == "with":
        with run:
            pass
    else:
        del run
    read = model.runner.tokens_processed
    scheduler.tick()
    assert (len(scheduler.jobs), model.runner.tokens_processed) == (1, read + 1)
    assert len(other.samples[0].token_ids) == 20


def test_a_short_request_does_not_wait_for_a_huge_one(byte_folder):
    model, scheduler = driven(byte_folder, chunk=16)
    huge = model.generate(CORPUS[0], n=500, **ENDLESS)
    for ticks_before in (0, 20):
        for _ in range(ticks_before):
            scheduler.tick()
        small = model.generate(f"{ticks_before} go", max_new_tokens=1)
        scheduler.tick()
        assert small._job.done
    huge.cancel()


def test_a_failure_ends_that_job_alone(byte_folder, monkeypatch):
    model, _ = driven(byte_folder)
    expected = driven(byte_folder)[0].generate("abc", seed=1, max_new_tokens=9).text
    embed = model.runner.executor.network.embed

    def embed_or_fail(tokens):
        if len(tokens) > 50:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return embed(tokens)

    monkeypatch.setattr(model.runner.executor.network, "embed", embed_or_fail)
    unlucky, lucky = model.generate("abc" * 30), model.generate("abc", seed=1, max_new_tokens=9)
    with pytest.raises(PlaygroundError, match="out of memory"):
        list(unlucky)
    assert lucky.text == expected


@pytest.mark.parametrize(
    ("prompt", "knobs", "words"),
    [
        ([999], {}, "id 999"),
        (None, {}, "text or a list of token ids"),
        (b"bytes", {}, "decode"),
        ("a", {"logit_bias": {"wolfish": 1}}, "logit_bias names 'wolfish', which is"),
        ("a", {"logit_bias": {350: 1}}, "logit_bias has the id 350"),
    ],
)
def test_bad_input_fails_before_streaming(bpe_model, prompt, knobs, words):
    with pytest.raises(PlaygroundError, match=words):
        bpe_model.generate(prompt, **knobs)


def test_booleans_are_no_ids(bpe_model):
    with pytest.raises(PlaygroundError, match="token ids"):
        bpe_model.next_logits([40, True])
