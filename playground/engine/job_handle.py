"""A job as other threads and processes see it: its status, its cancellation and its error."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from playground.engine.connection import CONNECTION
from playground.errors import PlaygroundError, is_out_of_memory

# A server sets a new value for each HTTP request. The jobs that share one are scheduled as one.
REQUEST_GROUP: ContextVar[object | None] = ContextVar("request_group", default=None)

logger = logging.getLogger(__name__)


def never() -> bool:
    """Always False: the `until` condition for a wait that only the job's end should finish."""
    return False


class JobLimits(Protocol):
    """The part of a server's limits that the scheduler enforces."""

    @property
    def seconds(self) -> int:
        """The longest that a job may take, queueing included."""

    @property
    def running(self) -> int:
        """How many HTTP requests run at once."""


class JobHandle:
    """A job's status and its cancellation, whether it runs in this process or in a remote worker."""

    def __init__(self) -> None:
        self.group = REQUEST_GROUP.get() or object()
        self.connection = CONNECTION.get()
        self.visitor = self.connection.visitor if self.connection else self.group
        self.cancelled_for: PlaygroundError | None = None
        self.queue_position = 0  # 0 once it runs
        self.cancelled = False
        self.changed = threading.Condition()
        self.error: PlaygroundError | None = None
        self.done = False
        self._step_waiters = 0
        if self.connection:
            self.connection.adopt(self)

    def cancel(self, error: PlaygroundError | None = None) -> None:
        """Ask the job to stop, and with an `error` to fail. Safe from any thread, and never blocks."""
        self.cancelled_for = self.cancelled_for or error
        self.cancelled = True

    def publish(self, steps: deque[Any], step: object) -> None:
        """Add a generated token or a result to the job's output queue `steps`, and wake whoever waits."""
        with self.changed:
            steps.append(step)
            if self._step_waiters:  # any other would take the interpreter from the engine for nothing
                self.changed.notify_all()

    def wait(self, until: Callable[[], object] = never, timeout: float | None = None) -> None:
        with self.changed:
            self._step_waiters += until is not never
            try:
                self.changed.wait_for(lambda: self.done or until(), timeout)
            finally:
                self._step_waiters -= until is not never


def is_ctrl_c(error: BaseException) -> bool:
    """Whether the user pressed Ctrl-C. Python delivers that to the main thread only."""
    return isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()


def as_playground_error(error: BaseException) -> PlaygroundError:
    """The error that a failed run's user is shown. An unexpected one is logged, and its details are left out."""
    if isinstance(error, PlaygroundError):
        return error
    if is_ctrl_c(error):
        return PlaygroundError("The run was interrupted; start it again.")
    if is_out_of_memory(error):
        return PlaygroundError("The run ran out of memory; ask for fewer samples or a shorter text.")
    logger.error("A run failed", exc_info=error)
    refusal = PlaygroundError(f"The run failed with an unexpected {type(error).__name__}; the log has the details.")
    refusal.__cause__ = error
    return refusal
