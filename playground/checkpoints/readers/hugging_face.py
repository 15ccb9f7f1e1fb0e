"""Reader for Hugging Face checkpoints: `config.json` with weights in one file or in shards."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from playground.checkpoints.checkpoint import (
    GPT2_VOCABULARY,
    OWN_CODE_REMEDY,
    Checkpoint,
    StoredTensor,
    Tensors,
    layer_count,
    required,
)
from playground.checkpoints.families import ConfigFile, checked_config, recognise
from playground.checkpoints.families.gptj import GPTJ
from playground.checkpoints.readers.gptq import check_settings, unpack_gptq
from playground.checkpoints.readers.tensor_files import read_file, weights_in
from playground.errors import PlaygroundError
from playground.files import read_json_object
from playground.model.config import ModelConfig

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
QUANTIZE_CONFIG = "quantize_config.json"
# By preference.
_ENTRY_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_GPT_J_6B = {"n_layer": 28, "n_embd": 4096}  # the model that these formats were made for; it has 16 heads


def entry_file(names: Collection[str]) -> str | None:
    """The name of the weights file, or of the shard index, among these file names; None if there is neither."""
    gptq = [name for name in names if name.startswith("gptq_model") and name.endswith(".safetensors")]
    return next((name for name in (*_ENTRY_FILES, *gptq) if name in names), None)


def shard_names(index: Path) -> list[str]:
    """The names of the weight files that a shard index, such as `model.safetensors.index.json`, lists."""
    shards = read_json_object(index).get("weight_map")
    if not isinstance(shards, dict) or not all(
        isinstance(name, str) and Path(name).name == name for name in shards.values()
    ):
        raise PlaygroundError(f"{index} must have a weight_map that names files in its own folder.")
    return sorted(set(shards.values()))


def read_shards(index: Path) -> Tensors:
    tensors: dict[str, StoredTensor] = {}
    for shard in map(index.with_name, shard_names(index)):
        tensors |= weights_in(read_file(shard), shard)
    return tensors


def read_config_file(folder: Path) -> ConfigFile:
    return ConfigFile(read_json_object(folder / CONFIG), folder / CONFIG)


def quantisation_settings(file: ConfigFile, folder: Path) -> ConfigFile:
    """The checkpoint's GPTQ settings, checked; empty if its weights are not quantised."""
    settings = file.section("quantization_config")
    if not settings.values and (folder / QUANTIZE_CONFIG).is_file():
        settings = ConfigFile(read_json_object(folder / QUANTIZE_CONFIG), folder / QUANTIZE_CONFIG)
    check_settings(settings)
    return settings


def with_generation_config(config: ModelConfig, values: Mapping[str, Any]) -> ModelConfig:
    ends = ConfigFile(values, GENERATION_CONFIG).special_ids()["eos_ids"]
    # A single id that the config has too was only copied from there, and may be as stale.
    return replace(config, stop_ids=ends) if len(ends) > 1 or (ends and ends[0] not in config.eos_ids) else config


def read_hugging_face(path: Path, tensors: Tensors) -> Checkpoint:
    if not path.with_name(CONFIG).is_file():
        raise PlaygroundError(
            f"{path} has no {CONFIG} beside it, and tensors cannot tell the head count; put it there or, "
            f"{OWN_CODE_REMEDY}."
        )
    file = read_config_file(path.parent)
    if file.get("model_type") is None and any(name.endswith("h.0.attn.c_attn.weight") for name in tensors):
        file = ConfigFile({**file.values, "model_type": "gpt2"}, file.origin)  # GPT2-Chinese's configs predate the key
    family, config = recognise(file)
    if path.with_name(GENERATION_CONFIG).is_file():
        config = with_generation_config(config, read_json_object(path.with_name(GENERATION_CONFIG)))
    return Checkpoint(
        path, family, config, unpack_gptq(tensors, quantisation_settings(file, path.parent), path, family.transposed)
    )


def bare_gptj(path: Path, tensors: Tensors, heads: int | None) -> Checkpoint:
    vocab_size, width = required(tensors, "transformer.wte.weight", path, 2).shape
    shape = {"n_layer": layer_count(tensors), "n_embd": width}
    if path.with_name(CONFIG).is_file():
        file = read_config_file(path.parent)
    elif heads or shape == _GPT_J_6B:
        inner = required(tensors, "transformer.h.0.mlp.fc_in.weight", path, 2).shape[0]
        file = ConfigFile(shape | {"vocab_size": vocab_size, "n_inner": inner, "n_head": heads or 16}, path)
    else:
        raise PlaygroundError(
            f"{path} is not of GPT-J-6B's shape, and tensors cannot tell the head count; "
            f"put a {CONFIG} beside it, or give --heads."
        )
    return Checkpoint(
        path, GPTJ, checked_config(GPTJ, file), tensors, "gpt2" if vocab_size >= GPT2_VOCABULARY else None
    )
