"""Reader for lit-gpt and litgpt files: converted weights, or a training checkpoint from `fabric.save`."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from playground.checkpoints.checkpoint import Checkpoint, Tensors, layer_count, required
from playground.checkpoints.families import ConfigFile, checked_config
from playground.checkpoints.families.base import Family, rows_grouped_by_head
from playground.checkpoints.readers.gptq import unpack_lit_gptq
from playground.errors import PlaygroundError
from playground.files import parse_yaml_object, read_json_object, read_text
from playground.model.config import ModelConfig, RotaryScaling

_ONLY_SUPPORTED = {
    **dict.fromkeys(("scale_embeddings", "post_attention_norm", "post_mlp_norm", "norm_qk", "rope_interleave"), False),
    **dict.fromkeys(("sliding_window_size", "attention_scores_scalar", "latent_attention"), None),
    **dict.fromkeys(("attention_logit_softcapping", "final_logit_softcapping", "rope_local_base_freq"), None),
    "n_expert": 0,
}
# Layers, width, heads and context, as litgpt has them.
_PYTHIAS = {
    "14m": (6, 128, 4, 512),
    "31m": (6, 256, 8, 1024),
    "70m": (6, 512, 8, 2048),
    "160m": (12, 768, 12, 2048),
    "410m": (24, 1024, 16, 2048),
    "1b": (16, 2048, 8, 2048),
    "1.4b": (24, 2048, 16, 2048),
    "2.8b": (32, 2560, 32, 2048),
    "6.9b": (32, 4096, 32, 2048),
    "12b": (36, 5120, 40, 2048),
}


def _read_config(file: ConfigFile) -> ModelConfig:
    for key, value in _ONLY_SUPPORTED.items():
        file.one_of(key, value)
    width, heads = file.size("n_embd", 4096), file.size("n_head", 32)
    head_size = file.size("head_size", width // heads)
    multiple = file.size("padding_multiple", 512)
    rms_norm = file.one_of(_spelling(file, "norm_class"), "LayerNorm", "RMSNorm") == "RMSNorm"
    gated = file.one_of(_spelling(file, "mlp_class"), "GptNeoxMLP", "LLaMAMLP") == "LLaMAMLP"
    tanh = file.one_of("gelu_approximate", "none", "tanh") == "tanh"
    parallel, bias = file.flag("parallel_residual", True), file.flag("bias", True)
    shared = file.one_of("shared_attention_norm", False, *([True] if parallel else []))
    return ModelConfig(
        vocab_size=file.size("padded_vocab_size", -(-file.size("vocab_size", 50254) // multiple) * multiple),
        context=file.size("block_size", 4096),
        width=width,
        layers=file.size("n_layer", 16),
        heads=heads,
        kv_heads=file.size("n_query_groups", heads),
        head_size=head_size,
        mlp_width=file.size("intermediate_size", 4 * width),
        block="shared_norm" if shared else "parallel" if parallel else "sequential",
        activation="silu" if gated else "gelu_tanh" if tanh else "gelu",
        gated_mlp=gated,
        rotary_dims=int(file.number("rotary_percentage", 0.25) * head_size),
        rotary_base=file.number("rope_base", 10000),
        rotary_scaling=_rotary_scaling(file),
        rms_norm=rms_norm,
        norm_eps=file.number("norm_eps", 1e-5),
        norm_bias=not rms_norm,
        qkv_bias=bias or file.flag("attn_bias", False),
        attention_out_bias=bias,
        mlp_bias=bias,
        head_bias=file.flag("lm_head_bias", False),
    )


def _spelling(file: ConfigFile, key: str) -> str:
    return f"_{key}" if f"_{key}" in file.values else f"{key}_name"


def _rotary_scaling(file: ConfigFile) -> RotaryScaling:
    adjustments = file.section("rope_adjustments")
    if not adjustments.values:
        return RotaryScaling(file.number("rope_condense_ratio", file.get("condense_ratio", 1)))
    file.one_of("rope_condense_ratio", 1)
    return adjustments.llama3_scaling("original_max_seq_len")


def lit_family(names: Collection[str]) -> Family:
    """The `Family` of a litgpt checkpoint, whose tensor `names` reveal the QKV layout and the kind of MLP."""
    is_old = any(".attn.attn." in name for name in names)
    gated = any(".mlp.fc_1." in name for name in names)
    return Family(
        "Llama" if gated else "GPT-NeoX",
        _read_config,
        parts={
            "embedding": "wte",
            "attention_norm": "h.{}.norm_1",
            "qkv": "h.{}.attn.attn" if is_old else "h.{}.attn.qkv",
            "attention_out": "h.{}.attn.proj",
            "mlp_norm": "h.{}.norm_2",
            "mlp_in": ("h.{}.mlp.fc_1", "h.{}.mlp.fc_2") if gated else "h.{}.mlp.fc",
            "mlp_out": "h.{}.mlp.proj",
            "final_norm": "ln_f",
            "head": "lm_head",
        },
        prefix="transformer.",
        qkv_rows=rows_grouped_by_head if is_old else None,
    )


def read(path: Path, content: Mapping[str, Any], tensors: Tensors, heads: int | None) -> Checkpoint:
    tensors = unpack_lit_gptq(tensors, path)
    family = lit_family(tensors)
    vocab_size, width = required(tensors, "transformer.wte.weight", path, 2).shape
    layers = layer_count(tensors)
    pythia = _named_pythia(path, content, layers, width)
    if file := _config_beside(path):
        config = checked_config(family, file)
        if (config.layers, config.width) == (layers, width):
            return Checkpoint(path, family, config, tensors)
        if not (pythia or heads):
            raise PlaygroundError(
                f"{file.origin} describes {config.layers} layers of width {config.width}, but {path.name} has {layers} "
                f"of width {width}; put its own config there, or give the head count with --heads."
            )
    heads, context = pythia or (heads, 2048)
    if heads is None:
        alike = [
            f" (pythia-{size} has this shape and {row[2]})"
            for size, row in _PYTHIAS.items()
            if row[:2] == (layers, width)
        ]
        raise PlaygroundError(
            f"{path} has no config, and tensors cannot tell the head count{''.join(alike)}; "
            "put its lit_config.json or model_config.yaml beside it, or give --heads."
        )
    values = {
        "n_layer": layers,
        "n_embd": width,
        "n_head": heads,
        "padded_vocab_size": vocab_size,
        "block_size": context,
    }
    return Checkpoint(
        path, family, checked_config(family, ConfigFile(values | _switches(tensors, path, heads), path)), tensors
    )


def _config_beside(path: Path) -> ConfigFile | None:
    if (file := path.with_name("model_config.yaml")).is_file():
        return ConfigFile(parse_yaml_object(read_text(file), file), file)
    if (file := path.with_name("lit_config.json")).is_file():
        return ConfigFile(read_json_object(file), file)
    return None


def _named_pythia(path: Path, content: Mapping[str, Any], layers: int, width: int) -> tuple[int, int] | None:
    """The head count and context length, if the checkpoint's metadata or path names a Pythia of this shape."""
    notes = content.get("hparams")
    names = f"{notes.get('model_name') if isinstance(notes, Mapping) else ''} {path.name} {path.absolute().parent.name}"
    rows = [_PYTHIAS[size] for size in re.findall(r"pythia-([\d.]+[mb])", names.lower()) if size in _PYTHIAS]
    return next((row[2:] for row in rows if row[:2] == (layers, width)), None)


def _switches(tensors: Tensors, path: Path, heads: int) -> dict[str, Any]:
    """The litgpt config values that the tensors reveal. The rest are Pythia's, or Llama 2's if the MLP is gated."""
    block = "transformer.h.0"
    width, mlp_width = required(tensors, f"{block}.mlp.proj.weight", path, 2).shape
    qkv = required(
        tensors, f"{block}.attn.{'attn' if f'{block}.attn.attn.weight' in tensors else 'qkv'}.weight", path, 2
    )
    gated = f"{block}.mlp.fc_1.weight" in tensors
    return {
        "intermediate_size": mlp_width,
        "n_query_groups": (qkv.shape[0] - width) * heads // (2 * width),
        "bias": f"{block}.mlp.proj.bias" in tensors,
        "lm_head_bias": "lm_head.bias" in tensors,
        "shared_attention_norm": f"{block}.norm_2.weight" not in tensors,
        "norm_class_name": "LayerNorm" if f"{block}.norm_1.bias" in tensors else "RMSNorm",
        **({"mlp_class_name": "LLaMAMLP", "parallel_residual": False, "rotary_percentage": 1} if gated else {}),
    }
