"""Lightning Fabric: on a single device for inference and for training, and in each rank of a sharded model.

It comes from `lightning_fabric`, which `lightning` installs. Importing `lightning` itself would also import
torchmetrics and, through that, any transformers that is installed, working or not.
"""

import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from playground.model.environment import is_zero_gpu
from playground.model.machine import usable_cores
from playground.model.parallel.shards import Share

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_LAUNCHER_VARIABLES = ("LT_ACCELERATOR", "LT_STRATEGY", "LT_DEVICES", "LT_NUM_NODES", "LT_PRECISION")
_ENVIRONMENT_LOCK = threading.RLock()
_DYNAMO = "torch._dynamo"
_RANK_PATIENCE = timedelta(minutes=30)  # the parent ends the ranks long before, if one falls silent
_NEEDS_LITTLE_OF_DYNAMO = "2.6."  # the releases of Lightning whose source was checked for that


def make_fabric(device: torch.device, precision: Any) -> "Fabric":
    with _without_torchmetrics(), _without_dynamo():  # imported here, so that a refusal does not wait for it
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments.lightning import LightningEnvironment

    logging.getLogger("lightning_fabric.utilities.rank_zero").setLevel(logging.WARNING)  # it would announce each choice
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    devices = [device.index or 0] if device.type == "cuda" else 1
    accelerator = _emulated_cuda() if device.type == "cuda" and is_zero_gpu() else device.type
    with _without_launcher_variables():
        # Left to itself, Fabric would take a SLURM, MPI or torchrun job around us for its own cluster.
        return Fabric(accelerator=accelerator, devices=devices, precision=precision, plugins=[LightningEnvironment()])


def join_ranks(first: torch.device, precision: Any, share: Share, rendezvous: Path) -> "Fabric":
    """A launched Fabric in a process that `Ranks` started. GPUs are taken in a row from `first`."""
    with _without_torchmetrics(), _without_dynamo():
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments.lightning import LightningEnvironment
        from lightning_fabric.strategies.ddp import DDPStrategy

    class ShardStrategy(DDPStrategy):
        def setup_module(self, module: torch.nn.Module) -> Any:
            """Without DDP's wrapper, which would give all ranks the weights of the first."""
            return module

        def all_reduce(self, tensor: torch.Tensor, group: Any = None, reduce_op: Any = "mean") -> torch.Tensor:
            """A sum needs no barrier before it, which would double the waiting."""
            if reduce_op != "sum":
                return super().all_reduce(tensor, group, reduce_op)
            torch.distributed.all_reduce(tensor, group=group)
            return tensor

    logging.getLogger("lightning_fabric.utilities.rank_zero").setLevel(logging.WARNING)
    is_cuda, start = first.type == "cuda", first.index or 0
    fabric = Fabric(
        accelerator=first.type,
        devices=list(range(start, start + share.ranks)) if is_cuda else share.ranks,
        strategy=ShardStrategy(cluster_environment=LightningEnvironment()),
        precision=precision,
    )
    # Fabric takes a group that exists. Its own would meet at a TCP store, which listens on every interface.
    torch.distributed.init_process_group(
        "nccl" if is_cuda else "gloo",
        store=torch.distributed.FileStore(str(rendezvous), share.ranks),  # type: ignore[attr-defined]
        rank=share.rank,
        world_size=share.ranks,
        timeout=_RANK_PATIENCE,
        device_id=fabric.device if is_cuda else None,
    )
    fabric.launch()
    return fabric


@contextmanager
def _without_torchmetrics() -> Iterator[None]:
    """Fabric imports torchmetrics only to read its version, which takes seconds. It gets a stand-in with that alone."""
    with _ENVIRONMENT_LOCK:
        if "lightning_fabric" in sys.modules or "torchmetrics" in sys.modules or not find_spec("torchmetrics"):
            yield
            return
        stand_in = sys.modules["torchmetrics"] = ModuleType("torchmetrics")
        vars(stand_in)["__version__"] = version("torchmetrics")
        try:
            yield
        finally:
            del sys.modules["torchmetrics"]


@contextmanager
def _without_dynamo() -> Iterator[None]:
    """Fabric imports PyTorch's compiler only to recognise compiled modules. That doubles the time to import it."""
    with _ENVIRONMENT_LOCK:
        is_imported = "lightning_fabric" in sys.modules or _DYNAMO in sys.modules
        if is_imported or not version("lightning").startswith(_NEEDS_LITTLE_OF_DYNAMO):
            yield
            return
        stand_in = sys.modules[_DYNAMO] = _DynamoStandIn()
        try:
            yield
        finally:
            stand_in.withdraw()


class _CompiledModuleType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """A user's own Fabric must still recognise compiled modules. None exists until the compiler is imported."""
        real = getattr(sys.modules.get(f"{_DYNAMO}.eval_frame"), "OptimizedModule", None)
        return real is not None and isinstance(instance, real)


class _DynamoStandIn(ModuleType):
    class OptimizedModule(metaclass=_CompiledModuleType):
        pass

    def __init__(self) -> None:
        super().__init__(_DYNAMO)
        self._importing_thread = threading.get_ident()

    def withdraw(self) -> None:
        if sys.modules.get(_DYNAMO) is self:
            sys.modules.pop(_DYNAMO, None)

    def __getattr__(self, name: str) -> Any:
        """Whoever wants more, such as another thread, gets the real module."""
        if name.startswith("__") and threading.get_ident() == self._importing_thread:
            raise AttributeError(name)  # the import system is only probing
        self.withdraw()
        return getattr(importlib.import_module(_DYNAMO), name)


@contextmanager
def _without_launcher_variables() -> Iterator[None]:
    """Hide what `fabric run` sets for the user's own Fabric. Ours would refuse to differ from it."""
    with _ENVIRONMENT_LOCK:
        hidden = {name: os.environ.pop(name) for name in _LAUNCHER_VARIABLES if name in os.environ}
        try:
            yield
        finally:
            os.environ.update(hidden)


def _emulated_cuda() -> Any:
    from lightning_fabric.accelerators.cuda import CUDAAccelerator

    class EmulatedCUDAAccelerator(CUDAAccelerator):
        def setup_device(self, device: torch.device) -> None:
            """Do nothing: choosing a device would start CUDA, which on ZeroGPU only a worker may do."""

    return EmulatedCUDAAccelerator()
