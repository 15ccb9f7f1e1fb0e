import re

import pytest
from playwright.sync_api import expect

from playground.story import Story
from tests.support.browser import BALANCED, PROMPT, assert_saves, printed_by, running
from tests.ui.test_access import assert_usable
from tests.ui.test_compare_and_score import cell_texts


@pytest.fixture
def visitor(shared_visitor):
    return shared_visitor


def look_inside(visitor, view="#write"):
    visitor.click("Inside the model")
    expect(visitor.page.locator(f"{view} .grid button").first).to_be_visible()


def cell(visitor, name):
    return visitor.page.locator(f".grid [data-key='{name}']").locator("visible=true")


def expect_gap(visitor, why):
    gap = visitor.page.locator(".verdict .gap b").locator("visible=true")
    expect(gap).to_have_text(f"{abs(why.logit_difference):.2f}")


def test_pointing_and_sampling_sliders_run_no_model_and_any_candidate_is_a_rival(visitor, tales):
    page, text, asked = visitor.page, visitor.run(), []
    visitor.select(2)
    look_inside(visitor)
    before, token = text[: len(PROMPT) + 2], text[len(PROMPT) + 2]
    why = tales.why(before, token)
    expect_gap(visitor, why)

    page.on("request", lambda request: asked.append(request.url.rpartition("/")[2]))
    passes = tales.runner.forward_passes
    cell(visitor, "head 2.1").hover()
    expect(page.locator("#write .attention h3")).to_have_text("Where head 2.1 looked")
    titles = page.locator("#write .reads .words span").evaluate_all("spans => spans.map(span => span.title)")
    assert [float(title.replace("−", "-")) for title in titles] == pytest.approx(why.reads[2, 1].tolist(), abs=0.006)
    visitor.set(top_k=1)
    expect(page.locator("#write .candidate.removed").first).to_contain_text("Top-k")
    assert ("why" in asked, tales.runner.forward_passes) == (False, passes)

    (rival,) = page.get_by_label("Rival").locator("visible=true").select_option(index=5)
    expect_gap(visitor, tales.why(before, token, int(rival)))
    assert "Head 0" in "".join(assert_saves(visitor, "Contributions").itertext())
    assert_usable(page)


def test_a_head_is_switched_off_by_keyboard_and_written_without(visitor, tales, tales_server):
    page, intact = visitor.page, visitor.run()
    look_inside(visitor)
    why = tales.why(PROMPT, intact[len(PROMPT)])
    cell(visitor, "head 0.0").focus()
    for key in ("ArrowRight", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect_gap(visitor, tales.why(PROMPT, why.token_id, why.versus_id, ablate="head 1.2"))
    expect(cell(visitor, "head 1.2")).to_be_focused()
    expect(cell(visitor, "head 1.2")).to_have_accessible_name("head 1.2, switched off")
    saved = [text.text for text in assert_saves(visitor, "Contributions").iterfind(".//{*}text")]
    assert (saved.count("✕"), "✕ switched off" in saved) == (1, True)
    assert [text[:6] for text in saved if " for " in text[:6]] == ["+ for ", "− for "]
    cell(visitor, "mlp 1").click()
    knobs = {"ablate": ["head 1.2", "mlp 1"], "seed": 1, "max_new_tokens": 30, **BALANCED}
    changed = tales.generate(PROMPT, **knobs).text
    expect(page.locator("#write .touch")).to_contain_text("head 1.2, MLP 1")
    visitor.run("Write on, beside the intact model", "#compare")
    expect(page.locator("#compare .status")).to_contain_text("finished")
    assert cell_texts(visitor) == [intact.removeprefix(PROMPT), changed]

    visitor.tab("Write")
    visitor.click("Food")
    steered = visitor.run()
    assert steered != PROMPT + changed
    assert printed_by(*visitor.code(), tales_server.pool) == [steered] * 2


def signed(value):
    return f"{value:+.2f}".replace("-", "−")


def test_total_effects_neurons_and_the_start_token(visitor, tales):
    page, token = visitor.page, visitor.run()[len(PROMPT)]
    look_inside(visitor)
    why = tales.why(PROMPT, token)
    visitor.click("Total")
    for knobs in ({}, {"start_token": True}):
        page.get_by_label("Put the start token first").locator("visible=true").set_checked(bool(knobs))
        intact, without = (tales.why(PROMPT, token, why.versus_id, ablate=off, **knobs) for off in ("", "mlp 0"))
        loss = signed(intact.logit_difference - without.logit_difference)
        expect(cell(visitor, "mlp 0")).to_have_accessible_name(f"MLP 0, {loss}")
        expect(page.locator("#write .verdict")).to_contain_text("It loses most without")
    assert "Total effects" in "".join(assert_saves(visitor, "Contributions").itertext())
    visitor.click("Direct")

    visitor.unfold("Open a part")
    page.get_by_label("Part to open").locator("visible=true").select_option("mlp 2")
    opened, text = page.locator("#write .opened"), "<b>The</b> wolf ran into the wood, and the king came home."
    name = opened.locator(".neurons b").first.text_content()
    opened.get_by_label("A text in which").fill(text)
    visitor.click("Find examples")
    best = tales.top_activations([text], name, 1).iloc[0]
    expect(opened.locator(".example").first).to_contain_text(f"{best.activation:.2f}")
    visitor.click(f"Switch off {name}")
    expect_gap(visitor, tales.why(PROMPT, token, why.versus_id, ablate=name, start_token=True))
    expect(visitor.button(f"Switch on {name}")).to_be_focused()
    assert page.locator("#write .grid .off").count() == 0
    assert_usable(page)
    opened.locator("summary").click()


def test_from_a_changed_word_to_a_circuit_and_a_head_that_stays_off(visitor, tales):
    page, token, copy = visitor.page, visitor.run()[len(PROMPT)], PROMPT.replace("time", "king")
    look_inside(visitor)
    section, asked = page.locator("#write .what-if"), []
    section.get_by_label("Change a word").fill("Once upon a kingdom,")
    visitor.click("Compare the two")
    expect(section.locator(".refusal")).to_contain_text("k|i|n|g|d|o|m")
    section.get_by_label("Change a word").fill(copy)
    page.keyboard.press("Enter")
    effects = tales.patch(PROMPT, copy, token)
    expect(section.locator(".results .finding")).to_contain_text(
        f"{signed(effects.clean)} to {signed(effects.contrast)}"
    )
    expect(section.locator(".by-word rect")).to_have_count(5 * 5)
    visitor.click("Find the circuit")
    expect(section.locator(".measured")).to_contain_text("faithfulness")

    page.on("request", lambda request: asked.append(request.url.rpartition("/")[2]))
    section.get_by_role("slider").press("End")
    expect(section.locator(".circuit .finding")).to_contain_text("These 300 connections")
    assert b"estimate" in visitor.download("Save Circuit as SVG")
    for head in ("head 1.0", "head 2.1"):
        section.locator(f"g[data-key='{head}']").press("Enter")
        weight = tales.activations(PROMPT, [site := f"attention {head[5]}"])[site][int(head[7]), -1, -2]
        shown = section.locator(".closer rect title").nth(-2)
        expect(shown).to_have_text(f",, e: {100 * round(255 * float(weight)) / 255:.0f}%")
    assert list(map(asked.count, ("patterns", "circuits", "what-if"))) == [1, 0, 0]

    visitor.click("Switch off head 2.1")
    expect(section.locator("g[data-key='head 2.1']")).to_have_accessible_name(re.compile("switched off"))
    expect(section.locator(".circuit .finding").first).to_contain_text("These 300 connections")
    assert_usable(page)
    knobs = {"ablate": "head 2.1", "seed": 1, "max_new_tokens": 30, **BALANCED}
    assert visitor.run() == PROMPT + tales.generate(PROMPT, **knobs).text


def test_in_score_and_story_on_a_dark_phone(visit, tales_server, tales):
    visitor = visit(tales_server.url, color_scheme="dark", viewport={"width": 390, "height": 800})
    visitor.tab("Score")
    visitor.run("Score", "#score")
    visitor.page.locator("#score .output .token").nth(5).click()
    look_inside(visitor, "#score")
    expect_gap(visitor, tales.why("It wa", "s"))
    assert_usable(visitor.page)

    visitor.tab("Story")
    visitor.page.get_by_label("Memory", exact=True).fill("A frog.")
    visitor.type("The king", box=visitor.story)
    visitor.set(seed=1, max_new_tokens=5)
    visitor.run("Generate", "#story")
    visitor.select(0, "#story")
    look_inside(visitor, "#story")
    first = tales.generate(story=Story(prompt="The king", memory="A frog."), seed=1, max_new_tokens=1, **BALANCED).text
    expect_gap(visitor, tales.why("A frog.\nThe king", first))
    expect(visitor.page.locator("#story .reads .words")).to_have_text("A frog.↵The king")


def test_the_exercises_of_the_lessons_on_heads_do_what_they_say(visit):
    with running("gpt2", "pythia-160m") as server:
        visitor = visit(server.url, viewport={"width": 1366, "height": 680})
        page = visitor.page

        def expect_in_view(*parts):
            for part in (".lesson:visible", ".inside > .parts .grid", *parts):
                expect(page.locator(part)).to_be_in_viewport(ratio=0.99)

        def click(name, gap):
            """The mouse stays where it is, so the grid must too."""
            if name:
                cell(visitor, name).hover()
            page.mouse.down()
            page.mouse.up()
            expect(page.locator("#write .gap b")).to_have_text(gap)

        page.goto(f"{server.url}#lesson=name-circuit/2")
        page.locator(".lesson[data-state=shown]").wait_for(timeout=60_000)
        expect(page.locator("#write .verdict")).to_contain_text(
            re.compile(r"2\.01.*head 9\.6.*against it is head 10\.7")
        )
        expect_in_view(".gap", ".attention .words")
        click("head 10.7", "2.81")
        click(None, "2.01")
        click("head 9.6", "1.98")
        expect(page.locator("#write .attention .hint")).to_contain_text("Most: ␣Mary")

        page.goto(f"{server.url}#lesson=induction-heads/2")
        page.locator(".lesson[data-state=shown]", has_text="Induction").wait_for(timeout=60_000)
        expect(page.locator("#write .gap b")).to_have_text("8.26")
        expect_in_view(".gap", ".attention .words")
        click("head 5.0", "0.30")
        expect(page.locator("#write .attention .hint")).to_contain_text("Most: orf")
        expect(page.locator("#write .gap")).to_contain_text("In the intact model it leads by 8.26")
