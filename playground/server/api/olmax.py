"""Routes compatible with the server of Olmax, a JAX language model: completion, encoding and decoding."""

from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.engine.run import Run
from playground.errors import ItemList, PlaygroundError
from playground.language_model import LanguageModel
from playground.request import Request
from playground.sampling.notices import without_idle_knobs
from playground.sampling.settings import Settings
from playground.server.api import llama
from playground.server.api.constraints import unknown_field_notices
from playground.server.api.llama import LlamaRequest, is_llamas
from playground.server.api.service import Service, detail_refusal
from playground.server.routing import with_notices

Tokens = Annotated[ItemList[int], Body(examples=[[72, 105]])]


class OlmaxRequest(BaseModel):
    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"prompt": "Once upon a time,", "length": 30}]}
    )

    prompt: str = ""
    length: int = 16
    temperature: float = 1
    max_tokens: int = Field(default=64, description="Top-k, not a length")
    max_probability_mass: float = 0.9
    typical_mass: float = 1
    max_probability_to_filter: float = 1
    adaptive_filter_power: float = 1
    adaptive_filter_scale: float = 0
    seed: int = 0
    error: bool = Field(default=True, description="Refuse a text that does not fit the context, or else drop its start")

    def settings(self) -> Settings:
        same = self.model_dump(
            include={"temperature", "max_probability_to_filter", "adaptive_filter_power", "adaptive_filter_scale"}
        )
        cuts = {"top_k": self.max_tokens, "top_p": self.max_probability_mass, "typical_p": self.typical_mass}
        rest = {"max_new_tokens": self.length, "seed": self.seed % 2**64, "independent_filters": True}
        return without_idle_knobs(Settings.of(same | cuts | rest), keep=self.model_fields_set - {"independent_filters"})


def _check_length(model: LanguageModel, count: int) -> None:
    if count > model.context:
        raise PlaygroundError(
            f"The context holds {model.context} tokens, and this makes {count}; send fewer, or set error to false."
        )


def _as_llamas(fields: dict[str, Any]) -> LlamaRequest:
    try:
        return LlamaRequest.model_validate(fields)
    except ValidationError as error:
        raise RequestValidationError([{**each, "loc": ("body", *each["loc"])} for each in error.errors()]) from None


def routers(service: Service) -> list[APIRouter]:
    router = service.router("Olmax", detail_refusal)

    async def complete(body: OlmaxRequest, http: HttpRequest) -> tuple[Run, list[str]]:
        notices = unknown_field_notices(body.model_extra)
        settings, model, ids = body.settings(), await service.model(), await service.encode(body.prompt)
        if body.error:
            _check_length(model, len(ids) + body.length)
        (run,) = await service.complete(http, model, Request(ids, settings, candidates=0))
        return run, notices + run.notices

    @router.post("/encode")
    async def encode(prompt: Annotated[str, Query(examples=["Hi"])]) -> Any:
        return {"tokens": await service.encode(prompt)}

    @router.post("/decode")
    async def decode(tokens: Tokens) -> Any:
        service.limits.check("prompt", len(tokens))
        return {"completion": await run_in_threadpool((await service.model()).tokenizer.decode, tokens)}

    @router.post("/check_tokens")
    async def check_tokens(tokens: Tokens, error: bool = True) -> Any:
        """Refuse ids that are no tokens and lists longer than the context, or with `error=false` repair them."""
        model = await service.model()
        if error:
            _check_length(model, len(tokens))
            model.tokenizer.checked(sorted(tokens, reverse=True), "The list")  # so that the largest id is named
            return {"tokens": tokens}
        return {"tokens": list(islice(filter(model.tokenizer.is_token, tokens), model.context))}

    @router.post("/token_completion")
    async def token_completion(body: OlmaxRequest, http: HttpRequest) -> Response:
        run, notices = await complete(body, http)
        (sample,) = run.samples
        return with_notices(
            {"token_completion": sample.token_ids[: -1 if sample.finish_reason == "stop" else None]}, notices
        )

    @router.post("/completion")
    async def completion(body: OlmaxRequest, http: HttpRequest) -> Response:
        """Continue a prompt, as Olmax, or as llama.cpp if it has `n_predict` or the like and no `length`."""
        if is_llamas(fields := await http.json()):
            return await llama.complete(service, _as_llamas(fields), http)
        run, notices = await complete(body, http)
        return with_notices({"completion": run.text}, notices)

    return [router]
