import numpy as np
import pytest

from playground.request import Request
from playground.sampling.settings import Settings

LOOP = "the king said the king said the kin"


def inspected(model, **knobs):
    trace, _ = model.inspect(Request(LOOP, Settings.of(knobs)), with_curve=True)
    return trace


@pytest.mark.parametrize(
    ("cut", "removed_by"), [({"temperature": 0}, "temperature"), ({"top_k": 3}, "top_k"), ({}, None)]
)
def test_the_stage_that_pushed_a_token_down_is_named_and_not_only_the_cut(byte_model, cut, removed_by):
    leader = inspected(byte_model).candidates[0].token_id
    trace = inspected(byte_model, logit_bias={leader: -50}, repetition_penalty=1.01, **cut)
    assert (trace.candidates[0].removed_by, trace.paths[0].demoted_by) == (removed_by, "logit_bias")
    assert trace.paths[0].ranks[:2] == [1, 256]
    assert trace.paths[-1].demoted_by is None


def test_a_ban_is_not_blamed_on_an_earlier_penalty(byte_model):
    leader = inspected(byte_model).candidates[0].token_id
    trace = inspected(byte_model, logit_bias={leader: -0.5}, banned_phrases=[[leader]])
    assert (trace.candidates[0].removed_by, trace.paths[0].demoted_by) == ("banned_phrases", None)


def test_a_path_has_the_probability_that_the_chain_gives_when_it_ends_at_that_stage(byte_model):
    knobs = {"repetition_penalty": 1.5, "dry_multiplier": 0.8, "temperature": 0.7, "top_k": 5}
    trace = inspected(byte_model, **knobs)
    order, ids = [stage.knob for stage in trace.stages], [line.token_id for line in trace.candidates]
    assert sorted(order) == sorted(knobs)
    for count in range(len(order) + 1):
        shorter, _ = byte_model.inspect(Request(LOOP, Settings.of({name: knobs[name] for name in order[:count]})), ids)
        finals = {line.token_id: line.final_probability for line in shorter.candidates}
        assert np.allclose([path.probabilities[count] for path in trace.paths], [finals[token] for token in ids])


def test_decoding_does_not_pay_for_paths(byte_model):
    assert [step.trace.paths for step in byte_model.generate(LOOP, max_new_tokens=2, top_k=3)] == [(), ()]
