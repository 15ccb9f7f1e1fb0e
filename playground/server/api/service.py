"""What the compatible APIs share: model lookup, and starting and streaming generations that end on a disconnect."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import ExitStack, aclosing
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest

from playground.engine.run import Run
from playground.errors import PlaygroundError
from playground.language_model import LanguageModel
from playground.request import Request, Sample, Step
from playground.server.access import Access
from playground.server.api.token_texts import TokenText
from playground.server.bodies import off_the_loop
from playground.server.pool import ModelPool
from playground.server.routing import Refusal, guarded_router

_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.02, 0.2
_SMALL_BATCH = 8
_KEEP_ALIVE_SECONDS = 10  # proxies hang up on a silent stream


@dataclass
class Delta:
    """One sample's new text and tokens since the last poll, and its final result once it has ended."""

    index: int  # counted across the runs
    text: str = ""
    steps: list[Step] = field(default_factory=list)
    end: Sample | None = None
    aligned: list[TokenText] = field(default_factory=list)  # for log-probabilities


Deltas = AsyncGenerator[list[Delta], None]


class Service:
    def __init__(self, pool: ModelPool, access: Access) -> None:
        self.pool, self.access, self.limits = pool, access, pool.limits

    def router(
        self, title: str, refuse: Callable[[Refusal], tuple[int, Any]], keyed: bool = True, **options: Any
    ) -> APIRouter:
        checks = [self.access.check_source, self.access.check_password, *([self.access.check_key] if keyed else [])]
        # This only gives /docs its Authorize button.
        documented = (
            [Depends(HTTPBearer(auto_error=False))] if self.access.login or (keyed and self.access.api_key) else []
        )
        return guarded_router(checks, self.limits, refuse, tags=[title], dependencies=documented, **options)

    async def model(self, name: str | None = None) -> LanguageModel:
        """The served model with this name, or the default model. Waits until it is loaded."""
        name = name or self.pool.default
        self.pool.check_offered(name)
        return await run_in_threadpool(self.pool.get, name, large_download=True)

    async def encode(self, text: str, prefix: bool = True) -> list[int]:
        """A text's token ids under the default model. `prefix` adds the tokenizer's start tokens."""
        self.limits.check("prompt", len(text))
        return await run_in_threadpool((await self.model()).tokenizer.encode, text, prefix=prefix)

    def with_addons(self, request: Request, soft_prompt: str | None, hooks: Sequence[str]) -> Request:
        addons = self.pool.addons
        return replace(request, soft_prompt=addons.soft_prompt(soft_prompt or ""), hooks=addons.chosen_hooks(hooks))

    async def start(self, http: HttpRequest, model: LanguageModel, requests: Sequence[Request]) -> list[Run]:
        """Start a run for each request. If one is refused, the others are cancelled."""
        self.limits.check("batch", len(requests))
        with ExitStack() as started:
            runs = []
            on_a_thread = off_the_loop if len(requests) > _SMALL_BATCH else run_in_threadpool
            for request in requests:  # tokenizing a long prompt takes a while
                runs.append(started.enter_context(await on_a_thread(model.generate, request)))
                if await http.is_disconnected():
                    raise ClientDisconnect
            started.pop_all()
        return runs

    async def complete(self, http: HttpRequest, model: LanguageModel, *requests: Request) -> list[Run]:
        runs = await self.start(http, model, requests)
        async with aclosing(follow(http, runs)) as deltas:
            async for _ in deltas:
                pass
        return runs


async def follow(http: HttpRequest, runs: Sequence[Run]) -> Deltas:
    """Yield the generations' new text and tokens as they come, and an empty list as a keep-alive in between."""
    waiting = dict(zip(accumulate((run.settings.n for run in runs), initial=0), runs, strict=False))
    last_word = last_news = time.monotonic()  # a class that waits in line would keep the event loop busy with polls
    hang_up, last_gap = asyncio.create_task(_hang_up(http)), 0.0
    try:
        while waiting:
            slack = max((time.monotonic() - last_news) / 10, last_gap / 8 - _POLL_SECONDS)
            await asyncio.sleep(min(_SLOWEST_POLL_SECONDS, _POLL_SECONDS + slack))
            if hang_up.done():
                raise ClientDisconnect
            news = []
            # The first is always asked, as that is what sends a batch to another process.
            for first, run in [pair for at, pair in enumerate(waiting.items()) if not at or pair[1].has_news]:
                news += [Delta(first + step.sample, step.text, [step]) for step in run.take()]
                if run.exhausted:
                    try:
                        samples = waiting.pop(first).samples
                    except PlaygroundError:
                        yield news  # the text up to the failure
                        raise
                    news += [Delta(first + index, end=sample) for index, sample in enumerate(samples)]
            if news or time.monotonic() - last_word > _KEEP_ALIVE_SECONDS:
                yield news
                last_word = time.monotonic()
            if news:
                last_gap, last_news = last_word - last_news, last_word
    finally:
        hang_up.cancel()
        for run in runs:
            run.cancel()


async def _hang_up(http: HttpRequest) -> None:
    """Return when the client disconnects. This is cheaper than asking `is_disconnected` at each poll."""
    while (await http.receive())["type"] != "http.disconnect":
        pass


async def in_sequence(parts: Sequence[Deltas], runs: Sequence[Run]) -> Deltas:
    """Chain several streams of generated text. Closing the result cancels all of `runs`, even unread ones."""
    try:
        for part in parts:
            async with aclosing(part):
                async for news in part:
                    yield news
    finally:
        for run in runs:
            run.cancel()


def detail_refusal(refusal: Refusal) -> tuple[int, Any]:
    """The status and body of an error in FastAPI's form, `{"detail": ...}`."""
    return refusal.status, {"detail": refusal.problems or refusal.message}
