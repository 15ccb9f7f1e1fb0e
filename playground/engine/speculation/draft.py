"""Speculative tokens from a draft model, sampled with the run's own settings and noise."""

import math
from collections.abc import Generator, Sequence
from time import perf_counter
from typing import Any

from playground.engine.model_requests import DraftRequest, ModelInput
from playground.engine.plan import Plan
from playground.engine.runner import Runner
from playground.errors import PlaygroundError
from playground.sampling.chain import Chain
from playground.sampling.position import ChainState

# The model's logits differ a little from the draft's, so under the same noise a close second may win. A softmax of
# the noisy logits at this temperature fits how often each does, for Pythia.
_DOUBT = 0.8
_CANDIDATES = 4
_FIRST_TOKENS = 256  # it starts with at least so many of the latest tokens, as a long prefill would not pay
_MOST_TOKENS = 1024


class Drafter:
    """Proposes a sequence's next tokens with a draft model, without users' code, guidance, soft prompt or steering."""

    def __init__(self, runner: Runner, plan: Plan, sample: int) -> None:
        self._runner, self._plan, self._sample = runner, plan, sample
        self._chain = Chain(plan.settings.but(guidance_scale=1, **dict.fromkeys(plan.custom_samplers)))
        self._dropped = 0
        self._most = min(_MOST_TOKENS, runner.context)
        self._sampling_seconds = 0.0

    @property
    def seconds(self) -> float:
        """The seconds that drafting one token takes; 0 until that has been measured."""
        return self._runner.draft_costs.seconds and self._runner.draft_costs.seconds + self._sampling_seconds

    def guess(
        self, generated: Sequence[int], state: ChainState
    ) -> Generator[list[DraftRequest], list[Any], dict[int, float]]:
        """The draft model's candidates for the next token, each with its estimated chance of being drawn."""
        (likeliest,) = yield [
            DraftRequest(ModelInput(self._view(generated), scope=self._plan.scope), draft=self._runner)
        ]
        began = perf_counter()
        try:
            # The grammar's state is kept apart from the sample's, as it may fail on a text that is never written.
            at = self._plan.position(generated, self._sample, state, grammar_state=-1 - self._sample)
        except PlaygroundError:
            return {}
        if not likeliest.size or not (final := self._chain.run(likeliest, at).final).size:
            return {}
        noisy = final.logits + at.noise.gumbel(final.ids)
        best = noisy.argsort()[: -1 - _CANDIDATES : -1]
        scores = noisy[best].tolist()
        weights = [math.exp((score - scores[0]) / _DOUBT) for score in scores]
        seconds = perf_counter() - began
        self._sampling_seconds = min(seconds, 1.1 * self._sampling_seconds or seconds)  # one stall means nothing
        return {token: weight / sum(weights) for token, weight in zip(final.ids[best].tolist(), weights, strict=True)}

    def _view(self, generated: Sequence[int]) -> tuple[int, ...]:
        prompt = self._plan.context.ids
        length, stride = len(prompt) + len(generated), min(_FIRST_TOKENS, self._most // 2)
        if not 0 < length - self._dropped <= (self._most if self._sampling_seconds else 2 * stride):
            self._dropped = max(0, length // stride - 1) * stride  # rounded, so that Continue finds it cached
        return (*prompt[self._dropped :], *generated[max(0, self._dropped - len(prompt)) :])
