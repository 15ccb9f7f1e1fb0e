"""Each fault ends in a clear message and a server that still works."""

import errno
import shutil
import signal
import sys
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub.file_download
import pytest
import torch

from tests.support.browser import eventually, running
from tests.support.process import serving

ENDLESS = {"max_tokens": 30_000, "ignore_eos": True, "stream": True}


def complete(server, **fields):
    body = server.http.post("/v1/completions", json={"seed": 1, "max_tokens": 5} | fields).json()
    return body["error"]["message"] if "error" in body else body["choices"]


def test_one_job_runs_out_of_memory(byte_folder, monkeypatch):
    with running(byte_folder) as server:
        model, expected = server.pool.get("tiny-bytes"), complete(server)
        forward = model.runner.executor.run

        def greedy_for_memory(spans):
            if any(span.new > 50 for span in spans):
                torch.empty(2**60, dtype=torch.uint8)
            return forward(spans)

        monkeypatch.setattr(model.runner.executor, "run", greedy_for_memory)
        knobs = {"max_new_tokens": 600, "seed": 1, "ignore_eos": True}
        with monkeypatch.context() as patch:  # so that this run never reads more than 40 tokens at once
            patch.setattr(model.client, "own_info", replace(model.client.own_info, context=40))
            beside = model.generate("b", **knobs)
        assert "ran out of memory" in complete(server, prompt="a" * 100)
        assert len(beside.samples[0].token_ids) == 600
        assert complete(server) == expected


@pytest.fixture
def waiting_for_the_hub(hub, byte_folder, bpe_folder):
    hub.publish("someone/tiny", bpe_folder)
    with running(byte_folder, "someone/tiny", private=False) as server:
        yield server


def test_a_download_breaks_off(waiting_for_the_hub, hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.file_download, "time", SimpleNamespace(sleep=lambda _: None))
    hub.broken_files.add("model.safetensors")
    assert "the connection broke" in complete(waiting_for_the_hub, model="someone/tiny")
    assert complete(waiting_for_the_hub)[0]["finish_reason"]
    hub.broken_files.clear()
    assert complete(waiting_for_the_hub, model="someone/tiny")[0]["finish_reason"]


def test_the_disk_is_full_or_fills_up(waiting_for_the_hub, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        assert "of disk space" in complete(waiting_for_the_hub, model="someone/tiny")
    with monkeypatch.context() as patch:
        patch.setattr(huggingface_hub.file_download, "http_get", no_room)
        assert "The disk filled up" in complete(waiting_for_the_hub, model="someone/tiny")
    assert complete(waiting_for_the_hub, model="someone/tiny")[0]["finish_reason"]


def test_a_model_is_unloaded_while_in_use(byte_folder, tmp_path):
    folder = shutil.copytree(byte_folder, tmp_path / "fleeting")
    with running(folder, byte_folder) as server:
        with server.http.stream("POST", "/v1/completions", json=ENDLESS | {"max_tokens": 400}) as response:
            lines = filter(None, response.iter_lines())
            next(lines)
            server.pool.unload("fleeting")
            folder.rename(tmp_path / "elsewhere")
            *_, last, done = lines
        assert ('"finish_reason": "length"' in last, done) == (True, "data: [DONE]")
        assert "There is no model" in complete(server, model="fleeting")
        assert complete(server, model="tiny-bytes")[0]["finish_reason"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_busy_server_cleanly_and_no_prompt_was_logged(number, byte_folder):
    with serving("app.py", "--model", byte_folder) as server:
        server.http.post("/engines/completions?prompt=diary&max_tokens=1")
        server.http.post("/v1/completions", json={"prompt": "diary", "top_p": "diary"})
        with (
            server.http.stream("GET", "/gradio_api/heartbeat/a-page"),
            server.http.stream("POST", "/v1/completions", json=ENDLESS | {"prompt": "diary"}) as response,
        ):
            eventually(lambda: server.http.get("/health").json()["runs"])
            server.send_signal(number)
            assert server.wait(timeout=2) == 0
            *_, last, done = response.read().decode().strip().split("\n\n")
            assert ("The server is stopping" in last, done) == (True, "data: [DONE]")
        address, library = server.output().splitlines()  # and nothing else
        assert (server.address in address, library.startswith("Your work is kept in")) == (True, True)
