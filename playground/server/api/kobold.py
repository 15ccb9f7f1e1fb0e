"""The KoboldAI and KoboldCpp routes that KoboldAI Lite and SillyTavern use."""

import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.engine.run import Run
from playground.errors import ItemDict, ItemList, PlaygroundError
from playground.language_model import LanguageModel
from playground.request import Request, Sample
from playground.sampling.notices import without_idle_knobs
from playground.sampling.settings import Settings
from playground.server.access import ForbiddenError
from playground.server.api.constraints import unknown_field_notices
from playground.server.api.knob_fields import (
    FILL_CONTEXT,
    KNOB_FIELDS,
    as_in_koboldcpp,
    knobs_of,
    sent_fields,
    with_defaults,
    with_usable_penalty,
)
from playground.server.api.kobold_history import History, Logprobs, token_entry
from playground.server.api.service import Service, follow
from playground.server.api.token_texts import TokenAligner, TokenText
from playground.server.api.truncation import Truncation, prompt_budget, truncate, usable_context
from playground.server.routing import Refusal, event, event_stream, json_answer, notice_header
from playground.story.rewriting import first_line, whole_sentences
from playground.tokenizer import Tokenizer

DEFAULT_LENGTH = 180
FORMATTING = ("frmttriminc", "frmtrmblln", "frmtrmspch", "singleline")
_RENAMED = {"max_length": "max_new_tokens"}
_USUAL_ALTERNATIVES = 5  # per token, for `logprobs: true`
_NOT_IN_A_STREAM = "cannot be used in a stream; leave it out, or use /api/v1/generate."
_ERROR_TYPES = {401: "unauthorized", 403: "forbidden", 429: "service_unavailable"}


class KoboldRequest(BaseModel):
    """KoboldAI's generate request. It also takes KoboldCpp's samplers and our knobs; unknown fields get a notice."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"prompt": "Once upon a time,", "max_length": 30}]}
    )

    prompt: str
    memory: str = ""
    genkey: str = ""
    soft_prompt: str | None = None
    hooks: ItemList[str] = []
    max_length: int = Field(default=DEFAULT_LENGTH, ge=1)
    max_context_length: int | None = Field(default=None, ge=1)
    n: int = Field(default=1, ge=1)
    temperature: float = Field(default=0.7, ge=0)
    top_k: int = Field(default=100, ge=-1)
    top_p: float = Field(default=0.92, ge=0, le=1)
    rep_pen: float | None = Field(default=None, gt=0)
    rep_pen_range: int = Field(default=320, ge=-1)
    rep_pen_slope: float = Field(default=1, ge=0)
    sampler_order: ItemList[int] = [6, 0, 1, 3, 4, 2, 5]
    sampler_seed: int | None = None
    stop_sequence: ItemList[str | None] | None = None
    trim_stop: bool = False
    render_special: bool = False
    logit_bias: ItemDict[str, StrictBool | float] | None = None
    logprobs: bool | Annotated[int, Field(ge=0, le=100)] | None = Field(
        default=False, description="Or how many per token"
    )
    mirostat: int = 0
    dry_penalty_last_n: int = Field(default=320, ge=-1)
    xtc_threshold: float = Field(default=0.2, ge=0, le=1)
    frmttriminc: bool = False
    frmtrmblln: bool = False
    frmtrmspch: bool = False
    frmtadsnsp: bool = False
    singleline: bool = False

    @property
    def alternatives(self) -> int:
        return _USUAL_ALTERNATIVES if isinstance(self.logprobs, bool | None) else self.logprobs

    def translated(self, model: LanguageModel, context: int) -> tuple[Truncation, Settings, list[str]]:
        """The request's prompt truncated to `context` tokens, its sampling parameters, and warnings of any changes."""
        notices, chosen = unknown_field_notices(self.model_extra, KNOB_FIELDS), knobs_of(sent_fields(self), _RENAMED)
        knobs = knobs_of(as_in_koboldcpp(with_defaults(self, _RENAMED)), _RENAMED)
        if chosen.get("mirostat_tau") and not knobs["mirostat_tau"]:
            notices.append("mirostat_tau has no effect while mirostat is 0.")
        if isinstance(biases := knobs.get("logit_bias"), dict):
            knobs["logit_bias"] = {token: max(-100, min(100, bias)) for token, bias in biases.items()}
        settings = Settings.of(
            knobs | ({"max_new_tokens": model.context} if knobs["max_new_tokens"] == FILL_CONTEXT else {})
        )
        cut = self._truncate(model.tokenizer, context, settings.max_new_tokens)
        dry_first = sorted(settings.sampler_order, key=lambda stage: stage != "dry_multiplier")
        settings = without_idle_knobs(settings.but(sampler_order=dry_first, max_new_tokens=cut.length), keep=chosen)
        settings, about_penalty = with_usable_penalty(settings, chosen, model)
        return cut, settings, notices + about_penalty

    def _truncate(self, tokenizer: Tokenizer, context: int, length: int) -> Truncation:
        """Truncate the prompt from the left to fit the context, keeping `memory` in front of it."""
        needs_space = self.frmtadsnsp and self.memory[-1:].strip() and self.prompt[:1].strip()
        text = " " + self.prompt if needs_space else self.prompt
        if len(whole := tokenizer.encode(self.memory + text)) <= prompt_budget(context, length):
            return truncate((), (), whole, context, length)
        memory = tokenizer.encode(self.memory, prefix=False)
        return truncate(tokenizer.prefix_ids, memory, tokenizer.encode_inside(text), context, length)

    def shown(self, text: str, tokenizer: Tokenizer) -> str:
        for token in () if self.render_special else tokenizer.eos_ids:
            text = text.replace(tokenizer.label(token), "")
        return text

    def ending(self, sample: Sample) -> str:
        return "" if self.trim_stop else sample.stop_string or ""

    def formatted(self, text: str) -> str:
        text = whole_sentences(text) if self.frmttriminc else text
        text = text.replace("\n\n", "\n") if self.frmtrmblln else text
        text = re.sub(r"[#/@%<>{}+=~|^]", "", text) if self.frmtrmspch else text
        return first_line(text) if self.singleline else text


class Genkey(BaseModel):
    genkey: str = ""


class SoftPromptName(BaseModel):
    value: str = ""


class TokenCount(BaseModel):
    prompt: str
    special: bool = True


class _Generation:
    def __init__(
        self, http: HttpRequest, body: KoboldRequest, cut: Truncation, run: Run, history: History, notices: list[str]
    ) -> None:
        self.body, self.cut, self.run, self._history = body, cut, run, history
        self.logprobs = [Logprobs(run.tokenizer, body.alternatives) for _ in range(run.settings.n)]
        self.first_notices = notices
        self._kept = history.keep(http, body.genkey, run, self.logprobs[0])

    async def aligned(self, http: HttpRequest) -> AsyncGenerator[list[TokenText], None]:
        """Yield batches of the first sample's new tokens, each with its text, and record all samples' logprobs."""
        aligners, began, first_token = [TokenAligner() for _ in self.logprobs], time.monotonic(), 0.0
        async with aclosing(follow(http, [self.run])) as deltas:
            async for news in deltas:
                first_token, told = first_token or (time.monotonic() if news else 0), len(self.logprobs[0].aligned)
                for delta in news:
                    text = delta.text + (self.body.ending(delta.end) if delta.end else "")
                    self.logprobs[delta.index].aligned += (
                        TokenText(step, self.body.shown(own, self.run.tokenizer))
                        for step, own in aligners[delta.index].push(delta.steps, text, bool(delta.end))
                    )
                self.logprobs[0].touched = time.monotonic()
                yield self.logprobs[0].aligned[told:]
        self._history.count(self._kept, self.run, began, first_token)

    def events(self, aligned: list[TokenText]) -> bytes:
        """Encode tokens as one server-sent event or, with logprobs, as one each, which the client mikupad needs."""
        if not (self.body.logprobs and aligned):
            return _event("".join(token.text for token in aligned))
        return b"".join(_event(**token_entry(token, self.body.alternatives, self.run.tokenizer)) for token in aligned)

    def results(self) -> list[dict[str, Any]]:
        return [
            {
                "text": self.body.formatted(
                    self.body.shown(sample.text + self.body.ending(sample), self.run.tokenizer)
                ),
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
        context = usable_context(model, base, body.max_context_length)
        cut, settings, notices = await run_in_threadpool(body.translated, model, context)
        if is_stream and settings.n > 1:
            raise PlaygroundError(f"n {_NOT_IN_A_STREAM}")
        (run,) = await service.start(http, model, [replace(base, prompt=cut.prompt, settings=settings)])
        return _Generation(http, body, cut, run, history, notices)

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

        async def events() -> AsyncGenerator[bytes, None]:
            async with aclosing(generation.aligned(http)) as batches:
                async for aligned in batches:
                    yield generation.events(aligned)
            notices = generation.notices()
            yield _event("", _finish_reason(generation.run.samples[0]), **({"notices": notices} if notices else {}))

        header = notice_header([*generation.first_notices, *generation.cut.notices()])
        return event_stream(events(), lambda message: _event("", "error", error=message), header)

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
        ids = await service.encode(body.prompt, prefix=body.special)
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
        """The model's context length. It is cached, as this route needs no key and so must not reload the model."""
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
