"""Context shifting: which tokens of a text, or turns of a chat, the model sees once it outgrows the context length."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from playground.errors import PlaygroundError
from playground.tokenizer import Tokenizer
from playground.tokenizer.chat import Message


class ContextLengthError(PlaygroundError):
    """A prompt is longer than the context, and may not be cut."""


@dataclass(frozen=True)
class Window:
    """The context window: the newest tokens of a text, at most `length` of them.

    Its start depends only on the text's length, so a resumed run sees what an unbroken one would. It moves by a
    quarter of `length` at a time, because each move needs a new prefill.
    """

    length: int
    prefix: tuple[int, ...] = ()  # the start token, which stays in front

    def dropped(self, text_length: int) -> int:
        """How many of the oldest tokens are left out of a text of this length."""
        stride = max(1, self.length // 4)
        return max(0, -((self.length - text_length) // stride) * stride)

    def tokens_until_shift(self, text_length: int) -> int:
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


class ChatWindow:
    """A chat's context window, which drops the oldest whole turns. System messages and the last turn always stay.

    As with `Window`, the cut depends only on the number of generated tokens, and moves a quarter of the context at a
    time.
    """

    def __init__(
        self,
        messages: Sequence[Message],
        render: Callable[[Sequence[Message]], Sequence[int]],
        whole: Sequence[int],
        window: Window,
        tokenizer: Tokenizer,
        may_cut: bool,
    ) -> None:
        """Refuse a chat that cannot fit. `render` tokenizes a list of messages, and `whole` is the uncut chat's ids."""
        self._messages, self._render, self._window, self._tokenizer = messages, render, window, tokenizer
        spoken = [index for index, message in enumerate(messages) if message.role != "system"]
        # A cut is the index of the first message that stays. A turn begins where the user speaks.
        self._cuts = [0, *(index for index in spoken[1:] if may_cut and messages[index].role == "user")]
        self._rendered = {0: whole}
        if len(whole) > window.length and (least := len(self._from(self._cuts[-1]))) > window.length:
            raise ContextLengthError(
                f"The last turn and the system message have {least:,} tokens, and the context holds "
                f"{window.length:,}; shorten them."
            )

    def ids(self, generated: int) -> Sequence[int]:
        """The prompt's token ids, as truncated once `generated` tokens have been generated."""
        return self._from(self._cut(generated))

    def new_tokens_that_fit(self, written: int, wanted: int) -> int:
        """How many of the `wanted` new tokens fit in the context after the prompt and `written` output tokens."""
        if len(self._rendered[0]) + written + wanted <= self._window.length:
            return wanted
        left = self._window.length - len(self._from(self._cuts[-1])) - written
        return min(wanted, max(left, 0 if written else 1))

    def notice(self, generated: int) -> str | None:
        count = sum(message.role != "system" for message in self._messages[: self._cut(generated)])
        if not count:
            return None
        return (
            f"The conversation outgrew the context of {self._window.length:,} tokens, so the model no longer sees its "
            f"oldest {f'{count:,} messages' if count > 1 else 'message'}. System messages always stay."
        )

    def _cut(self, generated: int) -> int:
        whole = len(self._rendered[0])
        if not (excess := self._window.dropped(whole + generated)):
            return 0
        later = self._cuts[bisect_left(self._cuts, excess, key=lambda cut: int(self._tokens_before[cut])) :]
        return next((cut for cut in later if whole - len(self._from(cut)) >= excess), self._cuts[-1])

    @cached_property
    def _tokens_before(self) -> list[float]:
        """For each message, an estimate of the tokens saved by dropping all before it. Rendering is slow."""
        sizes = [len(self._tokenizer.encode_inside(message.content)) for message in self._messages]
        frame = max(0, len(self._rendered[0]) - sum(sizes)) / len(sizes)
        saved = (
            0 if message.role == "system" else size + frame for message, size in zip(self._messages, sizes, strict=True)
        )
        return list(accumulate(saved, initial=0.0))

    def _from(self, cut: int) -> Sequence[int]:
        if cut not in self._rendered:
            kept = [message for message in self._messages[:cut] if message.role == "system"]
            self._rendered[cut] = array("q", self._render([*kept, *self._messages[cut:]]))
        return self._rendered[cut]
