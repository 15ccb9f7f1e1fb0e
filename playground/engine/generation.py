"""The engine's side of a running generation: its sequences, its scheduler job and its queue of output tokens.

Nothing here refers to the caller's `Run`, so a dropped `Run` is garbage-collected, which cancels the job.
"""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, Protocol

from playground.engine.decoders.beam import beam_search
from playground.engine.decoders.particles import particle_filter
from playground.engine.decoders.sample import sample
from playground.engine.job import Deferred, Job
from playground.engine.job_handle import JobHandle, JobLimits, never
from playground.engine.model_requests import Decoder
from playground.engine.plan import Plan
from playground.engine.runner import Runner
from playground.engine.scheduler import Scheduler
from playground.engine.sequence import SequenceState
from playground.engine.speculation.guesser import Guesser, can_speculate
from playground.engine.speculation.round_robin import RoundRobin
from playground.hooks.lua import close_scripts, script_notices
from playground.request import FinishReason, InstalledHook, Sample, Step

_STEP_BYTES = 700  # without its trace


class JobOutput(Protocol):
    """A started job and its output so far, whether it runs in this process or in a worker."""

    steps: deque[Any]  # a generation's `Step`s, or a program's results

    @property
    def job(self) -> JobHandle: ...
    @property
    def samples(self) -> list[Sample]: ...
    @property
    def notices(self) -> list[str]: ...
    def wait(self, until: Callable[[], object] = ..., timeout: float | None = ...) -> None: ...


def step_bytes(step: Step) -> int:
    """An estimate of the bytes that one generated token's record takes in memory."""
    return _STEP_BYTES * (1 + len(step.beams)) + (step.trace.nbytes if step.trace else 0)


def take_steps(output: JobOutput) -> list[Any]:
    """Remove and return a job's queued tokens or results. Safe while the engine adds more."""
    return [output.steps.popleft() for _ in range(len(output.steps))]


class LocalGeneration:
    """A generation running on this process's scheduler. The constructor submits its job."""

    def __init__(
        self, plan: Plan, runner: Runner, scheduler: Scheduler, limits: JobLimits | None, draft: Runner | None = None
    ) -> None:
        # A custom sampler is watched as a hook is, so that a slow one holds up no other run.
        watched = (InstalledHook(name, stage) for name, stage in plan.custom_samplers.items())
        settings, hooks = plan.settings, (*plan.request.hooks, *watched)
        self.steps: deque[Step] = deque()
        self._plan, self._scheduler = plan, scheduler
        self._sequences: list[SequenceState] = []  # none until it begins
        self._reason: FinishReason | None = None
        # best_of cannot stream: which samples to keep is known only at the end.
        self._buffers: list[list[Step]] = [[] for _ in range(settings.best_of)] if settings.best_of > settings.n else []
        speculates, weak = can_speculate(plan, runner), weakref.proxy(self)
        # Weak, so that a finished run is freed at once, and not by a long garbage collection.
        self._round_robin = RoundRobin(
            lambda step: weak._publish(step), settings.n if speculates and not self._buffers else 0
        )
        begin = partial(self._begin, runner if speculates else None, draft)
        count = max(settings.n, settings.best_of)
        # Hooks may refuse, and a long written text takes time, so both are for the caller's thread.
        may_wait = count > 1 and settings.num_beams == 1 and not (plan.request.hooks or plan.written)
        decoders = Deferred(count, begin) if may_wait else begin()
        self.job = Job(runner, decoders, settings.max_time, self._finish, limits, hooks, draft, plan.first_input().key)
        try:
            for sequence in self._sequences:
                sequence.finish_if_halted()
        except BaseException:
            close_scripts(plan.request)
            raise
        scheduler.submit(self.job)

    def _begin(self, speculating: Runner | None, draft: Runner | None) -> list[Decoder]:
        plan, weak = self._plan, weakref.proxy(self)
        self._sequences = [
            SequenceState(plan, index, partial(LocalGeneration._add, weak, index))
            for index in range(len(self._buffers) or plan.settings.n)
        ]
        if plan.settings.num_beams > 1:
            return [beam_search(plan, self._sequences)]
        if plan.settings.particles > 1:
            return [particle_filter(sequence) for sequence in self._sequences]
        if speculating is None:
            return [sample(plan, sequence, None) for sequence in self._sequences]
        return [
            sample(plan, sequence, Guesser(plan, speculating, draft, sequence.sample.noise_index))
            for sequence in self._sequences
        ]

    @property
    def samples(self) -> list[Sample]:
        first, count = self._plan.request.first_sample, self._plan.settings.n
        return [sequence.sample for sequence in self._sequences] or [
            Sample(noise_index=first + index, finish_reason=self._reason) for index in range(count)
        ]

    @property
    def notices(self) -> list[str]:
        plan, limits = self._plan, self.job.limits
        seen = max((len(each.generated) - bool(each.sample.token_ids) for each in self._sequences), default=0)
        notices = [
            *plan.context.notices,
            *plan.stage_notices.copy().values(),
            *(plan.grammar.notices if plan.grammar else ()),
            *plan.overflow_notices(seen, any(sample.finish_reason == "length" for sample in self.samples)),
        ]
        if self.job.exceeded_cache:
            notices.append(
                "The cache cannot hold this run's sequences side by side, so each step prefills them again, which is "
                "slow; shorten the text or the negative prompt, use fewer beams or particles, or allow more memory."
            )
        if limits and not plan.settings.max_time and any(sample.finish_reason == "time" for sample in self.samples):
            notices.append(f"This server ended the run after {limits.seconds} seconds (--limit-seconds).")
        return [*notices, *script_notices(plan.request)]

    def wait(self, until: Callable[[], object] = never, timeout: float | None = None) -> None:
        self._scheduler.wait(self.job, until, timeout)

    def _publish(self, step: Step) -> None:
        self.job.publish(self.steps, step)

    def _add(self, index: int, step: Step) -> None:
        if connection := self.job.connection:
            connection.hold(step_bytes(step), until_sent=not self._buffers)
        if self._buffers:
            self._buffers[index].append(step)
        else:
            self._round_robin.add(step, lambda sample: self._sequences[sample].finished)

    def _finish(self, reason: FinishReason) -> None:
        self._reason = reason
        try:
            for sequence in self._sequences:
                sequence.finish(reason)  # those whose decoder never started
        finally:
            self._round_robin.release(lambda _: True)
            close_scripts(self._plan.request)
        if not (self._buffers and self._sequences):
            return
        ranked = sorted(
            zip(self._sequences, self._buffers, strict=True),
            key=lambda entry: -fmean(entry[0].sample.logprobs or [-1e30]),
        )[: self._plan.settings.n]
        self._sequences, self._buffers = [sequence for sequence, _ in ranked], []
        for index, (_, buffer) in enumerate(ranked):
            for step in buffer:
                self._publish(replace(step, sample=index))
