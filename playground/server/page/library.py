"""The HTTP routes by which the owner's browser synchronises its saved work with the on-disk library."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from playground.errors import PlaygroundError
from playground.server.access import Access
from playground.server.library.database import Library, LibraryError, Pull, Push
from playground.server.routing import Json, as_refusal
from playground.ui.view import ROUTE


def add_library_routes(app: FastAPI, library: Library, access: Access) -> None:
    """Add the routes by which the owner's browser reads and writes its saved work on disk.

    The limits on bodies do not hold here, as the owner's story is kept whatever its size.
    """

    def add(name: str, handle: Callable[[Request], Awaitable[Response]]) -> None:
        async def guarded(request: Request) -> Response:
            try:
                access.check_source(request)
                access.check_login(request)
                return await handle(request)
            except ClientDisconnect:
                return Response(status_code=499)
            except ValidationError as error:
                problem = error.errors()[0]
                return Json({"message": f"{'.'.join(map(str, problem['loc'])) or 'The body'}: {problem['msg']}."}, 422)
            except PlaygroundError as error:
                status = 507 if isinstance(error, LibraryError) else as_refusal(error).status
                return Json({"message": str(error)}, status)

        app.add_route(f"{ROUTE}/api/library/{name}", guarded, ["POST"], include_in_schema=False)

    def add_for_owner(name: str, work: Callable[[Request, bytes], Any]) -> None:
        async def handle(request: Request) -> Response:
            access.check_token(request)
            body = await request.body()
            return await run_in_threadpool(lambda: Json(work(request, body)))

        add(name, handle)

    async def enter(request: Request) -> Response:
        """Answer the server's owner with the token and folder of their saved work, and anybody else with null."""
        is_owner = access.has_token(request) or access.redeem_ticket(request)
        return Json({"token": access.token, "folder": str(library.folder)} if is_owner else None)

    def write_text(request: Request, text: bytes) -> None:
        seq = request.query_params.get("seq", "")
        if not (seq.isdecimal() and len(seq) < 16):
            raise PlaygroundError("seq must be the number of a commit.")
        library.write_text(request.query_params.get("item", ""), int(seq), text)

    add("enter", enter)
    add_for_owner("pull", lambda _, body: library.pull(Pull.model_validate_json(body)))
    add_for_owner("push", lambda _, body: library.push(Push.model_validate_json(body)))
    add_for_owner("text", write_text)
