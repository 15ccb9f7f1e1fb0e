"""The scheduler's unit of work: the decoding loops of one request, which succeed or fail together."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from playground.engine.job_handle import JobHandle, JobLimits, as_playground_error, is_ctrl_c
from playground.engine.model_requests import Decoder, DraftRequest, ModelRequest, PendingRequests
from playground.engine.runner import Runner
from playground.errors import PlaygroundError
from playground.request import FinishReason, InstalledHook


class Interrupted(Exception):  # noqa: N818 (a signal, not an error)
    """Thrown into a decoding loop (a generator) that must finish now, as on a cancellation or a timeout."""

    def __init__(self, reason: FinishReason) -> None:
        self.reason = reason


class DecoderState(PendingRequests):
    """A decoding loop (a generator of model requests), with the requests that it is waiting on."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(next(decoder, []))
        self.decoder = decoder

    @property
    def is_answered(self) -> bool:
        return all(answer is not None for answer in self.answers.values())

    def resume_if_answered(self) -> bool:
        if not (self.answers and self.is_answered):
            return False
        answers, self.answers = list(self.answers.values()), {}
        for answer in answers:
            if isinstance(answer, PlaygroundError):
                raise answer
        with suppress(StopIteration):
            self.answers = dict.fromkeys(self.decoder.send(answers))
        return True


class Deferred(NamedTuple):
    """A factory for a job's decoding loops, called when it is first scheduled, so queued jobs take little memory."""

    size: int
    make: Callable[[], Sequence[Decoder]]


class Job(JobHandle):
    """The scheduler's unit of work, like vLLM's sequence group: one request's decoding loops on one model."""

    def __init__(
        self,
        runner: Runner,
        decoders: Sequence[Decoder] | Deferred,
        max_time: float = 0,
        on_end: Callable[[FinishReason], None] = lambda _: None,
        limits: JobLimits | None = None,
        hooks: Sequence[InstalledHook] = (),
        draft: Runner | None = None,
        prompt: Sequence[int] = (),
    ) -> None:
        """Create a job. `max_time` counts from when it first runs, and without `limits` it is never queued."""
        super().__init__()
        self.runner: Runner | None = runner  # None once the job is done
        self.draft = draft
        self.limits, self.hooks = limits, hooks
        self.exceeded_cache = False
        self.request_was_answered = False  # whether it, or another job of its group, has had logits
        self.advanced_at = 0.0
        self._uncached = runner.uncached(prompt) if self.awaits_first_token else 0
        self._deferred = decoders if isinstance(decoders, Deferred) else None
        self._decoders: Sequence[Decoder] = () if isinstance(decoders, Deferred) else decoders
        self._on_end, self._max_time = on_end, max_time or math.inf
        self._deadline = time.monotonic() + (limits.seconds if limits else math.inf)
        self._states: list[DecoderState] | None = None

    @property
    def awaits_first_token(self) -> bool:
        """Whether this job belongs to an HTTP request that has had no logits yet, and so has scheduling priority."""
        return not self.request_was_answered and bool(self.limits or self.connection)

    @property
    def prefill(self) -> int:
        """How many uncached prompt tokens the job has. A negative prompt counts only once it has been prefilled."""
        return max(self._uncached, self._states[0].prefilled if self._states else 0)

    @property
    def can_advance(self) -> bool:
        return not self._states or any(state.is_answered for state in self._states)

    @property
    def is_paused(self) -> bool:
        return bool(self.connection and self.connection.is_stalled)

    @property
    def unfinished_decoders(self) -> int:
        if self._deferred:
            return self._deferred.size
        return len(self._decoders if self._states is None else self._states)

    def open_requests(self, draft: Runner | None = None) -> Iterator[tuple[DecoderState, ModelRequest]]:
        """The job's unanswered model requests: to the `draft` model if one is given, else to the target model."""
        for state in self._states or []:
            for request, answer in state.answers.items():
                if answer is None and (request.draft if isinstance(request, DraftRequest) else None) is draft:
                    yield state, request

    @property
    def awaits_draft(self) -> bool:
        return bool(self.draft and next(self.open_requests(self.draft), None))

    @property
    def must_stop(self) -> bool:
        return self.cancelled or time.monotonic() > self._deadline

    def stop(self) -> None:
        if self.cancelled_for:
            return self.fail(self.cancelled_for)
        self._end("cancelled" if self.cancelled else "time")

    def advance(self, until: float) -> None:
        """Resume the job's decoding loops whose logits have arrived, as many as fit before the time `until`."""
        if self.done or self.cancelled:
            return
        self.advanced_at = time.monotonic()
        try:
            if self._deferred:
                self._decoders, self._deferred = self._deferred.make(), None
            if self._states is None:
                self._deadline = min(self._deadline, time.monotonic() + self._max_time)
                self._states = [DecoderState(decoder) for decoder in self._decoders]
            for state in self._states:
                self.exceeded_cache |= state.exceeds_cache
                if state.resume_if_answered():
                    self.request_was_answered = True
                    if time.monotonic() > until:
                        break
            self._states = [state for state in self._states if state.answers]
            if not self._states:
                self._end("length")
        except BaseException as error:
            self.fail(error)
            if is_ctrl_c(error):
                raise

    def fail(self, error: BaseException) -> None:
        self.error = as_playground_error(error)
        self._end("error")

    def abandon(self, error: PlaygroundError) -> None:
        """Fail the job without resuming its decoding loops, for when their state cannot be trusted."""
        if not self.done:
            self.error = error
            self._mark_done()

    def _end(self, reason: FinishReason) -> None:
        """Interrupt the job's unfinished decoding loops with this reason, and wake whoever waits."""
        for decoder in self._decoders:
            self._guarded(_interrupt, decoder, reason)
        self._guarded(self._on_end, reason)
        self._mark_done()

    def _mark_done(self) -> None:
        # A finished run may be kept for long, and must not keep an unloaded model's weights.
        self.runner, self._states, self._decoders, self._on_end = None, [], (), lambda _: None
        self.draft, self._deferred, self.hooks = None, None, ()
        with self.changed:
            self.done = True
            self.changed.notify_all()

    def _guarded(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except (Interrupted, StopIteration):
            return
        except BaseException as error:
            self.error = self.error or as_playground_error(error)


def _interrupt(decoder: Decoder, reason: FinishReason) -> None:
    # Held in a variable, the exception would form a cycle with its traceback, which holds the tick's runner.
    decoder.throw(Interrupted(reason))
