import json

from playwright.sync_api import expect

from tests.ui.test_access import assert_usable


def test_many_prompts_give_pythons_table_and_a_stopped_study_keeps_its_texts(visitor, tales):
    page, prompts, references = visitor.page, ["The king", "The <b>wolf"], [" said nothing", " ran home"]
    visitor.tab("Compare")
    page.get_by_label("Many prompts").check()
    page.get_by_label("Values", exact=True).fill("0.5, 1.5")
    visitor.upload(
        "#compare", "p.csv", "Prompt;Human\r\nThe king; said nothing\r\nThe <b>wolf; ran home".encode("utf-16")
    )
    expect(page.locator("#compare .source")).to_contain_text("2 prompts and references from p.csv")
    visitor.click("Compare")
    expect(page.locator("#compare .status")).to_contain_text("10 texts · finished")
    settings = {f"Temperature {level}": {"temperature": level} for level in (0.5, 1.5)}
    study = tales.study(prompts, settings, references=references, seeds=[1, 2], top_p=0.95, max_new_tokens=30)
    cells = page.get_by_role("group", name="The measures").locator("th, td")
    expect(cells).to_have_text([cell for row in study.shown_rows() for cell in row])
    exported = json.loads(visitor.download("Export JSON"))
    assert [text["text"] for text in exported["texts"]] == list(study.samples.text)
    assert visitor.download("Save the figure as PNG").startswith(b"\x89PNG")
    assert_usable(page)
    visitor.reload()
    expect(cells.last).to_be_visible()
    expect(page.locator("#compare .source")).to_contain_text("2 prompts and references from p.csv")
    expect(page.locator("#compare .moved-on")).to_be_hidden()
    with page.expect_request("**/api/study") as asked:
        visitor.click("Compare")
    assert [asked.value.post_data_json[name] for name in ("prompts", "references")] == [prompts, references]
    expect(page.locator("#compare .stop")).to_be_hidden()

    visitor.click("Use the box")
    page.locator("#compare-prompt textarea").fill("One\n\nTwo")
    page.get_by_label("Knob", exact=True).select_option("max_new_tokens")
    page.get_by_label("Values", exact=True).fill("3, 30000")
    visitor.set(ban_eos=True)
    visitor.click("Compare")
    expect(page.locator("#compare .status")).to_contain_text("4 of 8 texts")
    visitor.click("Stop")
    expect(page.locator("#compare .status")).to_contain_text("4 texts · stopped early")
    expect(cells).to_have_count(12)
