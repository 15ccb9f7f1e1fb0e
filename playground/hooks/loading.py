"""Turn a file, a name or an object into an installed hook."""

import importlib.util
import sys
from pathlib import Path

from playground.errors import PlaygroundError, brief
from playground.files import ASSETS
from playground.hooks.lua import Userscript
from playground.request import InstalledHook

_FUNCTIONS = ("edit_request", "edit_logits", "on_token", "edit_text")


def install(hook: object) -> InstalledHook:
    """Load a hook from an object, a .py or .lua path, or a bundled hook's name. Never pass it a visitor's text."""
    if isinstance(hook, InstalledHook):
        return hook
    if isinstance(hook, str | Path) and Path(hook).suffix.lower() == ".lua":
        return InstalledHook(Path(hook).stem, Userscript.open(Path(hook)))
    if isinstance(hook, str | Path):
        installed = InstalledHook(Path(hook).stem, _run_file(Path(hook)))
    else:
        installed = InstalledHook(
            str(getattr(hook, "name", None) or getattr(hook, "__name__", type(hook).__name__)), hook
        )
    if not any(map(installed.has, _FUNCTIONS)):
        raise PlaygroundError(f"The hook {installed.name} has none of {', '.join(_FUNCTIONS)}; define one.")
    return installed


def file_name(hook: InstalledHook) -> str:
    """The name by which `install` would load this hook from the folder that holds it."""
    if isinstance(hook.code, Userscript):
        return hook.code.path.name
    return hook.name if (ASSETS / "hooks" / f"{hook.name}.py").is_file() else f"{hook.name}.py"


def _run_file(path: Path) -> object:
    bundled = {file.stem: file for file in (ASSETS / "hooks").glob("*.py")}
    file = bundled.get(str(path), path)
    spec = importlib.util.spec_from_file_location(f"playground_hook_{file.stem}", file) if file.is_file() else None
    if spec is None or spec.loader is None:
        raise PlaygroundError(
            f"There is no hook {path}; name a .py or .lua file, or one of {', '.join(sorted(bundled))}."
        )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise PlaygroundError(f"The hook {path} failed to load ({brief(error, 200)}); repair it.") from error
    return module
