"""Build models that run through transformers, from a checkpoint's tensors or from a model already in memory."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from playground.checkpoints.build import FABRIC_PRECISIONS
from playground.checkpoints.checkpoint import Checkpoint
from playground.errors import PlaygroundError, brief, is_out_of_memory
from playground.model.config import ModelConfig
from playground.model.executor import Executor
from playground.model.fabric import make_fabric
from playground.model.precision import cache_slots, compute_dtype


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
            raise PlaygroundError(f"{misfit}: it {problem} the tensor {min(names)}; check that they belong together.")
    make_fabric(device, FABRIC_PRECISIONS.get(precision, "32-true")).to_device(model)
    return model.eval()


def transformers_executor(model: Any, config: ModelConfig, name: str, free: int) -> tuple[Executor, str]:
    """An executor for a transformers model, and its status note. `free` is the memory left for the KV cache."""
    from playground.model.transformers_executor import fastest_executor

    try:
        executor = fastest_executor(model, config, name)
    except Exception as error:
        if isinstance(error, PlaygroundError) or is_out_of_memory(error):
            raise
        raise PlaygroundError(f"{name} does not run as a causal language model ({brief(error, 200)}).") from None
    executor.slots = cache_slots(config, executor.slot_bytes, free)
    return executor, executor.note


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
                f"tokenizer must be a name, a path or a transformers tokenizer, not {brief(tokenizer)}."
            )
        yield Path(folder)
