"""Requests that once got a wrong result or a needless refusal."""

import json
import re
import tracemalloc

import openai
import pytest

from playground.server.api.knob_fields import _FAR, _distance_from_zero
from tests.support.browser import PROMPT
from tests.support.models import real_model

WELL = [{"role": "user", "content": "Well?"}]
TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}]
MILLER = "The miller had three sons, and the youngest was called Hans. One day he went into the forest. "
# What SillyTavern 1.19 was seen to send at its defaults, with a shorter answer: in all text modes, and in each.
SILLY_TAVERN = {
    **dict.fromkeys(("max_new_tokens", "max_tokens", "n_predict", "num_predict"), 12),
    **dict.fromkeys(("repetition_penalty", "rep_pen", "repeat_penalty"), 1.1),
    **dict.fromkeys(("rep_pen_range", "repetition_penalty_range", "repeat_last_n", "top_k", "mirostat", "nsigma"), 0),
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "skew", "min_tokens", "smoothing_factor", "top_a"), 0),
    **dict.fromkeys(("dry_multiplier", "dry_penalty_last_n", "max_tokens_second", "xtc_probability", "min_keep"), 0),
    **dict.fromkeys(("temperature", "typical_p", "typical", "tfs", "smoothing_curve", "guidance_scale"), 1),
    **dict.fromkeys(("add_bos_token", "skip_special_tokens", "include_reasoning"), True),
    **dict.fromkeys(("stop", "stopping_strings"), ("\nUser:", "\n***")),
    **{"top_p": 0.95, "min_p": 0.01, "rep_pen_slope": 1, "truncation_length": 8192, "num_ctx": 8192},
    **{"dry_allowed_length": 2, "dry_base": 1.75, "dry_sequence_breakers": ["\n", ":", '"', "*"]},
    **{"mirostat_mode": 0, "mirostat_tau": 5, "mirostat_eta": 0.1, "xtc_threshold": 0.1, "top_n_sigma": 0},
    **{"adaptive_target": -0.01, "adaptive_decay": 0.9, "ban_eos_token": False, "ignore_eos": False},
    **{"custom_token_bans": "", "banned_strings": [], "negative_prompt": "", "api_server": "http://127.0.0.1:7860"},
}
TAVERN_DEFAULT = SILLY_TAVERN | {
    **dict.fromkeys(("min_length", "epsilon_cutoff", "eta_cutoff", "no_repeat_ngram_size", "penalty_alpha"), 0),
    **dict.fromkeys(("num_beams", "length_penalty", "encoder_repetition_penalty"), 1),
    **{"api_type": "ooba", "early_stopping": False, "temperature_last": True, "do_sample": True},
    "dry_sequence_breakers": '["\\n",":","\\"","*"]',
    "sampler_priority": [
        *("repetition_penalty", "presence_penalty", "frequency_penalty", "dry", "temperature", "dynamic_temperature"),
        *("quadratic_sampling", "top_n_sigma", "top_k", "top_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "tfs"),
        *("top_a", "min_p", "adaptive_p", "mirostat", "xtc", "encoder_repetition_penalty", "no_repeat_ngram"),
    ],
}
TAVERN_KOBOLDCPP = SILLY_TAVERN | {"api_type": "koboldcpp", "sampler_order": [6, 0, 1, 3, 4, 2, 5], "trim_stop": True}
TAVERN_LLAMA = SILLY_TAVERN | {
    **{"api_type": "llamacpp", "n": 1, "logit_bias": [], "grammar": "", "cache_prompt": True},
    "samplers": [
        *("penalties", "dry", "top_n_sigma", "top_k", "typ_p", "tfs_z", "typical_p", "xtc", "top_p", "adaptive_p"),
        *("min_p", "temperature"),
    ],
}
TAVERN_CLASSIC = {
    **dict.fromkeys(("use_story", "use_memory", "use_authors_note", "use_world_info", "singleline"), False),
    **{"max_context_length": 8192, "max_length": 12, "rep_pen": 1.1, "rep_pen_range": 600, "rep_pen_slope": 0},
    **{"temperature": 1, "tfs": 1, "top_a": 0, "top_k": 0, "top_p": 0.95, "min_p": 0.01, "typical": 1, "grammar": ""},
    **{"sampler_order": [6, 0, 1, 2, 3, 4, 5], "use_default_badwordsids": False, "stop_sequence": ["\nUser:", "\n***"]},
    **{"mirostat": 0, "mirostat_eta": 0.1, "mirostat_tau": 5},
}


def post(server, path, status=200, **body):
    response = server.http.post(path, json=body)
    assert response.status_code == status, response.text
    answer = response.json()
    return answer | {"said": " ".join([response.headers.get("x-playground-notice", ""), *answer.get("notices", [])])}


def text_of(answer):
    choice = answer.get("choices", answer.get("results", [answer]))[0]
    return choice.get("message", choice).get("content", choice.get("text"))


@pytest.mark.parametrize(
    "knobs", [{"ablate": ["mlp 0", "mlp 1"]}, {"steer_toward": " wolf", "steer_away": " a", "steer_strength": 2}]
)
def test_echo_scores_the_prompt_with_the_runs_own_network(tales_server, tales, knobs):
    answer = post(tales_server, "/v1/completions", prompt=MILLER, max_tokens=0, echo=True, logprobs=0, **knobs)
    logprobs = answer["choices"][0]["logprobs"]["token_logprobs"]
    assert logprobs == pytest.approx(tales.score(MILLER, **knobs).logprobs, abs=1e-4)
    assert logprobs != pytest.approx(tales.score(MILLER).logprobs, abs=1e-2)


def test_a_prompt_or_a_chat_beyond_the_context_gets_openais_error(chat_server):
    client = openai.OpenAI(base_url=f"{chat_server.url}v1", api_key="none", max_retries=0)
    long_chat = [{"role": "system", "content": "Be kind."}, *WELL * 200]
    for param, ask in (
        ("prompt", lambda: client.completions.create(model="tiny-chat", prompt=["a", MILLER * 30], stream=True)),
        ("messages", lambda: client.chat.completions.create(model="tiny-chat", messages=long_chat)),
    ):
        with pytest.raises(openai.BadRequestError, match="maximum context length is 512 tokens") as refusal:
            ask()
        assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", param)


@pytest.mark.parametrize("length", [-1, 600])
def test_an_answer_fills_the_context_and_drops_no_turn(chat_server, length):
    answer = post(chat_server, "/v1/chat/completions", messages=WELL * 30, max_tokens=length, ignore_eos=True)
    assert (answer["usage"]["total_tokens"], answer["choices"][0]["finish_reason"]) == (512, "length")
    assert "no longer sees" not in answer["said"]
    filled = post(chat_server, "/v1/completions", prompt=[9] * 500, max_tokens=-1, ignore_eos=True)
    assert filled["usage"]["total_tokens"] == 512


@pytest.mark.parametrize(
    ("path", "fields", "penalty"),
    [
        ("/v1/completions", TAVERN_DEFAULT, {"repetition_penalty": 1.1}),
        ("/v1/completions", TAVERN_KOBOLDCPP, {"repetition_penalty": 1.1, "repetition_range": 1}),
        ("/llama/completion", TAVERN_LLAMA, {}),
        ("/completion", TAVERN_LLAMA, {}),
        ("/api/v1/generate", TAVERN_CLASSIC, {"repetition_penalty": 1.1}),
    ],
)
def test_sillytaverns_text_modes_at_their_defaults(tales_server, tales, path, fields, penalty):
    prompt, knobs = MILLER * 9, {"top_p": 0.95, "min_p": 0.01, "seed": 1, "max_new_tokens": 12}
    answer = post(tales_server, path, prompt=prompt, seed=1, **fields)
    assert text_of(answer) == tales.generate(prompt[-500:], **knobs, **penalty).text
    assert "from the start of the prompt were left out" in answer["said"]
    assert "unknown" not in answer["said"]


def test_sillytaverns_default_mode_has_the_order_and_units_of_text_generation_webui(tales_server, tales):
    changes = {"temperature": 9, "epsilon_cutoff": 3, "rep_pen_range": 9, "repetition_penalty_range": 9, "seed": 1}
    knobs = {"temperature": 9, "top_p": 0.95, "min_p": 0.01, "epsilon_cutoff": 3e-4, "seed": 1, "max_new_tokens": 12}
    knobs |= {"repetition_penalty": 1.1, "repetition_range": 9}
    order = ["repetition_penalty", "top_p", "epsilon_cutoff", "min_p", "temperature"]
    last, first = tales.generate(PROMPT, sampler_order=order, **knobs).text, tales.generate(PROMPT, **knobs).text
    body = TAVERN_DEFAULT | changes | {"prompt": PROMPT}
    assert text_of(post(tales_server, "/v1/completions", **body)) == last != first
    assert text_of(post(tales_server, "/v1/completions", **body | {"temperature_last": False})) == first


def test_sillytavern_finds_the_model_and_has_its_tokens_counted(tales_server):
    assert tales_server.http.get("/llama/v1/models").json() == tales_server.http.get("/v1/models").json()
    assert tales_server.http.get("/v1/internal/model/info").json()["model_name"] == "tales-byte"
    assert post(tales_server, "/v1/internal/encode", text="é")["tokens"] == [195, 169]
    for path in ("/llama/tokenize", "/tokenize"):
        assert post(tales_server, path, model="undefined", content="é")["tokens"] == [195, 169]


def test_sillytaverns_chat_mode_at_its_defaults(chat_server):
    messages = [*[{"role": "system", "content": "[Start]"}] * 2, {"role": "assistant", "content": "Hi."}, *WELL]
    body = {"messages": messages, "temperature": 1, "max_tokens": 3, "seed": 1, "top_p": 1}
    fields = {"model": "tiny-chat", "stream": True, "presence_penalty": 0, "frequency_penalty": 0}
    stream = chat_server.http.post("/v1/chat/completions", json=body | fields).text
    chunks = [json.loads(line[6:]) for line in stream.split("\n") if line.startswith("data: {")]
    text = "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks)
    assert text == text_of(post(chat_server, "/v1/chat/completions", **body)) != ""


@pytest.mark.parametrize(
    ("path", "body", "read"),
    [
        ("/api/v1/generate", {"prompt": PROMPT, "rep_pen": 1.1, "max_length": 20, "top_k": 1}, text_of),
        ("/llama/completion", {"prompt": PROMPT, "repeat_penalty": 1.1, "n_predict": 20, "top_k": 1}, text_of),
        ("/v1/completions", {"prompt": PROMPT, "rep_pen": 1.1, "max_tokens": 20, "top_k": 1}, text_of),
        ("/request", {"text": PROMPT, "rep_pen": 1.1, "max": 20, "top_k": 1}, lambda body: body["data"]["text"][17:]),
    ],
)
def test_a_clients_default_penalty_lets_pythia_repeat_a_word(tales_server, monkeypatch, path, body, read):
    assert "divides the probability" not in post(tales_server, path, **body)["said"]
    monkeypatch.setattr(tales_server.pool, "default", "pythia-70m")
    knobs = {"repetition_penalty": 1.1, "top_k": 1, "max_new_tokens": 20}
    gentle, harsh = (
        tales_server.pool.get("pythia-70m").generate(PROMPT, repetition_subtractive=form, **knobs).text
        for form in (True, False)
    )
    answer = post(tales_server, path, **body)
    assert read(answer) == gentle != harsh
    assert "divides the probability" in answer["said"]
    assert read(post(tales_server, path, **body, repetition_subtractive=False)) == harsh
    assert text_of(post(tales_server, "/v1/completions", prompt=PROMPT, **knobs)) == harsh


def test_which_models_lie_far_from_zero(pythia, tales):
    models = (pythia, real_model("gpt2"), real_model("HuggingFaceTB/SmolLM2-135M-Instruct"), tales)
    assert [_distance_from_zero(model) >= _FAR for model in models] == [True, True, False, False]


@pytest.mark.parametrize(
    ("path", "fields", "names"),
    [
        ("/v1/completions", {"max_tokens": 5, "max_new_tokens": 9}, None),
        ("/v1/completions", {"rep_pen": 1.1, "repetition_penalty": 1.3}, None),
        ("/v1/completions", {"seed": 1, "sampler_seed": 2}, None),
        ("/api/v1/generate", {"max_length": 5, "max_tokens": 9}, None),
        ("/llama/completion", {"n_predict": 5, "max_tokens": 9}, None),
        ("/v1/completions", {"structured_outputs": {"structural_tag": "a"}}, ["structural_tag"]),
        ("/v1/completions", {"guided_whitespace_pattern": " "}, None),
        ("/v1/completions", {"allowed_token_ids": [1]}, None),
        ("/v1/completions", {"json_schema": {"name": "Ada", "age": 36}}, ["json_schema"]),
        ("/api/v1/generate", {"format": "json"}, None),
        ("/completion", {"regex": "a"}, None),
        ("/v1/completions", {"prompt": ["a"] * 256 + [None]}, ["item 257"]),
        ("/v1/completions", {"prompt": [[1]] * 256 + [1]}, ["item 257"]),
        ("/v1/completions", {"prompt": [1] * 256 + [None]}, ["token ids"]),
    ],
)
def test_a_contradiction_or_a_constraint_that_we_lack_is_named(tales_server, path, fields, names):
    message = json.dumps(post(tales_server, path, 400, **{"prompt": "a"} | fields))
    assert all(name in message for name in names or fields)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"structured_outputs": {"regex": "up|down"}}, "up|down"),
        ({"structured_outputs": {"choice": ["a.b", "(c)"]}}, r"a\.b|\(c\)"),
        ({"structured_outputs": {"json": {"const": 7}, "regex": None}}, "7"),
        ({"structured_outputs": {"json_object": True}}, r"(?s)\{.*"),
        ({"guided_choice": ["yes", "no"]}, "yes|no"),
        ({"ebnf": 'root ::= "x"'}, "x"),
        ({"json_schema": {}}, r'(?s)(["\[{0-9-]|true|false|null).*'),
    ],
)
@pytest.mark.parametrize("path", ["/v1/completions", "/llama/completion", "/api/v1/generate"])
def test_a_constraint_is_obeyed_under_any_name(tales_server, path, fields, pattern):
    text = text_of(post(tales_server, path, prompt="And then", max_tokens=6, seed=1, **fields))
    assert re.fullmatch(pattern, text.strip())
    assert len(text) <= 6


def test_llama_cpp_can_read_a_special_tokens_name_as_text(tales_server, pythia):
    body = {"content": "a<|endoftext|>b", "model": "pythia-70m"}
    assert 0 in post(tales_server, "/llama/tokenize", **body)["tokens"]
    plain = post(tales_server, "/llama/tokenize", **body, parse_special=False)["tokens"]
    assert [pythia.tokenizer.label(token) for token in plain] == ["a", "<", "|", "end", "of", "text", "|>", "b"]


def test_what_chat_clients_send_by_default(chat_server):
    client = openai.OpenAI(base_url=f"{chat_server.url}v1", api_key="none", max_retries=0)
    ask = {"model": "tiny-chat", "max_tokens": 3, "seed": 1}
    parsed = client.chat.completions.parse(
        messages=WELL, stop=["\n"], **ask | {"max_tokens": 3}, extra_body={"regex": "a"}
    )
    message = parsed.choices[0].message.model_dump() | {"id": 7, "parsed": {"a": 1}, "reasoning_content": "Easy."}
    history = [*WELL, message, *WELL, {"role": "assistant", "content": None}, *WELL]
    plain = client.chat.completions.create(messages=history, **ask)
    offered = client.chat.completions.create(messages=history, tools=TOOLS, tool_choice="auto", **ask)
    assert offered.choices[0].message.content == plain.choices[0].message.content
    assert "no tool is called" in offered.notices[0]
    for choice in ("required", {"type": "function", "function": {"name": "now"}}):
        with pytest.raises(openai.BadRequestError, match="tool_choice requires a tool"):
            client.chat.completions.create(messages=WELL, tools=TOOLS, tool_choice=choice, **ask)
    chunks = client.chat.completions.create(messages=WELL, stream=True, stream_options={"include_usage": None}, **ask)
    assert all(chunk.choices for chunk in chunks)


MANY = 30_000


@pytest.mark.parametrize(
    ("path", "field", "value"),
    [
        *(("/v1/completions", name, [1] * MANY) for name in ("stop", "hooks", "ablate", "temperature_schedule")),
        *(
            ("/v1/completions", name, [{}] * MANY)
            for name in ("banned_phrases", "sampler_order", "dry_sequence_breakers")
        ),
        ("/v1/chat/completions", "messages", [1] * MANY),
        *(
            (path, "logit_bias", dict.fromkeys(map(str, range(MANY)), "x"))
            for path in ("/v1/completions", "/api/v1/generate")
        ),
        *(("/api/v1/generate", name, [{}] * MANY) for name in ("stop_sequence", "sampler_order", "hooks")),
        *(("/llama/completion", name, [{}] * MANY) for name in ("prompt", "samplers")),
        ("/llama/detokenize", "tokens", ["a"] * MANY),
        ("/split_lm", "top-k", ["a"] * MANY),
        ("/v1/why", "prompt", ["a"] * MANY),
        ("/decode", None, ["a"] * MANY),
        ("/engines/completions", None, dict.fromkeys(map(str, range(MANY)), 1)),
        *(("/playground/api/write", name, ["a"] * MANY) for name in ("written", "forced", "messages")),
        ("/playground/api/compare", "cells", [1] * MANY),
        ("/playground/api/make-link", "picked", ["a"] * MANY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_long_list_of_bad_items_is_refused_at_the_first(tiny_server, path, field, value):
    body = json.dumps({"prompt": "a", "data": "a", "model": "tiny-bpe", field: value} if field else value)
    tiny_server.pool.get("tiny-bpe")
    tracemalloc.start()
    try:
        answer = tiny_server.http.post(path, content=body)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert answer.is_client_error or '"refusal"' in answer.text
    assert peak < 350 * MANY, "a description of each bad item takes more"
