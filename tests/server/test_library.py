import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground.cli import main
from playground.server.library import database, text_files
from playground.server.library.database import FILE, Library, LibraryError, Pull, Push
from tests.support.browser import running

API = "/playground/api"


def story(id, name="Tale", part=1, **fields):
    item = json.dumps({"id": id, "kind": "story", "name": name, **fields})
    return {"id": id, "item": item, "parts": [(part, f'"secret {id}"')]}


def save(library, *items):
    while not (standing := library.push(Push(cursor=library.pull(Pull(only="")).get("cursor"), items=items))):
        pass
    return dict(standing["stale"])


def test_without_the_token_there_is_no_library_and_no_other_model(byte_folder, bpe_folder, tmp_path):
    with running(byte_folder, library=tmp_path) as server:
        http, owner, other = server.http, {"X-Playground-Token": server.access.token}, {"model": str(bpe_folder)}
        save(server.access.library, story("a"))
        assert "secret" in http.post(f"{API}/library/pull", json={}, headers=owner).text
        assert '"ready"' in http.post(f"{API}/model", json=other, headers=owner).text
        for headers in ({}, {"X-Playground-Token": ""}, {"X-Playground-Token": "guess"}):
            for route in ("pull", "push", "text"):
                assert http.post(f"{API}/library/{route}", json={}, headers=headers).status_code == 403
            assert http.post(f"{API}/library/enter", headers=headers).json() is None
            assert "does not offer" in http.post(f"{API}/model", json=other, headers=headers).text
        elsewhere = owner | {"Origin": "http://127.0.0.1:1"}
        assert http.post(f"{API}/library/pull", json={}, headers=elsewhere).status_code == 403
        for path in ("/", "/config", "/openapi.json", "/health"):
            assert server.access.token not in http.get(path).text
        assert http.post("/v1/completions", json={"prompt": "a", "max_tokens": 1}).is_success
        for route, body in (("pull", b"{"), ("push", b"{}"), ("text", b"")):
            assert http.post(f"{API}/library/{route}", content=body, headers=owner).is_client_error
        ticket = {"X-Playground-Token": server.access.address_for_once("").removeprefix("#token=")}
        first, second = (http.post(f"{API}/library/enter", headers=ticket).json() for _ in range(2))
        assert (first["token"], second) == (server.access.token, None)


def test_launch_keeps_a_library_only_if_asked_and_a_public_server_never(tmp_path, byte_folder, capsys, monkeypatch):
    with playground.launch(byte_folder, library=tmp_path) as page:
        owner = {"X-Playground-Token": capsys.readouterr().err.partition("#token=")[2].split()[0]}
        assert httpx.post(f"{page.url}{API[1:]}/library/pull", json={}, headers=owner, trust_env=False).is_success
    assert owner["X-Playground-Token"].encode() not in (tmp_path / FILE).read_bytes()
    with pytest.raises(playground.PlaygroundError, match="keeps nothing"):
        playground.launch(byte_folder, library=tmp_path, root_path="/proxy")
    monkeypatch.setenv("GRADIO_ROOT_PATH", "/proxy")
    with pytest.raises(SystemExit) as refusal:
        main(["serve", "--library", str(tmp_path / "other")])
    assert "keeps nothing" in f"{refusal.value}{capsys.readouterr().err}"


def test_servers_that_share_a_folder_have_one_token_and_lose_no_write(tmp_path, monkeypatch):
    def serve(number):
        library = Library(tmp_path / "new")
        library.open()
        for part in range(5):
            save(library, story(str(number), part=part))
        return library.token

    with ThreadPoolExecutor() as threads:
        assert len(set(threads.map(serve, range(3)))) == 1
    monkeypatch.setattr(database, "_PAGE_CHARACTERS", 1)
    pages = [Library(tmp_path / "new").pull(Pull(after=after)) for after in (None, "0", "1")]
    assert [(len(page["items"][0]["parts"]), page["hasMore"]) for page in pages] == [(5, True), (5, True), (5, False)]


def test_a_text_file_follows_its_item_and_the_users_edit_of_it_is_kept(tmp_path):
    library = Library(tmp_path)

    def write(text, **fields):
        library.write_text("a", save(library, story("a", **fields))["a"], text)
        return {path.name.split(" (")[0]: path.read_bytes() for path in tmp_path.glob("Stories/*")}

    assert write(b"One") == {"Tale": b"One"}
    assert write(b"Two", name="../Fable") == {"Fable": b"Two"}
    next(tmp_path.glob("Stories/*")).write_bytes(b"Mine")
    assert write(b"Three") == {"Fable": b"Mine", "Tale": b"Three"}
    assert save(library, {"id": "a", "item": None}) == {}
    assert [path.read_bytes() for path in tmp_path.glob("Stories/*")] == [b"Mine"]
    assert b"secret" not in (tmp_path / FILE).read_bytes()


@given(st.text(st.characters() | st.sampled_from("/\\.:\0\ud800🤗"), max_size=200))
def test_any_name_gives_a_plain_file_name(name):
    folder, file = text_files.name_for("a", story("a", name)["item"]).split("/")
    assert folder == "Stories"
    assert len(file.encode()) < 225
    assert not set(file) & set('\0\n\\:*?"<>|')


@pytest.mark.parametrize(
    ("pragma", "cause"), [("user_version = 99", "newer release"), ("application_id = 1", "another"), ("", "not a data")]
)
def test_a_newer_foreign_or_damaged_file_is_left_untouched(tmp_path, pragma, cause):
    Library(tmp_path).open()
    with closing(sqlite3.connect(tmp_path / FILE)) as connection:
        connection.execute(f"PRAGMA {pragma}") if pragma else (tmp_path / FILE).write_bytes(b"damage" * 999)
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(LibraryError, match=cause):
        save(Library(tmp_path), story("a"))
    assert (tmp_path / FILE).read_bytes() == before
