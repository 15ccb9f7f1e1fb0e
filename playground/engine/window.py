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

    def view(self, tokens: Sequence[int], length: int | None = None) -> tuple[int, ...]:
        """What is seen of the first `length` tokens, by default all of them."""
        dropped = self.dropped(len(tokens) if length is None else length)
        kept = len(self.prefix) if tuple(tokens[: len(self.prefix)]) == self.prefix else 0
        return (*tokens[:kept], *tokens[kept + dropped : length])

    def notice(self, length: int) -> str | None:
        dropped = self.dropped(length)
        if not dropped:
            return None
        return (
            f"The text outgrew the context of {self.context} tokens, so the model no longer sees its first {dropped}."
        )
