import json
import re
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect

from playground.checkpoints.soft_prompts import read_soft_prompt
from playground.engine.scheduler import SHARED
from playground.server.addons import Addons
from playground.story import Story
from playground.story.kobold import LITE_FIELDS
from tests.support.browser import BALANCED, PROMPT, assert_saves, eventually, running
from tests.support.checkpoints import soft_prompt_zip
from tests.support.stories import read_story

SAMPLES = Path(__file__).parents[1] / "data" / "stories"
FILE = (SAMPLES / "kobold-1.json").read_bytes()
STORY = read_story(FILE, "miller.json")[0]


@pytest.fixture
def visitor(shared_page, tales_server):
    return shared_page(tales_server, "tales-byte", seed=1, max_new_tokens=30)


def open_story(visitor):
    visitor.tab("Story")
    visitor.click("New")
    visitor.upload("#story", "miller.json", FILE)
    expect(visitor.page.locator("#story .messages").first).to_contain_text("Imported miller.json")
    expect(visitor.page.get_by_label("Open story").locator(":checked")).to_have_text("miller")
    expect(visitor.story).to_have_value(STORY.text)
    return visitor.story


def exported(visitor):
    visitor.unfold("Export")
    return read_story(visitor.download("Story file"), "again.json")[0]


def test_a_story_is_imported_written_on_and_whole_after_a_restart(visit, tales):
    with running("tales-byte") as server:
        visitor = visit(server.url)
        visitor.set(seed=1, max_new_tokens=25)
        editor = open_story(visitor)
        editor.fill(STORY.text + " The wolf")
        visitor.page.get_by_label("Memory", exact=True).fill("The miller is rich.")
        story = STORY.model_copy(update={"actions": (*STORY.actions, " The wolf"), "memory": "The miller is rich."})
        visitor.run("Generate", "#story")
        turn = tales.generate(story=story, seed=1, max_new_tokens=25, **BALANCED).text
        expect(editor).to_have_value(story.text + turn)
        server.stop()
        server.start()
        visitor.reload()
        visitor.tab("Story")
        expect(editor).to_have_value(story.text + turn)
        assert exported(visitor) == story.model_copy(update={"actions": (*story.actions, turn)})
        visitor.unfold("Export")
        assert json.loads(visitor.download("For KoboldAI"))["wifolders_l"] == [7]


def test_picking_retrying_branching_undoing_and_what_the_model_sees(visitor, tales):
    page, editor = visitor.page, open_story(visitor)
    visitor.set(n=2)
    visitor.run("Generate", "#story")
    first, second = (
        sample.text for sample in tales.generate(story=STORY, seed=1, n=2, max_new_tokens=30, **BALANCED).samples
    )
    expect(editor).to_have_value(STORY.text + first)
    page.locator("#story").get_by_role("button", name="Choose").click()
    expect(editor).to_have_value(STORY.text + second)
    visitor.set(n=1, seed=2)
    visitor.run("Retry", "#story")
    third = tales.generate(story=STORY, seed=2, max_new_tokens=30, **BALANCED).text
    expect(editor).to_have_value(STORY.text + third)
    visitor.select(0, "#story")
    visitor.run(page.locator("#story .candidate:not(.chosen) button").first.click, "#story")
    expect(editor).not_to_have_value(STORY.text + third)
    for action, text in (
        ("Undo", third),
        ("Undo", second),
        ("Undo", first),
        ("Undo", ""),
        ("Redo", first),
        ("Undo", ""),
    ):
        visitor.click(action)
        expect(editor).to_have_value(STORY.text + text)
        expect(visitor.button("Retry")).to_be_enabled(enabled=bool(text))

    page.get_by_text("What the model sees").click()
    headers = ["memory · 20 tokens", "world info · fired on “wolf” · 18 tokens", "constant, and won its 50% chance"]
    expect(page.locator("#story .part header")).to_contain_text(headers)
    page.get_by_text("World info (3 entries)").click()
    page.get_by_role("group", name="Entry 2").get_by_label("Secondary keys").fill("castle, wood")
    expect(page.locator("#story .context")).to_contain_text("fired on “daughter” and “wood”")
    visitor.set(max_new_tokens=380)
    expect(page.locator("#story .context")).to_contain_text("Dropped: the oldest")


def test_new_and_import_never_replace_a_story(visitor):
    editor, stories = open_story(visitor), visitor.page.get_by_label("Open story")
    visitor.upload("#story", "cut.json", FILE[:200])
    expect(visitor.page.locator("#story .refusal")).to_contain_text("cut.json is not valid JSON")
    expect(editor).to_have_value(STORY.text)
    visitor.upload("#story", "other.txt", "Another\r\ntale".encode("utf-16"))
    expect(editor).to_have_value("Another\ntale")
    visitor.upload("#story", "windows.json", json.dumps({"prompt": "One\r\ntwo\r", "actions": ["\nthree"]}).encode())
    expect(editor).to_have_value("One\ntwo\nthree")
    visitor.click("New")
    visitor.type("A third", box=editor)
    visitor.reload()
    for name, text in (("A third", "A third"), ("other", "Another\ntale"), ("miller", STORY.text)):
        stories.select_option(label=name)
        expect(editor).to_have_value(text)
    expect(visitor.page.get_by_label("Memory", exact=True)).to_have_value(STORY.memory)


def test_typing_in_one_tab_while_another_writes(visitor):
    open_story(visitor)
    expect(visitor.page.get_by_label("Open story")).to_contain_text("miller")
    visitor.page.wait_for_timeout(500)  # until a new tab would open this story too
    other = visitor.another_tab()
    visitor.set(max_new_tokens=200)
    with SHARED._lock:
        visitor.click("Generate")
        expect(visitor.page.locator("#story .status")).to_contain_text("writing")
        other.type("B was here. ", at=0, box=other.story)
        other.type(" B again.", box=other.story)
    expect(visitor.page.locator("#story .status")).to_contain_text("stopped")
    text = visitor.story.input_value()
    assert text.startswith(f"B was here. {STORY.text} B again.")
    assert len(text) > len(STORY.text) + 30
    expect(other.story).to_have_value(text)
    other.reload()
    expect(other.story).to_have_value(text)


def test_another_tab_moves_neither_caret_nor_focus_and_undo_is_a_tabs_own(visitor):
    open_story(visitor)
    visitor.page.wait_for_timeout(500)  # until a new tab would open this story too
    other = visitor.another_tab()
    keys = other.page.keyboard
    other.type("One hal", at=4, box=other.story)
    turn = visitor.run("Generate", "#story").removeprefix(
        STORY.text.replace(STORY.text[:4], STORY.text[:4] + "One hal", 1)
    )
    visitor.type("A: ", at=0, box=visitor.story)
    expect(other.story).to_have_value(visitor.story.input_value())
    keys.press("Backspace")
    keys.type("lf. ")
    expect(visitor.story).to_have_value(f"A: {STORY.text[:4]}One half. {STORY.text[4:]}{turn}")
    for _ in range(9):
        keys.press("Control+z")
    expect(visitor.story).to_have_value(f"A: {STORY.text}{turn}")

    for tab in (visitor, other):
        tab.unfold("World info")
    other.type("B", at=0, box=other.page.get_by_role("group", name="Entry 2").get_by_label("Content"))
    visitor.page.get_by_label("Memory", exact=True).fill("A's memory.")
    visitor.click("Remove entry 1")
    expect(other.page.get_by_text("World info (2 entries)")).to_be_visible()
    keys.type("ee ")
    content = visitor.page.get_by_role("group", name="Entry 1").get_by_label("Content")
    expect(content).to_have_value("Bee " + STORY.entries[1].content)
    keys.press("Control+z")
    expect(content).to_have_value("B" + STORY.entries[1].content)
    expect(other.page.get_by_label("Memory", exact=True)).to_have_value("A's memory.")


def test_write_here_in_a_story(visitor, tales):
    editor, place = open_story(visitor), len(STORY.prompt) + 3
    seen = STORY.model_copy(update={"actions": (STORY.actions[0][:3],)})
    editor.evaluate("(box, place) => { box.focus(); box.setSelectionRange(place, place) }", place)
    for seed, action in ((1, "Write here"), (2, "Retry")):
        visitor.set(seed=seed)
        turn = tales.generate(story=seen, seed=seed, max_new_tokens=30, **BALANCED).text
        assert visitor.run(action, "#story") == STORY.text[:place] + turn + STORY.text[place:]
    visitor.click("Undo")
    visitor.click("Undo")
    assert exported(visitor) == STORY


def test_the_last_run_lists_no_entry_that_only_its_final_token_called_up(visitor):
    visitor.tab("Story")
    story = {"prompt": "A", "actions": [], "worldinfo": [{"key": "qq", "content": "Unseen."}]}
    visitor.upload("#story", "key.json", json.dumps(story).encode())
    expect(visitor.story).to_have_value("A")
    visitor.unfold("World info")
    visitor.page.get_by_label("Keys that the model writes").check()
    visitor.unfold("What the model sees")
    for length, entries in ((2, 0), (3, 1)):
        visitor.set(logit_bias="113: 100", max_new_tokens=length)
        assert visitor.run("Retry" if entries else "Generate", "#story") == "A" + "q" * length
        expect(visitor.page.locator("#story .context")).to_contain_text(re.compile(f"last run.*with {length} kept"))
        expect(visitor.page.locator("#story .part.kind-world-info")).to_have_count(entries)


def test_a_click_on_story_while_the_page_loads_counts(visitor):
    page, held = visitor.page, []
    visitor.tab("Write")
    page.route("**/shell/shell.js", lambda route: held.append(route), times=1)
    page.reload()
    page.get_by_role("tab", name="Story").click()
    eventually(lambda: page.wait_for_timeout(10) or held)
    held[0].continue_()
    expect(visitor.button("Library")).to_be_visible()
    expect(visitor.story).to_be_visible()


def test_typing_keeps_the_turns_and_undo_takes_back_little(visitor):
    editor = open_story(visitor)
    visitor.unfold("What the model sees")
    for words in (" A wolf", " came", " by", " slowly"):
        visitor.type(words, box=editor)
        expect(visitor.page.locator("#story .context")).to_contain_text(words)
    visitor.type("So: ", at=0, box=editor)
    story = exported(visitor)
    assert (story.prompt, story.actions) == (f"So: {STORY.prompt}", (*STORY.actions, " A wolf came by slowly"))

    visitor.type(" and on" * 40, box=editor)
    text = editor.input_value()
    visitor.reload()
    visitor.click("Undo")
    assert 0 < len(text) - len(editor.input_value()) < 80


def test_an_emptied_depth_gets_a_message_and_the_story_goes_on(visitor):
    open_story(visitor)
    visitor.unfold("World info")
    visitor.page.get_by_label("Scan depth").fill("")
    expect(visitor.page.locator("#story .problem", has_text="whole number")).to_contain_text("it stays 3")
    assert len(visitor.run("Generate", "#story")) > len(STORY.text)


def test_what_the_model_saw_is_the_runs_own(visitor):
    page, context = visitor.page, visitor.page.locator("#story .context")
    open_story(visitor)
    visitor.run("Generate", "#story")
    visitor.unfold("What the model sees")
    page.get_by_label("Memory", exact=True).fill("A new memory.")
    visitor.choose("Model", "pythia-70m")
    expect(context).to_contain_text(re.compile("For the next turn, on pythia-70m.*2,048 tokens.*A new memory"))
    visitor.click("Last run")
    expect(context).to_contain_text(re.compile(f"As tales-byte saw it.*512 tokens.*{STORY.memory}"))
    assert "memory" in "".join(assert_saves(visitor, "Context").itertext())


def test_a_story_of_20_mb_is_stored_and_typed_in(visit, tales_server):
    visitor = visit(tales_server.url)
    book = "".join(f"Paragraph {number}. {'The miller ground his corn. ' * 14}\n" for number in range(50_000))
    assert len(book) > 20e6
    visitor.tab("Story")
    visitor.upload("#story", "book.txt", book.encode())
    expect(visitor.story).to_have_value(re.compile("Paragraph 49999"))
    visitor.type("The end.", box=visitor.story)
    assert len(visitor.story.input_value()) < 50_000, "the box holds a part, or each key would lag"
    visitor.page.get_by_label("Find in the story").fill("paragraph 777.")
    visitor.page.keyboard.press("Enter")
    visitor.story.focus()
    visitor.page.keyboard.type("Found.")
    visitor.reload()
    visitor.unfold("Export")
    assert visitor.download("Plain text").decode() == book.replace("Paragraph 777.", "Found.") + "The end."


def test_a_lorebook_joins_the_open_story_and_its_options_can_be_edited(visitor):
    page, editor = visitor.page, open_story(visitor)
    book = (SAMPLES / "tavern-lorebook.json").read_bytes()
    visitor.upload("#story", "beasts.json", book)
    expect(page.locator("#story")).to_contain_text("sticky (1 entry)")
    expect(editor).to_have_value(STORY.text)
    added = read_story(book, "beasts.json")[0].entries
    assert exported(visitor) == STORY.model_copy(update={"entries": (*STORY.entries, *added)})
    visitor.unfold("World info")
    expect(page.get_by_role("group", name="Entry 5").locator(".title")).to_have_text("Beasts <b>")
    visitor.click("Undo")
    assert exported(visitor) == STORY

    entry = page.get_by_role("group", name="Entry 1")
    entry.get_by_text("Options").click()
    entry.get_by_label("Anti-keys", exact=True).fill("/a{2,3}/, sea")
    entry.get_by_label("Keys may be").check()
    entry.get_by_label("Chance, in percent").fill("12.5")
    expect(entry.locator("summary")).to_have_text("Options: anti-keys, 12.5% chance, patterns")
    page.get_by_label("Keys must match in case").check()
    visitor.unfold("Placeholders")
    page.get_by_label("{{user}}").fill("Ann")
    story = exported(visitor)
    assert (story.entries[0].anti_keys, story.entries[0].probability) == (("/a{2,3}/", "sea"), 12.5)
    assert (story.case_sensitive, story.placeholders["{{user}}"]) == (True, "Ann")

    visitor.set(seed="", max_new_tokens=2)
    visitor.run("Generate", "#story")
    visitor.unfold("What the model sees")
    expect(page.locator("#story .context")).to_contain_text("saw it in the last run")
    expect(page.locator("#story .context")).not_to_contain_text("if it wins")  # it knows the run's seed


def open_stored(visitor, story, name="old"):
    item = {"id": name, "kind": "story", "name": "Old tale", "updated": 1}
    visitor.tab("Story")
    visitor.page.evaluate(
        """async (bundle) => {
          const scripts = performance.getEntriesByType("resource").map(({ name }) => name);
          const { surroundings } = await import(scripts.find((name) => name.includes("shared/views.js")));
          await (await surroundings()).database.create(bundle);
        }""",
        {"item": item, "parts": [{"type": "change", "id": 1, "story": story}]},
    )
    visitor.page.get_by_label("Open story").select_option(name)


def test_a_story_that_was_stored_with_crlf_shows_no_marks(visitor):
    open_stored(visitor, Story(prompt="One\r\ntwo", actions=("\r\nthree",), memory="a\r\nb").model_dump(), "crlf")
    expect(visitor.story).to_have_value("One\ntwo\nthree")
    visitor.reload()
    visitor.tab("Story")
    now = exported(visitor)
    assert (now.text, now.memory) == ("One\ntwo\nthree", "a\nb")


def test_a_lite_save_that_the_first_release_stored_gets_its_settings(visitor):
    entry = {"keys": ["mill"], "secondary_keys": [], "content": "Old.", "constant": False, "disabled": False}
    story = Story(prompt="The MILL.", other={"savedsettings": {"chatname": "Ann"}}).model_dump(exclude=set(LITE_FIELDS))
    story["entries"] = [entry | {"other": {"keyanti": "fire"}}]
    open_stored(visitor, story)
    expect(visitor.page.locator("#story")).to_contain_text("now apply")
    now = exported(visitor)
    assert (now.case_sensitive, now.entries[0].anti_keys, now.placeholders["{{user}}"]) == (False, ("fire",), "Ann")
    visitor.click("Undo")
    assert exported(visitor) == Story.of(story)


def test_a_soft_prompt_and_a_hook_on_the_page(visit, tales):
    content = soft_prompt_zip(torch.linspace(-9, 9, 512).sin().view(2, 256))
    with running("tales-byte", addons=Addons(["no_letter_e"])) as server:
        visitor = visit(server.url)
        visitor.set(seed=1, max_new_tokens=40)
        visitor.page.get_by_text("Soft prompt and hooks").click()
        visitor.page.get_by_label("no_letter_e").check()
        visitor.upload("#extras", "soft.zip", content)
        expect(visitor.page.get_by_text("Soft prompt and hooks (2 active)")).to_be_visible()
        expected = tales.generate(
            PROMPT,
            soft_prompt=read_soft_prompt(content, ""),
            hooks=["no_letter_e"],
            seed=1,
            max_new_tokens=40,
            **BALANCED,
        )
        assert visitor.run() == PROMPT + expected.text
        expect(visitor.page.locator("#write .funnel")).to_contain_text("hook no_letter_e")
        visitor.upload("#extras", "wide.zip", soft_prompt_zip(torch.ones(2, 4096)))
        expect(visitor.page.locator("#write .why .refusal")).to_contain_text("width 4096, and this one has width 256")

        server.pool.addons._uploaded.clear()  # as a restart does
        visitor.reload()
        expect(visitor.page.locator("#panel .notice")).to_contain_text("no longer has your soft prompt")
        expect(visitor.page.get_by_label("Soft prompt", exact=True)).to_have_value("")
