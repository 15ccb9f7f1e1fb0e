"""Custom samplers on the command line, over the API and on the page."""

import runpy

import gradio_client
import httpx
import pytest
from playwright.sync_api import expect

import playground
from playground.cli import main
from playground.sampling.custom.files import SAMPLER_FILES
from playground.sampling.settings import Settings
from tests.support.browser import PROMPT, printed_by, running
from tests.support.samplers import EXAMPLES, forcing

pytestmark = pytest.mark.usefixtures("own_samplers")
PLAIN = {"seed": 1, "max_new_tokens": 30, "temperature": 1.3}
PAIRS = [("min_p", 0.2), ("top_p", 0.7)]


def test_flags_and_fields_give_the_built_in_texts(tales, tales_server, monkeypatch, capsys):
    monkeypatch.setattr(playground, "load", lambda *_, **__: tales)
    for ours, value in PAIRS:
        text = tales.generate(PROMPT, **PLAIN, **{ours: value}).text
        assert text != tales.generate(PROMPT, **PLAIN).text
        flags = f"--my-{ours.replace('_', '-')} {value} --seed 1 --max-new-tokens 30 --temperature 1.3"
        main(["generate", "--prompt", PROMPT, *flags.split(), "--sampler", str(EXAMPLES)])
        assert capsys.readouterr().out == f"{text}\n"
        answer = tales_server.http.post("/v1/completions", json={"prompt": PROMPT, f"my_{ours}": value} | PLAIN)
        assert answer.json()["choices"][0]["text"] == text


def test_a_knob_that_would_be_an_existing_flag_is_refused(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(forcing("x").replace("only", "no_browser"))
    with pytest.raises(SystemExit):
        main(["serve", "--sampler", str(tmp_path / "mine.py")])
    assert "would be --no-browser" in capsys.readouterr().err


def test_a_space_carries_the_file(tmp_path):
    main(["space", "--out", str(tmp_path / "space"), "--sampler", str(EXAMPLES), "--jitter", "0.5"])
    copy = tmp_path / "space" / "samplers" / "samplers.py"
    assert runpy.run_path(tmp_path / "space" / "app.py")["ARGUMENTS"] == ["--sampler", str(copy), "--jitter", "0.5"]
    assert copy.read_bytes() == EXAMPLES.read_bytes()


def test_sliders_links_code_and_presets(visit, tales_server, tales, monkeypatch):
    playground.load_samplers(EXAMPLES)  # after the server has started
    visitor = visit(tales_server.url)
    visitor.set(top_p=1, **PLAIN)
    for ours, value in PAIRS:
        visitor.prompt.fill(PROMPT)
        visitor.set(my_min_p=0, my_top_p=1)
        visitor.page.locator(f"#knob-my_{ours} input[type=range]").fill(str(value))
        text = PROMPT + tales.generate(PROMPT, **PLAIN, **{ours: value}).text
        assert visitor.run() == text
    visitor.select(3)
    expect(visitor.page.locator("#write .why")).to_contain_text("My top p")
    link, code = visitor.link(), visitor.code()
    visitor.unfold("Presets")
    visitor.page.get_by_label("Preset name").fill("Own")
    visitor.click("Save")
    expect(visitor.page.locator("#knobs")).to_contain_text("Saved as Own")

    SAMPLER_FILES.forget()
    visitor.reload()
    expect(visitor.page.locator("#knobs")).to_contain_text("no such sampler: my_top_p")
    assert visitor.text() == text
    visitor.preset.select_option(label="Greedy")
    expect(visitor.page.locator("#knobs")).not_to_contain_text("no such sampler")
    visitor.preset.select_option(label="Own")
    expect(visitor.page.locator("#knobs")).to_contain_text("no such sampler: my_top_p")
    expect(visit(link).page.locator("#write")).to_contain_text("the sampler 'my_top_p', which this server lacks")
    monkeypatch.chdir(EXAMPLES.parent)
    assert printed_by(*code, tales_server.pool) == [text, text]


def test_a_running_server_follows_its_file(visit, tmp_path):
    (file := tmp_path / "mine.py").write_text(forcing("x"))
    playground.load_samplers(file)
    with running("tales-byte", initial=Settings(only=1)) as server:

        def text():
            body = {"prompt": "A", "only": 1, "max_tokens": 3}
            return server.http.post("/v1/completions", json=body).json()["choices"][0]["text"]

        def fields():
            return server.http.get("/openapi.json").json()["components"]["schemas"]["CompletionRequest"]["properties"]

        visitor = visit(server.url)
        news = visitor.page.locator(".sampler-news")
        assert (text(), fields()["only"]["maximum"]) == ("xxx", 1)
        file.write_text(forcing("y") + "\n")
        assert text() == "yyy"
        expect(news).to_contain_text("New code")
        file.write_text(forcing("z") + "def (")
        expect(news).to_contain_text("line 7 of mine.py (SyntaxError")
        assert (text(), str(tmp_path) in news.text_content()) == ("yyy", False)

        file.write_text(forcing("z", "high=5").replace("only", "other"))  # so the operator's own flag is gone
        with visitor.page.expect_navigation():
            visitor.click("Show them")
        visitor.wait_for_model()
        assert (fields()["other"]["maximum"], "only" in fields()) == (5, False)
        visitor.prompt.fill("A")
        visitor.set(other=4, max_new_tokens=3)
        assert (visitor.run(), news.text_content()) == ("Azzz", "")
        client = gradio_client.Client(server.url, verbose=False, analytics_enabled=False)
        assert client.predict("A", max_new_tokens=2, knobs={"other": 1}, api_name="/generate") == "zz"
        client.close()


def test_launch_takes_a_file_and_its_knobs(tales):
    with playground.launch(tales, samplers=EXAMPLES, preset="Balanced", jitter=0.5, inline=False) as page:
        controls = [each["props"] for each in httpx.get(f"{page.url}config", trust_env=False).json()["components"]]
    assert [each["value"] for each in controls if each.get("elem_id") == "knob-jitter"] == [0.5]
