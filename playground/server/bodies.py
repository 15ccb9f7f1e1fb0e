"""Request bodies, read within the limits and the memory budget, and JSON work that is too long for the event loop."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import RunVar
from fastapi.exceptions import RequestValidationError
from pydantic_core import from_json
from starlette.requests import Request

from playground.engine.connection import hold
from playground.server.limits import Limits, TooLargeError

Result = TypeVar("Result")

_BYTES_PER_BYTE = 5  # the body, its text, the parsed strings and a copy of them
_BYTES_PER_VALUE = 128
_LONG_BODY = 10**6
_CHECKED_ITEMS = 256
_MOST_FIELDS = 1000
_LONG_WORK: RunVar[anyio.CapacityLimiter] = RunVar("long_work")


def most_values(content: bytes) -> int:
    """An upper bound on the number of keys and values inside some JSON, without parsing it."""
    return len(content) - len(content.translate(None, b",:[{"))


async def limited_body(request: Request, limits: Limits) -> bytes:
    """The request's body. The memory that parsing it will take is reserved as it arrives."""
    declared, body = request.headers.get("content-length", ""), bytearray()
    limits.check("body_mb", int(declared) / 1e6 if declared.isdecimal() else 0, TooLargeError)
    async for chunk in request.stream():
        limits.check("body_mb", (len(body) + len(chunk)) / 1e6, TooLargeError)
        hold(_BYTES_PER_BYTE * len(chunk) + _BYTES_PER_VALUE * most_values(chunk))
        body += chunk
    return bytes(body)


async def parse_json(body: bytes, limits: Limits) -> Any:
    """The parsed body. Raises ValueError if it is no JSON, and refuses one that nests too deep."""
    return await off_the_loop(_parse, body, limits) if len(body) > _LONG_BODY else _parse(body, limits)


def _loads(body: bytes) -> Any:
    try:
        return from_json(body)  # parsing holds the GIL, and this takes half as long over token ids
    except ValueError:
        return json.loads(body)  # which also takes UTF-16, a byte order mark and lone surrogates


def _parse(body: bytes, limits: Limits) -> Any:
    try:
        content = _loads(body)
    except RecursionError:
        limits.check("json_depth", limits.json_depth + 1)
    if body.count(b"[") + body.count(b"{") > limits.json_depth:  # which spares most bodies the walk
        level, depth = [content], 0
        while level := [value for value in level if isinstance(value, list | dict)]:
            limits.check("json_depth", depth := depth + 1)
            level = [inner for value in level for inner in (value.values() if isinstance(value, dict) else value)]
    return content


async def off_the_loop(work: Callable[..., Result], *arguments: Any) -> Result:
    """Run CPU-bound work on a thread, one job at a time, as each such thread competes with the engine for the GIL."""
    if (limiter := _LONG_WORK.get(None)) is None:
        _LONG_WORK.set(limiter := anyio.CapacityLimiter(1))
    return await anyio.to_thread.run_sync(work, *arguments, limiter=limiter)


async def as_json_request(request: Request, limits: Limits) -> Request:
    """The request with its body parsed as JSON whatever its Content-Type, which curl and old clients get wrong."""
    headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-type"]
    labelled = Request(
        {**request.scope, "headers": [*headers, (b"content-type", b"application/json")]}, request.receive
    )
    labelled._body = await limited_body(request, limits)
    if not labelled._body:
        return labelled
    try:
        content = labelled._json = await parse_json(labelled._body, limits)
    except ValueError:
        problem = {"type": "json_invalid", "loc": ("body",), "msg": "JSON decode error", "input": {}}
        raise RequestValidationError([problem]) from None
    if isinstance(content, dict) and len(content) > _MOST_FIELDS:
        raise TooLargeError(f"The body has {len(content):,} fields, and may have {_MOST_FIELDS:,}.")
    return labelled


def check_start_only(value: Any, validate: Callable[[Any], Any]) -> Any:
    """A pydantic wrap validator that checks only a list's first items, as all would block the event loop."""

    def start(value: Any) -> Any:
        return [start(item) for item in value[:_CHECKED_ITEMS]] if isinstance(value, list) else value

    validate(start(value))
    return value


def long_json(content: Any) -> bytes:
    """Encode large JSON with the pure-Python encoder, which unlike the C one lets other threads have the GIL."""
    written = bytearray()
    for piece in json.JSONEncoder(ensure_ascii=False, allow_nan=False).iterencode(content):
        written += piece.encode(errors="backslashreplace")
    return bytes(written)
