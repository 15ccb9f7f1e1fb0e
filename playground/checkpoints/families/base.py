"""`Family`, which maps an architecture's config and tensor names to ours, and `ConfigFile`, a checked config reader."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from playground.errors import PlaygroundError, brief
from playground.model.config import Activation, ModelConfig, RotaryScaling

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}
_LAYER_TYPES = ("full_attention", "sliding_attention")
_MOST_LAYERS = 10_000
GPT_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


class UnsupportedError(PlaygroundError):
    """Raised for a config option that the built-in network lacks. The loader then tries transformers."""


class ConfigFile:
    """A checkpoint's config, with typed getters whose errors name the file and the key."""

    def __init__(self, values: Mapping[str, Any], origin: object) -> None:
        self.values, self.origin = values, origin

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 0 < value < 2**31:
            raise PlaygroundError(f"{self.origin} must give {key} as a positive whole number, not {brief(value)}.")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if isinstance(value, str) and re.fullmatch(r"\d+e-?\d+", value):  # YAML takes 1e-05 for text
            value = float(value)
        if type(value) not in (int, float) or not 0 < value < 1e30:
            raise PlaygroundError(f"{self.origin} must give {key} as a positive number, not {brief(value)}.")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.one_of(key, default, not default))

    def one_of(self, key: str, *supported: Any) -> Any:
        """The key's value, or UnsupportedError if it is not among `supported`, whose first is the default."""
        value = self.get(key, supported[0])
        if value not in supported:
            choices = " or ".join(map(repr, supported))
            raise UnsupportedError(
                f"{self.origin} sets {key} to {brief(value)}, which is not supported; it must be {choices}."
            )
        return value

    def section(self, *keys: str) -> "ConfigFile":
        values: Any = next((self.values[key] for key in keys if self.values.get(key)), {})
        if not isinstance(values, Mapping):
            raise PlaygroundError(f"{self.origin} must give {keys[0]} as an object, not {brief(values)}.")
        return ConfigFile(values, self.origin)

    def activation(self, key: str, default: str) -> Activation:
        return _ACTIVATIONS[self.one_of(key, default, *(name for name in _ACTIVATIONS if name != default))]

    def heads(self, width_key: str, heads_key: str) -> dict[str, Any]:
        """The `ModelConfig` fields for plain multi-head attention: width, head counts and head size."""
        width, heads = self.size(width_key), self.size(heads_key)
        if width % heads:
            raise PlaygroundError(f"{self.origin} gives {heads} heads, which do not divide the width {width}.")
        return {"width": width, "heads": heads, "kv_heads": heads, "head_size": width // heads}

    def special_ids(self) -> dict[str, Any]:
        bos, eos = self.get("bos_token_id"), self.get("eos_token_id")
        ends = eos if isinstance(eos, list) else [eos]
        return {
            "bos_id": bos if isinstance(bos, int) else None,
            "eos_ids": tuple(end for end in ends if isinstance(end, int)),
        }

    def sliding(self, window: int | None, layers: int, slides: Callable[[int], bool]) -> dict[str, Any]:
        """The `ModelConfig` fields for sliding-window attention, in the layers that `layer_types` or `slides` picks."""
        if layers > _MOST_LAYERS:
            raise PlaygroundError(f"{self.origin} gives {layers:,} layers; check that it is a model's config.")
        kinds = self.get("layer_types") or [_LAYER_TYPES[slides(layer)] for layer in range(layers)]
        if not isinstance(kinds, list) or len(kinds) != layers:
            raise PlaygroundError(f"{self.origin} must list {layers} layer_types, not {brief(kinds)}.")
        local = tuple(
            layer
            for layer, kind in enumerate(kinds)
            if ConfigFile({"layer_types": kind}, self.origin).one_of("layer_types", *_LAYER_TYPES) == _LAYER_TYPES[1]
        )
        return {"window": window, "local_layers": local} if window and local else {}

    def window(self, key: str, default: int) -> int | None:
        """The sliding window's size. As in transformers, a missing key means the default, and null means none."""
        return None if self.values.get(key, default) is None else self.size(key, default)

    def llama3_scaling(self, trained_length_key: str) -> RotaryScaling:
        trained = self.size(trained_length_key)
        return RotaryScaling(
            self.number("factor"), (trained / self.number("high_freq_factor"), trained / self.number("low_freq_factor"))
        )

    def rotary(self, head_size: int, base_key: str, share: float | None = None) -> dict[str, Any]:
        """The `ModelConfig` fields for RoPE, from the keys of transformers 4 or 5, with transformers' precedence.

        `share` is the default `partial_rotary_factor`, for a family that supports partial RoPE.
        """
        rope = self.section("rope_scaling", "rope_parameters")
        if any(isinstance(value, Mapping) for value in rope.values.values()):
            raise UnsupportedError(f"{self.origin} has rope_parameters by type of layer, which is not supported.")
        kind = rope.one_of("rope_type" if "rope_type" in rope.values else "type", "default", "linear", "llama3")
        if kind == "llama3":
            key = "original_max_position_embeddings"
            trained = self.get(key, rope.get(key, self.get("max_position_embeddings")))
            scaling = ConfigFile({**rope.values, key: trained}, self.origin).llama3_scaling(key)
        else:
            scaling = RotaryScaling(rope.number("factor") if kind == "linear" else 1)
        if share is None and kind != "default":  # without scaling, such a family takes no notice of the key
            for place in (self, rope):
                place.one_of("partial_rotary_factor", 1)
        return {
            "rotary_dims": int(head_size * rope.number("partial_rotary_factor", share)) if share else head_size,
            "rotary_base": rope.number("rope_theta", self.number(base_key, 10000)),
            "rotary_scaling": scaling,
        }

    def with_aliases(self, **keys: str) -> "ConfigFile":
        """A copy of the config in which each alias that is present overrides the key that it stands for."""
        given = {key: self.values[alias] for alias, key in keys.items() if self.get(alias) is not None}
        return ConfigFile({**self.values, **given}, self.origin)


@dataclass(frozen=True)
class Family:
    title: str
    read_config: Callable[[ConfigFile], ModelConfig]
    # Our part's name -> theirs, with {} for the layer. Several are stacked, row on row.
    parts: Mapping[str, str | tuple[str, ...]]
    prefix: str = ""  # starts most of their names, but some files leave it out
    ignored: str = "$^"  # a pattern for stored buffers that are no weights
    transposed: bool = False  # whether matrices inside blocks are stored as inputs by outputs
    # Which stored row goes where, if they are not all queries, all keys, then all values.
    qkv_rows: Callable[[ModelConfig], Tensor] | None = None
    renamed: tuple[tuple[str, str], ...] = ()  # other spellings of their names: pattern, replacement
    norms_from_one: bool = False  # whether a norm's weight is stored as its difference from 1
    transformers_config: Any = None  # for a family that runs through transformers, which then needs no `parts`

    def plain_name(self, stored: str) -> str:
        """A checkpoint's tensor name, normalised: without the model prefix, and with `renamed` applied."""
        name = stored.removeprefix(self.prefix)
        for pattern, replacement in self.renamed:
            name = re.sub(pattern, replacement, name)
        return name

    def stored_names(self, name: str) -> list[str]:
        """The checkpoint's names, less any prefix, for one of our network's tensors, such as `blocks.3.qkv.weight`."""
        *path, kind = name.split(".")
        theirs = self.parts[path[-1]]
        return [f"{part.format(*path[1:2])}.{kind}" for part in ([theirs] if isinstance(theirs, str) else theirs)]

    def row_counts(self, name: str, rows: int, config: ModelConfig) -> list[int]:
        """How many rows of one of our fused tensors, such as QKV, come from each of the checkpoint's tensors."""
        parts = len(self.stored_names(name))
        if ".qkv." in name and parts == 3:
            return [heads * config.head_size for heads in (config.heads, config.kv_heads, config.kv_heads)]
        return [rows // parts] * parts


def rows_grouped_by_head(config: ModelConfig) -> Tensor:
    """The row permutation that turns a fused QKV matrix, interleaved by head, into all Q, all K, then all V."""
    grouped = torch.arange(config.qkv_width).view(config.kv_heads, -1, config.head_size)
    return torch.cat([grouped[:, :-2].flatten(), grouped[:, -2].flatten(), grouped[:, -1].flatten()])
