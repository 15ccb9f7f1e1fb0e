"""`Score`: a given text's per-token log-probabilities under a model, with its perplexity and bits per byte."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from playground.errors import brief
from playground.request import Prompt, Step
from playground.tokenizer import Tokenizer
from playground.ui.drawing.frames import frame
from playground.ui.drawing.markup import figure, knob_title, note
from playground.ui.drawing.text import Token, count_tokens, legend, shaded_text

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass
class Score:
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)  # None for a first token that no prompt precedes
    removed_by: list[str | None] = field(default_factory=list)  # the knob that would have forbidden the token
    byte_count: int = 0  # of the tokens that have a log-probability
    nats: float = 0.0
    tokens: list[str] = field(default_factory=list)  # each on its own
    pieces: list[str] = field(default_factory=list)  # the characters that each token completes
    prompt: str = ""
    prompt_ids: Sequence[int] = ()

    def __repr__(self) -> str:
        return f"<Score {brief(''.join(self.pieces[:200]), 40)}: {', '.join(self._summary())}>"

    @property
    def perplexity(self) -> float | None:
        scored = len(self.token_ids) - (not self.prompt_ids)
        return math.exp(min(700, self.nats / scored)) if scored > 0 else None

    @property
    def bits_per_byte(self) -> float | None:
        """The text's negative log-likelihood in bits per UTF-8 byte, which is comparable across tokenizers."""
        return self.nats / math.log(2) / self.byte_count if self.byte_count else None

    def add(self, step: Step, tokenizer: Tokenizer) -> None:
        assert step.token_id is not None
        if step.logprob is not None:
            self.nats -= step.logprob
            self.byte_count += len(tokenizer.piece(step.token_id, (self.token_ids or self.prompt_ids)[-1]))
        self.token_ids.append(step.token_id)
        self.logprobs.append(step.logprob)
        self.removed_by.append(step.chosen.removed_by if step.chosen else None)
        self.tokens.append(tokenizer.label(step.token_id))
        self.pieces.append(step.piece)

    def to_frame(self) -> "DataFrame":
        """A DataFrame with a row per token: its id, text, log-probability and the knob that would remove it."""
        logprobs = [math.nan if logprob is None else logprob for logprob in self.logprobs]
        bits = [-logprob / math.log(2) for logprob in logprobs]
        columns = (range(len(bits)), self.token_ids, self.tokens, self.pieces, logprobs, bits, self.removed_by)
        return frame(
            zip(*columns, strict=True), ("position", "token_id", "token", "text", "logprob", "bits", "removed_by")
        )

    def _repr_html_(self) -> str:
        tokens = list(map(Token, self.pieces, self.logprobs, self.removed_by))
        counts = Counter(filter(None, self.removed_by)).most_common()
        forbidden = [f"{count:,} forbidden by {knob_title(knob)} (underlined)" for knob, count in counts]
        return figure(shaded_text(self.prompt, tokens), note(" · ".join(self._summary() + forbidden)), legend())

    def _summary(self) -> list[str]:
        parts = [count_tokens(len(self.token_ids))]
        parts += [] if self.perplexity is None else [f"perplexity {self.perplexity:.2f}"]
        return parts + ([] if self.bits_per_byte is None else [f"{self.bits_per_byte:.3f} bits per byte"])


def continuation_ids(text: Prompt, before: Sequence[int], tokenizer: Tokenizer) -> list[int]:
    """The ids of a text that follows `before`: no start token, and no space added unless it opens the whole text."""
    if not isinstance(text, str):
        return tokenizer.checked(text)
    return tokenizer.encode(text, prefix=False) if before[-1] in tokenizer.prefix_ids else tokenizer.encode_inside(text)
