"""Read a request's JSON within the limits, and write a long answer, without holding up the event loop."""

import codecs
import json
import json.decoder
import json.scanner
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import anyio
import numpy as np
from anyio.lowlevel import RunVar
from starlette.exceptions import HTTPException
from starlette.requests import Request

from playground.engine.client import hold
from playground.server.limits import Limits, TooLargeError

Result = TypeVar("Result")

_BYTES_PER_BYTE = 5  # the body, its text, the parsed strings and a copy of them
_BYTES_PER_VALUE = 128
_NO_MARKS = bytes(set(range(256)) - set(b"[]{}"))
_LONG_BODY, MANY_VALUES = 10**6, 200_000
_LONG_CHUNK = 2**14
_CHECKED_ITEMS = 256
_MOST_FIELDS = 1000
_IDS = re.compile(r"(?:[ \t\n\r]*[0-9]+,){8,20000}+")
_LONG_WORK: RunVar[anyio.CapacityLimiter] = RunVar("long_work")
_UPLOADS: RunVar[anyio.CapacityLimiter] = RunVar("uploads")


class JsonShape:
    """The depth and about the number of values of JSON that arrives in chunks."""

    def __init__(self) -> None:
        self.depth = self.values = self._level = 0
        self._in_string, self._backslash = False, b""

    def add(self, chunk: bytes) -> None:
        chunk = self._backslash + chunk
        if b"\\" in chunk:  # much quicker to rule out than to replace
            chunk = chunk.replace(b"\\\\", b"_").replace(b'\\"', b"_")
        self._backslash = b"\\" * chunk.endswith(b"\\")
        parts = chunk.split(b'"')
        outside = b"".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        marks = np.frombuffer(outside.translate(None, _NO_MARKS), np.uint8)
        levels = self._level + np.where(marks & 2, 1, -1).cumsum()  # bit 1 is set in [ and { only
        self.values += outside.count(b",") + outside.count(b":") + int(np.count_nonzero(marks & 2))
        if len(levels):
            self.depth, self._level = max(self.depth, int(levels.max())), int(levels[-1])


async def limited_body(request: Request, limits: Limits, shape: JsonShape | None = None) -> bytes:
    declared, chunks, size, shape = request.headers.get("content-length", ""), [], 0, shape or JsonShape()
    limits.check("body_mb", int(declared) / 1e6 if declared.isdecimal() else 0, TooLargeError)
    async for chunk in request.stream():
        size, values = size + len(chunk), shape.values
        limits.check("body_mb", size / 1e6, TooLargeError)
        # Uploads take turns, so that a turn of the loop handles one long chunk and not one of each.
        async with _one_at_a_time(_UPLOADS) if len(chunk) > _LONG_CHUNK else nullcontext():
            shape.add(chunk)
        hold(_BYTES_PER_BYTE * len(chunk) + _BYTES_PER_VALUE * (shape.values - values))
        chunks.append(chunk)
    limits.check("json_depth", shape.depth)
    return await anyio.to_thread.run_sync(b"".join, chunks) if size > _LONG_BODY else b"".join(chunks)


async def off_the_loop(work: Callable[..., Result], *arguments: Any) -> Result:
    """Long work in Python runs on one thread at a time, as each such thread takes the interpreter from the engine."""
    return await anyio.to_thread.run_sync(work, *arguments, limiter=_one_at_a_time(_LONG_WORK))


def _one_at_a_time(of_this_loop: RunVar[anyio.CapacityLimiter]) -> anyio.CapacityLimiter:
    if (limiter := of_this_loop.get(None)) is None:
        of_this_loop.set(limiter := anyio.CapacityLimiter(1))
    return limiter


def _decoded(body: bytes) -> str:
    """As `json.loads` does it, but in pieces. CPython grows the text in place."""
    text, pieces = "", (body[at : at + _LONG_BODY] for at in range(0, len(body), _LONG_BODY))
    for piece in codecs.iterdecode(pieces, json.detect_encoding(body), "surrogatepass"):
        text += piece
    return text


def _parse_array(place: tuple[str, int], scan_once: Any) -> tuple[list[Any], int]:
    """Leading token ids are read in C, some thousands at a time."""
    (text, at), values = place, []
    while run := _IDS.match(text, at):
        values += json.loads(f"[{run[0][:-1]}]")
        at = run.end()
    rest, end = json.decoder.JSONArray((text, at), scan_once)  # type: ignore[attr-defined]
    if values and not rest:
        raise json.JSONDecodeError("Expecting value", text, at)
    values += rest
    return values, end


class _InterruptibleDecoder(json.JSONDecoder):
    """The scanner in C would keep the interpreter until it had finished."""

    def __init__(self) -> None:
        super().__init__()
        self.parse_array = _parse_array
        self.scan_once = json.scanner.py_make_scanner(self)  # type: ignore[attr-defined]


class JsonRequest(Request):
    """Labelled as JSON: the old servers' clients and curl send it under other content types."""

    _shape: JsonShape

    @classmethod
    async def read(cls, request: Request, limits: Limits) -> "JsonRequest":
        headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-type"]
        lenient = cls({**request.scope, "headers": [*headers, (b"content-type", b"application/json")]}, request.receive)
        lenient._shape = JsonShape()
        lenient._body = await limited_body(request, limits, lenient._shape)
        return lenient

    async def json(self) -> Any:
        content = await self._parsed()
        if isinstance(content, dict) and len(content) > _MOST_FIELDS:  # FastAPI passes on no other kind of error
            raise HTTPException(413, f"The body has {len(content):,} fields, and may have {_MOST_FIELDS:,}.")
        return content

    async def _parsed(self) -> Any:
        if self._shape.values > MANY_VALUES:
            return await off_the_loop(lambda: _InterruptibleDecoder().decode(_decoded(self._body)))
        if len(self._body) > _LONG_BODY:
            return await anyio.to_thread.run_sync(json.loads, self._body)
        return await super().json()


def check_start_only(value: Any, validate: Callable[[Any], Any]) -> Any:
    """A validator for token ids, or lists of them. pydantic would hold up the loop, and the tokenizer checks each."""

    def start(value: Any) -> Any:
        return [start(item) for item in value[:_CHECKED_ITEMS]] if isinstance(value, list) else value

    validate(start(value))
    return value


def long_json(content: Any) -> bytes:
    """As `routing.to_json` writes it, but in Python, which lets other threads run meanwhile."""
    written = bytearray()
    for piece in json.JSONEncoder(ensure_ascii=False, allow_nan=False).iterencode(content):
        written += piece.encode(errors="backslashreplace")
    return bytes(written)
