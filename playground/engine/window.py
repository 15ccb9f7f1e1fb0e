"""Context shifting: which tokens the model sees once a text outgrows the context length."""

from collections.abc import Sequence
from dataclasses import dataclass

from playground.errors import PlaygroundError


class ContextLengthError(PlaygroundError):
    """A prompt is longer than the context, and may not be cut."""


@dataclass(frozen=True)
class Window:
    """The newest tokens of a text, at most `length` of them.

    Its start depends only on the text's length, so a paused run sees what an unbroken one would. It moves by a
    quarter at a time, because each move needs a new prefill.
    """

    length: int
    prefix: tuple[int, ...] = ()  # the start token, which stays in front

    def dropped(self, text_length: int) -> int:
        """How many of the oldest tokens are left out of a text of this length."""
        stride = max(1, self.length // 4)
        return max(0, -((self.length - text_length) // stride) * stride)

    def room(self, text_length: int) -> int:
        """How many more tokens fit before the window shifts again."""
        return self.length + self.dropped(text_length) - text_length

    def view(self, prompt: Sequence[int], generated: Sequence[int] = ()) -> tuple[int, ...]:
        kept = len(self.prefix) if tuple(prompt[: len(self.prefix)]) == self.prefix else 0
        first = kept + self.dropped(len(prompt) + len(generated))
        return (*prompt[:kept], *prompt[first:], *generated[max(0, first - len(prompt)) :])

    def notice(self, text_length: int) -> str | None:
        dropped = self.dropped(text_length)
        if not dropped:
            return None
        return f"The text outgrew the context of {self.length} tokens, so the model no longer sees its first {dropped}."
