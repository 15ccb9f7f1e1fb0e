import re

from playwright.sync_api import expect

from tests.support.browser import running


def take(visitor, title, view):
    visitor.unfold("Lessons")
    visitor.run(title, view)
    expect(visitor.page.locator(".lesson")).to_contain_text(title)
    expect(visitor.page.locator(f"{view} .status")).to_be_visible()
    expect(visitor.page.locator(f"{view} .refusal, {view} .moved-on:visible")).to_have_count(0)


def plotted(visitor, title):
    spoken = visitor.page.locator(f"#compare .chart[aria-label^='{title}']").get_attribute("aria-label")
    return [float(value) for value in re.findall(r": ([\d.]+)(?:;|$)", spoken)]


def test_each_lesson_shows_what_it_says_on_a_real_model(visitor, pythia):
    visitor.choose("Model", "pythia-70m")
    visitor.set(top_k=17)
    take(visitor, "Temperature", "#compare")
    assert plotted(visitor, "Mean surprise") == sorted(plotted(visitor, "Mean surprise"))
    assert plotted(visitor, "Repetition")[0] > plotted(visitor, "Repetition")[2]
    take(visitor, "Top-p against min-p", "#write")
    expect(visitor.page.locator("#write .distribution .cut text")).to_have_text(["✕ Top-p", "✕ Min-p"])
    take(visitor, "Why greedy loops", "#write")
    assert visitor.text().count(visitor.text()[-30:]) > 2
    take(visitor, "Penalties", "#compare")
    plain, *penalised = plotted(visitor, "Repetition")
    assert plain > max(penalised)
    boxed = visitor.page.locator("#compare .sample").nth(2).locator(".parting").text_content()
    visitor.page.get_by_role("button", name="Open in Write").nth(2).click()
    expect(visitor.page.locator("#write .token.selected")).to_have_text(boxed)
    expect(visitor.page.locator("#write .fate", has_text="DRY strength, then Temperature")).to_be_visible()
    visitor.reload()
    take(visitor, "Bytes against tokens", "#compare")
    expect(visitor.preset.locator("option", has_text="Before the lesson")).to_have_count(1)
    expect(visitor.page.locator("#compare .plot").last).to_contain_text("bits per byte")
    visitor.preset.select_option("Before the lesson")
    expect(visitor.control("top_k")).to_have_value("17")


def test_with_one_model_the_last_lesson_shows_its_bytes(visit, bpe_folder):
    with running(bpe_folder, private=False) as server:
        visitor = visit(server.url)
        take(visitor, "Bytes against tokens", "#score")
        expect(visitor.page.locator("#score .as-tokens .token").last).to_have_attribute("data-facts", re.compile("2e"))
