"""Results as a notebook shows them."""

import pickle
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

import playground

HOSTILE = '<script>alert(1)</script> "><img src=x onerror=y> &amp; ☃'


class Drawing(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_text_stays_text_and_reprs_are_short(tales):
    run = tales.generate(HOSTILE, forced=tales.tokenizer.encode(HOSTILE, prefix=False), max_new_tokens=80, top_k=3)
    trace = next(run).trace
    for result in (run, tales.score(HOSTILE, top_k=2), tales.why(HOSTILE, "<", '"'), trace):
        drawing = Drawing(result)
        assert drawing.tags <= {"div", "span", "b", "table", "tr", "th", "td"}
        assert drawing.attributes <= {"style", "title", "class"}
        assert ("Why <?" if result is trace else HOSTILE) in drawing.text
        assert len(repr(result)) < 160
    assert HOSTILE + run.text in Drawing(run).text
    assert pickle.loads(pickle.dumps(trace)) == trace


def test_a_run_has_a_row_per_token_and_can_be_iterated_again(tales):
    run = tales.generate("Once", n=2, max_new_tokens=12, seed=1)
    first = next(run)
    frame = run.to_frame()
    steps = [first, *run]
    assert len(steps) == len(frame) == 24
    assert list(run) == list(run) == steps
    assert run.to_frame().equals(frame)
    for index, rows in frame.groupby("sample"):
        sample = run.samples[index]
        assert (list(rows.token_id), list(rows.logprob)) == (sample.token_ids, sample.logprobs)
        assert ("".join(rows.text), list(rows.position)) == (sample.text, list(range(12)))
    candidates = first.trace.to_frame()
    assert list(candidates[candidates.chosen].token) == [first.text]


@pytest.mark.parametrize(
    "options",
    [
        {"stop": ["e "]},
        {"num_beams": 2},
        {"best_of": 2},
        {"token_healing": True},
        {"written": [32, 97]},
        {"hooks": [SimpleNamespace(edit_text=str.upper)]},
    ],
)
def test_a_run_draws_the_text_that_it_returns(tales, options):
    run = tales.generate("Once", max_new_tokens=40, seed=1, **options)
    assert Drawing(run).text.startswith(f"Once{run.continuation}{len(run.samples[0].token_ids)} tokens · seed 1")
    assert list(run.to_frame().token_id) == run.samples[0].token_ids


def test_repr_does_not_wait_and_an_interrupted_wait_ends_the_run(tales, monkeypatch):
    def interrupt(**_):
        raise KeyboardInterrupt

    run = tales.generate(max_new_tokens=30_000, ban_eos=True)
    assert repr(run).endswith("running>")
    monkeypatch.setattr(run._generation, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run.wait()
    assert run.cancelled


def test_the_frames_of_a_score_and_a_why(tales):
    score, why = tales.score("The king", top_k=1), tales.why("The king")
    frame = score.to_frame()
    assert list(frame.logprob[1:]) == score.logprobs[1:]
    assert frame.removed_by.count() == score.removed_by.count("top_k") > 0
    assert list(why.to_frame().contribution) == why.context
    assert why.to_frame("component").contribution.sum() == pytest.approx(why.logit_difference, abs=1e-3)
    assert why.to_frame("layer")["rank"].iloc[-1] == 1
    with pytest.raises(playground.PlaygroundError, match="by must be"):
        why.to_frame("head")


def test_a_trace_without_a_tokenizer_names_ids():
    assert "#1" in Drawing(playground.explain([1, 2], top_k=1).trace).text
