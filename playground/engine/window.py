"""The part of a long text that the model sees."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Window:
    """Its start depends on the text's length alone, so a paused run sees what an unbroken one would.

    It moves a quarter of the context at a time, because every move means reading it all again.
    """

    context: int
    prefix: tuple[int, ...] = ()  # the start token, which stays in front

    def dropped(self, length: int) -> int:
        stride = max(1, self.context // 4)
        return max(0, -((self.context - length) // stride) * stride)

    def room(self, length: int) -> int:
        """How many more tokens fit before it moves."""
        return self.context + self.dropped(length) - length

    def view(self, prompt: Sequence[int], generated: Sequence[int] = ()) -> tuple[int, ...]:
        kept = len(self.prefix) if tuple(prompt[: len(self.prefix)]) == self.prefix else 0
        first = kept + self.dropped(len(prompt) + len(generated))
        return (*prompt[:kept], *prompt[first:], *generated[max(0, first - len(prompt)) :])

    def notice(self, length: int) -> str | None:
        dropped = self.dropped(length)
        if not dropped:
            return None
        return (
            f"The text outgrew the context of {self.context} tokens, so the model no longer sees its first {dropped}."
        )
