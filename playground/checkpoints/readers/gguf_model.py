"""Reader for models in llama.cpp's GGUF format, in one file or split into parts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor

from playground.checkpoints.aliases import gguf_parts
from playground.checkpoints.checkpoint import Checkpoint, StoredTensor, Tensors, required
from playground.checkpoints.families import ConfigFile, Family, checked_config
from playground.checkpoints.readers.gguf_file import QUANTS, GgufTensor, open_gguf
from playground.errors import PlaygroundError, brief
from playground.model.config import ModelConfig, RotaryScaling
from playground.tokenizer.gguf_vocabulary import gguf_end_ids, gguf_tokenizer

_TITLES = {
    "llama": "Llama",
    "qwen2": "Llama",
    "qwen3": "Qwen3",
    "gemma3": "Gemma 3",
    "gptneox": "GPT-NeoX",
    "gpt2": "GPT-2",
}
_PARTS = {
    **{"embedding": "token_embd", "positions": "position_embd", "final_norm": "output_norm", "head": "output"},
    **{"attention_norm": "blk.{}.attn_norm", "attention_out": "blk.{}.attn_output"},
    **{"query_norm": "blk.{}.attn_q_norm", "key_norm": "blk.{}.attn_k_norm"},
    **{"attention_out_norm": "blk.{}.post_attention_norm", "mlp_out_norm": "blk.{}.post_ffw_norm"},
    **{"mlp_norm": "blk.{}.ffn_norm", "mlp_out": "blk.{}.ffn_down"},
}
_GEMMA_27B_LAYERS = 62  # GGUF has no key for the attention scale, in which that size differs


def read_gguf(path: Path) -> Checkpoint:
    values, entries = _all_parts(path)
    kind = values.get("general.architecture")
    if values.get("general.type") == "adapter":
        raise PlaygroundError(f"{path} is a LoRA in GGUF form, which is not supported; use its PEFT folder.")
    if not isinstance(kind, str) or kind not in _TITLES:
        raise PlaygroundError(
            f"{path} is a GGUF of the architecture {brief(kind)}, and only {', '.join(_TITLES)} are read from GGUF; "
            "load the model's Hugging Face repository."
        )
    file = ConfigFile({key.removeprefix(f"{kind}."): value for key, value in values.items()}, path)
    tensors = {name: entry.stored() for name, entry in entries.items()}
    divisors = tensors.pop("rope_freqs.weight", None)
    layout: dict[str, Any] = {
        "qkv": "blk.{}.attn_qkv"
        if "blk.0.attn_qkv.weight" in tensors
        else tuple(f"blk.{{}}.attn_{part}" for part in "qkv"),
        "mlp_in": ("blk.{}.ffn_gate", "blk.{}.ffn_up") if "blk.0.ffn_gate.weight" in tensors else "blk.{}.ffn_up",
    }
    family = Family(_TITLES[kind], partial(_read_config, kind, tensors, divisors), _PARTS | layout)
    config = replace(checked_config(family, file), stop_ids=gguf_end_ids(values))
    for name, entry in entries.items() if kind == "llama" else ():
        if name.split(".")[-2:-1] in (["attn_q"], ["attn_k"]) and entry.shape[0] % config.head_size == 0:
            tensors[name] = entry.stored(_pairs_apart(entry.shape[0], config))
    return Checkpoint(
        path,
        family,
        config,
        tensors,
        # The file is read again, so that a checkpoint does not keep the vocabulary in memory.
        own_tokenizer=(lambda: gguf_tokenizer(_all_parts(path)[0], path))
        if values.get("tokenizer.ggml.tokens")
        else None,
        quantisation=_quantisation(values, entries),
    )


def _all_parts(path: Path) -> tuple[dict[str, Any], dict[str, GgufTensor]]:
    first, *others = map(path.with_name, gguf_parts(path.name))
    if missing := next((part for part in (first, *others) if not part.is_file()), None):
        raise PlaygroundError(
            f"{path} is one of several parts, and {missing.name} is missing; put it beside the others."
        )
    values, entries = open_gguf(first)
    for part in others:
        entries |= open_gguf(part)[1]
    return values, entries


def _pairs_apart(rows: int, config: ModelConfig) -> Tensor:
    """The row permutation that converts a Llama GGUF's interleaved RoPE to the rotate-half layout."""
    heads, turning = torch.arange(rows).view(-1, config.head_size), config.rotary_dims
    return torch.cat([heads[:, :turning:2], heads[:, 1:turning:2], heads[:, turning:]], dim=1).flatten()


def _quantisation(values: Mapping[str, Any], entries: Mapping[str, GgufTensor]) -> str:
    counts = Counter(entry.type_name for entry in entries.values() if entry.type_name in QUANTS)
    names = {kind.value: kind.name.removeprefix("MOSTLY_") for kind in gguf.LlamaFileType}
    declared = values.get("general.file_type")
    return (
        counts and ((isinstance(declared, int) and declared > 1 and names.get(declared)) or counts.most_common(1)[0][0])
    ) or ""


def _read_config(kind: str, tensors: Tensors, divisors: StoredTensor | None, file: ConfigFile) -> ModelConfig:
    file.one_of("expert_count", 0)
    file.one_of("final_logit_softcapping", None, 0)
    width, heads, layers = file.size("embedding_length"), file.size("attention.head_count"), file.size("block_count")
    head_size, is_rms = file.size("attention.key_length", width // heads), kind not in ("gptneox", "gpt2")
    scaling = file.one_of("rope.scaling.type", "linear", "none")
    factor = file.number("rope.scaling.factor", file.get("rope.scale_linear", 1)) if scaling == "linear" else 1
    special: dict[str, Any] = {"activation": "silu"}
    if kind == "gpt2":
        special = {"activation": "gelu_tanh"}
    elif kind == "gptneox":
        special = {"block": "parallel" if file.flag("use_parallel_residual", True) else "sequential"}
    elif kind == "gemma3":
        period = file.size("attention.sliding_window_pattern", 6)
        special = {
            **{"block": "sandwich", "activation": "gelu_tanh", "embedding_scale": width**0.5},
            "local_rotary_base": file.number("rope.freq_base_swa", 10000),
            "attention_scale": (width // heads if layers == _GEMMA_27B_LAYERS else head_size) ** -0.5,
            **file.sliding(file.size("attention.sliding_window"), layers, lambda layer: (layer + 1) % period > 0),
        }
    return ModelConfig(
        vocab_size=required(tensors, "token_embd.weight", Path(str(file.origin)), 2).shape[0],
        context=file.size("context_length"),
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=file.size("attention.head_count_kv", heads),
        head_size=head_size,
        mlp_width=file.size("feed_forward_length"),
        gated_mlp="blk.0.ffn_gate.weight" in tensors,
        rotary_dims=0 if kind == "gpt2" else file.size("rope.dimension_count", head_size),
        rotary_base=file.number("rope.freq_base", 10000),
        rotary_scaling=RotaryScaling(factor, None, tuple(divisors.read().flatten().tolist()) if divisors else ()),
        rms_norm=is_rms,
        norm_eps=file.number("attention.layer_norm_rms_epsilon" if is_rms else "attention.layer_norm_epsilon"),
        norm_bias=not is_rms,
        qkv_bias="blk.0.attn_qkv.bias" in tensors or "blk.0.attn_q.bias" in tensors,
        attention_out_bias="blk.0.attn_output.bias" in tensors,
        mlp_bias="blk.0.ffn_down.bias" in tensors,
        head_bias="output.bias" in tensors,
        tied_head="output.weight" not in tensors,
        qk_norm="blk.0.attn_q_norm.weight" in tensors,
        **special,
    )
