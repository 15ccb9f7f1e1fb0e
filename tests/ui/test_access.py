from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe


def assert_usable(visitor):
    results = Axe().run(visitor.page, context={"include": ["#masthead", "#tabs .view", "#knobs .view", "#picker"]})
    serious = [problem for problem in results.response["violations"] if problem["impact"] in ("serious", "critical")]
    assert [
        (problem["id"], problem["nodes"][0]["html"], problem["nodes"][0]["failureSummary"]) for problem in serious
    ] == []
    assert results.response["passes"]
    assert visitor.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "nothing sticks out sideways"


@pytest.mark.parametrize(("scheme", "width"), [("light", 1360), ("dark", 390)])
def test_every_tab_passes_axe(visit, tales_server, scheme, width):
    visitor = visit(tales_server.url, color_scheme=scheme, viewport={"width": width, "height": 900})
    visitor.prompt.fill("The 国王 🤗 said,")
    visitor.set(seed=1, max_new_tokens=20, n=2, sampler_order="top_p, temperature")
    visitor.run()
    for title in ("Branches and history", "Save, export or import presets", "Show code"):
        visitor.page.get_by_text(title).click()
    visitor.page.locator("#write .candidate").first.wait_for()
    assert_usable(visitor)
    for tab in ("Compare", "Score", "Story"):
        visitor.tab(tab)
        if tab == "Story":
            visitor.upload(
                "#story-editor", "tale.json", (Path(__file__).parents[1] / "data/stories/kobold-1.json").read_bytes()
            )
            for title in ("World info (3", "Output", "What the model sees"):
                visitor.page.locator("#story summary", has_text=title).click()
        visitor.run("Generate" if tab == "Story" else tab, f"#{tab.lower()}")
        assert_usable(visitor)
