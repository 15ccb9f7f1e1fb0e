"""The `/v1/why` route: direct logit attribution, attention and the logit lens over HTTP."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, StrictInt
from starlette.concurrency import run_in_threadpool

from playground.errors import ItemList
from playground.request import Request
from playground.sampling.settings import Settings
from playground.server.api.service import Service, detail_refusal
from playground.server.routing import Json


class WhyRequest(BaseModel):
    """A request for direct logit attribution. It also takes `ablate` and the steering knobs."""

    model_config = ConfigDict(extra="allow", json_schema_extra={"examples": [{"prompt": "Once upon a"}]})

    prompt: str | ItemList[StrictInt]
    model: str | None = None
    token: str | StrictInt | None = Field(default=None, description="Its text or id; by default the likeliest")
    versus: str | StrictInt | None = Field(default=None, description="By default the likeliest other token")
    attention: bool = Field(default=False, description="Add the attention, by layer, head and position")
    soft_prompt: str | None = None


def routers(service: Service) -> list[APIRouter]:
    router = service.router("Inside the model", detail_refusal)

    @router.post("/v1/why")
    async def explain_token(body: WhyRequest) -> Any:
        """Split the difference between two tokens' logits among the model's parts and the prompt's tokens."""
        request = service.with_addons(Request(body.prompt, Settings.of(body.model_extra or {})), body.soft_prompt, ())
        why = await run_in_threadpool((await service.model(body.model)).why, request, body.token, body.versus)
        return Json(why.to_dict() | ({"attention": why.attention.tolist()} if body.attention else {}))

    return [router]
