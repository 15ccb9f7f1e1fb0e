"""The routes for patching, circuits, head scores and a neuron's top activations."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import ConfigDict, Field, StrictInt
from starlette.concurrency import run_in_threadpool

from playground.errors import ItemDict, ItemList
from playground.interpret.analysis import PromptPair, prompt_pairs
from playground.interpret.circuits import circuit_program
from playground.interpret.heads import KINDS, head_scores_program
from playground.interpret.neurons import top_activations_program
from playground.interpret.patching import patching_program
from playground.language_model import LanguageModel
from playground.sampling.settings import Settings
from playground.server.api.analyses import AnalysisRequest, analysis_answer
from playground.server.api.service import Service, detail_refusal

_Prompt = str | ItemList[StrictInt] | ItemList[ItemDict[str, str]]
_Token = str | StrictInt
_EXAMPLE: dict[str, Any] = {"prompts": "The cat saw the dog. The", "contrasts": "The fox saw the dog. The"}


class _PairsRequest(AnalysisRequest):
    """The body of a patching request: clean and corrupted prompts.

    Each field is one value, or a list of one per pair.
    """

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompts: _Prompt | ItemList[_Prompt]
    contrasts: _Prompt | ItemList[_Prompt]
    token: _Token | ItemList[_Token] | None = Field(default=None, description="By default the prompt's likeliest")
    versus: _Token | ItemList[_Token] | None = Field(default=None, description="By default the contrast's likeliest")

    def pairs(self, model: LanguageModel) -> list[PromptPair]:
        knobs = Settings.of(self.model_extra or {}).changed()
        return prompt_pairs(model, self.prompts, self.contrasts, self.token, self.versus, **knobs)


class PatchRequest(_PairsRequest):
    """A request for activation patching. It also takes `ablate` and the steering knobs."""

    model_config = ConfigDict(extra="allow")

    by_position: bool = Field(
        default=False, description="Add the effects of the residual stream, by layer and position"
    )


class CircuitRequest(_PairsRequest):
    """A request for a circuit."""

    edges: StrictInt = 300


class TopActivationsRequest(AnalysisRequest):
    """A request for the tokens on which a neuron fires most."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"texts": ["Once upon a time"], "site": "neuron 0.1"}]})

    texts: ItemList[_Prompt]
    site: str
    k: StrictInt = 10


def routers(service: Service) -> list[APIRouter]:
    router = service.router("Inside the model", detail_refusal)

    @router.post("/v1/patch")
    async def patch(http: Request, body: PatchRequest) -> Any:
        """Activation patching: the share of the prompt-contrast logit gap that each head and MLP restores."""
        model = await service.model(body.model)
        program = patching_program(model.client.info, await run_in_threadpool(body.pairs, model), body.by_position)

        def to_json(results: list[Any]) -> Any:
            return results[0].to_dict() | ({"by_position": results[1].tolist()} if body.by_position else {})

        return await analysis_answer(http, model, program, to_json, body.stream)

    @router.post("/v1/circuit")
    async def circuit(http: Request, body: CircuitRequest) -> Any:
        """Find a circuit: the edges that carry most of the prompt-contrast logit gap, and its faithfulness."""
        model = await service.model(body.model)
        program = circuit_program(model.client.info, await run_in_threadpool(body.pairs, model), [body.edges])
        return await analysis_answer(http, model, program, lambda results: results[0].to_dict(), body.stream)

    @router.post("/v1/head_scores")
    async def head_scores(http: Request, body: AnalysisRequest) -> Any:
        """Each head's induction, previous-token and duplicate-token score."""
        model = await service.model(body.model)

        def to_json(results: list[Any]) -> Any:
            return {head: dict(zip(KINDS, scores, strict=True)) for head, scores in results[0].items()}

        return await analysis_answer(http, model, head_scores_program(model.client.info), to_json, body.stream)

    @router.post("/v1/top_activations")
    async def top_activations(http: Request, body: TopActivationsRequest) -> Any:
        """The tokens of these texts on which a neuron fires most."""
        service.limits.check("batch", body.k)
        service.limits.check("prompt", sum(map(len, body.texts)) + len(body.texts))
        model = await service.model(body.model)
        program = await run_in_threadpool(top_activations_program, model, body.texts, [body.site], body.k)

        def to_json(results: list[Any]) -> Any:
            return [example._asdict() for example in results[0][0]]

        return await analysis_answer(http, model, program, to_json, body.stream)

    return [router]
