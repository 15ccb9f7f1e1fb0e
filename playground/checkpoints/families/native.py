"""The playground's own checkpoint layout, to which `playground space` converts a model of any format."""

from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter, ValidationError

from playground.checkpoints.families.base import ConfigFile, Family
from playground.errors import PlaygroundError
from playground.model.config import ModelConfig

MODEL_TYPE = "lm_playground"
VERSION = 2
_SIZES = ("vocab_size", "context", "width", "layers", "heads", "kv_heads", "head_size", "mlp_width")
_IN_BLOCKS = (
    *("attention_norm", "qkv", "query_norm", "key_norm", "attention_out", "attention_out_norm"),
    *("mlp_norm", "mlp_in", "mlp_out", "mlp_out_norm"),
)
_OTHERS = ("embedding", "positions", "embedding_norm", "head_transform", "final_norm", "head")


def describe(family: Family, config: ModelConfig) -> dict[str, Any]:
    """The `config.json` of a model in the playground's own checkpoint layout, as a dict."""
    return {"model_type": MODEL_TYPE, "version": VERSION, "family": family.title, "network": asdict(config)}


def _read_config(file: ConfigFile) -> ModelConfig:
    if file.size("version") > VERSION:
        raise PlaygroundError(f"{file.origin} was written by a newer release; upgrade to load it.")
    network = file.section("network")
    for key in _SIZES:
        network.size(key)
    try:
        return TypeAdapter(ModelConfig).validate_python(
            {"interleaved_rotary": file.get("family") == "GPT-J", **network.values}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise PlaygroundError(f"{file.origin} has a bad {problem['loc'][0]} ({problem['msg']}); repair it.") from None


def native_family(file: ConfigFile) -> Family:
    parts = {name: f"blocks.{{}}.{name}" for name in _IN_BLOCKS} | {name: name for name in _OTHERS}
    return Family(str(file.get("family", "Transformer")), _read_config, parts)
