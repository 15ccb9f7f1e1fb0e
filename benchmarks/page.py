"""How the page keeps up, in a real Chromium beside the server.

Usage: python benchmarks/page.py [MODEL ...]
"""

import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, expect, sync_playwright

from playground.checkpoints.spec import ModelSpec
from playground.engine.scheduler import SHARED
from playground.language_model import LanguageModel
from playground.server.access import Access
from playground.server.exposure import Exposure
from playground.server.launch import launch
from playground.server.library.database import Library
from playground.server.pool import ModelPool

# From the slider's input event to the first frame in which the chart shows the new value.
MOVE_SLIDER = """async (k) => {
  const slider = document.querySelector('#knob-top_k input[type=range]');
  const began = performance.now();
  slider.value = k;
  slider.dispatchEvent(new Event('input', {bubbles: true}));
  const why = document.querySelector('#write .why');
  while (!why.textContent.includes(`Top-k${k} tokens`)) await new Promise(requestAnimationFrame);
  return performance.now() - began;
}"""
# Resolves to the clock's time in the first frame after a run has ended on screen.
WATCH_FOR_END = """() => {
  const status = document.querySelector('#write .status');
  status.replaceChildren();
  window.ended = new Promise((resolve) => new MutationObserver(() => {
    if (status.textContent.includes('stopped')) requestAnimationFrame(() => resolve(Date.now() / 1000));
  }).observe(status, {childList: true}));
}"""
LOOK_INSIDE = """async () => {
  const why = document.querySelector('#write .why');
  const began = performance.now();
  why.querySelector('.for-inside').click();
  while (why.ariaBusy === 'true') await new Promise(requestAnimationFrame);
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - began;
}"""
# Milliseconds from a key to the frame after it.
TYPE_KEY = """async () => {
  await new Promise((resolve) => setTimeout(resolve, 80));
  const began = performance.now();
  document.execCommand('insertText', false, 'a');
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - began;
}"""


def set_knob(page: Page, name: str, value: object) -> None:
    page.locator(f"#knob-{name}").locator("input:not([type=range]), textarea").first.fill(str(value))


def generate_on_page(page: Page, prompt: str, tokens: int) -> tuple[float, float]:
    """Seconds from the click to the finished page, and how long after the model's last token that was."""
    page.locator("#prompt textarea").fill(prompt)
    set_knob(page, "max_new_tokens", tokens)
    page.wait_for_timeout(1500)
    page.evaluate(WATCH_FOR_END)
    began = page.get_by_role("button", name="Generate").evaluate("button => (button.click(), Date.now() / 1000)")
    with SHARED.jobs_changed:
        SHARED.jobs_changed.wait_for(lambda: SHARED.jobs)
        SHARED.jobs_changed.wait_for(lambda: not SHARED.jobs)
    model_done = time.time()
    page_done = page.evaluate("window.ended")
    assert re.search(f" {tokens:,} tokens", page.inner_text("#write .status"))
    return page_done - began, page_done - model_done


def generate_in_python(model: LanguageModel, prompt: str, tokens: int) -> float:
    began = time.perf_counter()
    for _ in model.generate(prompt, max_new_tokens=tokens, temperature=0.8, top_k=40, top_p=0.95, ban_eos=True):
        pass
    return time.perf_counter() - began


def measure(page: Page, name: str) -> None:
    pool = ModelPool([ModelSpec(name, device="cpu")], private=True)
    model, blocks = pool.get(pool.default), launch(pool, Access(Exposure()))
    page.goto(blocks.local_url)
    page.wait_for_selector("#write .candidate")
    page.get_by_text("Bans and biases").click()
    page.locator("#knob-ban_eos input").check()
    set_knob(page, "top_k", 40)
    rounds = [
        generate_in_python(model, f"Chapter {number}.", 400) / generate_on_page(page, f"Part {number}.", 400)[0]
        for number in range(11)
    ]
    print(f"{name}: the browser gets {median(rounds):.0%} of Python's speed")
    lag = generate_on_page(page, "Once upon a time,", 2000)[1]
    print(f"{name}: with 2,000 tokens, the page ends {lag:.3f} s after the model")
    page.wait_for_selector("#write .candidate.chosen")
    delays = [page.evaluate(MOVE_SLIDER, k) for k in range(2, 33)]
    print(
        f"{name}: the chart follows a slider in {median(delays):.0f} ms (median; slowest {max(delays):.0f} ms)",
        flush=True,
    )
    measure_inside(page, model)
    blocks.close(verbose=False)


def measure_inside(page: Page, model: LanguageModel) -> None:
    """From the click to the drawn view, after 200 tokens that the page has not asked about before."""
    ratios, words = [], " the old miller and his three sons went down to the river"
    for number in range(7):
        ids = model.tokenizer.encode(f"Chapter {number}." + words * 30)[:200]
        began = time.perf_counter()
        model.next_logits([ids[0] + 1, *ids[1:]])
        cold = time.perf_counter() - began
        page.get_by_role("button", name="Candidates", exact=True).click()
        page.locator("#prompt textarea").fill(model.tokenizer.decode(ids))
        page.wait_for_timeout(1500)
        ratios.append(page.evaluate(LOOK_INSIDE) / 1000 / cold)
    print(f"{model.name}: Inside the model is drawn in {median(ratios):.2f} of a cold prefill's time", flush=True)


def measure_typing(page: Page, library: Library | None) -> None:
    pool = ModelPool([ModelSpec("tales-byte", device="cpu")], private=True)
    access = Access(Exposure(), library=library, token=library.token if library else None)
    blocks = launch(pool, access)
    page.goto(access.address(blocks.local_url))
    page.wait_for_selector("#write .candidate")
    page.get_by_role("tab", name="Story").click()
    for paragraphs in (50, 50_000):
        book = "".join(f"Paragraph {number}. {'The miller ground his corn. ' * 14}\n" for number in range(paragraphs))
        file = {"name": "book.txt", "mimeType": "text/plain", "buffer": book.encode()}
        page.locator("#story input[type=file]").first.set_input_files(file)
        box = page.locator("#story-text textarea")
        expect(box).to_have_value(re.compile(f"Paragraph {paragraphs - 1}\\."), timeout=60_000)
        box.press("Control+End")
        delays = [page.evaluate(TYPE_KEY) for _ in range(60)]
        print(
            f"{'with' if library else 'without'} the library on disk, "
            f"a key in a story of {len(book) / 1e6:.2f} MB shows in {median(delays):.0f} ms "
            f"(median; slowest {max(delays):.0f} ms)"
        )
    blocks.close(verbose=False)


def main(names: list[str]) -> None:
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for name in names:
            with browser.new_page(viewport={"width": 1360, "height": 950}) as page:
                measure(page, name)
        with tempfile.TemporaryDirectory() as folder:
            for library in (None, Library(Path(folder))):
                with browser.new_page(viewport={"width": 1360, "height": 950}) as page:
                    measure_typing(page, library)


if __name__ == "__main__":
    main(sys.argv[1:] or ["pythia-160m", "pythia-410m"])
