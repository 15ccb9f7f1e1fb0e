"""`Score`: a given text's per-token log-probabilities under a model, with its perplexity and bits per byte."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from playground.engine.context import prompt_ids
from playground.engine.run import Run
from playground.errors import brief
from playground.request import Prompt, Request, Step, count_tokens
from playground.results import Drawable, frame
from playground.tokenizer import TextDecoder, Tokenizer

if TYPE_CHECKING:
    from pandas import DataFrame

_PAUSE_SECONDS = 0.5


@dataclass
class Score(Drawable):
    """The log-probability of each token of a given text, and the perplexity of the whole."""

    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)  # None for a first token that no prompt precedes
    removed_by: list[str | None] = field(default_factory=list)  # the knob that would have forbidden the token
    byte_count: int = 0  # of the tokens that have a log-probability
    nats: float = 0.0
    tokens: list[str] = field(default_factory=list)  # each on its own
    pieces: list[str] = field(default_factory=list)  # the characters that each token completes
    prompt: str = ""
    prompt_ids: Sequence[int] = ()

    @classmethod
    def of(cls, first: Sequence[Step], run: Run, prompt: Prompt | None, tokenizer: Tokenizer) -> "Score":
        """The score from what `LanguageModel.start_scoring` returns. Waits for the run's end."""
        score = cls()
        if prompt is not None:
            score.prompt = prompt if isinstance(prompt, str) else tokenizer.decode(prompt)
            score.prompt_ids = _ids_before(prompt, tokenizer)
        with run:
            while first or not run.exhausted:
                for step in first:
                    score.add(step, tokenizer)
                first = run.take(_PAUSE_SECONDS)  # iterating would keep every trace of a long text
            run.wait()
        return score

    def __repr__(self) -> str:
        return f"<Score {brief(''.join(self.pieces[:200]), 40)}: {', '.join(self.summary())}>"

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

    def summary(self) -> list[str]:
        """Its length, perplexity and bits per byte, in words."""
        parts = [count_tokens(len(self.token_ids))]
        parts += [] if self.perplexity is None else [f"perplexity {self.perplexity:.2f}"]
        return parts + ([] if self.bits_per_byte is None else [f"{self.bits_per_byte:.3f} bits per byte"])


def scoring_request(request: Request, prompt: Prompt | None, tokenizer: Tokenizer) -> tuple[list[Step], Request]:
    """A step for a first token that nothing precedes, and the request that teacher-forces the rest of a prompt."""
    text, first = request.prompt, []
    if prompt is None:
        ids = prompt_ids(text, tokenizer)
        before, ids = ids[:1], ids[1:]
        first = [Step(0, "", token, TextDecoder(tokenizer).push(token), echoed=True) for token in before]
    else:
        before = _ids_before(prompt, tokenizer)
        if not isinstance(text, str):
            ids = tokenizer.checked(text)
        elif before[-1] in tokenizer.prefix_ids:  # it opens the whole text, so a space may be added
            ids = tokenizer.encode(text, prefix=False)
        else:
            ids = tokenizer.encode_inside(text)
    return first, replace(request, prompt=before, written=ids, echo=True, scoring=True, messages=(), most_tokens=0)


def _ids_before(prompt: Prompt, tokenizer: Tokenizer) -> list[int]:
    return prompt_ids(prompt, tokenizer) or [tokenizer.start_id]
