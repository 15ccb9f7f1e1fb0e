"""The memory budget and stalled readers, over real sockets."""

import json
import socket
from contextlib import contextmanager

import pytest

from playground.engine.scheduler import SHARED
from playground.server import gradio_fixes, routing
from playground.server.api import completions
from playground.server.limits import Limits
from tests.support.browser import eventually, running

ENDLESS = {"prompt": "a", "max_tokens": 30_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def server(byte_folder):
    with running(byte_folder, limits=Limits(memory_mb=20, stall_seconds=2)) as server:
        yield server


def held(server):
    return server.http.get("/health").json()["memory"]["held"]


@contextmanager
def unread(server, body, missing=0):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", server.http.base_url.port))
        head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body) + missing}\r\n\r\n"
        connection.sendall(head.encode() + body)
        yield


@pytest.mark.parametrize(
    "body",
    [
        {"user": "a" * 4 * 10**6},
        {"padding": [[]] * 100_000},
        {"prompt": ["a"] * 100, "n": 128},
        {"prompt": "a" * 100, "n": 128, "echo": True, "logprobs": 100, "max_tokens": 0},
        ENDLESS | {"n": 32, "logprobs": 100},
    ],
    ids=["body", "values", "samples", "echo", "output"],
)
def test_what_a_request_holds_is_bounded_and_given_back(server, body):
    response = server.http.post("/v1/completions", json=body)
    assert (response.status_code, "--limit-memory-mb" in response.text) == (413, True)
    eventually(lambda: held(server) == 0 and not SHARED.jobs)


def test_a_stream_holds_only_what_it_has_not_sent(server):
    body = ENDLESS | {"n": 8, "max_tokens": 125, "logprobs": 100, "stream": True}
    assert server.http.post("/v1/completions", json=body).text.count('"finish_reason": "length"') == 8


def test_when_others_hold_the_memory_a_large_request_must_wait_and_a_small_one_passes(server):
    large = {"user": "a" * 10**6, "max_tokens": 1}
    with unread(server, b" " * 3_400_000, missing=1):
        eventually(lambda: held(server) == 17_000_000)
        response = server.http.post("/v1/completions", json=large)
        assert (response.status_code, response.headers["retry-after"]) == (429, "5")
        assert server.http.post("/v1/completions", json={"max_tokens": 1}).status_code == 200
    eventually(lambda: held(server) == 0)
    assert server.http.post("/v1/completions", json=large).status_code == 200


def test_a_stream_that_nobody_reads_pauses_and_is_then_ended(server, monkeypatch):
    # In the usual second, a fast machine would fill this server's 20 MB first.
    monkeypatch.setattr("playground.engine.connection._STALL_SECONDS", 0.05)
    with unread(server, json.dumps(ENDLESS | {"stream": True, "logprobs": 20}).encode()):
        eventually(lambda: any(job.is_paused for job in SHARED.jobs))
        eventually(lambda: not SHARED.jobs and held(server) == 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_answer_is_written_off_the_loop_and_is_the_same(server, monkeypatch, stream):
    def answer():
        body = {"prompt": ["ab", "é"], "n": 2, "echo": True, "logprobs": 3, "max_tokens": 3, "seed": 1}
        text = server.http.post("/v1/completions", json=body | {"stream": stream}).text
        parts = [line[6:] for line in text.splitlines() if line.startswith("data: {")] if stream else [text]
        return sorted(json.dumps(json.loads(part) | {"id": "", "created": 0}) for part in parts)

    usual = answer()
    monkeypatch.setattr(completions, "MOST_LINES_ON_THE_LOOP", 0)
    assert answer() == usual
    assert usual


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/v1/generate", {"prompt": "é", "max_length": 4, "sampler_seed": 1, "logprobs": True}),
        ("/llama/tokenize", {"content": "aé", "with_pieces": True}),
    ],
)
def test_so_is_a_long_answer_of_another_dialect(server, monkeypatch, path, body):
    usual = server.http.post(path, json=body).raise_for_status()
    monkeypatch.setattr(routing, "MOST_LINES_ON_THE_LOOP", 0)
    assert server.http.post(path, json=body).text == usual.text


@pytest.mark.parametrize("wrong", ["a", 1.5, None, 10**6, True])
@pytest.mark.parametrize("place", [5, 1000])
def test_a_wrong_id_is_refused_anywhere_in_a_long_list(server, wrong, place):
    ids = [97] * place + [wrong]
    for prompt in (ids, [ids], [[97]] * 300 + [ids]):
        response = server.http.post("/v1/completions", json={"prompt": prompt, "max_tokens": 0})
        assert (response.status_code, "prompt" in response.text) == (400, True)


def test_gradios_api_is_bounded_too(server, monkeypatch):
    def refusal(data):
        response = server.http.post("/gradio_api/call/generate", json={"data": data})
        assert response.status_code == 413
        return response.text

    assert "--limit-memory-mb" in refusal(["a" * 4 * 10**6])
    monkeypatch.setattr(gradio_fixes, "MANY_VALUES", 100)
    assert "/v1/completions" in refusal([0] * 101)
    eventually(lambda: held(server) == 0)
