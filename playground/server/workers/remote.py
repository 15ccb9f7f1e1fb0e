"""Jobs whose forward passes run in another process: a ZeroGPU worker or a Ray replica.

Requests are checked here, and run there by the same engine. Only plain data travels between the two.
"""

import math
import pickle
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from typing import Any

from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.engine.engine_client import LocalClient, Program
from playground.engine.generation import JobOutput, step_bytes, take_steps
from playground.engine.job_handle import JobHandle, JobLimits, as_playground_error
from playground.engine.model_info import ModelInfo
from playground.engine.plan import Plan
from playground.errors import PlaygroundError, brief
from playground.hooks import InstalledHook
from playground.hooks.lua import close_scripts
from playground.request import Request, Sample, Step, sequences_of
from playground.sampling.custom.files import SAMPLER_FILES, Shipment
from playground.sampling.registry import custom_stages
from playground.server.limits import Limits

_SILENT_SECONDS = 2
_STOP_SECONDS = 8  # for a worker to end a stopped run; a Lua call alone may take five
_OPENING_TOKENS = 16  # enough to tell texts apart; a shorter text costs little to prefill again


@dataclass(frozen=True)
class RemoteTask:
    """A generation request or an analysis, as plain data that is sent to a worker process."""

    model: str
    # It comes before `work`, whose settings can be unpickled only where their knobs exist.
    samplers: Shipment = field(default=Shipment(), kw_only=True)
    work: Request | Program
    hooks: tuple[str | InstalledHook, ...] = ()  # see `Dispatcher.portable`
    tokens: int = 0  # to write, one after another
    sequences: int = 1
    prefill: int = 0  # tokens to teacher-force
    opening: str = ""  # for routing: the same in all turns of a conversation
    loaded_as: str = ""  # the precision and context that the request was checked against
    visitor: int = 0  # a hash, as the name may hold a key
    scope: CacheScope = UNSCOPED
    holds_text_back: bool = False  # then only the worker can give its text after a Stop
    id: int = field(default_factory=lambda: 1 + secrets.randbits(62))

    def start(self, engine: LocalClient, offered: Mapping[str, InstalledHook], limits: Limits | None) -> JobOutput:
        """Start this task on a worker's engine, and return its output. The server has already validated the request."""
        if isinstance(self.work, Program):
            return engine.start(self.work, limits)
        hooks = tuple(offered[hook] if isinstance(hook, str) else hook for hook in self.hooks)
        plan = Plan(replace(self.work, hooks=hooks), engine.runner.tokenizer, engine.info, self.scope)
        return engine.start(plan, limits)


@dataclass
class RemoteUpdate:
    """A task's new tokens or results and its status, as a worker process sends them to the server."""

    steps: list[Any] = field(default_factory=list)  # those of `JobOutput`
    notices: list[str] = field(default_factory=list)
    done: bool = False
    samples: list[Sample] = field(default_factory=list)  # once done
    error: PlaygroundError | None = None
    queue_position: int = 0

    @classmethod
    def taken_from(cls, output: JobOutput) -> "RemoteUpdate":
        job, is_done = output.job, output.job.done
        steps, samples = take_steps(output), output.samples if is_done else []
        return cls(steps, output.notices, is_done, samples, job.error, job.queue_position)


# Takes tasks and the seconds to reserve, and yields updates by the tasks' indices.
RemoteCall = Callable[[list[RemoteTask], int], Generator[dict[int, RemoteUpdate], None, None]]


class RemoteJob(JobHandle):
    """The server's handle on a job that runs in a worker process: its status, and its output so far."""

    def __init__(self, dispatcher: "Dispatcher", task: RemoteTask, samples: int = 0) -> None:
        super().__init__()
        self._dispatcher, self.context = dispatcher, copy_context()
        self.task = replace(task, visitor=hash(self.visitor))
        self.is_waiting = True  # for its first update
        self.is_sent = False
        self._stop_deadline = math.inf
        self.steps: deque[Any] = deque()
        first = task.work.first_sample if isinstance(task.work, Request) else 0
        self.samples = [Sample(noise_index=first + index) for index in range(samples)]
        self.notices: list[str] = []
        dispatcher.add(self)

    @property
    def job(self) -> JobHandle:
        return self

    def wait(self, until: Callable[[], object] = lambda: False, timeout: float | None = None) -> None:
        if not self.is_sent:
            self._dispatcher.send(self)
        super().wait(until, timeout)

    def receive(self, update: RemoteUpdate) -> None:
        if self.done:
            return
        steps = [step for step in update.steps if isinstance(step, Step)]
        for step in steps:
            if not step.echoed:
                sample = self.samples[step.sample]
                sample.text += step.text
                if step.token_id is not None and step.logprob is not None:
                    sample.token_ids.append(step.token_id)
                    sample.logprobs.append(step.logprob)
        with self.changed:
            self.steps += update.steps
            self.is_waiting = False
            self.queue_position = update.queue_position
            self.samples, self.notices = update.samples or self.samples, update.notices
            self.error, self.done = update.error, update.done
            self.changed.notify_all()
        try:
            if self.connection:
                self.connection.hold(sum(map(step_bytes, steps)), until_sent=True)
        except PlaygroundError as error:
            self.cancel(error)

    def stop(self) -> None:
        """End a cancelled job. If its worker holds unsent text, as with `best_of`, wait a few seconds for that text."""
        self._stop_deadline = min(self._stop_deadline, time.monotonic() + _STOP_SECONDS)
        has_reader = not (self.cancelled_for or (self.connection and self.connection.has_left))
        if self.task.holds_text_back and has_reader and time.monotonic() < self._stop_deadline:
            self._dispatcher.stop(self.task.id)
        else:
            self.abandon()

    def abandon(self, error: PlaygroundError | None = None) -> None:
        if not self.done:
            error, notices = error or self.cancelled_for, [] if self.is_waiting else self.notices
            samples = [replace(sample, finish_reason="error" if error else "cancelled") for sample in self.samples]
            self.receive(RemoteUpdate(notices=notices, done=True, samples=samples, error=error))


class Dispatcher:
    """The base class that sends a server's jobs to worker processes, and passes the output back to each job.

    All jobs of one HTTP request go in one call.
    """

    metered = False  # whether each call spends a visitor's quota
    waiting_notice = ""  # for a job whose worker is silent at first

    def __init__(self, hooks: Mapping[str, InstalledHook], limits: Limits) -> None:
        self._hooks, self._limits = hooks, limits
        self._jobs: list[RemoteJob] = []
        self._lock = threading.Lock()

    def call(self, tasks: list[RemoteTask]) -> Generator[dict[int, RemoteUpdate], None, None]:
        """Run generation or analysis tasks in a worker process, and yield their new output by task index."""
        raise NotImplementedError

    def stop(self, task_id: int) -> None:
        """Ask the worker that has this task to cancel it, and to send its final update. Never blocks."""
        raise NotImplementedError

    @property
    def open_jobs(self) -> list[RemoteJob]:
        # One that was dropped before anybody waited for it never ends by itself.
        return [job for job in self._jobs if not job.done and (job.is_sent or not job.cancelled)]

    def portable(self, hook: InstalledHook) -> str | InstalledHook:
        """A hook as it is sent to a worker: its name if the server offers it, or else the picklable hook itself."""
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
        """Send this job and the unsent jobs of its HTTP request in one call, on a thread that relays their output."""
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
        for job in jobs:
            with job.changed:
                if job.is_waiting and self.waiting_notice:
                    job.notices = [self.waiting_notice]

    def _forward_updates(self, jobs: list[RemoteJob]) -> None:
        tasks = [job.task for job in jobs]
        with closing(self.call(tasks)) as batches:
            for updates in batches:
                for number, job in enumerate(jobs):
                    if job.cancelled and not job.done:
                        job.stop()
                    if number in updates:
                        job.receive(updates[number])
                if all(job.done for job in jobs) and any(job.cancelled for job in jobs):
                    return


@dataclass
class RemoteClient:
    """The handle that starts jobs on a model whose forward passes run in a ZeroGPU worker or a Ray replica."""

    key: str  # the worker's name for the model
    dispatcher: Dispatcher
    source: LocalClient | ModelInfo  # the weights that a forked worker inherits, or else a replica's facts

    @property
    def local(self) -> LocalClient | None:
        return self.source if isinstance(self.source, LocalClient) else None

    @property
    def info(self) -> ModelInfo:
        return self.source.info if isinstance(self.source, LocalClient) else self.source

    @property
    def metered(self) -> bool:
        return self.dispatcher.metered

    @property
    def open_jobs(self) -> list[RemoteJob]:
        return self.dispatcher.open_jobs

    def start(self, work: Plan | Program, limits: JobLimits | None) -> JobOutput:
        task = RemoteTask(self.key, Request(), opening=_opening_of(work), loaded_as=loaded_as(self.info))
        if isinstance(work, Program):
            samplers = SAMPLER_FILES.shipment() if work.settings and custom_stages(work.settings) else Shipment()
            return RemoteJob(self.dispatcher, replace(task, work=work, tokens=work.passes, samplers=samplers))
        settings, request = work.settings, work.request
        close_scripts(request)  # the worker starts them again
        task = replace(
            task,
            work=replace(request, settings=settings.but(seed=work.seed), hooks=()),
            hooks=tuple(map(self.dispatcher.portable, request.hooks)),
            samplers=SAMPLER_FILES.shipment() if custom_stages(settings) else Shipment(),
            tokens=work.most_tokens,
            sequences=sequences_of(settings),
            prefill=len(work.written),
            scope=work.scope,
            holds_text_back=request.holds_text_back or settings.num_beams > 1,
        )
        return RemoteJob(self.dispatcher, task, settings.n)


def loaded_as(info: ModelInfo) -> str:
    """A model's precision and context length in words, for checking that all replicas have loaded it alike."""
    return f"{info.precision} with a context of {info.context:,}"


def _opening_of(work: Plan | Program) -> str:
    """A routing key that stays the same as a text grows: a hash of its first tokens or first user message."""
    # A chat's first tokens are the template's, and its system message may be everybody's.
    if isinstance(work, Plan) and (messages := work.request.messages):
        return str(hash(next((message.content for message in messages if message.role == "user"), "")))
    text = work.first_input() if isinstance(work, Plan) else work.text
    return str(hash(text.tokens[:_OPENING_TOKENS] if text else ()))
