"""Middleware that identifies visitors, counts their memory against one budget, and drops stalled readers."""

import gc
import threading
import time
from collections.abc import Hashable
from contextlib import suppress

import anyio
import torch
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from playground.engine.connection import CONNECTION, Connection
from playground.model.machine import free_memory, release_freed_memory
from playground.server.limits import BusyError, Limits, TooLargeError, limit_flag

_LEAST_BYTES = 5 * 10**8
_WORTH_RETURNING = 16 * 10**6
_RETURN_SECONDS = 1  # by then the request's objects are gone
_SELDOM = 10_000  # younger collections before a full one; Python's own is 10
_FLAG = limit_flag("memory_mb")
_VISITOR_HEADERS = ("x-playground-visitor", "x-forwarded-for", "user-agent", "origin", "authorization", "x-api-key")
_THREADS = 1000  # so that requests which wait their turn on a thread leave some for the others


class MemoryBudget:
    """The bytes that all of a server's open requests may hold together."""

    def __init__(self, limits: Limits) -> None:
        free = free_memory(torch.device("cpu"))
        self.size = limits.memory_mb * 10**6 if limits.memory_mb else max(_LEAST_BYTES, free // 4)
        self.held = 0
        self._usual_thresholds: tuple[int, ...] = ()
        self._lock = threading.Lock()

    def take(self, more: int, in_all: int) -> None:
        """Reserve `more` bytes for a request that then holds `in_all`, or raise. The last 1/8 is for small requests."""
        room = self.size if in_all <= self.size // 256 else self.size - self.size // 8
        has = f"This server has {self.size // 10**6:,} MB for all requests ({_FLAG})"
        if in_all > room:
            raise TooLargeError(f"{has}, and this one needs too much of it; ask for less at a time, or stream it.")
        with self._lock:
            if self.held + more > room:
                raise BusyError(f"{has}, and others are using it; try again shortly.")
            self.held += more
            self._pace_collections()

    def give_back(self, size: int) -> None:
        with self._lock:
            self.held -= size
            self._pace_collections()

    def _pace_collections(self) -> None:
        """Make full garbage collections rare while requests hold much memory, as each one stops all threads."""
        if self.held > _WORTH_RETURNING and not self._usual_thresholds:
            self._usual_thresholds = gc.get_threshold()
            gc.set_threshold(*self._usual_thresholds[:2], _SELDOM)
        elif self.held <= _WORTH_RETURNING and self._usual_thresholds:
            gc.set_threshold(*self._usual_thresholds)
            self._usual_thresholds = ()


class BudgetedConnection(Connection):
    """An open HTTP request's state, whose memory counts against the budget that all of a server's requests share."""

    def __init__(self, visitor: Hashable, budget: MemoryBudget) -> None:
        super().__init__(visitor)
        self._budget, self._lock = budget, threading.Lock()
        self._held = self._unsent = self._most_held = 0

    def hold(self, size: int, until_sent: bool = False) -> None:
        with self._lock:
            if not self.has_left:
                self._budget.take(size, self._held + size)
                self._held += size
                self._unsent += size * until_sent
                self._most_held = max(self._most_held, self._held)

    def note_sent(self) -> None:
        with self._lock:
            self._budget.give_back(self._unsent)
            self._held, self._unsent = self._held - self._unsent, 0

    def leave(self) -> None:
        super().leave()
        with self._lock:
            self._budget.give_back(self._held)
            self._held = self._unsent = 0
        if self._most_held > _WORTH_RETURNING:  # each thread's heap would stay as large as its largest request
            timer = threading.Timer(_RETURN_SECONDS, release_freed_memory)
            timer.daemon = True
            timer.start()


def visitor_of(request: Request) -> Hashable:
    """A key for the user behind a request: the IP address and some headers, as a classroom shares one address."""
    return request.client and request.client.host, *map(request.headers.get, _VISITOR_HEADERS)


class ConnectionMiddleware:
    """ASGI middleware that gives each HTTP request a `Connection`, and drops a reader that stalls too long."""

    def __init__(self, app: ASGIApp, limits: Limits, budget: MemoryBudget) -> None:
        self._app, self._limits, self._budget = app, limits, budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS
        connection = BudgetedConnection(visitor_of(Request(scope)), self._budget)

        async def watched_send(message: Message) -> None:
            connection.sending_since = time.monotonic()
            with anyio.move_on_after(self._limits.stall_seconds) as patience:
                await send(message)
            if patience.cancelled_caught:
                raise ClientDisconnect
            connection.sending_since = None
            connection.note_sent()

        async def watched_receive() -> Message:
            if (message := await receive())["type"] == "http.disconnect":
                connection.hang_up()
            return message

        reset = CONNECTION.set(connection)
        try:
            with suppress(ClientDisconnect):
                await self._app(scope, watched_receive, watched_send)
        finally:
            CONNECTION.reset(reset)
            connection.leave()
