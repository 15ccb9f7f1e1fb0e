"""Changes to Gradio: middleware that blocks the routes that the page does not need, and patches of its internals.

By default Gradio would store anybody's uploads, serve its temporary folder and relay any URL. It has no public option
for what is patched here, so `requirements.txt` bounds its version.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from typing import Any, TypeVar
from unittest.mock import patch

import gradio as gr
from gradio import http_server, routes
from jinja2 import ChoiceLoader, DictLoader
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from playground.engine.connection import CONNECTION
from playground.errors import PlaygroundError
from playground.server.access import Access
from playground.server.bodies import limited_body, most_values, parse_json
from playground.server.connections import ConnectionMiddleware, MemoryBudget
from playground.server.limits import Limits, TooLargeError
from playground.server.routing import Json, as_refusal
from playground.ui.view import STATIC

MANY_VALUES = 200_000
_USED = re.compile(
    r"/(|config/?|login/?|logout|theme\.css|favicon\.ico|manifest\.json|robots\.txt|(assets|static|svelte)/.*)"
    r"|/gradio_api/(info/?|openapi\.json|startup-events|app_id/?|login_check/?|user/?|cancel|reset/?"
    r"|queue/(join|data|status)|heartbeat/[^/]+|call/(v2/)?generate(/[^/]*)?)"
)
_WORKING = re.compile(r"/gradio_api/(cancel|reset|queue|heartbeat|call)\b")  # its own login leaves some of them open
Result = TypeVar("Result")


def is_gradios(path: str) -> bool:
    return bool(_USED.fullmatch(path))


def gated(gradio: ASGIApp, access: Access, limits: Limits, budget: MemoryBudget) -> ASGIApp:
    """Wrap Gradio's ASGI app so that it serves only the routes that the page needs, under our checks and limits."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await (gradio if scope["type"] == "lifespan" else WebSocketClose())(scope, receive, send)
        if not is_gradios(scope["path"]):
            return await Json({"detail": "Not Found"}, 404)(scope, receive, send)
        request = Request(scope, receive)
        try:
            if scope["path"].startswith("/gradio_api/"):
                access.check_source(request)
            if _WORKING.match(scope["path"]):
                access.check_login(request)
            unread: list[Message] = [{"type": "http.request", "body": (body := await limited_body(request, limits))}]
            if most_values(body) > MANY_VALUES:  # Gradio parses on the event loop, and no call of it needs so many
                raise TooLargeError(f"Gradio's API takes {MANY_VALUES:,} values at most; use /v1/completions.")
            with suppress(ValueError):  # a login is a form, and Gradio refuses bad JSON itself
                await parse_json(body, limits)
        except ClientDisconnect:
            return
        except PlaygroundError as error:
            refusal = as_refusal(error)
            return await Json({"detail": refusal.message}, refusal.status)(scope, receive, send)

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        CONNECTION.set(None)  # a run of Gradio's queue outlives the request that joined it
        await gradio(scope, replay, _with_partitioned_cookies(send) if scope["path"].startswith("/login") else send)

    return ConnectionMiddleware(app, limits, budget)


def _with_partitioned_cookies(send: Send) -> Send:
    """Wrap `send` to mark cross-site cookies `Partitioned`, without which browsers drop them in a Space's frame."""

    async def marking(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [
                (name, value + b"; Partitioned" * (name == b"set-cookie" and b"samesite=none" in value.lower()))
                for name, value in message["headers"]
            ]
        await send(message)

    return marking


def slow_idle_polling(page: gr.Blocks) -> None:
    """Slow down the polling of Gradio's empty queue, which at a thousand times a second takes a tenth of a core."""
    page._queue.sleep_when_free, page._queue.progress_update_sleep_when_free = 0.1, 1.0


@cache
def stop_idle_drawing() -> None:
    """Inject `still.js`, which stops Gradio's idle animation timer, into its templates. `head=` would run too late."""
    pages, script = routes.templates.env, (STATIC / "shell/still.js").read_text(encoding="utf-8")
    assert pages.loader
    changed = {
        name: pages.loader.get_source(pages, name)[0].replace("</head>", f"<script>{script}</script></head>")
        for name in ("frontend/index.html", "frontend/share.html")
    }
    pages.loader = ChoiceLoader([DictLoader(changed), pages.loader])


def swap_layout(page: gr.Blocks, build: Callable[[], gr.Blocks]) -> None:
    """Replace a running Gradio page's controls, for its next visitors, with those of a newly built page.

    The controls' events all run in the browser. The API's endpoint keeps its index, and its old components stay listed,
    as Gradio describes it by them.
    """
    old: Any = page.config
    new: Any = quietly(build).get_config_file()
    kept = {block._id for each in page.fns.values() if each.fn for block in (*each.inputs, *each.outputs)}
    new["components"] += [each for each in old["components"] if each["id"] in kept]
    page.config = old | {key: new[key] for key in ("components", "layout", "dependencies", "page")}


def quietly(start: Callable[[], Result]) -> Result:
    """Call a function that builds and launches a page, with no hot reloading and no stray event loops.

    On a Space, Gradio would open a second port that swaps code in the running process, and our app cannot be
    swapped. Outside an event loop, it makes a new one for each of its locks, and those complain when collected.
    """

    async def in_loop() -> Result:
        return start()

    with patch.object(http_server, "get_space", return_value=None):
        if _is_in_event_loop():
            return start()
        with closing(asyncio.new_event_loop()) as loop:
            return loop.run_until_complete(in_loop())


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
