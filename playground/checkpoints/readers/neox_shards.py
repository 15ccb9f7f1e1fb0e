"""Reader for GPT-NeoX's training checkpoints, which have a file for each layer and tensor-parallel rank."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from playground.checkpoints.checkpoint import Checkpoint, StoredTensor, concatenated, required
from playground.checkpoints.families import ConfigFile, checked_config
from playground.checkpoints.families.gpt_neox import GPT_NEOX
from playground.checkpoints.readers.hugging_face import CONFIG, read_config_file
from playground.checkpoints.readers.tensor_files import read_file, weights_in
from playground.errors import PlaygroundError
from playground.files import parse_yaml_object, read_text

SHARD = re.compile(r"layer_(\d+)-model_(\d+)-model_states\.pt")
_OUTSIDE_BLOCKS = {"word_embeddings": "embed_in", "norm": "final_layer_norm", "final_linear": "lm_head"}
_SPLIT_BY_ROWS = re.compile(r"embed_in|lm_head|query_key_value|dense_h_to_4h")
_SPLIT_BY_COLUMNS = re.compile(r"\.dense\.|dense_4h_to_h")
_ABOUT_THE_NETWORK = re.compile(
    r"num.layers|attention.(heads|config)|pos.emb|position.emb|norm|gpt.j|rotary|activation|weight.tying"
)
_KOBOLD_KEYS = {"n_heads": "num_attention_heads", "pe_rotary_pct": "rotary_pct", "seq": "max_position_embeddings"}
_NEOX_20B = {"num_hidden_layers": 44, "hidden_size": 6144}
_PILE_VOCABULARY = range(50277, 50689)  # the Pile's tokenizer, padded for up to four ranks


def find_folder(folder: Path) -> Path | None:
    """The folder with GPT-NeoX layer files: this one, or the step that its `latest` file names; else None."""
    paths = [folder]
    if (latest := folder / "latest").is_file():
        paths.append(folder / Path(read_text(latest).strip()).name)
    return next((path for path in paths if any(SHARD.fullmatch(file.name) for file in path.glob("layer_*"))), None)


def read(folder: Path, heads: int | None) -> Checkpoint:
    ranks = _tensors_by_rank(folder)
    described = {name: _merged(name, parts, True, folder) for name, parts in ranks.items()}
    vocab_size, width = required(described, "embed_in.weight", folder, 2).shape
    shape = {"num_hidden_layers": sum(name.endswith("input_layernorm.weight") for name in ranks), "hidden_size": width}
    sizes = shape | {
        "vocab_size": vocab_size,
        "intermediate_size": required(described, "layers.0.mlp.dense_h_to_4h.weight", folder, 2).shape[0],
    }
    config = checked_config(GPT_NEOX, ConfigFile(sizes | _settings(folder, shape, heads), folder))
    tensors = {name: _merged(name, parts, config.block == "parallel", folder) for name, parts in ranks.items()}
    beside = [file for origin in (folder, folder.parent) for file in sorted(origin.glob("*tokenizer.json"))]
    usual = "pythia-70m" if vocab_size in _PILE_VOCABULARY else None
    return Checkpoint(folder, GPT_NEOX, config, tensors, beside[0] if beside else usual)


def _tensors_by_rank(folder: Path) -> dict[str, list[StoredTensor]]:
    """Each tensor's shards in rank order, keyed by the tensor's Hugging Face name."""
    files = {(int(found[1]), int(found[2])): file for file in folder.iterdir() if (found := SHARD.fullmatch(file.name))}
    degree, tensors = 1 + max(rank for _, rank in files), defaultdict(list)
    for layer in sorted({layer for layer, _ in files}):
        for rank in range(degree):
            if not (file := files.get((layer, rank))):
                raise PlaygroundError(
                    f"{folder} is missing layer_{layer:02}-model_{rank:02}-model_states.pt; fetch it."
                )
            content = read_file(file)
            for key, tensor in weights_in(content, file).items() if content else ():
                part, _, kind = key.rpartition(".")
                if part == "word_embeddings" and layer:  # a tied head, saved again
                    continue
                # The embedding and a step without weights come before the first block.
                tensors[f"{_OUTSIDE_BLOCKS.get(part, f'layers.{layer - 2}.{part}')}.{kind}"].append(tensor)
    return tensors


def _merged(name: str, parts: Sequence[StoredTensor], is_parallel: bool, folder: Path) -> StoredTensor:
    first, by_columns = parts[0], bool(_SPLIT_BY_COLUMNS.search(name))
    if any(part.shape != first.shape for part in parts):
        raise PlaygroundError(f"The ranks in {folder} differ in the shape of {name}; check that they are of one model.")
    if len(parts) == 1:
        return first
    if _SPLIT_BY_ROWS.search(name) or (by_columns and len(first.shape) == 2):
        return concatenated(parts, int(by_columns))
    # In a parallel block each rank adds its own bias before the ranks are summed. The rest is the same on each.
    combine = torch.sum if by_columns and is_parallel else torch.mean
    return StoredTensor(
        first.shape, torch.float32, lambda: combine(torch.stack([part.read() for part in parts]).float(), 0)
    )


def _settings(folder: Path, shape: dict[str, int], heads: int | None) -> dict[str, Any]:
    """The config values that tensor shapes do not reveal, such as the head count, under Hugging Face's keys."""
    for origin in (folder, folder.parent):
        if (origin / CONFIG).is_file():
            return {_KOBOLD_KEYS.get(key, key): value for key, value in read_config_file(origin).values.items()}
        if files := sorted(file for pattern in ("*.y*ml", "configs/*.y*ml") for file in origin.glob(pattern)):
            file = _training_config(files)
            if file.get("num_attention_heads"):
                return _from_training_config(file)
    if shape == _NEOX_20B:
        return {"num_attention_heads": 64, "hidden_act": "gelu_fast"}
    if not heads:
        raise PlaygroundError(
            f"{folder} has no config, and tensors cannot tell the head count; put the training's .yml or a {CONFIG} "
            "there, or give --heads."
        )
    return {"num_attention_heads": heads}


def _training_config(files: Sequence[Path]) -> ConfigFile:
    values: dict[str, Any] = {}
    for file in files:
        if _ABOUT_THE_NETWORK.search(text := read_text(file)):  # other tools' files lie in such folders too
            values |= {str(key).replace("-", "_"): value for key, value in parse_yaml_object(text, file).items()}
    return ConfigFile(values, files[0] if len(files) == 1 else files[0].parent)


def _from_training_config(file: ConfigFile) -> dict[str, Any]:
    """Convert a GPT-NeoX training config to Hugging Face's keys, with GPT-NeoX's defaults and not Pythia's."""
    ConfigFile({"pos_emb": file.get("pos_emb", "learned")}, file.origin).one_of("pos_emb", "rotary")
    file.one_of("norm", "layernorm")
    file.one_of("gpt_j_tied", False)
    for entry in file.get("attention_config") if isinstance(file.get("attention_config"), list) else ():
        for kind in entry[0] if isinstance(entry, list) and entry and isinstance(entry[0], list) else [entry]:
            ConfigFile({"attention_config": kind}, file.origin).one_of("attention_config", "global", "flash")
    return {
        **({"num_hidden_layers": file.size("num_layers")} if file.get("num_layers") else {}),
        "num_attention_heads": file.size("num_attention_heads"),
        "max_position_embeddings": file.size("max_position_embeddings", 2048),
        "use_parallel_residual": file.flag("gpt_j_residual", False),
        "rotary_pct": file.number("rotary_pct", 1.0),
        "rotary_emb_base": file.number("rotary_emb_base", 10000),
        "layer_norm_eps": file.number("layernorm_epsilon", 1e-5),
        "hidden_act": file.get("activation", "gelu"),
        "tie_word_embeddings": not file.flag("no_weight_tying", False),
    }
