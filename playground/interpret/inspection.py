"""Show what each logits processor does at one position, recomputed for any sampling parameters from cached logits."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from cachetools import LRUCache

from playground.engine.model_requests import CachedRequest
from playground.engine.plan import Plan
from playground.engine.sampling_step import SamplingStep
from playground.sampling.distribution import Floats
from playground.sampling.position import ChainState, TakenBack
from playground.sampling.trace import Trace

Ask = Callable[[Sequence[CachedRequest]], list[Floats]]


class Inspector:
    """A cache of recent positions' logits (200 kB each), to redo sampling with other parameters without the model."""

    def __init__(self, positions: int) -> None:
        self._answers: LRUCache[object, list[Floats]] = LRUCache(positions)
        self._lock = threading.Lock()

    def step(self, plan: Plan, state: ChainState, ask: Ask | None, taken_back: TakenBack | None) -> SamplingStep | None:
        """Run the logits processors for the token after a prepared request's text, and return their result.

        `ask` fetches logits from the model. Without it, a position that is not cached gives None.
        """
        if (logits := self._answer(plan.logits_requests(plan.written), ask)) is None:
            return None
        decoder = plan.sampling_step(plan.written, logits, plan.request.first_sample, state, taken_back=taken_back)
        try:
            requests = next(decoder)
            while (answers := self._answer(requests, ask)) is not None:
                requests = decoder.send(answers)
        except StopIteration as end:
            step: SamplingStep = end.value
            return step
        return None

    def _answer(self, requests: Sequence[CachedRequest], ask: Ask | None) -> list[Floats] | None:
        key = tuple((type(request), request.text.key) for request in requests)  # contrastive search makes many
        with self._lock:
            answers = self._answers.get(key)
        if answers is None and ask:
            answers = [np.array(answer) for answer in ask(requests)]  # a view would keep a whole batch
            with self._lock:
                self._answers[key] = answers
        return answers


def trace_of(step: SamplingStep, also: Sequence[int], is_seeded: bool, with_curve: bool) -> tuple[Trace, int | None]:
    """A record of what each logits processor kept at one step, and the token that a seeded run draws, or None.

    The record lists the tokens in `also` too.
    """
    drawn = step.draw() if is_seeded else None
    trace = step.trace([*also, *([] if drawn is None else [drawn])])
    return step.in_detail(trace, also) if with_curve else trace, drawn
