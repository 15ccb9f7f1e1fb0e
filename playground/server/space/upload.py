"""Upload a Space. `git push` would not do: the Hub rejects weights that arrive without LFS."""

import glob
import re
from pathlib import Path
from typing import Any

import huggingface_hub as hub

from playground.errors import PlaygroundError, brief

_FREE_HARDWARE = hub.SpaceHardware.ZERO_A10G


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        raise PlaygroundError(f"--push takes a Space's name as USER/NAME, not {brief(name)}.")


def upload(folder: Path, files: list[str], name: str, hardware: Any, private: bool | None) -> tuple[str, bool]:
    """Send `files` alone, whatever else lies in the folder. Returns the address, and whether the Space is private.

    With `private` at None, a new Space is private and an existing one stays as it is.
    """
    api = hub.HfApi()
    space: dict[str, Any] = {"repo_id": name, "repo_type": "space"}
    try:
        if not api.repo_exists(**space):
            api.create_repo(**space, space_sdk="gradio", space_hardware=hardware or _FREE_HARDWARE, private=True)
        else:
            if private:
                api.update_repo_settings(**space, private=True)
            if hardware:
                api.request_space_hardware(name, hardware)
        api.upload_folder(
            **space,
            folder_path=folder,
            allow_patterns=list(map(glob.escape, files)),
            delete_patterns=["playground/*", "models/*"],  # what an earlier upload left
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
