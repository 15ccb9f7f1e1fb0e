"""Speculation changes how many passes a text takes, and nothing else."""

import random
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.checkpoints.aliases import usual_draft
from playground.checkpoints.spec import ModelSpec
from playground.cli import main
from playground.engine.model_requests import DraftRequest, LogitsRequest, ModelInput, PendingRequests
from playground.engine.pass_costs import PassCosts
from playground.engine.speculation.draft import Drafter
from playground.engine.speculation.guesser import MATCH_LENGTHS, MOST_SEQUENCES, Lookup
from playground.engine.token_budget import TokenBudget
from playground.hooks import Rebuild
from playground.model.short_head import COMMON_IDS
from playground.sampling.settings import Settings
from playground.server.pool import ModelPool
from playground.story import Entry, Story
from tests.sampling.settings.test_every_knob import CASES
from tests.support.models import driven, random_reference, save_bpe

PROMPT = "Once upon a time there was a king, and there was a"
LOOPING = {"temperature": 0, "ignore_eos": True, "logit_bias": {"a": 30}, "max_new_tokens": 40}


@pytest.fixture(autouse=True)
def _cheap_guesses(monkeypatch):
    """What pays depends on the clock, and these tests must guess on any machine."""
    monkeypatch.setattr(PassCosts, "record", lambda costs, *_: setattr(costs, "row", 0.03))
    monkeypatch.setattr("playground.engine.decoders.sample._SECONDS_AT_ONCE", 100)


@pytest.fixture(scope="module")
def models(bpe_folder):
    """Plain, with lookup, and with a draft: itself in int8, which agrees often but not always."""
    return [playground.load(bpe_folder, device="cpu", draft=draft) for draft in ("none", None, bpe_folder)]


def outcome(model, prompt=PROMPT, **knobs):
    run = model.generate(prompt, **knobs)
    return list(run), run.samples, run.notices


def test_200_seeded_runs_over_random_knobs_keep_their_ids_and_traces(models):
    chance, cases, runs, gains = random.Random(0), [*CASES.items()], 0, [[], []]
    while runs < 200 or min(map(len, gains)) < 80:
        knobs = {"seed": runs, "max_new_tokens": 14, "temperature": chance.choice([0.3, 0.8, 1])}
        for knob, (value, needed) in [cases[runs % len(cases)], *chance.sample(cases, 2)]:
            knobs |= needed | {knob: value}
        try:
            settings = Settings().but(**knobs)
        except PlaygroundError:
            chance.shuffle(cases)
            continue
        found, runs = outcome(models[1 + runs % 2], **knobs), runs + 1
        assert found == outcome(models[0], **knobs), knobs
        sample, searches = found[1][0], settings.num_beams > 1 or (settings.penalty_alpha and settings.top_k)
        # The first token is never guessed, so only a third can come without a pass.
        if not searches and max(settings.n, settings.best_of) <= MOST_SEQUENCES and len(sample.token_ids) > 2:
            gains[(runs - 1) % 2].append(0 < sample.passes < len(sample.token_ids))
    assert np.mean(gains[0]) > 0.4
    assert np.mean(gains[1]) > 0.9


def test_a_text_keeps_its_tokens_while_the_window_moves(models):
    knobs = {"seed": 1, "temperature": 0.5, "ignore_eos": True, "max_new_tokens": 2 * models[0].context}
    assert outcome(models[2], **knobs) == outcome(models[0], **knobs)


def test_world_info_that_the_model_calls_up_ends_the_guesses(models):
    story = Story(entries=(Entry(keys=("aaaaa",), content="The wolf is near."),), dynamic=True)
    knobs = LOOPING | {"story": story, "max_new_tokens": 16}
    plain = outcome(models[0], **knobs)
    assert plain[0] != outcome(models[0], **knobs | {"story": Story()})[0]
    assert outcome(models[1], **knobs) == outcome(models[2], **knobs) == plain


@pytest.mark.parametrize("n", [1, 2])
def test_hooks_see_each_written_token_once_and_no_guess(models, n):
    class Hook:
        def __init__(self):
            self.calls = []

        def edit_logits(self, logits, draft):
            self.calls.append(draft.text)
            logits[len(self.calls) % 7] += 1

        def on_token(self, draft):
            return Rebuild(prompt="The end is near") if len(draft.text) == 9 else None

    hooks = [Hook() for _ in models]
    found = [outcome(model, hooks=[hook], n=n, **LOOPING) for model, hook in zip(models, hooks, strict=True)]
    assert found[0] == found[1] == found[2]
    assert hooks[0].calls == hooks[1].calls == hooks[2].calls
    assert (found[1][1][0].passes < 20) == (n == 1)


def test_runs_in_one_batch_guess_together_and_a_full_batch_does_not(bpe_folder):
    for users, gains in ((3, True), (8, False)):
        model, _ = driven(bpe_folder, draft=bpe_folder)
        runs = [model.generate(f"{user} {PROMPT}", **LOOPING) for user in range(users)]
        assert [run.text for run in runs] == ["a" * 40] * users
        assert (model.runner.forward_passes < 20) == gains
        assert all((run.tokens_per_pass > 2) == gains for run in runs)


def test_no_guess_is_made_if_rows_cost_as_much_as_passes(models, monkeypatch):
    monkeypatch.setattr(PassCosts, "record", lambda costs, *_: setattr(costs, "row", 1))
    assert models[1].generate("a king", **LOOPING).samples[0].passes == 40


def test_a_draft_that_is_always_wrong_is_dropped(bpe_folder, monkeypatch):
    asked = []

    def wrong(drafter, generated, _):
        asked.append(len(generated))
        yield from ()
        return {0: 1.0}

    monkeypatch.setattr(Drafter, "guess", wrong)
    monkeypatch.setattr(Drafter, "seconds", 0.2)
    model, _ = driven(bpe_folder, draft=bpe_folder)
    model.runner.costs.seconds = 1
    model.generate(PROMPT, seed=1, ban_eos=True, max_new_tokens=120).wait()
    assert len([step for step in asked if step < 10]) >= 9
    assert 0 < len([step for step in asked if step > 40]) < 10


def answer(runner, request):
    return runner.answer([(PendingRequests([request]), request)], TokenBudget(runner.chunk, 0, 1))[0]


def logits_request(*tokens):
    return LogitsRequest(ModelInput(tokens))


def test_wrong_guesses_leave_the_cache(bpe_folder):
    runner, start = driven(bpe_folder)[0].runner, logits_request(5, 6, 7)
    guessing = logits_request(5, 6, 7, 8).with_guesses([9, 10, 11], [(14,), (9, 12)])
    for request in (start, guessing, logits_request(5, 6, 7, 8, 9, 12, 13), start):
        answer(runner, request)
    assert len(runner._prefixes) == 7
    assert len(runner._prefixes.longest_prefix((5, 6, 7, 8, 9, 10))) == 5


@given(st.lists(st.sampled_from([0, 1, 0xD800, 200_000]), max_size=40), st.integers(0, 3))
def test_the_lookup_finds_the_latest_of_the_longest_matches(ids, guesses):
    matches = [
        (length, end)
        for length in MATCH_LENGTHS
        for end in range(length, len(ids))
        if ids[end - length : end] == ids[-length:]
    ]
    split = max(1, len(ids) - guesses)
    expected = (ids[max(matches)[1]], max(matches)[0]) if matches else None
    assert Lookup([*ids[:split]] or [0]).next_after(ids[split:]) == expected


def test_a_rows_cost_is_found_although_the_machine_slows_down(monkeypatch):
    monkeypatch.undo()
    costs, chance = PassCosts(), random.Random(0)
    for number in range(100):
        rows, speed = chance.randint(1, 5), 1 if number < 85 else 3
        costs.record(rows, speed * 0.01 * (1 + 0.3 * (rows - 1)) * chance.uniform(0.97, 1.03))
    assert (costs.row, costs.seconds) == pytest.approx((0.3, 0.03), rel=0.1)


def test_a_short_head_gives_the_common_ids_and_those_in_the_text(pythia):
    ids = pythia.tokenizer.encode("a grey walrus, a grey elephant, a grey elephant, a grey elephant, a grey")
    short = answer(pythia.runner, DraftRequest(ModelInput(tuple(ids)), draft=pythia.runner))
    whole, listed = pythia.next_logits(ids).numpy(), pythia.runner.executor.draft_ids
    assert set(listed) >= {*range(COMMON_IDS), *ids}
    assert len(listed) < 9000
    assert short.ids[short.best] == whole.argmax() > 9000
    assert np.abs(short.logits - whole[short.ids]).mean() < 0.1  # it is in int8


def test_a_server_borrows_a_loaded_model(bpe_folder, byte_folder, tmp_path):
    random_reference("gpt_neox", vocab_size=400, eos=0, num_hidden_layers=12).save_pretrained(tmp_path / "deep")
    save_bpe(tmp_path / "deep")
    specs = [ModelSpec(str(folder), device="cpu") for folder in (tmp_path / "deep", byte_folder, bpe_folder)]
    pool = ModelPool(specs, private=True)
    deep, _ = pool.get("deep"), pool.get("tiny-bytes")
    alone = deep.generate(PROMPT, seed=1, max_new_tokens=9).text
    assert "draft" not in deep.facts
    small = pool.get("tiny-bpe")
    assert (deep.facts.endswith("draft tiny-bpe"), "draft" in small.facts) == (True, False)
    assert deep.generate(PROMPT, seed=1, max_new_tokens=9).text == alone
    assert small.runner.forward_passes
    pool.unload("tiny-bpe")
    assert "draft" not in deep.facts


@pytest.mark.parametrize("obstacle", [None, "missing", "memory", "none"])
def test_a_server_loads_the_usual_draft_behind_the_first_text(bpe_folder, tmp_path, monkeypatch, obstacle):
    random_reference("gpt_neox", vocab_size=400, eos=0, num_hidden_layers=12).save_pretrained(tmp_path / "deep")
    save_bpe(tmp_path / "deep")
    draft = str(tmp_path / "gone" if obstacle == "missing" else bpe_folder)
    monkeypatch.setattr("playground.server.pool.usual_draft", lambda *_: draft)
    spec = ModelSpec(str(tmp_path / "deep"), device="cpu", draft="none" if obstacle == "none" else None)
    pool = ModelPool([spec], private=True)
    pool.loads_drafts = True
    deep = pool.get("deep")
    pool._budget = deep.memory_bytes + 1000 if obstacle == "memory" else None
    deep.next_logits(PROMPT)
    assert not any(thread.name == "playground-draft" for thread in threading.enumerate())
    assert "draft" not in deep.facts
    first = deep.generate(PROMPT, seed=1, max_new_tokens=9).text
    for thread in threading.enumerate():
        if thread.name == "playground-draft":
            thread.join()
    assert deep.generate(PROMPT, seed=1, max_new_tokens=9).text == first
    assert deep.facts.endswith("draft tiny-bpe") == (obstacle is None)
    if obstacle is None:
        assert deep.client.draft.runner.forward_passes
        pool._budget = deep.memory_bytes + 1000
        pool.make_room(pool.start("deep"), 1000, deep.device)
        assert (list(pool.loaded()), "draft" in deep.facts) == (["deep"], False), "it gives way first"


def test_the_larger_pythias_have_a_usual_draft():
    names = ["pythia-160m", "EleutherAI/pythia-1b-deduped", "pythia-70m", "pythia-410m@step1000", "gpt2", "a.py:load"]
    assert [usual_draft(name, None) for name in names] == ["pythia-70m"] * 2 + [None] * 4


def test_a_draft_with_broken_weights_changes_nothing(models, bpe_folder, tmp_path):
    broken = random_reference("gpt_neox", vocab_size=384, eos=0)
    torch.nn.init.constant_(broken.gpt_neox.final_layer_norm.weight, float("nan"))
    broken.save_pretrained(tmp_path)
    save_bpe(tmp_path)
    model = playground.load(bpe_folder, device="cpu", draft=tmp_path)
    assert outcome(model, seed=1, max_new_tokens=9) == outcome(models[0], seed=1, max_new_tokens=9)
    assert model.client.draft.runner.forward_passes


def test_half_precision_speculates_only_when_asked(bpe_folder):
    loaded = [playground.load(bpe_folder, precision="bf16", device="cpu", draft=draft) for draft in (None, bpe_folder)]
    assert [model.runner.speculates for model in loaded] == [False, True]


def test_the_command_reports_tokens_per_pass_and_refuses_another_vocabulary(bpe_folder, byte_folder, capsys):
    command = ["generate", "--model", str(bpe_folder), "--temperature", "0", "--ignore-eos", "--device", "cpu"]
    main([*command, "--draft", str(bpe_folder)])
    assert "tokens per pass" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main([*command, "--draft", str(byte_folder)])
    assert "The draft tiny-bytes has another vocabulary than tiny-bpe" in capsys.readouterr().err
