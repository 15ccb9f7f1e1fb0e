"""The in-memory description of a checkpoint: its config, and tensors that are read only on demand."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from playground.checkpoints.families import Family
from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.model.panels import Panels
from playground.tokenizer import Tokenizer

OWN_CODE_REMEDY = "if the network has parts of your own, load its code with --model model.py:load (docs/networks.md)"
MISFIT_REMEDY = f"{OWN_CODE_REMEDY}; if not, check that the file is whole and that the config belongs to it."
GPT2_VOCABULARY = 50257

# Left on names by torch.compile, DistributedDataParallel and Fabric.
_WRAPPER_PREFIXES = re.compile(r"^(_orig_mod\.|module\.|_forward_module\.)+")


@dataclass(frozen=True)
class StoredTensor:
    """A lazy handle to a tensor on disk: its shape, its dtype and a function that reads it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    read: Callable[[], Tensor]
    spare: bool = False  # whether it may go unused
    read_panels: Callable[[], Panels] | None = None  # for a quantised matrix, which `read` gives in float32
    panel_bytes: int = 0
    read_slices: Callable[[int, Sequence[slice]], Tensor] | None = None  # `take`, if the format needs no whole read

    def take(self, axis: int, slices: Sequence[slice]) -> Tensor:
        """Read these slices along an axis, and concatenate them."""
        if self.read_slices:
            return self.read_slices(axis, slices)
        whole = self.read()
        return torch.cat([whole.narrow(axis, part.start, part.stop - part.start) for part in slices], axis)

    def transposed(self) -> "StoredTensor":
        return StoredTensor(self.shape[::-1], self.dtype, lambda: self.read().t())


Tensors = Mapping[str, StoredTensor]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    family: Family
    config: ModelConfig
    tensors: Tensors
    tokenizer: str | Path | None = None  # the one that goes with this format, if none lies beside the weights
    may_be_bytes: bool = True  # whether 256 entries and no tokenizer mean UTF-8
    own_tokenizer: Callable[[], Tokenizer] | None = None  # reads the one inside the file
    quantisation: str = ""  # the file's own, by its usual name
    adapters: tuple[str, ...] = ()  # the names of those that are merged in

    @property
    def title(self) -> str:
        return " + ".join(
            [f"{self.family.title} {self.quantisation}".strip(), *(f"LoRA {name}" for name in self.adapters)]
        )

    @property
    def quantised_bytes(self) -> int:
        """The size in bytes of all weights as stored, if some are quantised; otherwise 0."""
        if not any(tensor.read_panels for tensor in self.tensors.values()):
            return 0
        return sum(
            tensor.panel_bytes or math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in self.tensors.values()
        )

    @property
    def dtype(self) -> torch.dtype:
        """The dtype in which most of the weights are stored."""
        if self.adapters:
            return torch.float32  # a merged matrix is not rounded again
        sizes: Counter[torch.dtype] = Counter({torch.float32: 0})
        for tensor in self.tensors.values():
            if tensor.dtype.is_floating_point and len(tensor.shape) == 2:
                sizes[tensor.dtype] += math.prod(tensor.shape)
        return sizes.most_common(1)[0][0]


def concatenated(parts: Sequence[StoredTensor], axis: int) -> StoredTensor:
    """Shards of one shape as a single lazy tensor, joined along an axis."""
    shape = tuple(size * len(parts) if index == axis else size for index, size in enumerate(parts[0].shape))
    return StoredTensor(shape, parts[0].dtype, lambda: torch.cat([part.read() for part in parts], axis))


def unwrapped(name: str) -> str:
    return _WRAPPER_PREFIXES.sub("", name)


def required(tensors: Tensors, name: str, path: Path, dimensions: int) -> StoredTensor:
    if name not in tensors or len(tensors[name].shape) != dimensions or 0 in tensors[name].shape:
        raise PlaygroundError(f"{path} is missing the tensor {name}; check that the file is whole.")
    return tensors[name]


def layer_count(tensors: Tensors) -> int:
    return len({match[1] for name in tensors if (match := re.search(r"\bh\.(\d+)\.", name))})
