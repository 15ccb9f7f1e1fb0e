"""Requests in the shapes that each old server's clients send."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import gradio_client
import pytest

from playground.engine.scheduler import SHARED
from tests.support.browser import PROMPT, eventually

KOBOLD_LITE = {
    **{
        "n": 1,
        "max_context_length": 6144,
        "max_length": 20,
        "rep_pen": 1.07,
        "temperature": 0.75,
        "top_p": 0.92,
        "top_k": 100,
    },
    **{
        "top_a": 0,
        "typical": 1,
        "tfs": 1,
        "rep_pen_range": 360,
        "rep_pen_slope": 0.7,
        "sampler_order": [6, 0, 1, 3, 4, 2, 5],
    },
    **{"memory": "", "trim_stop": True, "genkey": "KCPP1234", "min_p": 0, "dynatemp_range": 0, "dynatemp_exponent": 1},
    **{
        "smoothing_factor": 0,
        "smoothing_curve": 1,
        "nsigma": 0,
        "banned_tokens": [],
        "render_special": False,
        "logprobs": False,
    },
    **{"presence_penalty": 0, "logit_bias": {}, "prompt": PROMPT, "quiet": True, "stop_sequence": [], "grammar": ""},
    **{"use_default_badwordsids": False, "bypass_eos": False, "mirostat": 0, "mirostat_tau": 5, "sampler_seed": 7},
}


@pytest.fixture
def post(tales_server):
    def send(path, body=None, status=200, **params):
        # With no content type, as several of the old clients do.
        response = tales_server.http.post(path, content=None if body is None else json.dumps(body), params=params)
        assert response.status_code == status, response.text
        return response.json() if "json" in response.headers["content-type"] else response.text

    return send


def kobold_events(text):
    assert "\r" not in text.replace("\\r", "")
    return [json.loads(event.removeprefix("event: message\ndata: ")) for event in text.split("\n\n")[:-1]]


def test_one_greedy_request_gives_one_text_through_every_dialect(post, tales, tales_server):
    kobold = {"prompt": PROMPT, "max_length": 24, "temperature": 0}
    client = gradio_client.Client(tales_server.url, verbose=False, analytics_enabled=False)
    texts = [
        post("/v1/completions", {"prompt": PROMPT, "max_tokens": 24, "temperature": 0})["choices"][0]["text"],
        post("/api/v1/generate", kobold)["results"][0]["text"],
        "".join(event["token"] for event in kobold_events(post("/api/extra/generate/stream", kobold))),
        post("/request", {"text": PROMPT, "min": 0, "max": 24, "temperature": 0, "retfultxt": False})["data"]["seqs"][
            0
        ],
        post("/engines/completions", prompt=PROMPT, max_tokens=24, temperature=0, echo=False)["choices"][0]["text"],
        post("/completion", {"prompt": PROMPT, "length": 24, "temperature": 0})["completion"],
        bytes(
            post("/token_completion", {"prompt": PROMPT, "length": 24, "temperature": 0})["token_completion"]
        ).decode(),
        post("/split_lm", {"data": PROMPT, "length": 24, "top-k": [1]})["sampling-response"],
        client.predict(PROMPT, max_new_tokens=24, temperature=0, api_name="/generate"),
    ]
    assert texts == [tales.generate(PROMPT, max_new_tokens=24, temperature=0).text] * 9
    assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/generate"]
    with pytest.raises(gradio_client.exceptions.AppError, match="min_p must be"):
        client.predict(PROMPT, knobs={"min_p": 3}, api_name="/generate")
    client.close()


def test_kobold_lite_connects_and_generates(post, tales, tales_server):
    facts = {
        path: tales_server.http.get(f"/api/{path}").json()
        for path in ("v1/model", "latest/config/max_context_length", "extra/version")
    }
    assert (facts["v1/model"], facts["latest/config/max_context_length"]) == ({"result": "tales-byte"}, {"value": 512})
    assert (facts["extra/version"]["version"], facts["extra/version"]["protected"]) == ("1.76", False)
    knobs = {
        "temperature": 0.75,
        "top_p": 0.92,
        "top_k": 100,
        "repetition_penalty": 1.07,
        "repetition_range": 360,
        "repetition_slope": 0.7,
        "koboldcpp_penalties": True,
    }
    expected = tales.generate(PROMPT, max_new_tokens=20, seed=7, sampler_order=[6, 0, 1, 3, 4, 2, 5], **knobs).text
    assert post("/api/v1/generate", KOBOLD_LITE) == {"results": [{"text": expected, "finish_reason": "length"}]}
    events = kobold_events(post("/api/extra/generate/stream", KOBOLD_LITE))
    assert [event["finish_reason"] for event in events] == ["null"] * (len(events) - 1) + ["length"]
    assert post("/api/extra/tokencount", {"prompt": "é"}) == {"value": 2, "ids": [195, 169]}

    cut = expected.index(" ", 1)
    for trim, text in ((True, expected[: cut - 1]), (False, expected[: cut + 1])):
        stopped = KOBOLD_LITE | {"stop_sequence": [expected[cut - 1 : cut + 1]], "trim_stop": trim}
        assert post("/api/v1/generate", stopped)["results"][0]["text"] == text
        assert "".join(event["token"] for event in kobold_events(post("/api/extra/generate/stream", stopped))) == text
    assert "e" not in post("/api/v1/generate", KOBOLD_LITE | {"banned_tokens": ["E"]})["results"][0]["text"]
    assert (
        post("/api/v1/generate", KOBOLD_LITE | {"max_length": 300, "frmttriminc": True})["results"][0]["text"][-1]
        in ".!?\"'’”"
    )


def test_kobold_keeps_the_memory_and_the_end_of_a_long_prompt(post, tales, monkeypatch):
    memory, story = "The king is a frog. ", "And they walked on and on. " * 40
    body = {"memory": memory, "prompt": story, "max_length": 12, "max_context_length": 100, "temperature": 0}
    monkeypatch.setattr(tales.runner, "speculates", False)  # wrong guesses would count as read
    read = tales.runner.tokens_processed
    assert (
        post("/api/v1/generate", body)["results"][0]["text"]
        == tales.generate(memory + story[-68:], max_new_tokens=12, temperature=0).text
    )
    assert tales.runner.tokens_processed - read <= 99, "both runs read the very same tokens"


def test_kobold_abort_and_polling_need_the_runs_genkey(post, monkeypatch):
    def so_far(genkey):
        return post("/api/extra/generate/check", {"genkey": genkey})["results"][0]["text"]

    slow = {"prompt": PROMPT, "max_length": 490, "n": 1, "bypass_eos": True, "guidance_scale": 2, "best_of": 1}
    with ThreadPoolExecutor(2) as pool, monkeypatch.context() as paused:
        tick = SHARED.tick  # the test ticks, and not the engine thread
        paused.setattr(SHARED, "tick", lambda: time.sleep(0.005))
        mine, theirs = (pool.submit(post, "/api/v1/generate", slow | {"genkey": key}) for key in ("mine", "theirs"))
        eventually(lambda: len(SHARED.jobs) == 2)
        eventually(lambda: tick() or so_far("mine"))
        assert so_far("") == so_far("other") == ""
        assert (
            post("/api/extra/abort")
            == post("/api/extra/abort", {"genkey": "other"})
            == {"success": "false", "done": "false"}
        )
        assert "genkey" in post("/api/v1/generate", slow | {"genkey": "mine"}, 400)["detail"]["msg"]
        assert post("/api/extra/abort", {"genkey": "mine"}) == {"success": "true", "done": "true"}
        eventually(lambda: tick() or theirs.done(), seconds=60)
    assert len(mine.result()["results"][0]["text"]) < 400 < len(theirs.result()["results"][0]["text"])


def test_jserv_request_has_two_meanings_of_max(post, tales):
    sent = {
        "text": PROMPT,
        "temperature": 0.9,
        "top_p": 0.9,
        "rep_pen": 1.1,
        "top_k": 3,
        "topa": 0.1,
        "numseqs": 2,
        "seed": 1,
    }
    knobs = {"temperature": 0.9, "top_p": 0.9, "repetition_penalty": 1.1, "top_k": 3, "top_a": 0.1, "n": 2, "seed": 1}
    expected = [sample.text for sample in tales.generate(PROMPT, max_new_tokens=10, ban_brackets=True, **knobs).samples]
    for lengths in ({"min": 0, "max": 10}, {"min": 6, "max": 15}):
        assert post("/request", sent | lengths | {"retfultxt": False}) == {"data": {"seqs": expected}}
    assert post("/request", sent | {"max": 10, "numseqs": 1}) == {"data": {"text": PROMPT + expected[0]}}
    assert post("/request", sent | {"max": 0, "retfultxt": False}) == {"data": {"seqs": ["", ""]}}


@pytest.mark.parametrize("refresh", [0, 1])
def test_jserv_recursion(post, tales, refresh):
    chunks = []
    for _ in range(3):
        lead = ("A|b\nthe king\n ... \n" if refresh else "") + chunks[-1] if chunks else "A|b\nthe king"
        chunks.append(tales.generate(lead, max_new_tokens=15, temperature=0, repetition_penalty=1.1).text)
    query = {"prompt": "A\\|b|the king", "max_tokens": 15, "temperature": 0, "repetition_penalty": 1.1, "n": 2}
    response = post("/engines/completions", recursive_depth=2, recursive_refresh=refresh, **query)
    assert [(choice["prompt"], choice["text"]) for choice in response["choices"]] == [
        ("A|b\nthe king", "".join(chunks))
    ] * 2
    assert (response["params"]["max_tokens"], response["object"]) == ("15", "text_completion")


def test_jserv_honours_what_the_original_ignored(post):
    query = {"prompt": PROMPT, "logprobs": 1, "top_k": 1}
    (choice,) = post("/engines/completions", {"stop": ["ZZ"], "logit_bias": {"90": 100}}, **query)["choices"]
    assert (choice["text"], choice["finish_reason"], len(choice["logprobs"]["tokens"])) == (
        PROMPT,
        "stop",
        len(PROMPT) + 2,
    )
    *events, done = post("/engines/completions", stream=True, **query).strip().split("\n\n")
    streamed = "".join(json.loads(event.removeprefix("data: "))["choices"][0]["text"] for event in events)
    assert (streamed, done) == (post("/engines/completions", **query)["choices"][0]["text"], "data: [DONE]")


def test_olmax(post, tales):
    assert post("/encode", prompt="é") == {"tokens": [195, 169]}
    assert post("/decode", [195, 169]) == {"completion": "é"}
    assert post("/check_tokens", [1, 255]) == {"tokens": [1, 255]}
    assert post("/check_tokens", [-1, 256, *[7] * 600], error=False) == {"tokens": [7] * 512}
    assert "id 300" in post("/check_tokens", [256, 300], 400)["detail"]
    assert "512 tokens, and this makes 516" in post("/completion", {"prompt": "a" * 500}, 400)["detail"]
    assert len(post("/token_completion", {"prompt": "a" * 600, "error": False})["token_completion"]) == 16
    knobs = {"top_k": 3, "top_p": 0.9, "temperature": 2, "independent_filters": True, "seed": 0, "max_new_tokens": 16}
    assert post("/completion", {"prompt": PROMPT, "max_tokens": 3, "temperature": 2}) == {
        "completion": tales.generate(PROMPT, **knobs).text
    }


def test_split_lm(post, tales):
    sent = {
        "data": "国王 said",
        "length": 12,
        "temperature": [2, 0.5],
        "temperature-lens": [2, 5],
        "top-k": [8, 3],
        "top-k-lens": [3, 6],
    }
    response = post(
        "/split_lm", sent | {"top-p": 0, "punishRate": 0.5, "repeat": 2, "beam": 3, "beam-k": 9, "type": 0, "seed": 1}
    )
    knobs = {
        "temperature_schedule": [(2, 2), (0.5, 5)],
        "top_k_schedule": [(8, 3), (3, 6)],
        "top_k": 1,
        "punish_rate": 0.5,
    }
    sampled = tales.generate("国王 said", max_new_tokens=12, n=2, seed=1, **knobs).samples
    beams = tales.generate("国王 said", max_new_tokens=12, num_beams=3, n=3).samples
    assert list(response) == ["user-query", "sampling-response", "beam-response", "interval"]
    assert list(response.values())[:3] == [
        "国王 said",
        [sample.text for sample in sampled],
        [sample.text for sample in beams],
    ]
    alone = post("/split_lm", {"data": "", "temperature": [3], "seed": 1, "length": 220})["sampling-response"]
    assert alone == tales.generate("", temperature=3, top_k=5, seed=1, max_new_tokens=220, ignore_eos=True).text


@pytest.mark.parametrize(
    ("path", "body", "status", "keys", "words"),
    [
        ("/api/v1/generate", {}, 422, ["detail", "prompt", 0], "required"),
        ("/api/v1/generate", {"prompt": "", "grammar": "root"}, 400, ["detail", "msg"], "grammar has an error"),
        ("/api/v1/generate", {"prompt": "", "mirostat": 3}, 400, ["detail", "msg"], "version 2"),
        ("/api/extra/generate/stream", {"prompt": "", "singleline": True}, 400, ["detail", "msg"], "singleline"),
        ("/request", {"text": ""}, 400, ["error", "extensions", "code"], "max"),
        ("/engines/completions", {"max_tokens": 3}, 422, ["detail", 0, "msg"], "not permitted"),
        ("/completion", {"length": "long"}, 422, ["detail", 0, "msg"], "integer"),
        ("/completion", {"prompt": "\ud83e"}, 400, ["detail"], "half of a character"),
        ("/split_lm", {"data": "", "top-k": [1, 2]}, 400, ["error"], "same length"),
        ("/split_lm", {"data": "", "temperature": 1}, 400, ["error"], "list"),
        ("/split_lm", {"data": "", "beam": 0}, 400, ["error"], "beam"),
    ],
)
def test_each_dialect_refuses_in_its_own_shape(post, path, body, status, keys, words):
    found = post(path, body, status)
    for key in keys:
        found = found[key]
    assert words in found
