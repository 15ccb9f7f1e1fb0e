"""Attention for a GPU: one fused call per layer, whatever sequences share the pass."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.attention import KVCache, Span
from playground.model.backends.gpu.tiling import Shape, lay_out, seen_length, windows
from playground.model.rotary import Rotary


class _Call(NamedTuple):
    tiles: int
    rows: Tensor  # of its queries
    slots: Tensor
    columns: Tensor  # where each query's own token stands among its tile's slots


def batched_attention(cache: KVCache, spans: Sequence[Span]) -> "BatchedAttention":
    shape, table = lay_out(cache.config, spans)
    return BatchedAttention(cache, shape, torch.from_numpy(table).to(cache.keys.device))


class BatchedAttention:
    """Attention over the padded tiles of `tiling.lay_out`. It never synchronises, so a CUDA graph can hold it."""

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
        # Small Pythias' scores overflow float16. CUDA's and the CPU's kernels hold them in float32 for any input.
        self._dtype = torch.float32 if cache.keys.device.type == "mps" else cache.keys.dtype
        # The masks of several calls are made anew in each layer, as together they could take any amount of memory.
        self._masks = {window: self._mask(calls[0], window) for window, calls in self._calls.items() if len(calls) == 1}

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        window = self._cache.config.window_of(layer)
        queries, new_keys, new_values = self._rotaries[window].split(qkv)
        keys, values = self._cache.keys[layer], self._cache.values[layer]
        keys.index_copy_(1, self.new_slots, new_keys.to(keys.dtype).transpose(0, 1))
        values.index_copy_(1, self.new_slots, new_values.transpose(0, 1))
        mixed = [self._attend(call, queries.to(self._dtype), keys, values, window) for call in self._calls[window]]
        return (torch.cat(mixed) if len(mixed) > 1 else mixed[0]).index_select(0, self._query_of_row).to(qkv.dtype)

    def _attend(self, call: _Call, queries: Tensor, keys: Tensor, values: Tensor, window: int) -> Tensor:
        config = self._cache.config
        kv_heads, size = config.kv_heads, config.head_size
        # Heads that share their keys go in as further queries. With `enable_gqa` and a mask, PyTorch would copy the
        # keys for each head and build the whole score matrix.
        q = queries.index_select(0, call.rows).view(call.tiles, self._height, kv_heads, -1, size)
        q = q.permute(2, 0, 1, 3, 4).reshape(kv_heads, call.tiles, -1, size)
        k, v = (
            part.index_select(1, call.slots).view(kv_heads, call.tiles, -1, size).to(q.dtype) for part in (keys, values)
        )
        mask = self._masks[window] if self._masks else self._mask(call, window)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=config.attention_scale)
        by_query = mixed.reshape(kv_heads, call.tiles, self._height, -1, size).permute(1, 2, 0, 3, 4)
        return by_query.reshape(call.tiles * self._height, -1)

    def _mask(self, call: _Call, window: int) -> Tensor:
        """The additive causal mask of one call. PyTorch would convert a boolean one in every layer."""
        config, device = self._cache.config, call.slots.device
        own = call.columns[:, None].expand(-1, config.heads // config.kv_heads).reshape(1, call.tiles, -1, 1)
        columns = torch.arange(call.slots.shape[0] // call.tiles, device=device)
        hidden = (columns > own) | (columns <= own - window) if window else columns > own
        return torch.zeros(hidden.shape, dtype=self._dtype, device=device).masked_fill_(hidden, -torch.inf)
