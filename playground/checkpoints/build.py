"""Build a checkpoint's network under Lightning Fabric: ours, a tensor-parallel shard of it, or transformers'."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from playground.checkpoints.checkpoint import MISFIT_REMEDY, Checkpoint
from playground.checkpoints.weights import CheckpointWeights, ShardWeights
from playground.errors import PlaygroundError, brief, is_out_of_memory
from playground.model.backend import Backend, choose_backend, plain_forward
from playground.model.config import ModelConfig
from playground.model.executor import Executor, NativeExecutor
from playground.model.fabric import join_ranks, make_fabric
from playground.model.machine import release_freed_memory
from playground.model.parallel.executor import Shard
from playground.model.parallel.shards import RankInfo, shard_config
from playground.model.precision import cache_slots, compute_dtype
from playground.model.transformer import Transformer

if TYPE_CHECKING:
    from lightning_fabric import Fabric

FABRIC_PRECISIONS = {"bf16": "bf16-true", "fp16": "16-true"}


def build_network(checkpoint: Checkpoint, backend: Backend, device: torch.device) -> Transformer:
    fabric = make_fabric(device, FABRIC_PRECISIONS.get(backend.precision, "32-true"))
    weights = CheckpointWeights(checkpoint, backend, fabric.to_device)  # so the host never holds the whole model
    return _built(checkpoint.config, weights, backend, fabric)


def load_shard(
    checkpoint: Checkpoint, precision: str, first: torch.device, rank_info: RankInfo, slots: int, rendezvous: Path
) -> tuple[Shard, str]:
    """Load one tensor-parallel rank's weights and KV cache. Returns them, and a status-line note on its backend."""
    fabric = join_ranks(first, FABRIC_PRECISIONS.get(precision, "32-true"), rank_info, rendezvous)
    backend = replace(choose_backend(precision, fabric.device), forward=plain_forward)  # a replay has no all-reduce
    all_reduce = partial(fabric.strategy.all_reduce, reduce_op="sum")
    weights = ShardWeights(checkpoint, backend, fabric.to_device, rank_info, all_reduce)
    network = _built(shard_config(checkpoint.title, checkpoint.config, rank_info.ranks), weights, backend, fabric)
    release_freed_memory()
    return Shard(NativeExecutor(network, backend, slots), rank_info), backend.note


def _built(config: ModelConfig, weights: CheckpointWeights, backend: Backend, fabric: "Fabric") -> Transformer:
    network = Transformer(backend.operations(config), weights).eval()
    weights.check_all_used()
    fabric.to_device(network)  # the tables and norms; `setup_module` would warn of finding them elsewhere
    # Fabric converts in place. Its wrapper is not kept: that forward swaps the default dtype of the whole process,
    # which other threads would see.
    fabric.setup_module(network)
    return network


def parameter_count(checkpoint: Checkpoint) -> int:
    return sum(math.prod(tensor.shape) for tensor in checkpoint.tensors.values() if tensor.dtype.is_floating_point)


def build_transformers_model(checkpoint: Checkpoint, precision: str, device: torch.device) -> Any:
    """Build a transformers model from the checkpoint's tensors. Our readers supply them, so it opens no file."""
    import transformers

    config, dtype, path = checkpoint.family.transformers_config, compute_dtype(precision), checkpoint.path
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    if kind.config_class is type(config.get_text_config()):  # the text part of a model that also sees pictures
        config = config.get_text_config()
    misfit = f"{path} does not fit its config, as a {checkpoint.family.title} model"
    if checkpoint.config.layers > len(checkpoint.tensors):
        raise PlaygroundError(f"{misfit}; check that they belong together.")
    try:
        with torch.device("meta"):  # else a wrong config could fill the memory with weights that no file has
            if kind(config).num_parameters() > 2 * parameter_count(checkpoint):
                raise PlaygroundError(f"{misfit}; check that they belong together.")
        tensors = {
            name: tensor.read().to(dtype) if tensor.dtype.is_floating_point else tensor.read()
            for name, tensor in checkpoint.tensors.items()
        }
        model, report = kind.from_pretrained(
            None, config=config, state_dict=tensors, dtype=dtype, attn_implementation="eager", output_loading_info=True
        )
    except Exception as error:
        if isinstance(error, PlaygroundError) or is_out_of_memory(error):
            raise
        raise PlaygroundError(f"transformers cannot load {path} ({brief(error, 200)}); check its config.") from None
    spare = ("inv_freq", "masked_bias", "attn.bias", "attention.bias", "causal_mask", "position_ids")
    unused = [name for name in report["unexpected_keys"] if not name.endswith(spare)]
    for problem, names in (("lacks", report["missing_keys"]), ("would leave unused", unused)):
        if names and (problem == "lacks" or config is checkpoint.family.transformers_config):
            raise PlaygroundError(f"{misfit}: it {problem} the tensor {min(names)}; {MISFIT_REMEDY}")
    make_fabric(device, FABRIC_PRECISIONS.get(precision, "32-true")).to_device(model)
    return model.eval()


def transformers_executor(model: Any, config: ModelConfig, name: str, free: int) -> tuple[Executor, str]:
    """The executor that runs a transformers model's forward passes, and a status-line note on its speed.

    `free` is the bytes of memory left for the KV cache.
    """
    from playground.model.transformers_executor import fastest_executor

    try:
        executor = fastest_executor(model, config, name)
    except Exception as error:
        if isinstance(error, PlaygroundError) or is_out_of_memory(error):
            raise
        raise PlaygroundError(f"{name} does not run as a causal language model ({brief(error, 200)}).") from None
    executor.slots = cache_slots(config, executor.slot_bytes, free)
    return executor, executor.note


def place_module(module: torch.nn.Module, device: torch.device, precision: str) -> None:
    """Move a user's module to the device and precision, in place. The precision `auto` keeps the module's dtypes."""
    fabric = make_fabric(device, FABRIC_PRECISIONS.get(precision, "32-true"))
    fabric.to_device(fabric.strategy.precision.convert_module(module.float() if precision == "exact" else module))


def is_saveable(tokenizer: Any) -> bool:
    """Whether a tokenizer argument can be read from files: a name, a path, None, or an object that can save itself."""
    return isinstance(tokenizer, str | Path | None) or any(
        hasattr(tokenizer, way) for way in ("save_pretrained", "to_str")
    )


@contextmanager
def tokenizer_files(tokenizer: Any) -> Iterator[str | Path | None]:
    """Yield a name or path for a tokenizer. A tokenizer object is saved to a temporary folder first."""
    if isinstance(tokenizer, str | Path | None):
        yield tokenizer
        return
    with tempfile.TemporaryDirectory() as folder:
        if hasattr(tokenizer, "save_pretrained"):
            tokenizer.save_pretrained(folder)
        elif hasattr(tokenizer, "to_str"):  # of the tokenizers library
            Path(folder, "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
        else:
            raise PlaygroundError(
                f"A checkpoint's tokenizer must be a name, a path or a transformers tokenizer, not {brief(tokenizer)}."
            )
        yield Path(folder)
