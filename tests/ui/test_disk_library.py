"""The library on disk, from a real browser."""

import json
import random
import resource
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import PROMPT, eventually, running
from tests.support.process import serving
from tests.ui.test_storage import assert_holds_the_version_1_sample, shelf

DATA = Path(__file__).parents[1] / "data"
# The store with none of the views, so that a test decides when a browser meets the disk.
OPEN_STORE = """async () => {
  const { Database } = await import("./store/database.js"), { Disk } = await import("./store/disk.js");
  const { newId } = await import("./store/records.js"), { StoryLog } = await import("./story/story-log.js");
  await (await import("./shared/server.js")).enter();
  const database = await Database.open(), disk = new Disk(database);
  const read = async (id) => new StoryLog(await database.parts(id));
  window.act = {
    sync: async () => { await disk.sync(); if (disk.problem) throw new Error(disk.problem) },
    create: (id) => database.create({
      item: { id, kind: "story", name: id, updated: Date.now() },
      parts: [{ type: "change", id: newId(), story: { prompt: id, actions: [], entries: [] } }],
    }),
    type: async (id, insert) => {
      const log = await read(id), turns = log.typed({ from: log.length, to: log.length, insert });
      await database.put(id, [{ type: "change", id: newId(log.version), turns }]);
    },
    erase: (id) => database.erase(id),
    texts: async () => Object.fromEntries(
      await Promise.all([...database.items.keys()].map(async (id) => [id, (await read(id)).turns.join("")]))),
  };
}"""
FILL_VERSION_2 = """(bundles) => new Promise((done) => {
  const request = indexedDB.open("lm-playground", 2), stores = ["items", "parts", "settings"];
  request.onupgradeneeded = () => {
    const [items, parts] = stores.map((name) => request.result.createObjectStore(name));
    for (const { item, parts: own } of bundles) {
      items.put(item, item.id);
      for (const part of own) parts.put(part, [item.id, part.id]);
    }
  };
  request.onsuccess = () => done(request.result.close());
})"""


@pytest.fixture(scope="module")
def shared_server(byte_folder, tmp_path_factory):
    with running(byte_folder, library=tmp_path_factory.mktemp("library")) as server:
        yield server


@pytest.fixture
def server(shared_server, tmp_path):
    shared_server.folder = shared_server.access.library.folder = tmp_path / "library"
    return shared_server


def files(folder):
    return sorted(path.read_text() for path in folder.glob("*/*.txt"))


def wait_for_files(page, folder, texts):
    def are_written():
        page.wait_for_timeout(20)
        try:
            return files(folder) == sorted(texts)
        except FileNotFoundError:  # one was being renamed
            return False

    eventually(are_written)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="fills the disk by Linux's limit on file sizes")
def test_typed_text_outlasts_a_full_disk_and_a_killed_server_and_needs_the_token(visit, server, byte_folder):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    flags = ("--model", byte_folder, "--library", server.folder, "--port", port)
    with serving("-m", "playground", "serve", *flags) as killed:
        writer = visit(killed.address)
        assert writer.page.url == killed.url
        assert not writer.context.cookies()
        writer.type(" a wolf")
        wait_for_files(writer.page, server.folder, [f"{PROMPT} a wolf"])
        usual = resource.prlimit(killed.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(killed.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        writer.type(" ate")
        warning = writer.page.locator(".banners .refusal")
        expect(warning).to_contain_text("the disk may be full). Your work is kept in this browser")
        writer.reload()
        expect(writer.prompt).to_have_value(f"{PROMPT} a wolf ate")
        resource.prlimit(killed.pid, resource.RLIMIT_FSIZE, usual)
        wait_for_files(writer.page, server.folder, [f"{PROMPT} a wolf ate"])
        expect(warning).to_have_count(0)
        killed.kill()
    assert {path.stat().st_mode & 0o77 for path in (server.folder, *server.folder.rglob("*"))} == {0}

    reader = visit(server.url)
    expect(reader.page.locator(".banners")).to_contain_text("open the whole address that the server printed")
    expect(reader.prompt).to_have_value(PROMPT)
    expect(shelf(reader, "Texts")).to_have_count(0)
    reader.page.goto(server.address)
    expect(reader.page.get_by_role("dialog")).to_be_hidden()
    reader.wait_for_model()
    shelf(reader, "Texts").click()
    expect(reader.prompt).to_have_value(f"{PROMPT} a wolf ate")
    expect(reader.page.locator(".banners p")).to_have_count(0)
    assert server.access.token not in reader.link()


def test_a_browser_of_the_last_release_moves_in(visit, server):
    def fill(context):
        page = context.new_page()
        page.goto(f"{server.url}playground/static/help.html")
        page.evaluate(FILL_VERSION_2, json.loads((DATA / "browser-v2.json").read_text())["bundles"])
        page.close()

    old = visit(server.address, prepare=fill)
    wait_for_files(old.page, server.folder, ["Once a Z", "One. Two.", "Thrice", "Twice"])
    assert_holds_the_version_1_sample(visit(server.address))


def test_the_version_1_library_opens(visit, server):
    shutil.copytree(DATA / "library-v1", server.folder)
    assert_holds_the_version_1_sample(visit(server.address))


def test_a_story_that_two_browsers_changed_apart_is_kept_twice_and_typing_goes_on(visit, server):
    one = visit(server.address)
    one.tab("Story")
    one.type("Tale", box=one.story)
    wait_for_files(one.page, server.folder, ["Tale"])
    other = visit(server.address)
    shelf(other, "Stories").click()
    expect(other.story).to_have_value("Tale")
    other.context.set_offline(True)
    other.type(" of two", box=other.story)
    expect(other.page.locator(".banners")).to_contain_text("The server does not answer")
    one.type(" of one", box=one.story)
    wait_for_files(one.page, server.folder, ["Tale of one"])
    other.context.set_offline(False)
    expect(other.page.locator(".banners")).to_contain_text("both are kept")
    other.page.keyboard.type("!")
    wait_for_files(other.page, server.folder, ["Tale of one", "Tale of two!"])


@pytest.fixture
def replicas(browser, server):
    with browser.new_context() as one, browser.new_context() as two, browser.new_context() as three:
        pages = [context.new_page() for context in (one, two, three)]
        for page in pages:
            page.goto(f"{server.url}playground/static/help.html#token={server.access.token}")
            page.evaluate(OPEN_STORE)
        yield [
            lambda *call, page=page: page.evaluate("([verb, ...rest]) => act[verb](...rest)", call) for page in pages
        ]


def agreed(replicas):
    for replica in replicas * 2:
        replica("sync")
    first, *others = (replica("texts") for replica in replicas)
    assert others == [first, first]
    return first


def copy_database(source, target):
    """Under SQLite's locks, as a browser may still be having its text files written."""
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def test_browsers_that_meet_the_disk_at_random_agree_and_lose_no_word(replicas, server, tmp_path):
    rng, words = random.Random(1), set()
    for step in range(90):
        replica, choice, word = rng.choice(replicas), rng.random(), f"<{step}>"
        ids = list(replica("texts"))
        if step == 30:
            copy_database(server.folder / "library.sqlite", tmp_path / "backup")
        elif step == 60:
            copy_database(tmp_path / "backup", server.folder / "library.sqlite")
        elif choice < 0.4:
            replica("sync")
        else:
            replica("type", ids[0 if choice < 0.8 else -1], word) if ids and choice > 0.45 else replica("create", word)
            words.add(word)
    text = "".join(agreed(replicas).values())
    assert {word for word in words if word in text} == words


def test_what_is_erased_stays_erased_unless_it_was_written_in_meanwhile(replicas, server):
    one, two, three = replicas
    for name in "abc":
        one("create", name)
    agreed(replicas)
    two("type", "b", " before")
    two("sync")
    three("type", "c", " after")
    for name in "abc":
        one("erase", name)
    assert agreed(replicas) == {"b": "b before", "c": "c after"}
