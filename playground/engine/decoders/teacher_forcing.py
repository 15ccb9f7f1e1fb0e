"""Teacher forcing: run the logits processors over given tokens, with many positions' logits from one prefill."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from playground.engine.model_requests import CachedRequest, ModelAccess, finite, of_real_ids
from playground.engine.plan import Plan
from playground.engine.sequence import SequenceState
from playground.model.executor import Work
from playground.sampling.deferred import raw_distribution
from playground.sampling.position import ChainState
from playground.sampling.summary import Cut
from playground.sampling.token_sets import as_ids
from playground.sampling.trace import raw_logprobs

_POSITIONS_AT_ONCE = 128  # one position's logits take 200 kB
_SECONDS_AT_ONCE = 0.2  # then other jobs run, and the remaining positions are asked for again


@dataclass(frozen=True, eq=False, kw_only=True)
class LogprobsRequest(CachedRequest):
    """A request for the raw log-probabilities of `targets`, one after each of a text's last `count` tokens."""

    targets: Sequence[int]

    def answer(self, model: ModelAccess, part: Work, logits: Any) -> list[float]:
        # Row by row, which stays in the processor's cache, and gives sampling's numbers to the bit.
        rows = finite(of_real_ids(logits, model.tokenizer))
        pairs = zip(rows, self.targets, strict=True)
        return [raw_logprobs(raw_distribution(row), as_ids([token])).item() for row, token in pairs]


def passes_of(plans: Sequence[Plan], start: int = 0) -> Iterator[range]:
    """Split a teacher-forced text's positions into ranges that each take one prefill under every one of `plans`.

    The context window slides as in generation, so scoring a generated text reproduces its log-probabilities.
    """
    while left := len(plans[0].written) - start:
        count = min(_POSITIONS_AT_ONCE, left, *(plan.steps_with_same_context(start) for plan in plans))
        yield range(start, start := start + count)


def teacher_force(plan: Plan, sequence: SequenceState) -> Generator[Sequence[CachedRequest], list[Any], ChainState]:
    """Teacher-force the tokens already written, and return the logits processors' state after them.

    With `echo`, each token's record is streamed. Rebuilding the state from the text lets a run be resumed with
    nothing stored.
    """
    written = plan.written
    state: ChainState = ()
    if plan.request.logprobs_only and plan.keeps_raw_logits:
        for span in passes_of([plan]):
            text = plan.logits_requests(written[: span.stop - 1])[0].text
            (logprobs,) = yield [LogprobsRequest(text, len(span), cut=Cut(), targets=written[span.start : span.stop])]
            sequence.publish_block(span, logprobs)
        return state
    start = 0 if plan.request.echo or plan.has_state else len(written)
    while span := next(passes_of([plan], start), range(0)):
        logits = yield plan.logits_requests(written[: span.stop - 1], len(span))
        until = monotonic() + _SECONDS_AT_ONCE
        for offset, index in enumerate(span):
            step = yield from plan.sampling_step(
                written[:index], [rows[offset:] for rows in logits], sequence.sample.noise_index, state
            )
            state = step.state_after(written[index])
            if plan.request.echo:
                report = step.judge if plan.request.scoring else step.record
                sequence.publish_teacher_forced(index, report(written[index]))
            start = index + 1
            if monotonic() > until:
                break
    return state
