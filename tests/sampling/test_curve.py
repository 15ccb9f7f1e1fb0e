import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.request import Request
from playground.sampling.settings import Settings


@given(
    st.integers(0, 250), st.floats(0.2, 1), st.sampled_from([0, 1]), st.sets(st.sampled_from("the king"), max_size=3)
)
def test_the_curve_has_every_removed_token_at_its_rank(byte_model, top_k, top_p, xtc, banned):
    settings = Settings.of(
        {"top_k": top_k, "top_p": top_p, "banned_phrases": list(banned), "xtc_probability": xtc, "xtc_threshold": 0.01}
    )
    trace, _ = byte_model.inspect(Request("the king", settings, candidates=256), [101], with_curve=True)
    curve, lines = trace.curve, trace.candidates
    removed = {
        rank: stage
        for stage, ranges in curve.removed.items()
        for first, last in ranges
        for rank in range(first, last + 1)
    }
    assert removed == {rank: line.removed_by for rank, line in enumerate(lines, 1) if line.removed_by}
    assert lines[curve.ranks[0] - 1].token_id == 101
    assert (curve.raw[0][0], curve.raw[-1][0]) == (1, 256)
    for rank, probability in curve.raw:
        assert probability == pytest.approx(np.exp(lines[rank - 1].raw_logprob))
    for rank, probability in curve.final:
        assert probability == pytest.approx(lines[rank - 1].final_probability) != 0
