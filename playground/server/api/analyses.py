"""Turn an interpretability job into an HTTP response: JSON, or server-sent events of progress and the result."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from playground.engine.engine_client import Program, Progress
from playground.language_model import LanguageModel
from playground.server.routing import Json, event, event_stream

_POLL_SECONDS = 0.5  # how soon a client's leaving is noticed


class AnalysisRequest(BaseModel):
    """The fields that every analysis takes."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    stream: bool = Field(default=False, description='Send "progress" events, and then a "result" or an "error"')


async def analysis_answer(
    http: Request, model: LanguageModel, program: Program, to_json: Callable[[list[Any]], Any], stream: bool
) -> Response:
    """Run an analysis job, and return its HTTP response: JSON or, with `stream`, server-sent events.

    The job stops if the client disconnects. `to_json` gets all of its results except the progress reports.
    """
    updates, results = model.updates(program, _POLL_SECONDS), list[Any]()
    first = await run_in_threadpool(next, updates)  # a full queue or budget is refused before a stream begins

    async def progress() -> AsyncGenerator[Progress | None, None]:
        news: list[Any] | None = first
        try:
            while news is not None:
                results.extend(item for item in news if not isinstance(item, Progress))
                yield next((item for item in reversed(news) if isinstance(item, Progress)), None)
                news = await run_in_threadpool(next, updates, None)
        finally:
            updates.close()

    async def events() -> AsyncGenerator[bytes, None]:
        async with aclosing(progress()) as steps:
            async for step in steps:
                yield event({"done": step.done, "total": step.total}, "progress") if step else b": waiting\n\n"
        yield event(to_json(results), "result")

    if stream:
        return event_stream(events(), lambda message: event({"detail": message}, "error"))
    async with aclosing(progress()) as steps:
        async for _ in steps:
            if await http.is_disconnected():
                raise ClientDisconnect
    return Json(to_json(results))
