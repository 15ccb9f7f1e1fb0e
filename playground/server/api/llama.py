"""llama.cpp's server routes: under /llama, and also at the root, where /completion is shared with Olmax."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.engine.run import Run
from playground.errors import ItemList, PlaygroundError, brief
from playground.language_model import LanguageModel
from playground.request import Request
from playground.sampling.notices import without_idle_knobs
from playground.sampling.registry import default_order
from playground.sampling.settings import DEFAULTS, Settings
from playground.server.api.constraints import unknown_field_notices
from playground.server.api.knob_fields import (
    FILL_CONTEXT,
    KNOB_FIELDS,
    knobs_of,
    sent_fields,
    with_defaults,
    with_usable_penalty,
)
from playground.server.api.service import Service, follow
from playground.server.api.token_texts import TokenAligner, TokenText
from playground.server.api.truncation import Truncation, truncate, usable_context
from playground.server.routing import KEEP_ALIVE, Refusal, event, event_stream, json_answer

_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
_STAGES = {
    **{"penalties": _PENALTIES, "dry": ("dry_multiplier",), "top_n_sigma": ("top_n_sigma",), "top_k": ("top_k",)},
    **{"tfs_z": ("tfs",), "typ_p": ("typical_p",), "top_p": ("top_p",), "min_p": ("min_p",)},
    **{"xtc": ("xtc_probability",), "temperature": ("temperature",), "adaptive_p": ("adaptive_target",)},
}
_OTHER_SPELLINGS = {"typical_p": "typ_p", "typical": "typ_p", "tfs": "tfs_z", "temp": "temperature", "nucleus": "top_p"}
_RANDOM_SEED = 2**32 - 1
_RENAMED = {"repeat_last_n": "repetition_range", "ignore_eos": "ban_eos"}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "unavailable_error"}


class LlamaRequest(BaseModel):
    """llama.cpp's completion request. It also takes llama.cpp's other samplers, and our knobs."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"prompt": "Once upon a time,", "n_predict": 30}]}
    )

    prompt: str | ItemList[StrictInt | str]
    model: str | None = None
    n_predict: int = Field(default=-1, description="Up to the end of the context if negative")
    n_keep: int = Field(default=0, description="Tokens at the start of a prompt that stay when it is too long")
    truncation_length: int | None = Field(default=None, ge=0, description="A context shorter than the model's")
    n_probs: int = Field(default=0, ge=0, le=100)
    post_sampling_probs: bool = False
    stream: bool = False
    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    top_n_sigma: float = -1
    tfs_z: float = 1
    repeat_last_n: int = Field(default=64, ge=-1, description="0 switches the penalties off, and -1 is the whole text")
    ignore_eos: bool = Field(default=False, description="Ban the end of text")
    seed: int = -1
    samplers: ItemList[str] = list(_STAGES)
    soft_prompt: str | None = None
    hooks: ItemList[str] = []

    def _truncate(self, model: LanguageModel, context: int, length: int | None, most_tokens: int) -> Truncation:
        tokenizer = model.tokenizer
        first, *others = [self.prompt] if isinstance(self.prompt, str) else self.prompt or [""]
        if others and not any(isinstance(part, int) for part in self.prompt):
            raise PlaygroundError("prompt is a list of texts; send them one at a time, or to /v1/completions.")
        ids = tokenizer.encode(first) if isinstance(first, str) else [first]
        for part in others:
            ids += tokenizer.encode_inside(part) if isinstance(part, str) else [part]
        start = len(tokenizer.prefix_ids) if tuple(ids[: len(tokenizer.prefix_ids)]) == tokenizer.prefix_ids else 0
        kept = len(ids) if self.n_keep < 0 else start + self.n_keep
        # Without a length, a prompt that fills the context still gets an answer.
        if length is None:
            length = min(most_tokens, max(context - len(ids), context // 4))
        return truncate(ids[:start], ids[start:kept], ids[kept:], context, length)

    def translated(
        self, model: LanguageModel, context: int, most_tokens: int
    ) -> tuple[Truncation, Settings, list[str]]:
        """The request's prompt truncated to `context` tokens, its sampling parameters, and warnings of any changes."""
        notices = unknown_field_notices(self.model_extra, KNOB_FIELDS)
        chosen = knobs_of(_without_negatives(sent_fields(self)), _RENAMED)
        knobs = {"koboldcpp_penalties": True} | knobs_of(_without_negatives(with_defaults(self, _RENAMED)), _RENAMED)
        order = self._order()
        if "sampler_order" in chosen and "samplers" in self.model_fields_set:
            raise PlaygroundError("samplers and sampler_order both give the order; send one.")
        knobs.setdefault("sampler_order", [stage for stage in order if stage in default_order()])
        causes = {
            stage: "samplers does not list it" for name in _STAGES for stage in _STAGES[name] if stage not in order
        }
        causes |= dict.fromkeys(_PENALTIES if self.repeat_last_n == 0 else (), "repeat_last_n is 0")
        causes |= {"dry_multiplier": "dry_penalty_last_n is 0"} if dict(self).get("dry_penalty_last_n") == 0 else {}
        notices += [
            f"{knob} has no effect, as {cause}."
            for knob, cause in causes.items()
            if chosen.get(knob) not in (None, DEFAULTS[knob])
        ]
        fills = knobs["max_new_tokens"] == FILL_CONTEXT
        settings = Settings.of(knobs | dict.fromkeys(causes) | ({"max_new_tokens": most_tokens} if fills else {}))
        if settings.n != 1:
            raise PlaygroundError("n cannot be used on this route; leave it out, or use /v1/completions.")
        cut = self._truncate(model, context, None if fills else settings.max_new_tokens, most_tokens)
        settings = without_idle_knobs(settings.but(max_new_tokens=cut.length), keep=chosen)
        settings, about_penalty = with_usable_penalty(settings, chosen, model)
        return cut, settings, notices + about_penalty

    def _order(self) -> list[str]:
        names = [name.replace("-", "_") for name in self.samplers]
        names = list(dict.fromkeys(_OTHER_SPELLINGS.get(name, name) for name in names))
        if unknown := [name for name in names if name not in _STAGES]:
            raise PlaygroundError(
                f"samplers has {brief(unknown[0])}, which we lack; choose among {', '.join(_STAGES)}."
            )
        return [stage for name in names for stage in _STAGES[name]]


def _without_negatives(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with negative values normalised, which llama.cpp takes for "off", "no limit" or "random"."""
    changed = {name: max(0, fields[name]) for name in fields.keys() & {"temperature", "top_k", "top_n_sigma"}}
    changed |= {name: -1 for name in ("seed", "n_predict") if fields.get(name, 0) < 0}
    return fields | changed | ({"seed": -1} if fields.get("seed") == _RANDOM_SEED else {})


def is_llamas(fields: dict[str, Any]) -> bool:
    """Whether a request to /completion has llama.cpp's fields, and so was meant for /llama/completion."""
    return bool(fields.keys() & {"n_predict", "n_probs", "cache_prompt"}) and "length" not in fields


class Tokenize(BaseModel):
    content: str = ""
    # SillyTavern sends JavaScript's word for it while no model is chosen.
    model: Annotated[str | None, AfterValidator(lambda name: None if name == "undefined" else name)] = None
    parse_special: bool = True
    add_special: bool = False
    with_pieces: bool = False


class Detokenize(BaseModel):
    tokens: ItemList[int] = []
    model: str | None = None


@dataclass
class _Completion:
    body: LlamaRequest
    name: str
    cut: Truncation
    run: Run
    first_notices: list[str]
    began: float = field(default_factory=time.monotonic)
    first_token: float = 0

    async def aligned(self, http: HttpRequest) -> AsyncGenerator[list[TokenText], None]:
        aligner = TokenAligner()
        async with aclosing(follow(http, [self.run])) as deltas:
            async for news in deltas:
                self.first_token = self.first_token or (time.monotonic() if news else 0)
                yield [token for delta in news for token in aligner.push(delta.steps, delta.text, bool(delta.end))]

    def part(self, aligned: list[TokenText]) -> dict[str, Any]:
        return {
            **{"index": 0, "id_slot": -1, "stop": False, "tokens_evaluated": self.run.prompt_tokens},
            "content": "".join(token.text for token in aligned),
            "tokens": [token.step.token_id for token in aligned],
            **({"completion_probabilities": list(map(self._entry, aligned))} if self.body.n_probs and aligned else {}),
        }

    def last(self, aligned: list[TokenText]) -> dict[str, Any]:
        sample, settings = self.run.samples[0], self.run.settings
        count, ended = len(sample.token_ids), sample.finish_reason == "stop"
        notices = [*self.first_notices, *self.cut.notices(not ended), *self.run.notices]
        timings = _timings("prompt", self.run.prompt_tokens, self.first_token - self.began)
        return self.part(aligned) | {
            **{"stop": True, "model": self.name, "tokens_predicted": count, "truncated": bool(self.cut.dropped)},
            "stop_type": "word" if sample.stop_string else "eos" if ended else "limit",
            "stopping_word": sample.stop_string or "",
            "generation_settings": {**settings.shareable(), "seed": self.run.seed, "n_predict": self.cut.length},
            "timings": timings | _timings("predicted", count, time.monotonic() - self.first_token),
            **({"notices": notices} if notices else {}),
        }

    def _entry(self, token: TokenText) -> dict[str, Any]:
        step, after = token.step, self.body.post_sampling_probs
        assert step.trace
        assert step.chosen
        ranked = list(step.trace.candidates)
        if after:
            ranked = sorted(
                (line for line in ranked if line.final_probability), key=lambda line: -line.final_probability
            )
        lines = list(dict.fromkeys((*ranked[: self.body.n_probs], step.chosen)))
        top = [
            {"id": line.token_id, "token": name, "bytes": list(self.run.tokenizer.pieces[line.token_id] or b"")}
            | ({"prob": line.final_probability} if after else {"logprob": line.raw_logprob})
            for line, name in token.named(lines, self.run.tokenizer)
        ]
        return top[lines.index(step.chosen)] | {"top_probs" if after else "top_logprobs": top[: self.body.n_probs]}


def _timings(kind: str, tokens: int, seconds: float) -> dict[str, float]:
    return {f"{kind}_n": tokens, f"{kind}_ms": 1000 * seconds, f"{kind}_per_second": tokens / max(seconds, 1e-3)}


def _refuse(refusal: Refusal) -> tuple[int, Any]:
    status = 400 if refusal.status == 422 else refusal.status
    kind = _ERROR_TYPES.get(status, "invalid_request_error")
    return status, {"error": {"code": status, "message": refusal.message, "type": kind}}


async def complete(service: Service, body: LlamaRequest, http: HttpRequest) -> Response:
    parts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
    service.limits.check("prompt", sum(len(part) if isinstance(part, str) else 1 for part in parts))
    name = body.model or service.pool.default
    model = await service.model(name)
    # A trace lists the likeliest after the chain too, a quarter as many.
    base = Request(candidates=body.n_probs * (4 if body.post_sampling_probs else 1))
    base = service.with_addons(base, body.soft_prompt, body.hooks)
    context = usable_context(model, base, body.truncation_length)
    cut, settings, notices = await run_in_threadpool(body.translated, model, context, service.limits.tokens)
    (run,) = await service.start(http, model, [replace(base, prompt=cut.prompt, settings=settings)])
    completion = _Completion(body, name, cut, run, notices)

    async def events() -> AsyncGenerator[bytes, None]:
        async with aclosing(completion.aligned(http)) as batches:
            async for aligned in batches:
                yield b"".join(event(completion.part([token])) for token in aligned) or KEEP_ALIVE
        yield event(completion.last([]))

    if body.stream:
        return event_stream(
            events(), lambda text: event({"error": {"code": 500, "message": text, "type": "server_error"}})
        )
    async with aclosing(completion.aligned(http)) as batches:
        whole = [token async for aligned in batches for token in aligned]
    return await json_answer(lambda: completion.last(whole), len(whole) * (1 + body.n_probs))


def routers(service: Service) -> list[APIRouter]:
    router = service.router("llama.cpp", _refuse, prefix="/llama")
    at_root = service.router("llama.cpp", _refuse, include_in_schema=False)

    @router.post("/completion")
    @router.post("/completions", include_in_schema=False)
    async def completion(body: LlamaRequest, http: HttpRequest) -> Response:
        """Continue a prompt."""
        return await complete(service, body, http)

    @router.post("/tokenize")
    @at_root.post("/tokenize")
    async def tokenize(body: Tokenize) -> Any:
        service.limits.check("prompt", len(body.content))
        tokenizer = (await service.model(body.model)).tokenizer

        def described(token: int) -> dict[str, Any]:
            piece = tokenizer.pieces[token] or b""
            return {"id": token, "piece": text if (text := tokenizer.label(token)).encode() == piece else list(piece)}

        encode = tokenizer.encode if body.parse_special else tokenizer.without_special_tokens.encode
        ids = await run_in_threadpool(encode, body.content, prefix=body.add_special)
        if not body.with_pieces:
            return {"tokens": ids}
        return await json_answer(lambda: {"tokens": list(map(described, ids))}, len(ids))

    @router.post("/detokenize")
    @at_root.post("/detokenize")
    async def detokenize(body: Detokenize) -> Any:
        service.limits.check("prompt", len(body.tokens))
        tokenizer = (await service.model(body.model)).tokenizer

        def content() -> str:
            pieces = (tokenizer.pieces[token] or b"" for token in tokenizer.checked(body.tokens, "tokens"))
            return b"".join(pieces).decode(errors="replace")

        return {"content": await run_in_threadpool(content)}

    @router.get("/props")
    @at_root.get("/props")
    async def properties(model_name: Annotated[str, Query(alias="model")] = "") -> Any:
        model, name = await service.model(model_name), model_name or service.pool.default
        tokenizer, usual = model.tokenizer, LlamaRequest(prompt="").model_dump(exclude={"prompt", "model"})
        return {
            "default_generation_settings": {"params": usual, "n_ctx": model.context},
            **{"total_slots": service.limits.running, "model_alias": name, "model_path": name},
            "modalities": {"vision": False, "audio": False},
            "chat_template": tokenizer.chat_template.source if tokenizer.chat_template else "",
            "bos_token": tokenizer.label(tokenizer.start_id),
            "eos_token": tokenizer.label(min(tokenizer.eos_ids)) if tokenizer.eos_ids else "",
        }

    @router.get("/health")
    async def health() -> Any:
        await service.model()
        return {"status": "ok"}

    return [router, at_root]
