"""Config and tensor names of Llama and the families that share its layout: Mistral, Qwen2 and Qwen3."""

from dataclasses import replace
from typing import Any

from playground.checkpoints.families.base import ConfigFile, Family
from playground.model.config import ModelConfig

_USUAL_WINDOW = 4096


def _windows(file: ConfigFile) -> dict[str, Any]:
    kind, layers = file.get("model_type"), file.size("num_hidden_layers")
    if kind == "mistral":  # with `layer_types`, transformers takes it for a Ministral
        return file.sliding(file.window("sliding_window", _USUAL_WINDOW), layers, lambda _: True)
    if kind not in ("qwen2", "qwen3") or not file.flag("use_sliding_window", False):
        return {}
    first = file.get("max_window_layers", 28) and file.size("max_window_layers", 28)
    return file.sliding(file.window("sliding_window", _USUAL_WINDOW), layers, lambda layer: layer >= first)


def _read_config(file: ConfigFile) -> ModelConfig:
    kind, width, heads = file.get("model_type"), file.size("hidden_size"), file.size("num_attention_heads")
    head_size = file.size("head_dim", 128 if kind == "qwen3" else width // heads)
    attention_bias = kind in ("llama", "qwen3") and file.flag("attention_bias", False)
    return ModelConfig(
        vocab_size=file.size("vocab_size"),
        context=file.size("max_position_embeddings", 2048),
        width=width,
        layers=file.size("num_hidden_layers"),
        heads=heads,
        kv_heads=file.size("num_key_value_heads", heads),
        head_size=head_size,
        mlp_width=file.size("intermediate_size"),
        activation=file.activation("hidden_act", "silu"),
        gated_mlp=True,
        rms_norm=True,
        norm_eps=file.number("rms_norm_eps", 1e-6),
        norm_bias=False,
        qkv_bias=attention_bias or kind == "qwen2",
        attention_out_bias=attention_bias,
        mlp_bias=kind == "llama" and file.flag("mlp_bias", False),
        tied_head=file.flag("tie_word_embeddings", False),
        qk_norm=kind == "qwen3",
        **_windows(file),
        **file.rotary(head_size, "rope_theta"),
        **file.special_ids(),
    )


LLAMA = Family(
    "Llama",
    _read_config,
    parts={
        "embedding": "embed_tokens",
        "attention_norm": "layers.{}.input_layernorm",
        "qkv": ("layers.{}.self_attn.q_proj", "layers.{}.self_attn.k_proj", "layers.{}.self_attn.v_proj"),
        "query_norm": "layers.{}.self_attn.q_norm",
        "key_norm": "layers.{}.self_attn.k_norm",
        "attention_out": "layers.{}.self_attn.o_proj",
        "mlp_norm": "layers.{}.post_attention_layernorm",
        "mlp_in": ("layers.{}.mlp.gate_proj", "layers.{}.mlp.up_proj"),
        "mlp_out": "layers.{}.mlp.down_proj",
        "final_norm": "norm",
        "head": "lm_head",
    },
    prefix="model.",
    ignored=r"(layers\.\d+\.self_attn\.)?rotary_emb\.inv_freq",
)
QWEN3 = replace(LLAMA, title="Qwen3")
