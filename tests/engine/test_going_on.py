"""Going on from given ids, watching beams, and scores that no seed changes."""

import re

import pytest

from playground import PlaygroundError
from playground.cli import main
from playground.errors import PlaygroundWarning
from playground.request import Request
from playground.sampling.settings import Settings

PROMPT = "the king"
KNOBS = {"seed": 3, "ban_eos": True, "temperature": 0.8}


def test_a_run_goes_on_from_written_ids_as_the_sample_that_it_names(tales):
    sample = tales.generate(PROMPT, n=2, max_new_tokens=12, **KNOBS).samples[1]
    run = tales.generate(PROMPT, written=sample.token_ids[:5], first_sample=1, max_new_tokens=7, **KNOBS)
    assert (run.text, run.continuation) == (sample.text[5:], sample.text)
    assert tales.generate(PROMPT, forced=b"QQ", max_new_tokens=3, **KNOBS).text.startswith("QQ")


def test_a_stop_string_that_began_in_the_written_text_is_taken_back(tales):
    run = tales.generate(PROMPT, written=b" and th", forced=b"e", stop=" the")
    assert (run.text, run.continuation, run.samples[0].stop_string) == ("", " and", " the")


@pytest.mark.parametrize("wrong", [{"written": [999]}, {"forced": "a"}, {"first_sample": -1}])
def test_bad_ids_are_refused_by_name(tales, wrong):
    with pytest.raises(PlaygroundError, match=next(iter(wrong))):
        tales.generate(PROMPT, **wrong)


def test_a_grammar_goes_on_from_the_end_of_the_prompt(tales, capsys):
    prompt, regex = "Numéro: né", "né[0-9]{2}!"
    run = tales.generate(prompt, started=2, regex=regex, seed=1)
    assert re.fullmatch(regex, "né" + run.text)
    main(["generate", "--model", "tales-byte", "--prompt", prompt, "--started", "2", "--regex", regex, "--seed", "1"])
    assert capsys.readouterr().out == run.text + "\n"
    for started, words in ((3, "does not allow ' né'"), (11, "from 0 to 10"), (-1, "from 0 to 10")):
        with pytest.raises(PlaygroundError, match=words):
            tales.generate(prompt, started=started, regex=regex)
    with pytest.warns(PlaygroundWarning, match="started has no effect"):
        tales.generate(prompt, started=2, max_new_tokens=1).wait()


class Shouting:
    edit_text = staticmethod(str.upper)


class Counting:
    def __init__(self):
        self.tokens = 0

    def on_token(self, draft):
        self.tokens += 1


@pytest.mark.parametrize(
    ("options", "hooks", "edit"), [({"best_of": 3}, [], str), ({}, [Shouting()], str.upper)], ids=["best_of", "hook"]
)
def test_a_cancelled_run_gives_the_text_that_it_held_back(tales, options, hooks, edit):
    counter = Counting()
    run = tales.generate(PROMPT, max_new_tokens=2000, hooks=[counter, *hooks], **options, **KNOBS)
    assert run.holds_text_back
    while counter.tokens < 15:
        assert not any(step.text for step in run.take(0.01))
    run.cancel()
    (sample,) = run.samples
    alone = tales.generate(PROMPT, first_sample=sample.noise_index, max_new_tokens=len(sample.token_ids), **KNOBS)
    assert (sample.text, sample.finish_reason) == (edit(alone.text), "cancelled")
    assert "".join(step.text for step in run) == sample.text != ""


def test_a_json_prompt_must_be_a_string(capsys):
    with pytest.raises(SystemExit):
        main(["generate", "--prompt-json", "plain"])
    assert "JSON string" in capsys.readouterr().err


def test_watched_beams_lead_to_the_text_and_change_nothing(tales):
    knobs = {"num_beams": 3, "max_new_tokens": 10}
    run = tales.generate(Request(PROMPT, watch_beams=True), **knobs)
    search = [step.beams for step in run if step.beams]
    place, text = 0, ""
    for hypotheses in reversed(search):
        assert [beam.score for beam in hypotheses] == sorted((beam.score for beam in hypotheses), reverse=True)
        text, place = hypotheses[place].step.piece + text, hypotheses[place].parent
    unwatched = tales.generate(PROMPT, **knobs)
    assert [step.token_id for step in unwatched] == run.samples[0].token_ids
    assert text == run.text == unwatched.text
    assert search[-1][0].score == pytest.approx(sum(run.samples[0].logprobs))


def test_a_score_forbids_only_what_no_seed_could_write(tales):
    text, knobs = "Once upon a time there was a king who had three daughters.", {"top_k": 4}
    never, always = (tales.score(text, xtc_probability=chance, **knobs).removed_by for chance in (0, 1))
    assert "xtc_probability" in always
    assert "top_k" in never
    for seed in range(3):
        assert tales.score(text, xtc_probability=0.5, seed=seed, **knobs).removed_by == never


@pytest.mark.parametrize(
    "knobs",
    [
        {"adaptive_target": 0.3, "adaptive_decay": 0.5, "min_p": 0.02},
        {"mirostat_tau": 2, "mirostat_eta": 0.7, "mirostat_version": 1},
        {"penalty_alpha": 0.6, "top_k": 4},
    ],
)
def test_stages_with_state_or_look_ahead_go_on_and_are_inspected_as_written(bpe_model, knobs):
    knobs |= {"seed": 1, "ban_eos": True}
    steps = list(bpe_model.generate("the king", max_new_tokens=12, **knobs))
    ids, before = [step.token_id for step in steps], steps[6]
    assert bpe_model.generate("the king", written=ids[:7], max_new_tokens=5, **knobs).samples[0].token_ids == ids[7:]
    request = Request("the king", Settings.of(knobs), ids[:7])
    trace, drawn = bpe_model.inspect(request, (), before.state)
    assert (drawn, trace.stages[-1].knob) == (ids[7], next(iter(knobs)))
    assert [line.final_probability for line in trace.candidates] == pytest.approx(
        [line.final_probability for line in steps[7].trace.candidates], abs=1e-4
    )
