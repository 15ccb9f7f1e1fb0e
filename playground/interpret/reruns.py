"""Many forward passes of one text, each with one activation edited, which skip all that the edit cannot change."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from playground.engine.model_requests import ModelAccess
from playground.interpret.analysis import batches
from playground.interpret.attribution import lead_direction
from playground.model.executor import NativeExecutor, Work
from playground.model.interventions import Intervention
from playground.model.sites import Site, SiteEdit


class Rerun(NamedTuple):
    """One patched forward pass to run: its activation edit, and the first position that the edit changes."""

    edit: SiteEdit
    first_position: int


def leads_after(
    model: ModelAccess, text: Work, pair: tuple[int, int], reruns: Sequence[Rerun]
) -> Iterator[dict[int, float]]:
    """Yield two token ids' logit difference under each activation edit in `reruns`, as dicts by the edit's index.

    There is a dict for each forward pass, and the edits of the last layers come first.
    """
    order = sorted(range(len(reruns)), key=lambda number: -reruns[number].edit.site.layer)
    executor, rows = model.executor, max(len(text.tokens), model.chunk // 3)
    skipping = _Skipping(executor, text, pair, rows) if isinstance(executor, NativeExecutor) else None
    sizes = [len(text.tokens) - (reruns[number].first_position if skipping else 0) for number in order]
    for part in batches(sizes, rows):
        batch = [reruns[number] for number in order[part]]
        if skipping:
            leads = skipping.leads(batch)
        else:
            logits = executor.run_uncached([text.with_edits([rerun.edit]) for rerun in batch]).float()
            leads = logits[:, pair[0]] - logits[:, pair[1]]
        yield dict(zip(order[part], leads.tolist(), strict=True))


class _Skipping:
    """Runs patched forward passes from the edited layer and position on, reusing the unpatched run before that."""

    def __init__(self, executor: NativeExecutor, text: Work, pair: tuple[int, int], rows: int) -> None:
        self._executor, self._cache = executor, executor.new_cache(len(text.tokens) + rows)
        own = executor.edits_of(text)
        self._text, self._streams = replace(text, intervention=Intervention(edits=tuple(own))), list[Tensor]()

        def record(x: Tensor, _: Tensor) -> Tensor:
            self._streams.append(x.clone())
            return x

        # Before the text's own edits, which a rerun applies again.
        recorders = [SiteEdit(Site("resid", layer), record) for layer in range(executor.config.layers + 1)]
        executor.final_states([replace(text, intervention=Intervention(edits=(*recorders, *own)))], self._cache)
        self._direction, self._bias = lead_direction(executor, [pair])

    def leads(self, reruns: Sequence[Rerun]) -> Tensor:
        length, spans, free = len(self._text.tokens), [], len(self._text.tokens)
        for edit, first in reruns:
            slots = np.concatenate([np.arange(first), np.arange(free, free := free + length - first)])
            spans.append(replace(self._text, slots=slots, new=length - first).with_edits([edit]))
        layer = min(rerun.edit.site.layer for rerun in reruns)
        stream = torch.cat([self._streams[layer][rerun.first_position :] for rerun in reruns])
        states = self._executor.final_states(spans, self._cache, resume=(layer, stream))
        return states[np.cumsum([span.new for span in spans]) - 1].float() @ self._direction[0] + self._bias
