"""A Hugging Face folder: `config.json` with weights in one file or in shards."""

from collections.abc import Collection
from pathlib import Path

from playground.errors import PlaygroundError
from playground.files import read_json_object
from playground.model.checkpoint import Checkpoint, StoredTensor
from playground.model.families import ConfigFile, recognise
from playground.model.readers.tensor_files import read_file, weights_in

CONFIG = "config.json"
# By preference.
_ENTRY_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def entry_file(names: Collection[str]) -> str | None:
    """The weights file, or the index of shards, among a repository's or folder's files."""
    return next((name for name in _ENTRY_FILES if name in names), None)


def shard_names(entry: Path) -> list[str]:
    """The files that hold tensors: those an index lists, or the entry itself."""
    if entry.suffix != ".json":
        return [entry.name]
    shards = read_json_object(entry).get("weight_map")
    if not isinstance(shards, dict) or not all(
        isinstance(name, str) and Path(name).name == name for name in shards.values()
    ):
        raise PlaygroundError(f"{entry} must have a weight_map that names files in its own folder.")
    return sorted(set(shards.values()))


def read_config_file(folder: Path) -> ConfigFile:
    return ConfigFile(read_json_object(folder / CONFIG), folder / CONFIG)


def read_hugging_face(entry: Path) -> Checkpoint:
    family, config = recognise(read_config_file(entry.parent))
    tensors: dict[str, StoredTensor] = {}
    for name in shard_names(entry):
        shard = entry.with_name(name)
        tensors |= weights_in(read_file(shard), shard)
    return Checkpoint(entry, family, config, tensors)
