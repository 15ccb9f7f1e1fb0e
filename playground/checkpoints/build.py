"""Build the network from a checkpoint, under Lightning Fabric."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.shard_weights import ShardWeights
from playground.checkpoints.weights import CheckpointWeights
from playground.model.backend import Backend, choose_backend, plain_forward
from playground.model.config import ModelConfig
from playground.model.executor import NativeExecutor
from playground.model.fabric import join_ranks, make_fabric
from playground.model.machine import release_freed_memory
from playground.model.parallel.executor import Shard
from playground.model.parallel.shards import Share, shard_config
from playground.model.transformer import Transformer

if TYPE_CHECKING:
    from lightning_fabric import Fabric

FABRIC_PRECISIONS = {"bf16": "bf16-true", "fp16": "16-true"}


def build_network(checkpoint: Checkpoint, backend: Backend, device: torch.device) -> Transformer:
    fabric = make_fabric(device, FABRIC_PRECISIONS.get(backend.precision, "32-true"))
    weights = CheckpointWeights(checkpoint, backend, fabric.to_device)  # so the host never holds the whole model
    return _built(checkpoint.config, weights, backend, fabric)


def load_shard(
    checkpoint: Checkpoint, precision: str, first: torch.device, share: Share, slots: int, rendezvous: Path
) -> tuple[Shard, str]:
    """Load one tensor-parallel rank's weights and KV cache. Returns the shard, and its backend's status note."""
    fabric = join_ranks(first, FABRIC_PRECISIONS.get(precision, "32-true"), share, rendezvous)
    backend = replace(choose_backend(precision, fabric.device), forward=plain_forward)  # a replay has no all-reduce
    all_reduce = partial(fabric.strategy.all_reduce, reduce_op="sum")
    weights = ShardWeights(checkpoint, backend, fabric.to_device, share, all_reduce)
    network = _built(shard_config(checkpoint.title, checkpoint.config, share.ranks), weights, backend, fabric)
    release_freed_memory()
    return Shard(NativeExecutor(network, backend, slots), share), backend.note


def _built(config: ModelConfig, weights: CheckpointWeights, backend: Backend, fabric: "Fabric") -> Transformer:
    network = Transformer(backend.operations(config), weights).eval()
    weights.check_all_used()
    fabric.to_device(network)  # the tables and norms; `setup_module` would warn of finding them elsewhere
    # Fabric converts in place. Its wrapper is not kept: that forward swaps the default dtype of the whole process,
    # which other threads would see.
    fabric.setup_module(network)
    return network
