"""Reports: saved from Python and from each tab, and opened from a file with the network blocked."""

import gc
import json
import math
import pickle
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

import playground
from playground.cli import main
from tests.ui.test_access import STORY, assert_usable

HOSTILE = '</script><!--<script>alert(1)</script> "><img src=x onerror=alert(2)> $SCRIPT &amp; ☃'
SAMPLE = Path(__file__).parents[1] / "data/report-v1.html"


@pytest.fixture
def visitor(shared_visitor):
    return shared_visitor


def data_of(file):
    return json.loads(re.search(r'id="lm-playground-report">([^<]*)<', file.read_text(encoding="utf-8"))[1])


@contextmanager
def opened(browser, file, **options):
    """The file in a browser without a network. It must ask for nothing, and break no rule of its policy."""
    with browser.new_context(offline=True, **{"viewport": {"width": 1360, "height": 950}} | options) as context:
        page, problems = context.new_page(), []
        page.set_default_timeout(20_000)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.goto(file.as_uri())
        assert not problems
        yield page
        assert not problems


def saved_by(visitor, folder):
    file = folder / "saved.html"
    file.write_bytes(visitor.download("Save as HTML"))
    return file


def imported(visitor, file):
    visitor.click("Library")
    visitor.upload(".library", file.name, file.read_bytes())
    said = visitor.page.locator(".library .messages p")
    expect(said).to_be_visible()
    return said.text_content()


def open_imported(visitor, file):
    assert imported(visitor, file) == "Imported 1 item."
    visitor.page.locator(f'[data-item="report-{data_of(file)["id"]}-0"] .name').click()


def percent(probability):
    value = 100 * probability
    if not 0.01 <= value <= 99.9:
        return "100%" if value > 99.9999 else ">99.9%" if value > 99.9 else "<0.01%"
    return f"{value:.{2 if value < 1 else 1 if value < 10 or value > 99 else 0}f}%"


def test_a_run_shows_pythons_figures_and_its_text_stays_text(browser, tales, tmp_path):
    run = tales.generate(HOSTILE, max_new_tokens=100, ban_eos=True, top_p=0.9, temperature=0.8, seed=1)
    run.save_html(file := tmp_path / "run.html", title=HOSTILE, inside=[3])
    why, rows = tales.why([*tales.tokenizer.encode(HOSTILE), *run.samples[0].token_ids[:3]]), run.to_frame()
    assert file.stat().st_size < 5e6
    with opened(browser, file) as page:
        expect(page.locator("h1")).to_have_text(HOSTILE)
        assert page.locator(".card.text").text_content() == HOSTILE + run.text
        assert (page.title(), page.locator("img").count(), page.locator("script").count()) == (HOSTILE, 0, 2)
        if rows.token_id[3] != why.token_id:
            why = tales.why(why.token_ids, int(rows.token_id[3]))
        expect(page.locator(".gap b")).to_have_text(f"{abs(why.logit_difference):.2f}")
        expect(page.locator(".why .notice")).to_have_count(0)
        page.locator(".grid button").first.click()
        expect(page.locator(".pointer").first).to_contain_text(f"{abs(why.contributions['head 0.0']):.2f}")
        assert_usable(page)
        offered = " ".join(page.locator("button:visible").all_text_contents())
        assert not re.search("Use|Switch|Total|What if|Weddings|Compare", offered)
        for place in (0, 57, 99):
            page.locator(".card.text .token").nth(place).click()
            figures = [percent(math.exp(rows.logprob[place])), percent(rows.final_probability[place])]
            expect(page.locator(".candidate.chosen .number")).to_have_text(figures)
            expect(page.locator(".why h2")).to_contain_text(f"entropy {rows.entropy[place] / math.log(2):.1f} bits")
            expect(page.locator(".distribution .cut[data-stage=top_p]")).to_be_visible()
        expect(page.get_by_role("button", name="Inside the model")).to_have_count(0)


def test_every_other_result_is_drawn_by_the_pages_views(browser, tales, tmp_path):
    pair = ("The king said to the k", "The king said to the q", "i", "u")
    score, effects = tales.score("The king", prompt="Once.", top_k=2), tales.patch(*pair)
    circuit, why = tales.circuit(*pair, edges=12), tales.why(HOSTILE, "<", '"')
    study = tales.study(["Once", HOSTILE], {HOSTILE: {"top_k": 3}}, seeds=[1], max_new_tokens=8)
    trace = next(tales.generate("Once", max_new_tokens=1, top_k=3)).trace
    forks = tales.forks("The k", "ing said", "said", n=2, max_new_tokens=10, seed=1)
    assert effects.by_position is not None
    for result, words in (
        (score, f"Perplexity{score.perplexity:.2f}"),
        (why, f"by {abs(why.logit_difference):.2f} logits"),
        (effects, f"{abs(effects.clean):.2f} to"),
        (circuit, f"faithfulness {circuit.faithfulness:.2f}"),
        (study, HOSTILE + study.shown_rows()[1][1]),
        (forks, forks.finding),
        (trace, "Top-k3 tokens"),
    ):
        result.save_html(file := tmp_path / f"{type(result).__name__}.html")
        with opened(browser, file, color_scheme="dark", viewport={"width": 390, "height": 800}) as page:
            expect(page.locator(".report")).to_contain_text(words)
            if result is score:
                page.locator(".token-text .token").first.click()
                expect(page.locator(".chosen .number").first).to_have_text(percent(math.exp(score.logprobs[0])))
            assert_usable(page)


def test_bad_arguments_are_refused_and_a_result_does_not_keep_its_model(byte_folder, tmp_path):
    model = playground.load(byte_folder)
    run, score = model.generate("Once", max_new_tokens=3, ban_eos=True), model.score("Once")
    for result, name, inside, cause in (
        (run, "run.json", (), "must end in .html"),
        (run, "run.html", [3], "there are 3 tokens"),
        (run, "run.html", True, "must list positions"),
        (model.why("Once"), "why.html", [0], "for a run or a score"),
    ):
        with pytest.raises(playground.PlaygroundError, match=cause):
            result.save_html(tmp_path / name, inside=inside)
    assert not list(tmp_path.iterdir())
    del model, result
    gc.collect()
    with pytest.raises(playground.PlaygroundError, match="no longer loaded"):
        score.save_html(tmp_path / "score.html", inside=[1])
    for result in (pickle.loads(pickle.dumps(score)), run):
        result.save_html(file := tmp_path / "result.html")
        assert str(byte_folder.parent) not in file.read_text(encoding="utf-8")
    assert data_of(file)["sections"][0]["answers"]["2:2"][0]["messages"][0]["candidates"]


def test_write_saves_what_is_on_screen_and_the_library_takes_it_back(browser, visitor, tmp_path):
    live = visitor.page
    expect(live.get_by_role("button", name="Save as HTML")).to_have_count(0)
    visitor.prompt.fill("A deleted remark. The king said to the k")
    visitor.run()
    visitor.type("", at=(0, 18))
    visitor.type(HOSTILE)
    text = visitor.run("Continue")
    visitor.select(31)
    visitor.click("Inside the model")
    visitor.click("Total")
    copy = live.get_by_label("Change a word in this copy").first
    expect(copy).to_have_value(re.compile("☃"))
    copy.fill(copy.input_value().replace("amp; ☃", "amp; abc"))
    visitor.click("Compare the two")
    expect(live.locator("#write .what-if .finding").first).to_contain_text("The change takes")
    expect(live.locator("#write .working:visible")).to_have_count(0)
    seen = [live.locator(f"#write {part}").first.text_content() for part in (".gap b", ".what-if .finding")]
    file = saved_by(visitor, tmp_path)
    visitor.click("Candidates")
    assert "deleted" not in file.read_text(encoding="utf-8").partition('id="lm-playground-report"')[2].partition("<")[0]
    with opened(browser, file) as page:
        assert page.locator(".card.text").text_content() == text
        expect(page.locator(".gap b")).to_have_text(seen[0])
        expect(page.locator(".what-if .finding").first).to_have_text(seen[1])
        page.get_by_role("button", name="Total").click()
        expect(page.locator(".verdict")).to_contain_text("Total effects do not add up")
        page.locator(".card.text .token").first.click()
        expect(page.locator(".distribution svg")).to_be_visible()
    open_imported(visitor, file)
    expect(visitor.prompt).to_have_value(text)
    expect(visitor.tokens()).to_have_count(60)
    assert "needed no import" in imported(visitor, file)
    visitor.click("Close")


def test_compare_score_and_story_are_saved_and_imported(browser, visitor, tmp_path):
    visitor.set(max_new_tokens=5)
    visitor.tab("Compare")
    visitor.run("Compare", "#compare")
    cells = visitor.page.locator("#compare .sample .token-text").all_text_contents()
    with opened(browser, file := saved_by(visitor, tmp_path)) as page:
        assert page.locator(".sample .token-text").all_text_contents() == cells
        page.get_by_label("Cell", exact=True).press("ArrowRight")
        expect(page.locator(".card.text")).to_have_text(f"Once upon a time,{cells[1]}")
        expect(page.locator(".candidate.chosen")).to_be_visible()
        assert_usable(page)
    open_imported(visitor, file)

    visitor.tab("Score")
    visitor.page.locator("#score-text textarea").fill("The king")
    visitor.run("Score", "#score")
    figures = visitor.page.locator("#score .figures").text_content()
    with opened(browser, file := saved_by(visitor, tmp_path)) as page:
        expect(page.locator(".figures")).to_have_text(figures)
        page.locator(".token-text .token").last.click()
        expect(page.locator(".candidate.chosen code")).to_have_text("g")
    open_imported(visitor, file)

    visitor.tab("Story")
    visitor.upload("#story", "tale.json", STORY)
    expect(visitor.story).not_to_have_value("")
    text = visitor.run("Generate", "#story")
    with opened(browser, file := saved_by(visitor, tmp_path)) as page:
        assert page.locator(".card.text").text_content() == text
        expect(page.locator(".candidate.chosen")).to_be_visible()
    visitor.click("New")
    open_imported(visitor, file)
    expect(visitor.story).to_have_value(text)


def test_a_chat_keeps_its_turns(browser, visit, chat_server, tmp_path):
    visitor = visit(chat_server.url)
    visitor.set(seed=1, max_new_tokens=4, ban_eos=True)
    visitor.tab("Chat")
    for message in ("Hello", HOSTILE):
        visitor.page.get_by_label("Message", exact=True).fill(message)
        visitor.run("Send", "#chat")
    with opened(browser, file := saved_by(visitor, tmp_path)) as page:
        expect(page.locator(".said-by")).to_have_text(["User", "Model", "User", "Model"])
        expect(page.locator(".card.text")).to_contain_text(HOSTILE)
        page.locator(".card.text .token:not(:empty)").first.click()
        expect(page.locator(".candidate.chosen")).to_be_visible()
    open_imported(visitor, file)
    expect(visitor.page.locator("#chat .turn")).to_have_count(3)


def test_a_file_of_version_1_is_imported_and_none_of_it_runs(visitor, tmp_path):
    file = tmp_path / "old.html"
    file.write_text(SAMPLE.read_text(encoding="utf-8") + "<script>ran = 1</script><img src=x onerror='ran = 1'>")
    open_imported(visitor, file)
    expect(visitor.tokens()).to_have_count(3)
    assert visitor.page.evaluate("window.ran") is None


@pytest.mark.parametrize("colour", ["#111", "#eee"])
def test_a_notebook_shows_the_views_in_its_theme_or_else_the_plain_drawing(browser, tales, tmp_path, colour):
    run = tales.generate(HOSTILE, max_new_tokens=100, ban_eos=True, top_k=5, seed=1)
    output, file = run._repr_mimebundle_()["text/html"], tmp_path / "notebook.html"
    assert len(output) < 200_000
    file.write_text(f'<meta charset="utf-8"><body style="color:{colour}">{output}{output}', encoding="utf-8")
    with opened(browser, file) as page:
        expect(page.locator("iframe")).to_have_count(2)
        frame = page.frame_locator("iframe").last
        frame.locator(".card.text .token").nth(9).click()
        expect(frame.locator(".chosen .number").first).to_have_text(percent(math.exp(run.samples[0].logprobs[9])))
        expect(frame.locator("html.dark")).to_have_count(int(colour == "#eee"))
        expect(page.locator(".tex2jax_ignore:visible")).to_have_count(0)
    with opened(browser, file, java_script_enabled=False) as page:
        assert HOSTILE + run.text in page.locator(".tex2jax_ignore").first.text_content()


def test_one_cell_adds_no_more_than_its_share_to_a_notebook(tales, monkeypatch):
    ipython = pytest.importorskip("IPython")
    shell = type("Shell", (), {"execution_count": 1})
    monkeypatch.setattr(ipython, "get_ipython", lambda: shell)
    score = tales.score("The king")
    outputs = [score._repr_mimebundle_()["text/html"] for _ in range(30)]
    assert "<script>" in outputs[0]
    assert outputs[-1] == score._repr_html_()
    assert sum(map(len, outputs)) < 750_000
    shell.execution_count = 2
    assert "<script>" in score._repr_mimebundle_()["text/html"]


def test_a_watermarks_key_stays_out_of_every_file(visitor, tales, tmp_path):
    knobs = {"watermark_key": "hunter2", "max_new_tokens": 3}
    visitor.set(**knobs)
    visitor.run()
    files = [saved_by(visitor, tmp_path), tmp_path / "run.html", tmp_path / "study.html"]
    tales.generate("Once", **knobs).save_html(files[1])
    tales.study(["Once"], {"marked": knobs}).save_html(files[2])
    for file in files:
        assert "hunter2" not in file.read_text(encoding="utf-8")
        assert "watermark_key" not in json.dumps(data_of(file)["sections"])
    assert len(data_of(files[0])["sections"][0]["answers"]) == 3


LESSON = f"""# {HOSTILE}

## {HOSTILE}

```step
text: The king said to the k
knobs: {{max_new_tokens: 4, temperature: 0}}
token: 2
predict: Which letter?
choices: [i, u]
answer: i
claims: {{candidates: [chosen]}}
```

{HOSTILE} [Look](#candidates).

## Sweep

```step
tab: compare
knobs: {{max_new_tokens: 3}}
sweep: {{temperature: [0.5, 2]}}
claims: {{cells: [Temperature 0.5]}}
```

## Score

```step
tab: score
token: 3
claims: {{figures: [Tokens 22], candidates: [chosen]}}
```

## Circuit

```step
generate: false
view: circuit
token: i
rival: u
contrast: The king said to the q
claims: {{inside: [leads], what-if: [The change takes], circuit: [faithfulness]}}
```

## Forks

```step
knobs: {{max_new_tokens: 4, seed: 1}}
view: forks
outcome: ing
claims: {{forks: [continuations]}}
```

## Training

```step
generate: false
view: training
```
"""


def test_a_static_space_shows_each_step_or_says_why_not(browser, tmp_path, capsys):
    (source := tmp_path / "mine.md").write_text(LESSON, encoding="utf-8")
    main(["space", "--static", "--lesson", str(source), "--model", "tales-byte", "--out", str(tmp_path / "site")])
    assert "sdk: static" in (tmp_path / "site/README.md").read_text(encoding="utf-8")
    with opened(
        browser, tmp_path / "site/index.html", color_scheme="dark", viewport={"width": 390, "height": 800}
    ) as page:
        assert_usable(page)
        page.get_by_role("link").click()
        expect(page.locator("h1")).to_have_text(HOSTILE.replace("&amp;", "&"))
        page.get_by_role("button", name="i", exact=True).click()
        for _ in range(5):
            expect(page.locator(".lesson")).to_have_attribute("data-state", "shown")
            expect(page.locator(".lesson .messages")).to_have_text("")  # or a claim is not met
            assert_usable(page)
            page.get_by_role("button", name="Next", exact=True).click()
        expect(page.locator(".lesson .messages")).to_contain_text("needs a running model")
    source.write_text("# One\n\n```step\nknobs: {max_new_tokens: 2}\ntoken: 9\n```\n")
    for arguments, cause in (
        (["report", str(source), "--model", "tales-byte", "--out", str(tmp_path / "one.html")], "no token 9"),
        (["report", "temperatur", "--out", str(tmp_path / "one.html")], "did you mean temperature"),
        (["space", "--static", "--top-k", "3", "--out", str(tmp_path / "other")], "runs no model"),
    ):
        with pytest.raises(SystemExit):
            main(arguments)
        assert cause in capsys.readouterr().err
