"""A watermark and rewound bans on the page."""

import json

from playwright.sync_api import expect

from playground.sampling.presets.links import Link
from tests.support.browser import eventually

KEY = "xyzzy-plugh"
_STORED = """async () => {
  const done = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  const all = [{ ...localStorage }, { ...sessionStorage }];
  for (const { name } of await indexedDB.databases()) {
    const database = await done(indexedDB.open(name));
    for (const store of database.objectStoreNames)
      all.push(await done(database.transaction(store).objectStore(store).getAll()));
    database.close();
  }
  return all;
}"""


def test_a_text_is_marked_scored_and_shared_and_the_key_is_stored_nowhere(visitor, tales):
    page = visitor.page
    visitor.set(watermark_key=KEY, seed=1, max_new_tokens=150, banned_patterns=r"\bthe \w", rewind_bans=True)
    text = visitor.run()
    assert tales.detect(text, key=KEY).p_value < 1e-3
    place = visitor.tokens().evaluate_all("spans => spans.findIndex((span) => span.matches('.rewound'))")
    visitor.select(place)
    expect(page.locator("#write .why")).to_contain_text("Taken back here: “the ")

    link, code = visitor.link(), visitor.code()
    visitor.tab("Score")
    page.locator("#score-text textarea").fill(text)
    visitor.run("Score", "#score")
    expect(page.locator("#score .effects")).to_contain_text(tales.detect(text, key=KEY).verdict)
    expect(page.locator("#score").get_by_label("Shade by")).to_have_value("watermark")
    shaded = page.locator("#score .output .token").evaluate_all(
        "spans => spans.map((span) => Number(getComputedStyle(span).getPropertyValue('--level')) > 0.2)"
    )
    assert shaded == [(nats or 0) > 2.025 for nats in tales.detect(text, key=KEY).evidence]

    eventually(lambda: "is found" in json.dumps(page.evaluate(_STORED)))
    stored = json.dumps(page.evaluate(_STORED))
    assert "watermark_key" in stored
    assert KEY not in f"{stored} {code} {Link.decode(link.partition('#run=')[2])} {page.inner_text('body')}"

    visitor.reload()
    expect(page.get_by_text("Watermark key is off, as a secret is never saved")).to_be_visible()
    visitor.tab("Write")
    visitor.prompt.fill("Something else")
    page.goto(link)
    expect(page.get_by_text("This link needs a secret")).to_be_visible()
    visitor.set(watermark_key=KEY)
    visitor.click("Open the link")
    expect(page.locator("#write .backdrop")).to_have_js_property("textContent", text)
