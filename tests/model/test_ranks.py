"""Sharded models on real processes. They are started once, all together, and the last tests end them one by one."""

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import torch

import playground
from playground import PlaygroundError
from playground.checkpoints.soft_prompts import read_soft_prompt
from playground.engine.pass_costs import PassCosts
from playground.model.parallel import messages as rank_messages
from playground.model.parallel import ranks
from tests.support.browser import eventually
from tests.support.checkpoints import soft_prompt_zip
from tests.support.models import CORPUS, divergence, logits_token_by_token, random_reference
from tests.support.process import ROOT
from tests.support.shards import VARIANT, assert_same_why

SHAPES = ("gptj", "gpt_neox", "llama")
IDS = list(CORPUS[0].encode())[:24]
# As under torchrun or `fabric run`.
A_LAUNCHERS = {
    "RANK": "5",
    "LOCAL_RANK": "1",
    "NODE_RANK": "2",
    "WORLD_SIZE": "6",
    "LT_DEVICES": "3",
    "LT_CLI_USED": "1",
}
SCRIPT = """
import os, sys, torch, playground
print("started")
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
playground.load(sys.argv[1], device="cpu")  # libraries set variables as they are imported
before = dict(os.environ)
model = playground.load(sys.argv[1], device="cpu", devices=2)
print(model.generate("Once", seed=1, max_new_tokens=9).samples[0].token_ids)
print(dict(os.environ) == before, torch.distributed.get_world_size(), flush=True)
if os.fork() == 0:  # it keeps the ranks' connections open
    try:
        model.next_logits("Twice")
    except playground.PlaygroundError as error:
        print(error, flush=True)
sys.stdin.read()
os._exit(0)
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {shape: tmp_path_factory.mktemp("shards") / shape for shape in SHAPES}
    for shape, folder in folders.items():
        random_reference(shape).save_pretrained(folder)
    return folders


@pytest.fixture(scope="module")
def singles(folders):
    return {shape: playground.load(folder, device="cpu", draft="none") for shape, folder in folders.items()}


@pytest.fixture(scope="module")
def sharded(folders, singles):
    def load(shape):
        return playground.load(folders[shape], device="cpu", devices=2, draft=drafts.get(shape))

    drafts = {"gptj": folders["gptj"], "llama": "none"}
    with ThreadPoolExecutor() as pool:  # the ranks outlive the threads that start them
        models = dict(zip(SHAPES, pool.map(load, SHAPES), strict=True))
    yield models
    models.clear()
    gc.collect()


def processes_of(model):
    return [psutil.Process(number) for number in model.runner.executor.ranks.process_ids]


def are_gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def meeting_place(processes):
    folder = Path(processes[0].cmdline()[-1])
    assert folder.is_dir()
    return folder


@pytest.mark.parametrize("shape", SHAPES)
def test_two_processes_match_one_and_each_holds_its_share(shape, singles, sharded, record_property):
    one, two = singles[shape], sharded[shape]
    kl = divergence(logits_token_by_token(one, IDS), logits_token_by_token(two, IDS))
    record_property("kl", kl)
    assert kl <= 1e-6
    for knobs in ({"n": 3}, {"temperature": 0}, {"num_beams": 2}, {"penalty_alpha": 0.6, "top_k": 3}, VARIANT):
        runs = [model.generate(IDS * 2, seed=1, max_new_tokens=12, ban_eos=True, **knobs) for model in (one, two)]
        expected, found = ([sample.token_ids for sample in run.samples] for run in runs)
        assert found == expected
    assert two.score(CORPUS[1]).logprobs[1:] == pytest.approx(one.score(CORPUS[1]).logprobs[1:], abs=1e-3)
    assert "2 shards" in two.facts

    blocks, config = one.runner.executor.network.blocks, one.config
    for rank in two.runner.executor.held_bytes():
        assert rank["blocks"] <= 0.6 * sum(parameter.nbytes for parameter in blocks.parameters())
        assert 2 * rank["keys_and_values"] == 2 * config.layers * config.kv_heads * config.head_size * 4


def test_soft_prompts_and_why(singles, sharded):
    one, two = singles["llama"], sharded["llama"]
    rows = torch.randn(5, 64, generator=torch.Generator().manual_seed(0))
    soft = read_soft_prompt(soft_prompt_zip(rows), "a.zip")
    expected, found = (model.generate(IDS, soft_prompt=soft, seed=1, max_new_tokens=6).text for model in (one, two))
    assert found == expected != one.generate(IDS, seed=1, max_new_tokens=6).text
    assert_same_why(one, two, IDS, soft_prompt=soft, **VARIANT)


def test_a_drafts_guesses_are_checked_on_the_shards(singles, sharded, monkeypatch):
    monkeypatch.setattr(PassCosts, "record", lambda costs, *_: setattr(costs, "row", 0.03))  # whatever the clock says
    monkeypatch.setattr("playground.engine.decoders.sample._SECONDS_AT_ONCE", 100)
    model, knobs = sharded["gptj"], {"temperature": 0, "max_new_tokens": 40, "ban_eos": True}
    for runner in (model.runner, model.client.draft.runner):
        runner.costs, runner.draft_costs = PassCosts(), PassCosts()
    (found,), (expected,) = (each.generate("The wolf", **knobs).samples for each in (model, singles["gptj"]))
    assert found.token_ids == expected.token_ids
    assert found.passes < 30


def test_the_ranks_listen_on_loopback_alone_and_ignore_ctrl_c(sharded):
    for process in processes_of(sharded["llama"]):
        addresses = {connection.laddr.ip for connection in process.net_connections()}
        assert addresses
        assert addresses <= {"127.0.0.1", "::1"}
        assert os.getpgid(process.pid) != os.getpgid(0)
    assert not torch.distributed.is_initialized()


def test_it_is_served(singles, sharded):
    with playground.launch(sharded["llama"], inline=False) as page:
        body = {"prompt": "Once", "max_tokens": 9, "temperature": 0}
        answer = httpx.post(f"{page.url.rstrip('/')}/v1/completions", json=body, trust_env=False).json()
    assert answer["choices"][0]["text"] == singles["llama"].generate("Once", max_new_tokens=9, temperature=0).text


def test_a_rank_that_dies_ends_the_runs_and_the_other_rank(sharded):
    model = sharded.pop("llama")
    processes = processes_of(model)
    folder = meeting_place(processes)
    killer = SimpleNamespace(on_token=lambda draft: processes[1].kill() if len(draft.token_ids) == 2 else None)
    runs = [model.generate("Once", max_new_tokens=10_000, ban_eos=True, hooks=hooks) for hooks in ([], [killer])]
    for run in (*runs, model.generate("Later")):
        with pytest.raises(PlaygroundError, match="llama has stopped on all its devices, as the process of rank 1 was"):
            run.wait()
    assert not any(process.is_running() for process in processes)
    assert not folder.exists()
    assert [each.runner.executor.has_stopped for each in (model, sharded["gptj"])] == [True, False]
    assert sharded["gptj"].generate("Once", max_new_tokens=2, ban_eos=True).samples[0].token_ids


def test_a_rank_that_hangs_is_given_up(sharded, monkeypatch):
    model = sharded.pop("gptj")
    processes = processes_of(model)
    monkeypatch.setattr(ranks, "PASS_SECONDS", 0.2)
    processes[0].suspend()
    with pytest.raises(PlaygroundError, match="gave no answer"):
        model.next_logits("Something new")
    assert not any(process.is_running() for process in processes)


def test_dropping_the_model_ends_its_ranks(sharded):
    processes = processes_of(sharded["gpt_neox"])
    folder = meeting_place(processes)
    del sharded["gpt_neox"]
    eventually(lambda: gc.collect() >= 0 and are_gone(processes) and not folder.exists())


def test_a_script_without_a_guard_runs_once_and_takes_its_ranks_with_it(folders, singles, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | A_LAUNCHERS | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": loopback}
    command, pipes = (
        [sys.executable, "script.py", folders["llama"]],
        dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
    )
    with subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes) as script:
        lines = (line.strip() for line in script.stdout if not line.startswith("[Gloo]"))
        expected = singles["llama"].generate("Once", seed=1, max_new_tokens=9).samples[0].token_ids
        assert [next(lines) for _ in range(3)] == ["started", str(expected), "True 1"]
        assert "a forked child cannot use" in next(lines)
        children = psutil.Process(script.pid).children(recursive=True)
        processes = [child for child in children if "script.py" not in child.cmdline()]
        assert (len(processes), len(children)) == (2, 3)
        folder = meeting_place(processes)
        script.send_signal(signal.SIGKILL)
        eventually(lambda: are_gone(processes) and not folder.exists())


def test_a_message_holds_only_data():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        rank_messages.send(ours, os.getcwd)
        with pytest.raises(pickle.UnpicklingError, match="getcwd has no place"):
            rank_messages.receive(theirs)
