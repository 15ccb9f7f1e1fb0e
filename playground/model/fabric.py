"""Lightning Fabric: on a single device for inference and for training, and in each rank of a sharded model.

It comes from `lightning_fabric`, which `lightning` installs, and which leaves out the Trainer.
"""

import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from playground.model.environment import is_zero_gpu
from playground.model.machine import usable_cores
from playground.model.parallel.shards import RankInfo

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_LAUNCHER_VARIABLES = ("LT_ACCELERATOR", "LT_STRATEGY", "LT_DEVICES", "LT_NUM_NODES", "LT_PRECISION")
_ENVIRONMENT_LOCK = threading.RLock()
_RANK_PATIENCE = timedelta(minutes=30)  # the parent ends the ranks long before, if one falls silent


def make_fabric(device: torch.device, precision: Any) -> "Fabric":
    _import_fabric()
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments.lightning import LightningEnvironment

    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    devices = [device.index or 0] if device.type == "cuda" else 1
    accelerator = _emulated_cuda() if device.type == "cuda" and is_zero_gpu() else device.type
    with _without_launcher_variables():
        # Left to itself, Fabric would take a SLURM, MPI or torchrun job around us for its own cluster.
        return Fabric(accelerator=accelerator, devices=devices, precision=precision, plugins=[LightningEnvironment()])


def join_ranks(first: torch.device, precision: Any, rank_info: RankInfo, rendezvous: Path) -> "Fabric":
    """Launch Fabric in one tensor-parallel rank's process. The ranks take consecutive GPUs from `first`."""
    _import_fabric()
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments.lightning import LightningEnvironment
    from lightning_fabric.strategies.ddp import DDPStrategy

    class ShardStrategy(DDPStrategy):
        def setup_module(self, module: torch.nn.Module) -> Any:
            """Return the module without DDP's wrapper, which would give all ranks the weights of the first."""
            return module

        def all_reduce(self, tensor: torch.Tensor, group: Any = None, reduce_op: Any = "mean") -> torch.Tensor:
            """Reduce across the ranks. A sum skips Fabric's barrier, which would double the waiting."""
            if reduce_op != "sum":
                return super().all_reduce(tensor, group, reduce_op)
            torch.distributed.all_reduce(tensor, group=group)
            return tensor

    is_cuda, start = first.type == "cuda", first.index or 0
    fabric = Fabric(
        accelerator=first.type,
        devices=list(range(start, start + rank_info.ranks)) if is_cuda else rank_info.ranks,
        strategy=ShardStrategy(cluster_environment=LightningEnvironment()),
        precision=precision,
    )
    # Fabric takes a group that exists. Its own would meet at a TCP store, which listens on every interface.
    torch.distributed.init_process_group(
        "nccl" if is_cuda else "gloo",
        store=torch.distributed.FileStore(str(rendezvous), rank_info.ranks),  # type: ignore[attr-defined]
        rank=rank_info.rank,
        world_size=rank_info.ranks,
        timeout=_RANK_PATIENCE,
        device_id=fabric.device if is_cuda else None,
    )
    fabric.launch()
    return fabric


def _import_fabric() -> None:
    """Import Fabric and quieten it. This takes seconds, so it waits until a model has passed its checks."""
    with _ENVIRONMENT_LOCK:
        # Fabric does without torchmetrics, which would import any transformers that is installed, working or not.
        blocked = sys.modules.setdefault("torchmetrics", None) is None  # type: ignore[arg-type]
        try:
            importlib.import_module("lightning_fabric")
        finally:
            if blocked:
                del sys.modules["torchmetrics"]
    logging.getLogger("lightning_fabric.utilities.rank_zero").setLevel(logging.WARNING)  # it would announce each choice


@contextmanager
def _without_launcher_variables() -> Iterator[None]:
    """Hide the environment variables of `fabric run`, as a Fabric with other settings would be refused."""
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
