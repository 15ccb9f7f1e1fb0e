"""The one exception and the one warning that callers need to know."""

import difflib
import reprlib
from collections.abc import Iterable

# A small file can hold lists that nest or repeat without end.
_SHALLOW = reprlib.Repr()
_SHALLOW.maxlevel, _SHALLOW.maxlist, _SHALLOW.maxtuple, _SHALLOW.maxother = 3, 20, 20, 200


class PlaygroundError(Exception):
    """A refusal. Its message is one line that names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


class TooLargeError(PlaygroundError):
    """A model does not fit in memory. It would in the `fitting` precisions, the most exact first."""

    def __init__(self, message: str, fitting: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.fitting = list(fitting)


class PlaygroundWarning(UserWarning):
    """A run went ahead, but not quite as asked: a knob had no effect, or text left the window."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "allocate memory"))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A ` (did you mean …?)` clause for a misspelt name, or nothing if no name is close."""
    nearest = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""


def brief(value: object, limit: int = 60) -> str:
    """A value's repr, short enough to quote in a message."""
    text = repr(value) if isinstance(value, str | Exception) else _SHALLOW.repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"
