"""How surprising a given text is to a model."""

import math
from dataclasses import dataclass, field

from playground.request import Step
from playground.tokenizer import Tokenizer


@dataclass
class Score:
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)  # None for the first token, which nothing predicts
    removed_by: list[str | None] = field(default_factory=list)  # the knob that would have forbidden the token
    byte_count: int = 0  # of the tokens that have a log-probability
    nats: float = 0.0

    @property
    def perplexity(self) -> float | None:
        return math.exp(min(700, self.nats / (len(self.token_ids) - 1))) if len(self.token_ids) > 1 else None

    @property
    def bits_per_byte(self) -> float | None:
        """Unlike perplexity, this compares models whose tokens differ."""
        return self.nats / math.log(2) / self.byte_count if self.byte_count else None

    def add(self, step: Step, tokenizer: Tokenizer) -> None:
        assert step.token_id is not None
        if step.logprob is not None:
            self.nats -= step.logprob
            self.byte_count += len(tokenizer.piece(step.token_id, self.token_ids[-1]))
        self.token_ids.append(step.token_id)
        self.logprobs.append(step.logprob)
        self.removed_by.append(step.chosen.removed_by if step.chosen else None)
