"""The decoder-only Transformer for all architectures that we run ourselves, with its hook points (sites).

It holds weights and nothing else: positions and the KV cache belong to the `Attention` that each pass is given.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from playground.model.linear import PanelLinear
from playground.model.operations import Operations
from playground.model.sites import NO_EDITS, PassEdits

# Takes a layer's index and its queries, keys and values, side by side in one row per token.
Attention = Callable[[int, Tensor], Tensor]


class Weights(Protocol):
    """The interface that supplies the network's embeddings, norms and linear layers, from a checkpoint or at random."""

    def vector(self, name: str, size: int) -> nn.Parameter: ...
    def table(self, name: str, rows: int, width: int) -> nn.Parameter | PanelLinear: ...
    def linear(self, name: str, inputs: int, outputs: int, bias: bool) -> nn.Module: ...


class _Part(nn.Module):
    """A module whose submodules are also plain attributes, as PyTorch's look-up slows a small model by a tenth."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, nn.Module):
            self.__dict__[name] = value


class Norm(nn.Module):
    """A LayerNorm or RMSNorm with its weights. The attribute `of` is the function that applies it."""

    def __init__(self, operations: Operations, weights: Weights, name: str) -> None:
        super().__init__()
        self.weight = weights.vector(f"{name}.weight", operations.config.width)
        self.bias = weights.vector(f"{name}.bias", operations.config.width) if operations.config.norm_bias else None
        self.of, self._config = operations.norm(self.weight, self.bias), operations.config

    def centred(self, x: Tensor) -> Tensor:
        """`x` in float32, and for a LayerNorm without its mean."""
        return x.float() if self._config.rms_norm else x.float() - x.float().mean(-1, keepdim=True)

    def scale(self, x: Tensor) -> Tensor:
        """The reciprocal of the input's standard deviation or RMS. With that held fixed, the norm is linear."""
        return (self.centred(x).square().mean(-1, keepdim=True) + self._config.norm_eps).rsqrt()


class QueryKeyNorm(nn.Module):
    """The RMSNorm on each head's query and key, as in Qwen 3 and Gemma 3."""

    def __init__(self, operations: Operations, weights: Weights, block: str) -> None:
        super().__init__()
        self.query_weight = weights.vector(f"{block}.query_norm.weight", operations.config.head_size)
        self.key_weight = weights.vector(f"{block}.key_norm.weight", operations.config.head_size)
        self.of = operations.qk_norm(self.query_weight, self.key_weight)


class Block(_Part):
    """One layer: attention and an MLP, each added to the residual stream."""

    def __init__(self, operations: Operations, weights: Weights, layer: int) -> None:
        super().__init__()
        self._config = config = operations.config
        self.style, self.layer, self.add = config.block, layer, operations.add
        name, width = f"blocks.{layer}", config.width
        self.attention_norm = Norm(operations, weights, f"{name}.attention_norm")
        self.qkv = weights.linear(f"{name}.qkv", width, config.qkv_width, config.qkv_bias)
        self.qk_norm = QueryKeyNorm(operations, weights, name) if config.qk_norm else None
        self.attention_out = weights.linear(
            f"{name}.attention_out", config.heads * config.head_size, width, config.attention_out_bias
        )
        if config.block != "shared_norm":
            self.mlp_norm = Norm(operations, weights, f"{name}.mlp_norm")
        self.mlp_in = weights.linear(
            f"{name}.mlp_in", width, (1 + config.gated_mlp) * config.mlp_width, config.mlp_bias
        )
        self.activation = operations.activation(config.mlp_width, config.gated_mlp)
        self.mlp_out = weights.linear(f"{name}.mlp_out", config.mlp_width, width, config.mlp_bias)
        if config.block == "sandwich":
            self.attention_out_norm = Norm(operations, weights, f"{name}.attention_out_norm")
            self.mlp_out_norm = Norm(operations, weights, f"{name}.mlp_out_norm")

    def forward(self, x: Tensor, attention: Attention, edits: PassEdits = NO_EDITS) -> Tensor:
        normed = x if self.style == "post_norm" else self.attention_norm.of(x)
        attended = self.add(x, self._attention_update(normed, attention, edits))
        if self.style == "post_norm":
            normed = attended = self.attention_norm.of(attended)
        elif self.style != "shared_norm":
            normed = self.mlp_norm.of(x if self.style == "parallel" else attended)
        output = self.add(attended, self._mlp_update(normed, edits))
        return self.mlp_norm.of(output) if self.style == "post_norm" else output

    def _attention_update(self, normed: Tensor, attention: Attention, edits: PassEdits) -> Tensor:
        layer, by_head = self.layer, (-1, self._config.head_size)
        qkv = self.qk_norm.of(self.qkv(normed)) if self.qk_norm else self.qkv(normed)
        z = attention(layer, self._edited_qkv(qkv, edits) if edits.has(layer, "q", "k", "v") else qkv)
        if edits.has(layer, "z"):
            z = edits.apply(z.unflatten(-1, by_head), "z", layer).flatten(-2)
        projected: Tensor = self.attention_out(z)
        update = self.attention_out_norm.of(projected) if self.style == "sandwich" else projected
        for head in edits.heads(layer):
            output = self._head_output(z, head, projected)
            update = update + (edits.apply(output, "head", layer, head) - output).to(update.dtype)
        return update

    def _edited_qkv(self, qkv: Tensor, edits: PassEdits) -> Tensor:
        config, parts = self._config, []
        split = qkv.unflatten(-1, (-1, config.head_size)).split([config.heads, config.kv_heads, config.kv_heads], -2)
        for kind, part in zip("qkv", split, strict=True):
            order = torch.arange(config.head_size, device=qkv.device)
            if config.interleaved_rotary and kind != "v":  # a site has the checkpoint's order of dimensions
                order[: config.rotary_dims] = order[: config.rotary_dims].view(2, -1).T.flatten()
            parts.append(edits.apply(part[..., order], kind, self.layer)[..., order.argsort()])
        return torch.cat(parts, -2).flatten(-2)

    def _head_output(self, z: Tensor, head: int, projected: Tensor) -> Tensor:
        """What one head adds to the residual stream. `projected` is the output of all heads together."""
        is_own = torch.arange(z.shape[-1], device=z.device) // self._config.head_size == head
        output: Tensor = self.attention_out(z * is_own).float() - self.attention_out(z.new_zeros(1, len(is_own)))
        if self.style != "sandwich":
            return output
        norm = self.attention_out_norm
        return norm.weight * norm.centred(output) * norm.scale(projected)

    def _mlp_update(self, normed: Tensor, edits: PassEdits) -> Tensor:
        update = self.mlp_out(edits.apply(self.activation(self.mlp_in(normed)), "neurons", self.layer))
        return edits.apply(self.mlp_out_norm.of(update) if self.style == "sandwich" else update, "mlp", self.layer)


class Transformer(_Part):
    """The decoder-only Transformer.

    With PyTorch's operations it is the reference that the kernels are tested against.
    """

    def __init__(self, operations: Operations, weights: Weights) -> None:
        super().__init__()
        self.config = config = operations.config
        # The largest matrix is read first, while there is most room for its raw copy.
        head = weights.linear("head", config.width, config.vocab_size, config.head_bias)
        self.embedding = weights.table("embedding.weight", config.vocab_size, config.width)
        self.positions = None if config.rotary_dims else weights.table("positions.weight", config.context, config.width)
        self.blocks = nn.ModuleList(Block(operations, weights, layer) for layer in range(config.layers))
        if config.block == "post_norm":
            self.embedding_norm = Norm(operations, weights, "embedding_norm")
            self.head_transform = weights.linear("head_transform", config.width, config.width, bias=True)
            self.head_activation = operations.activation(config.width, gated=False)
        self.final_norm = Norm(operations, weights, "final_norm")
        self.head = head

    def embed(self, tokens: Tensor) -> Tensor:
        # The table stays in its stored type; the norms' type is the one we compute in.
        rows = _rows(self.embedding, tokens).to(self.final_norm.weight.dtype)
        return rows if self.config.embedding_scale == 1 else rows * self.config.embedding_scale

    def forward(self, x: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        """The final hidden states for token embeddings. `head` turns them into logits."""
        return self.through_blocks(self.with_positions(x, positions), attention)

    def with_positions(self, x: Tensor, positions: Tensor) -> Tensor:
        """Token embeddings plus the learnt position embeddings, if the model has such."""
        return x if self.positions is None else x + _rows(self.positions, positions).to(x.dtype)

    def through_blocks(self, x: Tensor, attention: Attention, edits: PassEdits = NO_EDITS) -> Tensor:
        """Run all blocks and the final norm on embeddings that already include any learnt position embeddings."""
        return self.from_layer(
            0, self.embedding_norm.of(x) if self.config.block == "post_norm" else x, attention, edits
        )

    def from_layer(self, first: int, x: Tensor, attention: Attention, edits: PassEdits) -> Tensor:
        """Run the blocks from layer `first` on, and the final norm. `x` is the residual stream entering that layer."""
        for layer, block in islice(enumerate(self.blocks), first, None):
            x = block(edits.apply(x, "resid", layer), attention, edits)
        return self.final_states(edits.apply(x, "resid", self.config.layers))

    def final_states(self, x: Tensor) -> Tensor:
        if self.config.block == "post_norm":
            x = self.head_activation(self.head_transform(x))
        return self.final_norm.of(x)


def _rows(table: nn.Parameter | PanelLinear, indices: Tensor) -> Tensor:
    return table.rows(indices) if isinstance(table, PanelLinear) else F.embedding(indices, table)
