"""Read and validate the server's API key, login and allowed origins."""

import os
import re
from collections.abc import Iterable

from playground.errors import PlaygroundError

KEY_VARIABLE = "PLAYGROUND_API_KEY"
AUTH_VARIABLE = "PLAYGROUND_AUTH"


def checked_api_key(given: str | None) -> str | None:
    key = os.environ.get(KEY_VARIABLE) if given is None else given
    if key is not None and not _fits(r"[!-~]+", key):
        raise PlaygroundError(
            f"--api-key (or {KEY_VARIABLE}) must be visible ASCII characters, as it travels in a header."
        )
    return key


def checked_login(given: str | None) -> str | None:
    login = os.environ.get(AUTH_VARIABLE) if given is None else given
    if login is not None and not _fits(r"[^:\s]+:\S(.*\S)?", login):
        raise PlaygroundError(f"--auth (or {AUTH_VARIABLE}) must be USER:PASSWORD, with neither of them empty.")
    return login


def checked_origins(given: Iterable[str]) -> tuple[str, ...]:
    origins = tuple(str(origin).rstrip("/") for origin in given)
    for origin in origins:
        if not _fits(r"\*|null|https?://[^/\s]+", origin):
            raise PlaygroundError(
                f"--allow-origin takes an origin such as https://lite.koboldai.net, or *, not {origin}."
            )
    return origins


def _fits(pattern: str, given: object) -> bool:
    return isinstance(given, str) and bool(re.fullmatch(pattern, given))
