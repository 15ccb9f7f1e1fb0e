"""Truncate a prompt and limit the answer so that both fit in the context, for APIs that never refuse a long prompt."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from playground.language_model import LanguageModel
from playground.request import Request

_FEWEST_STORY_TOKENS = 16  # that stay beside a long memory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Truncation:
    prompt: list[int]
    length: int  # of the answer
    dropped: int  # tokens of the prompt
    asked: int
    context: int

    def notices(self, has_filled_it: bool = True) -> list[str]:
        """A warning of what was truncated, if anything. `has_filled_it` says whether the output reached `length`."""
        cuts = [
            self.dropped and f"{self.dropped:,} tokens from the start of the prompt were left out",
            has_filled_it and self.length < self.asked and f"the answer is limited to {self.length:,} tokens",
        ]
        said = " and ".join(cut for cut in cuts if cut)
        return [f"The context holds {self.context:,} tokens, so {said}."] if said else []


def usable_context(model: LanguageModel, request: Request, limit: int | None) -> int:
    """The context length left for a request's text: the model's or a client's lower `limit`, less a soft prompt."""
    return min(limit or model.context, model.context) - (len(request.soft_prompt.rows) if request.soft_prompt else 0)


def prompt_budget(context: int, length: int) -> int:
    """The most prompt tokens that fit in `context`, with up to half of it reserved for `length` new tokens."""
    return max(1, context - min(length, context // 2))


def truncate(
    start: Sequence[int], memory: Sequence[int], story: Sequence[int], context: int, length: int
) -> Truncation:
    """Truncate the prompt `start + memory + story` so that `length` new tokens fit in the context.

    `story` is cut from the left first, then `memory`, and never `start`.
    """
    budget = max(1, prompt_budget(context, length) - len(start))
    kept_memory = memory[max(0, len(memory) - budget + min(len(story), _FEWEST_STORY_TOKENS, budget)) :]
    prompt = [*start, *kept_memory, *story[max(0, len(story) - budget + len(kept_memory)) :]]
    dropped = len(start) + len(memory) + len(story) - len(prompt)
    cut = Truncation(prompt, min(length, max(1, context - len(prompt))), dropped, length, context)
    if dropped:  # no client shows our notices
        logger.warning("%s", *cut.notices(has_filled_it=False))
    return cut
