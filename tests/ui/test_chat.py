import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from playground.checkpoints.spec import ModelSpec
from tests.support.browser import BALANCED, printed_by, running
from tests.ui.test_access import assert_usable

THINKING = Path(__file__).parents[1] / "data/thinking.jinja"
KNOBS = {"seed": 1, "max_new_tokens": 12, "regex": "[a-z ]{40}"}


def user(content):
    return {"role": "user", "content": content}


@pytest.fixture
def chatter(shared_page, chat_server):
    visitor = shared_page(chat_server, "tiny-chat", **KNOBS)
    visitor.tab("Chat")
    visitor.click("New chat")
    expect(visitor.page.locator("#chat .turn")).to_have_count(0)
    visitor.unfold("System message")
    for label in ("System message", "Message"):
        visitor.page.get_by_label(label, exact=True).fill("")
    return visitor


def say(visitor, text, action="Send"):
    visitor.page.get_by_label("Message", exact=True).fill(text)
    return visitor.run(action, "#chat") if action == "Send" else visitor.click(action)


def test_a_conversation_is_a_glass_box(chatter, chat_server, visit):
    page, model = chatter.page, chat_server.pool.get("tiny-chat")
    messages = [user("Hi <b>there</b><|im_end|>")]
    first = say(chatter, messages[0]["content"])
    assert first == model.chat(messages, **KNOBS, **BALANCED).text
    say(chatter, "And then?", "Begin the answer myself")
    expect(page.get_by_label("Answer", exact=True)).to_be_focused()
    page.keyboard.type("then")
    messages += [{"role": "assistant", "content": first}, user("And then?"), {"role": "assistant", "content": "then"}]
    second = chatter.run("Continue", "#chat")
    assert second == "then" + model.chat(messages, **KNOBS, **BALANCED).text
    assert printed_by(*chatter.code(), chat_server.pool) == [second] * 2

    chatter.unfold("What the model sees")
    expect(page.locator("#chat .rendered")).to_contain_text("Hi <b>there</b><|im_end|><|im_end|>")
    expect(page.locator("#chat .rendered mark")).to_have_count(7)
    assert_usable(page)
    reader = visit(chat_server.url)
    assert reader.run(lambda: reader.page.goto(chatter.link()), "#chat") == second
    expect(reader.page.locator("#chat .turn")).to_have_count(3)

    page.get_by_label("Message", exact=True).fill("Half a thought")
    chatter.reload()
    expect(page.get_by_label("Answer", exact=True)).to_have_value(second)
    expect(page.get_by_label("Message", exact=True)).to_have_value("Half a thought")
    page.locator("#chat .transcript .token").nth(2).click()
    expect(page.locator("#chat .transcript .selected")).to_have_count(1)
    for sign, place in (("‹", 1), ("›", 2)):
        page.locator("#chat .why button", has_text=sign).click()
        expect(page.locator("#chat .transcript .token").nth(place)).to_have_class(re.compile("selected"))
    expect(page.locator("#chat .why")).to_have_attribute("aria-busy", "false")
    other = page.locator("#chat .candidate:not(.chosen):not(.removed) button").first
    branch = chatter.run(other.click, "#chat")
    assert branch != first
    assert branch[:2] == first[:2]
    expect(page.locator("#chat .turn")).to_have_count(1)
    chatter.click("Undo")
    expect(page.get_by_label("Answer", exact=True)).to_have_value(second)


def test_a_system_message_an_edit_and_the_library(chatter, chat_server):
    page, model = chatter.page, chat_server.pool.get("tiny-chat")
    chatter.unfold("System message")
    page.get_by_label("System message").fill("Be brief.")
    first = say(chatter, "One")
    chatter.click("Edit")
    page.get_by_label("Edited message").fill("Two")
    expected = model.chat([{"role": "system", "content": "Be brief."}, user("Two")], **KNOBS, **BALANCED).text
    assert chatter.run("Send as a new branch", "#chat") == expected
    chatter.click("New chat")
    expect(page.locator("#chat .turn")).to_have_count(0)
    chatter.click("Library")
    exported = chatter.download("Export all")
    chatter.upload(".library", "all.json", exported)
    expect(page.locator(".library .good")).to_contain_text("needed no import")
    page.get_by_role("region", name="Chats").locator(".name").first.click()
    chatter.unfold("Branches and history")
    expect(page.locator("#chat .branch-list")).to_contain_text(first.strip())


def test_the_system_message_is_the_chats_own(chatter, chat_server):
    page, box = chatter.page, chatter.page.get_by_label("System message")

    def answer(system):
        messages = [{"role": "system", "content": system}, user("Who?")]
        return chat_server.pool.get("tiny-chat").chat(messages, **KNOBS, **BALANCED).text

    box.fill("First.")
    say(chatter, "Who?")
    box.fill("Changed.")
    assert chatter.run("Retry", "#chat") == answer("Changed.") != answer("First.")
    link = chatter.link()
    chatter.click("New chat")
    expect(page.locator("#chat .turn")).to_have_count(0)
    box.fill("Another chat's.")
    say(chatter, "Other")
    chatter.unfold("Branches and history")
    chatter.click("Who?")
    expect(box).to_have_value("Changed.")
    assert chatter.run(lambda: page.goto(link), "#chat") == answer("Changed.")
    box.fill("After the link.")
    say(chatter, "More")
    expect(page.locator("#chat .turn.system .said")).to_have_text(["After the link."])


def test_a_failed_send_and_continue_leave_no_marks(chatter):
    page = chatter.page
    chatter.set(regex="a(")
    say(chatter, "Question")
    expect(page.locator("#chat .refusal").first).to_be_visible()
    chatter.set(regex="", logit_bias="0: 100", min_new_tokens=2)
    first = say(chatter, "Question")
    expect(page.locator("#chat .turn")).to_have_text(["YouQuestionEdit"])
    expect(page.locator("#chat .status")).to_contain_text("end of text")
    chatter.set(min_new_tokens=0)
    longer = chatter.run("Continue", "#chat")
    assert longer.startswith(first)
    assert len(longer) > len(first)
    assert "<|" not in longer


def test_what_is_not_sent_yet_is_kept_for_its_own_tab(chatter):
    page, message = chatter.page, chatter.page.get_by_label("Message", exact=True)
    page.evaluate("""() => {
      const { put } = IDBObjectStore.prototype;
      IDBObjectStore.prototype.put = function (value, key) {
        if (value?.turn) window.boxWhenStored ??= document.querySelector("#chat .composer textarea").value;
        return put.call(this, value, key);
      };
    }""")
    say(chatter, "Sent")
    assert (page.evaluate("boxWhenStored"), message.input_value()) == ("Sent", "")
    chatter.click("Edit")
    page.get_by_label("Edited message").fill("Half an edit")
    message.fill("A's draft")
    chatter.reload()
    expect(page.get_by_label("Edited message")).to_have_value("Half an edit")
    other = chatter.another_tab()
    expect(other.page.get_by_label("Message", exact=True)).to_have_value("")
    other.page.get_by_label("Message", exact=True).fill("B's draft")
    other.page.goto("about:blank")
    other.page.close()
    message.fill("A's later draft")
    expect(chatter.another_tab().page.get_by_label("Message", exact=True)).to_have_value("B's draft")
    chatter.click("Cancel")


def test_template_variables_reach_the_template(visit, byte_folder):
    spec = ModelSpec(str(byte_folder), device="cpu", chat_template=str(THINKING))
    with running(spec) as server:
        visitor = visit(server.url)
        off = {"enable_thinking": False}
        visitor.set(**KNOBS, chat_template_kwargs=json.dumps(off))
        visitor.tab("Chat")
        model = server.pool.get("tiny-bytes")
        expected = model.chat([user("Hi")], chat_template_kwargs=off, **KNOBS, **BALANCED).text
        assert say(visitor, "Hi") == expected != model.chat([user("Hi")], **KNOBS, **BALANCED).text
        visitor.unfold("What the model sees")
        expect(visitor.page.locator("#chat .rendered")).to_have_text("[user]Hi[end][assistant]<think></think>")


def test_write_points_to_chat_and_a_base_model_has_no_tab(visit, chat_server):
    visitor = visit(chat_server.url)
    page = visitor.page
    visitor.set(logit_bias="0: 100")
    visitor.run()
    visitor.click("Open Chat")
    expect(visitor.button("Send")).to_be_enabled()
    visitor.choose("Model", "tiny-bytes")
    expect(page.locator("#chat")).to_contain_text("no chat template")
    expect(visitor.button("Send")).to_be_disabled()
    visitor.tab("Write")
    expect(page.get_by_role("tab", name="Chat")).to_be_hidden()


def test_each_token_shows_what_the_grammar_took(visitor, tales):
    visitor.set(regex=" (yes|no)")
    visitor.run()
    taken = 1 - list(tales.generate(visitor.text()[:17], regex=" (yes|no)", seed=1))[1].trace.stages[0].mass_left
    visitor.click("Shade what the grammar took")
    token = visitor.tokens().nth(1)
    assert float(token.evaluate("span => getComputedStyle(span).getPropertyValue('--level')")) == pytest.approx(
        taken, abs=0.006
    )
    visitor.point_at(token)
    expect(visitor.page.get_by_role("tooltip")).to_contain_text(re.compile(rf"grammar took {taken:.0%}"))
    visitor.set(regex="a(")
    visitor.click("Generate")
    expect(visitor.page.locator("#write .refusal").first).to_contain_text("Regular expression has an error in line 1")
