"""Attention for a GPU: one fused call per layer, whatever sequences share the pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.attention import KVCache, Span, positions_and_slots
from playground.model.backends.gpu.tiling import Indices, Shape, lay_out, seen_length, shared_slots, windows
from playground.model.config import ModelConfig
from playground.model.rotary import Rotary


class _Call(NamedTuple):
    tiles: int
    rows: Tensor  # of its queries
    slots: Tensor
    columns: Tensor  # where each query's own token stands among its tile's slots


def batched_attention(cache: KVCache, spans: Sequence[Span]) -> "BatchedAttention | SharedAttention":
    if (slots := shared_slots(cache, spans)) is not None:
        return SharedAttention(cache, spans, slots)
    shape, table = lay_out(cache.config, spans)
    return BatchedAttention(cache, shape, torch.from_numpy(table).to(cache.keys.device))


def _store(cache: KVCache, layer: int, rotary: Rotary, slots: Tensor, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Write the new keys and values. Returns the queries, and the layer's keys and values."""
    queries, new_keys, new_values = rotary.split(qkv)
    keys, values = cache.keys[layer], cache.values[layer]
    keys.index_copy_(1, slots, new_keys.to(keys.dtype).transpose(0, 1))
    values.index_copy_(1, slots, new_values.transpose(0, 1))
    return queries.to(_score_dtype(cache)), keys, values


def _score_dtype(cache: KVCache) -> torch.dtype:
    # Small Pythias' scores overflow float16. CUDA's and the CPU's kernels hold them in float32 for any input.
    return torch.float32 if cache.keys.device.type == "mps" else cache.keys.dtype


def _mix(config: ModelConfig, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Scaled dot-product attention of packed queries over keys and values of the shape [heads, tiles, slots, size]."""
    kv_heads, tiles, _, size = keys.shape
    # Heads that share their keys go in as further queries. With `enable_gqa` and a mask, PyTorch would copy the
    # keys for each head and build the whole score matrix.
    height = len(queries) // tiles
    q = queries.reshape(tiles, height, kv_heads, -1, size).permute(2, 0, 1, 3, 4).reshape(kv_heads, tiles, -1, size)
    k, v = keys.to(q.dtype), values.to(q.dtype)
    mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=config.attention_scale)
    return mixed.reshape(kv_heads, tiles, height, -1, size).permute(1, 2, 0, 3, 4).reshape(len(queries), -1)


class SharedAttention:
    """GPU attention for one text, or samples of one prompt: all queries read one list of KV slots, under a mask.

    A shared key is read once. If the KV cache slots are consecutive, keys are read in place, without a gather.
    """

    def __init__(self, cache: KVCache, spans: Sequence[Span], slots: Indices) -> None:
        config, device, first = cache.config, cache.keys.device, int(slots[0])
        positions, new_slots = positions_and_slots(spans)
        columns = np.empty(int(slots[-1]) + 1 - first, np.int64)
        columns[slots - first] = np.arange(len(slots))
        # Each slot's position in each text, or one that no query reaches. Fused kernels want rows of whole vectors.
        places = np.full((len(spans), -(-len(slots) // 16) * 16), positions.max() + 1)
        for line, span in zip(places, spans, strict=True):
            line[columns[span.slots - first]] = np.arange(len(span.slots))
        texts = np.arange(len(spans)).repeat([span.new for span in spans])
        parts = [positions, new_slots, texts, slots, places.ravel()]
        table = torch.from_numpy(np.concatenate(parts)).to(device)
        self.positions, self.new_slots, text_of_row, listed, place = table.split(list(map(len, parts)))
        self._cache, self._slots = cache, slice(first, first + len(slots)) if len(columns) == len(slots) else listed
        ages = self.positions[:, None] - place.view(len(spans), -1).index_select(0, text_of_row)
        ages = ages[:, None].expand(-1, config.heads // config.kv_heads, -1).reshape(1, 1, -1, ages.shape[1])
        self._rotaries = {window: Rotary(config, self.positions, window > 0) for window in windows(config)}
        self._masks = {
            window: _additive((ages < 0) | (ages >= window) if window else ages < 0, cache)[..., : len(slots)]
            for window in self._rotaries
        }

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        config = self._cache.config
        window = config.window_of(layer)
        queries, keys, values = _store(self._cache, layer, self._rotaries[window], self.new_slots, qkv)
        keys, values = (part[:, self._slots].unsqueeze(1) for part in (keys, values))
        return _mix(config, queries, keys, values, self._masks[window]).to(qkv.dtype)


def _additive(hidden: Tensor, cache: KVCache) -> Tensor:
    """An additive attention mask, -inf where `hidden`. PyTorch would convert a boolean one in every layer."""
    return torch.zeros(hidden.shape, dtype=_score_dtype(cache), device=hidden.device).masked_fill_(hidden, -torch.inf)


class BatchedAttention:
    """GPU attention over sequences cut into equal padded chunks (tiles). It never synchronises, for CUDA graphs."""

    def __init__(self, cache: KVCache, shape: Shape, table: Tensor) -> None:
        self._cache, self._height, kinds = cache, shape.height, windows(cache.config)
        sizes = [shape.rows] * 3
        for tiles, length in shape.calls:
            sizes.append(tiles * shape.height)
            for window in kinds:
                sizes += [tiles * seen_length(length, shape.height, window), tiles * shape.height]
        parts = iter(table.split(sizes))
        self.positions, self.new_slots, self._query_of_row = next(parts), next(parts), next(parts)
        self._calls: dict[int, list[_Call]] = {window: [] for window in kinds}
        for tiles, _ in shape.calls:
            rows = next(parts)
            for calls in self._calls.values():
                calls.append(_Call(tiles, rows, next(parts), next(parts)))
        self._rotaries = {window: Rotary(cache.config, self.positions, window > 0) for window in kinds}
        # The masks of several calls are made anew in each layer, as together they could take any amount of memory.
        self._masks = {window: self._mask(calls[0], window) for window, calls in self._calls.items() if len(calls) == 1}

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        window = self._cache.config.window_of(layer)
        queries, keys, values = _store(self._cache, layer, self._rotaries[window], self.new_slots, qkv)
        mixed = [self._attend(call, queries, keys, values, window) for call in self._calls[window]]
        return (torch.cat(mixed) if len(mixed) > 1 else mixed[0]).index_select(0, self._query_of_row).to(qkv.dtype)

    def _attend(self, call: _Call, queries: Tensor, keys: Tensor, values: Tensor, window: int) -> Tensor:
        config = self._cache.config
        shape = (config.kv_heads, call.tiles, -1, config.head_size)
        keys, values = (part.index_select(1, call.slots).view(shape) for part in (keys, values))
        mask = self._masks[window] if self._masks else self._mask(call, window)
        return _mix(config, queries.index_select(0, call.rows), keys, values, mask)

    def _mask(self, call: _Call, window: int) -> Tensor:
        """The additive causal mask of one batched attention call, with the sliding window if there is one."""
        config, device = self._cache.config, call.slots.device
        own = call.columns[:, None].expand(-1, config.heads // config.kv_heads).reshape(1, call.tiles, -1, 1)
        columns = torch.arange(call.slots.shape[0] // call.tiles, device=device)
        hidden = (columns > own) | (columns <= own - window) if window else columns > own
        return _additive(hidden, self._cache)
