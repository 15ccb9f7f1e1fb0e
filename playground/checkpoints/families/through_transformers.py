"""The fallback family for architectures that only transformers implements. Remote code is never run."""

import json
import tempfile
from pathlib import Path
from typing import Any

from playground.checkpoints.families.base import ConfigFile, Family, UnsupportedError
from playground.errors import PlaygroundError, brief
from playground.model.config import ModelConfig

_USUAL_CONTEXT = 2048  # for families that state none
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "context_length")
# These name code to fetch or to import. GPTQ is unpacked before transformers sees it.
_LEFT_OUT = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config", "configuration_files")


def transformers_family(file: ConfigFile, lacking: UnsupportedError) -> Family:
    """The description of an architecture that our own network lacks, so that the transformers library runs it.

    `lacking` is the built-in network's refusal, for messages.
    """
    kind = file.get("model_type")
    try:
        from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig
        from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES
    except Exception as error:  # one that does not fit its environment fails in any way
        state = (
            "is not installed" if getattr(error, "name", "") == "transformers" else f"fails to import ({brief(error)})"
        )
        raise PlaygroundError(
            f"{lacking} Other models run through transformers, which {state}; "
            'run pip install ".[transformers]" in the checkout.'
        ) from None
    if not isinstance(kind, str) or kind not in CONFIG_MAPPING_NAMES:
        cause = (
            "It needs its repository's own code, which is never run"
            if file.get("auto_map")
            else "Nor does the installed transformers know it"
        )
        raise PlaygroundError(f"{lacking} {cause}; to run code that you trust, see docs/networks.md.")
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(_without_code(file.values)), encoding="utf-8")
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:
        raise PlaygroundError(f"{lacking} transformers refuses it too ({brief(error, 200)}).") from None
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or getattr(config, "is_encoder_decoder", False):
        raise PlaygroundError(
            f"{file.origin} has the model_type {kind}, which is no causal language model; choose one that is."
        )
    return Family(kind, lambda _: config_from_transformers(config, file.origin), {}, transformers_config=config)


def config_from_transformers(config: Any, origin: object) -> ModelConfig:
    """A `ModelConfig` for a transformers model. Its inner sizes are estimates, used only to budget batches."""
    text = config.get_text_config()

    def size(*keys: str, default: int | None = None) -> int:
        values = (value for key in keys if type(value := getattr(text, key, None)) is int and value > 0)
        return ConfigFile({keys[0]: next(values, default)}, origin).size(keys[0])

    width, heads = size("hidden_size", "d_model", default=1), size("num_attention_heads", default=1)
    ids = {key: getattr(config, key, None) or getattr(text, key, None) for key in ("bos_token_id", "eos_token_id")}
    return ModelConfig(
        vocab_size=size("vocab_size"),
        context=size(*_CONTEXT_KEYS, default=_USUAL_CONTEXT),
        width=size("word_embed_proj_dim", default=width),
        layers=size("num_hidden_layers", default=1),
        heads=heads,
        kv_heads=heads,
        head_size=max(1, width // heads),
        mlp_width=size("intermediate_size", default=4 * width),
        block="sandwich" if text.model_type.startswith(("gemma2", "gemma3")) else "sequential",
        **ConfigFile(ids, origin).special_ids(),
    )


def _without_code(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    return {
        key: _without_code(value)
        for key, value in values.items()
        if key not in _LEFT_OUT and (key == "__float__" or not key.startswith("_"))
    }
