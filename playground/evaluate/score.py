"""`Score`: a given text's per-token log-probabilities under a model, with its perplexity and bits per byte."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from playground.errors import brief
from playground.request import Step, count_tokens
from playground.results import Drawable, Frame, frame
from playground.tokenizer import Tokenizer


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
    final_logprobs: list[float | None] = field(default_factory=list)  # under the knobs; -inf for a removed token
    kl: list[float | None] | None = None  # from a second model, in nats, if one was given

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

    @property
    def logprob(self) -> float:
        """The text's total log-probability under the model, before any logits processor."""
        return -self.nats

    @property
    def final_logprob(self) -> float:
        """The text's total log-probability after the logits processors: -inf if they could never write it."""
        return math.fsum(logprob for logprob in self.final_logprobs if logprob is not None)

    @property
    def mean_kl(self) -> float | None:
        known = [value for value in self.kl or () if value is not None]
        return fmean(known) if known else None

    def add(self, step: Step, tokenizer: Tokenizer) -> None:
        """Append the token of a teacher-forced `Step`, or all the tokens of its `block`."""
        for token, piece, logprob in zip(*step.block, strict=True) if step.block else ():
            self._append(token, piece, logprob, logprob, None, tokenizer)
        if step.token_id is not None:
            removed_by = step.chosen.removed_by if step.chosen else None
            self._append(step.token_id, step.piece, step.logprob, step.final_logprob, removed_by, tokenizer)

    def _append(
        self, token: int, piece: str, raw: float | None, final: float | None, knob: str | None, tokenizer: Tokenizer
    ) -> None:
        if raw is not None:
            self.nats -= raw
            self.byte_count += len(tokenizer.piece(token, (self.token_ids or self.prompt_ids)[-1]))
        self.token_ids.append(token)
        self.logprobs.append(raw)
        self.final_logprobs.append(final)
        self.removed_by.append(knob)
        # Interned, or these strings would be most of the memory of many scores.
        self.tokens.append(sys.intern(tokenizer.label(token)))
        self.pieces.append(sys.intern(piece))

    def to_frame(self) -> Frame:
        """A DataFrame with a row per token: id, text, log-probabilities, any KL, and the sampler that removes it."""
        logprobs = _with_nan(self.logprobs)
        columns = {
            **{"position": range(len(logprobs)), "token_id": self.token_ids, "token": self.tokens, "text": self.pieces},
            **{"logprob": logprobs, "bits": [-logprob / math.log(2) for logprob in logprobs]},
            **{"removed_by": self.removed_by, "final_logprob": _with_nan(self.final_logprobs)},
            **({} if self.kl is None else {"kl": _with_nan(self.kl)}),
        }
        return frame(zip(*columns.values(), strict=True), list(columns))

    def summary(self) -> list[str]:
        """Short phrases that give the scored text's length, perplexity, bits per byte and any KL divergence."""
        parts = [count_tokens(len(self.token_ids))]
        parts += [] if self.perplexity is None else [f"perplexity {self.perplexity:.2f}"]
        parts += [] if self.bits_per_byte is None else [f"{self.bits_per_byte:.3f} bits per byte"]
        return parts + ([] if self.mean_kl is None else [f"KL {self.mean_kl:.3g} nats a token"])


def _with_nan(values: Sequence[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]
