import re
from pathlib import Path

from playwright.sync_api import expect

from playground.sampling.presets.links import Link
from tests.support.browser import printed_by

DATA = Path(__file__).parents[1] / "data"


def expect_text(visitor, text):
    expect(visitor.page.locator("#write .backdrop")).to_have_js_property("textContent", text)


def test_a_link_replays_the_run_in_another_browser(visitor, visit):
    visitor.prompt.fill("The 国王 🤗 said,")
    visitor.set(seed="", top_k=20, mirostat_tau=3)
    visitor.run()
    text = visitor.run("Continue")
    link = visitor.link()
    assert Link.decode(link.partition("#run=")[2]).written == [], "the seed alone gives this text"
    other = visit(link)
    expect_text(other, text)

    visitor.select(7)
    visitor.run(visitor.page.locator("#write .candidate:not(.chosen) button").last.click)
    visitor.set(temperature=1.4, stop="e", n=2)
    visitor.run("Continue")
    visitor.page.get_by_role("button", name="Choose").click()
    text = visitor.text()
    other.page.goto(visitor.link())
    expect_text(other, text)
    expect(other.page.locator("#write .token").nth(7)).to_have_class(re.compile("picked"))
    expect(other.control("temperature")).to_have_value("1.4")


def test_a_damaged_link_or_one_for_another_model_changes_nothing(visitor, tales_server, byte_folder):
    text = visitor.run()
    stranger = Link(model=str(byte_folder), prompt="x", knobs={"top_k": 9}, drawn=5).encode()
    bad_knob = Link(model="tales-byte", prompt="x", knobs={"top_k": 9, "top_p": 7}).encode()
    cases = {
        visitor.link()[:-9]: "damaged",
        f"{tales_server.url}#run={stranger}": "offers",
        f"{tales_server.url}#run={bad_knob}": "Top-p",
    }
    for url, words in cases.items():
        visitor.page.goto(url)
        expect(visitor.page.locator("#write .refusal")).to_contain_text(words)
        assert (visitor.prompt.input_value(), visitor.control("top_k").input_value()) == (text, "0")
    assert str(byte_folder) not in tales_server.pool.loaded()


def test_the_shown_code_prints_the_text_on_screen(visitor, tales_server):
    def assert_reproduced():
        assert printed_by(*visitor.code(), tales_server.pool) == [visitor.text()] * 2

    visitor.prompt.fill('-- "It\'s $HOME,"\nsaid the')
    visitor.set(seed="", logit_bias='"e": -1.5', presence_penalty=-0.5, ban_eos=True, stop="\\n\\n")
    visitor.run()
    visitor.set(temperature=2)
    assert_reproduced()
    visitor.run("Continue")
    expect(visitor.page.get_by_label("Python", exact=True)).to_have_count(0)
    assert_reproduced()
    visitor.select(7)
    visitor.run(visitor.page.locator("#write .candidate:not(.chosen) button").last.click)
    assert_reproduced()
    visitor.set(n=3)
    visitor.run("Continue")
    visitor.page.get_by_role("button", name="Choose").last.click()
    assert_reproduced()
    visitor.set(num_beams=3, max_new_tokens=8)
    for action in ("Generate", "Continue"):
        visitor.run(action)
        assert_reproduced()
    visitor.page.get_by_role("button", name="Choose").last.click()
    assert_reproduced()
    visitor.set(n=1, num_beams=1)
    visitor.prompt.fill("-")
    visitor.run()
    assert_reproduced()


def test_a_link_opens_in_front_and_keeps_unsaved_knobs(visitor):
    text, link = visitor.run(), visitor.link()
    visitor.type(" And more")
    expect(visitor.page.get_by_label("Link", exact=True)).to_have_count(0)
    visitor.set(top_k=17)
    visitor.tab("Score")
    visitor.page.goto(link)
    expect(visitor.prompt).to_be_visible()
    expect_text(visitor, text)
    expect(visitor.control("top_k")).to_have_value("0")
    visitor.reload()
    visitor.preset.select_option("Before the link")
    expect(visitor.control("top_k")).to_have_value("17")


def test_a_version_2_link_opens(visitor, tales_server):
    visitor.page.goto(f"{tales_server.url}#run={(DATA / 'link-v2.txt').read_text().strip()}")
    expect(visitor.status).to_contain_text("stopped")
    assert visitor.text().startswith("Once a Z")
    expect(visitor.tokens().nth(3)).to_have_class(re.compile("picked"))
