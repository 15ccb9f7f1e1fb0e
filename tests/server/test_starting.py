"""`playground serve` opens its page before it has the model."""

import threading
from concurrent.futures import ThreadPoolExecutor

import gradio
import httpx
import pytest
from playwright.sync_api import expect

from playground.cli import main
from playground.server import launch
from tests.support.browser import BALANCED, PROMPT, Visitor, eventually


@pytest.fixture
def serve(hub, byte_folder, monkeypatch):
    """Starts the command on a model whose weights the Hub holds back. Returns its address and its outcome."""
    hub.publish("someone/model", byte_folder)
    hub.may_send_weights.clear()
    pages, real_launch, is_over = [], launch.launch, threading.Event()
    monkeypatch.setattr(launch, "launch", lambda *given: pages.append(real_launch(*given)) or pages[0])
    monkeypatch.setattr(gradio.Blocks, "block_thread", lambda page: is_over.wait() and page.close(verbose=False))
    monkeypatch.setattr(Visitor, "wait_for_model", lambda _: None)

    def start(*flags):
        outcome = threads.submit(main, ["serve", "--no-browser", "--device", "cpu", *flags])
        eventually(lambda: pages or outcome.done())
        return pages[0].local_url if pages else None, outcome

    with ThreadPoolExecutor(1) as threads:
        yield start
        hub.may_send_weights.set()
        is_over.set()


def test_the_page_shows_progress_and_an_early_generate_waits_and_writes(serve, hub, visit, byte_model):
    url, _ = serve("--model", "someone/model", "--preset", "Balanced", "--seed", "1", "--max-new-tokens", "9")
    visitor = visit(url)
    expect(visitor.page.locator("#picker .facts")).to_contain_text("Downloading someone/model")
    assert httpx.get(f"{url}health", trust_env=False).status_code == 503
    visitor.click("Generate")
    expect(visitor.status).to_contain_text("Downloading someone/model")
    hub.may_send_weights.set()
    expect(visitor.status).to_contain_text("stopped")
    assert visitor.text() == PROMPT + byte_model.generate(PROMPT, seed=1, max_new_tokens=9, **BALANCED).text


def test_a_late_failure_reaches_the_page_and_ends_the_command(serve, hub, capsys):
    hub.served_instead["model.safetensors"] = bytes(len(hub.repositories["someone/model", "main"]["model.safetensors"]))
    url, outcome = serve("--model", "someone/model")
    with httpx.stream("POST", f"{url}playground/api/model", json={"model": "someone/model"}, trust_env=False) as stream:
        lines = stream.iter_lines()
        next(line for line in lines if "Downloading" in line)
        hub.may_send_weights.set()
        assert any("is damaged" in line for line in lines)
    assert outcome.exception(20).code == 1
    assert "is damaged" in capsys.readouterr().err.splitlines()[-1]


def test_a_wrong_name_is_refused_before_a_page_opens(serve, capsys):
    url, outcome = serve("--model", "someone/else")
    assert (url, outcome.exception().code) == (None, 1)
    assert "was not found on the Hub" in capsys.readouterr().err
