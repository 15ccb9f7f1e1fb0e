"""Load a user's own network by running a function of a Python file, named as in `model.py:load`."""

import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from playground.errors import PlaygroundError, brief, fault_of, is_out_of_memory, is_users_file, suggestion

_LOCK = threading.Lock()
_IMPORTED: set[str] = set()  # the modules that the last file brought in from its own folder


def run_network_file(file: Path, function: str) -> tuple[Any, Any, Any]:
    """Call a function of the user's Python file. Returns its network, tokenizer and context length (or None)."""
    spec = importlib.util.spec_from_file_location(f"playground_network_{file.stem}", file) if file.is_file() else None
    if spec is None or spec.loader is None:
        raise PlaygroundError(f"There is no file {file}; code is run only from this computer, so name one here.")
    # A command's output is its text alone. A server loads on another thread, while it prints its address.
    is_main = threading.current_thread() is threading.main_thread()
    with _LOCK, _importing_from(file.parent), redirect_stdout(sys.stderr) if is_main else nullcontext():
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            result = getattr(module, function)() if hasattr(module, function) else None
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise
            raise PlaygroundError(f"{file.name} failed to load ({fault_of(error)}); repair it.") from error
    if not hasattr(module, function):
        raise PlaygroundError(
            f"{file.name} has no function {function}{suggestion(function, vars(module))}; "
            "define one that returns the network and its tokenizer."
        )
    parts = result if isinstance(result, tuple | list) else (result,)
    if not (1 <= len(parts) <= 3 and callable(parts[0])):
        raise PlaygroundError(
            f"{function}() in {file.name} returned {brief(result)}; return the network and its tokenizer, "
            "and the context if you like."
        )
    network, tokenizer, context = (*parts, None, None)[:3]
    return network, tokenizer, context


def modules_in(folder: Path) -> dict[str, ModuleType]:
    """The user's loaded modules that were imported from this folder or below it, by name."""
    places = {name: _place(module) for name, module in list(sys.modules.items()) if name != "__main__"}
    return {
        name: sys.modules[name]
        for name, place in places.items()
        if place and is_users_file(place) and Path(place).is_relative_to(folder)
    }


def _place(module: ModuleType | None) -> str | None:
    """A module's file or a namespace package's folder, read without `getattr`, which can trigger lazy imports."""
    fields = getattr(module, "__dict__", {})
    return fields.get("__file__") or next(iter(getattr(fields.get("__path__"), "_path", ())), None)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """A context in which modules are imported from `folder`, and not from an earlier network's of the same names."""
    while _IMPORTED:
        sys.modules.pop(_IMPORTED.pop(), None)
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        _IMPORTED.update(modules_in(folder).keys() - before)
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for an import in a forward pass; last, so that it hides no library
