"""The KoboldAI and KoboldCpp routes that KoboldAI Lite and SillyTavern use."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.engine.run import Run
from playground.errors import PlaygroundError
from playground.language_model import LanguageModel
from playground.request import Request, Sample
from playground.server.access import ForbiddenError
from playground.server.api.kobold_history import History, Logprobs, token_entry
from playground.server.api.kobold_request import DEFAULT_LENGTH, FORMATTING, KoboldRequest
from playground.server.api.service import Service, follow
from playground.server.api.token_texts import TokenAligner, TokenText
from playground.server.api.truncation import Truncation
from playground.server.routing import Refusal, event, event_stream, json_answer, notice_header

_NOT_IN_A_STREAM = "cannot be used in a stream; leave it out, or use /api/v1/generate."
_ERROR_TYPES = {401: "unauthorized", 403: "forbidden", 429: "service_unavailable"}


class Genkey(BaseModel):
    genkey: str = ""


class SoftPromptName(BaseModel):
    value: str = ""


class TokenCount(BaseModel):
    prompt: str
    special: bool = True


class _Generation:
    def __init__(
        self,
        http: HttpRequest,
        body: KoboldRequest,
        model: LanguageModel,
        cut: Truncation,
        run: Run,
        history: History,
        notices: list[str],
    ) -> None:
        self.body, self.model, self.cut, self.run, self._history = body, model, cut, run, history
        self.logprobs = [Logprobs(model.tokenizer, body.alternatives) for _ in range(run.settings.n)]
        self.first_notices = notices
        self._kept = history.keep(http, body.genkey, run, self.logprobs[0])

    async def aligned(self, http: HttpRequest) -> AsyncGenerator[list[TokenText], None]:
        """Yield batches of the first sample's new tokens with their text, recording all samples' logprobs."""
        aligners, began, first_token = [TokenAligner() for _ in self.logprobs], time.monotonic(), 0.0
        async with aclosing(follow(http, [self.run])) as deltas:
            async for news in deltas:
                first_token, told = first_token or (time.monotonic() if news else 0), len(self.logprobs[0].aligned)
                for delta in news:
                    text = delta.text + (self.body.ending(delta.end) if delta.end else "")
                    self.logprobs[delta.index].aligned += (
                        TokenText(step, self.body.shown(own, self.model))
                        for step, own in aligners[delta.index].push(delta.steps, text, bool(delta.end))
                    )
                self.logprobs[0].touched = time.monotonic()
                yield self.logprobs[0].aligned[told:]
        self._history.count(self._kept, self.run, began, first_token)

    def events(self, aligned: list[TokenText]) -> bytes:
        """Encode tokens as server-sent events: one for all, or with logprobs one each, as mikupad reads them."""
        if not (self.body.logprobs and aligned):
            return _event("".join(token.text for token in aligned))
        return b"".join(_event(**token_entry(token, self.body.alternatives, self.model.tokenizer)) for token in aligned)

    def results(self) -> list[dict[str, Any]]:
        return [
            {
                "text": self.body.formatted(self.body.shown(sample.text + self.body.ending(sample), self.model)),
                "finish_reason": _finish_reason(sample),
                **({"logprobs": logprobs.table()} if self.body.logprobs else {}),
            }
            for sample, logprobs in zip(self.run.samples, self.logprobs, strict=True)
        ]

    def notices(self) -> list[str]:
        has_filled_it = any(sample.finish_reason == "length" for sample in self.run.samples)
        return [*self.first_notices, *self.cut.notices(has_filled_it), *self.run.notices]


def _finish_reason(sample: Sample) -> str:
    """A sample's finish reason in KoboldCpp's terms: "stop" for the end-of-text token alone, else "length"."""
    return "stop" if sample.finish_reason == "stop" and not sample.stop_string else "length"


def _refuse(refusal: Refusal) -> tuple[int, Any]:
    if refusal.problems:
        return 422, {"detail": {refusal.field_name or "body": [refusal.problems[0]["msg"]]}}
    return refusal.status, {"detail": {"msg": refusal.message, "type": _ERROR_TYPES.get(refusal.status, "bad_input")}}


def _event(token: str, finish_reason: str = "null", **more: Any) -> bytes:
    return event({"token": token, "finish_reason": finish_reason, **more}, "message")


def routers(service: Service) -> list[APIRouter]:
    # Clients must be able to connect, and learn that a key is needed, before they have one.
    facts, work = service.router("KoboldAI", _refuse, keyed=False), service.router("KoboldAI", _refuse)
    _add_facts(facts, service)
    usual = SoftPromptName()  # for requests that name none
    history = History()

    async def start(body: KoboldRequest, http: HttpRequest, is_stream: bool = False) -> _Generation:
        service.limits.check("prompt", len(body.memory) + len(body.prompt))
        model = await service.model()
        base = Request(candidates=body.alternatives if body.logprobs or body.genkey else 0)
        base = service.with_addons(base, usual.value if body.soft_prompt is None else body.soft_prompt, body.hooks)
        soft_tokens = len(base.soft_prompt.rows) if base.soft_prompt else 0
        cut, settings, notices = await run_in_threadpool(body.translated, model, soft_tokens)
        if is_stream and settings.n > 1:
            raise PlaygroundError(f"n {_NOT_IN_A_STREAM}")
        (run,) = await service.start(http, model, [replace(base, prompt=cut.prompt, settings=settings)])
        return _Generation(http, body, model, cut, run, history, notices)

    @work.post("/api/v1/generate")
    @work.post("/api/latest/generate", include_in_schema=False)
    async def generate(body: KoboldRequest, http: HttpRequest) -> Response:
        """Continue a prompt."""
        generation = await start(body, http)
        async with aclosing(generation.aligned(http)) as batches:
            async for _ in batches:
                pass
        lines = sum(table.lines for table in generation.logprobs) if body.logprobs else 0
        return await json_answer(lambda: {"results": generation.results()}, lines, generation.notices())

    @work.post("/api/extra/generate/stream")
    async def stream(body: KoboldRequest, http: HttpRequest) -> Response:
        """Continue a prompt, as a stream of server-sent events."""
        for name in FORMATTING:
            if getattr(body, name):
                raise PlaygroundError(f"{name} {_NOT_IN_A_STREAM}")
        generation = await start(body, http, is_stream=True)

        async def events() -> AsyncIterator[bytes]:
            try:
                async with aclosing(generation.aligned(http)) as batches:
                    async for aligned in batches:
                        yield generation.events(aligned)
                notices = generation.notices()
                yield _event("", _finish_reason(generation.run.samples[0]), **({"notices": notices} if notices else {}))
            except PlaygroundError as error:
                yield _event("", "error", error=str(error))
            except ClientDisconnect:
                return

        return event_stream(events(), notice_header([*generation.first_notices, *generation.cut.notices()]))

    @work.post("/api/extra/generate/check")
    async def check(http: HttpRequest, body: Genkey | None = None) -> Any:
        """The text generated so far by the caller's request with this `genkey`."""
        return await check_by_query(http, body.genkey if body else "")

    @work.get("/api/extra/generate/check")
    async def check_by_query(http: HttpRequest, genkey: str = "") -> Any:
        kept = history.find(http, genkey)
        # Lite polls before its new run has arrived, and must not be shown an old one's text.
        aligned = kept.logprobs.aligned if kept and kept.figures is None and kept.run() else []
        return {"results": [{"text": "".join(token.text for token in aligned)}]}

    @work.post("/api/extra/last_logprobs")
    async def last_logprobs(http: HttpRequest, body: Genkey | None = None) -> Any:
        """The log-probabilities of the caller's request with this `genkey`. They are kept for five minutes."""
        return await last_logprobs_by_query(http, body.genkey if body else "")

    @work.get("/api/extra/last_logprobs")
    async def last_logprobs_by_query(http: HttpRequest, genkey: str = "") -> Any:
        kept = history.find(http, genkey)
        found = kept.logprobs if kept else None
        return await json_answer(lambda: {"logprobs": found and found.table()}, found.lines if found else 0)

    @work.get("/api/extra/perf")
    async def performance(http: HttpRequest) -> Any:
        runs = max((model.runs_in_progress for model in service.pool.loaded().values()), default=0)
        return history.figures(http, runs)

    @work.post("/api/extra/abort")
    async def abort(http: HttpRequest, body: Genkey | None = None) -> Any:
        """Stop the caller's request with this `genkey`. Without one nothing is stopped: disconnect instead."""
        kept = history.find(http, body.genkey if body else "")
        if run := kept and kept.open_run:
            run.cancel()
        return dict.fromkeys(("success", "done"), "true" if run else "false")

    @work.post("/api/extra/tokencount")
    async def count_tokens(body: TokenCount) -> Any:
        service.limits.check("prompt", len(body.prompt))
        ids = await run_in_threadpool((await service.model()).tokenizer.encode, body.prompt, prefix=body.special)
        return {"value": len(ids), "ids": ids}

    @facts.get("/api/v1/config/soft_prompt")
    async def usual_soft_prompt() -> Any:
        return usual

    @work.put("/api/v1/config/soft_prompt")
    async def set_usual_soft_prompt(body: SoftPromptName) -> Any:
        """Set the default soft prompt for all KoboldAI clients. A public server refuses this."""
        if not service.pool.private:
            raise ForbiddenError(
                "Others use this server too; name the soft prompt in each request's soft_prompt field."
            )
        service.pool.addons.soft_prompt(body.value)
        usual.value = body.value
        return {}

    return [facts, work]


def _add_facts(router: APIRouter, service: Service) -> None:
    def fact(path: str, value: Any) -> None:
        async def tell() -> Any:
            return await value() if callable(value) else value

        router.get(path, name=path)(tell)
        if "/v1/" in path:
            router.get(path.replace("/v1/", "/latest/"), include_in_schema=False)(tell)

    known: dict[str, int] = {}

    async def context() -> Any:
        """The model's context length, cached: this route needs no key, so it must not reload the model."""
        if model := service.pool.loaded().get(service.pool.default) or (None if known else await service.model()):
            known["value"] = model.context
        return known

    fact("/api/v1/model", {"result": service.pool.default})
    fact("/api/v1/info/version", {"result": "1.2.5"})
    fact("/api/v1/config/max_length", {"value": DEFAULT_LENGTH})
    fact("/api/v1/config/max_context_length", context)
    fact("/api/extra/true_max_context_length", context)
    fact(
        "/api/v1/config/soft_prompts_list",
        {"values": [{"value": name} for name in service.pool.addons.soft_prompts]},
    )
    fact("/api/extra/preloadstory", {})
    # Lite offers features by this version, and we have all of those up to 1.76.
    features = {"protected": service.access.api_key is not None, "txt2img": False, "vision": False, "transcribe": False}
    fact("/api/extra/version", {"result": "KoboldCpp", "version": "1.76", **features})
