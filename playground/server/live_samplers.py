"""Keep a running server's sampling parameters, page and OpenAPI document in step with its custom samplers."""

import threading
from collections.abc import Callable

import anyio
from fastapi import FastAPI

from playground.sampling.custom.files import SAMPLER_FILES
from playground.ui.panel import knob_layout


class LiveSamplers:
    """Reloads users' custom samplers on a running server before each request, and rebuilds the page if they changed."""

    def __init__(self, routes: FastAPI, rebuild_page: Callable[[], None]) -> None:
        self._routes, self._rebuild_page = routes, rebuild_page
        self._layout, self._lock = knob_layout(), threading.Lock()

    async def catch_up(self) -> None:
        if SAMPLER_FILES.is_stale or self._layout != knob_layout():
            await anyio.to_thread.run_sync(self._update)

    def _update(self) -> None:
        SAMPLER_FILES.refresh()
        with self._lock:
            if self._layout != (layout := knob_layout()):
                self._rebuild_page()
                self._routes.openapi_schema, self._layout = None, layout
