"""Failover: when a worker dies, its jobs resume on another worker, and their clients see only a pause."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from playground.engine.connection import CONNECTION, Connection
from playground.errors import PlaygroundError
from playground.request import Request, Sample, Step, sequences_of
from playground.server.workers.remote import RemoteCall, RemoteTask, RemoteUpdate

_STALLED_SECONDS = 0.1
_LOSSES = 3  # in a row without a new step; the request itself may be what kills them

logger = logging.getLogger(__name__)


class WorkerLostError(Exception):
    """Raised when a worker's process dies during a call."""


class _Progress:
    """The output of one task that has been delivered, across all attempts, so that a retry can skip it."""

    def __init__(self, task: RemoteTask) -> None:
        self._task = task
        self._delivered: list[Step] = []  # without their traces and states, which are large
        self._first_step_at = 0.0
        self._results = self._repeated_results = 0  # of a program, which starts over
        self._head = Sample()  # what the current attempt takes as written
        self._repeats: defaultdict[int, deque[Step]] = defaultdict(deque)  # that it must give again, by sample

    @property
    def resumes_from_ids(self) -> bool:
        work = self._task.work
        return isinstance(work, Request) and sequences_of(work.settings) == 1 and not (work.echo or self._task.hooks)

    def next_attempt(self) -> RemoteTask:
        """The task to retry after a worker's death: continued from the delivered tokens if possible, or restarted."""
        task, kept = self._task, 0
        if self._delivered and self.resumes_from_ids:
            assert isinstance(task.work, Request)
            kept = self._settled_steps()
            task = replace(task, work=self._continued(task.work, kept))
        head = self._delivered[:kept]
        logprobs = [step.logprob for step in head if step.logprob is not None]
        self._head = Sample("".join(step.text for step in head), _ids(head), logprobs)
        self._repeats.clear()
        self._repeated_results = self._results
        for step in self._delivered[kept:]:
            self._repeats[step.sample].append(step)
        return task

    def news(self, update: RemoteUpdate) -> RemoteUpdate:
        """A retried task's new output, less what the client had already received before the failover."""
        if not isinstance(self._task.work, Request):
            results = update.steps[self._repeated_results :]
            self._repeated_results -= len(update.steps) - len(results)
            self._results += len(results)
            return replace(update, steps=results)
        steps = []
        for step in update.steps:
            if not (repeats := self._repeats[step.sample]):
                steps.append(step)
            elif (old := repeats.popleft()).token_id != step.token_id or old.text != step.text:
                return _diverged()
        if update.done and not update.error and any(self._repeats.values()):
            return _diverged()
        if not self._delivered:
            self._first_step_at = time.monotonic()
        self._delivered += (Step(step.sample, step.text, step.token_id, step.piece, step.logprob) for step in steps)
        return replace(update, steps=steps, samples=list(map(self._whole, update.samples)))

    def _settled_steps(self) -> int:
        """How many delivered tokens a retry can prefill: up to the last after which no text was held back.

        The final token never counts, because it may have ended the generation.
        """
        held = settled = 0
        for count, step in enumerate(self._delivered[:-1], 1):
            held += len(step.piece) - len(step.text)
            if not held:
                settled = count
        return settled

    def _continued(self, request: Request, kept: int) -> Request:
        ids, settings = _ids(self._delivered), request.settings
        if settings.max_time:
            settings = settings.but(max_time=max(0.01, settings.max_time - (time.monotonic() - self._first_step_at)))
        return replace(
            request,
            settings=settings,
            written=[*request.written, *ids[:kept]],
            forced=[*ids[kept:], *request.forced[len(ids) :]],
            most_tokens=self._task.tokens - kept,
        )

    def _whole(self, sample: Sample) -> Sample:
        head = self._head
        return replace(
            sample,
            text=head.text + sample.text,
            token_ids=head.token_ids + sample.token_ids,
            logprobs=head.logprobs + sample.logprobs,
        )


def _ids(steps: list[Step]) -> list[int]:
    return [step.token_id for step in steps if step.token_id is not None]


def _diverged() -> RemoteUpdate:
    error = PlaygroundError("A replica was lost, and the next one did not arrive at the same text; start again.")
    return RemoteUpdate(done=True, error=error)


def resuming(call: RemoteCall, tasks: list[RemoteTask], seconds: int) -> Generator[dict[int, RemoteUpdate], None, None]:
    """Yield the updates of `call(tasks, seconds)`, and call again with the unfinished tasks whenever a worker dies.

    While the HTTP client is not reading, the call is also closed to free its replica, unless a task would start over.
    """
    unfinished = {number: _Progress(task) for number, task in enumerate(tasks)}
    deadline, losses = time.monotonic() + seconds, 0
    connection = CONNECTION.get() or Connection(None)
    while unfinished:
        while connection.is_stalled:
            time.sleep(_STALLED_SECONDS)
            yield {}  # so that a cancellation is noticed
        numbers, left = list(unfinished), max(1, round(deadline - time.monotonic()))
        try:
            with closing(call([unfinished[number].next_attempt() for number in numbers], left)) as batches:
                for batch in batches:
                    updates = {}
                    for index, update in batch.items():
                        if (number := numbers[index]) in unfinished:
                            update = updates[number] = unfinished[number].news(update)
                            losses = 0 if update.steps else losses
                            if update.done:
                                del unfinished[number]
                    yield updates
                    if not unfinished:
                        return
                    if connection.is_stalled and all(each.resumes_from_ids for each in unfinished.values()):
                        break
                else:
                    raise WorkerLostError("its answer ended early")
        except WorkerLostError as error:
            logger.warning("A replica was lost with %d unfinished runs: %s", len(unfinished), error)
            if (losses := losses + 1) == _LOSSES:
                raise PlaygroundError(
                    f"{_LOSSES} replicas in a row were lost while they had this run; ask for less, or try again later."
                ) from None
