"""The HTTP route that estimates, after each token of a text, how likely the output is to match a regex."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import ConfigDict, Field, StrictInt
from starlette.concurrency import run_in_threadpool

from playground.errors import ItemDict, ItemList
from playground.evaluate.forks.search import SAMPLES, forks_program
from playground.sampling.settings import Settings
from playground.server.api.analyses import AnalysisRequest, analysis_answer
from playground.server.api.service import Service, detail_refusal

_EXAMPLE: dict[str, Any] = {"prompt": "The wolf", "text": " was dead.", "outcome": "dead|died"}


class ForksRequest(AnalysisRequest):
    """A request for the chance, after each token of a text, of matching a regex. It takes sampling parameters too."""

    model_config = ConfigDict(extra="allow", json_schema_extra={"examples": [_EXAMPLE]})

    prompt: str | ItemList[StrictInt] | ItemList[ItemDict[str, str]] = Field(description="Text, ids or chat messages")
    text: str | ItemList[StrictInt]
    outcome: str = Field(description="A regular expression, which is looked for in all that follows the prompt")
    n: StrictInt = Field(default=SAMPLES, description="How many continuations a point is worth")
    max_new_tokens: StrictInt | None = Field(default=None, description="From the prompt; by default the text's length")


def routers(service: Service) -> list[APIRouter]:
    router = service.router("Whole texts", detail_refusal)

    @router.post("/v1/forks")
    async def forks(http: Request, body: ForksRequest) -> Any:
        """How likely an outcome is after each token of a text, with 95% intervals and the continuations."""
        # Through `Settings`, as a preset, a story or a soft prompt would name a file of the server's.
        knobs = Settings.of(body.model_extra or {}).changed() | {"max_new_tokens": body.max_new_tokens}
        model = await service.model(body.model)
        program = await run_in_threadpool(forks_program, model, body.prompt, body.text, body.outcome, body.n, **knobs)
        return await analysis_answer(http, model, program, lambda results: results[0].to_dict(), body.stream)

    return [router]
