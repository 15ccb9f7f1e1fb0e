"""Config and tensor names of GPT-NeoX, the architecture of Pythia."""

from playground.checkpoints.families.base import ConfigFile, Family, rows_grouped_by_head
from playground.model.config import ModelConfig


def _read_config(file: ConfigFile) -> ModelConfig:
    sizes = file.heads("hidden_size", "num_attention_heads")
    file.one_of("head_dim", sizes["head_size"])
    attention_bias = file.flag("attention_bias", True)
    return ModelConfig(
        vocab_size=file.size("vocab_size"),
        context=file.size("max_position_embeddings", 2048),
        layers=file.size("num_hidden_layers"),
        mlp_width=file.size("intermediate_size", 4 * sizes["width"]),
        block="parallel" if file.flag("use_parallel_residual", True) else "sequential",
        activation=file.activation("hidden_act", "gelu"),
        norm_eps=file.number("layer_norm_eps", 1e-5),
        qkv_bias=attention_bias,
        attention_out_bias=attention_bias,
        tied_head=file.flag("tie_word_embeddings", False),
        **sizes,
        **file.rotary(sizes["head_size"], "rotary_emb_base", file.number("rotary_pct", 0.25)),
        **file.special_ids(),
    )


GPT_NEOX = Family(
    "GPT-NeoX",
    _read_config,
    parts={
        "embedding": "embed_in",
        "attention_norm": "layers.{}.input_layernorm",
        "qkv": "layers.{}.attention.query_key_value",
        "attention_out": "layers.{}.attention.dense",
        "mlp_norm": "layers.{}.post_attention_layernorm",
        "mlp_in": "layers.{}.mlp.dense_h_to_4h",
        "mlp_out": "layers.{}.mlp.dense_4h_to_h",
        "final_norm": "final_layer_norm",
        "head": "lm_head",
    },
    prefix="gpt_neox.",
    ignored=r"(layers\.\d+\.attention\.)?(bias|masked_bias|rotary_emb\.inv_freq)",
    qkv_rows=rows_grouped_by_head,
    renamed=((r"^embed_out\.", "lm_head."),),
)
