"""Middleware that knows each request's visitor, what it holds, and whether it still reads its answer."""

import time
from collections.abc import Hashable
from contextlib import suppress

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from playground.engine.client import CLIENT
from playground.server.limits import Limits
from playground.server.memory_budget import BudgetedClient, MemoryBudget

_VISITOR_HEADERS = ("x-playground-visitor", "x-forwarded-for", "user-agent", "origin", "authorization", "x-api-key")
_THREADS = 1000  # so that requests which wait their turn on a thread leave some for the others


def visitor_of(request: Request) -> Hashable:
    """All that tells one browser or program from another. A class may share an address and a key, and a name that a
    program gives itself may be easy to guess, so none of them is enough alone.
    """
    return request.client and request.client.host, *map(request.headers.get, _VISITOR_HEADERS)


class Clients:
    def __init__(self, app: ASGIApp, limits: Limits, budget: MemoryBudget) -> None:
        self._app, self._limits, self._budget = app, limits, budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS
        client = BudgetedClient(visitor_of(Request(scope)), self._budget)

        async def watched_send(message: Message) -> None:
            client.sending_since = time.monotonic()
            with anyio.move_on_after(self._limits.stall_seconds) as patience:
                await send(message)
            if patience.cancelled_caught:
                raise ClientDisconnect
            client.sending_since = None
            client.note_sent()

        async def watched_receive() -> Message:
            if (message := await receive())["type"] == "http.disconnect":
                client.hang_up()
            return message

        reset = CLIENT.set(client)
        try:
            with suppress(ClientDisconnect):
                await self._app(scope, watched_receive, watched_send)
        finally:
            CLIENT.reset(reset)
            client.leave()
