import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from playground.evaluate.measures import ends_in_a_loop, estimates, self_bleu


def measured(texts, logprobs=None):
    return estimates(texts, logprobs or [[-1.0] * len(text) for text in texts], range(len(texts)))


@given(st.lists(st.lists(st.integers(0, 4), max_size=12), min_size=2, max_size=6))
def test_self_bleu_is_nltks_as_the_paper_calls_it(texts):
    smoothing = SmoothingFunction().method1
    others = [texts[:place] + texts[place + 1 :] for place in range(len(texts))]
    expected = [
        sentence_bleu(rest, text, smoothing_function=smoothing) for rest, text in zip(others, texts, strict=True)
    ]
    assert self_bleu(texts) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "loops"), [("xababab", True), ("abcabcabc", True), ("aaaaaa", True), ("aaa", False), ("abababx", False)]
)
def test_repetition_is_a_phrase_three_times_at_the_end(text, loops):
    assert ends_in_a_loop(list(text.encode())) == loops


def test_worked_examples():
    by_rank = [token for token in range(1, 7) for _ in range(3600 // token**2)]
    assert measured([by_rank[::2], by_rank[1::2]])["zipf"].value == pytest.approx(2)
    found = measured([[1, 2, 1, 2, 1, 2], [1, 2, 3]], [[-math.log(2)] * 6, [-math.log(16)] * 3])
    assert [found[name].value for name in ("perplexity", "repetition", "distinct_2")] == pytest.approx(
        [4, 1 / 2, 3 / 7]
    )
    assert all(math.isnan(part) for estimate in measured([[]]).values() for part in estimate[1:])


def test_an_interval_has_the_width_that_theory_gives_and_holds_its_value():
    random = np.random.default_rng(1)
    surprises = random.normal(3, 1, 400)
    found = measured(random.integers(0, 30, (400, 8)).tolist(), (-surprises[:, None]).tolist())
    assert math.log(found["perplexity"].high / found["perplexity"].low) == pytest.approx(2 * 1.96 / 20, rel=0.2)
    assert all(low <= value <= high for value, low, high in found.values())


def test_more_seeds_do_not_make_a_setting_look_less_diverse_than_the_humans():
    texts = [[1, 2, 3, 4, 1], [1, 2, 5, 6, 7], [8, 2, 3, 4, 9]]
    twice = estimates([text for text in texts for _ in range(2)], [[-1.0] * 5] * 6, [0, 0, 1, 1, 2, 2])
    for name, once in measured(texts).items():
        assert twice[name] == pytest.approx(once), name
    assert estimates(texts, [[-1.0]] * 3, [0, 0, 0])["self_bleu"].value == twice["self_bleu"].value
