"""The server's client for models whose weights are in Ray Serve replicas. The server keeps only the tokenizers."""

from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Protocol

from playground.checkpoints.loader import load_model
from playground.checkpoints.opening import open_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.engine.model_info import ModelInfo
from playground.model.machine import choose_device
from playground.model.precision import check_precision
from playground.request import InstalledHook
from playground.server.limits import STOPPING, Limits, ShutdownError
from playground.server.workers.remote import Dispatcher, RemoteClient, RemoteTask, RemoteUpdate
from playground.server.workers.resuming import resuming
from playground.tokenizer import Tokenizer


class Replicas(Protocol):
    """The interface to copies of the inference engine in other processes, as on Ray Serve."""

    count: int

    def model_info(self, name: str) -> ModelInfo:
        """Load a model on a replica if need be, and return its metadata."""

    def call(self, tasks: list[RemoteTask], seconds: int) -> Generator[dict[int, RemoteUpdate], None, None]:
        """Run tasks on one replica, and yield their new output by task index. Raises `WorkerLostError` if it dies."""

    def stop(self, task_id: int) -> None:
        """Ask whichever replica has this task to cancel it. Never blocks."""

    def close(self) -> None: ...


class ReplicaDispatcher(Dispatcher):
    """Sends jobs to engine replicas. If a replica dies, its jobs resume on another."""

    def __init__(self, replicas: Replicas, hooks: Mapping[str, InstalledHook], limits: Limits) -> None:
        super().__init__(hooks, limits)
        self._replicas = replicas

    def fetch(self, spec: ModelSpec, host: LoadHost) -> Tokenizer:
        """Download and check a model on the server, and return its tokenizer. Local replicas then share the files."""
        check_precision(spec.precision)
        if spec.code:  # only its logits tell the size of its vocabulary
            return load_model(spec, host).tokenizer
        return open_model(spec, host, choose_device(spec.device))[1]

    def client_for(self, name: str) -> RemoteClient:
        count = self._replicas.count
        info = self._replicas.model_info(name).with_note(f"{count} replica{'s' * (count > 1)}")
        return RemoteClient(name, self, replace(info, weight_bytes=0, memory_bytes=0))

    def call(self, tasks: list[RemoteTask]) -> Generator[dict[int, RemoteUpdate], None, None]:
        return resuming(self._replicas.call, tasks, self._limits.seconds)

    def stop(self, task_id: int) -> None:
        self._replicas.stop(task_id)

    def close(self) -> None:
        for job in self.open_jobs:
            job.abandon(ShutdownError(STOPPING))
        self._replicas.close()
