"""Process set-up for the commands: standard streams that work in any encoding, and quicker imports."""

import codecs
import gc
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PLAIN_FORMS = {"·": "|", "…": "..."}  # of our own messages
_ERROR_HANDLER = "playground-plain"


def say(*lines: str) -> None:
    """Print lines to standard error."""
    for line in lines:
        print(line, file=sys.stderr)


def make_output_safe() -> None:
    """Make stdout and stderr write characters that their encoding lacks as ASCII stand-ins or JSON escapes."""
    codecs.register_error(_ERROR_HANDLER, _plain_form)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)


@contextmanager
def flushed_output() -> Iterator[None]:
    """Flush standard output at the end, so that a failure is raised here and not while Python exits."""
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try once more
            raise


def _plain_form(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    character = error.object[error.start]
    return _PLAIN_FORMS.get(character) or json.dumps(character)[1:-1], error.start + 1


@contextmanager
def long_lived_imports() -> Iterator[None]:
    """A context manager that speeds up large imports: it pauses the garbage collector, then calls `gc.freeze`."""
    if "torch" in sys.modules or not gc.isenabled():  # the command was called by a program, whose objects may die
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
