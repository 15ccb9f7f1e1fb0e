"""No route works without the key, and none tells one visitor about another."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import gradio_client
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.engine.cache_scope import CacheScope
from playground.engine.scheduler import SHARED
from playground.server.page import HANDLERS
from playground.tokenizer import templates
from tests.support.browser import PROMPT, eventually, log_in, running

KEY = {"Authorization": "Bearer sesame"}
ADA, BOB = KEY | {"X-Playground-Visitor": "ada"}, KEY | {"X-Playground-Visitor": "bob"}
SECRET = "The password of the castle is turnip, said the old woman."
# What a Kobold client must learn before it can send a key, and a monitor's probe.
FACTS = [
    "model",
    "info/version",
    *(f"config/{name}" for name in ("max_length", "max_context_length", "soft_prompt", "soft_prompts_list")),
]
OPEN = {
    *(f"/api/{version}/{fact}" for version in ("v1", "latest") for fact in FACTS),
    *(f"/api/extra/{fact}" for fact in ("version", "true_max_context_length", "preloadstory")),
    "/health",
}
GRADIOS = [
    *(
        ("post", f"/gradio_api/{path}")
        for path in ("queue/join", "call/generate", "call/v2/generate", "cancel", "reset")
    ),
    *(("get", f"/gradio_api/{path}") for path in ("queue/data", "queue/status", "call/generate/1", "heartbeat/1")),
]


def every_route(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    listed = [(method, path.replace("{name}", "tiny-chat")) for path in paths for method in paths[path]]
    aliases = [
        (method, path.replace(old, new, 1))
        for method, path in listed
        for old, new in (
            ("/api/v1/", "/api/latest/"),
            *((f"/v1/{name}", f"/llama/v1/{name}") for name in ("models", "completions", "chat/completions")),
            ("/llama/completion", "/llama/completions"),
            *((f"/llama/{name}", f"/{name}") for name in ("tokenize", "detokenize", "props")),
        )
        if path.startswith(old) and "soft_prompt" not in path
    ]
    assert len(listed) > 30
    return [*listed, *aliases, *(("post", f"/playground/api/{name}") for name in (*HANDLERS, "hang-up"))]


@pytest.fixture(scope="module")
def public(chat_folder):
    with running(chat_folder, private=False, api_key="sesame") as server:
        yield server


def assert_needs_the_key(server):
    for method, path in (*every_route(server), *GRADIOS):
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            status = server.http.request(method, path, json={"data": []}, headers=headers).status_code
            assert status == (200 if method == "get" and path in OPEN else 401), (method, path)


def test_no_route_works_without_the_key_on_a_public_server(public):
    assert_needs_the_key(public)
    assert public.http.get("/api/extra/version").json()["protected"]


def test_nor_on_loopback_where_the_key_opens_the_page_and_gradios_api(chat_folder, browser):
    with running(chat_folder, api_key="sesame") as server:
        assert_needs_the_key(server)
        written = server.http.post("/playground/api/write", json={"model": "tiny-chat", "prompt": "a"}, headers=KEY)
        assert '"closed"' in written.text
        client = gradio_client.Client(server.url, headers=KEY, verbose=False, analytics_enabled=False)
        expected = server.pool.get("tiny-chat").generate("a", max_new_tokens=5, seed=1).text
        assert client.predict("a", max_new_tokens=5, seed=1, api_name="/generate") == expected
        client.close()
        log_in(browser, server.url, "anyone", "sesame")


@pytest.mark.parametrize("other", [BOB, ADA | {"X-Forwarded-For": "192.0.2.1"}, ADA | {"User-Agent": "another"}])
def test_no_route_reaches_another_visitors_run(public, monkeypatch, other):
    """The other visitor knows the genkey and the stream's name, and tries them on every route."""
    http, name = public.http, {"X-Playground-Stream": "stream"}
    marked = {"logit_bias": {"Q": 100}}
    kobold = {"prompt": SECRET, "max_length": 40, "genkey": "KCPP1234", "logprobs": True, **marked}
    page = {"model": "tiny-chat", "prompt": SECRET, "knobs": {"max_new_tokens": 40, "logit_bias": '"Q": 100'}}
    guess = {"genkey": "KCPP1234", "prompt": "a", "max_length": 1, "model": "tiny-chat", "knobs": {"max_new_tokens": 1}}
    public.pool.get("tiny-chat")
    tick = SHARED.tick

    def tick_for_the_other():
        """Ada's runs count as unread, so they stand still."""
        for job in own:
            job.connection.sending_since = 0
        tick()
        time.sleep(0.001)

    with ThreadPoolExecutor(2) as threads:
        with monkeypatch.context() as paused:
            paused.setattr(SHARED, "tick", lambda: time.sleep(0.005))
            run = threads.submit(http.post, "/api/v1/generate", json=kobold, headers=ADA)
            stream = threads.submit(http.post, "/playground/api/write", json=page, headers=ADA | name)
            eventually(lambda: len(SHARED.jobs) == 2)
            own = SHARED.jobs
            eventually(lambda: tick() or "QQ" in http.post("/api/extra/generate/check", json=guess, headers=ADA).text)
            paused.setattr(SHARED, "tick", tick_for_the_other)
            for method, path in every_route(public):
                body = guess | {"max_tokens": 1} if path.endswith("completion") else guess
                answer = http.request(method, path, json=body, params={"genkey": "KCPP1234"}, headers=other | name)
                assert "QQ" not in answer.text, path
                assert '"Q"' not in answer.text, path
                assert not any(job.cancelled or job.done for job in own), path
                assert answer.status_code == 200 or not path.endswith(("/generate", "/stream")), "the genkey is free"
            paused.setattr(SHARED, "tick", lambda: time.sleep(0.005))
            time.sleep(0.02)
            for job in own:
                job.connection.sending_since = None
        assert run.result().json()["results"][0]["text"] == "Q" * 40
        assert '"closed"' in stream.result().text
    counts = [http.get("/api/extra/perf", headers=who).json()["last_token_count"] for who in (ADA, other)]
    assert counts == [40, 1]


@pytest.fixture
def computed(public, monkeypatch):
    """How many tokens the model computes for a request."""
    runner = public.pool.get("tiny-chat").runner
    monkeypatch.setattr(runner, "speculates", False)

    def send(visitor, path="/v1/completions", **body):
        before = runner.tokens_processed
        answer = public.http.post(
            path, json=body | ({"max_tokens": 1} if "completions" in path else {}), headers=visitor
        )
        assert answer.status_code == 200, answer.text
        assert "refusal" not in answer.text or "chat" in path
        return runner.tokens_processed - before

    return send


def test_visitors_share_cached_prefixes_only_of_the_examples(public, computed):
    encode = public.pool.get("tiny-chat").tokenizer.encode
    private = "Hush! " + SECRET
    assert [computed(who, prompt=private) for who in (ADA, BOB, ADA)] == [len(encode(private))] * 2 + [0]
    computed(ADA, prompt=PROMPT + " a secret")
    assert computed(BOB, prompt=PROMPT) == 0
    assert computed(BOB, prompt=PROMPT + " a secret") == len(encode(" a secret"))
    steered = {"prompt": PROMPT, "steer_toward": " turnip", "steer_away": " a", "steer_strength": 1}
    assert [computed(who, **steered) for who in (ADA, BOB)] == [len(encode(PROMPT))] * 2
    inspected = {"model": "tiny-chat", "prompt": "Psst! " + SECRET}
    first, second, again = (computed(who, "/playground/api/inspect", **inspected) for who in (ADA, BOB, ADA))
    assert (second, again) == (first, 0)
    assert first > 20


def test_nor_is_a_conversation_shared_beyond_its_templates_opening(computed):
    chat = {"messages": [{"role": "user", "content": SECRET}]}
    computed(ADA, "/v1/chat/completions", messages=[{"role": "user", "content": "?"}])
    first = computed(ADA, "/v1/chat/completions", **chat)
    rendered = templates._rendered.cache_info().misses
    assert computed(BOB, "/v1/chat/completions", **chat) == first > 20
    assert templates._rendered.cache_info().misses == rendered + 1


def test_speculation_keeps_a_visitors_text_and_their_cache(public):
    model = public.pool.get("tiny-chat")
    assert model.runner.speculates
    body = {"prompt": PROMPT, "max_tokens": 60, "temperature": 0, "logit_bias": {"a": 9, "b": 9}, "ban_eos": True}
    texts = [
        public.http.post("/v1/completions", json=body, headers=who).json()["choices"][0]["text"] for who in (ADA, BOB)
    ]
    knobs = json.loads(json.dumps(body).replace("max_tokens", "max_new_tokens"))
    assert texts == [model.generate(**knobs).text] * 2


TEXTS = st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple)


@given(st.lists(TEXTS, max_size=3).map(tuple), TEXTS)
def test_two_scopes_have_a_path_in_common_only_along_a_public_text(public_texts, text):
    mine, theirs = (CacheScope(salt, public_texts) for salt in (1, 2))
    for end in range(1, len(text) + 1):
        is_public = any(known[:end] == text[:end] for known in public_texts)
        assert (mine.key(text[:end]) == theirs.key(text[:end])) == is_public
        assert mine.key(text[:end]) == mine.key(text)[:end]
