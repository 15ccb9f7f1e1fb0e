"""Activations at named hook points (sites), and the gradients of a logit difference there."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from playground.engine.engine_client import Program
from playground.engine.model_requests import ModelAccess, ModelInput, finite, of_real_ids
from playground.interpret.analysis import batches, whole
from playground.interpret.why import Pair
from playground.model.executor import Work
from playground.model.sites import Site, SiteEdit
from playground.model.switches import full_float32

_TOKENS_PER_PASS = 256  # of several texts; it bounds a backward pass's memory, and how long other jobs wait


def sites_program(texts: Sequence[ModelInput], sites: Sequence[Site], pair: Pair | None = None) -> Program:
    """An engine job that yields, batch by batch, each text's activations at these hook points (sites).

    With a `pair` of tokens, it yields the gradients of their logit difference there.
    """
    return Program.stepping(partial(_at_sites, texts, sites, pair), passes=len(texts))


def _at_sites(
    texts: Sequence[ModelInput], sites: Sequence[Site], pair: Pair | None, model: ModelAccess
) -> Iterator[Any]:
    for part in batches([len(text.tokens) for text in texts], _TOKENS_PER_PASS):
        works = list(map(whole, texts[part]))
        found = _gradients(model, works, sites, pair) if pair else model.executor.activations(works, sites)
        yield [[own[site].cpu().numpy() for site in sites] for own in found]


@full_float32()
@torch.enable_grad()
def _gradients(model: ModelAccess, texts: list[Work], sites: Sequence[Site], pair: Pair) -> list[dict[Site, Tensor]]:
    """For each text, the gradient of the two tokens' logit difference at each hook point (site).

    It is taken as the gradient of a zero that is added there.
    """
    zeros: list[dict[Site, Tensor]] = [{} for _ in texts]

    def add_zero(own: dict[Site, Tensor], site: Site, x: Tensor, _: Tensor) -> Tensor:
        own[site] = torch.zeros_like(x, requires_grad=True)
        return x + own[site]

    edits = [[SiteEdit(site, partial(add_zero, own, site)) for site in dict.fromkeys(sites)] for own in zeros]
    logits = model.executor.run_uncached(list(map(Work.with_edits, texts, edits))).float()
    real = finite(of_real_ids(logits.detach().cpu().numpy().copy(), model.tokenizer))
    ids = torch.tensor(list(map(pair.settled, real)), device=logits.device)
    lead = torch.sub(*logits.gather(1, ids).T).sum()
    gradients = iter(
        torch.autograd.grad(lead, [zero for own in zeros for zero in own.values()], materialize_grads=True)
    )
    return [{site: next(gradients) for site in own} for own in zeros]
