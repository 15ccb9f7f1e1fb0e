"""Put the page, its routes and the API on one port."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import gradio as gr
from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from playground.api import PREFIXES, add_api_routes
from playground.engine.library import ModelLibrary
from playground.errors import PlaygroundError
from playground.settings import Settings
from playground.ui.page import TITLE, build_page, page_options
from playground.ui.routes import add_page_routes
from playground.ui.view import ROUTE
from playground.web.access import Access, ForbiddenError
from playground.web.routing import Json


def build_routes(library: ModelLibrary, access: Access) -> FastAPI:
    routes = FastAPI(
        title=TITLE, description="Other servers' routes, answered by the playground's models.", redoc_url=None
    )
    add_page_routes(routes, library, access)
    add_api_routes(routes, library, access)
    if access.origins:
        routes.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
        )
    return routes


def launch(
    library: ModelLibrary, access: Access, opening: Settings | None = None, open_browser: bool = False
) -> gr.Blocks:
    """Start serving in the background."""
    exposure, page = access.exposure, build_page(library, opening)
    try:
        page.launch(
            server_name=exposure.host,
            server_port=exposure.port,
            share=exposure.share,
            inbrowser=open_browser,
            auth=access.accepts_login if access.page_needs_login else None,
            auth_message="Give any name, and the API key as the password.",
            ssr_mode=False,  # with it, a Node proxy owns the port and hides our routes
            app_kwargs={"lifespan": _in_front_of_gradio(build_routes(library, access), access)},
            prevent_thread_lock=True,
            max_file_size=f"{library.limits.body_mb}mb",
            run_history=False,
            enable_monitoring=False,
            quiet=True,
            **page_options(),
        )
    except OSError:
        place = f"{exposure.host}:{exposure.port}" if exposure.port else exposure.host
        raise PlaygroundError(
            f"Cannot listen on {place}; choose another --port, or a --host that is this computer's."
        ) from None
    return page


def serve(library: ModelLibrary, access: Access, opening: Settings | None, open_browser: bool) -> None:
    """Serve until interrupted."""
    page = launch(library, access, opening, open_browser and sys.stdout.isatty())
    print(f"LM Playground is running at {page.local_url} (its API is described at /docs)", file=sys.stderr)
    if access.exposure.share:
        print(f"Public link: {page.share_url or 'none could be made; the local page still works'}", file=sys.stderr)
    page.block_thread()


def _in_front_of_gradio(routes: ASGIApp, access: Access) -> Callable[[Any], AbstractAsyncContextManager[None]]:
    """Gradio's own middleware would answer for our routes too, and allow every origin."""

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[None]:
        gradio = app.middleware_stack

        def is_logged_in(request: Request) -> bool:
            return any(
                request.cookies.get(f"access-token-{kind}{app.cookie_id}") in app.tokens for kind in ("", "unsecure-")
            )

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            path = scope.get("path", "")
            if path.startswith((f"{ROUTE}/", *PREFIXES)):
                return await routes(scope, receive, send)
            try:
                if scope["type"] == "http" and path.startswith("/gradio_api/"):
                    access.check_source(Request(scope))
            except ForbiddenError as error:
                return await Json({"detail": str(error)}, 403)(scope, receive, send)
            await gradio(scope, receive, send)

        access.is_logged_in, app.middleware_stack = is_logged_in, dispatch
        yield

    return lifespan
