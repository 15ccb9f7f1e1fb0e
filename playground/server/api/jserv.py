"""Routes compatible with jserv, a GPT-J server: `/request` and `/engines/completions`."""

import re
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.engine.run import Run
from playground.errors import ItemDict, ItemList, PlaygroundError
from playground.language_model import LanguageModel
from playground.request import Request, Sample
from playground.sampling.notices import without_idle_knobs
from playground.sampling.presets.kobold_names import KOBOLD_NAMES
from playground.sampling.settings import KNOBS, Settings
from playground.server.api.completions import Completion
from playground.server.api.constraints import unknown_field_notices
from playground.server.api.knob_fields import with_usable_penalty
from playground.server.api.service import Deltas, Service, detail_refusal, follow, in_sequence
from playground.server.routing import Refusal, with_notices

_KOBOLD_FIELDS = ("rep_pen", "rep_pen_slope", "rep_pen_range", "typical")
_EXAMPLE: dict[str, Any] = {
    "text": "Once upon a time,",
    "min": 0,
    "max": 30,
    "temperature": 0.8,
    "top_p": 0.9,
    "rep_pen": 1,
}


class JservRequest(BaseModel):
    model_config = ConfigDict(extra="allow", json_schema_extra={"examples": [_EXAMPLE]})

    text: str
    min: int = Field(default=0, ge=0)
    max: int = Field(ge=0, description="New tokens if `min` is 0; else `max - min + 1` are written")
    temperature: float = 1
    top_p: float = 1
    top_k: int = 0
    tfs: float = 1
    typical: float = 1
    topa: float = 0
    rep_pen: float = 1
    rep_pen_slope: float = 0
    rep_pen_range: int = 0
    numseqs: int = 1
    retfultxt: bool = True
    seed: int | None = None
    repetition_subtractive: bool | None = None

    def settings(self) -> Settings:
        if self.max < self.min - 1:
            raise PlaygroundError(f"max ({self.max}) is below min ({self.min}); raise it.")
        length = self.max - self.min + 1 if self.min else self.max
        same = {
            name: getattr(self, name)
            for name in ("temperature", "top_p", "top_k", "tfs", "seed", "repetition_subtractive")
        }
        renamed = {KOBOLD_NAMES[name]: getattr(self, name) for name in _KOBOLD_FIELDS}
        lengths = {"max_new_tokens": length, "min_new_tokens": min(1, self.min, length), "n": self.numseqs}
        rest = {"top_a": self.topa, "ban_brackets": True}
        sent = {KOBOLD_NAMES.get(name, name) for name in self.model_fields_set}
        return without_idle_knobs(Settings.of(same | renamed | lengths | rest), keep=sent)


class EngineQuery(BaseModel):
    prompt: str = Field(default="", description=r"`|` is a line break, and `\|` a bar", examples=["Once upon a time,"])
    max_tokens: int = 16
    temperature: float = 1
    top_p: float = 1
    top_k: int = 40
    repetition_penalty: float = 1
    presence_penalty: float = 0.0001
    n: int = 1
    best_of: int = 1
    seed: int | None = None
    stop: list[str] = []
    logprobs: int | None = Field(default=None, ge=0, le=100)
    stream: bool = False
    echo: bool | None = Field(default=None, description="Unless given, the prompt is included only without recursion")
    recursive_depth: int = Field(
        default=0, ge=0, description="Write this many further chunks, each from the one before"
    )
    recursive_refresh: int = Field(default=0, description="If 1, each further chunk sees the prompt as well")


class EngineBody(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"stop": ["\n"]}]})

    stop: ItemList[str] | None = None
    logit_bias: ItemDict[str, float] | None = None


def _refuse(refusal: Refusal) -> tuple[int, Any]:
    return 400 if refusal.status == 422 else refusal.status, {"error": {"extensions": {"code": refusal.message}}}


def routers(service: Service) -> list[APIRouter]:
    for_kobold, engines = service.router("jserv", _refuse), service.router("jserv", detail_refusal)

    @for_kobold.post("/request")
    async def request(body: JservRequest, http: HttpRequest) -> Response:
        """Continue a prompt, as KoboldAI's Colab mode asks for it."""
        notices, model = unknown_field_notices(body.model_extra), await service.model()
        settings, about_penalty = await run_in_threadpool(
            with_usable_penalty, body.settings(), body.model_fields_set, model
        )
        (run,) = await service.complete(http, model, Request(body.text, settings, candidates=0))
        texts = [(body.text if body.retfultxt else "") + sample.text for sample in run.samples]
        return with_notices(
            {"data": {"text": texts[0]} if body.retfultxt and len(texts) == 1 else {"seqs": texts}},
            [*notices, *about_penalty, *run.notices],
        )

    @engines.post("/engines/completions")
    async def completions(
        http: HttpRequest, query: Annotated[EngineQuery, Query()], body: EngineBody | None = None
    ) -> Response:
        """Continue a prompt. The parameters are in the query string, but for `stop` and `logit_bias` in the body."""
        prompt = re.sub(r"\\\||\|", lambda bar: "\n" if bar[0] == "|" else "|", query.prompt)
        knobs = {name: value for name, value in (*query, *(body or ())) if name in KNOBS and value is not None}
        notices = unknown_field_notices(http.query_params, EngineQuery.model_fields)
        settings = Settings.of(knobs | {"max_new_tokens": query.max_tokens})
        service.limits.check("batch", settings.n * query.recursive_depth)
        service.limits.check("tokens", settings.max_new_tokens * (query.recursive_depth + 1))
        model = await service.model()
        completion = Completion(model, service.pool.default, query.logprobs)
        first = Request(prompt, settings, candidates=completion.candidates)
        (run,) = await service.start(http, model, [first])
        params = {name: own for name, own in http.query_params.items() if not (name in KNOBS and KNOBS[name].secret)}
        completion.more, completion.more_per_choice = {"params": params}, {"prompt": prompt}
        completion.prompt_tokens, completion.notices = run.prompt_tokens, lambda: [*notices, *run.notices]

        echoes = query.recursive_depth == 0 if query.echo is None else query.echo
        echo = [completion.echo(http, [prompt], first)] if echoes else []
        deltas = in_sequence([*echo, _chunks(service, http, model, query, first, run)], [run])
        return completion.streamed(deltas) if query.stream else await completion.whole(deltas, http)

    return [for_kobold, engines]


async def _chunks(
    service: Service, http: HttpRequest, model: LanguageModel, query: EngineQuery, first: Request, run: Run
) -> Deltas:
    """Yield the streamed text of jserv's recursive mode, in which each sample's output is its next prompt.

    A sample ends at an empty output, a stop string or the depth limit.
    """
    runs, choices = [run], list(range(first.settings.n))
    lead = f"{first.prompt}\n ... \n" if query.recursive_refresh else ""
    for depth in range(query.recursive_depth + 1):
        going_on: dict[int, Sample] = {}
        async with aclosing(follow(http, runs)) as deltas:
            async for news in deltas:
                for delta in news:
                    delta.index = choices[delta.index]
                    if delta.end and delta.end.text and not delta.end.stop_string and depth < query.recursive_depth:
                        going_on[delta.index] = delta.end
                yield [delta for delta in news if not (delta.end and delta.index in going_on)]
        choices, settings = list(going_on), first.settings.but(n=1, seed=run.seed)
        later = [
            # Far apart, so that no two chunks draw the same random numbers.
            replace(
                first, prompt=lead + chunk.text, settings=settings, first_sample=((depth + 1) * 1024 + choice) * 1024
            )
            for choice, chunk in going_on.items()
        ]
        runs = await service.start(http, model, later)
