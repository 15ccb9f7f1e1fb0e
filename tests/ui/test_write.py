import itertools
import json
import re

import pytest
from playwright.sync_api import expect

from playground.engine.scheduler import SHARED
from playground.server.addons import Addons
from playground.server.page.report import RunReport
from tests.support.browser import BALANCED, PROMPT, eventually, printed_by, running

MARKUP = '<img src=x onerror="window.ran=1"> ${6*7} {{x}} C:\\users </script>'


@pytest.fixture(scope="module")
def pythia_server(pythia, byte_folder):
    with running("pythia-70m", byte_folder) as server:
        yield server


@pytest.fixture
def visitor(shared_page, tales_server):
    visitor = shared_page(tales_server, "tales-byte", seed=1, max_new_tokens=30)
    visitor.page.locator("#write .starters button").nth(1).click()
    expect(visitor.prompt).to_have_value(PROMPT)
    return visitor


@pytest.fixture
def tiny(shared_page, tiny_server, bpe_folder):
    visitor = shared_page(tiny_server, bpe_folder.name)
    visitor.page.locator("#write .starters button").nth(1).click()
    expect(visitor.prompt).to_have_value(PROMPT)
    return visitor


def token_count(visitor):
    return visitor.tokens().count()


def test_move_a_slider_generate_stop_and_continue(visit, pythia_server, pythia):
    visitor = visit(pythia_server.url)
    expect(visitor.page.locator("#picker .facts")).to_contain_text("70M · 2,048 tokens · exact")
    slider = visitor.page.locator("#knob-temperature input[type=range]")
    slider.press("ArrowRight")
    slider.press("ArrowRight")
    visitor.start_long_run(seed=7)
    visitor.click("Stop")
    expect(visitor.status).to_contain_text("seed 7 · stopped: by you")
    eventually(lambda: not SHARED.jobs, seconds=3)
    count = token_count(visitor)
    visitor.set(max_new_tokens=10)
    expected = pythia.generate(PROMPT, temperature=0.82, top_p=0.95, seed=7, ban_eos=True, max_new_tokens=count + 10)
    assert visitor.run("Continue") == PROMPT + expected.text
    expect(visitor.status).to_contain_text(
        re.compile(r"10 tokens · [\d.]+ tokens/s( · [\d.]+ tokens per pass)? · seed 7 · stopped: length")
    )


def test_two_browsers_do_not_disturb_each_other(visit, pythia_server, pythia):
    first, second = visit(pythia_server.url), visit(pythia_server.url)
    first.start_long_run(seed=1)
    second.start_long_run(seed=2)
    first.click("Stop")
    expect(first.status).to_contain_text("stopped")
    first.choose("Model", "tiny-bytes")
    expect(first.page.locator("#picker .facts")).to_contain_text("GPT-J")
    second.page.locator("#write .token").nth(token_count(second) + 5).wait_for(state="attached")
    expect(second.page.locator("#picker .facts")).to_contain_text("70M")
    text = second.text().removeprefix(PROMPT)
    second.page.close()
    eventually(lambda: not SHARED.jobs, seconds=5)
    with pythia.generate(PROMPT, seed=2, ban_eos=True, max_new_tokens=2048, **BALANCED) as solo:
        for step in solo:
            assert text[: len(step.text)] == step.text[: len(text)]
            if not (text := text[len(step.text) :]):
                break


def test_retry_undo_and_samples(tiny, bpe_model):
    visitor = tiny
    visitor.set(max_new_tokens=12, banned_phrases="\\n\n" + '"\\r"', ban_eos=True)
    first = visitor.run()
    assert visitor.run("Retry") != first
    visitor.click("Undo")
    expect(visitor.prompt).to_have_value(first)
    visitor.prompt.fill("The wolf")
    visitor.set(n=3, seed=1, banned_phrases="")
    visitor.run("Continue")
    expected = bpe_model.generate("The wolf", n=3, seed=1, max_new_tokens=12, ban_eos=True, **BALANCED).samples
    assert visitor.samples() == [sample.text for sample in expected]

    visitor.page.get_by_role("button", name="Choose").last.click()
    visitor.set(n=1)
    expected = bpe_model.generate("The wolf", n=3, seed=1, max_new_tokens=24, ban_eos=True, **BALANCED).samples
    assert visitor.run("Continue") == "The wolf" + expected[2].text


def test_examples_and_presets(tiny):
    visitor = tiny
    visitor.click("Recipe")
    expect(visitor.prompt).to_have_value(re.compile("apple cake"))
    visitor.preset.select_option("Focused")
    expect(visitor.control("top_k")).to_have_value("40")
    expect(visitor.page.get_by_text("Repetition (3 active)")).to_be_visible()
    visitor.set(top_k=7)
    expect(visitor.preset.locator(":checked")).to_have_text("Focused (changed)")
    visitor.preset.select_option("Focused")
    expect(visitor.control("top_k")).to_have_value("40")


def test_a_refusal_names_knobs_by_their_titles_and_the_text_stays(tiny):
    visitor = tiny
    visitor.set(max_new_tokens=5)
    text = visitor.run()
    visitor.set(n=3, best_of=2)
    visitor.click("Generate")
    sentence = "Best of (2) cannot give Samples (3) results; raise Best of or lower Samples."
    expect(visitor.page.locator("#write .refusal")).to_have_text(sentence)
    assert visitor.prompt.input_value() == text
    expect(visitor.status).to_contain_text("5 tokens")


def test_markup_is_shown_as_typed(tiny):
    visitor = tiny
    visitor.choose("Model", "tiny-bytes")
    visitor.prompt.fill(MARKUP)
    # Banning every other way to go on makes the model write markup too.
    script = "><b ${6*7}\\u"
    following = dict(itertools.pairwise(script))
    bans = [[ord(last), ord(other)] for last, wanted in following.items() for other in script if other != wanted]
    visitor.set(
        max_new_tokens=len(script) - 1,
        logit_bias=json.dumps({ord(letter): 100 for letter in script}),
        banned_phrases=json.dumps(bans),
    )
    assert visitor.run() == MARKUP + script[1:]
    visitor.page.get_by_label("Model", exact=True).fill(MARKUP)
    visitor.page.keyboard.press("Enter")
    expect(visitor.page.locator("#picker .refusal")).to_contain_text('<img src=x onerror="window.ran=1"> ${6*7} {{x}}')
    assert visitor.page.evaluate("window.ran") is None


def test_the_page_keeps_up_with_2000_tokens(tiny, monkeypatch):
    """A page falls behind if it gets an update per token, or draws the whole text again."""
    updates, progress = [], RunReport.progress
    monkeypatch.setattr(RunReport, "progress", lambda *arguments: updates.append(1) or progress(*arguments))
    visitor = tiny
    visitor.set(max_new_tokens=2000, ban_eos=True)
    visitor.click("Generate")
    first = visitor.page.locator("#write .token").first.element_handle()
    expect(visitor.status).to_contain_text("2,000 tokens", timeout=60_000)
    assert 1 < len(updates) < 400
    assert first.evaluate("token => token.isConnected")
    expect(visitor.page.locator("#write .notice")).to_contain_text("no longer sees its first")


def test_the_picker_asks_before_a_large_download_and_shows_progress(visit, tiny_server, hub, byte_folder):
    hub.publish("someone/large", byte_folder)
    hub.claimed_sizes["model.safetensors"] = 3 * 10**9
    hub.may_send_weights.clear()
    visitor = visit(tiny_server.url)
    facts = visitor.page.locator("#picker .facts")
    visitor.page.get_by_label("Model", exact=True).fill("someone/large")
    visitor.page.keyboard.press("Enter")
    expect(facts).to_contain_text("is a download of 3.0 GB")
    visitor.click("Download it")
    expect(facts).to_contain_text("Downloading someone/large: 0 MB of 3.0 GB")
    hub.may_send_weights.set()
    expect(facts).to_contain_text("GPT-J")


def test_the_page_is_still_laid_out_after_a_chart_arrives_under_an_open_dropdown(visit, tiny_server):
    held = []
    visitor = visit(
        tiny_server.url, prepare=lambda context: context.route("**/inspect", lambda route: held.append(route), times=1)
    )
    eventually(lambda: visitor.page.wait_for_timeout(10) or held)
    chart = held[0].fetch()
    visitor.page.get_by_label("Model", exact=True).fill("no such model")
    held[0].fulfill(response=chart)
    visitor.page.keyboard.press("Enter")
    expect(visitor.page.locator("#picker .refusal")).to_be_visible()


def test_an_edit_anywhere_is_a_branch_that_keeps_the_shading_and_says_so(visitor, tales):
    page, written = visitor.page, visitor.run()
    visitor.type("night", at=(12, 16))
    edited = written.replace("time", "night", 1)
    expect(visitor.prompt).to_have_value(edited)
    expect(visitor.tokens()).to_have_count(30)
    expect(visitor.status).to_contain_text("Your edit is a new branch")
    visitor.select(4)
    expect(page.locator("#write .why")).to_contain_text("written before you edited")
    assert visitor.run("Continue") == edited + tales.generate(edited, seed=1, max_new_tokens=30, **BALANCED).text
    for key, text in (("Control+z", edited), ("Control+z", written), ("Control+Shift+z", edited)):
        visitor.prompt.press(key)
        expect(visitor.prompt).to_have_value(text)
    # Three clicks in one frame, with two steps to take back.
    visitor.button("Undo").evaluate("undo => { undo.click(); undo.click(); undo.click() }")
    expect(visitor.prompt).to_have_value(PROMPT)


def test_the_shading_lies_under_its_own_words(visitor):
    visitor.prompt.fill("A\ttab, 国王 🤗, " + "unbreakable" * 12 + "  fi AV " * 30 + "\n\n" + PROMPT)
    visitor.set(max_new_tokens=400, ban_eos=True)
    visitor.run()
    for place in (0, 150, 399):
        visitor.select(place)
        rest = "".join(visitor.tokens().all_text_contents()[place:])
        start = visitor.prompt.evaluate("box => box.value.length") - len(rest)
        assert visitor.prompt.evaluate("box => box.selectionStart") in (start, start + 1)


def test_typing_during_a_run_stops_it_and_keeps_both_texts(visitor):
    visitor.start_long_run()
    visitor.prompt.press("Control+Home")
    expect(visitor.prompt).not_to_have_value(visitor.prompt.input_value())
    visitor.page.keyboard.type("Mine: ")
    expect(visitor.prompt).to_have_value(re.compile(f"^Mine: {PROMPT}.+", re.DOTALL))
    eventually(lambda: not SHARED.jobs, seconds=3)


def test_a_stop_string_that_spans_steps_leaves_the_text_and_the_end_is_marked(visitor, tales, tales_server):
    whole = tales.generate(PROMPT, seed=1, max_new_tokens=4, **BALANCED).text
    visitor.set(stop=json.dumps(whole[1:]))
    assert [visitor.run("Step") for _ in range(4)][-1] == PROMPT + whole[0]
    expect(visitor.page.locator("#write .next")).to_have_attribute("data-label", "∎ stop string")
    assert printed_by(*visitor.code(), tales_server.pool) == [PROMPT + whole[0]] * 2
    visitor.set(stop="", logit_bias="4: 100")
    visitor.run()
    expect(visitor.page.locator("#write .next")).to_have_attribute("data-label", "∎ end of text")


def test_step_and_use_keep_the_keyboards_focus(visitor):
    page = visitor.page
    visitor.button("Step").focus()
    for length in (1, 2):
        assert len(visitor.run(lambda: page.keyboard.press("Enter"))) == len(PROMPT) + length
    visitor.select(1)
    page.locator("#write .candidate:not(.chosen) button").first.focus()
    visitor.run(lambda: page.keyboard.press("Enter"))
    expect(page.locator("#write .why h2")).to_be_focused()


def test_a_text_of_another_model_says_so(visitor, pythia):
    page, text = visitor.page, visitor.run()
    visitor.choose("Model", "pythia-70m")
    visitor.reload()
    expect(visitor.status).to_contain_text("tales-byte · 30 tokens")
    expect(page.locator("#write .moved-on")).to_contain_text("Written with tales-byte (now pythia-70m).")
    expect(page.locator("#write .why")).to_contain_text("tales-byte wrote this")
    assert visitor.run("Continue") == text + pythia.generate(text, seed=1, max_new_tokens=30, **BALANCED).text
    anew = pythia.generate(PROMPT, seed=1, max_new_tokens=30, **BALANCED).text
    assert visitor.run("Generate") == PROMPT + anew, "the first model's text is no part of what was typed"
    visitor.click("Undo")
    visitor.click("Undo")
    visitor.click("Switch to tales-byte")
    expect(page.locator("#write .candidate.chosen")).to_be_visible()


def test_an_idle_page_asks_for_no_frames(visitor):
    """The springs of Gradio's loading logo come to rest in some 160 frames. A busy machine has fewer, longer ones."""
    visitor.run()
    expect(visitor.page.locator("#write .candidate.chosen")).to_be_visible()
    expect(visitor.page.locator("#write .why")).to_have_attribute("aria-busy", "false")
    asked = """async () => {
        const ask = window.requestAnimationFrame;
        const frames = async (count) => { while (count--) await new Promise((done) => ask(done)) };
        await frames(300);
        const callers = new Set();
        window.requestAnimationFrame = (callback) => (callers.add(new Error().stack), ask(callback));
        await frames(20);
        window.requestAnimationFrame = ask;
        return [...callers];
    }"""
    assert visitor.page.evaluate(asked) == []


def test_write_here_keeps_what_follows(visitor, tales):
    def written(prompt, seed):
        return prompt + tales.generate(prompt, seed=seed, max_new_tokens=30, **BALANCED).text

    here = visitor.page.get_by_role("button", name="Write here")
    visitor.type(" The end.")
    expect(here).to_be_hidden()
    for _ in " The end.":
        visitor.page.keyboard.press("ArrowLeft")
    assert visitor.run(here.click) == written(PROMPT, 1) + " The end."
    assert visitor.prompt.evaluate("box => box.value.slice(box.selectionEnd)") == " The end."
    visitor.set(seed=2)
    text = visitor.run("Retry")
    assert text == written(PROMPT, 2) + " The end."
    visitor.reload()
    assert visitor.run("Continue") == written(text, 2)
    assert visitor.run("Generate") == written(PROMPT + " The end.", 2)


def test_a_grammar_goes_on_after_typing_and_so_do_its_code_and_link(visitor, tales_server):
    visitor.set(regex=r"\[[0-9]{8}\]", max_new_tokens=3)
    visitor.run()
    visitor.type("77")
    visitor.set(max_new_tokens=30)
    text = visitor.run("Continue")
    assert re.fullmatch(PROMPT + r"\[\d\d77\d{4}\]", text)
    assert printed_by(*visitor.code(), tales_server.pool) == [text] * 2
    link = visitor.link()
    assert visitor.run(lambda: visitor.page.goto(link)) == text
    visitor.type("x", at=(len(text) - 1, len(text)))
    visitor.click("Continue")
    expect(visitor.page.locator("#write .refusal").first).to_contain_text("does not allow 'x' at character 10")
    assert re.search(r"\dx\[\d{8}\]$", visitor.run("Begin the grammar again at the end"))


def test_the_keys_work_after_a_click_on_generate(visitor):
    visitor.start_long_run()
    visitor.page.keyboard.press("Escape")
    expect(visitor.status).to_contain_text("stopped: by you")
    visitor.set(max_new_tokens=3)
    text = visitor.run()
    expect(visitor.button("Generate")).to_be_focused()
    assert visitor.run(lambda: visitor.page.keyboard.press("Control+Enter"))[:-3] == text


def test_stop_gives_the_text_that_best_of_or_a_hook_held_back(visit, tales, tmp_path):
    (tmp_path / "shout.py").write_text("def edit_text(text):\n    return text.upper()\n")
    with running("tales-byte", addons=Addons([str(tmp_path / "shout.py")])) as server:
        visitor = visit(server.url)
        visitor.set(max_new_tokens=2048, ban_eos=True, best_of=3)
        visitor.click("Generate")
        expect(visitor.status).to_contain_text("writing")
        eventually(lambda: any(job.request_was_answered for job in SHARED.jobs))
        visitor.click("Stop")
        expect(visitor.status).to_contain_text("stopped: by you")
        assert len(visitor.text()) > len(PROMPT)

        visitor.page.get_by_text("Soft prompt and hooks").click()
        visitor.page.get_by_label("shout").check()
        visitor.start_long_run(best_of=1, regex="[a-z]+")
        visitor.click("Stop")
        expect(visitor.status).to_contain_text("stopped: by you")
        assert re.fullmatch(PROMPT + "[A-Z]+", visitor.text())
