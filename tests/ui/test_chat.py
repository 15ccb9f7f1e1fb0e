import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import BALANCED, printed_by
from tests.ui.test_access import assert_usable

KNOBS = {"seed": 1, "max_new_tokens": 12, "regex": "[a-z ]{40}"}


def user(content):
    return {"role": "user", "content": content}


@pytest.fixture
def chatter(visit, chat_server):
    visitor = visit(chat_server.url)
    visitor.set(**KNOBS)
    visitor.tab("Chat")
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
    page.keyboard.type("Then")
    messages += [{"role": "assistant", "content": first}, user("And then?"), {"role": "assistant", "content": "Then"}]
    second = chatter.run("Continue", "#chat")
    assert second == "Then" + model.chat(messages, **KNOBS, **BALANCED).text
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
    page.get_by_role("region", name="Chats").locator(".name").click()
    chatter.unfold("Branches and history")
    expect(page.locator("#chat .branch-list")).to_contain_text(first.strip())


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
