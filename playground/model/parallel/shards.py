"""Tensor parallelism: each rank holds some of every block's heads and MLP columns, and all the rest of the network."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.model.linear import FrozenLinear

AllReduce = Callable[[Tensor], Tensor]  # the sum over all ranks


class RankInfo(NamedTuple):
    """A process's tensor-parallel rank, and the world size."""

    rank: int
    ranks: int

    def of(self, count: int) -> range:
        """The indices that this rank holds, out of `count` heads or MLP columns."""
        return range(self.rank * count // self.ranks, (self.rank + 1) * count // self.ranks)


def shard_config(name: str, config: ModelConfig, ranks: int) -> ModelConfig:
    """The config of one rank's part of the network. Sizes that the ranks do not divide are refused."""
    counts = {"heads": config.heads, "key and value heads": config.kv_heads, "MLP columns": config.mlp_width}
    for what, count in counts.items():
        if count % ranks:
            fitting = [n for n in range(1, config.kv_heads + 1) if not any(size % n for size in counts.values())]
            raise PlaygroundError(
                f"The {what} of {name} number {count}, which {ranks} devices cannot share equally; "
                f"set devices to {' or '.join(map(str, fitting))}."
            )
    heads, kv_heads, mlp_width = (count // ranks for count in counts.values())
    return replace(config, heads=heads, kv_heads=kv_heads, mlp_width=mlp_width)


class SummedLinear(nn.Module):
    """A row-parallel linear layer. Its bias is added after the all-reduce, so that it counts once."""

    def __init__(self, part: FrozenLinear, bias: nn.Parameter | None, all_reduce: AllReduce) -> None:
        super().__init__()
        self.part, self.bias, self._all_reduce = part, bias, all_reduce

    def forward(self, x: Tensor) -> Tensor:
        total = self._all_reduce(self.part(x).to(torch.float32).contiguous())
        return (total if self.bias is None else total.add_(self.bias)).to(x.dtype)

    def transposed_product(self, y: Tensor) -> Tensor:
        """`y @ weight`, for this rank's inputs."""
        return self.part.transposed_product(y)
