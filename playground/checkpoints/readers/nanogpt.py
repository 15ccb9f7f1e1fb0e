"""Reader for nanoGPT's `ckpt.pt`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from playground.checkpoints.checkpoint import GPT2_VOCABULARY, Checkpoint, Tensors
from playground.checkpoints.families import ConfigFile, checked_config
from playground.checkpoints.families.gpt2 import GPT2

_FAMILY = replace(GPT2, transposed=False)


def read(path: Path, content: Mapping[str, Any], tensors: Tensors) -> Checkpoint:
    whole = ConfigFile(content, path)
    arguments = whole.section("model_args")
    # nanoGPT has used exact GELU since May 2023. Older files do not say so, and differ very slightly.
    values = {**arguments.values, "n_positions": arguments.size("block_size"), "activation_function": "gelu"}
    bias = arguments.flag("bias", "transformer.ln_f.bias" in tensors)
    config = checked_config(_FAMILY, ConfigFile({"vocab_size": 50304} | values, path))
    config = replace(config, norm_bias=bias, qkv_bias=bias, attention_out_bias=bias, mlp_bias=bias)
    if config.vocab_size >= GPT2_VOCABULARY:
        return Checkpoint(path, _FAMILY, config, tensors, tokenizer="gpt2")
    # nanoGPT keeps the characters in data/DATASET, beside its output folder.
    named = whole.section("config").get("dataset")
    dataset = Path(named[:200].replace("\0", "")).name if isinstance(named, str) else ""
    paths = [
        path.with_name("meta.pkl"),
        *(folder / "data" / dataset / "meta.pkl" for folder in path.absolute().parents[:2]),
    ]
    return Checkpoint(
        path, _FAMILY, config, tensors, tokenizer=next(filter(Path.is_file, paths), None), may_be_bytes=False
    )
