import numpy as np
import pytest
import torch
from transformers.generation.logits_process import TopHLogitsWarper

from playground import explain


@pytest.mark.parametrize("size", [3, 60, 300, 6000])
def test_top_h_keeps_what_transformers_keeps(size):
    random = np.random.default_rng(size)
    for _ in range(40):
        logits, share = random.normal(0, random.uniform(0.2, 5), size), random.uniform(0.01, 0.99)
        theirs = TopHLogitsWarper(share)(None, torch.tensor(logits / 0.8)[None])[0]
        assert (explain(logits, temperature=0.8, top_h=share).probs > 0).tolist() == theirs.isfinite().tolist()


def test_p_less_keeps_what_reaches_the_sum_of_squares():
    # .16 + .09 + .04 + .01 = .30, which the second token just reaches.
    result = explain(np.log([0.4, 0.3, 0.2, 0.1]), p_less=True)
    assert result.probs == pytest.approx([4 / 7, 3 / 7, 0, 0])
    assert result.removed_by == [None, None, "p_less", "p_less"]
    assert explain([0.0] * 7, p_less=True).probs == pytest.approx([1 / 7] * 7)
