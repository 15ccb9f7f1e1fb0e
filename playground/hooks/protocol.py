"""The hook protocol: the callbacks that a hook may define, their arguments, and what they may return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from playground.request import Request
from playground.story import Story
from playground.tokenizer import Tokenizer


@dataclass(frozen=True)
class Stop:
    """Returned by a hook's `on_token` to end the sample at this token."""


@dataclass(frozen=True)
class Rebuild:
    """Returned by a hook's `on_token` to replace the prompt or story, keeping the tokens generated so far."""

    prompt: str | None = None
    story: Story | None = None


@dataclass(frozen=True)
class Draft:
    """The generation in progress, as passed to a hook: its request, its tokenizer, and the tokens and text so far."""

    request: Request
    tokenizer: Tokenizer
    token_ids: Sequence[int]  # generated since the prompt
    _decode: Callable[[Sequence[int]], str]

    @cached_property
    def text(self) -> str:
        return self._decode(self.token_ids)


class Hook(Protocol):
    def edit_request(self, request: Request) -> Request:
        """Return the request to run in place of this one. Use `dataclasses.replace` and `settings.but(...)`."""

    def edit_logits(self, logits: NDArray[np.float64], draft: Draft) -> NDArray[np.float64] | None:
        """Edit one step's logits, after the bans: in place, or by returning an array. -inf removes a token."""

    def on_token(self, draft: Draft) -> Stop | Rebuild | None:
        """Called after each token. Return `Stop` to end the sample, or `Rebuild` to change its prompt."""

    def edit_text(self, text: str) -> str:
        """Return the final text, edited. A run with such a hook streams nothing until it ends."""
