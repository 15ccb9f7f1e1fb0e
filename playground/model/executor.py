"""The tensors' half of a model runner. The runner plans a pass, and an executor computes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from playground.interpret.attribution import Readout, read_out
from playground.model.attention import KVCache, Span
from playground.model.backend import Backend
from playground.model.backends.gpu.graphs import Graphs
from playground.model.backends.gpu.host_logits import host_logits
from playground.model.config import ModelConfig
from playground.model.interventions import Contrast, EditedRows, Edits, MeanInput, Variant
from playground.model.short_head import ShortHead
from playground.model.switches import full_float32, without_cudnn_attention
from playground.model.transformer import Transformer

NO_VARIANTS = "This model runs through transformers, where ablate and steer_strength do not work; switch them off."
_KEPT_VECTORS = 256  # more than the sequences of one pass


@dataclass(frozen=True)
class Work(Span):
    """One sequence's part of a pass. `new` is 0 if all its tokens are cached."""

    tokens: tuple[int, ...]  # one for each slot, and perhaps more that must wait
    count: int  # logits are wanted after this many last slots
    soft_rows: NDArray[np.float32] | None = None  # the embeddings of the first tokens
    variant: Variant | None = None
    is_draft: bool = False  # only likely ids need a logit; a pass has such parts alone, or none

    def inputs(self, start: int, device: torch.device) -> tuple[Tensor | None, Tensor]:
        """From this position on: the soft prompt's rows, if any, and the ids that follow them."""
        soft = () if self.soft_rows is None else self.soft_rows[start : len(self.slots)]
        ids = torch.tensor(self.tokens[start + len(soft) : len(self.slots)], dtype=torch.int64, device=device)
        return torch.tensor(soft, device=device) if len(soft) else None, ids


class Executor(Protocol):
    config: ModelConfig
    device: torch.device
    slots: int  # of its KV cache
    slot_bytes: int
    runs_variants: bool

    @property
    def draft_ids(self) -> NDArray[np.int64] | None:
        """After `run` as a draft: the id of each column of the logits, unless that is its index."""

    def run(self, work: Sequence[Work]) -> Tensor | None:
        """Fill the new slots, in order. Returns the wanted logits, one sequence's after another's."""

    def similarity(self, part: Work) -> float:
        """After `run`: the greatest cosine between the last token's final state and an earlier token's."""

    def read_out(self, part: Work, pair: tuple[int, int]) -> Readout:
        """After `run`: what lies behind the difference of these two ids' logits after the last token."""


def greatest_cosine(states: Tensor) -> float:
    unit = F.normalize(states.float(), dim=-1)
    return float((unit[:-1] @ unit[-1]).max()) if len(unit) > 1 else 0.0


class NativeExecutor:
    """Runs our own network, with all sequences packed into one forward pass."""

    runs_variants = True

    def __init__(self, network: Transformer, backend: Backend, slots: int) -> None:
        self.network, self._attention, self.forward = network, backend.attention, backend.forward(network)
        self.config, self.slots = network.config, slots
        self.device, self._dtype = network.final_norm.weight.device, network.final_norm.weight.dtype
        self.slot_bytes = KVCache.slot_bytes(self.config, self._dtype)
        self._short_head = ShortHead(network, backend)
        self._steering_vectors: dict[Contrast, Tensor] = {}
        self._capture = backend.capture

    @cached_property
    def _cache(self) -> KVCache:
        # Not made earlier, as ZeroGPU would copy all of it to each worker.
        return KVCache(self.config, self.slots + bool(self._capture), self._dtype, self.device)

    @cached_property
    def _graphs(self) -> Graphs | None:
        return Graphs(self.network, self._cache, self._capture(self.device)) if self._capture else None

    @full_float32()
    def run(self, work: Sequence[Work]) -> Tensor | None:
        if spans := [part for part in work if part.new]:
            with without_cudnn_attention(self.device):
                self._fill(spans)
        if not (wanted := [part.slots[-part.count :] for part in work if part.count]):
            return None
        states = self._cache.states.index_select(0, torch.from_numpy(np.concatenate(wanted)).to(self.device))
        if work[0].is_draft and self._short_head.is_short:
            return self._short_head(states, [part.tokens for part in work])
        return host_logits(self.network.head, states)

    @property
    def draft_ids(self) -> NDArray[np.int64] | None:
        return self._short_head.ids if self._short_head.is_short else None

    def _fill(self, spans: Sequence[Work]) -> None:
        x, edits = self._all_embedded(spans), self._edited_rows(spans)
        if self._graphs and not edits and self._graphs.try_pass(x, spans):
            return
        attention = self._attention(self._cache, spans)
        if edits:
            taps = Edits(edits, self.config.head_size)
            states = self.network.through_blocks(self.network.placed(x, attention.positions), attention, taps)
        else:
            states = self.forward(x, attention.positions, attention)
        self._cache.states.index_copy_(0, attention.new_slots, states)

    @full_float32()
    def similarity(self, part: Work) -> float:
        return greatest_cosine(self._cache.states.index_select(0, torch.from_numpy(part.slots).to(self.device)))

    @full_float32()
    def read_out(self, part: Work, pair: tuple[int, int]) -> Readout:
        last, slots = replace(part, new=1), torch.from_numpy(part.slots).to(self.device)
        return read_out(self.network, self._cache, slots, self._embedded(last), self._edited_rows([last]), pair)

    def _edited_rows(self, spans: Sequence[Work]) -> list[EditedRows]:
        edited, start = [], 0
        for part in spans:
            if variant := part.variant:
                vector = variant.strength * self._steering_vector(variant.contrast) if variant.contrast else None
                edited.append(EditedRows(slice(start, start + part.new), len(part.slots) == part.new, variant, vector))
            start += part.new
        return edited

    def _steering_vector(self, contrast: Contrast) -> Tensor:
        vector = self._steering_vectors.pop(contrast, None)
        if vector is None:
            vector = self._mean_input(contrast.toward, contrast.layer) - self._mean_input(contrast.away, contrast.layer)
        self._steering_vectors[contrast] = vector
        if len(self._steering_vectors) > _KEPT_VECTORS:
            del self._steering_vectors[next(iter(self._steering_vectors))]
        return vector

    def _mean_input(self, tokens: tuple[int, ...], layer: int) -> Tensor:
        """From a pass of the intact network, with a cache of its own."""
        size, taps = len(tokens), MeanInput(layer)
        part, cache = Work(np.arange(size), size, tokens, 0), KVCache(self.config, size, self._dtype, self.device)
        attention = self._attention(cache, [part])
        self.network.through_blocks(self.network.placed(self._embedded(part), attention.positions), attention, taps)
        return taps.mean

    def _all_embedded(self, spans: Sequence[Work]) -> Tensor:
        if any(part.soft_rows is not None and len(part.slots) - part.new < len(part.soft_rows) for part in spans):
            return torch.cat([self._embedded(part) for part in spans])
        ids = [token for part in spans for token in part.tokens[len(part.slots) - part.new : len(part.slots)]]
        return self.network.embed(torch.from_numpy(np.array(ids, np.int64)).to(self.device))

    def _embedded(self, part: Work) -> Tensor:
        soft, ids = part.inputs(len(part.slots) - part.new, self.device)
        real = self.network.embed(ids)
        return real if soft is None else torch.cat([soft.to(real), real])
