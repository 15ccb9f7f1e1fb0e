"""Load one tensor-parallel rank's slices of a checkpoint's weights."""

import numpy as np
import torch
from torch import Tensor, nn

from playground.checkpoints.checkpoint import Checkpoint, StoredTensor
from playground.checkpoints.weights import CheckpointWeights, ToDevice
from playground.model.backend import Backend
from playground.model.linear import FrozenLinear
from playground.model.parallel.shards import AllReduce, RankInfo, SummedLinear

_CUT_BY_OUTPUTS = ("qkv", "mlp_in")
_CUT_BY_INPUTS = ("attention_out", "mlp_out")


class ShardWeights(CheckpointWeights):
    """A weight source that gives one tensor-parallel rank its slice of each matrix, and checks the full shapes."""

    def __init__(
        self, checkpoint: Checkpoint, backend: Backend, to_device: ToDevice, rank_info: RankInfo, all_reduce: AllReduce
    ) -> None:
        super().__init__(checkpoint, backend, to_device)
        self._rank_info, self._all_reduce = rank_info, all_reduce

    def linear(self, name: str, inputs: int, outputs: int, bias: bool) -> nn.Module:
        kind, ranks = name.rpartition(".")[2], self._rank_info.ranks
        if kind in _CUT_BY_INPUTS:
            part = super().linear(name, inputs * ranks, outputs, bias=False)
            assert isinstance(part, FrozenLinear)
            return SummedLinear(part, self.vector(f"{name}.bias", outputs) if bias else None, self._all_reduce)
        return super().linear(name, inputs, outputs * ranks if kind in _CUT_BY_OUTPUTS else outputs, bias)

    def tensor(self, name: str, *shape: int) -> Tensor:
        kind, is_flipped = name.split(".")[-2], self._is_flipped(name, shape)
        if kind in _CUT_BY_OUTPUTS:
            return _rows(self._parts(name, *shape), self._stored_rows(kind), is_flipped)
        if kind in _CUT_BY_INPUTS and len(shape) == 2:
            (stored,), own = self._parts(name, *shape), self._rank_info.of(shape[1])
            columns = stored.take(int(not is_flipped), [slice(own.start, own.stop)])
            return columns.T.contiguous() if is_flipped else columns
        return super().tensor(name, *shape)

    def _stored_rows(self, kind: str) -> Tensor:
        """The indices of this rank's rows in the checkpoint's fused QKV or MLP input matrix."""
        config = self._config
        if kind == "qkv":
            sections = [heads * config.head_size for heads in (config.heads, config.kv_heads, config.kv_heads)]
        else:
            sections = [config.mlp_width] * (1 + config.gated_mlp)
        reorder = self._family.qkv_rows if kind == "qkv" else None
        rows = reorder(config) if reorder else torch.arange(sum(sections))
        return torch.cat(
            [section.chunk(self._rank_info.ranks)[self._rank_info.rank] for section in rows.split(sections)]
        )


def _rows(parts: list[StoredTensor], wanted: Tensor, is_flipped: bool) -> Tensor:
    """Read the wanted rows of the concatenated tensors, in file order and in as few reads as possible."""
    ascending, pieces, start = np.sort(wanted.numpy()), [], 0
    for part in parts:
        end = start + part.shape[is_flipped]
        own = ascending[(start <= ascending) & (ascending < end)] - start
        runs = np.split(own, np.flatnonzero(np.diff(own) > 1) + 1)
        piece = part.take(int(is_flipped), [slice(int(run[0]), int(run[-1]) + 1) for run in runs])
        pieces.append(piece.T if is_flipped else piece)
        start = end
    return torch.cat(pieces)[wanted.argsort().argsort()].contiguous()
