"""Teacher forcing: run the sampler chain over given tokens, with the logits of many positions from one prefill."""

from collections.abc import Generator, Sequence
from time import monotonic

from playground.engine.model_requests import CachedRequest
from playground.engine.plan import Plan
from playground.engine.sequence import SequenceState
from playground.sampling.distribution import Floats
from playground.sampling.position import ChainState

_POSITIONS_AT_ONCE = 128  # one position's logits take 200 kB
_SECONDS_AT_ONCE = 0.2  # then other jobs run, and the remaining positions are asked for again


def teacher_force(plan: Plan, sequence: SequenceState) -> Generator[Sequence[CachedRequest], list[Floats], ChainState]:
    """Returns the chain's state after the tokens already written, and publishes their steps if the request wants them.

    Rebuilding the state from the text lets a run continue with nothing stored.
    """
    written = plan.written
    state: ChainState = ()
    start = 0 if plan.request.echo or plan.has_state else len(written)
    while start < len(written):
        # The window slides as it does in generation, so a generated text scores its own log-probabilities.
        count = min(_POSITIONS_AT_ONCE, len(written) - start, plan.steps_with_same_context(start))
        logits = yield plan.logits_requests(written[: start + count - 1], count)
        until = monotonic() + _SECONDS_AT_ONCE
        for offset, index in enumerate(range(start, start + count)):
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
