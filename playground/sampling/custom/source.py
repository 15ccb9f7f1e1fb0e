"""Inspect a custom sampler's source: the line where it failed, a hash of it, and whether it forgets to return."""

import ast
import inspect
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from playground.errors import PlaygroundError
from playground.files import short_hash
from playground.sampling.custom import watchdog


def describe_failure(error: BaseException, filename: str) -> str:
    """An exception's innermost line in a file, as a phrase such as "in line 7 of mine.py (KeyError: 3)"."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == filename]
    cause = str(error).rstrip(".")
    if isinstance(error, SyntaxError) and error.filename == filename:
        lines, cause = [error.lineno or 1], error.msg
    if isinstance(error, watchdog.Overdue):
        cause = f"it was still running after {watchdog.LONGEST_SECONDS:g} seconds"
    elif not isinstance(error, PlaygroundError):
        cause = f"{type(error).__name__}: {cause}".removesuffix(": ")
    is_cell = "ipykernel" in filename or filename.startswith("<ipython")
    place = (
        f"in line {lines[-1]} of {'its cell' if is_cell else Path(filename).name}" if lines else "when it was called"
    )
    return f"{place} ({textwrap.shorten(cause, 300, placeholder='…')})"


def digest_of_text(text: str) -> str:
    """A hash of a file's code, which its comments and layout do not change."""
    return short_hash(ast.dump(ast.parse(text)).encode(errors="replace"))


def digest_of_function(function: FunctionType) -> str:
    """A hash of a function's code, and of the constants and its module's functions that it uses."""
    return short_hash(repr(list(_parts(function, function.__module__, set()))).encode(errors="replace"))


def _parts(value: Any, module: str, seen: set[FunctionType]) -> Iterator[object]:
    inner: list[Any] = []
    if isinstance(value, FunctionType) and value.__module__ == module and value not in seen:
        seen.add(value)
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is not assigned yet
                used.append(cell.cell_contents)
        inner = [value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).values(), *used]
    elif isinstance(value, CodeType):
        inner = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, tuple | frozenset):
        inner = list(value) if isinstance(value, tuple) else sorted(value, key=repr)
    elif isinstance(value, int | float | str | bytes):
        yield value
    for part in inner:
        yield from _parts(part, module, seen)


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for own in code.co_consts if isinstance(own, CodeType) for name in _names(own))]


def forgets_result(function: Callable[..., Any]) -> bool:
    """Whether a function ends in `name = ...`, and so probably forgot to return it. False if it has no source."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError, IndexError):
        return False
    if not isinstance(definition, ast.FunctionDef) or not isinstance(last := definition.body[-1], ast.Assign):
        return False
    is_outer = any(isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(definition))
    return not is_outer and all(isinstance(target, ast.Name) for target in last.targets)
