import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import playground
from playground.ui.lessons import course
from tests.support.browser import Visitor, running
from tests.support.process import serving
from tests.ui.test_access import assert_usable

SAMPLE = Path(__file__).parents[1] / "data" / "lesson-v1.md"
LAPTOP = {"width": 1366, "height": 680}
_EDGES = """async (part) => {
  const { onScreen } = await import("/playground/static/shell/lesson-parts.js");
  return onScreen(part).map((element) => element.getBoundingClientRect()).map(({ top, bottom }) => [top, bottom]);
}"""
_DRAWN = """[...document.querySelectorAll("#main :is(.token, .gap, .candidates, .finding)")]
  .filter((part) => part.checkVisibility()).map((part) => part.textContent)"""
_SHOWN = f"async () => [await (await import('/playground/static/shell/scenes.js')).capture(), {_DRAWN}]"


def at_step(visitor, number, state="shown"):
    card = visitor.page.locator(f".lesson[data-state={state}]", has_text=f"Step {number} of")
    card.wait_for(timeout=120_000)
    return card


def shown(visitor):
    """All that a link or a step is to keep, and what the page draws of it."""
    expect(visitor.page.locator(".why[aria-busy=true]")).to_have_count(0)
    return visitor.page.evaluate(_SHOWN)


def open_file(visitor, content, name="mine.md"):
    visitor.upload("#shell .dropdown", name, content)


@pytest.fixture(scope="module")
def student(browser):
    with running("pythia-160m", "gpt2", "tales-byte") as server:
        server.pool.get("pythia-160m")
        visitor = Visitor(browser, server.url, viewport=LAPTOP)
        yield visitor
        visitor.leave()


@pytest.mark.parametrize("lesson", course(), ids=lambda lesson: lesson.name)
def test_each_step_of_the_course_shows_its_claims_on_a_small_screen(student, lesson):
    page = student.page
    student.unfold("Lessons")
    student.click(lesson.title)
    expect(page.locator(".lesson h2")).to_have_text(lesson.title)
    for number, step in enumerate(lesson.steps, 1):
        if step.prediction:
            at_step(student, number, "asking").get_by_role("button", name=step.prediction.answer, exact=True).click()
        expect(at_step(student, number)).to_be_in_viewport(ratio=0.99)
        # The card names each claim that the page does not bear out.
        assert page.locator(".lesson .messages p, #main .refusal:visible").all_inner_texts() == [], step.title
        if step.scene:
            edges = page.evaluate(_EDGES, step.scene.point)
            assert edges
            assert all(top >= 0 and bottom <= LAPTOP["height"] for top, bottom in edges), step.title
        if number < len(lesson.steps):
            student.click("Next")


def test_a_file_stays_text_asks_first_and_is_held_to_its_claims(visit, tales_server):
    visitor = visit(tales_server.url, color_scheme="dark", viewport={"width": 390, "height": 760})
    page = visitor.page
    visitor.set(top_k=17)
    open_file(visitor, SAMPLE.read_bytes().replace(b"seed: 1", b"top_p: 9"))
    expect(page.locator(".banners .refusal")).to_contain_text("mine.md, line 13: top_p")
    open_file(visitor, SAMPLE.read_bytes().replace(b"Tokens 15", b"Tokens 15, Tokens 99"))
    card = at_step(visitor, 1, "asking")
    expect(card).to_contain_text("A sample </script> lesson")
    expect(card).to_contain_text("It has <b>no</b> HTML")
    expect(card).not_to_contain_text("the candidates")
    expect(visitor.tokens()).to_have_count(0)
    visitor.click("this")
    expect(at_step(visitor, 1)).to_contain_text("You said “this”. The answer is “that”.")
    view = shown(visitor)[0]["view"]
    assert view == {"view": "inside", "token": 3, "rival": ord("a"), "shade": "entropy"}
    assert_usable(page)
    for number, cells in ((2, 8), (3, 2)):
        visitor.click("Next")
        at_step(visitor, number)
        expect(page.locator("#compare .sample")).to_have_count(cells)
    visitor.click("Next")
    expect(at_step(visitor, 4).locator(".notice")).to_have_text(re.compile("does not show: “Tokens 99”$"))
    visitor.click("Next")
    at_step(visitor, 5)
    assert visitor.text().startswith("The ca")
    visitor.reload()
    at_step(visitor, 5)
    visitor.click("Close the lesson")
    visitor.preset.select_option("Before the lesson")
    expect(visitor.control("top_k")).to_have_value("17")


@pytest.mark.parametrize("private", [True, False])
def test_a_model_that_is_not_offered_waits_for_the_owners_click(visit, byte_folder, bpe_folder, private):
    columns = f"columns: [{{}}, {{model: {bpe_folder}}}]"
    lesson = f"# A\n```step\ntab: compare\ntext: The\nknobs: {{max_new_tokens: 3}}\n{columns}\n```"
    with running(byte_folder, private=private) as server:
        visitor = visit(server.url)
        open_file(visitor, lesson.encode())
        expect(at_step(visitor, 1, "showing")).to_contain_text("which this server does not offer")
        expect(visitor.button(f"Load {bpe_folder}")).to_have_count(int(private))
        assert len(server.pool.loaded()) == 1
        visitor.click(f"Load {bpe_folder}" if private else f"Use {server.pool.default}")
        at_step(visitor, 1)
        expect(visitor.page.locator("#compare .sample")).to_have_count(2)
        assert len(server.pool.loaded()) == 1 + private


def five_views(visitor):
    """Puts each on the page in turn."""
    page = visitor.page
    visitor.prompt.fill('The king said "</script>```\n# ')
    visitor.set(max_new_tokens=12)
    visitor.run()
    visitor.select(3)
    yield
    visitor.run(page.locator("#write .candidate:not(.chosen) button").first.click)
    visitor.select(5)
    visitor.click("Inside the model")
    page.get_by_label("Rival").select_option(index=2)
    page.get_by_label("Shade by").first.select_option("entropy")
    yield
    visitor.set(num_beams=3)
    visitor.run()
    expect(page.locator("#write .beams")).to_be_visible()
    yield
    visitor.set(num_beams=1)
    visitor.tab("Compare")
    page.get_by_label("Second knob", exact=True).select_option("ban_eos")
    visitor.run("Compare", "#compare")
    yield
    visitor.tab("Score")
    visitor.run("Score", "#score")
    page.get_by_label("Show ids and bytes").check()
    page.locator("#score .output .token").nth(4).click()
    yield


def test_five_views_come_back_from_their_links_and_from_a_lesson_made_on_the_page(visit, tales_server, tmp_path):
    author, views, links = visit(tales_server.url), [], []
    page = author.page
    author.unfold("Lessons")
    author.click("Add to a lesson")
    page.get_by_label("The lesson's title").fill("Five <views>")
    author.unfold("Ask for a prediction first")
    page.get_by_label("The question").fill("Well?")
    page.get_by_label("Choices, one a line").fill("yes\n* no")
    for number, _ in enumerate(five_views(author), 1):
        views.append(shown(author))
        links.append(author.link())
        page.get_by_label("This step's heading").fill(f"View {number}")
        page.get_by_label("What to notice").fill(f"Notice *this* <{number}>.")
        author.click("Add this step")
        expect(page.locator(".authoring")).to_contain_text(f"has {number} step")
    assert_usable(page)
    (tmp_path / "five.md").write_bytes(author.download("Save the lesson"))

    def assert_shows(visitor, view):
        (captured, drawn), (again, drawn_again) = view, shown(visitor)
        assert (again["view"], drawn_again) == (captured["view"], drawn)

    with serving(
        "-m", "playground", "serve", "--no-browser", "--model", "tales-byte", "--lesson", str(tmp_path)
    ) as served:
        reader = visit(f"{served.url}#lesson=five")
        at_step(reader, 1, "asking")
        reader.click("no")
        for number, view in enumerate(views, 1):
            expect(at_step(reader, number)).to_contain_text(f"Notice this <{number}>.")
            assert_shows(reader, view)
            link = reader.link()
            reader.click("Next" if number < 5 else "Finish")
        reader.page.goto(link)
        at_step(reader, 5)

    friend = visit(links[0])
    for link, view in zip(links, views, strict=True):
        friend.page.goto(link)
        friend.page.wait_for_function(f"(drawn) => {_DRAWN}.join() === drawn.join()", arg=view[1])
        assert_shows(friend, view)


def test_a_notebooks_page_offers_its_lessons_first(byte_model, visit):
    with playground.launch(byte_model, lessons=SAMPLE, inline=False) as launched:
        visitor = visit(f"{launched.url}#lesson=lesson-v2")
        expect(visitor.page.locator(".banners .refusal")).to_contain_text("did you mean lesson-v1")
        visitor.unfold("Lessons")
        expect(visitor.page.locator(".lesson-list .item").first).to_have_text("A sample </script> lesson")
        expect(visitor.page.locator(".lesson-list")).not_to_contain_text("Induction")
