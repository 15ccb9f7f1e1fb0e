"""The exception and the warning that callers catch, and pydantic types that refuse input at its first bad item."""

import difflib
import os
import reprlib
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, model_validator

# A small file can hold lists that nest or repeat without end.
_SHALLOW = reprlib.Repr()
_SHALLOW.maxlevel, _SHALLOW.maxlist, _SHALLOW.maxtuple, _SHALLOW.maxother = 3, 20, 20, 200
_LIBRARIES = (f"{Path(__file__).parent}{os.sep}", f"{Path(os.__file__).parent}{os.sep}", "<frozen")
_Key = TypeVar("_Key")
_Item = TypeVar("_Item")
# By itself pydantic describes every bad item, which takes hundreds of times the item's size.
Items = Annotated[tuple[_Item, ...], Field(fail_fast=True)]
ItemList = Annotated[list[_Item], Field(fail_fast=True)]
# Spaces have pydantic 2.12, whose `fail_fast` and `FailFast` raise on a dict, though its core can do it.
ItemDict = Annotated[dict[_Key, _Item], GetPydanticSchema(lambda kind, build: {**build(kind), "fail_fast": True})]


class PlaygroundError(Exception):
    """The error for any bad input or impossible request. Its message is one line, with the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


class TooLargeError(PlaygroundError):
    """Raised when a model does not fit in memory. `fitting` lists the precisions that would, the most exact first."""

    def __init__(self, message: str, fitting: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.fitting = list(fitting)


class PlaygroundWarning(UserWarning):
    """Warns that a generation went ahead, but not as asked: a parameter had no effect, or text left the context."""


@contextmanager
def refusing(message_for: Callable[[Exception], str]) -> Iterator[None]:
    """A context in which any exception that is not yet a `PlaygroundError` becomes one, with the given message."""
    try:
        yield
    except PlaygroundError:
        raise
    except Exception as error:
        raise PlaygroundError(message_for(error)) from None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "allocate memory"))


def is_users_file(file: str) -> bool:
    """Whether a file belongs neither to Python, nor to an installed package, nor to this one."""
    return not (file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file)


def fault_of(error: BaseException) -> str:
    """A one-line description of an exception in a user's code, with its innermost line outside any library.

    The file is named without its folder.
    """
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    cause = str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places, cause = [(error.filename, error.lineno)], error.msg
    own = [(file, line) for file, line in places if is_users_file(file)]
    where = f"line {own[-1][1]} of {Path(own[-1][0]).name}: " if own else ""
    return f"{where}{type(error).__name__}: {' '.join(cause.split())[:300]}".removesuffix(": ")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A ` (did you mean …?)` clause for a misspelt name, or nothing if no name is close."""
    nearest = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""


def brief(value: object, limit: int = 60) -> str:
    """A value's repr, short enough to quote in a message."""
    text = repr(value) if isinstance(value, str | Exception) else _SHALLOW.repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listing(names: Sequence[str], most: int) -> str:
    """The first `most` names, separated by commas, and a count of the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


class ClosedModel(BaseModel):
    """A pydantic model that forbids unknown fields, and reports only the first, so that errors stay small."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _with_one_unknown_field_at_most(cls, fields: Any) -> Any:
        known = cls.__pydantic_fields__
        if not isinstance(fields, dict) or fields.keys() <= known.keys():
            return fields
        unknown = next(name for name in fields if name not in known)
        return {name: fields[name] for name in (*known, unknown) if name in fields}
