"""Config and tensor names of GPT-Neo, whose layers alternate between global and sliding-window attention."""

from playground.checkpoints.families.base import ConfigFile, Family
from playground.checkpoints.families.gpt2 import GPT2
from playground.errors import PlaygroundError
from playground.model.config import ModelConfig


def _layer_kinds(file: ConfigFile, layers: int) -> list[str]:
    """Each layer's attention type, "global" or "local", expanded from the config's `attention_types`."""
    patterns, kinds = file.get("attention_types", [[["global", "local"], 12]]), []
    for entry in patterns if isinstance(patterns, list) else ():
        match entry:
            case [list(pattern), int(repeats)] if 0 <= repeats <= min(layers, 1000):
                kinds += pattern * repeats
    kinds = file.get("attention_layers", kinds)  # the same, written out; transformers lets it win
    if not isinstance(kinds, list) or len(kinds) != layers or any(kind not in ("global", "local") for kind in kinds):
        raise PlaygroundError(
            f"{file.origin} must give attention_types as global or local for each of {layers} layers."
        )
    return kinds


def _read_config(file: ConfigFile) -> ModelConfig:
    file = file.with_aliases(num_attention_heads="num_heads", num_hidden_layers="num_layers")
    sizes, layers = file.heads("hidden_size", "num_heads"), file.size("num_layers")
    kinds = _layer_kinds(file, layers)
    return ModelConfig(
        vocab_size=file.size("vocab_size", 50257),
        context=file.size("max_position_embeddings", 2048),
        layers=layers,
        mlp_width=file.size("intermediate_size", 4 * sizes["width"]),
        activation=file.activation("activation_function", "gelu_new"),
        norm_eps=file.number("layer_norm_epsilon", 1e-5),
        qkv_bias=False,
        tied_head=file.flag("tie_word_embeddings", True),
        attention_scale=1.0,
        **file.sliding(file.size("window_size", 256), layers, lambda layer: kinds[layer] == "local"),
        **sizes,
        **file.special_ids(),
    )


GPT_NEO = Family(
    "GPT-Neo",
    _read_config,
    parts={
        **GPT2.parts,
        "qkv": tuple(f"h.{{}}.attn.attention.{part}_proj" for part in "qkv"),
        "attention_out": "h.{}.attn.attention.out_proj",
    },
    prefix="transformer.",
    ignored=r"h\.\d+\.attn\.attention\.(bias|masked_bias)",
)
