"""Norms, activation functions and the residual add, in plain PyTorch. `backends/cpu` has faster ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.config import ModelConfig

Rowwise = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Rowwise] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "relu": F.relu,
}


class Operations:
    """A factory of a model's norm and activation functions, in plain PyTorch."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    def norm(self, weight: Tensor, bias: Tensor | None) -> Rowwise:
        common: dict[str, Any] = {
            "normalized_shape": (self.config.width,),
            "weight": weight,
            "eps": self.config.norm_eps,
        }
        return partial(F.rms_norm, **common) if self.config.rms_norm else partial(F.layer_norm, bias=bias, **common)

    def qk_norm(self, query_weight: Tensor, key_weight: Tensor) -> Rowwise:
        """The norm of each head's query and key. It takes queries, keys and values side by side."""
        config = self.config
        norm = partial(F.rms_norm, normalized_shape=(config.head_size,), eps=config.norm_eps)

        def normed(qkv: Tensor) -> Tensor:
            heads = qkv.unflatten(-1, (-1, config.head_size))
            queries, keys, values = heads.split([config.heads, config.kv_heads, config.kv_heads], dim=-2)
            return torch.cat([norm(queries, weight=query_weight), norm(keys, weight=key_weight), values], -2).flatten(
                -2
            )

        return normed

    def activation(self, width: int, gated: bool) -> Rowwise:
        """The MLP's activation function. If `gated`, its input has `width` gates and then as many values."""
        function = _ACTIVATIONS[self.config.activation]
        return (lambda x: function(x[..., :width]) * x[..., width:]) if gated else function

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y
