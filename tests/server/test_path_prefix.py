"""Behind a reverse proxy that serves the page under a path, as JupyterHub does."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import BALANCED, PROMPT, running
from tests.support.process import assert_every_dialect_writes
from tests.support.proxy import reverse_proxy


@pytest.mark.parametrize(
    ("prefix", "strips_prefix", "as_url"),
    [("/user/ada/proxy/7860", True, False), ("/playground", False, False), ("/playground", True, True)],
)
def test_the_page_its_streams_its_links_and_the_api_work(visit, tales, monkeypatch, prefix, strips_prefix, as_url):
    with reverse_proxy(prefix, strips_prefix) as proxy:
        monkeypatch.setenv("GRADIO_ROOT_PATH", proxy.url + prefix if as_url else prefix)
        with running("tales-byte") as server:
            proxy.target = server.url.rstrip("/")
            visitor = visit(proxy.url + prefix + ("/" if strips_prefix else ""))
            visitor.set(seed=1, max_new_tokens=20)
            text = visitor.run()
            assert text == PROMPT + tales.generate(PROMPT, seed=1, max_new_tokens=20, **BALANCED).text
            visitor.click("Copy link")
            link = visitor.page.get_by_label("Link", exact=True).input_value()
            assert link.startswith(f"{proxy.url}{prefix}/#run=")
            visitor.page.goto("about:blank")
            with visitor.page.expect_request("**/api/write"):
                visitor.page.goto(link)
            expect(visitor.status).to_contain_text("stopped")
            assert visitor.text() == text

            with httpx.Client(base_url=f"http://127.0.0.1:{proxy.server_port}{prefix}", trust_env=False) as http:
                assert_every_dialect_writes(http, tales.generate("Once", max_new_tokens=9, temperature=0).text)
                assert f"{prefix}/openapi.json" in http.get("/docs").text
                assert http.post("/gradio_api/upload").status_code == 404
