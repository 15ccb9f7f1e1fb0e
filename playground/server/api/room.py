"""Share a context between a prompt and an answer. Clients ask for more than our models have, so this never refuses."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

_FEWEST_STORY_TOKENS = 16  # that stay beside a long memory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    prompt: list[int]
    length: int  # of the answer
    dropped: int  # tokens of the prompt
    asked: int
    context: int

    def notices(self, has_filled_it: bool = True) -> list[str]:
        """`has_filled_it` is false if the answer is known to have ended before its limit."""
        cuts = [
            self.dropped and f"{self.dropped:,} tokens from the start of the prompt were left out",
            has_filled_it and self.length < self.asked and f"the answer is limited to {self.length:,} tokens",
        ]
        said = " and ".join(cut for cut in cuts if cut)
        return [f"The context holds {self.context:,} tokens, so {said}."] if said else []


def prompt_room(context: int, length: int) -> int:
    """An answer takes at most half of the context from a prompt that needs it."""
    return max(1, context - min(length, context // 2))


def fitted(start: Sequence[int], memory: Sequence[int], story: Sequence[int], context: int, length: int) -> Fit:
    """The start token always stays. The story loses its beginning first, and then the memory does."""
    room = max(1, prompt_room(context, length) - len(start))
    kept_memory = memory[max(0, len(memory) - room + min(len(story), _FEWEST_STORY_TOKENS, room)) :]
    prompt = [*start, *kept_memory, *story[max(0, len(story) - room + len(kept_memory)) :]]
    dropped = len(start) + len(memory) + len(story) - len(prompt)
    fit = Fit(prompt, min(length, max(1, context - len(prompt))), dropped, length, context)
    if dropped:  # no client shows our notices
        logger.warning("%s", *fit.notices(has_filled_it=False))
    return fit
