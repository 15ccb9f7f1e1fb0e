"""Share links, with the tunnel replaced by a reverse proxy on loopback."""

from pathlib import Path

import gradio
import httpx
import pytest
from playwright.sync_api import expect

from playground.cli import main
from playground.engine.scheduler import SHARED
from playground.server.api import service
from tests.support.browser import BALANCED, PROMPT, eventually, running
from tests.support.proxy import reverse_proxy

FRONTEND = Path(gradio.__file__).parent / "templates" / "frontend"


@pytest.fixture
def tunnel(monkeypatch):
    def connect(local_port, **_):
        proxy.target = f"http://127.0.0.1:{local_port}"
        return proxy.url

    monkeypatch.setattr(gradio.networking, "setup_tunnel", connect)
    with reverse_proxy() as proxy:
        yield proxy


def with_local_scripts(context):
    """Behind a share link, Gradio's page takes its scripts from Gradio's storage. The package has the same files."""

    def answer(route):
        file = FRONTEND / httpx.URL(route.request.url).path.removeprefix(f"/{gradio.__version__}").lstrip("/")
        route.fulfill(path=file, headers={"Access-Control-Allow-Origin": "*"}) if file.is_file() else route.abort()

    context.route(lambda url: ".localhost:" not in url, answer)


def test_streams_stops_and_links_work_through_the_tunnel(tunnel, visit, tales):
    with running("tales-byte", private=False, share=True):
        visitor = visit(tunnel.url, prepare=with_local_scripts)
        visitor.set(seed=1, max_new_tokens=30_000, ban_eos=True)
        visitor.click("Generate")
        expect(visitor.tokens().nth(20)).to_be_attached()
        assert SHARED.jobs, "tokens arrive while the run goes on"
        visitor.click("Stop")
        eventually(lambda: not SHARED.jobs)
        visitor.set(max_new_tokens=30)
        text = visitor.run()
        assert text == PROMPT + tales.generate(PROMPT, seed=1, max_new_tokens=30, ban_eos=True, **BALANCED).text
        visitor.click("Copy link")
        link = visitor.page.get_by_label("Link", exact=True).input_value()
        assert link.startswith(f"{tunnel.url}/#run=")
        friend = visit(link, prepare=with_local_scripts)
        expect(friend.status).to_contain_text("stopped")
        assert friend.text() == text


def announcement(monkeypatch, capsys, *flags):
    answers = []

    def look_and_stop(page):
        answers.append(httpx.get(f"{page.local_url}health", trust_env=False).status_code)
        page.close(verbose=False)

    monkeypatch.setattr(gradio.Blocks, "block_thread", look_and_stop)
    for setting in ("signal.signal", "gc.freeze"):  # they would outlast the test
        monkeypatch.setattr(setting, lambda *_: None)
    main(["serve", "--model", "tales-byte", "--share", *flags])
    assert answers == [200]
    return "".join(capsys.readouterr())


def test_the_link_is_printed_with_what_visitors_can_do(tunnel, monkeypatch, capsys):
    assert f"{tunnel.server_port}\nAnyone who has the address can run tales-byte" in announcement(monkeypatch, capsys)
    assert "Whoever has the password" in announcement(monkeypatch, capsys, "--auth", "a:b")


def test_a_failed_tunnel_leaves_the_local_page(monkeypatch, capsys):
    def fail(**_):
        raise RuntimeError

    monkeypatch.setattr(gradio.networking, "setup_tunnel", fail)
    said = announcement(monkeypatch, capsys)
    assert "No public link could be made" in said
    assert "Anyone" not in said


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"stream": True}),
        ("/api/extra/generate/stream", {"prompt": "a"}),
        ("/engines/completions?stream=true", {}),
        ("/playground/api/write", {"model": "tales-byte"}),
    ],
)
def test_a_stream_is_kept_alive_while_no_token_comes(tales_server, tales, monkeypatch, path, body):
    monkeypatch.setattr(service, "_KEEP_ALIVE_SECONDS", 0.05)
    with SHARED._lock, tales_server.http.stream("POST", path, json=body, timeout=5) as response:
        lines = filter(None, response.iter_lines())
        assert len([next(lines) for _ in range(6)]) == 6
    eventually(lambda: not SHARED.jobs)
