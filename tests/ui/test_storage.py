import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import playground
from tests.support.browser import PROMPT, running

DATA = Path(__file__).parents[1] / "data"
VERSION_1 = {name: json.dumps(value) for name, value in json.loads((DATA / "browser-v1.json").read_text()).items()}
OURS_IN_LOCAL_STORAGE = "Object.fromEntries(Object.entries(localStorage).filter(([key]) => key.startsWith('lm-')))"
FULL_DISK = """const put = IDBObjectStore.prototype.put;
IDBObjectStore.prototype.put = function (...values) {
  if (!window.hasRoom) throw new DOMException("", "QuotaExceededError");
  return put.apply(this, values);
}"""
# A real full disk shows only when a transaction commits. This one stays full, in every tab, until it is told otherwise.
DISK = """const { put } = IDBObjectStore.prototype, { commit } = IDBTransaction.prototype;
IDBObjectStore.prototype.put = function (...values) {
  const request = put.apply(this, values), { transaction } = this;
  if (localStorage.disk === "full" && !transaction.isDoomed) {
    transaction.isDoomed = true;
    request.addEventListener("success", () => transaction.abort());
  }
  return request;
};
IDBTransaction.prototype.commit = function () { if (!this.isDoomed) commit.call(this) };"""
BUSY_DISK = """() => new Promise((resolve) => {
  indexedDB.open("lm-playground").onsuccess = ({ target }) => {
    const store = target.result.transaction(["items", "parts", "settings"], "readwrite").objectStore("parts");
    const keepBusy = () => { if (!window.isFree) store.count().onsuccess = keepBusy; };
    resolve(keepBusy());
  };
})"""
OPEN_STORE = """async () => {
  window.database = await (await import("/database.js")).Database.open();
  window.Preference = (await import("/preference.js")).Preference;
  window.create = (id) => database.create({ item: { id, kind: "text", name: "Old", updated: 1 }, parts: [] });
  window.write = (insert) => database.put("a", [{ id: 1, insert }]);
  window.stored = async () => (await database.storedParts("a"))[0]?.insert;
}"""
STORE = Path(playground.__file__).parent / "ui/static/store"
STORE_URL = "http://localhost/"  # answered by the test itself; no request leaves the browser
NOTES = "Object.keys(localStorage).filter((key) => key.startsWith('lm-playground-journal'))"


def with_storage(visit, url, entries, **options):
    stored = [{"name": name, "value": value} for name, value in entries.items()]
    state = {"cookies": [], "origins": [{"origin": url.rstrip("/"), "localStorage": stored}]}
    return visit(url, storage_state=state, **options)


def shelf(visitor, section):
    if not visitor.page.get_by_role("dialog").is_visible():
        visitor.click("Library")
    return visitor.page.get_by_role("region", name=section).locator(".name")


def test_work_survives_a_reload_and_a_restart(visit, byte_folder):
    with running(byte_folder, "tales-byte") as server:
        visitor = visit(server.url)
        visitor.choose("Model", "tales-byte")
        visitor.set(max_new_tokens=20, dry_multiplier=1, stop="zz")
        first, second = visitor.run(), visitor.run("Retry")
        server.stop()
        visitor.type(" Half a thought")
        visitor.click("Generate")
        expect(visitor.page.locator("#write .refusal").first).to_contain_text("did not answer")
        server.start()
        visitor.reload()
        expect(visitor.prompt).to_have_value(second + " Half a thought")
        expect(visitor.page.get_by_label("Model", exact=True)).to_have_value("tales-byte")
        expect(visitor.control("dry_multiplier")).to_have_value("1")
        expect(visitor.control("stop")).to_have_value("zz")
        for text in (second, first):
            visitor.click("Undo")
            expect(visitor.prompt).to_have_value(text)


def test_a_reload_during_a_run_keeps_its_text_and_is_no_error(visitor):
    visitor.start_long_run()
    text = visitor.text()
    visitor.reload()
    expect(visitor.status).to_contain_text("stopped: the page was closed")
    assert visitor.text().startswith(text)


def test_an_example_does_not_take_the_typed_text(visitor):
    visitor.prompt.fill("My own beginning")
    visitor.click("Recipe")
    expect(visitor.prompt).to_have_value(re.compile("apple cake"))
    visitor.unfold("Branches and history")
    visitor.click("My own beginning")
    expect(visitor.prompt).to_have_value("My own beginning")


def test_two_tabs_each_keep_their_text_and_knobs(visitor):
    shared = visitor.run()
    visitor.page.wait_for_timeout(500)  # until a new tab would open this text too
    other = visitor.another_tab()
    texts = []
    for tab, word, k in ((visitor, " Left", 3), (other, " Right", 4)):
        tab.type(word)
        tab.set(top_k=k)
        texts.append(tab.run("Continue"))
        assert texts[-1].startswith(shared + word)
    for tab, text, k in zip((visitor, other), texts, "34", strict=True):
        tab.reload()
        expect(tab.prompt).to_have_value(text)
        expect(tab.control("top_k")).to_have_value(k)
    other.unfold("Branches and history")
    expect(other.page.locator("#write .branch", has_text="Left").first).to_be_visible()


def assert_holds_the_version_1_sample(visitor):
    for section, names in {"Stories": ["Kept"], "Presets": ["Mine"]}.items():
        expect(shelf(visitor, section)).to_contain_text(names)
    assert sorted(shelf(visitor, "Texts").all_text_contents()) == ["Once", "Thrice", "Twice"]
    visitor.click("Kept")
    expect(visitor.story).to_have_value("One. Two.")
    expect(visitor.page.get_by_label("Memory", exact=True)).to_have_value("M")
    shelf(visitor, "Texts").get_by_text("Once").click()
    expect(visitor.prompt).to_have_value("Once a Z")
    expect(visitor.tokens().nth(3)).to_have_class(re.compile("picked"))
    visitor.unfold("Branches and history")
    visitor.page.locator("#write .branch", has_text="a k").click()
    expect(visitor.prompt).to_have_value("Once a k")


def test_version_1_migrates_whole(visit, tales_server):
    visitor = with_storage(visit, tales_server.url, VERSION_1)
    page = visitor.page
    assert page.evaluate(OURS_IN_LOCAL_STORAGE) == {}
    visitor.reload()
    expect(visitor.prompt).to_have_value("Once a Z")
    expect(visitor.control("top_k")).to_have_value("7")
    expect(visitor.preset.locator(":checked")).to_contain_text("Mine")
    expect(page.locator("#write .legend select")).to_have_value("entropy")
    visitor.click("Undo")
    expect(visitor.prompt).to_have_value("Once a k")
    for tab, text in (("Score", "Thrice"), ("Story", "One. Two."), ("Compare", "Twice")):
        visitor.tab(tab)
        expect(page.locator(".surface textarea:visible")).to_have_value(text)
    expect(page.get_by_label("Seeds")).to_have_value("8, 9")
    expect(page.locator("[aria-label='Settings B'] :checked")).to_have_text("Pinned: Top-k 2")
    assert_holds_the_version_1_sample(visitor)
    assert visitor.run("Continue").startswith("Once a k")


def test_a_version_2_export_opens_and_is_not_added_twice(visitor):
    for news in ("Imported 7 items", "Imported 0 items"):
        shelf(visitor, "Texts")
        visitor.upload(".library", "all.json", (DATA / "browser-v2.json").read_bytes())
        expect(visitor.page.locator(".library .good")).to_contain_text(news)
    shelf(visitor, "Comparisons").click()
    expect(visitor.page.locator("#compare .sample")).to_have_count(4)
    shelf(visitor, "Scores").click()
    expect(visitor.page.locator("#score .output")).to_have_text("Thrice")
    assert_holds_the_version_1_sample(visitor)


def test_with_a_full_disk_version_1_stays_and_new_work_can_be_exported(visit, tales_server):
    visitor = with_storage(
        visit, tales_server.url, VERSION_1, prepare=lambda context: context.add_init_script(FULL_DISK)
    )
    warning = visitor.page.locator(".banners .refusal")
    expect(warning).to_contain_text("storage is full")
    assert visitor.page.evaluate(OURS_IN_LOCAL_STORAGE) == VERSION_1
    visitor.type("ebra")
    shelf(visitor, "Texts")
    assert b'"ebra"' in visitor.download("Export all")
    visitor.click("Close")
    visitor.page.evaluate("window.hasRoom = true")
    visitor.type("!")
    expect(warning).to_have_count(0)
    visitor.reload()
    expect(visitor.prompt).to_have_value("Once a Zebra!")


def test_damaged_or_newer_state_is_never_overwritten(visit, tales_server):
    entries = {"lm-playground/write": '{"version": 1, "da', "lm-playground/panel": '{"version": 99, "data": {}}'}
    visitor = with_storage(visit, tales_server.url, entries)
    for words in ("damaged", "newer release"):
        expect(visitor.page.locator(".banners")).to_contain_text(words)
    assert visitor.page.evaluate(OURS_IN_LOCAL_STORAGE) == entries
    visitor.page.evaluate("""new Promise(done => {
        indexedDB.open('lm-playground', 99).onsuccess = ({target}) => done(target.result.close()) })""")
    visitor.reload()
    expect(visitor.page.locator(".banners")).to_contain_text("nothing new is saved")
    visitor.set(max_new_tokens=3)
    assert len(visitor.run()) == len(PROMPT) + 3


def test_the_library_renames_duplicates_deletes_and_moves_to_another_browser(visitor, visit, tales_server):
    page, text = visitor.page, visitor.run()
    visitor.tab("Story")
    visitor.type("A tale", box=visitor.story)
    expect(shelf(visitor, "Stories")).to_have_text(["A tale"])
    visitor.click("Rename A tale")
    page.keyboard.type("<i>Mine</i>\n")
    visitor.click("Duplicate <i>Mine</i>")
    visitor.click("Delete <i>Mine</i>")
    expect(shelf(visitor, "Stories")).to_have_text(["<i>Mine</i> (copy)"])
    visitor.click("Empty the trash")
    page.get_by_role("dialog").get_by_role("button", name="Undo: Erased").click()
    visitor.click("Restore <i>Mine</i>")
    expect(shelf(visitor, "Stories")).to_have_count(2)
    everything = visitor.download("Export all")

    other = visit(tales_server.url)
    shelf(other, "Texts")
    other.upload(".library", "cut.json", everything[:-9])
    expect(other.page.locator(".library .refusal")).to_contain_text("cut short")
    other.upload(".library", "all.json", everything.decode().encode("utf-8-sig"))
    other.click("<i>Mine</i>")
    expect(other.story).to_have_value("A tale")
    shelf(other, "Texts").click()
    expect(other.prompt).to_have_value(text)


def test_a_double_click_on_delete_takes_one_item(visitor):
    shelf(visitor, "Texts")
    visitor.upload(".library", "all.json", (DATA / "browser-v2.json").read_bytes())
    expect(visitor.page.locator(".library .good")).to_contain_text("Imported")
    expect(shelf(visitor, "Texts")).to_have_count(3)
    assert "1970" not in visitor.page.get_by_role("dialog").text_content()
    visitor.click("Delete Kept")  # so that a message is there, and the next one does not move the rows
    visitor.page.get_by_role("region", name="Texts").get_by_role("button", name="Delete").first.dblclick()
    expect(shelf(visitor, "Trash")).to_have_count(2)


def test_work_that_is_only_in_the_browser_is_guarded_and_much_of_it_brings_a_reminder(visit, tales_server):
    spy = "navigator.storage.persist = async () => (window.hasAsked = true)"
    visitor = visit(tales_server.url, prepare=lambda context: context.add_init_script(spy))
    assert not visitor.page.evaluate("window.hasAsked")
    visitor.tab("Story")
    visitor.story.fill("A long tale. " * 2000)
    assert b"A long tale" in visitor.download("Export it")
    expect(visitor.button("Export it")).to_be_hidden()
    assert visitor.page.evaluate("window.hasAsked")


def test_what_is_typed_while_the_disk_is_slow_survives_a_reload(visitor):
    visitor.page.evaluate(BUSY_DISK)
    visitor.type(" slowly")
    visitor.reload()
    expect(visitor.prompt).to_have_value(re.compile(" slowly$"))


def test_a_write_left_over_for_a_full_disk_hides_nothing_that_is_stored(visit, tales_server):
    visitor = with_storage(
        visit, tales_server.url, VERSION_1, prepare=lambda context: context.add_init_script(FULL_DISK)
    )
    warning = visitor.page.locator(".banners .refusal")
    expect(warning).to_contain_text("storage is full")
    visitor.page.evaluate("window.hasRoom = true")
    visitor.type("ebra")
    expect(warning).to_have_count(0)
    visitor.page.evaluate(BUSY_DISK)  # so that the next page, whose disk is full again, has a write to finish
    visitor.type("!")
    visitor.reload()
    expect(visitor.prompt).to_have_value("Once a Zebra!")
    # With no session of its own, a tab shows whether migrating again has put the old place back.
    expect(visitor.another_tab().prompt).to_have_value("Once a Zebra!")


def test_what_is_typed_on_a_full_disk_outlives_the_tab_and_is_saved_once_there_is_room(visit, chat_server):
    visitor = visit(chat_server.url, prepare=lambda context: context.add_init_script(DISK))

    def boxes():
        for tab, label in (("Chat", "Message"), ("Story", "Story"), ("Story", "Memory")):
            visitor.tab(tab)
            yield visitor.page.get_by_role("textbox", name=label, exact=True), f"My {label}"
        visitor.tab("Write")
        yield visitor.prompt, "My text"

    def reopen():
        visitor.page.goto("about:blank")
        visitor._open(chat_server.url)
        for box, text in boxes():
            expect(box).to_have_value(text)

    visitor.page.evaluate("localStorage.disk = 'full'")
    for box, text in boxes():
        box.fill(text)
    expect(visitor.page.locator(".banners")).to_contain_text("storage is full")
    reopen()
    expect(visitor.page.locator(".banners")).to_contain_text("storage is full")
    visitor.page.evaluate("localStorage.disk = ''")
    expect(visitor.page.locator(".banners .refusal")).to_have_count(0)
    assert visitor.page.evaluate(NOTES) == []
    reopen()


@pytest.fixture
def store_page(browser):
    """Opens tabs that have a `database` and none of the views, so that a test decides what happens when."""

    def serve(route):
        name = route.request.url.removeprefix(STORE_URL)
        route.fulfill(path=STORE / name) if name else route.fulfill(
            body="<button>Hi</button>", content_type="text/html"
        )

    with browser.new_context() as context:
        context.add_init_script(DISK)
        context.route("**", serve)

        def open_tab(page=None):
            page = page or context.new_page()
            page.goto(STORE_URL)
            page.evaluate(OPEN_STORE)
            return page

        yield open_tab


def test_a_late_failure_does_not_bring_back_an_older_text(store_page):
    seen = store_page().evaluate("""async () => {
      localStorage.disk = "full";
      const failing = write("Ze");
      localStorage.disk = "";
      const working = write("Zebra");
      await failing;
      await Promise.all([working, database.set("other", 1)]);
      return [await stored(), database.problem];
    }""")
    assert seen == ["Zebra", ""]


def test_a_new_name_survives_a_reload_on_a_slow_disk(store_page):
    page = store_page()
    page.evaluate("create('a')")
    page.evaluate(BUSY_DISK)
    page.evaluate("void database.patch('a', { name: 'New' })")
    assert store_page(page).evaluate("database.stored('items', 'a')")["name"] == "New"


def test_a_closed_tab_does_not_overwrite_what_another_has_written_since(store_page):
    closing, staying = store_page(), store_page()
    staying.evaluate("window.heard = new Promise((done) => addEventListener('storage', () => done())); null")
    closing.evaluate(BUSY_DISK)
    closing.evaluate("void database.set('draft', 'older')")
    closing.goto("about:blank")
    staying.evaluate("heard.then(() => database.set('draft', 'newer'))")
    assert store_page().evaluate("database.settings.get('draft')") == "newer"


def test_erasing_works_on_a_full_disk(store_page):
    page = store_page()
    page.evaluate("create('b').then(() => { localStorage.disk = 'full'; return write('Z') })")
    assert page.evaluate("database.erase('b')")
    assert page.evaluate("database.stored('items', 'b')") is None
    assert "storage is full" in page.evaluate("database.problem")


def test_the_notes_of_the_release_are_finished_beside_a_damaged_one(store_page):
    page = store_page()
    page.evaluate("create('a')")
    writes = [
        {"store": "items", "key": "a", "value": {"id": "a", "kind": "text", "name": "Stale", "updated": 0}},
        {"store": "parts", "key": ["a", 1], "value": {"id": 1, "insert": "Left"}},
    ]
    notes = {"lm-playground-journal-1/1-0.5": '[{"sto', "lm-playground-journal-1/2-0.5": json.dumps(writes)}
    page.evaluate("(notes) => void Object.assign(localStorage, notes)", notes)
    assert store_page(page).evaluate("Promise.all([stored(), database.items.get('a').name])") == ["Left", "Old"]
    assert page.evaluate(NOTES) == ["lm-playground-journal-1/1-0.5"]


def test_the_browser_asks_before_closing_only_if_work_would_be_lost(store_page):
    page, asked = store_page(), []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    for size, dialogs in ((10, []), (6_000_000, ["beforeunload"])):
        page.get_by_role("button").click()  # a browser asks only on a page that has been used
        page.evaluate("(size) => { localStorage.disk = 'full'; return write('Z'.repeat(size)) }", size)
        store_page(page)
        assert asked == dialogs


def test_a_draft_is_saved_when_the_page_is_hidden_even_if_the_session_is_full(store_page):
    page = store_page()
    saved = page.evaluate("""() => {
      const draft = new Preference(database, "draft", "");
      draft.set("short");
      draft.set("Z".repeat(6_000_000));
      document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
      return database.settings.get("draft")?.length;
    }""")
    assert saved == 6_000_000
    page.evaluate("database.stored('settings', 'draft').then(() => {})")
    assert store_page(page).evaluate("new Preference(database, 'draft', '').value.length") == 6_000_000
