import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import BALANCED, PROMPT

PRESETS = Path(__file__).parents[1] / "data" / "presets"


@pytest.fixture
def visitor(shared_visitor):
    return shared_visitor


def save_preset(visitor, name):
    visitor.unfold("Presets")
    visitor.page.get_by_label("Preset name").fill(name)
    visitor.click("Save")
    expect(visitor.preset.locator(":checked")).to_have_text(name)


def preset_tool(visitor, name):
    visitor.unfold("Presets")
    visitor.click(name)


def test_presets_are_saved_updated_exported_and_imported(visitor):
    page = visitor.page
    visitor.set(top_k=8, max_new_tokens=128)
    save_preset(visitor, "<b>Mine</b>")
    visitor.set(top_k=7)
    preset_tool(visitor, "Update")
    expect(page.locator("#panel .good")).to_contain_text("Updated")
    visitor.unfold("Presets")
    exported = visitor.download("Export")
    assert json.loads(exported)["knobs"]["top_k"] == 7

    visitor.upload("#panel", "kobold.presets", (PRESETS / "kobold.presets").read_bytes())
    expect(visitor.control("top_k")).to_have_value("500")
    visitor.upload("#panel", "webui.yaml", (PRESETS / "webui.yaml").read_bytes())
    expect(page.locator("#panel .messages")).to_contain_text("Not carried over from webui: Smoothing curve")
    expect(visitor.control("top_p")).to_have_value("0.9")
    visitor.upload("#panel", "cut.json", exported[:-20])
    expect(page.locator("#panel .refusal")).to_contain_text("cut.json is not valid JSON")
    assert visitor.control("top_p").input_value() == "0.9"
    visitor.unfold("Presets")
    assert json.loads(visitor.download("Export"))["name"] == "webui"

    visitor.reload()
    renamed = exported.replace(b"<b>Mine</b>", b"Again")
    for load in (
        lambda: visitor.preset.select_option("<b>Mine</b>"),
        lambda: visitor.upload("#panel", "a.json", renamed),
    ):
        visitor.set(max_new_tokens=50)
        load()
        expect(visitor.control("max_new_tokens")).to_have_value("128")
        expect(visitor.control("top_k")).to_have_value("7")


def test_a_deleted_preset_stays_deleted_beside_another_tab_until_that_is_undone(visitor):
    save_preset(visitor, "Ours")
    other = visitor.another_tab()
    expect(other.preset).to_contain_text("Ours")
    preset_tool(visitor, "Delete")
    other.set(top_k=3)
    other.reload()
    for tab in (visitor, other):
        expect(tab.preset).not_to_contain_text("Ours")
    visitor.page.locator("#panel").get_by_role("button", name="Undo").click()
    expect(other.preset).to_contain_text("Ours")
    other.page.close()


def test_a_number_box_takes_a_valid_value_beyond_its_slider_and_refuses_another_there(visitor, tales):
    page = visitor.page
    visitor.set(top_k=1000, n=20, max_new_tokens=3)
    visitor.control("temperature").fill("")
    visitor.control("top_p").fill("7")
    visitor.prompt.focus()
    expect(page.locator("#knob-temperature .problem")).to_contain_text("Temperature must be a number")
    expect(page.locator("#knob-top_p .problem")).to_contain_text("at most 1, not 7")
    expect(page.locator("#knob-top_k input[type=range]")).to_have_value("1000")
    visitor.click("Generate")
    expect(page.locator("#write .refusal").first).to_contain_text("Temperature must be a number")

    visitor.control("temperature").press_sequentially("0,8")
    visitor.set(top_p=0.95)
    expect(page.locator("#knobs .problem")).to_have_count(0)
    visitor.run()
    expected = tales.generate(PROMPT, top_k=1000, n=20, seed=1, max_new_tokens=3, **BALANCED)
    assert visitor.samples() == [sample.text for sample in expected.samples]
    assert "top_k=1000" in visitor.code()[0]


def test_knobs_are_found_listed_while_on_and_switched_off_in_one_click(visitor):
    page, search = visitor.page, visitor.page.get_by_label("Find a knob")
    for words, name in (("nucleus", "top_p"), ("stop sequence", "stop")):
        search.fill(words)
        expect(page.locator(".knob:visible")).to_have_id(f"knob-{name}")
    search.fill("stop str")
    expect(page.locator(".knob:visible")).to_have_count(1)
    expect(page.locator("#knob-stop")).to_contain_text(re.compile(r"line; \\n is a line break"))
    search.fill("dry strength")
    page.locator("#knob-dry_multiplier input[type=number]").fill("0.8")
    search.fill("")
    expect(page.locator(".knob:visible")).to_have_count(6)
    expect(page.locator("#active .chip")).to_contain_text(["Temperature 0.8", "Top-p 0.95", "DRY strength 0.8"])
    visitor.click("DRY strength 0.8: switch off")
    expect(visitor.control("dry_multiplier")).to_have_value("0")


def test_the_order_changes_by_dragging_and_from_the_keyboard(visitor, tales):
    typed, stage = visitor.control("sampler_order"), lambda name: visitor.page.locator(f"#order [data-stage={name}]")
    stage("top_p").drag_to(stage("temperature"))
    expect(typed).to_have_value(re.compile("dry_multiplier, top_p, temperature"))
    stage("top_k").press("ArrowUp")
    visitor.page.keyboard.press("ArrowUp")
    visitor.page.keyboard.press("ArrowUp")
    expect(typed).to_have_value(re.compile("top_p, top_k, temperature"))
    visitor.set(temperature=4)
    expected = tales.generate(
        PROMPT, seed=1, max_new_tokens=30, temperature=4, top_p=0.95, sampler_order=["top_p", "temperature"]
    )
    assert visitor.run() == PROMPT + expected.text


def test_the_refusal_of_a_wrong_model_goes_with_the_name(visitor):
    page, box = visitor.page, visitor.page.get_by_label("Model", exact=True)
    box.fill("nonesuch")
    box.press("Enter")
    expect(page.locator("#picker .refusal")).to_contain_text("There is no model")
    visitor.click("Generate")
    expect(page.locator("#write .refusal")).to_contain_text("There is no model")
    box.fill("tales-byte")
    box.press("Enter")
    visitor.wait_for_model()
    expect(page.locator(".refusal")).to_have_count(0)
