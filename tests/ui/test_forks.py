import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import BALANCED, PROMPT, assert_saves, eventually
from tests.ui.test_access import assert_usable


def test_shading_by_outcome_and_grouped_samples(shared_visitor, tales):
    visitor, page = shared_visitor, shared_visitor.page
    expect(page.locator("#write .forks")).to_be_hidden()
    text = visitor.run().removeprefix(PROMPT)
    outcome = re.escape(text[20:25])
    expected = tales.forks(PROMPT, text, outcome, 6, seed=1, **BALANCED)
    page.locator("#write").get_by_label("Shade by").select_option("outcome")
    page.get_by_label("Precision", exact=True).select_option("Rough")
    page.get_by_label("Outcome", exact=True).fill("(")
    visitor.click("Find where")
    expect(page.locator("#write .forks .refusal")).to_contain_text("no usable regular expression")
    page.get_by_label("Outcome", exact=True).fill(outcome)
    page.keyboard.press("Enter")
    expect(page.locator("#write .forks .finding")).to_have_text(expected.finding)
    levels = visitor.tokens().evaluate_all(
        "spans => spans.map(span => getComputedStyle(span).getPropertyValue('--level'))"
    )
    assert list(map(float, levels)) == pytest.approx(expected.to_frame().probability.tolist(), abs=0.006)

    page.get_by_role("slider", name="Point of the text").press("Home")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#write .forks .detail")).to_contain_text("After token 1,")
    expect(visitor.tokens().first).to_have_class(re.compile("selected"))
    own = min(each for each in expected.continuations if each.place >= 1).text
    expect(page.locator("#write .continuations")).to_contain_text(own.replace("\n", "↵"))
    assert_saves(visitor, "Outcome")
    assert_usable(page)

    visitor.set(max_new_tokens=200)
    visitor.run("Continue")
    expect(page.locator("#write .forks .finding")).to_be_hidden()
    page.get_by_label("Outcome", exact=True).fill("@")
    visitor.click("Find where")
    expect(page.locator("#write .forks .finding")).to_contain_text("So far")
    page.locator("#write .forks").get_by_role("button", name="Stop").click()
    eventually(lambda: not tales.runs_in_progress, 5)

    visitor.prompt.fill("The old k")
    visitor.set(max_new_tokens=3, n=4, temperature=0.1)
    visitor.run()
    expect(page.locator("#write .answers")).to_have_text("All 4 samples say the same. Entropy 0.0 of at most 2.0 bits.")
