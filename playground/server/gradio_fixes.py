"""Patches of Gradio's internals for which it has no public option. `requirements.txt` bounds its version for these."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from functools import cache
from typing import TypeVar
from unittest.mock import patch

import gradio as gr
from gradio import http_server, routes
from jinja2 import ChoiceLoader, DictLoader

from playground.ui.view import STATIC

Result = TypeVar("Result")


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
