"""Generation hooks: callbacks that edit a request, its logits or its text, and not activations.

A hook is a file or an object with any of the four functions of `Hook`. `docs/stories.md` has an example.
"""

from playground.hooks.loading import install
from playground.hooks.protocol import Draft, Hook, Rebuild, Stop
from playground.request import InstalledHook

__all__ = ["Draft", "Hook", "InstalledHook", "Rebuild", "Stop", "install"]
