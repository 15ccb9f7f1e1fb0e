"""The hooks and soft prompts that a server offers. Visitors choose among them by name, and never by path."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cachetools import LRUCache

from playground.checkpoints.soft_prompts import open_soft_prompt
from playground.errors import PlaygroundError, brief
from playground.files import read_bytes
from playground.hooks import install
from playground.hooks.lua import Userscript
from playground.request import InstalledHook, SoftPrompt

_UPLOADED_BYTES = 256 * 10**6


def _served(hook: InstalledHook) -> InstalledHook:
    return replace(hook, code=replace(hook.code, is_served=True)) if isinstance(hook.code, Userscript) else hook


def _soft_prompts_in(folder: Path) -> list[Path]:
    """The soft prompt files in a folder: KoboldAI's `.zip`, and `.json` in the format of the mkultra library."""
    return sorted([*folder.glob("*.zip"), *(file for file in folder.glob("*.json") if b'"tensor"' in read_bytes(file))])


class Addons:
    def __init__(self, hooks: Iterable[object] = (), soft_prompts: Iterable[Path] = ()) -> None:
        """Load the hooks and soft prompts. A soft prompt's path may be a folder of them."""
        installed = [_served(install(hook)) for hook in hooks]
        files = [file for path in soft_prompts for file in (_soft_prompts_in(path) if path.is_dir() else [path])]
        self.hooks = {hook.name: hook for hook in installed}
        self.soft_prompts = {file.name: open_soft_prompt(file) for file in files}
        if len(self.hooks) + len(self.soft_prompts) < len(installed) + len(files):
            raise PlaygroundError("Two hooks or two soft prompts have the same file name; rename one.")
        self._uploaded: LRUCache[str, SoftPrompt] = LRUCache(_UPLOADED_BYTES, lambda kept: kept.rows.nbytes)
        self._lock = threading.Lock()

    def chosen_hooks(self, names: Sequence[str]) -> tuple[InstalledHook, ...]:
        for name in names:
            if name not in self.hooks:
                raise PlaygroundError(f"This server has no hook {brief(name)}; its operator can add one with --hook.")
        return tuple(self.hooks[name] for name in dict.fromkeys(names))

    def keep(self, soft_prompt: SoftPrompt) -> str:
        """Cache an uploaded soft prompt, and return its content hash, which requests then give as its name."""
        with self._lock:
            self._uploaded[soft_prompt.digest] = soft_prompt
        return soft_prompt.digest

    def soft_prompt(self, name: str) -> SoftPrompt | None:
        with self._lock:
            if name in self._uploaded:
                return self._uploaded[name]
        if name and name not in self.soft_prompts:
            raise PlaygroundError(
                f"This server has no soft_prompt {brief(name)}; upload it again, or choose one that is offered."
            )
        return self.soft_prompts.get(name)
