"""Run jobs on Hugging Face ZeroGPU, which forks a worker for each call. The call's thread drives the scheduler."""

import mmap
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from itertools import cycle

from playground.checkpoints.loader import LoadedModel
from playground.engine.connection import CONNECTION
from playground.engine.engine_client import LocalClient, Program
from playground.engine.generation import JobOutput
from playground.hooks import InstalledHook
from playground.server.limits import Limits
from playground.server.workers.remote import Dispatcher, RemoteCall, RemoteClient, RemoteTask, RemoteUpdate

_UPDATE_SECONDS = 0.08  # a worker learns of a Stop only when it sends an update
_SPARE_SECONDS = 5  # of a call, for moving the weights and wrapping up
_LEAST_SECONDS = 5
_KEPT_STOPS = 512
_SECONDS_PER_STEP = 0.002  # for each layer and for each sample: generous, as a call that overruns is killed


class GpuDispatcher(Dispatcher):
    """Sends jobs to Hugging Face ZeroGPU workers, one GPU call per HTTP request. `on_gpu` applies `spaces.GPU`."""

    metered = True
    # ZeroGPU tells only Gradio's queue that a call must wait, and the page does not use that.
    waiting_notice = "Waiting for ZeroGPU to assign a GPU, which can take a minute."

    def __init__(
        self, on_gpu: Callable[[RemoteCall], RemoteCall], hooks: Mapping[str, InstalledHook], limits: Limits
    ) -> None:
        super().__init__(hooks, limits)
        self._engines: dict[str, LocalClient] = {}
        # A call has no way back to its worker, so stopped tasks' ids go into a ring in memory that forks share.
        self._stopped, self._ring = memoryview(mmap.mmap(-1, 8 * _KEPT_STOPS)).cast("q"), cycle(range(_KEPT_STOPS))
        self._call = on_gpu(self._work)

    def client_for(self, loaded: LoadedModel) -> RemoteClient:
        engine = LocalClient.of(replace(loaded, note="ZeroGPU"))
        self._engines[key := str(id(engine))] = engine
        return RemoteClient(key, self, engine)

    def call(self, tasks: list[RemoteTask]) -> Generator[dict[int, RemoteUpdate], None, None]:
        # The reserved time must fit in the visitor's quota, so a short run reserves little.
        layers = max(self._engines[task.model].info.config.layers for task in tasks)
        steps = layers * max(task.tokens for task in tasks)
        steps += sum(task.sequences * (task.tokens + task.prefill) for task in tasks)
        seconds = min(self._limits.seconds, _LEAST_SECONDS + round(steps * _SECONDS_PER_STEP))
        return self._call(tasks, _SPARE_SECONDS + seconds)

    def stop(self, task_id: int) -> None:
        self._stopped[next(self._ring)] = task_id

    def _work(self, tasks: list[RemoteTask], seconds: int) -> Generator[dict[int, RemoteUpdate], None, None]:
        """Run the tasks inside a ZeroGPU worker, and yield their updates by their indices."""
        limits = replace(self._limits, seconds=seconds - _SPARE_SECONDS, running=len(tasks))
        running: dict[int, JobOutput] = {}
        CONNECTION.set(None)  # a fork's copy of it would never see anything sent
        try:
            for number, task in enumerate(tasks):
                own = None if isinstance(task.work, Program) and not task.tokens else limits  # one pass cannot wrap up
                running[number] = task.start(self._engines[task.model], self._hooks, own)
            while running:
                for number, output in running.items():
                    if tasks[number].id in self._stopped:
                        output.job.cancel()
                next(iter(running.values())).wait(timeout=_UPDATE_SECONDS)
                updates = {number: RemoteUpdate.taken_from(output) for number, output in running.items()}
                running = {number: output for number, output in running.items() if not updates[number].done}
                yield updates
        finally:  # the worker may be used again
            for output in running.values():
                output.job.cancel()
