"""Executors: they hold a model's weights and KV cache, and compute the passes that the runner plans."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor

from playground.model.attention import EditedAttention, KVCache, Span, packed_rows, positions_and_slots
from playground.model.backend import Backend, Summarise
from playground.model.backends.gpu.graphs import Graphs
from playground.model.backends.gpu.host_logits import ROWS_AT_ONCE, host_logits
from playground.model.config import ModelConfig
from playground.model.interventions import Intervention, MeanOf
from playground.model.short_head import ShortHead
from playground.model.sites import PassEdits, Site, SiteEdit
from playground.model.switches import full_float32, without_cudnn_attention
from playground.model.transformer import Transformer

_KEPT_MEANS = 512  # more than the sequences of one pass need


@dataclass(frozen=True)
class Work(Span):
    """One sequence's input to a forward pass: its tokens, KV cache slots and edits. `new` is 0 if all are cached."""

    tokens: tuple[int, ...]  # one for each slot, and perhaps more that must wait
    count: int  # logits are wanted after this many last slots
    soft_rows: NDArray[np.float32] | None = None  # the embeddings of the first tokens
    intervention: Intervention | None = None
    is_draft: bool = False  # only likely ids need a logit; a pass has such parts alone, or none

    @classmethod
    def whole(
        cls,
        tokens: tuple[int, ...],
        soft_rows: NDArray[np.float32] | None = None,
        intervention: Intervention | None = None,
    ) -> "Work":
        """The input of a forward pass over all of these tokens, without the KV cache, for the last token's logits."""
        return cls(np.arange(len(tokens)), len(tokens), tokens, 1, soft_rows, intervention)

    def with_edits(self, edits: Sequence[SiteEdit]) -> "Work":
        """A copy of this sequence's forward-pass input with further activation edits, which act after its own."""
        own = self.intervention or Intervention()
        return replace(self, intervention=replace(own, edits=(*own.edits, *edits)))

    def inputs(self, start: int, device: torch.device) -> tuple[Tensor | None, Tensor]:
        """The soft prompt's rows from this position on, if any, and the ids that follow them."""
        soft = () if self.soft_rows is None else self.soft_rows[start : len(self.slots)]
        ids = torch.tensor(self.tokens[start + len(soft) : len(self.slots)], dtype=torch.int64, device=device)
        return torch.tensor(soft, device=device) if len(soft) else None, ids


class _AllRecorded(BaseException):
    """An exception that ends a forward pass early, once the last wanted activation has been recorded."""


class Executor(ABC):
    """The base class that holds a model's weights and KV cache, and computes its forward passes."""

    config: ModelConfig
    device: torch.device
    slots: int  # of its KV cache
    slot_bytes: int
    sites: frozenset[tuple[str, int]] | None = None  # the kinds and layers that it can reach, if not all
    is_foreign = False  # it runs the user's own code, of whose layers nothing is known

    @abstractmethod
    def run(self, work: Sequence[Work]) -> Tensor | None:
        """Run one forward pass, filling the new KV cache slots in order. Returns the wanted logits, by sequence."""

    def run_on_device(self, work: Sequence[Work]) -> Tensor | None:
        """Run one forward pass as `run` does, but the logits that it returns may stay on the GPU."""
        return self.run(work)

    def summariser(self, size: int) -> Summarise | None:
        """A function that finds the top tokens and softmax sums of rows of `size` logits; None if there is none."""
        return None

    @abstractmethod
    def run_uncached(self, texts: Sequence[Work]) -> Tensor:
        """Each text's last-token logits, from a differentiable pass over the whole text that bypasses the KV cache."""

    @abstractmethod
    def rerun_last_token(self, part: Work) -> None:
        """Run a cached text's last token through the network again, so that hooks can record its activations."""

    @abstractmethod
    def similarity(self, part: Work) -> float:
        """The greatest cosine between the last token's final hidden state and an earlier token's. Call `run` first."""

    @property
    def has_stopped(self) -> bool:
        """Whether the tensor-parallel processes that held the model's weights have died."""
        return False

    @property
    def draft_ids(self) -> NDArray[np.int64] | None:
        """The token id of each logit column when the model drafts with a reduced vocabulary; else None."""
        return None

    def activations(self, texts: Sequence[Work], sites: Sequence[Site]) -> list[dict[Site, Tensor]]:
        """The activations of each whole text at these hook points (sites), after its own edits."""
        found: list[dict[Site, Tensor]] = [{} for _ in texts]

        def record(own: dict[Site, Tensor], site: Site, x: Tensor, _: Tensor) -> Tensor:
            own[site] = x
            if len(found[-1]) == len(wanted):
                raise _AllRecorded
            return x

        wanted = dict.fromkeys(sites)
        recorders = [[SiteEdit(site, partial(record, own, site)) for site in wanted] for own in found]
        with suppress(_AllRecorded):
            self.run_uncached(list(map(Work.with_edits, texts, recorders)))
        return found

    def edits_of(self, part: Work) -> list[SiteEdit]:
        return part.intervention.site_edits(self._mean) if part.intervention else []

    @cached_property
    def _means(self) -> LRUCache[MeanOf, dict[Site, Tensor]]:
        return LRUCache(_KEPT_MEANS)

    def _mean(self, of: MeanOf) -> dict[Site, Tensor]:
        if of not in self._means:
            with torch.no_grad():
                (found,) = self.activations([Work.whole(of.tokens)], of.sites)
            self._means[of] = {site: x[1:].mean(0) for site, x in found.items()}
        return self._means[of]


def greatest_cosine(states: Tensor) -> float:
    """The greatest cosine between the last row and an earlier one."""
    unit = F.normalize(states.float(), dim=-1)
    return float((unit[:-1] @ unit[-1]).max()) if len(unit) > 1 else 0.0


class NativeExecutor(Executor):
    """Runs forward passes on our own Transformer and its KV cache, with all sequences packed into one batch."""

    def __init__(self, network: Transformer, backend: Backend, slots: int) -> None:
        self.network, self._attention, self.forward = network, backend.attention, backend.forward(network)
        self.config, self.slots = network.config, slots
        self.device, self._dtype = network.final_norm.weight.device, network.final_norm.weight.dtype
        self.slot_bytes = KVCache.slot_bytes(self.config, self._dtype)
        self._short_head = ShortHead(network, backend)
        self._capture, self._plain_pass = backend.capture, backend.plain_pass
        self._backend = backend

    @cached_property
    def cache(self) -> KVCache:
        """The KV cache, allocated on first use, as ZeroGPU would copy an existing one to each worker."""
        return self.new_cache(self.slots + bool(self._capture))

    @cached_property
    def _graphs(self) -> Graphs | None:
        return Graphs(self.network, self.cache, self._capture(self.device)) if self._capture else None

    @property
    def draft_ids(self) -> NDArray[np.int64] | None:
        return self._short_head.ids if self._short_head.is_short else None

    def summariser(self, size: int) -> Summarise | None:
        return self._backend.summariser(size)

    def run_on_device(self, work: Sequence[Work]) -> Tensor | None:
        return self.run(work) if self.device.type == "cpu" else self._run(work, ROWS_AT_ONCE)

    def run(self, work: Sequence[Work]) -> Tensor | None:
        return self._run(work, 0)

    @full_float32()
    def _run(self, work: Sequence[Work], most_on_device: int) -> Tensor | None:
        if spans := [part for part in work if part.new]:
            with without_cudnn_attention(self.device):
                self._fill(spans)
        if not (wanted := [part.slots[-part.count :] for part in work if part.count]):
            return None
        with self._plain_pass():
            states = self.cache.states.index_select(0, self._on_device(np.concatenate(wanted)))
            if not (work[0].is_draft and self._short_head.is_short):
                head = self.network.head
                return head(states) if len(states) <= most_on_device else host_logits(head, states)
        return self._short_head(states, [part.tokens for part in work])  # it makes a layer, which counts the threads

    @full_float32()
    def run_uncached(self, texts: Sequence[Work]) -> Tensor:
        rows = packed_rows(texts)
        spans = [replace(text, slots=text.slots + own.start) for text, own in zip(texts, rows, strict=True)]
        # A write to a cache has no gradient. Without one, the backend's attention gives generation's very numbers.
        states = self.final_states(spans, None if torch.is_grad_enabled() else self.new_cache(rows[-1].stop))
        logits: Tensor = self.network.head(states[[own.stop - 1 for own in rows]])
        return logits

    def rerun_last_token(self, part: Work) -> None:
        self.final_states([replace(part, new=1)], self.cache, writes=False)

    @full_float32()
    def similarity(self, part: Work) -> float:
        return greatest_cosine(self.cache.states.index_select(0, self._on_device(part.slots)))

    def new_cache(self, slots: int) -> KVCache:
        return KVCache(self.config, slots, self._dtype, self.device)

    @full_float32()
    def final_states(
        self,
        spans: Sequence[Work],
        cache: KVCache | None,
        writes: bool = True,
        resume: tuple[int, Tensor] | None = None,
    ) -> Tensor:
        """The new tokens' final hidden states under their edits. Their keys and values go to `cache` if it `writes`.

        `resume` is a layer and its input, to start from in place of the embeddings.
        """
        edits, backend = self._pass_edits(spans), self._attention(cache, spans) if cache and writes else None
        positions = self._on_device(positions_and_slots(spans)[0])
        attention = EditedAttention(self.config, spans, positions, edits, cache, backend)
        with without_cudnn_attention(self.device):
            if resume:
                return self.network.from_layer(resume[0], resume[1].to(self._dtype), attention, edits)
            x = self.network.with_positions(self._embedded(spans), positions)
            return self.network.through_blocks(x, attention, edits)

    def _fill(self, spans: Sequence[Work]) -> None:
        if any(part.intervention for part in spans):
            states = self.final_states(spans, self.cache)
            self.cache.states.index_copy_(0, self._on_device(positions_and_slots(spans)[1]), states)
            return
        with self._plain_pass():
            x = self._embedded(spans)
            if not (self._graphs and self._graphs.try_pass(x, spans)):
                attention = self._attention(self.cache, spans)
                self.cache.states.index_copy_(0, attention.new_slots, self.forward(x, attention.positions, attention))

    def _pass_edits(self, spans: Sequence[Work]) -> PassEdits:
        edits = PassEdits()
        for part, rows in zip(spans, packed_rows(spans), strict=True):
            if part.intervention:
                positions = torch.arange(len(part.slots) - part.new, len(part.slots), device=self.device)
                edits.add(self.edits_of(part), rows, positions)
        return edits

    def _embedded(self, spans: Sequence[Work]) -> Tensor:
        """The embeddings of the new tokens, soft prompts included."""
        if any(part.soft_rows is not None and len(part.slots) - part.new < len(part.soft_rows) for part in spans):
            inputs = [part.inputs(len(part.slots) - part.new, self.device) for part in spans]
            parts = [rows for soft, ids in inputs for rows in (soft, self.network.embed(ids)) if rows is not None]
            return torch.cat(parts).to(self._dtype)
        ids = [token for part in spans for token in part.tokens[len(part.slots) - part.new : len(part.slots)]]
        return self.network.embed(self._on_device(np.array(ids, np.int64)))

    def _on_device(self, indices: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(indices).to(self.device)
