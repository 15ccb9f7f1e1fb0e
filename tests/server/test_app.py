import json
import os
import socket

import gradio_client
import hypothesis
import pytest
import schemathesis

from playground.engine.scheduler import SHARED
from playground.server.limits import Limits
from tests.support.browser import eventually, running

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "25"))  # for each route
LONG = 30_000
WORKING_ROUTES = {
    "/v1/completions": {"prompt": "a", "max_tokens": LONG, "ignore_eos": True},
    "/v1/completions?": {"prompt": "a", "max_tokens": LONG, "ignore_eos": True, "stream": True},
    "/v1/completions?echo": {
        "prompt": ["ab" * 250] * 100,
        "echo": True,
        "logprobs": 1,
        "max_tokens": LONG,
        "ignore_eos": True,
        "stream": True,
    },
    "/api/v1/generate": {"prompt": "a", "max_length": 490, "n": 100, "bypass_eos": True},
    "/api/extra/generate/stream": {"prompt": "a", "max_length": 490, "best_of": 100, "bypass_eos": True},
    "/request": {"text": "a", "max": LONG, "temperature": 0},
    "/engines/completions?max_tokens=100&recursive_depth=290&top_k=1": {},
    "/engines/completions?max_tokens=30000&top_k=1&stream=true": {},
    "/completion": {"length": LONG, "error": False, "temperature": 0},
    "/split_lm": {"data": "a", "length": LONG},
    "/playground/api/write": {"model": "tales-byte", "knobs": {"max_new_tokens": LONG, "ignore_eos": True}},
}


@pytest.mark.parametrize("path", WORKING_ROUTES)
def test_a_client_that_hangs_up_stops_its_own_run(tales_server, tales, path):
    body = json.dumps(WORKING_ROUTES[path]).encode()
    with tales.generate("b", max_new_tokens=LONG, ignore_eos=True) as other:
        with socket.create_connection(("127.0.0.1", tales_server.port)) as connection:
            connection.sendall(
                f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            )
            eventually(lambda: len(SHARED.jobs) > 1)
        eventually(lambda: SHARED.jobs == [other._job], seconds=3)
        passes = tales.runner.forward_passes
        eventually(lambda: tales.runner.forward_passes > passes + 50)
        assert SHARED.jobs == [other._job]
    eventually(lambda: not SHARED.jobs)


def test_cancelling_a_gradio_job_stops_its_run(tales_server):
    client = gradio_client.Client(tales_server.url, verbose=False, analytics_enabled=False)
    job = client.submit("a", max_new_tokens=LONG, knobs={"ignore_eos": True}, api_name="/generate")
    eventually(job.outputs)
    job.cancel()
    eventually(lambda: not SHARED.jobs, seconds=5)
    client.close()


@pytest.mark.usefixtures("tales")  # the server listens before its model is loaded
def test_the_documented_examples_work(tales_server, chat_server):
    http = tales_server.http
    assert "swagger" in http.get("/docs").text
    assert http.get("/health").json()["models"]["tales-byte"] == "ready"
    schema, tried = http.get("/openapi.json").json(), 0
    assert not any(path.startswith(("/gradio_api", "/playground")) for path in schema["paths"])
    for path, methods in schema["paths"].items():
        name = json.dumps(methods.get("post", {}).get("requestBody")).partition("schemas/")[2].partition('"')[0]
        for example in schema["components"]["schemas"].get(name, {}).get("examples", []):
            assert (chat_server.http if "chat" in path else http).post(path, json=example).status_code == 200, path
            tried += 1
    assert tried == 15


def test_other_origins_are_refused_unless_allowed(tales_server, byte_folder):
    origin = {"Origin": "https://lite.example"}
    for path in ("/v1/completions", "/split_lm", "/playground/api/write", "/gradio_api/queue/join"):
        assert tales_server.http.post(path, content="{}", headers=origin).status_code == 403
    assert (
        tales_server.http.post("/v1/completions", content="{}", headers={"Host": "rebound.example"}).status_code == 403
    )
    with running(byte_folder, origins=("https://lite.example",)) as server:
        asking = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization, content-type",
        }
        for response in (
            server.http.options("/api/v1/generate", headers=origin | asking),
            server.http.post("/v1/completions", json={}, headers=origin),
        ):
            assert (response.status_code, response.headers["access-control-allow-origin"]) == (
                200,
                "https://lite.example",
            )
        assert (
            server.http.post("/v1/completions", json={}, headers={"Origin": "https://other.example"}).status_code == 403
        )


@pytest.fixture(scope="module")
def small_server(byte_folder):
    with running(byte_folder, limits=Limits(prompt=50, batch=3, tokens=200, samples=4, beams=2, seconds=1)) as server:
        yield server


def test_schemathesis_finds_no_server_error(small_server):
    small_server.pool.get("tiny-bytes")
    operations = [
        result.ok() for result in schemathesis.openapi.from_url(f"{small_server.url}openapi.json").get_all_operations()
    ]
    statuses = set()
    for operation in operations:
        cases = [
            operation.as_strategy(generation_mode=mode)
            for mode in schemathesis.GenerationMode
            if operation.body or operation.query or mode == "positive"
        ]

        @hypothesis.settings(max_examples=EXAMPLES, suppress_health_check=list(hypothesis.HealthCheck))
        @hypothesis.given(hypothesis.strategies.one_of(cases))
        def no_server_error(case):
            response = case.call()
            statuses.add(response.status_code)
            assert response.status_code < 500, response.text

        no_server_error()
    assert len(operations) > 20
    assert {200, 400, 422} <= statuses
