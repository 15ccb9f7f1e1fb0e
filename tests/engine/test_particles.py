"""Particles draw whole texts by the model's odds. The truth comes from enumerating a bigram model's texts."""

import json
import math
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.request import Request
from playground.sampling.grammar.matcher import Grammar
from playground.sampling.noise import Noise
from playground.sampling.resampling import Candidates, resample
from playground.sampling.settings import Settings
from tests.support.languages import LANGUAGES, ODDS, bigram_model, distance, odds_of
from tests.support.models import driven

pytestmark = pytest.mark.filterwarnings("ignore::playground.PlaygroundWarning")


@pytest.fixture(scope="module")
def model():
    return bigram_model()


def generate(model, **knobs):
    return model.generate(".", **{"particles": 64, "max_new_tokens": 5, "seed": 1} | knobs)


@pytest.mark.parametrize(("name", "power"), [*((name, 1) for name in LANGUAGES), ("a list", 2)])
def test_particles_keep_the_odds_that_masking_loses(model, name, power):
    knobs, odds = LANGUAGES[name]
    assert distance(generate(model, particles=1, n=200, **knobs).samples, odds, power) > 0.3
    run = generate(model, n=200, power=power, **knobs)
    assert distance(run.samples, odds, power) < 0.12  # 200 exact draws are off by up to 0.08 on average
    assert run.constraint_probability == (pytest.approx(sum(odds.values()), rel=0.01) if power == 1 else None)
    assert not run.notices


def test_the_power_applies_to_a_text_and_not_to_each_of_its_spellings(model):
    # The bias makes "c" about as likely as "ab", and far likelier than either of its two spellings.
    knobs = {"regex": "ab|c", "logit_bias": {"c": math.log(3.4)}, "power": 8, "n": 200}
    odds = ODDS * [1, 1, 1, 3.4, 1, 1]
    odds = odds_of({"ab", "c"}.__contains__, 2, odds / odds.sum(axis=1, keepdims=True), is_closed=bool)
    assert distance(generate(model, **knobs).samples, odds, 8) < 0.1


def test_the_odds_are_those_of_the_other_knobs_without_the_constraint(model):
    odds = np.where(ODDS / ODDS.max(axis=1, keepdims=True) >= 0.2, ODDS, 0) ** 2
    odds /= odds.sum(axis=1, keepdims=True)
    expected = odds_of(lambda text: "bc" not in text, 3, odds)
    knobs = {"min_p": 0.2, "temperature": 0.5, "sampler_order": ["min_p", "temperature"], "max_new_tokens": 3}
    run = generate(model, banned_phrases=["bc"], **knobs)
    assert run.constraint_probability == pytest.approx(sum(expected.values()), rel=0.01)


@pytest.mark.parametrize("rewinds", [False, True])
def test_a_banned_pattern_is_weighed_like_any_ban(model, rewinds):
    run = generate(model, banned_patterns=["b+c"], rewind_bans=rewinds, max_new_tokens=3)
    assert run.constraint_probability == pytest.approx(sum(odds_of(lambda text: "bc" not in text, 3).values()), 0.01)


def test_each_particle_has_its_own_state_of_the_stages(model):
    knobs = {"mirostat_tau": 1.2, "mirostat_eta": 0.9, "ban_eos": True}
    steps = list(generate(model, **knobs))
    ids = [step.token_id for step in steps]
    alone = generate(model, particles=1, forced=ids, **knobs | {"ban_eos": False})
    assert [step.state for step in steps] == [step.state for step in alone]
    assert len({step.state for step in steps}) > 2


def test_written_and_forced_tokens_are_given_and_not_weighed(model):
    for given_ids in ({"written": [1]}, {"forced": [1]}):
        run = generate(model, regex="ac[ab]", **given_ids)
        assert re.fullmatch("ac[ab]", run.continuation)
        assert run.constraint_probability == pytest.approx(0.02 * 0.1)
    assert generate(model, regex="ac", forced=[1, 3]).constraint_probability is None
    done = generate(model, regex="ac", written=[1, 3]).samples[0]
    assert (done.text, done.finish_reason) == ("", "stop")


def test_a_stop_string_ends_a_particle(model):
    run = generate(model, stop=["bc"], regex="[ab]bc.*", n=4)
    assert {(sample.text, sample.stop_string) for sample in run.samples} <= {("a", "bc"), ("b", "bc")}
    assert run.constraint_probability == pytest.approx((0.33 + 0.18 + 0.02) * 0.6, rel=0.01)


def test_a_text_must_fit_its_grammar_into_the_length_if_any_can(model):
    run = generate(model, regex="b|abc.a", max_new_tokens=2, n=8)
    assert {sample.text for sample in run.samples} == {"b"}
    assert "max_new_tokens" in run.notices[0]
    assert generate(model, regex="abc.a", max_new_tokens=2).samples[0].finish_reason == "length"
    settings = Settings(regex="b|abc.a", particles=8, n=8, seed=1)
    assert "a" in {sample.text for sample in model.generate(Request(".", settings, most_tokens=1)).samples}


def test_no_particle_left_gets_a_notice_that_names_the_knob(model):
    run = generate(model, regex="ac", top_k=2)
    assert (run.text, run.samples[0].finish_reason, run.constraint_probability) == ("a", "banned", 0)
    assert re.match("No particle is left.*loosen top_k", run.notices[0])


def test_an_effective_number_near_one_gets_a_notice(model):
    knobs = {"regex": "[abc]{4}c", "n": 8}
    few, many = generate(model, particles=2, **knobs), generate(model, **knobs)
    assert min(sample.effective_particles for sample in few.samples) < 1.5
    assert "effective number" in few.notices[0]
    assert min(sample.effective_particles for sample in many.samples) > 32
    assert not many.notices


class Watching:
    def on_token(self, draft):
        pass


@pytest.mark.parametrize(
    ("knobs", "words"),
    [
        ({"num_beams": 2}, "particles and num_beams"),
        ({"best_of": 2}, "particles and best_of"),
        ({"penalty_alpha": 0.5, "top_k": 2}, "particles and penalty_alpha"),
        ({"particles": 1, "power": 2}, "set particles"),
        ({"hooks": [Watching()]}, "set particles to 1"),
    ],
)
def test_what_cannot_work_with_particles_is_refused(model, knobs, words):
    with pytest.raises(PlaygroundError, match=words):
        generate(model, **knobs)


def test_particles_without_work_get_a_notice(model):
    run = generate(model, particles=2)
    assert run.constraint_probability is None
    assert "only costs time" in run.notices[0]


def test_a_seed_gives_the_same_text_alone_under_load_and_as_one_of_several_samples(bpe_model):
    knobs = {"particles": 8, "regex": "( [a-z]+){9}", "guidance_scale": 1.5, "max_new_tokens": 12, "seed": 7}
    alone = [bpe_model.generate("The king", first_sample=index, **knobs).text for index in range(2)]
    others = [bpe_model.generate("The wolf " * size, n=3, max_new_tokens=30) for size in range(1, 6)]
    assert [sample.text for sample in bpe_model.generate("The king", n=2, **knobs).samples] == alone
    assert alone[0] != alone[1]
    for run in others:
        run.wait()


def test_a_particle_costs_one_row_and_its_parser_reads_only_its_new_token(byte_folder, monkeypatch):
    model, scheduler = driven(byte_folder)
    unread, matcher_after = [], Grammar._matcher_after

    def spy(grammar, generated, key):
        unread.append(len(grammar._spelt(generated)) - len(grammar._matchers.get(key, (None, []))[1]))
        return matcher_after(grammar, generated, key)

    monkeypatch.setattr(Grammar, "_matcher_after", spy)
    schema = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 3}
    run = model.generate(Request("a", Settings(json_schema=schema, particles=8, seed=1), watch_beams=True))
    while scheduler.jobs:
        scheduler.tick()
    live = sum(not each.ended for step in run for each in step.beams)
    assert sorted(json.loads(run.text)) == [1, 2, 3]
    assert model.runner.tokens_processed <= 1 + live
    assert max(unread) == 1


def test_stop_gives_one_of_the_texts_so_far(byte_folder):
    model, scheduler = driven(byte_folder)
    run = model.generate("a", particles=4, regex="[a-z]{99}")
    for _ in range(6):
        scheduler.tick()
    run.cancel()
    scheduler.tick()
    assert re.fullmatch("[a-z]{3,6}", run.text)
    assert (run.samples[0].finish_reason, run.constraint_probability) == ("cancelled", None)


def lottery(groups, places, seed):
    lists = []
    for place, weights in enumerate(groups):
        ids = np.arange(len(weights))
        lists.append(Candidates.shortlist(ids, np.array(weights), Noise(seed, place, 0).gumbel(ids), places))
    return resample(lists, places)


@given(st.lists(st.lists(st.floats(-2000, 0), min_size=1, max_size=50), min_size=1, max_size=4), st.integers(1, 9))
def test_resampling_keeps_the_total_weight_in_distinct_candidates(groups, places):
    survivors, weights = lottery(groups, places, 0), np.concatenate(groups)
    assert len({each[:2] for each in survivors}) == len(survivors) == min(places, len(weights))
    total = np.logaddexp.reduce([each.weight for each in survivors])
    assert total == pytest.approx(np.logaddexp.reduce(weights), abs=1e-6)


def test_each_candidate_keeps_its_weight_on_average():
    weights, found = 1 / np.arange(1, 201) ** 1.2, Counter()
    for seed in range(1000):
        for each in lottery([np.log(weights[::2]), np.log(weights[1::2])], 8, seed):
            found[2 * each.token + each.parent] += math.exp(each.weight) / 1000
    for band in (range(1), range(1, 4), range(4, 16), range(16, 80), range(80, 200)):
        assert sum(found[rank] for rank in band) == pytest.approx(weights[band].sum(), rel=0.08)
