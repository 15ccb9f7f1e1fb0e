"""Hooks: Python callbacks that edit a generation's request, logits or text. `docs/stories.md` has an example.

A hook is a file or an object with any of the four functions of `Hook`.
"""

from playground.hooks.loading import install
from playground.hooks.protocol import Draft, Hook, Rebuild, Stop
from playground.request import InstalledHook

__all__ = ["Draft", "Hook", "InstalledHook", "Rebuild", "Stop", "install"]
