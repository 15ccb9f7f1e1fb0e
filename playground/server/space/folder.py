"""Update a Hugging Face Space's local folder without overwriting its owner's edits, and upload it to the Hub."""

import glob
import hashlib
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub as hub

from playground.errors import PlaygroundError, brief
from playground.files import read_json_object, write_whole

MANIFEST = ".playground-space.json"  # the files that we wrote, with their digests
VERSION = 1
_FREE_HARDWARE = hub.SpaceHardware.ZERO_A10G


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


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        raise PlaygroundError(f"--push takes a Space's name as USER/NAME, not {brief(name)}.")


def upload(
    folder: Path, files: list[str], name: str, hardware: Any, private: bool | None, is_static: bool
) -> tuple[str, bool]:
    """Upload these `files` of a folder as the Space `name`. Returns its URL, and whether it is private.

    With `private` at None, a new Space is private and an existing one stays as it is.
    """
    api = hub.HfApi()
    space: dict[str, Any] = {"repo_id": name, "repo_type": "space"}
    try:
        if not api.repo_exists(**space):
            kind: dict[str, Any] = {"space_sdk": "gradio", "space_hardware": hardware or _FREE_HARDWARE}
            api.create_repo(**space, **({"space_sdk": "static"} if is_static else kind), private=True)
        else:
            if private:
                api.update_repo_settings(**space, private=True)
            if hardware:
                api.request_space_hardware(name, hardware)
        api.upload_folder(
            **space,
            folder_path=folder,
            allow_patterns=list(map(glob.escape, files)),
            delete_patterns=["playground/*", "models/*", "network/*", "lesson-*.html"],  # what an earlier upload left
            commit_message="Upload LM Playground",
        )
        if private is False:  # last, so that a failed upload shows nobody what was there before
            api.update_repo_settings(**space, private=False)
        is_private = bool(api.space_info(name).private)
    except Exception as error:  # the Hub's HTTP client has errors of its own that are no OSError
        raise PlaygroundError(f"{name} could not be uploaded; {_remedy(error)}. The Space is in {folder}.") from None
    return f"{api.endpoint}/spaces/{name}", is_private


def _remedy(error: Exception) -> str:
    if not isinstance(error, hub.errors.HfHubHTTPError):
        return f"check the network and the name, and try again ({type(error).__name__}: {str(error)[:200]})"
    status, said = error.response.status_code, error.server_message or error.response.reason_phrase
    if status == 401:
        return "run hf auth login with a token that may write"
    if status in (402, 403):
        return f"the Hub said {brief(said, 300)}; check the user name, the token's rights, and your plan's --hardware"
    return f"the Hub said {brief(said, 300)}"
