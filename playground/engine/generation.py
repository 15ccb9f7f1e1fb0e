"""The engine's side of a `Run`: its sequences, its job and its queue of steps.

It holds no reference to the `Run`, so a dropped run is collected, which cancels the job.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Protocol

from playground.engine.decoders.beam import beam_search
from playground.engine.decoders.sample import sample
from playground.engine.job import Job, JobHandle, JobLimits
from playground.engine.plan import Plan
from playground.engine.runner import Runner
from playground.engine.scheduler import Scheduler
from playground.engine.sequence import SequenceState
from playground.engine.speculation.guesser import Guesser, can_speculate
from playground.engine.speculation.turns import InTurns
from playground.hooks.lua import close_scripts, script_notices
from playground.request import FinishReason, Sample, Step

_STEP_BYTES, _LINE_BYTES = 700, 200  # with a line of its trace


class Generation(Protocol):
    """What a `Run` needs, from this process or from a remote worker."""

    steps: deque[Step]

    @property
    def job(self) -> JobHandle: ...
    @property
    def samples(self) -> list[Sample]: ...
    @property
    def notices(self) -> list[str]: ...
    def wait(self, until: Callable[[], object] = ..., timeout: float | None = ...) -> None: ...


def step_bytes(step: Step) -> int:
    """About what it takes in memory."""
    lines = len(step.trace.candidates) + len(step.trace.stages) if step.trace else 0
    return _STEP_BYTES * (1 + len(step.beams)) + _LINE_BYTES * lines


def take_steps(generation: Generation) -> list[Step]:
    """Remove and return the queued steps. Safe while the engine adds more."""
    return [generation.steps.popleft() for _ in range(len(generation.steps))]


class LocalGeneration:
    """A generation on this process's scheduler. It starts when it is made."""

    def __init__(
        self, plan: Plan, runner: Runner, scheduler: Scheduler, limits: JobLimits | None, draft: Runner | None = None
    ) -> None:
        settings = plan.settings
        self.steps: deque[Step] = deque()
        self._plan, self._scheduler = plan, scheduler
        # best_of cannot stream: which samples to keep is known only at the end.
        self._buffers: list[list[Step]] = [[] for _ in range(settings.best_of)] if settings.best_of > settings.n else []
        speculates = can_speculate(plan, runner)
        self._turns = InTurns(self._publish, settings.n if speculates and not self._buffers else 0)
        keepers: list[Callable[[Step], None]] = [partial(self._keep, buffer) for buffer in self._buffers]
        publishers = keepers or [self._publish_in_turn] * settings.n
        self._sequences = [SequenceState(plan, index, publish) for index, publish in enumerate(publishers)]
        if settings.num_beams > 1:
            decoders = [beam_search(plan, self._sequences)]
        else:
            decoders = [
                sample(
                    plan, sequence, Guesser(plan, runner, draft, sequence.sample.noise_index) if speculates else None
                )
                for sequence in self._sequences
            ]
        prompt, has_hooks = plan.window.view(plan.context.ids, plan.written), bool(plan.request.hooks)
        self.job = Job(runner, decoders, settings.max_time, self._finish, limits, has_hooks, draft, prompt)
        try:
            for sequence in self._sequences:
                sequence.finish_if_halted()
        except BaseException:
            close_scripts(plan.request)
            raise
        scheduler.submit(self.job)

    @property
    def samples(self) -> list[Sample]:
        return [sequence.sample for sequence in self._sequences]

    @property
    def notices(self) -> list[str]:
        plan, limits = self._plan, self.job.limits
        seen = max(len(sequence.generated) - bool(sequence.sample.token_ids) for sequence in self._sequences)
        notices = [
            *plan.context.notices,
            *(plan.grammar.notices if plan.grammar else ()),
            plan.window.notice(len(plan.context.ids) + seen),
        ]
        if self.job.exceeded_cache:
            notices.append(
                "The cache cannot hold this run's sequences side by side, so each step prefills them again, which is "
                "slow; shorten the text or the negative prompt, use fewer beams, or allow more memory."
            )
        if limits and not plan.settings.max_time and any(sample.finish_reason == "time" for sample in self.samples):
            notices.append(f"This server ended the run after {limits.seconds} seconds (--limit-seconds).")
        return [*filter(None, notices), *script_notices(plan.request)]

    def wait(self, until: Callable[[], object] = lambda: False, timeout: float | None = None) -> None:
        self._scheduler.wait(self.job, until, timeout)

    def _publish(self, step: Step) -> None:
        with self.job.changed:
            self.steps.append(step)
            self.job.changed.notify_all()

    def _hold(self, step: Step, until_sent: bool) -> None:
        if client := self.job.client:
            client.hold(step_bytes(step), until_sent)

    def _keep(self, buffer: list[Step], step: Step) -> None:
        self._hold(step, until_sent=False)
        buffer.append(step)

    def _publish_in_turn(self, step: Step) -> None:
        self._hold(step, until_sent=True)
        self._turns.add(step, lambda index: self._sequences[index].finished)

    def _finish(self, reason: FinishReason) -> None:
        try:
            for sequence in self._sequences:
                sequence.finish(reason)  # those whose decoder never started
        finally:
            self._turns.release(lambda _: True)
            close_scripts(self._plan.request)
        if not self._buffers:
            return
        ranked = sorted(
            zip(self._sequences, self._buffers, strict=True),
            key=lambda entry: -fmean(entry[0].sample.logprobs or [-1e30]),
        )[: self._plan.settings.n]
        self._sequences, self._buffers = [sequence for sequence, _ in ranked], []
        for index, (_, buffer) in enumerate(ranked):
            for step in buffer:
                self._publish(replace(step, sample=index))
