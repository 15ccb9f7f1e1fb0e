"""The typed requests that a decoding loop sends to the model runner, one type for each kind of answer."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.errors import PlaygroundError
from playground.model.executor import Executor, Work
from playground.model.interventions import Intervention
from playground.request import SoftPrompt
from playground.sampling.distribution import Distribution, Floats
from playground.sampling.summary import AnyRow, Cut, has_finite_best
from playground.tokenizer import Tokenizer

_DRAFT_IDS = 256


@dataclass(frozen=True, eq=False)
class ModelInput:
    """A token sequence with all else that decides its KV cache entries: soft prompt, intervention and salt."""

    tokens: tuple[int, ...]
    soft_prompt: SoftPrompt | None = None  # its ids stand first in `tokens`
    intervention: Intervention | None = None
    scope: CacheScope = UNSCOPED

    @cached_property
    def key(self) -> tuple[int, ...]:
        """The sequence's key in the prefix cache: its token ids, tagged with the intervention and the cache salt."""
        tokens = self.tokens
        return self.scope.key((tokens[0] + self.intervention.tag, *tokens[1:]) if self.intervention else tokens)

    @property
    def soft_rows(self) -> Any:
        return self.soft_prompt.rows if self.soft_prompt else None

    def with_tokens(self, tokens: tuple[int, ...]) -> "ModelInput":
        return ModelInput(tokens, self.soft_prompt, self.intervention, self.scope)


class ModelAccess(Protocol):
    """What an analysis may use of the model runner: the executor, the tokenizer and the token limit of a pass."""

    executor: Executor
    tokenizer: Tokenizer
    chunk: int  # how many tokens a pass may have, so that other jobs do not wait long


Rows = list[AnyRow] | Floats  # of logits; the first only for a request with a `cut`
_Rows = TypeVar("_Rows", list[AnyRow], Floats)


def of_real_ids(logits: _Rows, tokenizer: Tokenizer) -> _Rows:
    """The logits with the ids that only pad the vocabulary cut off, or set to -inf."""
    if isinstance(logits, list):  # a summary is of the real ids
        return logits
    logits = logits[:, : len(tokenizer)]
    if tokenizer.padding_ids:
        logits[:, tokenizer.padding_ids] = -np.inf
    return logits


def finite(logits: _Rows) -> _Rows:
    """Return the logits, or raise an error if a row has NaN or no finite maximum."""
    if not all(map(has_finite_best, logits)):
        raise PlaygroundError("The model gave NaN or infinite logits; use precision exact, or check its weights.")
    return logits


@dataclass(frozen=True, eq=False)
class CachedRequest:
    """A request that is answered once its text is in the KV cache. The runner prefills whatever is missing."""

    text: ModelInput
    count: int = 1  # the answer needs the logits after so many last tokens
    cut: Cut | None = field(default=None, kw_only=True)  # with one, its rows may come with summaries

    @property
    def extra_cost(self) -> int:
        """The request's cost to a pass's token budget beyond its text's own tokens, in decode steps."""
        return 0

    def answer(self, model: ModelAccess, part: Work, logits: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class LogitsRequest(CachedRequest):
    """A request for the logits after each of a text's last `count` tokens."""

    guesses: int = 0  # so many last tokens are speculative, and may never be written
    branches: tuple[tuple[int, ...], ...] = ()  # second guesses, each behind some of the first ones

    @property
    def extra_cost(self) -> int:
        return len(self.branches)

    def answer(self, model: ModelAccess, part: Work, logits: _Rows) -> _Rows:
        logits = of_real_ids(logits, model.tokenizer)
        finite(logits[: self.count - self.guesses])  # the text need not go the way of a guess
        return logits

    def with_guesses(self, guesses: Sequence[int], branches: Sequence[tuple[int, ...]] = ()) -> "LogitsRequest":
        """This request with speculative tokens, and a row of logits for each guess, then each alternative branch."""
        if not (count := len(guesses)):
            return self
        text = self.text.with_tokens((*self.text.tokens, *guesses))
        return replace(self, text=text, count=1 + count, guesses=count, branches=tuple(branches))

    def row_for(self, other: "LogitsRequest") -> int | None:
        """The row of this request's logits that also answers `other`, if its speculative tokens match; else None."""
        sure = len(self.text.tokens) - self.guesses
        if not self.guesses or other.text.key[:sure] != self.text.key[:sure]:
            return None
        if (tail := other.text.tokens[sure:]) == self.text.tokens[sure : sure + len(tail)]:
            return len(tail)
        return self.count + self.branches.index(tail) if tail in self.branches else None


@dataclass(frozen=True, eq=False, kw_only=True)
class DraftRequest(CachedRequest):
    """A request to a draft model for its likeliest next tokens."""

    draft: ModelAccess

    def answer(self, model: ModelAccess, part: Work, logits: Floats) -> Distribution:
        row, listed, padding = logits[0], model.executor.draft_ids, model.tokenizer.padding_ids
        columns = row.argpartition(-min(_DRAFT_IDS, len(row)))[-_DRAFT_IDS:]
        ids = columns if listed is None else listed[columns]
        order = ids.argsort()
        ids, row = ids[order], row[columns[order]].astype(np.float64)
        likeliest = Distribution(ids, row).keep(np.isfinite(row) & (ids < len(model.tokenizer)))
        return likeliest.without(np.array(padding)) if padding else likeliest


class SimilarityRequest(CachedRequest):
    """A request for contrastive search's degeneration penalty: the last token's greatest cosine with an earlier one."""

    def answer(self, model: ModelAccess, part: Work, logits: Floats) -> Floats:
        return finite(np.array([[model.executor.similarity(part)]]))


class UncachedRequest:
    """A request for work outside the batch and the KV cache, such as a backward pass. One runs per engine step."""

    def run(self, model: ModelAccess) -> Any:
        raise NotImplementedError


ModelRequest = CachedRequest | UncachedRequest
# A coroutine that yields requests and is sent their answers. It never sees the cache or another job.
Decoder = Generator[Sequence[ModelRequest], list[Any], None]


class PendingRequests:
    """The model requests that one decoding loop waits for, with their answers so far; several with beams."""

    def __init__(self, requests: Sequence[ModelRequest]) -> None:
        self.answers: dict[ModelRequest, Any] = dict.fromkeys(requests)  # a refusal is an answer too
        self.exceeds_cache = False  # set by the runner if they cannot all be cached at once
        self.prefilled = 0  # tokens, counted by the runner
        self.last_uncached_tick = 0  # in which the runner ran an uncached request of this decoder
