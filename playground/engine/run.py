"""What `generate()` returns: a stream of steps, and the finished samples."""

import warnings
import weakref
from collections import deque
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Self

from playground.engine.decoders.beam import beam_search
from playground.engine.decoders.sample import sample
from playground.engine.job import Job
from playground.engine.plan import Plan
from playground.engine.row import Row
from playground.engine.runner import Runner
from playground.engine.scheduler import Scheduler
from playground.errors import PlaygroundWarning
from playground.notices import idle_knob_notices
from playground.request import Sample, Step


class _Writing:
    """The engine's side of a run. It holds no reference to the `Run`, so a dropped run can be noticed."""

    def __init__(self, plan: Plan, runner: Runner, most_seconds: float) -> None:
        settings = plan.settings
        self.steps: deque[Step] = deque()
        self._kept = settings.n
        # best_of cannot stream: which samples to keep is known only at the end.
        self._drafts: list[list[Step]] = [[] for _ in range(settings.best_of)] if settings.best_of > settings.n else []
        publishers = [draft.append for draft in self._drafts] or [self._publish] * settings.n
        self.rows = [Row(plan, index, publish) for index, publish in enumerate(publishers)]
        decoders = [beam_search(plan, self.rows)] if settings.num_beams > 1 else map(partial(sample, plan), self.rows)
        self.job = Job(runner, list(decoders), settings.max_time or most_seconds, self._keep_best)

    def _publish(self, step: Step) -> None:
        with self.job.changed:
            self.steps.append(step)
            self.job.changed.notify_all()

    def _keep_best(self) -> None:
        if not self._drafts:
            return
        ranked = sorted(
            zip(self.rows, self._drafts, strict=True), key=lambda entry: -fmean(entry[0].sample.logprobs or [-1e30])
        )
        self.rows, self._drafts = [row for row, _ in ranked[: self._kept]], []
        for index, (_, draft) in enumerate(ranked[: self._kept]):
            for step in draft:
                self._publish(replace(step, sample=index))


class Run:
    """Iterate over it to stream. Cancel it, leave its `with` block, or drop it, to stop the work."""

    def __init__(self, plan: Plan, runner: Runner, scheduler: Scheduler, most_seconds: float = 0) -> None:
        self.seed = plan.seed
        self.settings = plan.settings
        self.prompt_tokens = plan.opening.length
        self.text_is_edited = any(hook.has("edit_text") for hook in plan.request.hooks)
        self._plan, self._scheduler = plan, scheduler
        self._writing = _Writing(plan, runner, most_seconds)
        self._job = self._writing.job
        self._warned: set[str] = set()
        self._warn()
        weakref.finalize(self, self._job.cancel)
        scheduler.submit(self._job)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Step:
        steps = self._writing.steps
        self._scheduler.wait(self._job, until=lambda: steps)
        if steps:
            return steps.popleft()
        self.wait()
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        self._job.cancel()

    @property
    def samples(self) -> list[Sample]:
        """Waits for the end."""
        self.wait()
        return [row.sample for row in self._writing.rows]

    @property
    def text(self) -> str:
        """The first sample's continuation. Waits for the end."""
        return self.samples[0].text

    @property
    def notices(self) -> list[str]:
        """Knobs that could have no effect, and text that has left the window so far."""
        plan = self._plan
        seen = max(len(row.generated) - bool(row.sample.token_ids) for row in self._writing.rows)
        return [
            *idle_knob_notices(plan.settings),
            *plan.opening.notices,
            *filter(None, [plan.window.notice(len(plan.opening.ids) + seen)]),
        ]

    @property
    def cancelled(self) -> bool:
        return self._job.cancelled

    @property
    def exhausted(self) -> bool:
        """Whether the run has ended and all its steps have been taken."""
        return self._job.done and not self._writing.steps

    def take(self, seconds: float = 0) -> list[Step]:
        """The steps that arrive within that time, for callers that pace themselves."""
        self._scheduler.wait(self._job, timeout=seconds)
        steps = self._writing.steps
        return [steps.popleft() for _ in range(len(steps))]

    def wait(self) -> None:
        """Until the end. Raises the run's error, if it had one."""
        self._scheduler.wait(self._job)
        if self._job.error:
            raise self._job.error
        self._warn()

    def _warn(self) -> None:
        for notice in self.notices:
            if notice not in self._warned:
                self._warned.add(notice)
                warnings.warn(notice, PlaygroundWarning, stacklevel=4)
