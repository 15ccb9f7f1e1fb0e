import math
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import BALANCED, PROMPT, assert_saves


@pytest.fixture
def visitor(shared_visitor):
    return shared_visitor


def chart(visitor):
    """Per row: the token, its raw and final percentages, and its fate."""
    cells = "rows => rows.map(row => [0, 2, 3, 4].map(column => row.children[column].textContent))"
    return visitor.page.locator("#write .candidate").evaluate_all(cells)


def test_the_next_token_of_a_prompt_follows_the_sliders_without_a_forward_pass(visitor, tales):
    with visitor.page.expect_response(lambda response: "The old k" in (response.request.post_data or "")):
        visitor.prompt.fill("The old k")
    expect(visitor.page.locator("#write .candidate code").first).to_have_text("i")
    probs = tales.next_logits("The old k").softmax(0)
    assert float(chart(visitor)[0][1].strip(">%")) == pytest.approx(100 * probs.max().item(), abs=0.51)

    passes = tales.runner.forward_passes
    visitor.set(top_p=1, top_k=2)
    expect(visitor.page.locator("#write .funnel li").last).to_contain_text("Top-k2 tokens")
    visitor.page.locator("#knob-top_k input[type=range]").press("ArrowRight")
    expect(visitor.page.locator("#write .funnel li").last).to_contain_text("Top-k3 tokens")
    assert ["✕\xa0Top-k" in row[3] for row in chart(visitor)] == [False] * 3 + [True] * 5
    assert tales.runner.forward_passes == passes


def test_shading_hovering_and_the_arrow_keys(visitor, tales):
    visitor.set(top_k=300)
    visitor.run()
    expect(visitor.page.locator("#write .effects")).to_contain_text(re.compile("Top-p cut most.*Top-k changed nothing"))
    sample = tales.generate(PROMPT, seed=1, max_new_tokens=30, **BALANCED).samples[0]
    tokens = visitor.page.locator("#write .token")
    opacities = "spans => spans.map(span => Number(getComputedStyle(span).backgroundColor.match(/[\\d.]+/g)[3]))"
    surprising = sample.logprobs.index(min(sample.logprobs))
    assert (shades := tokens.evaluate_all(opacities))[surprising] == max(shades)
    visitor.page.locator("#write .legend select").select_option("probability")
    assert (shades := tokens.evaluate_all(opacities))[surprising] == min(shades)
    expect(visitor.page.locator("#write .legend")).to_contain_text("100%")
    visitor.page.locator("#write .legend select").select_option("surprise")

    visitor.point_at(tokens.nth(surprising))
    expect(visitor.page.get_by_role("tooltip")).to_contain_text(
        f"{-min(sample.logprobs) / math.log(2):.1f} bits of surprise"
    )
    visitor.select(2)
    visitor.click("Next token")
    expect(tokens.nth(3)).to_have_class(re.compile("selected"))
    expect(visitor.page.locator("#write .why h2 code")).to_have_text(sample.text[3].replace(" ", "␣"))
    visitor.prompt.evaluate(f"box => box.setSelectionRange({len(PROMPT) + 5}, {len(PROMPT) + 5})")
    visitor.prompt.press("ArrowRight")
    expect(tokens.nth(6)).to_have_class(re.compile("selected"))
    visitor.page.keyboard.press("Control+End")
    expect(visitor.page.locator("#write .why h2")).to_contain_text("What comes next?")


@pytest.mark.parametrize("name", ["tales-byte", "pythia-70m"])
def test_branching_and_walking_the_tree(visitor, tales_server, pythia, name, monkeypatch):
    visitor.choose("Model", name)
    model = tales_server.pool.get(name)
    visitor.set(seed="", max_new_tokens=12, top_k=3, frequency_penalty=0.5, ban_eos=True)
    original = visitor.run()
    visitor.select(5)
    visitor.set(max_new_tokens=7)
    monkeypatch.setattr(model.runner, "speculates", False)  # wrong guesses would count as read
    read = model.runner.tokens_processed
    assert visitor.run(visitor.page.locator("#write .candidate.chosen button").click) == original
    assert model.runner.tokens_processed == read, "the same token replays the text, all from the cache"

    visitor.select(5)
    removed = visitor.page.locator("#write .candidate.removed").first
    label = removed.locator("code").text_content()
    branched = visitor.run(removed.get_by_role("button").click)
    assert branched != original
    expect(visitor.page.locator("#write .token").nth(5)).to_have_class(re.compile("picked"))
    expect(visitor.page.locator("#write .why h2 code")).to_have_text(label)

    visitor.unfold("Branches and history (3 runs)")
    for number, text in ((1, original), (3, branched)):
        visitor.page.locator("#write .branch").nth(number).click()
        expect(visitor.page.locator("#write .backdrop")).to_have_js_property("textContent", text)


def test_stepping_writes_what_a_run_would(visitor, tales):
    texts = [visitor.run("Step") for _ in range(4)]
    whole = tales.generate(PROMPT, seed=1, max_new_tokens=4, **BALANCED).text
    assert texts == [PROMPT + whole[:length] for length in (1, 2, 3, 4)]
    expect(visitor.page.locator("#write .why h2")).to_contain_text("What comes next?")


def test_the_chart_is_the_runs_own_until_a_slider_moves_and_says_which(visitor):
    page, funnel = visitor.page, visitor.page.locator("#write .funnel")
    visitor.set(top_k=3)
    visitor.run()
    visitor.set(top_k=2)
    expect(funnel).to_contain_text("Top-k2 tokens")
    expect(page.get_by_role("button", name="With the panel's knobs")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#write .moved-on")).to_contain_text("Written with Top-k 3 (now 2).")
    visitor.reload()
    expect(funnel).to_contain_text("Top-k3 tokens")
    expect(page.get_by_role("button", name="As written")).to_have_attribute("aria-pressed", "true")

    visitor.set(logit_bias="nonsense")
    expect(page.locator("#write .why .refusal")).to_contain_text("Biases needs entries")
    expect(page.locator("#write .candidate")).to_have_count(0)
    visitor.click("Restore these")
    expect(funnel).to_contain_text("Top-k3 tokens")
    expect(page.locator("#write .moved-on")).to_be_hidden()


def test_the_curve_shows_each_cut_and_charts_are_saved_for_slides(visitor):
    visitor.set(top_k=4, top_p=1, banned_phrases='" "', logit_bias='"<": 9')
    expect(visitor.page.locator("#write .distribution .cut text")).to_have_text(["✕ Banned phrases", "✕ Top-k"])
    for chart, words in (("Candidates", "✕ Banned phrases"), ("Distribution", "✕ Top-k")):
        assert words in "".join(assert_saves(visitor, chart).itertext()).replace("\xa0", " ")


def test_beams_have_a_view_and_are_described_as_beams(visitor, tales):
    page = visitor.page
    visitor.set(num_beams=3, max_new_tokens=12)
    text = visitor.run()
    assert text == PROMPT + tales.generate(PROMPT, num_beams=3, max_new_tokens=12).text
    chosen = page.locator("#write .beam.chosen text:first-of-type")
    expect(chosen.first).to_be_visible()
    assert text.startswith(PROMPT + "".join(chosen.all_text_contents()).replace("␣", " "))
    assert page.locator("#write .beam").count() == 3 * chosen.count()
    assert page.locator("#write .beam.died").count() > 0
    assert "step 1" in "".join(assert_saves(visitor, "Beams").itertext())
    expect(page.locator("#write .notice", has_text="does not sample")).to_have_count(1)
    expect(page.locator("#write")).not_to_contain_text("No knob is on")
    visitor.run("Retry")
    expect(page.locator("#write .notice").first).to_contain_text("Beam search has no randomness")

    visitor.start_long_run()
    visitor.click("Stop")
    expect(visitor.status).to_contain_text("3 beams · stopped: by you")
    steps = visitor.tokens().count()
    assert visitor.text() == PROMPT + tales.generate(PROMPT, num_beams=3, max_new_tokens=steps, ban_eos=True).text


def test_particles_live_and_die_in_the_beams_view_which_says_how_likely_the_constraint_was(visitor, tales):
    page, knobs = visitor.page, {"particles": 12, "regex": "( [a-df-z]+){3}", "top_p": 1, "seed": 5, "n": 2}
    visitor.set(**knobs, max_new_tokens=12)
    visitor.run()
    samples = tales.generate(PROMPT, **BALANCED | knobs, max_new_tokens=12).samples
    assert visitor.samples() == [sample.text for sample in samples]
    finding = page.locator("#write .beams .finding")
    expect(finding).to_contain_text("Left to itself, the model would have met the constraints")
    percentage = float(re.search(r"([\d.]+)% of the time", finding.text_content())[1])
    assert percentage == pytest.approx(100 * math.exp(samples[0].constraint_logprob), rel=0.06)
    chosen = page.locator("#write .beam.chosen text:first-of-type").all_text_contents()
    assert chosen
    assert samples[0].text.startswith("".join(chosen).replace("␣", " "))
    assert page.locator("#write .beam.died").count() > 0

    visitor.start_long_run(regex="", n=1)
    visitor.click("Stop")
    expect(visitor.status).to_contain_text("12 particles · seed 5 · stopped: by you")
    assert visitor.tokens().count() > 0


def test_the_tokens_that_samples_share_can_be_selected(visitor):
    text = visitor.run()
    visitor.set(n=3)
    visitor.run("Continue")
    visitor.select(3)
    expect(visitor.page.locator("#write .why h2 code")).to_have_text(text[len(PROMPT) + 3].replace(" ", "␣"))


def test_the_stage_that_cost_a_token_its_lead_is_named(visitor):
    page, text = visitor.page, "the king said to the king said to the kin"
    visitor.prompt.fill(text)
    visitor.set(temperature=0, top_p=1, dry_multiplier=3)
    expect(page.locator("#write .candidate .fate").first).to_have_text("✕ DRY strength, then Temperature")
    steps = r"Model: \S+ \(rank 1\)\s→ DRY strength: \S+ \(rank \d+\)\s→ Temperature: removed"
    expect(page.locator("#write .steps")).to_have_text([re.compile(steps)])
    assert "DRY strength" in "".join(assert_saves(visitor, "Candidates").find("{*}g").itertext())
    visitor.click("Show each stage")
    expect(page.locator("#write .steps")).to_have_count(page.locator("#write .candidate").count())
    visitor.click("Hide the stages")


BROKEN_WORDS = """table => {
    const broken = [], texts = document.createTreeWalker(table, NodeFilter.SHOW_TEXT);
    while (texts.nextNode())
        for (const { 0: word, index } of texts.currentNode.data.matchAll(/[^\\s-]+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, index);
            range.setEnd(texts.currentNode, index + word.length);
            if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) broken.push(word);
        }
    return broken;
}"""


@pytest.mark.parametrize("width", [390, 1280])
def test_no_word_of_the_candidates_is_broken(visitor, pythia, width):
    visitor.choose("Model", "pythia-70m")
    visitor.set(temperature=0, logit_bias='" responsibilities": 100')
    visitor.page.set_viewport_size({"width": width, "height": 900})
    table = visitor.page.locator("#write .candidates table")
    expect(table).to_contain_text("␣responsibilities")
    assert table.evaluate(BROKEN_WORDS) == []
    assert table.evaluate("table => table.scrollWidth <= table.parentElement.offsetWidth")
    assert table.locator("code").evaluate_all("all => all.every(code => code.scrollWidth <= code.clientWidth)")
