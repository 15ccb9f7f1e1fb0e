"""A checkpoint that has been recognised but not yet read."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from playground.model.config import ModelConfig
from playground.model.families import Family

# Left on names by torch.compile, DistributedDataParallel and Fabric.
_WRAPPER_PREFIXES = re.compile(r"^(_orig_mod\.|module\.|_forward_module\.)+")


@dataclass(frozen=True)
class StoredTensor:
    """A tensor on disk. Reading one at a time keeps a large model within memory."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    read: Callable[[], Tensor]


Tensors = Mapping[str, StoredTensor]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    family: Family
    config: ModelConfig
    tensors: Tensors

    @property
    def dtype(self) -> torch.dtype:
        """The type that most of the weights are stored in."""
        sizes: Counter[torch.dtype] = Counter({torch.float32: 0})
        for tensor in self.tensors.values():
            if tensor.dtype.is_floating_point and len(tensor.shape) == 2:
                sizes[tensor.dtype] += math.prod(tensor.shape)
        return sizes.most_common(1)[0][0]


def unwrapped(name: str) -> str:
    return _WRAPPER_PREFIXES.sub("", name)
