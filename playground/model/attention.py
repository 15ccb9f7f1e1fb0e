"""The KV cache, and the reference attention over it for several sequences packed into one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from playground.model.config import ModelConfig
from playground.model.rotary import Rotary
from playground.model.sites import PassEdits


class KVCache:
    """The KV cache, with one slot per token: its keys and values in every layer, and its final hidden state.

    With the final state, the logits after any cached token cost one matmul and no forward pass.
    On a CPU, slots take memory only once they are written.
    """

    def __init__(self, config: ModelConfig, slots: int, dtype: torch.dtype, device: torch.device) -> None:
        self.config = config
        shape = (config.layers, config.kv_heads, slots, config.head_size)
        self.keys = torch.empty(shape, dtype=dtype, device=device)
        self.values = torch.empty(shape, dtype=dtype, device=device)
        self.states = torch.empty((slots, config.width), dtype=dtype, device=device)

    @staticmethod
    def slot_bytes(config: ModelConfig, dtype: torch.dtype) -> int:
        return (2 * config.layers * config.kv_heads * config.head_size + config.width) * dtype.itemsize


@dataclass(frozen=True)
class Span:
    """One sequence's KV cache slots, from its first token on. This pass fills the last `new` of them."""

    slots: NDArray[np.int64]
    new: int


def positions_and_slots(spans: Sequence[Span]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each new token's position in its sequence, and its slot."""
    positions = [np.arange(len(span.slots) - span.new, len(span.slots)) for span in spans]
    return np.concatenate(positions), np.concatenate([span.slots[-span.new :] for span in spans])


def packed_rows(spans: Sequence[Span]) -> list[slice]:
    """For each sequence, the slice of the packed batch that holds its new tokens."""
    ends = accumulate(span.new for span in spans)
    return [slice(end - span.new, end) for span, end in zip(spans, ends, strict=True)]


class PassAttention(Protocol):
    """A backend's attention for one pass. It stores the new keys and values, and returns the heads' mixed values."""

    positions: Tensor
    new_slots: Tensor

    def __call__(self, layer: int, qkv: Tensor) -> Tensor: ...


MakeAttention = Callable[[KVCache, Sequence[Span]], PassAttention]


class PackedAttention:
    """A pass's attention in plain PyTorch. All new keys are stored before any is read, so spans may share them."""

    def __init__(self, cache: KVCache, spans: Sequence[Span]) -> None:
        device = cache.keys.device
        self._cache, self._spans = cache, spans
        self.positions, self.new_slots = (torch.from_numpy(array).to(device) for array in positions_and_slots(spans))
        self._rotaries = {
            local: Rotary(cache.config, self.positions, local) for local in {False, bool(cache.config.local_layers)}
        }
        self._reads = [_selector(span.slots, device) for span in spans]

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        config = self._cache.config
        turned = self._rotaries[config.window_of(layer) > 0].split(qkv)
        queries, new_keys, new_values = (part.transpose(0, 1) for part in turned)
        keys, values = self._cache.keys[layer], self._cache.values[layer]
        keys[:, self.new_slots], values[:, self.new_slots] = new_keys.to(keys.dtype), new_values
        parts = zip(queries.split([span.new for span in self._spans], dim=1), self._reads, strict=True)
        mixed = [attend(config, layer, part, keys[:, slots], values[:, slots]) for part, slots in parts]
        return torch.cat(mixed).to(qkv.dtype)


class EditedAttention:
    """Attention for a pass in which attention patterns may be read or edited.

    Fused kernels never form the pattern, so sequences that need theirs are computed again in plain PyTorch. Without a
    `backend` every sequence is, from the keys in `cache`, or with no cache from this pass's keys.
    """

    def __init__(
        self,
        config: ModelConfig,
        spans: Sequence[Span],
        positions: Tensor,
        edits: PassEdits,
        cache: KVCache | None,
        backend: PassAttention | None,
    ) -> None:
        self._config, self._positions, self._edits = config, positions, edits
        self._cache, self._backend = cache, backend
        self._sequences = list(zip(spans, packed_rows(spans), strict=True))

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        if self._backend and not self._edits.has(layer, "attention"):
            return self._backend(layer, qkv)
        config = self._config
        turned = Rotary(config, self._positions, config.window_of(layer) > 0).split(qkv)
        mixed = self._backend(layer, qkv.clone()) if self._backend else None  # a kernel overwrites its input
        parts = []
        for span, rows in self._sequences:
            edit = self._edits.of_pattern(layer, rows)
            if mixed is not None and not edit:
                parts.append(mixed[rows])
                continue
            queries, keys, values = (part[rows].transpose(0, 1) for part in turned)
            if self._cache:
                slots = _selector(span.slots, qkv.device)
                keys, values = self._cache.keys[layer][:, slots], self._cache.values[layer][:, slots]
            # A softmax ignores what all keys share, and in Pythia that part is so large that it would swamp the rest.
            keys = keys.float() - keys[:, :1].detach()
            parts.append(attend(config, layer, queries, keys, values, edit).to(qkv.dtype))
        return torch.cat(parts)


def _selector(slots: NDArray[np.int64], device: torch.device) -> slice | Tensor:
    """An index for these slots: a slice if they are consecutive, which avoids a copy."""
    if (np.diff(slots) == 1).all():
        return slice(int(slots[0]), int(slots[-1]) + 1)
    return torch.from_numpy(slots).to(device)


def visible_keys(new: int, total: int, window: int, device: torch.device) -> Tensor:
    """The causal mask of the last `new` positions over `total` keys, with a sliding `window` unless that is 0."""
    visible = torch.ones(new, total, dtype=torch.bool, device=device).tril(total - new)
    return visible.triu(total - new - window + 1) if window else visible


def attend(
    config: ModelConfig,
    layer: int,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    edit: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Causal attention of one sequence's last tokens, from [head, position, size] to [position, heads * size].

    `edit` may replace the attention pattern. It always runs in float32, as small Pythias' scores overflow float16.
    """
    new, window = queries.shape[1], config.window_of(layer)
    if window and not edit:
        keys, values = keys[:, 1 - window - new :], values[:, 1 - window - new :]
    (kv_heads, total, size), q, k, v = keys.shape, queries.float(), keys.float(), values.float()
    visible = visible_keys(new, total, window, keys.device)
    if edit:
        scores = (q.reshape(kv_heads, -1, size) @ k.mT).view(-1, new, total) * config.score_scale
        pattern = edit(scores.masked_fill(~visible, -torch.inf).softmax(-1))
        mixed = (pattern.reshape(kv_heads, -1, total) @ v).view(q.shape)
    else:
        mask, is_grouped = visible if new > 1 else None, len(q) != kv_heads
        mixed = F.scaled_dot_product_attention(
            q[None], k[None], v[None], mask, scale=config.attention_scale, enable_gqa=is_grouped
        )[0]
    return mixed.transpose(0, 1).flatten(1)
