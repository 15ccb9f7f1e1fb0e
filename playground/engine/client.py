"""The other end of an HTTP request, as far as the engine must know it."""

import hashlib
import time
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Protocol
from weakref import WeakSet

_STALL_SECONDS = 1


class _Cancellable(Protocol):
    def cancel(self) -> None: ...


class Connection:
    """One request. All requests of one `visitor` share one part of the engine."""

    def __init__(self, visitor: Hashable) -> None:
        self.visitor = visitor
        self.sending_since: float | None = None
        self.has_left = False
        self._jobs: WeakSet[_Cancellable] = WeakSet()

    @property
    def cache_salt(self) -> int:
        """The same for all of its visitor's requests."""
        return int.from_bytes(hashlib.sha256(repr(self.visitor).encode()).digest()[:16])

    @property
    def is_stalled(self) -> bool:
        """Whether it has stopped reading its answer."""
        since = self.sending_since
        return since is not None and time.monotonic() - since > _STALL_SECONDS

    def hold(self, size: int, until_sent: bool = False) -> None:
        """Count so many bytes against the server's memory until the request ends, or raise a refusal."""

    def adopt(self, job: _Cancellable) -> None:
        self._jobs.add(job)
        if self.has_left:
            job.cancel()

    def hang_up(self) -> None:
        """Nobody will read its answer."""
        self.has_left = True
        for job in self._jobs.copy():
            job.cancel()

    def leave(self) -> None:
        """The request has ended."""
        self.hang_up()


CONNECTION: ContextVar[Connection | None] = ContextVar("connection", default=None)


def hold(size: int) -> None:
    """For the request that this code serves, if there is one."""
    if connection := CONNECTION.get():
        connection.hold(size)
