"""One copy of the engine, with a model pool of its own. It runs the tasks of many calls side by side."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from playground.checkpoints.spec import ModelSpec
from playground.engine.connection import CONNECTION, Connection
from playground.engine.generation import JobOutput
from playground.engine.job_handle import REQUEST_GROUP, JobHandle, as_playground_error
from playground.engine.model_info import ModelInfo
from playground.errors import PlaygroundError
from playground.server.addons import Addons
from playground.server.limits import Limits
from playground.server.pool import ModelPool
from playground.server.workers.remote import RemoteTask, RemoteUpdate, loaded_as

_SECONDS_PER_UPDATE = 0.05  # each costs both processes time, so the calls share this rate
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0

Started = JobOutput | RemoteUpdate  # an update, if the task is over already


@dataclass(frozen=True)
class ReplicaSetup:
    """What a replica needs in order to build its model pool."""

    offered: Sequence[ModelSpec]
    hooks: Sequence[str]  # names and paths, as on the command line
    limits: Limits
    max_memory: int | None = None
    hides_paths: bool = False


class Replica:
    """One Ray Serve replica: an engine with its own model pool, which runs the tasks that the server sends."""

    def __init__(self, setup: ReplicaSetup, first_model: str) -> None:
        """Load `first_model` now. Other models are loaded when a task names them."""
        # Private, because the server has decided who may name which model.
        self._pool = ModelPool(
            setup.offered, private=True, max_memory=setup.max_memory, limits=setup.limits, addons=Addons(setup.hooks)
        )
        self._pool.hides_paths = setup.hides_paths
        self._threads = ThreadPoolExecutor(setup.limits.queue)  # a call that waits for a model holds up no other
        self._calls = 0
        self._jobs: WeakValueDictionary[int, JobHandle] = WeakValueDictionary()  # by their tasks' ids
        sys.setswitchinterval(0.0005)  # the engine lets go of the interpreter at every kernel call
        with suppress(PlaygroundError):  # `model_info` reports it
            self._pool.get(first_model, large_download=True)

    async def model_info(self, name: str) -> ModelInfo | PlaygroundError:
        loading = self._threads.submit(self._pool.get, name, large_download=True)
        try:
            return (await asyncio.wrap_future(loading)).client.info
        except PlaygroundError as error:
            return error

    async def work(self, tasks: list[RemoteTask], seconds: int) -> AsyncIterator[dict[int, RemoteUpdate]]:
        """Run generation or analysis tasks, and yield their new output by task index. An early close cancels them."""
        context, limits = copy_context(), replace(self._pool.limits, seconds=seconds)
        context.run(REQUEST_GROUP.set, object())
        context.run(CONNECTION.set, Connection(tasks[0].visitor))
        starting = self._threads.submit(context.run, lambda: [self._start(task, limits) for task in tasks])
        self._calls += 1
        try:
            running = dict(enumerate(await asyncio.wrap_future(starting)))
            began, has_written, positions = time.monotonic(), False, dict.fromkeys(running, 0)
            while True:
                news = {}
                for number, started in list(running.items()):
                    update = started if isinstance(started, RemoteUpdate) else RemoteUpdate.taken_from(started)
                    if update.steps or update.done or update.queue_position != positions[number]:
                        news[number], positions[number] = update, update.queue_position
                        has_written |= bool(update.steps)
                    if update.done:
                        del running[number]
                if news:
                    yield news
                if not running:
                    return
                pause = min(_LONGEST_PAUSE, _SECONDS_PER_UPDATE * self._calls)
                if not has_written:  # the first token should not wait
                    pause = min(pause, _SHORTEST_PAUSE + (time.monotonic() - began) / 8)
                    await asyncio.sleep(pause)
                else:  # nor should the last
                    first = next(iter(running.values()))
                    assert not isinstance(first, RemoteUpdate)
                    await asyncio.wrap_future(self._threads.submit(first.job.wait, timeout=pause))
        finally:
            self._calls -= 1
            starting.add_done_callback(_cancel)

    async def stop(self, task_id: int) -> None:
        """Cancel a task if this replica has it. Its `work` stream stays open, and yields the final update."""
        if job := self._jobs.get(task_id):
            job.cancel()

    def _start(self, task: RemoteTask, limits: Limits) -> Started:
        try:
            engine = self._pool.get(task.model, large_download=True).client.local
            assert engine
            if loaded_as(engine.info) != task.loaded_as:
                raise PlaygroundError(
                    f"One replica has {engine.info.name} as {task.loaded_as}, and another as {loaded_as(engine.info)}; "
                    "give them the same --precision and enough memory."
                )
            output = task.start(engine, self._pool.addons.hooks, limits)
            self._jobs[task.id] = output.job
            return output
        except Exception as error:
            return RemoteUpdate(done=True, error=as_playground_error(error))


def _cancel(starting: Future[list[Started]]) -> None:
    for started in [] if starting.cancelled() else starting.result():
        if not isinstance(started, RemoteUpdate):
            started.job.cancel()
