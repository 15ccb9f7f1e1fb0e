"""The interface between a `LanguageModel` and its engine, and its implementation in this process."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol, Self

from playground.checkpoints.loader import LoadedModel
from playground.engine.generation import JobOutput, LocalGeneration
from playground.engine.job import Job
from playground.engine.job_handle import JobHandle, JobLimits, never
from playground.engine.model_info import ModelInfo
from playground.engine.model_requests import (
    CachedRequest,
    Decoder,
    ModelAccess,
    ModelInput,
    ModelRequest,
    UncachedRequest,
)
from playground.engine.plan import Plan
from playground.engine.runner import Runner
from playground.engine.scheduler import SHARED, Scheduler
from playground.errors import PlaygroundError
from playground.request import FinishReason, InstalledHook, Sample
from playground.sampling.registry import custom_stages
from playground.sampling.settings import Settings

Publish = Callable[[Any], None]


class Progress(NamedTuple):
    """A progress report of a running analysis: the work done, the total, and any partial result."""

    done: int
    total: int
    partial: Any = None  # whatever can be shown already


@dataclass(frozen=True)
class Program:
    """An engine job other than generation, such as an analysis: a generator of model requests that emits results.

    It must pickle, as it may run in a worker.
    """

    decoder: Callable[[Publish], Decoder]
    text: ModelInput | None = None  # the first that it needs cached, by which it is queued and routed
    waits_in_line: bool = True  # on a busy server
    passes: int = 0  # about how many forward passes it takes, for ZeroGPU's reservation
    memory: int = 0  # about how many bytes it holds, for a server's budget
    settings: Settings | None = None  # if it runs the sampler chain, which may have custom samplers

    @classmethod
    def stepping(cls, steps: Callable[[ModelAccess], Iterator[Any]], passes: int, memory: int = 0) -> Self:
        """An engine job whose results are what the generator `steps` yields. Other jobs run between its yields."""
        return cls(partial(_step_through, steps), passes=passes, memory=memory)

    def then(self, other: "Program") -> "Program":
        """An engine job that runs this one and then the other, and so takes one ZeroGPU call for both."""
        decoder = partial(_in_sequence, self.decoder, other.decoder)
        return replace(self, decoder=decoder, passes=self.passes + other.passes, memory=max(self.memory, other.memory))

    @classmethod
    def asking(cls, requests: Sequence[ModelRequest], waits_in_line: bool = True) -> Self:
        """An engine job that makes these model requests together, and whose result is the list of their answers."""
        first = requests[0]
        return cls(partial(_ask, requests), first.text if isinstance(first, CachedRequest) else None, waits_in_line)

    @classmethod
    def chained(cls, programs: Sequence["Program"]) -> Self:
        """One engine job that runs `programs` in turn, and emits each result as (its program's index, result)."""
        passes, memory = sum(one.passes for one in programs), max(one.memory for one in programs)
        return cls(partial(_in_turn, [one.decoder for one in programs]), passes=passes, memory=memory)


def _in_turn(decoders: Sequence[Callable[[Publish], Decoder]], publish: Publish) -> Decoder:
    def tagged(index: int, result: Any) -> None:
        publish((index, result))

    for index, decoder in enumerate(decoders):
        yield from decoder(partial(tagged, index))


def _in_sequence(
    first: Callable[[Publish], Decoder], second: Callable[[Publish], Decoder], publish: Publish
) -> Decoder:
    yield from first(publish)
    yield from second(publish)


def _ask(requests: Sequence[ModelRequest], publish: Publish) -> Decoder:
    publish((yield requests))


class _NextStep(UncachedRequest):
    """A request that the engine advance an analysis's generator. The answer is [its next item], or [] at its end."""

    def __init__(self, steps: Callable[[ModelAccess], Iterator[Any]]) -> None:
        self._steps = steps
        self._running: Iterator[Any] | None = None

    def run(self, model: ModelAccess) -> list[Any]:
        self._running = self._running or self._steps(model)
        return list(islice(self._running, 1))


def _step_through(steps: Callable[[ModelAccess], Iterator[Any]], publish: Publish) -> Decoder:
    request = _NextStep(steps)
    while item := (yield [request])[0]:
        publish(*item)


class EngineClient(Protocol):
    """Starts jobs on one model's engine: in this process, in a ZeroGPU worker, or on a Ray replica."""

    @property
    def info(self) -> ModelInfo: ...

    @property
    def local(self) -> "LocalClient | None":
        """This model's in-process engine client, or None if its weights are not in this process."""

    @property
    def metered(self) -> bool:
        """Whether each job spends a visitor's ZeroGPU quota."""

    @property
    def open_jobs(self) -> Sequence[JobHandle]:
        """The jobs that are running or queued on this engine, for all its models."""

    def start(self, work: Plan | Program, limits: JobLimits | None) -> JobOutput: ...


@dataclass(eq=False)
class LocalClient:
    """The handle that starts jobs on a model whose weights and forward passes are in this process."""

    own_info: ModelInfo
    runner: Runner  # unfinished runs keep it alive after the model is dropped
    scheduler: Scheduler
    own_draft: "LocalClient | None"
    borrowed_draft: "LocalClient | None" = None  # another of a server's models
    after_next_start: "Callable[[LocalClient, JobOutput], None] | None" = None  # called once, for a generation
    metered = False

    @classmethod
    def of(cls, loaded: LoadedModel, scheduler: Scheduler = SHARED) -> Self:
        executor, draft = loaded.executor, cls.of(loaded.draft, scheduler) if loaded.draft else None
        runner = Runner(executor, loaded.tokenizer, loaded.speculates)
        info = ModelInfo(
            name=loaded.name,
            family=loaded.family,
            parameters=loaded.parameters,
            config=executor.config,
            context=runner.context,
            precision=loaded.precision,
            device=executor.device,
            note=loaded.note,
            weight_bytes=loaded.weight_bytes + (draft.info.weight_bytes if draft else 0),
            memory_bytes=loaded.weight_bytes + runner.cache_bytes + (draft.info.memory_bytes if draft else 0),
            sites=executor.sites,
            is_live=loaded.is_live,
            is_foreign=executor.is_foreign,
        )
        return cls(info, runner, scheduler, draft)

    @property
    def info(self) -> ModelInfo:
        return self.own_info.with_note(f"draft {self.draft.own_info.name}") if self.draft else self.own_info

    @property
    def local(self) -> Self:
        return self

    @property
    def draft(self) -> "LocalClient | None":
        return self.own_draft or self.borrowed_draft

    @property
    def open_jobs(self) -> Sequence[JobHandle]:
        return self.scheduler.jobs

    def start(self, work: Plan | Program, limits: JobLimits | None) -> JobOutput:
        if isinstance(work, Program):
            return _LocalProgram(work, self.runner, self.scheduler, limits)
        output = LocalGeneration(work, self.runner, self.scheduler, limits, self.draft.runner if self.draft else None)
        if callback := self.after_next_start:
            self.after_next_start = None
            callback(self, output)
        return output


class _LocalProgram:
    """A job other than generation, started on this process's scheduler. `steps` queues its results."""

    def __init__(self, program: Program, runner: Runner, scheduler: Scheduler, limits: JobLimits | None) -> None:
        self.steps: deque[Any] = deque()
        self.samples: list[Sample] = []
        self.notices: list[str] = []
        watched = custom_stages(program.settings) if program.settings else {}  # as in a generation
        self.job = Job(
            runner,
            [program.decoder(lambda result: self.job.publish(self.steps, result))],
            on_end=_refuse_if_late,
            limits=limits if program.waits_in_line else None,
            hooks=[InstalledHook(name, stage) for name, stage in watched.items()],
            prompt=program.text.key if program.text else (),
        )
        self._scheduler = scheduler
        scheduler.submit(self.job)

    def wait(self, until: Callable[[], object] = never, timeout: float | None = None) -> None:
        self._scheduler.wait(self.job, until, timeout)


def _refuse_if_late(reason: FinishReason) -> None:
    if reason == "time":
        raise PlaygroundError("The model did not answer in time; try again, or with a shorter text.")
