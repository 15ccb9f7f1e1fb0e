"""At each entry point that takes knobs, each knob acts, is refused or gets a notice.

Where text is written, a knob acts if a run is planned with it; `test_every_knob.py` shows that the text changes.
Elsewhere it must change the result.
"""

import json
import re
import warnings
from contextlib import suppress
from contextvars import copy_context

import gradio as gr
import numpy as np
import pytest

import playground
from playground import PlaygroundError
from playground.cli import main
from playground.engine.plan import Plan
from playground.sampling.settings import KNOBS, Settings
from playground.sampling.text_forms import panel_values, to_flags
from tests.sampling.settings.test_every_knob import CASES, PROMPT

HELLO = [{"role": "user", "content": PROMPT}]
TEXT = f"{PROMPT} [b] abcabcabc acb the king and the wolf, and the king\nand the wood<|endoftext|> a"
WRITING = [
    *("generate", "chat", "study", "playground generate", "playground study", "Gradio", "page write", "page compare"),
    *("/v1/completions", "/v1/chat/completions", "/api/v1/generate", "/api/extra/generate/stream", "/llama/completion"),
    *("/request", "/engines/completions", "/completion", "/token_completion", "/split_lm"),
]
READING = ["score", "next_logits", "why", "playground score", "playground why", "/v1/why", "page why"]


def secrets(knobs):
    """Those that the user must type, as no flag or panel value is made of them."""
    return {name: value for name, value in knobs.items() if name == "watermark_key"}


@pytest.fixture
def entries(entry, chat_server, tales_server, monkeypatch, tmp_path, capsys):
    """By name, a function that sends knobs and returns all that the user then sees."""
    server = tales_server if "score" in entry else chat_server  # to a random model, any text is all in the tail
    model, http = server.pool.get(server.pool.default), server.http
    monkeypatch.setattr(playground, "load", lambda *_, **__: model)
    (tmp_path / "text.txt").write_text(TEXT)

    def posted(path, **body):
        def send(knobs):
            response = http.post(path, json=body | knobs)
            assert response.status_code < 500
            return f"{response.text} {response.headers.get('x-playground-notice')}"

        return send

    def on_the_page(route):
        def send(knobs):
            order = {"model": "tiny-chat", "prompt": PROMPT, "knobs": panel_values(Settings.of(knobs)) | secrets(knobs)}
            return http.post(f"/playground/api/{route}", json=order | {"cells": [order]}).text

        return send

    def command(*words):
        def send(knobs):
            with suppress(SystemExit):
                main(
                    [
                        *words,
                        *to_flags(Settings.of(knobs)),
                        *(f"--watermark-key={key}" for key in secrets(knobs).values()),
                    ]
                )
            return "".join(capsys.readouterr())

        return send

    def query(knobs):
        fields = {
            name: value if name == "stop" or isinstance(value, int | float | str) else json.dumps(value)
            for name, value in knobs.items()
        }
        answer = http.post("/engines/completions", params={"prompt": PROMPT, "max_tokens": 2} | fields).json()
        return json.dumps(answer | {"params": None})

    (gradios,) = (each.fn for each in chat_server._blocks.fns.values() if each.api_name == "generate")
    bodies = {
        **{path: {"prompt": PROMPT} for path in (*WRITING, *READING) if path.startswith("/")},
        **{"/v1/chat/completions": {"messages": HELLO}, "/request": {"text": PROMPT, "max": 2}},
        "/split_lm": {"data": PROMPT, "length": 2},
    }
    return {
        **{path: posted(path, **body) for path, body in bodies.items()},
        **{f"page {route}": on_the_page(route) for route in ("write", "compare", "why")},
        "/engines/completions": query,
        "Gradio": lambda knobs: copy_context().run(list, gradios(PROMPT, knobs=knobs)),  # it marks its caller a guest
        "generate": lambda knobs: model.generate(PROMPT, **knobs).text,
        "chat": lambda knobs: model.chat(HELLO, **knobs).text,
        "study": lambda knobs: model.study([PROMPT], {"one": {}}, **knobs),
        "score": lambda knobs: vars(model.score(TEXT, **knobs)),
        "next_logits": lambda knobs: model.next_logits(PROMPT, **knobs).tolist(),
        "why": lambda knobs: model.why(PROMPT, **knobs).contributions,
        "playground generate": command("generate", "--prompt", PROMPT),
        "playground study": command("study", str(tmp_path / "text.txt"), "--setting", "one={}"),
        "playground score": command("score", "--tokens", str(tmp_path / "text.txt")),
        "playground why": command("why", "--prompt", PROMPT),
    }


def outcome(send, knobs):
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        try:
            result = send(knobs)
        except (PlaygroundError, gr.Error) as error:
            result = error
    return " ".join([str(result), *(str(notice.message) for notice in notices)])


def names(knob, said):
    return re.search(rf"\b({knob}|{re.escape(KNOBS[knob].title)})\b", said)


@pytest.mark.parametrize("entry", WRITING)
def test_where_text_is_written(entries, entry, monkeypatch):
    plan, ignored = Plan.__init__, []
    for knob, (value, scene) in CASES.items():
        knobs = {knob: value} | (scene if knob == "power" else {})  # alone it is refused before it is sent
        # llama.cpp's ignore_eos is a ban, and a study derives each prompt's seed from the given one.
        meant = "ban_eos" if (entry, knob) == ("/llama/completion", "ignore_eos") else knob
        wanted = value * 10**6 if "study" in entry and knob == "seed" else getattr(Settings.of(knobs), knob)

        def watched(self, request, *rest, meant=meant, wanted=wanted):
            planned = getattr(request.settings, meant)
            if (planned[: len(wanted)] if meant == "stop" else planned) == wanted:  # a chat adds its end of turn
                raise PlaygroundError("IT ACTS")
            plan(self, request, *rest)

        monkeypatch.setattr(Plan, "__init__", watched)
        said = outcome(entries[entry], knobs)
        if "IT ACTS" not in said and not names(knob, said):
            ignored.append((knob, said[:200]))
    assert ignored == []


@pytest.mark.parametrize("entry", READING)
def test_where_nothing_is_drawn(entries, entry):
    ignored = []
    for knob, (value, scene) in CASES.items():
        said = outcome(entries[entry], scene | {knob: value})
        if not names(knob, said) and said == outcome(entries[entry], scene):
            ignored.append(knob)
    assert ignored == []


def test_explain(chat_model):
    logits, encode = np.random.default_rng(1).normal(size=(2, 384)) * 2, chat_model.tokenizer.encode
    history = [*encode("ab"), *(token for letter in "abcabcabcabca" for token in encode(letter))]
    given = {"prompt_length": 2, "negative_logits": logits[1], "tokenizer": chat_model.tokenizer}

    def send(knobs):
        return playground.explain(logits[0], history, **given, **knobs).probs.tolist()

    ignored = []
    for knob in KNOBS:
        value, scene = CASES[knob]
        said = outcome(send, scene | {knob: value})
        if not names(knob, said) and said == outcome(send, scene):
            ignored.append(knob)
    assert ignored == []
