"""Put the page's routes and the API in front of Gradio, on its port."""

import re
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import gradio as gr
from fastapi import FastAPI
from gradio.context import LocalContext
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import Receive, Scope, Send

from playground.server.access import Access, UnauthorisedError
from playground.server.api import PREFIXES, add_api_routes
from playground.server.connections import ConnectionMiddleware, MemoryBudget
from playground.server.exposure import GUEST
from playground.server.gradio_fixes import gated, is_gradios
from playground.server.live_samplers import LiveSamplers
from playground.server.options import TITLE
from playground.server.page.library import add_library_routes
from playground.server.page.routes import add_page_routes
from playground.server.pool import ModelPool
from playground.server.routing import Json
from playground.ui.view import ROUTE

_OURS = (f"{ROUTE}/api/", f"{ROUTE}/static/", *PREFIXES)


def build_routes(pool: ModelPool, access: Access) -> FastAPI:
    routes = FastAPI(
        title=TITLE, description="Other servers' routes, answered by the playground's models.", redoc_url=None
    )
    add_page_routes(routes, pool, access)
    if access.library:
        add_library_routes(routes, access.library, access)
    budget = routes.state.budget = MemoryBudget(pool.limits)
    add_api_routes(routes, pool, access, budget)
    routes.add_middleware(ConnectionMiddleware, pool.limits, budget)
    if access.origins:
        routes.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["X-Playground-Notice"],
            allow_private_network=True,
        )
    return routes


def in_front_of_gradio(
    page: gr.Blocks, pool: ModelPool, access: Access, rebuild_page: Callable[[], None]
) -> Callable[[Any], AbstractAsyncContextManager[None]]:
    """A lifespan that puts our routes in front of Gradio's middleware, which would allow every origin."""
    routes = build_routes(pool, access)
    samplers = LiveSamplers(routes, rebuild_page)

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[None]:
        gradio = gated(app.middleware_stack, access, pool.limits, routes.state.budget)
        declared = urlsplit(page.root_path).path.rstrip("/")  # GRADIO_ROOT_PATH may be a whole URL
        session = secrets.token_urlsafe()
        # Only a notebook's page follows a proxy that nobody declared, as it has no private rights to pass on.
        follows_proxy = access.exposure.private and not pool.private

        def is_logged_in(request: Request) -> bool:
            return any(
                request.cookies.get(f"access-token-{kind}{app.cookie_id}") in app.tokens for kind in ("", "unsecure-")
            )

        def with_session(scope: Scope) -> Scope:
            """The ASGI scope with a session cookie added if it has the API key, as Gradio knows only cookies."""
            if not access.has_secret(Request(scope)):
                return scope
            app.tokens[session] = "api"
            cookie = f"access-token-{app.cookie_id}={session}".encode()
            others = [header for header in scope["headers"] if header[0] != b"cookie"]
            return {**scope, "headers": [*others, (b"cookie", cookie)]}

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await gradio(scope, receive, send)
            await samplers.catch_up()
            prefix = declared or (_forwarded_prefix(scope) if follows_proxy else "")
            if prefix and not declared:
                scope = {**scope, "root_path": prefix}
            if prefix and scope["path"] == prefix:  # the page's relative links need the slash
                return await RedirectResponse(f"{prefix}/")(scope, receive, send)
            path = _without_prefix(scope["path"], prefix)
            if not path.startswith(_OURS):
                return await gradio(with_session({**scope, "path": path}), receive, send)
            scope = {**scope, "path": prefix + path, "root_path": prefix}  # as ASGI specifies them
            request = Request(scope)
            GUEST.set(access.token is not None and not access.has_token(request))
            try:
                if path.startswith(("/docs", "/openapi.json")):
                    access.check_password(request)
            except UnauthorisedError as error:
                return await Json({"detail": str(error)}, 401, {"WWW-Authenticate": "Basic"})(scope, receive, send)
            # ZeroGPU looks here for the visitor's quota token, and for the sockets that a worker must close.
            LocalContext.request.set(gr.Request(request))
            LocalContext.blocks.set(page)
            await routes(scope, receive, send)

        access.is_logged_in, app.middleware_stack = is_logged_in, dispatch
        yield

    return lifespan


def _forwarded_prefix(scope: Scope) -> str:
    """The URL path prefix from jupyter-server-proxy's `X-Forwarded-Prefix` header, or "" without a valid one."""
    prefix = Request(scope).headers.get("x-forwarded-prefix", "").rstrip("/")
    return prefix if re.fullmatch(r"(/[\w.@~%-]+)+", prefix) else ""


def _without_prefix(path: str, prefix: str) -> str:
    """The path without a proxy's prefix, which some proxies strip and some leave on."""
    if prefix == ROUTE and path.removeprefix(prefix).startswith(PREFIXES):  # Kobold's /api/ then looks like the page's
        return path.removeprefix(prefix)
    is_bare = path.startswith(_OURS) or is_gradios(path)
    return path if is_bare else path.removeprefix(prefix)
