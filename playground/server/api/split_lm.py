"""A route compatible with the server of split_lm, a causal BERT."""

import time
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.engine.run import Run
from playground.errors import ItemList, PlaygroundError
from playground.request import Request
from playground.sampling.settings import Settings
from playground.server.api.constraints import unknown_field_notices
from playground.server.api.service import Service
from playground.server.routing import Refusal, with_notices

_EXAMPLE: dict[str, Any] = {
    "data": "Once upon a time,",
    "temperature": [1.5, 0.7],
    "temperature-lens": [5, 30],
    "beam": 3,
}


class SplitLmRequest(BaseModel):
    model_config = ConfigDict(extra="allow", json_schema_extra={"examples": [_EXAMPLE]})

    data: str
    length: int = 30
    temperature: ItemList[float] = Field(default=[1], min_length=1)
    temperature_lens: ItemList[int] | None = Field(default=None, alias="temperature-lens")
    top_k: ItemList[int] = Field(default=[5], min_length=1, alias="top-k")
    top_k_lens: ItemList[int] | None = Field(default=None, alias="top-k-lens")
    top_p: float = Field(default=1, alias="top-p")
    punish_rate: float = Field(default=1, alias="punishRate")
    repeat: int = 1
    beam: int = Field(default=-1, description="The beam width; -1 is off")
    beam_k: int = Field(default=1, ge=1, alias="beam-k")
    seed: int | None = None

    def sampling(self) -> Settings:
        # After its last bound, a schedule falls back to a temperature of 1 and a top-k of 1.
        schedules = _schedule("temperature", self.temperature, self.temperature_lens) | _schedule(
            "top_k", self.top_k, self.top_k_lens
        )
        # A rate of 0 means "never again". The smallest float keeps a token alive when all have been used.
        rest = {
            "top_p": self.top_p or 1,
            "punish_rate": self.punish_rate or 1e-300,
            "n": self.repeat,
            "seed": self.seed,
        }
        return Settings.of(schedules | rest | {"max_new_tokens": self.length, "ignore_eos": True})

    def searching(self, by_lines: bool) -> Settings:
        if self.beam < 1:
            raise PlaygroundError(f"beam must be at least 1, or -1 for none, not {self.beam}.")
        search = {"num_beams": self.beam, "n": min(self.beam, self.beam_k)} if self.beam > 1 else {"temperature": 0}
        ending = {"stop": ["\n"]} if by_lines else {"min_new_tokens": min(2, self.length)}
        return Settings.of({"max_new_tokens": self.length, **search, **ending})


def _schedule(knob: str, values: list[Any], bounds: list[int] | None) -> dict[str, Any]:
    if len(values) == 1 and bounds in (None, [0]):
        return {knob: values[0]}
    if bounds is None or len(bounds) != len(values):
        name = knob.replace("_", "-")
        raise PlaygroundError(f"{name} and {name}-lens must be lists of the same length.")
    return {knob: 1, f"{knob}_schedule": list(zip(values, bounds, strict=True))}


def _texts(run: Run) -> str | list[str]:
    return run.text if len(run.samples) == 1 else [sample.text for sample in run.samples]


def _refuse(refusal: Refusal) -> tuple[int, Any]:
    return 400 if refusal.status == 422 else refusal.status, {"error": refusal.message}


def routers(service: Service) -> list[APIRouter]:
    router = service.router("split_lm", _refuse)

    @router.post("/split_lm")
    async def split_lm(body: SplitLmRequest, http: HttpRequest) -> Response:
        """Continue a prompt by sampling, with temperature and top-k schedules, and by beam search if `beam` is set."""
        began, model = time.perf_counter(), await service.model()
        notices = unknown_field_notices(body.model_extra, {"type"})
        by_lines = model.tokenizer.separates_lines
        prompt = "\n".join(line for line in body.data.split("\n") if line.strip()) if by_lines else body.data
        wanted = {
            "sampling-response": body.sampling(),
            **({"beam-response": body.searching(by_lines)} if body.beam != -1 else {}),
        }
        runs = await service.complete(
            http, model, *(Request(prompt, settings, candidates=0) for settings in wanted.values())
        )
        responses = {name: _texts(run) for name, run in zip(wanted, runs, strict=True)}
        return with_notices(
            {"user-query": body.data, **responses, "interval": time.perf_counter() - began},
            notices + [notice for run in runs for notice in run.notices],
        )

    return [router]
