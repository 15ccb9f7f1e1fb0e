"""Drive many runs from one thread, with enough of them in flight to fill the engine's batches."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TypeVar

from playground.engine.run import Run
from playground.engine.token_budget import DECODES_PER_TICK
from playground.request import Step, sequences_of

_POLL_SECONDS = 0.1
Result = TypeVar("Result")
# A coroutine that yields the run which it waits for, is sent that run's new steps, and returns its result.
Task = Generator[Run, list[Step], Result]


def until_done(run: Run, take: Callable[[Step], object] = lambda _: None) -> Task[None]:
    """A coroutine for `as_finished` that passes each step of a generation to `take`, and raises if the run fails."""
    try:
        while not run.exhausted:
            for step in (yield run):
                take(step)
    except BaseException:
        run.cancel()
        raise
    run.wait()


def as_finished(
    tasks: Iterable[Task[Result]], sequences: float = DECODES_PER_TICK
) -> Generator[dict[int, Result], None, None]:
    """Drive coroutines that each wait on generations, with about `sequences` sequences in flight at a time.

    After each poll, yields a dict, perhaps empty, of the newly finished coroutines' results by their index.
    """
    waiting, running, finished = enumerate(tasks), dict[int, tuple[Task[Result], Run]](), dict[int, Result]()

    def resume(index: int, task: Task[Result], steps: list[Step] | None) -> int:
        try:
            running[index] = task, next(task) if steps is None else task.send(steps)
        except StopIteration as end:
            running.pop(index, None)
            finished[index] = end.value
            return 1
        return sequences_of(running[index][1].settings)

    try:
        while True:
            load = sum(sequences_of(run.settings) for _, run in running.values())
            while load < sequences and (entry := next(waiting, None)):
                load += resume(*entry, None)
            if not (running or finished):
                return
            for place, (index, (task, run)) in enumerate(list(running.items())):
                resume(index, task, run.take(0 if place else _POLL_SECONDS))
            yield dict(finished)
            finished.clear()
    finally:
        for task, _ in running.values():
            task.close()


def in_order(tasks: Iterable[Task[Result]]) -> Generator[Result, None, None]:
    """Drive coroutines that each wait on generations, many at a time, and yield their results in their order."""
    early, due = dict[int, Result](), 0
    with closing(as_finished(tasks)) as batches:
        for batch in batches:
            early |= batch
            while due in early:
                yield early.pop(due)
                due += 1
