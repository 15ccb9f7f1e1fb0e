"""The `/v1/detect` route, which tests a text for a watermark."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field, SecretStr, StrictInt
from starlette.concurrency import run_in_threadpool

from playground.errors import ClosedModel, ItemList
from playground.server.api.service import Service, detail_refusal
from playground.server.routing import Json


class DetectRequest(ClosedModel):
    """A text, or its token ids, and the `watermark_key` to look for."""

    text: str | ItemList[StrictInt] = Field(examples=["Once upon a time there was a king."])
    key: SecretStr = Field(examples=["secret"])
    model: str | None = None


def routers(service: Service) -> list[APIRouter]:
    router = service.router("Watermarks", detail_refusal)

    @router.post("/v1/detect")
    async def detect_watermark(body: DetectRequest) -> Any:
        """The probability of so much evidence in a text without this key's watermark, and each token's evidence."""
        model = await service.model(body.model)

        def answer() -> Json:
            found = model.detect(body.text, key=body.key)
            return Json({**found.summary(), "token_ids": found.token_ids, "evidence": found.evidence})

        return await run_in_threadpool(answer)

    return [router]
