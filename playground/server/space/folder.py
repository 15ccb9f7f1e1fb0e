"""Write or update a Space's local folder, without overwriting files that its owner has edited."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from playground.errors import PlaygroundError
from playground.files import read_json_object, write_whole

MANIFEST = ".playground-space.json"  # the files that we wrote, with their digests
VERSION = 1


def fill(folder: Path, write: Callable[[Path], None], say: Callable[[str], None]) -> list[str]:
    """Update `folder` with the files that `write` makes, and return their names. A failure leaves it as it was."""
    try:
        before = _written_before(folder)
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".space-") as place:
            staging = Path(place)
            write(staging)
            digests = {
                file.relative_to(staging).as_posix(): _digest(file) for file in staging.rglob("*") if file.is_file()
            }
            for name in sorted(before | digests):
                file = folder / name
                if file.is_file() and _digest(file) not in (before.get(name), digests.get(name)):
                    say(f"{file} has changes of yours, so it was left as it is; delete it to get a new one.")
                elif name in digests:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    (staging / name).replace(file)
                else:
                    file.unlink(missing_ok=True)
    except OSError as error:
        raise PlaygroundError(
            f"{folder} cannot be written ({error.strerror or error}); free some space or choose another --out."
        ) from None
    write_whole(folder / MANIFEST, json.dumps({"version": VERSION, "files": digests}, indent=1).encode())
    return sorted(digests)


def _written_before(folder: Path) -> dict[str, str]:
    if (folder / MANIFEST).is_file():
        manifest = read_json_object(folder / MANIFEST)
        files = manifest.get("files")
        if manifest.get("version") == VERSION and isinstance(files, dict):
            return {name: digest for name, digest in files.items() if _is_inside(folder, name)}
    if folder.exists() and any(file.name not in (".git", ".gitattributes") for file in folder.iterdir()):
        raise PlaygroundError(f"{folder} is not empty, and is no Space that this release wrote; choose another --out.")
    return {}


def _is_inside(folder: Path, name: str) -> bool:
    return (folder / name).resolve().is_relative_to(folder.resolve())


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
