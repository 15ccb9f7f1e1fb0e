import csv
import io
import json
import math
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import BALANCED, PROMPT, assert_saves


@pytest.fixture
def visitor(shared_visitor):
    """With Compare's form as it first stands."""
    sweeps = [{"knob": "temperature", "values": "0.3"}, {"knob": "", "values": ""}]
    columns = [{"model": "", "settings": settings} for settings in ("The knob panel", "Greedy")]
    shared_visitor.tab("Compare")
    shared_visitor.page.evaluate(
        "async (all) => (await (await import('/playground/static/shared/views.js')).compareTab()).runOn(...all)",
        [PROMPT, {"mode": "sweep", "seeds": "1, 2", "sweeps": sweeps, "columns": columns}],
    )
    return shared_visitor


def cell_texts(visitor):
    return visitor.page.locator("#compare .sample .token-text").all_text_contents()


def test_a_sweep_of_two_knobs_over_two_seeds(visitor, tales, monkeypatch):
    page, prompt = visitor.page, "=1+1 and then the old king said to his three daughters,"
    visitor.tab("Compare")
    page.locator("#compare-prompt textarea").fill(prompt)
    page.get_by_label("Values", exact=True).fill("0,2 1,5")
    page.get_by_label("Second knob", exact=True).select_option("top_k")
    page.get_by_label("Second knob's values").fill("2, 0")
    monkeypatch.setattr(tales.runner, "speculates", False)  # wrong guesses would count as read
    read, passes = tales.runner.tokens_processed, tales.runner.forward_passes
    visitor.run("Compare", "#compare")
    assert tales.runner.tokens_processed - read <= len(prompt) + 8 * 29, "the prompt is read once"
    assert tales.runner.forward_passes - passes < 4 * 30, "the cells share their passes"
    settings = [
        {"seed": seed, "top_k": k, "temperature": level} for seed in (1, 2) for k in (2, 0) for level in (0.2, 1.5)
    ]
    runs = [tales.generate(prompt, top_p=0.95, max_new_tokens=30, **knobs) for knobs in settings]
    assert cell_texts(visitor) == [run.text for run in runs]

    parting = next(
        place for place, (one, other) in enumerate(zip(runs[0].text, runs[3].text, strict=True)) if one != other
    )
    expect(page.locator("#compare .sample").nth(3).locator(".token").nth(parting)).to_have_class(re.compile("parting"))
    expect(page.locator("#compare .plot polyline")).to_have_count(6)

    cells = json.loads(visitor.download("Export JSON"))["cells"]
    assert [cell["text"] for cell in cells] == [run.text for run in runs]
    assert cells[3]["mean_surprise"] == pytest.approx(-sum(runs[3].samples[0].logprobs) / 30 / 0.693147, abs=1e-3)
    rows = list(csv.DictReader(io.StringIO(visitor.download("Export CSV").decode("utf-8-sig"), newline="")))
    assert [(row["temperature"], row["top_k"]) for row in rows[:3]] == [("0.2", "2"), ("1.5", "2"), ("0.2", "0")]
    assert {row["prompt"] for row in rows} == {f"'{prompt}"}

    assert "Top-k 2" in "".join(assert_saves(visitor, "Diversity").itertext())

    visitor.reload()
    expect(page.locator("#compare .status")).to_contain_text("8 cells · finished")
    expect(page.locator("#compare .status")).to_be_visible()
    assert cell_texts(visitor) == [run.text for run in runs]
    expect(page.locator("#compare .moved-on")).to_be_hidden()
    page.get_by_role("button", name="Open in Write").nth(3).click()
    expect(visitor.prompt).to_have_value(prompt + runs[3].text)
    expect(visitor.tokens().nth(parting)).to_have_class(re.compile("selected"))
    visitor.select(29)
    expect(page.locator("#write .moved-on")).to_contain_text("Temperature 1.5 (now 0.8)")

    visitor.tab("Compare")
    page.get_by_role("button", name="Use settings").nth(5).click()
    for name, value in settings[5].items():
        expect(visitor.control(name)).to_have_value(str(value))
    page.locator("#compare-prompt textarea").fill("Other")
    expect(page.locator("#compare .moved-on")).to_contain_text("from an earlier prompt")


def test_columns_with_their_own_models_and_revisions(visitor, tales, hub, byte_folder, byte_model):
    hub.publish("EleutherAI/pythia-14m", byte_folder, "step8")
    page = visitor.page
    visitor.tab("Compare")
    page.get_by_label("What to compare").select_option("columns")
    page.get_by_label("Seeds").fill("3")
    page.get_by_label("Pin panel to A").click()
    expect(page.get_by_label("Settings A")).to_have_value("Pinned from the panel")
    visitor.set(temperature=1.5)
    visitor.click("Add a column")
    page.get_by_label("Model C").fill("pythia-14m@step8")
    visitor.run("Compare", "#compare")
    columns = [(tales, BALANCED), (tales, {"temperature": 0}), (byte_model, BALANCED | {"temperature": 1.5})]
    assert cell_texts(visitor) == [
        model.generate(PROMPT, seed=3, max_new_tokens=30, **knobs).text for model, knobs in columns
    ]

    before = cell_texts(visitor)
    page.get_by_label("Seeds").fill("soon")
    visitor.click("Compare")
    expect(page.locator("#compare .refusal")).to_contain_text("Seed must be a whole number")
    assert cell_texts(visitor) == before


def test_scoring_a_text_longer_than_the_context(visitor, tales):
    page, text = visitor.page, "The king had three daughters 🤗 国王. " * 20
    visitor.tab("Score")
    page.locator("#score-text textarea").fill(text)
    visitor.run("Score", "#score")
    assert page.locator("#score .output").text_content() == text
    expect(page.locator("#score .status")).to_have_text("tales-byte · finished")
    score = tales.score(text, **BALANCED)
    figures = page.locator("#score .figures dd").all_text_contents()
    assert figures[:3] == [str(len(text.encode())), f"{score.perplexity:.2f}", f"{score.bits_per_byte:.3f}"]
    forbidden = page.locator("#score .output .token").evaluate_all(
        "spans => spans.map(span => span.classList.contains('cut'))"
    )
    assert forbidden == [knob is not None for knob in score.removed_by]
    expect(page.locator("#score .effects")).to_contain_text(f"{sum(forbidden)} tokens by Top-p")

    page.get_by_label("Show ids and bytes").check()
    page.locator("#score .output .token").nth(29).click()
    expect(page.locator("#score .detail")).to_contain_text(re.compile(r"\\xf0 bytes f0.*id 240"))


def test_different_tokenizers_are_compared_in_bits_per_byte_and_a_deleted_preset_is_no_label(visitor, pythia):
    page = visitor.page
    visitor.unfold("Presets")
    page.get_by_label("Preset name").fill("Mine")
    visitor.click("Save")
    visitor.tab("Compare")
    page.get_by_label("What to compare").select_option("columns")
    page.get_by_label("Seeds").fill("3")
    page.get_by_label("Model B").fill("pythia-70m")
    page.get_by_label("Settings B").select_option("Mine")
    visitor.run("Compare", "#compare")
    [sample] = pythia.generate(PROMPT, seed=3, max_new_tokens=30, **BALANCED).samples
    bits_per_byte = -sum(sample.logprobs) / math.log(2) / len(sample.text.encode())
    expect(page.locator("#compare .plot").last).to_contain_text(re.compile(f"bits per byte.*{bits_per_byte:.2f}"))

    visitor.unfold("Presets")
    visitor.click("Delete")
    visitor.click("Compare")
    expect(page.locator("#compare .refusal")).to_contain_text("The preset of column B was deleted")


def test_xtc_never_makes_a_token_unwritable_and_an_old_score_says_so(visitor, tales):
    page = visitor.page
    visitor.tab("Score")
    visitor.set(xtc_probability=0.5, top_p=1, temperature=1)
    verdicts = set()
    for seed in ("", 1, 2):
        visitor.set(seed=seed)
        visitor.run("Score", "#score")
        verdicts.add(page.locator("#score .effects").text_content())
    assert len(verdicts) == 1
    assert re.match("These settings could have written every token. XTC only sometimes", verdicts.pop())

    expect(page.locator("#score .moved-on")).to_be_hidden()
    visitor.set(top_k=5)
    visitor.choose("Model", "pythia-70m")
    expect(page.locator("#score .moved-on")).to_contain_text("Scored with tales-byte (now pythia-70m), Top-k 0 (now 5)")


def test_a_healed_text_parts_only_where_its_words_do(visitor, pythia):
    page = visitor.page
    visitor.choose("Model", "pythia-70m")
    visitor.set(temperature=0, max_new_tokens=6)
    page.get_by_label("Knob", exact=True).select_option("token_healing")
    visitor.run("Compare", "#compare")
    plain, healed, *_ = cell_texts(visitor)
    assert healed
    assert plain.startswith(healed)
    expect(page.locator("#compare .sample footer .hint")).to_contain_text(["has not parted"] * 4)
    expect(page.locator("#compare .status")).not_to_contain_text("shares its random numbers")


def test_no_knob_of_a_column_or_a_sweep_is_dropped_in_silence(visitor):
    page = visitor.page
    visitor.set(temperature_schedule="2 until 5")
    visitor.run("Compare", "#compare")
    expect(page.locator("#compare .notice", has_text="sets the first 5 tokens")).to_be_visible()
    visitor.set(temperature_schedule="2 until 30")
    visitor.run("Compare", "#compare")
    expect(page.locator("#compare .notice", has_text="no effect for the first 30 tokens")).to_be_visible()

    visitor.set(temperature_schedule="", max_new_tokens=7, seed=9, n=2)
    page.get_by_label("What to compare").select_option("columns")
    page.get_by_label("Pin panel to A").click()
    visitor.unfold("Presets")
    page.get_by_label("Preset name").fill("Short")
    visitor.click("Save")
    page.get_by_label("Settings B").select_option("Short")
    visitor.set(max_new_tokens=4, seed="", n=1)
    visitor.run("Compare", "#compare")
    assert list(map(len, cell_texts(visitor))) == [7, 4] * 2
    expect(page.locator("#compare .sample header").first).to_contain_text("Length 7")
    expect(page.locator("#compare .notice")).to_contain_text(
        ["column A's Samples 2 and Seed 9", "column B's Samples 2 and Seed 9", "column B's Length 7"]
    )


def test_a_score_shades_where_two_models_disagree(visitor, tales, byte_folder, byte_model):
    page, text = visitor.page, "The king had three daughters."
    visitor.tab("Score")
    page.locator("#score-text textarea").fill(text)
    page.get_by_label("Compare with").fill(str(byte_folder))
    visitor.run("Score", "#score")
    score = tales.score(text, against=byte_model)
    expect(page.locator("#score .figures dd").last).to_have_text(f"{score.mean_kl / math.log(2):.3f}")
    expect(page.locator("#score .effects")).to_contain_text(f"by {max(score.kl[1:]) / math.log(2):.2f} bits")
    levels = page.locator("#score .output .token").evaluate_all(
        "spans => spans.map(span => Number(getComputedStyle(span).getPropertyValue('--level')))"
    )
    assert levels[1:] == pytest.approx([min(1, kl / math.log(2) / 2) for kl in score.kl[1:]], abs=0.011)

    page.get_by_label("Compare with").fill("")
    visitor.run("Score", "#score")
    expect(page.locator("#score .figures dd")).to_have_count(4)
    expect(page.locator("#score").get_by_label("Shade by")).to_have_value("surprise")
