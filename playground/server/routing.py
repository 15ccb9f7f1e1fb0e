"""FastAPI helpers: a router that checks access and limits, with errors in each API's form; JSON and SSE responses."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.sse import EventSourceResponse, format_sse_event
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from playground.engine.connection import hold
from playground.engine.job_handle import REQUEST_GROUP
from playground.errors import PlaygroundError
from playground.sampling.settings import KNOBS
from playground.server.access import ForbiddenError, UnauthorisedError
from playground.server.bodies import as_json_request, long_json, off_the_loop
from playground.server.limits import BusyError, Limits, ShutdownError, TooLargeError
from playground.server.pool import NotOfferedError

MOST_LINES_ON_THE_LOOP = 5000
KEEP_ALIVE = format_sse_event(comment="working")
_OBJECT_BYTES = 600  # of a line, with its JSON
_STATUSES = {
    UnauthorisedError: 401,
    ForbiddenError: 403,
    NotOfferedError: 404,
    TooLargeError: 413,
    BusyError: 429,
    ShutdownError: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}}


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str
    problems: list[dict[str, Any]] = field(default_factory=list)  # pydantic's, if the request had the wrong shape
    cause: type[Exception] = Exception

    @property
    def field_name(self) -> str | None:
        place: Any = self.problems[0]["loc"] if self.problems else ()
        return str(place[1]) if len(place) > 1 else None


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(content).encode()


def to_json(content: Any) -> str:
    # Half a surrogate pair has no UTF-8 form; its escape is valid JSON.
    return json.dumps(content, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace").decode()


async def json_answer(build: Callable[[], Any], lines: int, notices: Iterable[str] = ()) -> Response:
    """A JSON response from `build()`. With many `lines` of logprobs, it is built off the event loop."""
    if lines <= MOST_LINES_ON_THE_LOOP:
        return with_notices(build(), notices)
    hold(lines * _OBJECT_BYTES)
    body = await off_the_loop(lambda: long_json(build()))
    return Response(body, headers=notice_header(notices), media_type=Json.media_type)


def with_notices(content: Any, notices: Iterable[str]) -> Response:
    """A JSON response with the notices in a header, for APIs whose bodies have no field for them."""
    return Json(content, headers=notice_header(notices))


def notice_header(notices: Iterable[str]) -> dict[str, str]:
    text = " ".join(dict.fromkeys(notices)).encode("unicode_escape").decode()[:2000]
    return {"X-Playground-Notice": text} if text else {}


def event(content: Any, name: str | None = None) -> bytes:
    """One server-sent event. FastAPI ends its lines with bare line feeds, which KoboldAI Lite needs."""
    return format_sse_event(data_str=to_json(content), event=name)


def event_stream(
    events: AsyncGenerator[bytes, None], failure: Callable[[str], bytes], headers: Mapping[str, str] | None = None
) -> Response:
    """A response of server-sent events. If a `PlaygroundError` ends them, `failure` makes its message the last one."""

    async def guarded() -> AsyncIterator[bytes]:
        try:
            async with aclosing(events):
                async for chunk in events:
                    yield chunk
        except PlaygroundError as error:
            yield failure(str(error))
        except ClientDisconnect:
            return

    # A route that yields would have sent its 200 before it could refuse the request.
    return EventSourceResponse(
        guarded(), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no", **(headers or {})}
    )


def guarded_router(
    checks: Iterable[Callable[[Request], None]],
    limits: Limits,
    refuse: Callable[[Refusal], tuple[int, Any]],
    **options: Any,
) -> APIRouter:
    """An APIRouter that runs `checks` before reading a body. `refuse` turns an error into a status and a body."""

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                REQUEST_GROUP.set(object())
                try:
                    for check in checks:
                        check(request)
                    return await handle(await as_json_request(request, limits))
                except ClientDisconnect:
                    return Response(status_code=499)
                except (PlaygroundError, RequestValidationError, HTTPException) as error:
                    status, body = refuse(as_refusal(error))
                    return Json(body, status, _HEADERS.get(status))

            return guarded

    return APIRouter(route_class=GuardedRoute, default_response_class=Json, **options)


def add_routes(app: FastAPI, router: APIRouter) -> None:
    """Add a router's routes to an app as they are.

    `include_router` would build them again at the first request, while the model loads. FastAPI then silences pydantic
    with `catch_warnings`, which is not thread-safe, so the loading thread can let a false warning through.
    """
    app.routes.extend(router.routes)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, RequestValidationError):
        problems = [
            {key: problem[key] for key in ("type", "loc", "msg")} | {"input": _echoed(problem)}
            for problem in error.errors()[:20]
        ]
        if problems[0]["type"] == "json_invalid":
            return Refusal(422, "The body is not valid JSON.", [problems[0] | {"loc": ("body",)}])
        place = problems[0]["loc"][1:2] or ("The body",)
        return Refusal(422, f"{place[0]}: {problems[0]['msg']}.", problems)
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, "The body is not valid JSON." if error.status_code == 400 else error.detail)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    return Refusal(status, str(error), cause=type(error))


def _echoed(problem: dict[str, Any]) -> Any:
    """The offending input to quote in a validation error; None if it is long or may hold a secret."""
    value, secrets = problem.get("input"), ["key", *(name for name, knob in KNOBS.items() if knob.secret)]
    try:
        is_short = not isinstance(value, str | list | dict) or len(value) < 1000
        if not is_short or len(text := to_json(value)) >= 1000:
            return None
        return None if any(name in problem["loc"] or f'"{name}' in text for name in secrets) else value
    except (TypeError, ValueError):
        return None
