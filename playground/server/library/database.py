"""The SQLite store of the user's saved work (the library), with which browsers synchronise.

Records are opaque JSON here. Browsers do all merging, and may push only once they have pulled every change.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from playground.errors import PlaygroundError
from playground.server.library import text_files

VERSION = 1
FILE = "library.sqlite"
FOLDER_VARIABLE = "PLAYGROUND_LIBRARY"
_APPLICATION_ID = int.from_bytes(b"LMPG")
_PAGE_CHARACTERS = 8 * 10**6  # an answer ends with the item that passes this
_LOCK_SECONDS = 30
_TABLES = (
    "token (value TEXT NOT NULL)",
    # A cursor is random, so one from another library, or from after a restored backup was made, is not found.
    "commits (seq INTEGER PRIMARY KEY, cursor TEXT NOT NULL UNIQUE)",
    "items (id TEXT PRIMARY KEY, seq INTEGER NOT NULL, value TEXT)",  # an erased one stays, with no value
    "parts (item TEXT, id INTEGER, seq INTEGER NOT NULL, value TEXT NOT NULL, PRIMARY KEY (item, id))",
    "settings (name TEXT PRIMARY KEY, seq INTEGER NOT NULL, value TEXT NOT NULL)",
    "files (item TEXT PRIMARY KEY, seq INTEGER NOT NULL, name TEXT, stamp TEXT)",
)


class LibraryError(PlaygroundError):
    """Raised when the on-disk store of the user's saved work cannot be read or written."""


class ItemChange(BaseModel):
    """A change to one saved item, such as a story: its JSON, or None if it was erased, and its changed parts by id."""

    id: str
    item: str | None
    parts: list[tuple[Annotated[int, Field(ge=0, le=2**53)], str]] = []


class Push(BaseModel):
    cursor: str
    items: list[ItemChange] = []
    settings: dict[str, str] = {}


class Pull(BaseModel):
    cursor: str | None = None  # None asks for everything
    after: str | None = None  # the last item of the page before
    only: str | None = None


def usual_folder() -> Path:
    from platformdirs import user_data_path

    return Path(os.environ.get(FOLDER_VARIABLE) or user_data_path("lm-playground", appauthor=False) / "library")


class Library:
    """The on-disk store of the user's saved stories, texts and chats: a folder with a SQLite file.

    Each call is a transaction on a connection of its own, so threads and servers can share it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().absolute()
        self.token = secrets.token_urlsafe(24)  # until `open` has read the stored one

    def open(self) -> None:
        """Create the store of saved work if there is none, make it private to this user, and read its access token."""
        with self._transaction() as database:
            (self.token,) = database.execute("SELECT value FROM token").fetchone()
            (self.folder / FILE).chmod(0o600)
            # A folder that also holds other things stays as its owner has set it.
            if all(path.name.startswith((FILE, *text_files.FOLDERS.values())) for path in self.folder.iterdir()):
                self.folder.chmod(0o700)

    def pull(self, asked: Pull) -> dict[str, Any] | None:
        """One page of the saved items that have changed since the browser's last sync position (cursor).

        None if this database does not know the cursor.
        """
        with self._transaction() as database:
            known = database.execute("SELECT seq FROM commits WHERE cursor = ?", [asked.cursor]).fetchone()
            if asked.cursor is not None and not known:
                return None
            values = asked.model_dump() | {"since": known[0] if known else 0}
            changed = database.execute(
                "SELECT id, value FROM items WHERE seq > :since AND (:after IS NULL OR id > :after) "
                "AND (:only IS NULL OR id = :only) ORDER BY id",
                values,
            ).fetchall()
            items: list[dict[str, Any]] = []
            size = 0
            for name, item in changed:
                query = "SELECT value FROM parts WHERE item = ? AND seq > ? ORDER BY id"
                parts = [value for (value,) in database.execute(query, [name, values["since"]])]
                items.append({"id": name, "item": item, "parts": parts})
                if (size := size + sum(map(len, parts))) > _PAGE_CHARACTERS:
                    break
            return {
                "items": items,
                "hasMore": len(items) < len(changed),
                "settings": dict(database.execute("SELECT name, value FROM settings WHERE seq > :since", values)),
                **_standing(database),
            }

    def push(self, sent: Push) -> dict[str, Any] | None:
        """Store a browser's changed items in one transaction, and return the new sync position (cursor).

        If somebody has written since the browser's last sync, it stores nothing and returns None.
        """
        with self._transaction(writes=True) as database:
            if sent.cursor != _head(database):
                return None
            seq = _add_commit(database)
            for change in sent.items:
                database.execute("REPLACE INTO items VALUES (?, ?, ?)", [change.id, seq, change.item])
                rows = ((change.id, part, seq, value) for part, value in change.parts)
                database.executemany("REPLACE INTO parts VALUES (?, ?, ?, ?)", rows)
                if change.item is None:
                    database.execute("DELETE FROM parts WHERE item = ?", [change.id])
                if not text_files.name_for(change.id, change.item):
                    self._replace_file(database, change.id, seq, None, b"")
            rows_of_settings = ((name, seq, value) for name, value in sent.settings.items())
            database.executemany("REPLACE INTO settings VALUES (?, ?, ?)", rows_of_settings)
            return _standing(database)

    def write_text(self, item: str, seq: int, text: bytes) -> None:
        """Write the plain-text copy of a saved item, such as a story, as it was at commit `seq` or later."""
        with self._transaction(writes=True) as database:
            found = database.execute(
                "SELECT value FROM items LEFT JOIN files ON item = id "
                "WHERE id = ? AND ? BETWEEN coalesce(files.seq, 0) + 1 AND items.seq",
                [item, seq],
            ).fetchone()
            if found:
                self._replace_file(database, item, seq, text_files.name_for(item, found[0]), text)

    def _replace_file(self, database: sqlite3.Connection, item: str, seq: int, name: str | None, text: bytes) -> None:
        old = database.execute("SELECT name, stamp FROM files WHERE item = ? AND name IS NOT NULL", [item]).fetchone()
        stamp = text_files.replace(self.folder, old, name, text)
        database.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", [item, seq, name, stamp])

    @contextmanager
    def _transaction(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        path = self.folder / FILE
        try:
            if not path.exists():
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                path.touch(0o600)  # SQLite gives its journal the same mode
            # Not in WAL mode, which cannot even read on a full disk, nor share a folder over a network.
            with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)) as database:
                database.execute("PRAGMA secure_delete = ON")
                self._check_format(database)
                database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield database
                database.execute("COMMIT")
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or str(error)
            cause += "; the disk may be full" if cause == "disk I/O error" else ""
            verb = "written" if writes else "opened"
            raise LibraryError(f"The library in {self.folder} cannot be {verb} ({cause}).") from None

    def _check_format(self, database: sqlite3.Connection) -> None:
        if _is_blank(database):
            database.execute("BEGIN IMMEDIATE")
            if _is_blank(database):  # unless another server was quicker
                for table in _TABLES:
                    database.execute(f"CREATE TABLE {table}")
                database.execute("CREATE INDEX later_parts ON parts (item, seq)")
                database.execute("INSERT INTO token VALUES (?)", [self.token])
                _add_commit(database)
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {VERSION}")
            database.execute("COMMIT")
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise LibraryError(f"{self.folder / FILE} is another program's, and is left untouched.")
        if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
            raise LibraryError(f"The library in {self.folder} is of a newer release, and is left untouched.")


def _is_blank(database: sqlite3.Connection) -> bool:
    return not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def _add_commit(database: sqlite3.Connection) -> int:
    return database.execute("INSERT INTO commits (cursor) VALUES (?)", [secrets.token_hex(8)]).lastrowid or 0


def _head(database: sqlite3.Connection) -> str:
    return str(database.execute("SELECT cursor FROM commits ORDER BY seq DESC LIMIT 1").fetchone()[0])


def _standing(database: sqlite3.Connection) -> dict[str, Any]:
    """The id of the latest commit (`cursor`), and the saved items whose plain-text copy is out of date (`stale`)."""
    query = "SELECT id, items.seq FROM items LEFT JOIN files ON item = id WHERE items.seq > coalesce(files.seq, 0)"
    return {"cursor": _head(database), "stale": database.execute(query).fetchall()}
