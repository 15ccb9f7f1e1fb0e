"""Config and tensor names of Gemma 3. Of a multimodal checkpoint, only the text model is loaded."""

from dataclasses import replace

from playground.checkpoints.families.base import ConfigFile, UnsupportedError
from playground.checkpoints.families.llama import LLAMA
from playground.model.config import ModelConfig, RotaryScaling


def _read_config(whole: ConfigFile) -> ModelConfig:
    file = whole.section("text_config") if whole.get("model_type") == "gemma3" else whole
    file.one_of("final_logit_softcapping", None)
    file.one_of("attn_logit_softcapping", None)
    file.one_of("use_bidirectional_attention", False)
    width, layers, head_size = (
        file.size("hidden_size", 2304),
        file.size("num_hidden_layers", 26),
        file.size("head_dim", 256),
    )

    # transformers 5 writes a section for each type of layer, and transformers 4 wrote loose keys.
    ropes = file.section("rope_parameters")
    far_rope = ropes.section("full_attention").values if ropes.values else {"rope_type": "default"}
    far = {
        "rope_theta": file.get("rope_theta", 1e6),
        "rope_parameters": {**far_rope, **file.section("rope_scaling").values},
    }
    near = {"rope_theta": file.get("rope_local_base_freq", 1e4), "rope_parameters": ropes.get("sliding_attention")}
    rotary, local = (
        ConfigFile({**file.values, "rope_scaling": None, **values}, file.origin).rotary(head_size, "rope_theta")
        for values in (far, near)
    )
    if local["rotary_scaling"] != RotaryScaling():
        raise UnsupportedError(
            f"{file.origin} scales the rope_parameters of its sliding layers, which is not supported."
        )
    period, attention_bias = file.size("sliding_window_pattern", 6), file.flag("attention_bias", False)
    return ModelConfig(
        vocab_size=file.size("vocab_size", 262_208),
        context=file.size("max_position_embeddings", 131_072),
        width=width,
        layers=layers,
        heads=file.size("num_attention_heads", 8),
        kv_heads=file.size("num_key_value_heads", 4),
        head_size=head_size,
        mlp_width=file.size("intermediate_size", 9216),
        block="sandwich",
        activation=file.activation("hidden_activation", "gelu_pytorch_tanh"),
        gated_mlp=True,
        rms_norm=True,
        norm_eps=file.number("rms_norm_eps", 1e-6),
        norm_bias=False,
        qkv_bias=attention_bias,
        attention_out_bias=attention_bias,
        mlp_bias=False,
        tied_head=file.flag("tie_word_embeddings", True),
        local_rotary_base=local["rotary_base"],
        attention_scale=file.number("query_pre_attn_scalar", 256) ** -0.5,
        qk_norm=True,
        embedding_scale=width**0.5,
        **file.sliding(file.window("sliding_window", 4096), layers, lambda layer: (layer + 1) % period > 0),
        **rotary,
        **(whole if whole.get("eos_token_id") is not None else file).special_ids(),
    )


GEMMA3 = replace(
    LLAMA,
    title="Gemma 3",
    read_config=_read_config,
    parts={
        **LLAMA.parts,
        "attention_out_norm": "layers.{}.post_attention_layernorm",
        "mlp_norm": "layers.{}.pre_feedforward_layernorm",
        "mlp_out_norm": "layers.{}.post_feedforward_layernorm",
    },
    ignored=r"(vision_tower|multi_modal_projector)\..*",
    renamed=((r"^language_model\.(model\.)?", ""),),
    norms_from_one=True,
)
