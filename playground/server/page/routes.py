"""The routes that the page's scripts talk to.

They bypass Gradio's queue, whose browser client now and then loses the end of a stream that starts
just as another closes. A plain response also ends the moment its reader hangs up.
"""

import json
import mimetypes
from collections.abc import AsyncGenerator, Hashable
from typing import Annotated, Any

import anyio
from fastapi import Body, FastAPI, Header
from fastapi.sse import format_sse_event
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from playground.engine.connection import CONNECTION, Connection
from playground.server.access import Access
from playground.server.connections import visitor_of
from playground.server.page import HANDLERS, updates_of
from playground.server.page.panel import reworded, with_titles
from playground.server.page.payloads import Message, Updates
from playground.server.pool import ModelPool
from playground.server.routing import add_routes, event_stream, guarded_router
from playground.ui.view import ROUTE, STATIC

_OPEN_STREAMS = 1000  # each waits on a thread
_StreamName = Annotated[str, Header(alias="X-Playground-Stream")]  # a secret that the page makes up for one stream


class _RevalidatedFiles(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"  # or an upgrade would meet old scripts
        return response


def add_page_routes(app: FastAPI, pool: ModelPool, access: Access) -> None:
    checks = [access.check_source, access.check_login]
    router = guarded_router(
        checks,
        pool.limits,
        lambda refusal: (refusal.status, {"message": refusal.message}),
        prefix=ROUTE,
        include_in_schema=False,
    )
    threads = anyio.CapacityLimiter(_OPEN_STREAMS)
    connections: dict[tuple[Hashable, str], Connection] = {}  # of open streams, by visitor and name

    async def events(updates: Updates, name: str) -> AsyncGenerator[bytes, None]:
        connection = CONNECTION.get() or Connection(name)
        connections[connection.visitor, name] = connection
        try:
            while (messages := await anyio.to_thread.run_sync(next, updates, None, limiter=threads)) is not None:
                if connection.has_left:
                    return
                # An empty one keeps proxies from hanging up during a long prompt.
                yield _event(list(map(reworded, messages)))
            yield _event([{"type": "closed"}])
        finally:
            connections.pop((connection.visitor, name), None)
            updates.close()

    @router.post("/api/hang-up", status_code=204)
    async def hang_up(http: Request, name: _StreamName = "") -> None:
        """Cancel a stream by its name, for proxies that do not pass on a browser's disconnect."""
        if name and (connection := connections.get((visitor_of(http), name))):
            connection.hang_up()

    def add(name: str) -> None:
        @router.post(f"/api/{name}")
        async def follow(payload: Annotated[dict[str, Any], Body()], stream: _StreamName = "") -> Response:
            return event_stream(events(updates_of(name, pool, payload), stream), _refusal)

    for name in HANDLERS:
        add(name)
    add_routes(app, router)
    mimetypes.add_type("text/javascript", ".js")  # Windows may call it text/plain, which browsers refuse
    app.mount(f"{ROUTE}/static", _RevalidatedFiles(directory=STATIC))


def _refusal(text: str) -> bytes:
    return _event([{"type": "refusal", "text": with_titles(text)}])


def _event(messages: list[Message]) -> bytes:
    return format_sse_event(data_str=json.dumps(messages, separators=(",", ":"), allow_nan=False))
