"""Supply a checkpoint's tensors to the network, checking their shapes and converting the family's layout."""

import logging
import mmap
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import constants
from torch import Tensor, nn

from playground.checkpoints.checkpoint import MISFIT_REMEDY, Checkpoint, StoredTensor, unwrapped
from playground.errors import PlaygroundError
from playground.model.backend import Backend
from playground.model.linear import FrozenLinear, PanelLinear, StoredLinear
from playground.model.machine import release_freed_memory
from playground.model.panels import pack
from playground.model.parallel.shards import AllReduce, RankInfo, SummedLinear
from playground.model.precision import QUANTISED_BITS, compute_dtype

ToDevice = Callable[[nn.Module], nn.Module]
_LARGE_TABLE = 2**23  # weights; a smaller one is not worth a slower look-up or a file
# Linux may cache a larger write as one huge page, and would map all of it for one row.
_BYTES_PER_WRITE = 2**16
_CUT_BY_OUTPUTS = ("qkv", "mlp_in")
_CUT_BY_INPUTS = ("attention_out", "mlp_out")

logger = logging.getLogger(__name__)


class CheckpointWeights:
    """A builder of our network's layers from a checkpoint's tensors, which moves each to the device once read."""

    def __init__(self, checkpoint: Checkpoint, backend: Backend, to_device: ToDevice) -> None:
        self._checkpoint, self._family, self._config = checkpoint, checkpoint.family, checkpoint.config
        self._backend, self._to_device, self._dtype = backend, to_device, compute_dtype(backend.precision)
        self._stored_names = {self._family.plain_name(unwrapped(name)): name for name in checkpoint.tensors}
        self._unread = {plain for plain, name in self._stored_names.items() if not checkpoint.tensors[name].spare}
        self._shared_head: nn.Parameter | PanelLinear | None = None
        self._is_on_cpu = False  # known once the head is placed, which comes first

    @property
    def head_is_embedding(self) -> bool:
        return self._config.tied_head and self._family.stored_names("head.weight")[0] not in self._stored_names

    def vector(self, name: str, size: int) -> nn.Parameter:
        return nn.Parameter(self.tensor(name, size).to(self._dtype), requires_grad=False)

    def table(self, name: str, rows: int, width: int) -> nn.Parameter | PanelLinear:
        if name == "embedding.weight" and self._shared_head is not None:
            return self._shared_head
        (stored,) = self._parts(name, rows, width)
        if stored.read_panels and self._dtype == torch.float32:
            return PanelLinear(stored.read_panels(), rows, None)
        table = self.tensor(name, rows, width)
        if self._is_on_cpu and self._dtype == torch.float32 and table.numel() >= _LARGE_TABLE:  # else Fabric copies it
            table = mapped_copy(table)
        return nn.Parameter(table, requires_grad=False)

    def linear(self, name: str, inputs: int, outputs: int, bias: bool) -> nn.Module:
        release_freed_memory()
        parts = self._parts(f"{name}.weight", outputs, inputs)
        biases = self.vector(f"{name}.bias", outputs).data if bias else None
        stays_quantised = self._backend.precision == "exact" and any(part.read_panels for part in parts)
        if stays_quantised:
            panels = [part.read_panels() if part.read_panels else pack(part.read()) for part in parts]
            layer = self._to_device(self._backend.quantised_linear(panels, [part.shape[0] for part in parts], biases))
        else:
            layer = self._to_device(self._backend.linear(name, self.tensor(f"{name}.weight", outputs, inputs), biases))
        if name == "head":
            self._is_on_cpu = next(layer.parameters()).device.type == "cpu"
            # A head that we have rounded cannot stand in for the table, which no precision quantises.
            if self.head_is_embedding and self._backend.precision not in QUANTISED_BITS:
                if isinstance(layer, StoredLinear):
                    self._shared_head = layer.weight
                elif isinstance(layer, PanelLinear) and (stays_quantised or inputs * outputs >= _LARGE_TABLE):
                    self._shared_head = layer
        return layer

    def check_all_used(self) -> None:
        unused = sorted(name for name in self._unread if not re.fullmatch(self._family.ignored, name))
        if unused:
            more = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
            raise PlaygroundError(
                f"{self._checkpoint.path} has the tensor {self._stored_names[unused[0]]}{more} that this "
                f"{self._family.title} model would leave unused; {MISFIT_REMEDY}"
            )

    def tensor(self, name: str, *shape: int) -> Tensor:
        """Read one of our network's tensors, such as `blocks.3.qkv.weight`, in our layout but in its stored dtype."""
        parts = [part.read().T if self._is_flipped(name, shape) else part.read() for part in self._parts(name, *shape)]
        whole = torch.cat(parts) if len(parts) > 1 else parts[0].contiguous()
        parts.clear()
        if self._family.norms_from_one and name.endswith("norm.weight"):
            return whole.float() + 1
        return whole[self._family.qkv_rows(self._config)] if ".qkv." in name and self._family.qkv_rows else whole

    def _is_flipped(self, name: str, shape: tuple[int, ...]) -> bool:
        return self._family.transposed and name.startswith("blocks.") and len(shape) == 2

    def _parts(self, name: str, *shape: int) -> list[StoredTensor]:
        """The checkpoint's tensors, with their shapes checked, whose concatenation is our network's tensor `name`."""
        is_shared = name == "head.weight" and self.head_is_embedding
        names = self._family.stored_names("embedding.weight" if is_shared else name)
        order = -1 if self._is_flipped(name, shape) else 1
        return [
            self._checked(stored_name, (rows, *shape[1:])[::order])
            for stored_name, rows in zip(names, self._family.row_counts(name, shape[0], self._config), strict=True)
        ]

    def _checked(self, name: str, shape: tuple[int, ...]) -> StoredTensor:
        path = self._checkpoint.path
        if name not in self._stored_names:
            raise PlaygroundError(
                f"{path} is missing the tensor {name}, which this {self._family.title} model needs; " + MISFIT_REMEDY
            )
        stored = self._checkpoint.tensors[self._stored_names[name]]
        if stored.shape != shape:
            raise PlaygroundError(
                f"{path} has {self._stored_names[name]} with the shape {list(stored.shape)}, but its config implies "
                f"{list(shape)}; {MISFIT_REMEDY}"
            )
        if stored.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise PlaygroundError(f"{path} stores {name} as {stored.dtype}; save it as float32, float16 or bfloat16.")
        self._unread.discard(name)
        return stored


def mapped_copy(table: Tensor) -> Tensor:
    """A memory-mapped copy of an embedding table, so that only the rows in use take memory.

    The copy is an unnamed file: mapping the checkpoint would let an overwrite change or crash the model. If the disk
    is full or read-only, the table itself is returned.
    """
    folder = Path(constants.HF_ASSETS_CACHE, "lm-playground")  # /tmp is often memory
    data = table.contiguous().view(torch.uint8).flatten().numpy().data
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            for start in range(0, len(data), _BYTES_PER_WRITE):
                file.write(data[start : start + _BYTES_PER_WRITE])
            file.flush()
            memory = mmap.mmap(file.fileno(), len(data), access=mmap.ACCESS_COPY)
    except OSError as error:
        logger.info("An embedding table stays in memory, as it cannot be written to %s (%s).", folder, error.strerror)
        return table
    return torch.frombuffer(memory, dtype=table.dtype).view(table.shape)


class ShardWeights(CheckpointWeights):
    """A weight loader that gives one tensor-parallel rank its slice of each matrix, and checks the full shapes."""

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
