"""HTTP APIs compatible with OpenAI, KoboldAI, llama.cpp and others. Each converts its request to a `Request`."""

from contextlib import suppress
from typing import Any

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from playground.server.access import Access, UnauthorisedError
from playground.server.api import causes, detect, forks, jserv, kobold, llama, olmax, openai, split_lm, why
from playground.server.api.service import Service
from playground.server.connections import MemoryBudget
from playground.server.pool import ModelPool
from playground.server.routing import Json, add_routes

# The server hands these paths to us, and all others to Gradio.
PREFIXES = (
    *("/v1/", "/api/v1/", "/api/latest/", "/api/extra/", "/request", "/engines/", "/split_lm"),
    *("/llama/", "/tokenize", "/detokenize", "/props"),
    *("/encode", "/decode", "/check_tokens", "/token_completion", "/completion", "/health", "/docs", "/openapi.json"),
)


def add_api_routes(app: FastAPI, pool: ModelPool, access: Access, budget: MemoryBudget) -> None:
    service = Service(pool, access)
    for dialect in (openai, kobold, llama, jserv, olmax, split_lm, why, detect, causes, forks):
        for router in dialect.routers(service):
            add_routes(app, router)

    @app.get("/health", tags=["Server"], responses={503: {"description": "No model is ready yet"}})
    async def health(request: Request) -> Response:
        """Whether a model is ready, and how many runs are in progress. It needs no key."""
        loaded = pool.loaded()
        content: dict[str, Any] = {"status": "ok" if loaded else "loading", "ready": bool(loaded)}
        with suppress(UnauthorisedError):  # a monitor without the password learns no more
            access.check_password(request)
            content["models"] = {name: "ready" if name in loaded else "not loaded" for name in pool.offered}
            content["runs"] = max((model.runs_in_progress for model in loaded.values()), default=0)
            content["memory"] = {"held": budget.held, "budget": budget.size}
        return Json(content, 200 if loaded else 503)
