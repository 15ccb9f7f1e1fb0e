"""The page's Stop, without a browser."""

import json

from tests.support.browser import eventually


def assert_stop_keeps_the_best_of(http, has_written, **knobs):
    """`has_written` says when each of the two samples has at least four tokens."""
    knobs |= {"best_of": 2, "max_new_tokens": 20_000, "ban_eos": True}
    order = {"model": "tales-byte", "prompt": "Once", "knobs": knobs}
    with http.stream("POST", "/playground/api/write", json=order) as response:
        messages = (one for line in response.iter_lines() if line.startswith("data: ") for one in json.loads(line[6:]))
        ticket = next(message["ticket"] for message in messages if message["type"] == "start")
        eventually(has_written)
        http.post("/playground/api/stop", json={"ticket": ticket}).raise_for_status()
        assert 4 <= sum(len(message["tokens"]) for message in messages if message["type"] == "tokens") < 20_000
