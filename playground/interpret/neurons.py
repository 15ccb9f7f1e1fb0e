"""Analyses of single MLP neurons: their top-activating tokens, and their direct effect on a logit difference."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from playground.engine.arguments import request_of
from playground.engine.context import prompt_ids
from playground.engine.engine_client import Program, Progress
from playground.engine.frontend import Frontend
from playground.engine.model_info import ModelInfo
from playground.engine.model_requests import ModelAccess, ModelInput, of_real_ids
from playground.errors import PlaygroundError, brief
from playground.interpret.analysis import batches, whole
from playground.interpret.attribution import direction_before, lead_direction
from playground.model.executor import NativeExecutor, Work
from playground.model.sites import Site

_BEFORE, _AFTER = 12, 3  # tokens of context
_PROMOTED = 6


class Example(NamedTuple):
    """A top-activating example of a neuron: the activation, the token, and the text around it."""

    activation: float
    text: int  # its index among the texts
    position: int
    token: str
    context: str  # the words around it, with the token in «»


class Neuron(NamedTuple):
    """One MLP neuron's activation, its direct contribution to a logit difference, and the tokens that it promotes."""

    name: str
    activation: float
    contribution: float  # direct, in logits, as `why` defines it
    promotes: list[str]  # the tokens whose logits it raises most at this activation's sign


def top_activations_program(model: Frontend, texts: Iterable[Any], names: Sequence[str], k: int) -> Program:
    """An engine job that finds each named neuron's `k` top-activating tokens in these texts, the strongest first."""
    model.client.info.check_has_known_parts()
    info, sites = model.client.info, list(map(model.client.info.site, names))
    if wrong := [site for site in sites if site.kind != "neurons" or site.unit is None]:
        raise PlaygroundError(f"{wrong[0]} has more than one figure for each token; name a neuron, as in neuron 3.100.")
    if type(k) is not int or k < 1:
        raise PlaygroundError(f"k must be a whole number from 1 up, not {brief(k)}.")
    if not isinstance(texts, Iterable) or not (texts := [texts] if isinstance(texts, str) else list(texts)):
        raise PlaygroundError(f"texts must be a list with at least one text, not {brief(texts)}.")
    ids = []
    for request in (request_of(text, None, {}) for text in texts):
        model.guard.check(request)
        own = model.model_input(request)[0].tokens if request.messages else prompt_ids(request.prompt, model.tokenizer)
        ids.append(tuple(own))
    tokens = sum(map(len, ids))
    return Program.stepping(partial(_top, ids, sites, k, info.context), passes=tokens // 256, memory=40 * tokens)


def _top(texts: list[tuple[int, ...]], sites: list[Site], k: int, context: int, model: ModelAccess) -> Iterator[Any]:
    # A text that is longer than the context is read in parts.
    windows = [(number, start) for number, ids in enumerate(texts) for start in range(0, len(ids), context)]
    lengths = [min(context, len(texts[number]) - start) for number, start in windows]
    best: list[list[tuple[float, int, int]]] = [[] for _ in sites]
    for part in batches(lengths, model.chunk):
        works = [Work.whole(texts[number][start : start + context]) for number, start in windows[part]]
        for (number, start), found in zip(windows[part], model.executor.activations(works, sites), strict=True):
            for own, site in zip(best, sites, strict=True):
                values, places = (tensor.tolist() for tensor in found[site].topk(min(k, len(found[site]))))
                new = [(-value, number, start + place) for value, place in zip(values, places, strict=True)]
                own[:] = heapq.nsmallest(k, own + new)
        yield Progress(part.stop, len(windows))

    def example(negated: float, number: int, at: int) -> Example:
        ids, decode, token = texts[number], model.tokenizer.decode, model.tokenizer.label(texts[number][at])
        around = f"{decode(ids[max(0, at - _BEFORE) : at])}«{token}»{decode(ids[at + 1 : at + 1 + _AFTER])}"
        return Example(-negated, number, at, token, around)

    yield [[example(*entry) for entry in own] for own in best]


def strongest_neurons_program(
    info: ModelInfo, text: ModelInput, layer: int, pair: tuple[int, int], count: int
) -> Program:
    """An engine job that finds the `count` neurons of one MLP that contribute most to two ids' logit difference."""
    site = info.site(f"neurons {layer}")
    if info.sites is not None or info.config.block == "post_norm":
        raise PlaygroundError(f"The logits of {info.name} cannot be split among its neurons.")
    return Program.stepping(partial(_strongest, text, site, pair, count), passes=1)


def _strongest(text: ModelInput, site: Site, pair: tuple[int, int], count: int, model: ModelAccess) -> Iterator[Any]:
    executor, stream = model.executor, Site("resid", model.executor.config.layers)
    (found,) = executor.activations([whole(text)], [site, stream])
    assert isinstance(executor, NativeExecutor)
    network: Any = executor.network
    block, norm, activations = network.blocks[site.layer], network.final_norm, found[site][-1]
    columns, bias = block.mlp_out.dense()
    writes = columns.T * activations[:, None]  # what each neuron adds to the stream
    if executor.config.block == "sandwich":
        after = block.mlp_out_norm
        writes = after.weight * after.centred(writes) * after.scale(writes.sum(0) + bias)
    parts = writes @ direction_before(norm, found[stream][-1], lead_direction(executor, [pair])[0][0])
    best = parts.abs().topk(min(count, len(parts))).indices
    states = torch.cat([norm.weight * norm.centred(writes[best]), writes.new_zeros(1, writes.shape[1])])
    logits = network.head(states.to(norm.weight.dtype)).float()
    raised = torch.from_numpy(of_real_ids((logits[:-1] - logits[-1]).cpu().numpy(), model.tokenizer))
    yield [
        Neuron(
            str(site._replace(unit=at)), float(activations[at]), float(parts[at]), list(map(model.tokenizer.label, ids))
        )
        for at, ids in zip(best.tolist(), raised.topk(min(_PROMOTED, raised.shape[1])).indices.tolist(), strict=True)
    ]
