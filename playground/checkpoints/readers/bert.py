"""Reader for the split_lm project's checkpoints: a BERT with a causal mask, with `bert_config.json` beside it."""

from pathlib import Path

import torch
from torch import Tensor

from playground.checkpoints.checkpoint import Checkpoint, StoredTensor, Tensors, required
from playground.checkpoints.families import ConfigFile, checked_config
from playground.checkpoints.families.base import Family
from playground.errors import PlaygroundError
from playground.files import read_json_object
from playground.model.config import ModelConfig


def _read_config(file: ConfigFile) -> ModelConfig:
    file.one_of("position_embedding_type", "absolute")
    return ModelConfig(
        vocab_size=file.size("vocab_size"),
        context=file.size("max_position_embeddings", 512),
        layers=file.size("num_hidden_layers"),
        mlp_width=file.size("intermediate_size"),
        block="post_norm",
        activation=file.activation("hidden_act", "gelu"),
        norm_eps=file.number("layer_norm_eps", 1e-12),
        head_bias=True,
        tied_head=True,
        **file.heads("hidden_size", "num_attention_heads"),
    )


BERT = Family(
    "Causal BERT",
    _read_config,
    parts={
        "embedding": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "qkv": tuple(f"encoder.layer.{{}}.attention.self.{part}" for part in ("query", "key", "value")),
        "attention_out": "encoder.layer.{}.attention.output.dense",
        "attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
        "mlp_in": "encoder.layer.{}.intermediate.dense",
        "mlp_out": "encoder.layer.{}.output.dense",
        "mlp_norm": "encoder.layer.{}.output.LayerNorm",
        "head_transform": "cls.predictions.transform.dense",
        "final_norm": "cls.predictions.transform.LayerNorm",
        "head": "cls.predictions.decoder",
    },
    prefix="bert.",
    ignored=r"pooler\..*|cls\.seq_relationship\..*|(.*\.)?clm_mask|embeddings\.position_ids",
    renamed=(
        (r"^cls\.predictions\.bias$", "cls.predictions.decoder.bias"),
        (r"\.gamma$", ".weight"),
        (r"\.beta$", ".bias"),
    ),
)


def read(path: Path, tensors: Tensors) -> Checkpoint:
    file = next(filter(Path.is_file, map(path.with_name, ("bert_config.json", "config.json"))), None)
    if file is None:
        raise PlaygroundError(
            f"{path} has no config, and tensors cannot tell the head count; put its bert_config.json beside it."
        )
    config_file = ConfigFile(read_json_object(file), file)
    if "bert.embeddings.task_embeddings.weight" not in tensors and not config_file.flag("is_decoder", False):
        raise PlaygroundError(
            f"{path} is a BERT that fills in gaps, which cannot continue a text; choose a causal model."
        )

    # Every token uses row 0 of the type and task tables, so those rows can join the positions.
    tensors = dict(tensors)
    name = "bert.embeddings.position_embeddings.weight"
    positions = required(tensors, name, path, 2)
    constants = [tensors.pop(f"bert.embeddings.{kind}_embeddings.weight", None) for kind in ("token_type", "task")]
    if any(table and table.shape[1:] != positions.shape[1:] for table in constants):
        raise PlaygroundError(f"{path} has embedding tables of different widths; fetch it again.")

    def read_positions() -> Tensor:
        return sum((table.read()[0].float() for table in constants if table), positions.read().float())

    tensors[name] = StoredTensor(positions.shape, torch.float32, read_positions)
    return Checkpoint(path, BERT, checked_config(BERT, config_file), tensors)
