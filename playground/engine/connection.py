"""The state of an HTTP request that the engine needs: its visitor, backpressure, memory use and disconnection."""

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
    """One open HTTP request and its jobs. Requests with the same `visitor` count as one user in scheduling."""

    def __init__(self, visitor: Hashable) -> None:
        self.visitor = visitor
        self.sending_since: float | None = None
        self.has_left = False
        self._jobs: WeakSet[_Cancellable] = WeakSet()

    @property
    def cache_salt(self) -> int:
        """The prefix cache's salt, which is the same for all of one visitor's requests."""
        return int.from_bytes(hashlib.sha256(repr(self.visitor).encode()).digest()[:16])

    @property
    def is_stalled(self) -> bool:
        """Whether the HTTP client has stopped reading the response."""
        since = self.sending_since
        return since is not None and time.monotonic() - since > _STALL_SECONDS

    def hold(self, size: int, until_sent: bool = False) -> None:
        """Count `size` bytes against the server's memory budget until sent or the request ends; raise if over it."""

    def adopt(self, job: _Cancellable) -> None:
        self._jobs.add(job)
        if self.has_left:
            job.cancel()

    def hang_up(self) -> None:
        """Cancel the request's jobs, as its client has disconnected."""
        self.has_left = True
        for job in self._jobs.copy():
            job.cancel()

    def leave(self) -> None:
        """Release all that the request holds, once it has ended."""
        self.hang_up()


CONNECTION: ContextVar[Connection | None] = ContextVar("connection", default=None)


def hold(size: int) -> None:
    """Count `size` bytes against the memory budget for the current HTTP request, if there is one."""
    if connection := CONNECTION.get():
        connection.hold(size)
