"""Activations at named sites, and the gradients of a logit difference there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from playground.engine.engine_client import Program, Publish
from playground.engine.model_requests import Decoder, ModelAccess, ModelInput, UncachedRequest, finite, of_real_ids
from playground.interpret.why import Pair
from playground.model.executor import Work
from playground.model.sites import Site, SiteEdit
from playground.model.switches import full_float32

_TOKENS_PER_PASS = 256  # of several texts; it bounds a backward pass's memory, and how long other jobs wait


@dataclass(frozen=True, eq=False)
class _SitesRequest(UncachedRequest):
    """A request for each text's activations at these sites or, with a pair of tokens for each, its gradients."""

    texts: Sequence[ModelInput]
    sites: Sequence[Site]
    pairs: Sequence[Pair] = ()

    def run(self, model: ModelAccess) -> list[list[Tensor]]:
        texts = [Work.whole(text.tokens, text.soft_rows, text.intervention) for text in self.texts]
        found = self._gradients(model, texts) if self.pairs else model.executor.activations(texts, self.sites)
        return [[own[site].cpu() for site in self.sites] for own in found]

    @full_float32()
    @torch.enable_grad()
    def _gradients(self, model: ModelAccess, texts: list[Work]) -> list[dict[Site, Tensor]]:
        """The gradient at a site is that of a zero which is added there."""
        zeros: list[dict[Site, Tensor]] = [{} for _ in texts]

        def add_zero(own: dict[Site, Tensor], site: Site, x: Tensor, _: Tensor) -> Tensor:
            own[site] = torch.zeros_like(x, requires_grad=True)
            return x + own[site]

        edits = [[SiteEdit(site, partial(add_zero, own, site)) for site in dict.fromkeys(self.sites)] for own in zeros]
        logits = model.executor.run_uncached(list(map(Work.with_edits, texts, edits))).float()
        real = finite(of_real_ids(logits.detach().cpu().numpy().copy(), model.tokenizer))
        ids = torch.tensor(list(map(Pair.settled, self.pairs, real)), device=logits.device)
        lead = torch.sub(*logits.gather(1, ids).T).sum()
        inputs = [zero for own in zeros for zero in own.values()]
        gradients = iter(torch.autograd.grad(lead, inputs, materialize_grads=True))
        return [{site: next(gradients) for site in own} for own in zeros]


def sites_program(texts: Sequence[ModelInput], sites: Sequence[Site], pairs: Sequence[Pair] = ()) -> Program:
    """The program that publishes a list for each text: its activations at the sites or, with `pairs`, its gradients."""
    return Program(partial(_in_turn, [_SitesRequest(texts[part], sites, pairs[part]) for part in _batches(texts)]))


def _in_turn(requests: Sequence[_SitesRequest], publish: Publish) -> Decoder:
    for request in requests:
        for result in (yield [request])[0]:
            publish(result)


def _batches(texts: Sequence[ModelInput]) -> Iterator[slice]:
    start = tokens = 0
    for end, text in enumerate(texts, 1):
        tokens += len(text.tokens)
        if end == len(texts) or tokens + len(texts[end].tokens) > _TOKENS_PER_PASS:
            yield slice(start, end)
            start, tokens = end, 0
