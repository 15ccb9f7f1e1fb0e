"""Requests in the shapes that KoboldAI Lite, mikupad and SillyTavern send at their default settings."""

import json
import math
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.request import Step
from playground.server.api.token_texts import align_prompt
from playground.server.api.truncation import truncate
from tests.server.api.test_dialects import KOBOLD_LITE, kobold_events
from tests.support.browser import PROMPT, running

MILLER = (
    "The miller had three sons, and the youngest was called Hans. One day he went into the forest, and there he met"
)
MIKUPAD = {
    **{"prompt": PROMPT, "temperature": 0.7, "penalize_nl": False, "presence_penalty": 0, "frequency_penalty": 0},
    **{"top_p": 0.95, "top_k": 40, "min_p": 0},
}
MIKUPAD_LLAMA = MIKUPAD | {
    **{"model": "", "repeat_penalty": 1.1, "repeat_last_n": 256, "ignore_eos": False, "n_predict": -1, "n_probs": 10},
    **{"post_sampling_probs": True, "stream": True, "cache_prompt": True},
}
MIKUPAD_KOBOLD = MIKUPAD | {
    **{"rep_pen": 1.1, "rep_pen_range": 256, "use_default_badwordsids": False, "max_length": 1024, "logprobs": 10},
}


def events(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]


@pytest.fixture
def http(tales_server):
    return tales_server.http


def kobold(http, **body):
    response = http.post("/api/v1/generate", json=body)
    assert response.status_code == 200, response.text
    return response.json()["results"][0] | {"notice": response.headers.get("x-playground-notice")}


def test_a_long_answer_leaves_the_prompt_alone_and_cuts_are_reported(http, tales):
    lengths = {"max_length": 1536, "max_context_length": 12288, "top_k": 1, "ban_eos": True}
    result = kobold(http, prompt=MILLER, **lengths)
    assert result["text"] == tales.generate(MILLER, top_k=1, ban_eos=True, max_new_tokens=512 - len(MILLER)).text
    assert f"limited to {512 - len(MILLER)} tokens" in result["notice"]

    response = http.post("/api/extra/generate/stream", json={"prompt": MILLER * 3, "memory": "Hi. ", **lengths})
    *parts, last = kobold_events(response.text)
    expected = tales.generate("Hi. " + (MILLER * 3)[-252:], top_k=1, ban_eos=True, max_new_tokens=256).text
    assert "".join(part["token"] for part in parts) == expected
    assert last["notices"] == [response.headers["x-playground-notice"]]
    assert f"{3 * len(MILLER) - 252} tokens from the start" in last["notices"][0]


@given(*[st.integers(0, 80)] * 2, st.integers(8, 64), st.integers(1, 100))
def test_the_context_is_shared_fairly(memory, story, context, length):
    fit = truncate([0], [1] * memory, range(2, 2 + story), context, length)
    assert len(fit.prompt) + fit.length <= context
    assert len(fit.prompt) >= min(1 + memory + story, context / 2)
    assert fit.length >= min(length, context // 2)
    assert bool(fit.notices()) == (1 + memory + story + length > context)


@pytest.mark.parametrize("more", [{}, {"stop_sequence": ["e "], "trim_stop": True}, {"stop_sequence": ["e "]}])
def test_kobold_logprobs_rebuild_the_text(http, tales, more):
    body = MIKUPAD_KOBOLD | {"max_length": 40, "sampler_seed": 1} | more
    result = kobold(http, **body)
    content = result["logprobs"]["content"]
    assert "".join(entry["token"] for entry in content) == "".join(result["logprobs"]["tokens"]) == result["text"]
    scores = tales.score(PROMPT + result["text"]).logprobs[len(PROMPT) :]
    assert [entry["logprob"] for entry in content] == pytest.approx(scores, abs=1e-3)
    streamed = [part for part in events(http.post("/api/extra/generate/stream", json=body)) if part["token"]]
    assert [part["token"] for part in streamed] == result["logprobs"]["tokens"]
    for part in streamed:
        assert len(part["top_logprobs"]) >= 10
        assert {line["token"]: line["logprob"] for line in part["top_logprobs"]}[part["token"]] == part["logprob"]


def test_each_visitor_sees_only_their_own_last_logprobs(http):
    def last(genkey, **headers):
        return http.post("/api/extra/last_logprobs", json={"genkey": genkey}, headers=headers).json()["logprobs"]

    before = http.get("/api/extra/perf").json()
    parts = events(http.post("/api/extra/generate/stream", json=KOBOLD_LITE | {"logprobs": True}))
    assert "".join(last("KCPP1234")["tokens"]) == "".join(part["token"] for part in parts) != ""
    assert last("KCPP1235") is last("") is last("KCPP1234", **{"x-forwarded-for": "192.0.2.1"}) is None
    after = http.get("/api/extra/perf").json()
    assert (after["total_gens"] - before["total_gens"], after["last_token_count"], after["stop_reason"]) == (1, 20, 0)


def test_banned_strings(http):
    body = {"prompt": PROMPT, "max_length": 60, "top_k": 1}
    assert "the" in kobold(http, **body)["text"]
    assert "the" not in kobold(http, **body, banned_strings=["THE"], banned_tokens=[])["text"]
    free = kobold(http, **body)["text"]
    banned = body | {"banned_strings": [free[3:12].swapcase()]}
    assert not kobold(http, **banned)["text"].startswith(free[:4]), "it rewinds, whatever the case"
    assert kobold(http, **banned, rewind_bans=False)["text"].startswith(free[:11])


@pytest.mark.parametrize(
    ("fields", "knobs"),
    [
        ({"rep_pen": 1.5, "rep_pen_range": 0}, {"repetition_penalty": 1.5, "repetition_range": 1}),
        (
            {"rep_pen": 1.5, "rep_pen_range": 30, "rep_pen_slope": 1},
            {"repetition_penalty": 1.5, "repetition_range": 30},
        ),
        ({"presence_penalty": 2}, {"presence_penalty": 2, "repetition_range": 320}),
        (
            {"dry_multiplier": 5, "dry_allowed_length": 1, "prompt": "He said: Go. He said: Go. He said:"},
            {"dry_multiplier": 5, "dry_allowed_length": 1, "dry_sequence_breakers": []},
        ),
    ],
)
def test_koboldcpps_meanings_are_the_default_and_classic_koboldais_are_offered(http, tales, fields, knobs):
    body = {"prompt": MILLER, "max_length": 40, "top_k": 1} | fields
    theirs = tales.generate(body["prompt"], max_new_tokens=40, top_k=1, koboldcpp_penalties=True, **knobs).text
    assert kobold(http, **body)["text"] == theirs != kobold(http, **body, koboldcpp_penalties=False)["text"]


def test_mikupad_in_llama_cpp_mode(http, tales):
    assert http.post("/llama/tokenize", json={"content": "é"}).json() == {"tokens": [195, 169]}
    assert http.post("/llama/tokenize", json={"content": "aé", "with_pieces": True}).json()["tokens"][:2] == [
        {"id": 97, "piece": "a"},
        {"id": 195, "piece": [195]},
    ]
    assert http.post("/llama/detokenize", json={"tokens": [195, 169]}).json() == {"content": "é"}
    assert http.get("/llama/props").json()["default_generation_settings"]["n_ctx"] == 512

    body = MIKUPAD_LLAMA | {"seed": 1, "ignore_eos": True}
    *parts, last = events(http.post("/llama/completion", json=body))
    knobs = {"temperature": 0.7, "top_p": 0.95, "top_k": 40, "repetition_penalty": 1.1, "repetition_range": 256}
    order = ["top_k", "top_p", "temperature"]
    steps = list(tales.generate(PROMPT, seed=1, ban_eos=True, max_new_tokens=495, sampler_order=order, **knobs))
    assert "".join(part["content"] for part in parts) == "".join(step.text for step in steps)
    assert (last["stop"], last["stop_type"], last["truncated"], "notices" in last) == (True, "limit", False, False)
    entries = [part["completion_probabilities"][0] for part in parts]
    assert [entry["prob"] for entry in entries] == pytest.approx(
        [step.chosen.final_probability for step in steps], abs=1e-3
    )

    changes = {"stream": False, "post_sampling_probs": False, "stop": ["e "], "logit_bias": [[116, False], ["a", 1]]}
    whole = http.post("/llama/completion", json=body | changes).json()
    assert (whole["stop_type"], whole["stopping_word"], "t" in whole["content"]) == ("word", "e ", False)
    assert "".join(entry["token"] for entry in whole["completion_probabilities"]) == whole["content"]
    best = whole["completion_probabilities"][0]["top_logprobs"][0]
    assert math.exp(best["logprob"]) == pytest.approx(float(tales.next_logits(PROMPT).softmax(-1).max()), abs=1e-4)
    assert http.post("/llama/completion", json={"prompt": MILLER * 5, "n_predict": 2}).json()["truncated"]


def test_a_llama_cpp_client_needs_no_prefix(http):
    body = MIKUPAD_LLAMA | {"seed": 1, "n_predict": 9}
    bare, prefixed = (events(http.post(path, json=body))[:-1] for path in ("/completion", "/llama/completion"))
    assert bare == prefixed != []
    assert http.get("/props").json() == http.get("/llama/props").json()
    assert http.post("/detokenize", json={"tokens": [97]}).json() == {"content": "a"}
    assert http.post("/completion", json=body | {"n_probs": -1}).json()["detail"][0]["loc"] == ["body", "n_probs"]
    assert "completion" in http.post("/completion", json={"prompt": "a", "stream": False}).json()


def test_what_real_clients_send_to_the_openai_route(http, tales):
    body = {"prompt": PROMPT, "temperature": 0, "xtc_threshold": 1, "xtc_probability": 1, "max_tokens": 40}
    response = http.post("/v1/completions", json=body | {"logit_bias": {"32": False}, "stop": [None, "e"]}).json()
    expected = tales.generate(PROMPT, temperature=0, banned_phrases=[[32]], stop="e", max_new_tokens=40)
    assert (response["choices"][0]["text"], "notices" in response) == (expected.text, False)

    stream = body | {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = events(http.post("/v1/completions", json=stream))
    assert ({chunk["usage"] for chunk in chunks}, last["usage"]["completion_tokens"]) == ({None}, 40)


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": unicodedata.normalize("NFD", "Café au lait, déjà vu, 한국어 é")},
        {"prompt": "Five, four, thr", "token_healing": True},
        {"prompt": "One, two,", "stop": ["our"], "max_tokens": 9},
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_echoed_tokens_add_up_to_the_text(http, fields, stream):
    body = {"model": "pythia-70m", "echo": True, "logprobs": 1, "temperature": 0, "max_tokens": 3, "stream": stream}
    response = http.post("/v1/completions", json=body | fields)
    parts = [chunk["choices"][0] for chunk in (events(response) if stream else [response.json()])]
    text = "".join(part["text"] for part in parts)
    tokens, offsets = (
        [entry for part in parts for entry in part["logprobs"][key]] for key in ("tokens", "text_offset")
    )
    assert text.startswith(fields["prompt"])
    assert "".join(tokens) == text
    assert offsets == [len("".join(tokens[:place])) for place in range(len(tokens))]
    assert not any(token and unicodedata.combining(token[0]) for token in tokens), "an accent stays with its letter"


@given(st.lists(st.text(max_size=3), min_size=1, max_size=6), st.text(max_size=12))
def test_any_prompt_is_dealt_out_whole(pieces, text):
    assert "".join(share.text for share in align_prompt([Step(0, "", 1, piece) for piece in pieces], text)) == text


def test_the_key_may_stand_beside_another_services_bearer_token():
    with running("tales-byte", api_key="right") as server:
        for key, status in (("right", 200), ("wrong", 401)):
            headers = {"Authorization": "Bearer hf_of_a_private_space", "X-API-Key": key}
            assert server.http.get("/v1/models", headers=headers).status_code == status
