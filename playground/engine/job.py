"""The scheduler's unit of work: the decoders of one request, which succeed or fail together."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple, Protocol

import numpy as np

from playground.engine.client import CLIENT
from playground.engine.runner import Question, QuestionSet, Runner
from playground.errors import PlaygroundError, is_out_of_memory
from playground.request import FinishReason, InstalledHook
from playground.sampling.distribution import Floats

# Yields questions and is sent their logits. It never sees the cache or another request.
Decoder = Generator[list[Question], list[Floats], None]

# A server sets a new value for each HTTP request. The jobs that share one are scheduled as one.
REQUEST_GROUP: ContextVar[object | None] = ContextVar("request_group", default=None)

logger = logging.getLogger(__name__)


class JobLimits(Protocol):
    """The part of a server's limits that the scheduler enforces."""

    @property
    def seconds(self) -> int:
        """The longest that a job may take, queueing included."""

    @property
    def running(self) -> int:
        """How many request groups run at once."""


class Interrupted(Exception):  # noqa: N818 (a signal, not an error)
    """Thrown into a decoder that must finish now, as on a cancellation or a timeout."""

    def __init__(self, reason: FinishReason) -> None:
        self.reason = reason


class DecoderState(QuestionSet):
    """A decoder and the questions that it is waiting on."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(next(decoder, []))
        self.decoder = decoder

    @property
    def is_answered(self) -> bool:
        return all(answer is not None for answer in self.answers.values())

    def resume_if_answered(self) -> bool:
        if not (self.answers and self.is_answered):
            return False
        asked, answers, self.answers = self.answers, list(self.answers.values()), {}
        if not all(map(_is_usable, asked, answers)):
            raise PlaygroundError("The model gave NaN or infinite logits; use precision exact, or check its weights.")
        with suppress(StopIteration):
            self.answers = dict.fromkeys(self.decoder.send(answers))
        return True


def _is_usable(question: Question, answer: object) -> bool:
    """The rows after guesses may be anything, as the text need not go that way."""
    if not isinstance(answer, np.ndarray):
        return True
    return bool(np.isfinite(answer[: question.count - question.guesses].max(axis=1)).all())


class JobHandle:
    """A job's status and its cancellation, whether it runs in this process or in a remote worker."""

    def __init__(self) -> None:
        self.group = REQUEST_GROUP.get() or object()
        self.client = CLIENT.get()
        self.visitor = self.client.visitor if self.client else self.group
        self.cancelled_for: PlaygroundError | None = None
        self.queue_position = 0  # 0 once it runs
        self.cancelled = False
        self.changed = threading.Condition()
        self.error: PlaygroundError | None = None
        self.done = False
        if self.client:
            self.client.adopt(self)

    def cancel(self, error: PlaygroundError | None = None) -> None:
        """Ask the job to stop, and with an `error` to fail. Safe from any thread, and never blocks."""
        self.cancelled_for = self.cancelled_for or error
        self.cancelled = True

    def wait(self, until: Callable[[], object] = lambda: False, timeout: float | None = None) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.done or until(), timeout)


class Deferred(NamedTuple):
    """Decoders that are made when their job begins, as a large batch's would fill the memory while they wait."""

    size: int
    make: Callable[[], Sequence[Decoder]]


class Job(JobHandle):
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
        """`max_time` counts from the job's first tick. Without `limits`, it is never queued."""
        super().__init__()
        self.runner: Runner | None = runner  # None once the job is done
        self.draft = draft
        self.limits, self.hooks = limits, hooks
        self.exceeded_cache = False
        self.request_was_answered = False  # whether it, or another job of its group, has had logits
        self.advanced_at = 0.0
        self._uncached = runner.uncached(prompt) if self.is_newcomer else 0
        self._deferred = decoders if isinstance(decoders, Deferred) else None
        self._decoders: Sequence[Decoder] = () if isinstance(decoders, Deferred) else decoders
        self._on_end, self._max_time = on_end, max_time or math.inf
        self._deadline = time.monotonic() + (limits.seconds if limits else math.inf)
        self._states: list[DecoderState] | None = None

    @property
    def is_newcomer(self) -> bool:
        """Whether it is of a server's request that awaits its first token."""
        return not self.request_was_answered and bool(self.limits or self.client)

    @property
    def prefill(self) -> int:
        """The tokens before its first one, as far as is known. A negative prompt shows only when it is computed."""
        return max(self._uncached, self._states[0].prefilled if self._states else 0)

    @property
    def can_advance(self) -> bool:
        return not self._states or any(state.is_answered for state in self._states)

    @property
    def is_paused(self) -> bool:
        return bool(self.client and self.client.is_stalled)

    @property
    def unfinished_decoders(self) -> int:
        if self._deferred:
            return self._deferred.size
        return len(self._decoders if self._states is None else self._states)

    def open_questions(self, draft: Runner | None = None) -> Iterator[tuple[DecoderState, Question]]:
        """Those for this draft model, or else for the job's own."""
        for state in self._states or []:
            for question, answer in state.answers.items():
                if answer is None and question.draft is draft:
                    yield state, question

    def awaited_drafts(self) -> list[Runner]:
        return [question.draft for state in self._states or [] for question in state.answers if question.draft]

    @property
    def must_stop(self) -> bool:
        return self.cancelled or time.monotonic() > self._deadline

    def stop(self) -> None:
        if self.cancelled_for:
            return self.fail(self.cancelled_for)
        self._end("cancelled" if self.cancelled else "time")

    def advance(self, until: float) -> None:
        """Resume the decoders whose logits have arrived, as many as fit before the time `until`."""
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
        """Fail without running the decoders again, for when their state cannot be trusted."""
        if not self.done:
            self.error = error
            self._mark_done()

    def _end(self, reason: FinishReason) -> None:
        """Interrupt the unfinished decoders with this reason, and wake whoever waits."""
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


def is_ctrl_c(error: BaseException) -> bool:
    """Whether the user pressed Ctrl-C. Python delivers that to the main thread only."""
    return isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()


def as_playground_error(error: BaseException) -> PlaygroundError:
    """The error that a failed run's user is shown. An unexpected one is logged, and its details are left out."""
    if isinstance(error, PlaygroundError):
        return error
    if is_ctrl_c(error):
        return PlaygroundError("The run was interrupted; start it again.")
    if is_out_of_memory(error):
        return PlaygroundError("The run ran out of memory; ask for fewer samples or a shorter text.")
    logger.error("A run failed", exc_info=error)
    refusal = PlaygroundError(f"The run failed with an unexpected {type(error).__name__}; the log has the details.")
    refusal.__cause__ = error
    return refusal
