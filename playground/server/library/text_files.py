"""The plain-text copy that is kept on disk of each saved story, text and chat."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError
from playground.files import write_whole

FOLDERS = {"story": "Stories", "text": "Texts", "chat": "Chats"}
_UNSAFE = re.compile(r'[\s\x00-\x1f\x7f<>:"/\\|?*.\ud800-\udfff\u202a-\u202e\u2066-\u2069]+')
_NAME_CHARACTERS = 48  # of up to four bytes each, within the 255 that file systems allow


def name_for(item_id: str, item: str | None) -> str | None:
    """The relative path of a saved item's plain-text copy; None if the item is erased, in the trash, or not prose."""
    try:
        fields: dict[str, Any] = json.loads(item) if item is not None else {"deleted": True}
        if fields.get("deleted") or fields["kind"] not in FOLDERS:
            return None
        title = _UNSAFE.sub(" ", fields["name"]).strip()[:_NAME_CHARACTERS].strip() or "Untitled"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise PlaygroundError("An item must be a JSON object with a kind and a name.") from None
    return f"{FOLDERS[fields['kind']]}/{title} ({hashlib.sha256(item_id.encode()).hexdigest()[:8]}).txt"


def replace(folder: Path, old: tuple[str, str] | None, name: str | None, text: bytes) -> str | None:
    """Write `text` to the file `name`, if any, and remove the `old` file (its name and hash). Returns the new hash.

    An old file that the user has edited is kept under another name.
    """
    former = folder / old[0] if old and _is_inside(old[0]) else None
    if old and former and former.exists() and _stamp(former) != old[1]:  # the user has written in it
        former.rename(former.with_stem(f"{former.stem} edited {former.stat().st_mtime_ns}"))
    path = folder / name if name else None
    if path:
        path.parent.mkdir(0o700, exist_ok=True)
        path.parent.chmod(0o700)
        if former and former.exists():
            former.replace(path)  # first, as a name that differs only in case may be the same file
        write_whole(path, text)
        path.chmod(0o600)
        return _stamp(path)
    if former:
        former.unlink(missing_ok=True)
    return None


def _is_inside(name: str) -> bool:
    """Whether a relative path from the database has the form that `name_for` gives, and so is safe to write to."""
    parts = Path(name).parts
    return len(parts) == 2 and parts[0] in FOLDERS.values() and name.endswith(".txt")


def _stamp(path: Path) -> str:
    """The SHA-256 of a file's content, which tells whether the user has edited it, and survives copying the folder."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
