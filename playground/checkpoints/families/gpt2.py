"""Config and tensor names of GPT-2."""

from playground.checkpoints.families.base import GPT_ALIASES, ConfigFile, Family
from playground.model.config import ModelConfig


def _read_config(file: ConfigFile) -> ModelConfig:
    file.one_of("scale_attn_weights", True)
    file.one_of("scale_attn_by_inverse_layer_idx", False)
    file.one_of("add_cross_attention", False)
    file = file.with_aliases(**GPT_ALIASES)
    sizes = file.heads("n_embd", "n_head")
    return ModelConfig(
        vocab_size=file.size("vocab_size"),
        context=file.size("n_positions", file.get("n_ctx", 1024)),
        layers=file.size("n_layer"),
        mlp_width=file.size("n_inner", 4 * sizes["width"]),
        activation=file.activation("activation_function", "gelu_new"),
        norm_eps=file.number("layer_norm_epsilon", 1e-5),
        tied_head=file.flag("tie_word_embeddings", True),
        **sizes,
        **file.special_ids(),
    )


GPT2 = Family(
    "GPT-2",
    _read_config,
    parts={
        "embedding": "wte",
        "positions": "wpe",
        "attention_norm": "h.{}.ln_1",
        "qkv": "h.{}.attn.c_attn",
        "attention_out": "h.{}.attn.c_proj",
        "mlp_norm": "h.{}.ln_2",
        "mlp_in": "h.{}.mlp.c_fc",
        "mlp_out": "h.{}.mlp.c_proj",
        "final_norm": "ln_f",
        "head": "lm_head",
    },
    prefix="transformer.",
    ignored=r"h\.\d+\.attn\.(bias|masked_bias)",
    transposed=True,
)
