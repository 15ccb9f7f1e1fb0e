"""Config and tensor names of GPT-J."""

import torch
from torch import Tensor

from playground.checkpoints.families.base import GPT_ALIASES, ConfigFile, Family
from playground.model.config import ModelConfig


def _read_config(file: ConfigFile) -> ModelConfig:
    file = file.with_aliases(**GPT_ALIASES)
    sizes = file.heads("n_embd", "n_head")
    return ModelConfig(
        vocab_size=file.size("vocab_size"),
        context=file.size("n_positions", 2048),
        layers=file.size("n_layer"),
        mlp_width=file.size("n_inner", 4 * sizes["width"]),
        block="shared_norm",
        activation=file.activation("activation_function", "gelu_new"),
        interleaved_rotary=True,
        rotary_dims=file.size("rotary_dim", 64),
        norm_eps=file.number("layer_norm_epsilon", 1e-5),
        qkv_bias=False,
        attention_out_bias=False,
        head_bias=True,
        byte_level=file.flag("byte_level", False),
        tied_head=file.flag("tie_word_embeddings", False),
        **sizes,
        **file.special_ids(),
    )


def _rows_with_rotary_pairs_apart(config: ModelConfig) -> Tensor:
    """The QKV row permutation that converts GPT-J's interleaved RoPE to the rotate-half layout.

    Reordering queries and keys alike leaves their products as they were.
    """
    rows = torch.arange(config.qkv_width).view(3, config.heads, config.head_size)
    turned = rows[:2, :, : config.rotary_dims]
    turned.copy_(torch.cat([turned[..., 0::2], turned[..., 1::2]], dim=-1))
    return rows.flatten()


GPTJ = Family(
    "GPT-J",
    _read_config,
    parts={
        "embedding": "wte",
        "attention_norm": "h.{}.ln_1",
        "qkv": ("h.{}.attn.q_proj", "h.{}.attn.k_proj", "h.{}.attn.v_proj"),
        "attention_out": "h.{}.attn.out_proj",
        "mlp_in": "h.{}.mlp.fc_in",
        "mlp_out": "h.{}.mlp.fc_out",
        "final_norm": "ln_f",
        "head": "lm_head",
    },
    prefix="transformer.",
    ignored=r"h\.\d+\.attn\.(bias|masked_bias|scale_attn|embed_positions|sin|cos)",
    qkv_rows=_rows_with_rotary_pairs_apart,
)
