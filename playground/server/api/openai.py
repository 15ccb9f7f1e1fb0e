"""OpenAI's completions and chat completions, with all our sampling parameters as extra fields."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, StrictInt, WrapValidator
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.engine.context import prompt_ids
from playground.engine.run import Run
from playground.engine.window import ContextLengthError
from playground.errors import ItemList, PlaygroundError, brief
from playground.language_model import LanguageModel
from playground.request import Prompt, Request
from playground.sampling.notices import without_idle_knobs
from playground.sampling.settings import KNOBS, Settings
from playground.server.api.completions import ChatCompletion, Completion
from playground.server.api.constraints import unknown_field_notices
from playground.server.api.knob_fields import (
    FILL_CONTEXT,
    KNOB_FIELDS,
    as_in_koboldcpp,
    as_in_webui,
    knobs_of,
    sent_fields,
    with_usable_penalty,
)
from playground.server.api.service import Deltas, Service, follow, in_sequence
from playground.server.api.truncation import truncate, usable_context
from playground.server.bodies import check_start_only
from playground.server.limits import Limits
from playground.server.routing import Refusal

_Prompts = str | ItemList[StrictInt] | ItemList[str | ItemList[StrictInt]]
_EXAMPLE: dict[str, Any] = {"prompt": "Once upon a time,", "max_tokens": 30, "temperature": 0.8, "min_p": 0.05}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 503: "server_error"}
_ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
_TOOL_FIELDS = ("tools", "functions", "function_call")
_KOBOLD_PENALTIES = {"rep_pen", "repeat_penalty"}  # under transformers' name, a penalty keeps transformers' form


class _Text(BaseModel):
    text: str


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class _CommonFields(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str | None = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    trace: bool = Field(default=False, description="Add each token's candidates and sampler chain to its choice")
    soft_prompt: str | None = Field(default=None, description="The file name of one that the server offers")
    hooks: ItemList[str] = Field(default=[], description="Names of the server's hooks to switch on")
    user: str | None = None

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """The JSON schema, with our sampling parameters added. `Settings` validates those, and not this model."""
        schema = handler(core)
        handler.resolve_ref_schema(schema)["properties"] |= {name: knob.json_schema() for name, knob in KNOBS.items()}
        return schema


class CompletionRequest(_CommonFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompt: Annotated[_Prompts | None, WrapValidator(check_start_only)] = None
    max_tokens: int | None = Field(
        default=None, ge=-1, description="16 unless given; -1 is up to the end of the context"
    )
    truncation_length: int | None = Field(
        default=None, ge=0, description="Cut the prompt's start to fit this context, or the model's if that is less"
    )
    logprobs: int | None = Field(default=None, ge=0, le=100)
    echo: bool | None = False


class ChatRequest(_CommonFields):
    model_config = ConfigDict(json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Hello"}]}]})

    messages: ItemList[dict[str, Any]]
    max_tokens: int | None = Field(default=None, ge=-1, description="Up to the end of the context unless given")
    max_completion_tokens: int | None = Field(default=None, ge=-1)
    logprobs: bool | None = False
    top_logprobs: int | None = Field(default=None, ge=0, le=100)
    tool_choice: Any = Field(default=None, description='"none" or "auto"; no tool is ever called')


def _refuse(refusal: Refusal) -> tuple[int, Any]:
    status, first_word = 400 if refusal.status == 422 else refusal.status, refusal.message.partition(" ")[0]
    param = refusal.field_name or (first_word if first_word in KNOBS else None)
    kind = _ERROR_TYPES.get(status, "invalid_request_error")
    code = _ERROR_CODES.get(status)
    if refusal.cause is ContextLengthError:
        code, param = "context_length_exceeded", "messages" if "messages" in refusal.message else "prompt"
    return status, {"error": {"message": refusal.message, "type": kind, "param": param, "code": code}}


def _prompts(prompt: Any) -> list[Prompt]:
    if prompt == []:
        raise PlaygroundError("prompt is an empty list; send a text, token ids, or a list of either.")
    return [prompt or ""] if not isinstance(prompt, list) or isinstance(prompt[0], int) else prompt


def _check_prompts(prompts: list[Prompt], limits: Limits) -> None:
    """Check each prompt's type and length, since pydantic validated only the start of a long list."""
    for number, prompt in enumerate(prompts, 1):
        if not isinstance(prompt, str | list):
            raise PlaygroundError(f"prompt has {brief(prompt)} as its item {number}; send texts or lists of token ids.")
        limits.check("prompt", len(prompt))


def _knobs(body: Any, model: LanguageModel, usual_length: int, limits: Limits) -> tuple[Settings, bool, list[str]]:
    """A request's sampling parameters, whether its length is whatever the context has left, and any notices."""
    sent = sent_fields(body)
    # SillyTavern uses this route for several servers, and says which it takes us for.
    sent = as_in_webui(sent) if sent.get("api_type") == "ooba" else sent
    is_kobolds = sent.get("api_type") == "koboldcpp"
    known = {*type(body).model_fields, *KNOB_FIELDS, *_TOOL_FIELDS}
    notices, chosen = unknown_field_notices(sent, known) + _tool_notices(sent), knobs_of(sent)
    knobs = {"max_new_tokens": usual_length} | (knobs_of(as_in_koboldcpp(sent)) if is_kobolds else chosen)
    fills = knobs["max_new_tokens"] == FILL_CONTEXT
    settings = Settings.of(knobs | ({"max_new_tokens": min(limits.tokens, model.context)} if fills else {}))
    settings, about_penalty = without_idle_knobs(settings, keep=chosen), list[str]()
    if sent.keys() & _KOBOLD_PENALTIES:
        settings, about_penalty = with_usable_penalty(settings, chosen, model)
    return settings, fills, notices + about_penalty


def _tool_notices(sent: dict[str, Any]) -> list[str]:
    """A notice that offered tools are never called, if any were. A request that requires a call is refused."""
    choices = {name: sent.get(name, "auto") for name in ("tool_choice", "function_call")}
    for name, choice in choices.items():
        if choice not in ("auto", "none"):
            raise PlaygroundError(f'{name} requires a tool, and this server calls none; send "auto" or "none".')
    is_offered = (sent.get("tools") or sent.get("functions")) and "none" not in choices.values()
    return ["This server does not show tools to the model, so no tool is called."] if is_offered else []


def _truncated(request: Request, model: LanguageModel, fills: bool, cut_to: int | None) -> tuple[Request, list[str]]:
    """The request with its prompt cut from the left to a context of `cut_to` tokens, and warnings of the cut.

    With `fills`, it generates as many tokens as the context has left.
    """
    tokenizer, length = model.tokenizer, request.settings.max_new_tokens
    ids = prompt_ids(request.prompt, tokenizer)
    context = usable_context(model, request, cut_to)
    length = min(length, max(context - len(ids), context // 4 if cut_to else 1)) if fills else length
    if not cut_to or not length:
        return replace(request, most_tokens=length), []
    start = len(tokenizer.prefix_ids) if tuple(ids[: len(tokenizer.prefix_ids)]) == tokenizer.prefix_ids else 0
    cut = truncate(ids[:start], (), ids[start:], context, length)
    return replace(request, prompt=cut.prompt if cut.dropped else request.prompt, most_tokens=cut.length), cut.notices()


def routers(service: Service) -> list[APIRouter]:
    # llama.cpp's server has these routes too, and its clients ask for them under its address.
    main = service.router("OpenAI", _refuse, prefix="/v1")
    for_llama = service.router("OpenAI", _refuse, prefix="/llama/v1", include_in_schema=False)
    for router in (main, for_llama):
        _add_routes(router, service)

    @main.get("/internal/model/info")
    async def loaded_model() -> Any:
        """The default model's name, as text-generation-webui gives it. Clients then count tokens here."""
        return {"model_name": service.pool.default, "lora_names": []}

    @main.post("/internal/encode")
    async def encode(body: _Text) -> Any:
        """Tokenize a text, as text-generation-webui's route does."""
        ids = await service.encode(body.text, prefix=False)
        return {"tokens": ids, "length": len(ids)}

    return [main, for_llama]


def _add_routes(router: APIRouter, service: Service) -> None:
    def description(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": 0, "owned_by": "lm-playground"}

    @router.get("/models")
    async def list_models() -> Any:
        """The offered models, the default first."""
        names = dict.fromkeys([service.pool.default, *service.pool.offered])
        return {"object": "list", "data": [description(name) for name in names]}

    @router.get("/models/{name:path}")
    async def describe_model(name: str) -> Any:
        service.pool.check_offered(name)
        return description(name)

    @router.post("/completions")
    async def create_completion(body: CompletionRequest, http: HttpRequest) -> Response:
        """Continue one prompt or a batch."""
        prompts = _prompts(body.prompt)
        service.limits.check("batch", len(prompts))
        if not isinstance(body.prompt, str):
            await run_in_threadpool(_check_prompts, prompts, service.limits)
        model = await service.model(body.model)
        settings, fills, notices = await run_in_threadpool(_knobs, body, model, 16, service.limits)
        completion = Completion(model, body.model or service.pool.default, body.logprobs, body.trace)
        request = Request("", settings, candidates=completion.candidates, must_fit=True)
        request = service.with_addons(request, body.soft_prompt, body.hooks)
        requests = [replace(request, prompt=prompt) for prompt in prompts]
        for number, whole in enumerate(requests if fills or body.truncation_length else ()):
            service.limits.check("prompt", len(whole.prompt))
            requests[number], cuts = await run_in_threadpool(_truncated, whole, model, fills, body.truncation_length)
            notices += cuts
        runs = await service.start(http, model, requests)
        echoes = [completion.echo(http, [each.prompt for each in requests], request)] if body.echo else []
        return await _respond(body, http, completion, runs, in_sequence([*echoes, follow(http, runs)], runs), notices)

    @router.post("/chat/completions")
    async def create_chat_completion(body: ChatRequest, http: HttpRequest) -> Response:
        """Answer a conversation. A last message of the assistant's is the start of the answer."""
        if body.top_logprobs and not body.logprobs:
            raise PlaygroundError("top_logprobs needs logprobs to be true; set that too.")
        service.limits.check("entries", len(body.messages))
        request, model = Request.of_chat(body.messages), await service.model(body.model)
        settings, _, notices = await run_in_threadpool(_knobs, body, model, FILL_CONTEXT, service.limits)
        top = (body.top_logprobs or 0) if body.logprobs else None
        completion = ChatCompletion(model, body.model or service.pool.default, top, body.trace)
        request = replace(request, settings=settings, candidates=completion.candidates, must_fit=True)
        runs = await service.start(http, model, [service.with_addons(request, body.soft_prompt, body.hooks)])
        return await _respond(body, http, completion, runs, follow(http, runs), notices)


async def _respond(
    body: Any, http: HttpRequest, completion: Completion, runs: list[Run], deltas: Deltas, notices: list[str]
) -> Response:
    completion.notices = lambda: [*notices, *(notice for run in runs for notice in run.notices)]
    completion.prompt_tokens = sum(run.prompt_tokens for run in runs)
    completion.more = {"seed": runs[0].seed} if len(runs) == 1 else {}
    if body.stream:
        return completion.streamed(deltas, bool(body.stream_options and body.stream_options.include_usage))
    return await completion.whole(deltas, http)
