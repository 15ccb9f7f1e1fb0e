"""The only network. It holds weights and nothing else: positions and the cache belong to `Attention`."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch.nn.functional as F
from torch import Tensor, nn

from playground.model.config import ModelConfig

# Takes a layer's index and its queries, keys and values, side by side in one row per token.
Attention = Callable[[int, Tensor], Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "relu": F.relu,
}


class Weights(Protocol):
    """Supplies the network's parts one at a time, from a checkpoint or at random."""

    def vector(self, name: str, size: int) -> nn.Parameter: ...
    def table(self, name: str, rows: int, width: int) -> nn.Parameter: ...
    def linear(self, name: str, inputs: int, outputs: int, bias: bool) -> nn.Module: ...


class Norm(nn.Module):
    def __init__(self, config: ModelConfig, weights: Weights, name: str) -> None:
        super().__init__()
        self.config = config
        self.weight = weights.vector(f"{name}.weight", config.width)
        self.bias = weights.vector(f"{name}.bias", config.width) if config.norm_bias else None

    def forward(self, x: Tensor) -> Tensor:
        if self.config.rms_norm:
            return F.rms_norm(x, (self.config.width,), self.weight, self.config.norm_eps)
        return F.layer_norm(x, (self.config.width,), self.weight, self.bias, self.config.norm_eps)


class Block(nn.Module):
    def __init__(self, config: ModelConfig, weights: Weights, layer: int) -> None:
        super().__init__()
        self.config, self.layer = config, layer
        name, width = f"blocks.{layer}", config.width
        self.attention_norm = Norm(config, weights, f"{name}.attention_norm")
        self.qkv = weights.linear(f"{name}.qkv", width, config.qkv_width, config.qkv_bias)
        self.attention_out = weights.linear(
            f"{name}.attention_out", config.heads * config.head_size, width, config.attention_out_bias
        )
        if config.block != "shared_norm":
            self.mlp_norm = Norm(config, weights, f"{name}.mlp_norm")
        self.mlp_in = weights.linear(
            f"{name}.mlp_in", width, (1 + config.gated_mlp) * config.mlp_width, config.mlp_bias
        )
        self.mlp_out = weights.linear(f"{name}.mlp_out", config.mlp_width, width, config.mlp_bias)

    def forward(self, x: Tensor, attention: Attention) -> Tensor:
        style = self.config.block
        normed = x if style == "post_norm" else self.attention_norm(x)
        attended: Tensor = x + self.attention_out(attention(self.layer, self.qkv(normed)))
        if style == "post_norm":
            attended = self.attention_norm(attended)
            output: Tensor = self.mlp_norm(attended + self._mlp(attended))
            return output
        if style != "shared_norm":
            normed = self.mlp_norm(x if style == "parallel" else attended)
        return attended + self._mlp(normed)

    def _mlp(self, x: Tensor) -> Tensor:
        activation, inner = _ACTIVATIONS[self.config.activation], self.mlp_in(x)
        if self.config.gated_mlp:
            gate, value = inner.chunk(2, dim=-1)
            inner = activation(gate) * value
        else:
            inner = activation(inner)
        output: Tensor = self.mlp_out(inner)
        return output


class Transformer(nn.Module):
    def __init__(self, config: ModelConfig, weights: Weights) -> None:
        super().__init__()
        self.config = config
        self.embedding = weights.table("embedding.weight", config.vocab_size, config.width)
        self.positions = None if config.rotary_dims else weights.table("positions.weight", config.context, config.width)
        self.blocks = nn.ModuleList(Block(config, weights, layer) for layer in range(config.layers))
        if config.block == "post_norm":
            self.embedding_norm = Norm(config, weights, "embedding_norm")
            self.head_transform = weights.linear("head_transform", config.width, config.width, bias=True)
        self.final_norm = Norm(config, weights, "final_norm")
        self.head = weights.linear("head", config.width, config.vocab_size, config.head_bias)

    def embed(self, tokens: Tensor) -> Tensor:
        # The table stays in its stored type; the norms' type is the one we compute in.
        return F.embedding(tokens, self.embedding).to(self.final_norm.weight.dtype)

    def forward(self, x: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        """From embedded tokens to the states that `head` turns into logits."""
        if self.positions is not None:
            x = x + F.embedding(positions, self.positions).to(x.dtype)
        if self.config.block == "post_norm":
            x = self.embedding_norm(x)
        for block in self.blocks:
            x = block(x, attention)
        if self.config.block == "post_norm":
            x = _ACTIVATIONS[self.config.activation](self.head_transform(x))
        states: Tensor = self.final_norm(x)
        return states
