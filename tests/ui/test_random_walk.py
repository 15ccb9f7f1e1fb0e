"""Random use of two tabs, with reloads, a restart and a new port.

Nothing typed or written is lost, code and links reproduce the text, and typed text lands where that tab's caret was.
`WALK_ACTIONS=500 WALK_SEED=2` walks further or elsewhere.
"""

import os
import random
import re

from playwright.sync_api import expect

from playground.checkpoints.spec import ModelSpec
from tests.support.browser import eventually, printed_by, running

ACTIONS, SEED = int(os.environ.get("WALK_ACTIONS", 45)), int(os.environ.get("WALK_SEED", 1))
KNOBS = {
    "temperature": [0, 0.8, 1.5],
    "top_k": [0, 3, 1000],
    "max_new_tokens": [4, 9, 14],
    "seed": ["", "", 5],
    "n": [1, 1, 2],
    "num_beams": [1, 1, 1, 2],
    "stop": ["", "", "e t", "he"],
    "logit_bias": ["", "", "4: 9"],
    "token_healing": [False, True],
    "mirostat_tau": [0, 0, 3],
    "xtc_probability": [0, 0.5],
    "frequency_penalty": [0, 0.5],
    "min_new_tokens": [0, 0, 4],
}

IS_ON_DISK = """async () => {
  const script = (path) => import(new URL(`playground/static/${path}.js`, document.baseURI));
  const [{ theShell }, { Replica }] = await Promise.all(["shared/views", "store/replica"].map(script));
  return !(await new Replica((await theShell()).database).unsent()).marks.length;
}"""


def plain(text):
    return text.replace("\n", "↵").replace("\r", "␍")


class Walk:
    def __init__(self, server, tabs, reader):
        self.server, self.tabs, self.reader, self.random = server, tabs, reader, random.Random(SEED)
        self.in_texts, self.in_stories, self.in_chats = set(), set(), set()
        self.reproduced = self.carets_kept = 0

    def word(self):
        return " " + "".join(self.random.choices("qxzjkv", k=7))

    def type_in_write(self, tab):
        tab.tab("Write")
        word, length = self.word(), tab.prompt.evaluate("box => box.value.length")
        start = self.random.choice([length, length, self.random.randint(0, length)])
        tab.type(word, at=(start, min(length, start + self.random.choice([0, 0, 9]))))
        self.in_texts.add(word)

    def delete_in_write(self, tab):
        tab.tab("Write")
        tab.type("", at=(self.random.randint(0, 20), 10**9))

    def run_in_write(self, tab):
        tab.tab("Write")
        tab.page.evaluate("new Promise(requestAnimationFrame)")
        action = self.random.choice(["Generate", "Continue", "Continue", "Step", "Retry", "Use"])
        uses = tab.page.locator("#write .candidate button:visible")
        expect(tab.page.locator("#write .why-body.outdated, #write .why[aria-busy=true]")).to_have_count(0)
        if action == "Use" and uses.count():
            tab.run(uses.nth(self.random.randrange(uses.count())).click)
        else:
            tab.run(action if action != "Use" and tab.button(action).is_enabled() else "Continue")
        expect(tab.status).to_contain_text("stopped")
        if choices := tab.page.get_by_role("button", name="Choose").locator("visible=true").all():
            self.in_texts.add(tab.text())
            choices[0].click()
        self.in_texts.add(tab.text())
        self.reproduce(tab)

    def write_here(self, tab):
        tab.tab("Write")
        word, rest = self.word(), self.word()
        tab.type(word + rest)
        for _ in rest:
            tab.page.keyboard.press("ArrowLeft")
        before = tab.text().removesuffix(rest)
        text = tab.run("Write here")
        assert (text[: len(before)], text[-len(rest) :]) == (before, rest)
        self.in_texts.add(text)
        self.reproduce(tab, kept=rest)
        tab.type(self.word())

    def reproduce(self, tab, view="#write", kept=""):
        """`kept` follows the place where the model wrote, and is no part of its run."""
        if "stopped" not in tab.page.locator(f"{view} .status").text_content():
            return
        text = tab.text(view).removesuffix(kept)
        python, shell = tab.code()
        printed = printed_by(python, shell, self.server.pool)
        if not kept and "without what follows" in tab.page.locator(f"{view} .carried").text_content():
            text = text[: len(printed[0])]  # Undo has led back to such a run
        assert printed == [text] * 2, python
        assert self.reader.run(lambda: self.reader.page.goto(tab.link()), view) == text, python
        self.reproduced += 1

    def move_in_write(self, tab):
        tab.tab("Write")
        control = tab.button(self.random.choice(["Undo", "Undo", "Redo", "Recipe", "New"]))
        if control.is_enabled():
            control.click()
            tab.page.wait_for_timeout(100)
            self.reproduce(tab)

    def turn_knobs(self, tab):
        tab.set(**{name: self.random.choice(KNOBS[name]) for name in self.random.sample(sorted(KNOBS), 3)})

    def switch_model(self, tab):
        tab.choose("Model", self.random.choice(sorted(self.server.pool.offered)))

    def type_in_story(self, tab):
        tab.tab("Story")
        word, length = self.word(), tab.story.evaluate("box => box.value.length")
        tab.type(word, at=self.random.choice([None, (0, min(3, length))]), box=tab.story)
        self.in_stories.add(word)

    def run_in_story(self, tab):
        tab.tab("Story")
        before = tab.tokens("#story").count()
        tab.run("Generate", "#story")
        self.in_stories.add("".join(tab.tokens("#story").all_text_contents()[before:]))

    def move_in_story(self, tab):
        tab.tab("Story")
        control = tab.button(self.random.choice(["Undo", "Undo", "Redo", "New", "Retry"]))
        if control.is_enabled():
            tab.run(control.click, "#story") if control.text_content() == "Retry" else control.click()

    def type_while_the_other_tab_works(self, tab):
        [other] = [each for each in self.tabs if each is not tab]
        first, second = self.word(), self.word()
        self.type_in_story(tab)  # so that it is stored, and the other tab can open it
        other.tab("Story")
        other.page.get_by_label("Open story").select_option(tab.page.get_by_label("Open story").input_value())
        length = tab.story.evaluate("box => box.value.length")
        tab.type(first, at=self.random.choice([length, self.random.randint(3, length)]), box=tab.story)
        expect(other.story).to_have_value(tab.story.input_value())
        self.random.choice([self.run_in_story, self.type_in_story, self.type_and_undo_in_story])(other)
        expect(tab.story).to_have_value(text := other.story.input_value())
        tab.page.keyboard.type(second)
        expect(other.story).to_have_value(text.replace(first, first + second))
        self.in_stories |= {first, second}
        self.carets_kept += 1

    def type_and_undo_in_story(self, tab):
        tab.type(word := self.word(), at=0, box=tab.story)
        tab.click("Undo")
        self.in_stories.add(word)

    def chat(self, tab):
        tab.tab("Chat")
        action = self.random.choice(["Send", "Send", "Retry", "Continue", "New chat"])
        if action == "New chat":
            tab.click(action)
        elif action != "Send" and tab.page.locator("#chat .turn").count() and tab.button(action).is_enabled():
            self.in_chats.add(tab.run(action, "#chat"))
            return self.reproduce(tab, "#chat")
        tab.type(word := self.word(), box=tab.page.get_by_label("Message", exact=True))
        self.in_chats |= {word, tab.run("Send", "#chat")}
        self.reproduce(tab, "#chat")

    def reload(self, tab):
        def shown():
            return [tab.tab(name) or tab.text(f"#{name.lower()}") for name in ("Story", "Write")]

        before = shown()
        tab.reload()
        assert shown() == before

    def change_port(self, _):
        """The browser has nothing stored for the new address, so all that is found later has come from the disk."""
        for tab in self.tabs:
            eventually(lambda tab=tab: tab.page.evaluate(IS_ON_DISK))
        self.server.move()
        for tab in self.tabs:
            tab.page.goto(self.server.address)
            tab.wait_for_model()

    def go(self):
        weights = {
            **{self.type_in_write: 4, self.delete_in_write: 1, self.run_in_write: 7, self.move_in_write: 2},
            **{self.type_in_story: 2, self.run_in_story: 2, self.move_in_story: 2},
            **{self.type_while_the_other_tab_works: 5, self.write_here: 1, self.chat: 3},
            **{self.turn_knobs: 4, self.switch_model: 1, self.reload: 1},
        }
        for number in range(ACTIONS):
            [action], tab = self.random.choices(list(weights), list(weights.values())), self.random.choice(self.tabs)
            if number == ACTIONS // 2:
                self.server.stop()
                self.server.start()
                action = self.reload
            if number == ACTIONS * 3 // 4:
                action = self.change_port
            print(number, action.__name__, self.tabs.index(tab))
            tab.page.bring_to_front()
            action(tab)


def reachable(visitor, section, view, history, texts_of):
    """All that a new tab can bring on screen by way of the Library and the history."""
    part, found = visitor.page.get_by_role("region", name=section), []

    def open_library():
        visitor.click("Library")
        expect(part).to_be_visible()
        for more in part.get_by_text("Show all").all():
            more.click()

    open_library()
    for item in part.locator("li").evaluate_all("rows => rows.map(row => row.dataset.item)"):
        visitor.page.locator(f"[data-item='{item}'] .name").click()
        visitor.page.wait_for_timeout(150)
        visitor.unfold(history)
        found += texts_of(visitor.page.locator(f"{view} .branch-list"))
        open_library()
    visitor.click("Close")
    return plain("\0".join(found))


def test_nothing_is_lost_and_code_and_links_reproduce_the_text(visit, bpe_folder, tmp_path):
    specs = [ModelSpec(str(name), device="cpu", chat_template="chatml") for name in ("tales-byte", bpe_folder)]
    with running(*specs, library=tmp_path) as server:
        first = visit(server.address)
        first.set(max_new_tokens=9)
        first.run()
        first.tab("Story")
        first.type("There was", box=first.story)
        first.page.wait_for_timeout(500)  # until a new tab would open the same text and story
        walk = Walk(server, [first, first.another_tab()], visit(server.url))
        walk.go()

        def branches(listing, shown=lambda: later.text()):
            lines, texts = listing.locator("ul").first.locator("button"), []
            expect(lines.first).to_be_visible()
            for number in range(lines.count()):
                lines.nth(number).click()
                expect(lines.nth(number)).to_have_attribute("aria-current", "true")
                texts.append(shown())
            return texts

        def answers(listing):
            transcript = later.page.locator("#chat .transcript")
            return branches(listing, lambda: transcript.text_content() + later.text("#chat"))

        def changes(listing):
            expect(listing.locator("li").first).to_be_visible()
            while listing.get_by_text("Show older").count():
                listing.get_by_text("Show older").click()
            # A line quotes only what its change added, which can be a part of a word. Those states are opened.
            menu, texts = later.page.get_by_label("Open story"), listing.locator(".branch").all_text_contents()
            story = menu.input_value()
            keys = listing.locator("li button").evaluate_all("tools => tools.map(tool => tool.dataset.key)")
            for key, line in zip(keys, list(texts), strict=True):
                if line.startswith(("typed", "written", "deleted")):
                    listing.locator(f"[data-key='{key}']").click()
                    expect(menu).not_to_have_value(story)
                    texts.append(later.text("#story"))
                    menu.select_option(story)
            return texts

        later = first.another_tab()
        texts = reachable(later, "Texts", "#write", "Branches and history", branches)
        stories = reachable(later, "Stories", "#story", re.compile("^History"), changes)
        chats = reachable(later, "Chats", "#chat", "Branches and history", answers)
        assert [text for text in walk.in_chats if plain(text) not in chats] == []
        assert [text for text in walk.in_texts if plain(text) not in texts] == []
        assert [text for text in walk.in_stories if plain(text)[:100] not in stories] == []
        counts = [*map(len, (walk.in_texts, walk.in_stories, walk.in_chats)), walk.reproduced, walk.carets_kept]
        print("{} + {} + {} texts reached, {} reproduced, {} carets kept".format(*counts))
        assert min(counts) >= 3
