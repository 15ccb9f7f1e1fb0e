"""The server's options that are checked before anything loads: credentials, origins, title and example prompts."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from playground.errors import PlaygroundError, brief
from playground.ui.lessons import Lesson

TITLE = "LM Playground"
_USUAL_EXAMPLES = {
    "Fairy tale": "Once upon a time,",
    "Encyclopedia": "The octopus is a soft-bodied animal that",
    "Dialogue": '"You can\'t park that here," said the guard.\n\n"',
    "Recipe": "Grandmother's apple cake\n\nIngredients:\n",
    "Python": 'def is_prime(n):\n    """Return True if n is a prime number."""\n',
}
KEY_VARIABLE = "PLAYGROUND_API_KEY"
AUTH_VARIABLE = "PLAYGROUND_AUTH"


@dataclass(frozen=True)
class Welcome:
    title: str = TITLE
    description: str | None = None
    examples: tuple[str, ...] = ()  # in place of the usual ones
    lessons: tuple[Lesson, ...] = ()  # the operator's, beside the built-in course

    def __post_init__(self) -> None:
        texts = [("title", self.title, 80), ("description", self.description, 500)]
        for name, text, most in texts + [("example", example, 5000) for example in self.examples]:
            if text is None:
                continue
            if not text.strip() or len(text) > most:
                raise PlaygroundError(f"--{name} must have 1 to {most:,} characters, not {len(text.strip()):,}.")
            if any("\ud800" <= character <= "\udfff" for character in text):
                raise PlaygroundError(f"--{name} {brief(text)} is not valid text; set the terminal to UTF-8.")
            if name != "example" and text.splitlines() != [text]:
                raise PlaygroundError(f"--{name} must be one line; take the line breaks out of {brief(text)}.")

    @property
    def starters(self) -> list[tuple[str, str]]:
        """The example prompts that the page offers, as (title, text). The operator's own have no title."""
        return [("", example) for example in self.examples] or list(_USUAL_EXAMPLES.items())

    def flags(self) -> list[str]:
        """The flags of `playground serve` that reproduce this title, description and examples."""
        flags = [f"--title={self.title}"] if self.title != TITLE else []
        flags += [f"--description={self.description}"] if self.description else []
        return flags + [f"--example={example}" for example in self.examples]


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
