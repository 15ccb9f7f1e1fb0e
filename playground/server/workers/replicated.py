"""The server's side of models whose weights are in replicas. It keeps only their tokenizers."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self, cast

import torch

from playground.checkpoints.loader import LoadedModel
from playground.checkpoints.opening import open_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.engine.plan import Plan
from playground.engine.runner import Question
from playground.language_model import LanguageModel
from playground.model.config import ModelConfig
from playground.model.executor import Executor
from playground.model.machine import choose_device
from playground.model.precision import check_precision
from playground.request import InstalledHook
from playground.server.limits import STOPPING, Limits, ShutdownError
from playground.server.workers.remote import RemoteExecutor, RemoteJob, RemoteModel, RemoteTask, RemoteUpdate
from playground.server.workers.resuming import resuming
from playground.tokenizer import Tokenizer

_OPENING_TOKENS = 16  # enough to tell texts apart; a shorter text costs little to prefill again


@dataclass(frozen=True)
class Outline:
    """What the server must know of a model that a replica has loaded, to check and describe requests."""

    name: str
    facts: str
    precision: str
    config: ModelConfig
    device: torch.device
    slots: int
    slot_bytes: int
    runs_variants: bool

    @classmethod
    def of(cls, model: LanguageModel) -> Self:
        executor = model.runner.executor
        cache = (executor.slots, executor.slot_bytes)
        return cls(model.name, model.facts, model.precision, model.config, model.device, *cache, executor.runs_variants)


class Replicas(Protocol):
    count: int

    def outline(self, name: str) -> Outline:
        """Have a model loaded, and wait for it."""

    def call(self, tasks: list[RemoteTask], seconds: int) -> Generator[dict[int, RemoteUpdate], None, None]:
        """A `RemoteCall` to one of them. It raises `WorkerLostError` if that one dies."""

    def close(self) -> None: ...


def loaded_as(model: LanguageModel) -> str:
    """What free memory decides at load, and what must be alike on all replicas for their texts to be."""
    return f"{model.precision} with a context of {model.context:,}"


def opening_of(source: Plan | Question) -> str:
    """The part of a text that stays the same as it grows, and that other texts do not share."""
    if isinstance(source, Question):
        return str(hash(source.tokens[:_OPENING_TOKENS]))
    request = source.request
    if request.messages:  # its first tokens are the template's, and the system message may be everybody's
        return str(hash(next((message.content for message in request.messages if message.role == "user"), "")))
    return opening_of(source.questions(source.written)[0])


class ReplicaExecutor(RemoteExecutor):
    def __init__(self, replicas: Replicas, hooks: Mapping[str, InstalledHook], limits: Limits) -> None:
        super().__init__(lambda _: partial(resuming, replicas.call), hooks, limits)
        self._replicas = replicas

    def fetch(self, spec: ModelSpec, host: LoadHost) -> Tokenizer:
        """Download and check a model here, so that the page shows progress and local replicas share the files."""
        check_precision(spec.precision)
        return open_model(spec, host, choose_device(spec.device))[1]

    def load(self, name: str, tokenizer: Tokenizer) -> "ReplicatedModel":
        outline, count = self._replicas.outline(name), self._replicas.count
        facts = f"{outline.facts} · {count} replica{'s' * (count > 1)}"
        return ReplicatedModel(name, replace(outline, facts=facts), tokenizer, self, self._limits)

    def _say_waiting(self, jobs: list[RemoteJob]) -> None:
        """A replica reports a place in line instead."""

    def close(self) -> None:
        for job in self.open_jobs:
            job.abandon(ShutdownError(STOPPING))
        self._replicas.close()

    def _seconds_for(self, tasks: list[RemoteTask]) -> int:
        return self._limits.seconds


class ReplicatedModel(RemoteModel):
    metered = False
    _cached_positions = LanguageModel._cached_positions

    def __init__(
        self, key: str, outline: Outline, tokenizer: Tokenizer, executor: ReplicaExecutor, limits: Limits
    ) -> None:
        sizes = cast(Executor, outline)  # this process's runner reads its sizes, and is never asked for a pass
        loaded = LoadedModel(outline.name, "", sizes, tokenizer, outline.precision, "", parameters=0, weight_bytes=0)
        super().__init__(loaded, executor, limits, key)
        self._facts = outline.facts

    @property
    def facts(self) -> str:
        return self._facts

    def _addressed(self, task: RemoteTask, source: Plan | Question) -> RemoteTask:
        return replace(task, opening=opening_of(source), loaded_as=loaded_as(self))
