"""Runs whose forward passes happen in another process: the one that has ZeroGPU's GPU, or a replica.

Requests are checked here, and run there by the same engine. Only plain data travels between the two.
ZeroGPU forks a worker for each call, in which the call's own thread drives the scheduler.
"""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from typing import Any

from playground.checkpoints.loader import LoadedModel
from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.engine.client import CLIENT
from playground.engine.generation import Generation, step_bytes, take_steps
from playground.engine.job import JobHandle, JobLimits, as_playground_error
from playground.engine.plan import Plan
from playground.engine.runner import Question
from playground.errors import PlaygroundError, brief
from playground.hooks import InstalledHook
from playground.hooks.lua import close_scripts
from playground.request import Request, Sample, Step
from playground.sampling.distribution import Floats
from playground.server.limits import Limits
from playground.server.served_model import ServedModel

_UPDATE_SECONDS = 0.08  # a worker learns of a Stop only when it sends an update
_SPARE_SECONDS = 5  # of a call, for moving the weights and wrapping up
_LEAST_SECONDS = 5
_SILENT_SECONDS = 2
_SECONDS_PER_STEP = 0.002  # for each layer and for each sample: generous, as a call that overruns is killed


@dataclass(frozen=True)
class RemoteTask:
    model: str
    work: Request | list[Question]
    hooks: tuple[str | InstalledHook, ...] = ()  # see `RemoteExecutor.portable`
    tokens: int = 0  # to write, one after another
    sequences: int = 1
    prefill: int = 0  # tokens to teacher-force
    opening: str = ""  # for replicas: the same in all turns of a conversation
    loaded_as: str = ""  # for replicas: the precision and context that the request was checked against
    visitor: int = 0  # for replicas: a hash, as the name may hold a key
    scope: CacheScope = UNSCOPED


@dataclass
class RemoteUpdate:
    steps: list[Step] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    done: bool = False
    samples: list[Sample] = field(default_factory=list)  # once done
    answers: list[Floats] = field(default_factory=list)
    error: PlaygroundError | None = None
    place: int = 0  # in the worker's queue


# Takes tasks and the seconds to reserve, and yields updates by the tasks' indices.
RemoteCall = Callable[[list[RemoteTask], int], Generator[dict[int, RemoteUpdate], None, None]]


class RemoteJob(JobHandle):
    """The server's handle on a task that runs in a worker."""

    def __init__(self, executor: "RemoteExecutor", task: RemoteTask, samples: int = 0) -> None:
        super().__init__()
        self._executor, self.context = executor, copy_context()
        self.task = replace(task, visitor=hash(self.visitor))
        self.is_waiting = True  # for its first update
        self.is_sent = False
        self.steps: deque[Step] = deque()
        first = task.work.first_sample if isinstance(task.work, Request) else 0
        self.samples = [Sample(noise_index=first + index) for index in range(samples)]
        self.notices: list[str] = []
        self.answers: list[Floats] = []
        executor.add(self)

    @property
    def job(self) -> JobHandle:
        return self

    def wait(self, until: Callable[[], object] = lambda: False, timeout: float | None = None) -> None:
        if not self.is_sent:
            self._executor.send(self)
        super().wait(until, timeout)

    def receive(self, update: RemoteUpdate) -> None:
        if self.done:
            return
        for step in update.steps:
            if not step.retold:
                sample = self.samples[step.sample]
                sample.text += step.text
                if step.token_id is not None and step.logprob is not None:
                    sample.token_ids.append(step.token_id)
                    sample.logprobs.append(step.logprob)
        with self.changed:
            self.steps += update.steps
            self.is_waiting = False
            self.queue_position = update.place
            self.samples, self.notices = update.samples or self.samples, update.notices
            self.answers, self.error, self.done = update.answers, update.error, update.done
            self.changed.notify_all()
        try:
            if self.client:
                self.client.hold(sum(map(step_bytes, update.steps)), until_sent=True)
        except PlaygroundError as error:
            self.cancel(error)

    def abandon(self, error: PlaygroundError | None = None) -> None:
        if not self.done:
            error, notices = error or self.cancelled_for, [] if self.is_waiting else self.notices
            samples = [replace(sample, finish_reason="error" if error else "cancelled") for sample in self.samples]
            self.receive(RemoteUpdate(notices=notices, done=True, samples=samples, error=error))


class RemoteExecutor:
    def __init__(
        self, lend: Callable[[RemoteCall], RemoteCall], hooks: Mapping[str, InstalledHook], limits: Limits
    ) -> None:
        """`lend` wraps a function so that it runs where the GPU is."""
        self.models: dict[str, RemoteModel] = {}
        self._hooks, self._limits = hooks, limits
        self._call = lend(self._work)
        self._jobs: list[RemoteJob] = []
        self._lock = threading.Lock()

    @property
    def open_jobs(self) -> list[RemoteJob]:
        # One that was dropped before anybody waited for it never ends by itself.
        return [job for job in self._jobs if not job.done and (job.is_sent or not job.cancelled)]

    def portable(self, hook: InstalledHook) -> str | InstalledHook:
        """An offered hook's name, which the worker knows. Any other hook, such as a story's, travels whole."""
        if self._hooks.get(hook.name) is hook:
            return hook.name
        try:
            pickle.dumps(hook)
        except Exception as error:
            raise PlaygroundError(
                f"The hook {hook.name} cannot be sent to the model's process ({brief(error)}); offer it with --hook."
            ) from None
        return hook

    def add(self, job: RemoteJob) -> None:
        with self._lock:
            self._jobs = [*self.open_jobs, job]

    def send(self, wanted: RemoteJob) -> None:
        """Send this job and its group's unsent ones. Jobs wait for this, so that a batch or a sweep takes one call."""
        with self._lock:
            known = dict.fromkeys((*self._jobs, wanted))
            jobs = [job for job in known if job.group is wanted.group and not job.is_sent]
            for job in jobs:
                job.is_sent = True
        if jobs:  # the context says whose quota to use
            arguments = (self._follow, jobs)
            threading.Thread(target=wanted.context.run, args=arguments, name="playground-remote", daemon=True).start()

    def _follow(self, jobs: list[RemoteJob]) -> None:
        failure, patience = None, threading.Timer(_SILENT_SECONDS, self._say_waiting, [jobs])
        patience.daemon = True
        patience.start()
        try:
            if wanted := [job for job in jobs if not job.cancelled]:
                self._forward_updates(wanted)
        except Exception as error:
            failure = as_playground_error(error)
        patience.cancel()
        for job in jobs:
            job.abandon(failure)

    def _say_waiting(self, jobs: list[RemoteJob]) -> None:
        """ZeroGPU tells only Gradio's queue that a call must wait, and the page does not use that."""
        for job in jobs:
            with job.changed:
                if job.is_waiting:
                    job.notices = ["Waiting for ZeroGPU to lend a GPU, which can take a minute."]

    def _forward_updates(self, jobs: list[RemoteJob]) -> None:
        tasks = [job.task for job in jobs]
        with closing(self._call(tasks, self._seconds_for(tasks))) as batches:
            for updates in batches:
                for number, job in enumerate(jobs):
                    if job.cancelled:
                        job.abandon()
                    elif number in updates:
                        job.receive(updates[number])
                if all(job.done for job in jobs) and any(job.cancelled for job in jobs):
                    return

    def _seconds_for(self, tasks: list[RemoteTask]) -> int:
        """The GPU time to reserve. It must fit in the visitor's quota, so a short run reserves little."""
        layers = max(self.models[task.model].config.layers for task in tasks)
        steps = layers * max(task.tokens for task in tasks)
        steps += sum(task.sequences * (task.tokens + task.prefill) for task in tasks)
        return _SPARE_SECONDS + min(self._limits.seconds, _LEAST_SECONDS + round(steps * _SECONDS_PER_STEP))

    def _work(self, tasks: list[RemoteTask], seconds: int) -> Generator[dict[int, RemoteUpdate], None, None]:
        """Run the tasks in the worker, and yield their updates."""
        limits = replace(self._limits, seconds=seconds - _SPARE_SECONDS, running=len(tasks))
        generations: dict[int, Generation] = {}
        CLIENT.set(None)  # a fork's copy of it would never see anything sent
        try:
            for number, task in enumerate(tasks):
                model = self.models[task.model]
                if isinstance(task.work, Request):
                    request = with_hooks(task.work, task.hooks, self._hooks)
                    generations[number] = model.generate_here(request, limits, task.scope)
                else:
                    yield {number: model.answer_here(task.work)}
            while generations:
                next(iter(generations.values())).wait(timeout=_UPDATE_SECONDS)
                updates = {number: take_update(generation) for number, generation in generations.items()}
                generations = {
                    number: generation for number, generation in generations.items() if not updates[number].done
                }
                yield updates
        finally:  # the worker may be used again
            for generation in generations.values():
                generation.job.cancel()


def with_hooks(
    request: Request, hooks: tuple[str | InstalledHook, ...], offered: Mapping[str, InstalledHook]
) -> Request:
    """The request with the hooks that `RemoteExecutor.portable` sent."""
    return replace(request, hooks=tuple(offered[hook] if isinstance(hook, str) else hook for hook in hooks))


def take_update(generation: Generation) -> RemoteUpdate:
    job, is_done = generation.job, generation.job.done
    steps, samples = take_steps(generation), generation.samples if is_done else []
    return RemoteUpdate(steps, generation.notices, is_done, samples, error=job.error, place=job.queue_position)


class WorkerModel(ServedModel):
    """What a worker calls on its copy of a model. The server has checked and edited the requests."""

    def generate_here(self, request: Request, limits: Limits, scope: CacheScope = UNSCOPED) -> Generation:
        return super()._start(Plan(request, self.tokenizer, self.context, self.config, scope), limits)

    def answer_here(self, questions: list[Question], limits: Limits | None = None) -> RemoteUpdate:
        try:
            return RemoteUpdate(done=True, answers=super()._run_questions(questions, limits))
        except PlaygroundError as error:
            return RemoteUpdate(done=True, error=error)


class RemoteModel(WorkerModel):
    """A model whose passes run in a worker."""

    metered = True
    _cached_positions = 1024  # forgetting one would cost a visitor's quota

    def __init__(self, loaded: LoadedModel, executor: RemoteExecutor, limits: Limits, key: str = "") -> None:
        """`key` is the worker's name for it."""
        super().__init__(loaded, limits)
        self._executor, self._key = executor, key or str(id(self))
        self._backend_note = "ZeroGPU"
        executor.models[self._key] = self

    @property
    def _open_jobs(self) -> list[RemoteJob]:
        return self._executor.open_jobs

    def _addressed(self, task: RemoteTask, source: Plan | Question) -> RemoteTask:
        """The task with whatever chooses its worker."""
        return task

    def _start(self, plan: Plan, limits: JobLimits | None) -> Generation:
        settings, request = plan.settings, plan.request
        close_scripts(request)  # the worker starts them again
        work = replace(request, settings=settings.but(seed=plan.seed), hooks=())
        hooks = tuple(map(self._executor.portable, request.hooks))
        sequences = max(settings.n, settings.best_of, settings.num_beams)
        task = RemoteTask(self._key, work, hooks, plan.most_tokens, sequences, len(plan.written), scope=plan.scope)
        return RemoteJob(self._executor, self._addressed(task, plan), settings.n)

    def _run_questions(self, questions: list[Question], limits: JobLimits | None = None) -> list[Any]:
        job = RemoteJob(self._executor, self._addressed(RemoteTask(self._key, questions), questions[0]))
        job.wait()
        if job.error:
            raise job.error
        return job.answers
