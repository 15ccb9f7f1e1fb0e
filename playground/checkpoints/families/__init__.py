"""Architecture families. Each converts a Hugging Face config to `ModelConfig`, and maps its tensor names to ours."""

from playground.checkpoints.families.base import ConfigFile, Family, UnsupportedError
from playground.checkpoints.families.gemma3 import GEMMA3
from playground.checkpoints.families.gpt2 import GPT2
from playground.checkpoints.families.gpt_neo import GPT_NEO
from playground.checkpoints.families.gpt_neox import GPT_NEOX
from playground.checkpoints.families.gptj import GPTJ
from playground.checkpoints.families.llama import LLAMA, QWEN3
from playground.checkpoints.families.native import MODEL_TYPE, native_family
from playground.checkpoints.families.through_transformers import transformers_family
from playground.errors import PlaygroundError
from playground.model.config import ModelConfig

FAMILIES = {
    **{"gpt_neox": GPT_NEOX, "gptj": GPTJ, "gpt2": GPT2, "gpt_neo": GPT_NEO},
    **{"llama": LLAMA, "mistral": LLAMA, "qwen2": LLAMA, "qwen3": QWEN3, "gemma3_text": GEMMA3, "gemma3": GEMMA3},
}

__all__ = ["FAMILIES", "ConfigFile", "Family", "checked_config", "recognise"]


def recognise(file: ConfigFile) -> tuple[Family, ModelConfig]:
    """The architecture family (such as Llama) and our model config, as read from a Hugging Face `config.json`."""
    if file.get("model_type") is None:
        raise PlaygroundError(f"{file.origin} has no model_type; add one, such as {', '.join(FAMILIES)}.")
    if file.get("model_type") == MODEL_TYPE:
        return native_family(file), checked_config(native_family(file), file)
    try:
        family = FAMILIES[file.one_of("model_type", *FAMILIES)]
        for part in (file, file.section("text_config")):  # transformers obeys these in every family
            part.one_of("is_causal", True)
            part.one_of("per_layer_config", None, {})
        return family, checked_config(family, file)
    except UnsupportedError as lacking:
        family = transformers_family(file, lacking)
    return family, family.read_config(file)


def checked_config(family: Family, file: ConfigFile) -> ModelConfig:
    config = family.read_config(file)
    if config.heads % config.kv_heads:
        raise PlaygroundError(
            f"{file.origin} gives {config.kv_heads} key heads, which do not divide {config.heads} heads."
        )
    if (
        config.rotary_dims % 2
        or config.rotary_dims > config.head_size
        or not (config.rotary_dims or "positions" in family.parts)
    ):
        raise PlaygroundError(
            f"{file.origin} gives {config.rotary_dims} rotary dimensions; "
            f"they must be an even number from 2 to the head size, {config.head_size}."
        )
    if len(config.rotary_scaling.divisors) not in (0, config.rotary_dims // 2) or config.window < 0:
        raise PlaygroundError(f"{file.origin} has rotary factors or a window that do not fit the model; repair it.")
    return config
