"""Put the page, and our own routes, on one port."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import gradio as gr
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from playground.engine.library import ModelLibrary
from playground.errors import PlaygroundError
from playground.exposure import Exposure
from playground.settings import Settings
from playground.ui.page import build_page, page_options
from playground.ui.routes import add_page_routes
from playground.ui.view import ROUTE

_MAX_UPLOAD = "64mb"


def launch(
    library: ModelLibrary, exposure: Exposure, opening: Settings | None = None, open_browser: bool = False
) -> gr.Blocks:
    """Start serving in the background."""
    routes = FastAPI()
    add_page_routes(routes, library)
    if exposure.private:
        # A web page could point its own name at 127.0.0.1 and so pass for ours.
        routes.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", "[::1]", exposure.host])
    page = build_page(library, opening)
    try:
        page.launch(
            server_name=exposure.host,
            server_port=exposure.port,
            share=exposure.share,
            inbrowser=open_browser,
            ssr_mode=False,  # with it, a Node proxy owns the port and hides our routes
            app_kwargs={"lifespan": _in_front_of_gradio(routes)},
            prevent_thread_lock=True,
            max_file_size=_MAX_UPLOAD,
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


def serve(library: ModelLibrary, exposure: Exposure, opening: Settings | None, open_browser: bool) -> None:
    """Serve until interrupted."""
    page = launch(library, exposure, opening, open_browser and sys.stdout.isatty())
    print(f"LM Playground is running at {page.local_url}", file=sys.stderr)
    if exposure.share:
        print(f"Public link: {page.share_url or 'none could be made; the local page still works'}", file=sys.stderr)
    page.block_thread()


def _in_front_of_gradio(routes: ASGIApp) -> Callable[[Any], AbstractAsyncContextManager[None]]:
    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[None]:
        gradio = app.middleware_stack

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            await (routes if scope.get("path", "").startswith(f"{ROUTE}/") else gradio)(scope, receive, send)

        app.middleware_stack = dispatch
        yield

    return lifespan
