import shutil

import gradio_client
import openai
import pytest
from playwright.sync_api import expect

from playground.server.page import HANDLERS
from tests.support.browser import log_in, running
from tests.support.process import DIALECTS


@pytest.fixture(scope="module")
def public(byte_folder, tmp_path_factory):
    broken = shutil.copytree(byte_folder, tmp_path_factory.mktemp("private place") / "broken")
    (broken / "model.safetensors").write_bytes(b"")
    with running(byte_folder, broken, private=False) as server:
        yield server


def test_no_handler_takes_a_path_or_starts_a_download(public, hub, bpe_folder, tmp_path):
    hub.publish("someone/tiny", bpe_folder)
    hook = tmp_path / "hook.py"
    hook.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef edit_text(text): return text")
    client = gradio_client.Client(public.url, verbose=False, analytics_enabled=False)
    for name in ("someone/tiny", str(bpe_folder), "tiny-bytes@step1"):
        for route in HANDLERS:
            body = {"model": name, "large_download": True, "prompt": "a", "cells": [{"model": name}]}
            answer = public.http.post(f"/playground/api/{route}", json=body).text
            assert route in ("code", "samplers", "lessons") or '"refusal"' in answer, route  # those load no model
        assert public.http.post("/v1/completions", json={"model": name}).status_code == 404
        with pytest.raises(gradio_client.exceptions.AppError, match="does not offer"):
            client.predict("a", name, api_name="/generate")
    client.close()
    for addon in ({"hooks": [str(hook)]}, {"soft_prompt": str(hook)}):
        assert "has no" in public.http.post("/playground/api/write", json={"model": "tiny-bytes", "knobs": addon}).text
        for path in ("/v1/completions", "/api/v1/generate"):
            assert "has no" in public.http.post(path, json={"prompt": "a"} | addon).text
    assert (hub.downloads, list(public.pool.loaded()), (tmp_path / "ran").exists()) == ([], ["tiny-bytes"], False)


def test_no_file_can_be_read_stored_or_relayed(public, hub, byte_folder):
    hub.publish("someone/tiny", byte_folder)
    url = f"{hub.url}/someone/tiny/resolve/main/config.json"
    for target in (url, byte_folder / "config.json", "app.py"):
        for route in ("/gradio_api/file=", "/gradio_api/file/", "/gradio_api/proxy="):
            assert public.http.get(f"{route}{target}").status_code == 404
    for folder in ("/playground/static", "/static", "/assets"):
        assert public.http.get(f"{folder}/%2e%2e/view.py").status_code in (403, 404)
    assert public.http.post("/gradio_api/upload", files={"files": ("a.txt", b"a")}).status_code == 404
    assert hub.downloads == []


def test_the_operators_paths_stay_private(public, byte_folder, caplog):
    refusal = public.http.post("/v1/completions", json={"model": "broken"}).json()["error"]["message"]
    assert refusal.startswith("broken/model.safetensors is truncated")
    assert "private place" in caplog.text
    shown = [public.http.get(path).text for path in ("/", "/config", "/v1/models", "/health", "/openapi.json")]
    shown.append(public.http.post("/playground/api/code", json={"model": "tiny-bytes"}).text)
    assert not any(str(byte_folder.parent) in text for text in shown)


def test_a_login_guards_the_page_and_every_route(byte_folder, browser):
    with running(byte_folder, login="teacher:open sesame") as server:
        http, login = server.http, ("teacher", "open sesame")
        form = {"username": login[0], "password": login[1]}
        cookies = http.post("/login", data=form).headers.get_list("set-cookie")
        assert [("Secure" in cookie, "Partitioned" in cookie) for cookie in cookies] == [(True, True), (False, False)]
        http.cookies.clear()
        paths = http.get("/openapi.json", auth=login).json()["paths"]
        routes = [(method, path) for path, methods in paths.items() for method in methods if path != "/health"]
        routes += [("get", "/docs"), ("get", "/openapi.json"), ("get", "/config"), ("post", "/playground/api/write")]
        for method, path in (*routes, ("post", "/gradio_api/queue/join"), ("post", "/gradio_api/call/generate")):
            for wrong in (None, ("teacher", "wrong"), ("pupil", "open sesame")):
                assert http.request(method, path, json={"data": []}, auth=wrong).status_code == 401, path
        assert "models" not in http.get("/health").json()
        for path, (body, _) in DIALECTS.items():
            assert http.post(path, json=body, auth=login).status_code == 200
        assert openai.OpenAI(base_url=f"{server.url}v1", api_key="open sesame").models.list().data[0].id == "tiny-bytes"
        log_in(browser, server.url, "teacher", "open sesame")
        assert_logs_in_inside_another_sites_frame(browser, server.url, *login)


def assert_logs_in_inside_another_sites_frame(browser, url, user, password):
    """As on a Space's page. Chromium takes localhost and 127.0.0.1 for two sites, and both for secure."""
    with browser.new_page() as page:
        page.goto(url.replace("127.0.0.1", "localhost"))
        page.set_content(f'<iframe src="{url}" width="1300" height="900"></iframe>')
        frame = page.frame_locator("iframe")
        frame.get_by_label("username").fill(user)
        frame.get_by_label("password").fill(password)
        frame.get_by_role("button", name="Login").click()
        expect(frame.locator("#write .candidate").first).to_be_visible()
