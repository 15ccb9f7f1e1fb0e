"""`playground.launch`. tests/test_examples.py has it in a real kernel."""

import signal
import sys
from itertools import islice
from types import SimpleNamespace

import gradio
import httpx
import pytest

import playground
from playground import PlaygroundError, PlaygroundWarning
from playground.server import pool
from tests.support.browser import BALANCED, PROMPT, eventually
from tests.support.proxy import reverse_proxy

ASK = {"prompt": PROMPT, "temperature": 0, "max_tokens": 9}


@pytest.fixture(scope="module")
def model():
    return playground.load("tales-byte", device="cpu")


def client(page, **headers):
    return httpx.Client(base_url=page.url, trust_env=False, timeout=60, headers=headers)


def test_it_serves_the_model_in_memory_under_its_own_limits_and_closes_its_own_runs(model, monkeypatch, byte_folder):
    monkeypatch.delattr(pool, "load_model")
    handler = signal.getsignal(signal.SIGINT)
    with pytest.warns(PlaygroundWarning, match="without its usual top-p 0.95"):
        page = playground.launch(model, model, api_key="k", limit_samples=2, temperature=0.5, title="Mine")
    with page, client(page, Authorization="Bearer k") as http:
        assert signal.getsignal(signal.SIGINT) is handler
        text = http.post("/v1/completions", json=ASK).json()["choices"][0]["text"]
        assert text == model.generate(PROMPT, temperature=0, max_new_tokens=9).text
        assert [entry["id"] for entry in http.get("/v1/models").json()["data"]] == ["tales-byte", "tales-byte-2"]
        assert http.post("/v1/completions", json=ASK, headers={"Authorization": ""}).status_code == 401
        assert http.post("/v1/completions", json=ASK, headers={"Host": "elsewhere.example"}).status_code == 403
        assert http.get("/config", headers={"X-Forwarded-Prefix": "/proxy/1"}).json()["root"] == f"{page.url}proxy/1"
        assert http.get("/config").json()["title"] == "Mine"
        assert "--limit-samples" in http.post("/v1/completions", json=ASK | {"n": 3}).text
        assert "does not offer" in http.post("/playground/api/model", json={"model": str(byte_folder)}).text
        with pytest.raises(PlaygroundError, match="Cannot listen"):
            playground.launch(model, port=page.port)

        endless = ASK | {"max_tokens": 30_000, "ban_eos": True, "stream": True}
        own = model.generate(n=3, max_new_tokens=30_000, ban_eos=True)
        with own, http.stream("POST", "/v1/completions", json=endless):
            eventually(lambda: model.runs_in_progress == 2)
            page.close()
            eventually(lambda: model.runs_in_progress == 1)
            assert not own.cancelled
        with pytest.raises(httpx.ConnectError):
            http.get("/health")
    assert repr(page).endswith("closed>")


def test_jupyterhubs_proxy_is_recognised(model, monkeypatch, visit):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ada/")
    with playground.launch(model, preset="Balanced", seed=1, max_new_tokens=20) as page:
        assert page.browser_url == f"/user/ada/proxy/{page.port}/"
        with reverse_proxy(page.browser_url.rstrip("/"), strips_prefix=True) as proxy:
            proxy.target = page.url.rstrip("/")
            visitor = visit(proxy.url + page.browser_url)
            with visitor.page.expect_request("**/api/write") as asked:
                text = visitor.run()
    assert text == PROMPT + model.generate(PROMPT, seed=1, max_new_tokens=20, **BALANCED).text
    assert asked.value.headers["accept"] == "text/event-stream", "or Jupyter's proxy would not stream"


def test_a_stream_ends_by_its_name_alone_where_a_proxy_keeps_it_open(tales_server, tales):
    def hang_up(name):
        assert tales_server.http.post("/playground/api/hang-up", headers={"X-Playground-Stream": name}).is_success

    body = {"model": "tales-byte", "prompt": PROMPT, "knobs": {"max_new_tokens": 30_000, "ban_eos": True}}
    with tales_server.http.stream(
        "POST", "/playground/api/write", json=body, headers={"X-Playground-Stream": "a"}
    ) as stream:
        lines = stream.iter_lines()
        next(lines)
        hang_up("b")
        assert len(list(islice(lines, 8))) == 8
        assert tales.runs_in_progress == 1
        hang_up("a")
        assert not any('"closed"' in line for line in lines)
        eventually(lambda: not tales.runs_in_progress)


def test_colab_gets_its_own_frame_and_no_share_link(model, monkeypatch, byte_folder):
    frames = []
    output = SimpleNamespace(serve_kernel_port_as_iframe=lambda port, height: frames.append((port, height)))
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(output=output))
    monkeypatch.setitem(sys.modules, "google.colab.output", output)
    monkeypatch.setattr(gradio.utils, "colab_check", lambda: True)
    monkeypatch.setattr(gradio.networking, "setup_tunnel", lambda **_: pytest.fail("a tunnel was opened"))
    with playground.launch(model, byte_folder, height=500) as page, client(page, Host="7860.colab.example") as http:
        assert frames == [(page.port, 500)]
        assert http.post("/v1/completions", json=ASK | {"model": byte_folder.name}).json()["model"] == byte_folder.name
        assert "does not offer" in http.post("/playground/api/model", json={"model": str(byte_folder)}).text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hook": "a.py"}, "did you mean hooks"),
        ({"precision": "int8"}, "served as it is"),
        ({"port": "80"}, "port must be a whole number"),
        ({"host": 3}, "host must be an address"),
        ({"share": "no"}, "True or False"),
        ({"auth": "ada"}, "USER:PASSWORD"),
        ({"root_path": "proxy"}, "root_path must be a path"),
        ({"top_p": 2}, "top_p must be"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(PlaygroundError, match=message):
        playground.launch(model, **options)
