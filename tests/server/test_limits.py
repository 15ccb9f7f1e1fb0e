import base64
import json
import time
from contextlib import ExitStack

import pytest
import torch
from playwright.sync_api import expect

from playground.engine.job_handle import REQUEST_GROUP
from playground.engine.scheduler import SHARED
from playground.server.limits import Limits
from tests.support.browser import eventually, running
from tests.support.checkpoints import soft_prompt_zip
from tests.support.models import driven

SMALL = Limits(
    **{"body_mb": 3, "upload_mb": 1, "json_depth": 6, "prompt": 50, "story": 80, "entries": 3, "batch": 3},
    **{"tokens": 200, "samples": 4, "beams": 2, "stops": 2, "biases": 4, "queue": 3, "seconds": 1},
    particles=5,
)
ENDLESS = {"max_new_tokens": 30_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def small_server(byte_folder):
    with running(byte_folder, private=False, limits=SMALL) as server:
        yield server


def upload(name, content):
    return {"name": name, "content": base64.b64encode(content).decode()}


@pytest.mark.parametrize(
    ("fields", "flag"),
    [
        ({"user": "a" * 3 * 10**6}, "body-mb"),
        ({"deep": [[[[[[]]]]]]}, "json-depth"),
        ({"prompt": "a" * 51}, "prompt"),
        ({"prompt": ["a"] * 4}, "batch"),
        ({"max_tokens": 201}, "tokens"),
        ({"best_of": 5}, "samples"),
        ({"num_beams": 3}, "beams"),
        ({"particles": 3, "n": 2}, "particles"),
        ({"stop": ["a", "b", "c"]}, "stops"),
        ({"logit_bias": dict.fromkeys("12345", 1)}, "biases"),
        ({"max_time": 2}, "seconds"),
    ],
)
def test_a_limit_is_named_by_the_api(small_server, fields, flag):
    response = small_server.http.post("/v1/completions", json={"user": "[[[[[[\\"} | fields)
    assert response.status_code == (413 if flag == "body-mb" else 400)
    assert f"--limit-{flag}" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("route", "fields", "flag"),
    [
        ("may-upload", {"size": 10**6 + 1}, "upload-mb"),
        ("import-story", upload("long.txt", b"a" * (10**6 + 1)), "upload-mb"),
        ("upload-soft-prompt", upload("small.zip", soft_prompt_zip(torch.zeros(1000, 1000))), "upload-mb"),
        ("write", {"story": {"actions": ["a" * 41] * 2}}, "story"),
        ("write", {"story": {"entries": [{"keys": ["a", "b", "c"], "content": "d"}]}}, "entries"),
        ("score", {"prompt": "a" * 51}, "prompt"),
        ("compare", {"prompt": "a", "cells": [{"model": "tiny-bytes"}] * 4}, "batch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_limit_is_named_on_the_page(small_server, route, fields, flag):
    body = {"model": "tiny-bytes"} | fields
    assert f"--limit-{flag}" in small_server.http.post(f"/playground/api/{route}", json=body).text


@pytest.mark.parametrize("path", ["/gradio_api/queue/join", "/login", "/v1/completions"])
def test_a_body_of_unstated_length_is_limited_on_gradios_routes_too(small_server, path):
    response = small_server.http.post(path, content=iter([b" " * 10**6] * 4))
    assert (response.status_code, "--limit-body-mb" in response.text) == (413, True)


def test_a_full_queue_and_the_time_limit(small_server):
    model = small_server.pool.get("tiny-bytes")
    with SHARED._lock:  # holds the engine still
        runs = [model.generate("a", max_new_tokens=200, ignore_eos=True) for _ in range(3)]
        response = small_server.http.post("/v1/completions", json={})
        assert (response.status_code, response.headers["retry-after"]) == (429, "5")
        assert "--limit-queue" in response.text
        time.sleep(1.1)
    assert [run.samples[0].finish_reason for run in runs] == ["time"] * 3
    assert "--limit-seconds" in runs[0].notices[0]


def test_real_use_passes_the_usual_limits(tiny_server, bpe_model):
    http, prompts = tiny_server.http, [f"The {number}" for number in range(256)]
    choices = http.post("/v1/completions", json={"prompt": prompts, "max_tokens": 2, "seed": 1}).json()["choices"]
    assert [choice["text"] for choice in choices] == [
        bpe_model.generate(prompt, max_new_tokens=2, seed=1).text for prompt in prompts
    ]
    story = (b"word " * 2**18 + b"\n") * 52
    assert len(story) > 2**26
    answer = http.post("/playground/api/import-story", json=upload("epic.txt", story)).text
    assert len(json.loads(answer.partition("\n")[0].removeprefix("data: "))[0]["story"]["actions"]) == 51


def test_the_page_shows_a_waiting_users_place(byte_folder, visit):
    with running(byte_folder, limits=Limits(running=1)) as server, ExitStack() as runs:
        visitor, model = visit(server.url), server.pool.get("tiny-bytes")
        ahead = [runs.enter_context(model.generate("a", **ENDLESS)) for _ in range(33)]
        visitor.click("Generate")
        expect(visitor.status).to_contain_text("you are number 33 in line")
        for run in ahead[1:]:
            run.cancel()
        expect(visitor.status).to_contain_text("you are number 1 in line")
        assert (ahead[1].text, ahead[1].samples[0].finish_reason) == ("", "cancelled")
        ahead[0].cancel()
        expect(visitor.status).to_contain_text("stopped")
    eventually(lambda: not SHARED.jobs)


def test_a_batch_takes_one_turn_however_many_prompts_it_has(byte_folder):
    model, scheduler = driven(byte_folder)
    reset = REQUEST_GROUP.set(object())
    batch = [model.generate(f"Prompt {number}", n=2, **ENDLESS) for number in range(200)]
    REQUEST_GROUP.reset(reset)
    for _ in range(5):
        scheduler.tick()
    small = model.generate("Hello", max_new_tokens=3, ignore_eos=True)
    for _ in range(3):
        scheduler.tick()
    assert small._job.done
    assert not any(run._job.done for run in batch)
