"""OpenAI's completions and chat completions, with all our knobs as extra fields."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, StrictInt, WithJsonSchema, WrapValidator, create_model
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.api.chat_completions import ChatCompletion
from playground.api.completions import Completion
from playground.api.grammars import GRAMMAR_FIELDS, grammar_knobs
from playground.api.kobold_knobs import KOBOLD_FIELDS, kobold_knobs, tolerant
from playground.api.service import Deltas, Service, follow, in_sequence, refuse_lacking, unknown_fields
from playground.engine.run import Run
from playground.errors import PlaygroundError
from playground.request import Prompt, Request
from playground.serving.limits import Limits
from playground.settings import KNOBS, Settings
from playground.tokenizer.chat import chat_format
from playground.web.bodies import check_start_only
from playground.web.routing import Refusal

_Prompts = str | list[StrictInt] | list[str | list[StrictInt]]
_EXAMPLE: dict[str, Any] = {"prompt": "Once upon a time,", "max_tokens": 30, "temperature": 0.8, "min_p": 0.05}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 503: "server_error"}
_ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


class StreamOptions(BaseModel):
    include_usage: bool = False


class _CommonFields(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str | None = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    trace: bool = Field(default=False, description="Add each token's candidates and sampler chain to its choice")
    soft_prompt: str | None = Field(default=None, description="The file name of one that the server offers")
    hooks: list[str] = Field(default=[], description="Names of the server's hooks to switch on")
    user: str | None = None


class _CompletionFields(_CommonFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompt: Annotated[_Prompts | None, WrapValidator(check_start_only)] = None
    max_tokens: int | None = Field(default=None, ge=0, description="16 unless given")
    logprobs: int | None = Field(default=None, ge=0, le=100)
    echo: bool | None = False


class _ChatFields(_CommonFields):
    model_config = ConfigDict(json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Hello"}]}]})

    messages: list[dict[str, Any]]
    max_tokens: int | None = Field(default=None, ge=0, description="Up to the end of the context unless given")
    max_completion_tokens: int | None = Field(default=None, ge=0)
    logprobs: bool | None = False
    top_logprobs: int | None = Field(default=None, ge=0, le=100)
    tool_choice: Literal["none", "auto"] | None = None


def _knob_fields() -> dict[str, Any]:
    """Documented here, but checked by `Settings`, so that a refusal reads as it does everywhere else."""
    return {
        name: (Annotated[Any, WithJsonSchema(schema)], None)
        for name, schema in Settings.model_json_schema()["properties"].items()
    }


CompletionRequest: Any = create_model("CompletionRequest", __base__=_CompletionFields, **_knob_fields())
ChatRequest: Any = create_model("ChatRequest", __base__=_ChatFields, **_knob_fields())


def _refuse(refusal: Refusal) -> tuple[int, Any]:
    status, first_word = 400 if refusal.status == 422 else refusal.status, refusal.message.partition(" ")[0]
    param = refusal.field_name or (first_word if first_word in KNOBS else None)
    kind = _ERROR_TYPES.get(status, "invalid_request_error")
    return status, {
        "error": {"message": refusal.message, "type": kind, "param": param, "code": _ERROR_CODES.get(status)}
    }


def _prompts(prompt: Any) -> list[Prompt]:
    if prompt == []:
        raise PlaygroundError("prompt is an empty list; send a text, token ids, or a list of either.")
    return [prompt or ""] if not isinstance(prompt, list) or isinstance(prompt[0], int) else prompt


def _refuse_booleans(prompts: list[Prompt], limits: Limits) -> None:
    """pydantic saw only the start of a long list, and the tokenizer takes True for 1."""
    for ids in (prompt for prompt in prompts if isinstance(prompt, list)):
        limits.check("prompt", len(ids))
        if any(type(token) is bool for token in ids):
            raise PlaygroundError("prompt has true or false among its token ids; send whole numbers.")


def _settings(body: Any, usual_length: int) -> Settings:
    sent = {name: value for name, value in body if value is not None}
    refuse_lacking(sent)
    ours = {name: value for name, value in sent.items() if name in KNOBS}
    # SillyTavern sends KoboldCpp's names to this route too. Ours win, except where theirs say what ours mean.
    theirs = kobold_knobs(sent)
    meant = ("mirostat_tau", "dry_sequence_breakers", "top_k", "adaptive_target", "banned_phrases")
    overriding = {name: theirs[name] for name in meant if name in theirs}
    length = sent.get("max_completion_tokens", sent.get("max_tokens", usual_length))
    knobs = {"max_new_tokens": length} | theirs | ours | overriding | grammar_knobs(sent)
    if type(seed := knobs.get("seed")) is int and seed < 0:
        knobs["seed"] = None if seed == -1 else seed % 2**64
    return Settings.of(tolerant(knobs))


def routers(service: Service) -> list[APIRouter]:
    router = service.router("OpenAI", _refuse, prefix="/v1")

    def description(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": 0, "owned_by": "lm-playground"}

    @router.get("/models")
    async def list_models() -> Any:
        """The offered models, the default first."""
        names = dict.fromkeys([service.library.default, *service.library.offered])
        return {"object": "list", "data": [description(name) for name in names]}

    @router.get("/models/{name:path}")
    async def describe_model(name: str) -> Any:
        service.library.check_offered(name)
        return description(name)

    @router.post("/completions")
    async def create_completion(body: CompletionRequest, http: HttpRequest) -> Response:
        """Continue one prompt or a batch."""
        settings, prompts = _settings(body, 16), _prompts(body.prompt)
        service.limits.check("batch", len(prompts))
        if not isinstance(body.prompt, str):
            await run_in_threadpool(_refuse_booleans, prompts, service.limits)
        model = await service.model(body.model)
        completion = Completion(model, body.model or service.library.default, body.logprobs, body.trace)
        request = service.with_addons(
            Request("", settings, candidates=completion.candidates), body.soft_prompt, body.hooks
        )
        runs = await service.start(http, model, [replace(request, prompt=prompt) for prompt in prompts])
        echoes = [completion.echo(http, prompts, request)] if body.echo else []
        return await _respond(body, http, completion, runs, in_sequence([*echoes, follow(http, runs)], runs))

    @router.post("/chat/completions")
    async def create_chat_completion(body: ChatRequest, http: HttpRequest) -> Response:
        """Answer a conversation. A last message of the assistant's is the start of the answer."""
        if body.top_logprobs and not body.logprobs:
            raise PlaygroundError("top_logprobs needs logprobs to be true; set that too.")
        request, model = Request.of_chat(body.messages), await service.model(body.model)
        service.limits.check_request(request)
        ids = await run_in_threadpool(
            lambda: chat_format(model.tokenizer).prompt_ids(request.messages, str(request.prompt))
        )
        room = min(max(model.context - len(ids), model.context // 4), service.limits.tokens)
        top = (body.top_logprobs or 0) if body.logprobs else None
        completion = ChatCompletion(model, body.model or service.library.default, top, body.trace)
        request = replace(request, settings=_settings(body, room), candidates=completion.candidates)
        runs = await service.start(http, model, [service.with_addons(request, body.soft_prompt, body.hooks)])
        return await _respond(body, http, completion, runs, in_sequence([follow(http, runs)], runs))

    return [router]


async def _respond(body: Any, http: HttpRequest, completion: Completion, runs: list[Run], deltas: Deltas) -> Response:
    ignored = unknown_fields(body.model_extra, KOBOLD_FIELDS | GRAMMAR_FIELDS)
    completion.notices = lambda: [*ignored, *(notice for run in runs for notice in run.notices)]
    completion.prompt_tokens = sum(run.prompt_tokens for run in runs)
    completion.more = {"seed": runs[0].seed} if len(runs) == 1 else {}
    if body.stream:
        return completion.streamed(deltas, bool(body.stream_options and body.stream_options.include_usage))
    return await completion.whole(deltas, http)
