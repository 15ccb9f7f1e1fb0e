"""Write a checkpoint of any format as safetensors beside its tokenizer, without holding all of it in memory."""

import json
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.families.native import describe
from playground.checkpoints.readers.hugging_face import GENERATION_CONFIG
from playground.checkpoints.weights import CheckpointWeights
from playground.model.backend import Backend
from playground.model.operations import Operations
from playground.model.transformer import Transformer
from playground.tokenizer import TOKENIZER_COMPANIONS, TOKENIZER_FILES, ByteTokenizer, CharacterTokenizer, Tokenizer
from playground.tokenizer.files import TEMPLATE_FILE
from playground.tokenizer.subword import SentencePieceTokenizer, WordPieceTokenizer

SHARD_BYTES = 2 * 10**9


def export_model(checkpoint: Checkpoint, tokenizer: Tokenizer, folder: Path) -> None:
    folder.mkdir(parents=True)
    shards, files = _Shards(folder), tokenizer_contents(tokenizer)
    if foreign := checkpoint.family.transformers_config:
        for name, tensor in checkpoint.tensors.items():
            shards.add(name, tensor.read().contiguous())
        files["config.json"] = foreign.to_json_string().encode()
        files[GENERATION_CONFIG] = json_file({"eos_token_id": checkpoint.config.stop_ids})
    else:
        writer = _ShardWriter(checkpoint, shards)
        Transformer(Operations(checkpoint.config), writer)  # building it names every tensor that it needs
        writer.check_all_used()
        config = replace(checkpoint.config, byte_level=isinstance(tokenizer, ByteTokenizer))
        files["config.json"] = json_file(describe(checkpoint.family, config))
    shards.finish()
    if tokenizer.chat_template:
        files[TEMPLATE_FILE] = tokenizer.chat_template.source.encode()
    for name, content in files.items():
        (folder / name).write_bytes(content)


class _ShardWriter(CheckpointWeights):
    """A stand-in for the weight loader, which writes each tensor that the network asks for to safetensors shards.

    The network gets empty layers in return.
    """

    def __init__(self, checkpoint: Checkpoint, shards: "_Shards") -> None:
        super().__init__(checkpoint, Backend("exact"), lambda layer: layer)
        self._shards = shards

    def table(self, name: str, rows: int, width: int) -> nn.Parameter:
        return nn.Parameter(self.tensor(name, rows, width))

    def linear(self, name: str, inputs: int, outputs: int, bias: bool) -> nn.Module:
        self.tensor(f"{name}.weight", outputs, inputs)
        if bias:
            self.tensor(f"{name}.bias", outputs)
        return nn.Identity()

    def tensor(self, name: str, *shape: int) -> Tensor:
        if name != "head.weight" or not self.head_is_embedding:
            self._shards.add(name, super().tensor(name, *shape))
        return torch.empty(0)


class _Shards:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, Tensor] = {}
        self._shard_of: dict[str, str] = {}

    def add(self, name: str, tensor: Tensor) -> None:
        if sum(held.nbytes for held in self._held.values()) >= SHARD_BYTES:
            self._write_shard()
        self._held[name] = tensor

    def finish(self) -> None:
        if not self._shard_of:
            return self._write_shard("model.safetensors")
        self._write_shard()
        (self._folder / "model.safetensors.index.json").write_bytes(json_file({"weight_map": self._shard_of}))

    def _write_shard(self, name: str | None = None) -> None:
        name = name or f"model-{len({*self._shard_of.values()}) + 1:05}.safetensors"
        # Not `save_file`, whose errors hide that the disk is full.
        (self._folder / name).write_bytes(safetensors.torch.save(self._held, {"format": "pt"}))
        self._shard_of |= dict.fromkeys(self._held, name)
        self._held = {}


def tokenizer_contents(tokenizer: Tokenizer) -> dict[str, bytes]:
    """The files that save a tokenizer in a model's folder: each one's content, by its name."""
    if isinstance(tokenizer, CharacterTokenizer):  # nanoGPT's own file is a pickle
        return {"characters.json": json_file({"characters": tokenizer.alphabet})}
    if (file := tokenizer.file) is None:
        return {}
    usual = {SentencePieceTokenizer: "tokenizer.model", WordPieceTokenizer: "vocab.txt"}
    name = file.name if file.name in TOKENIZER_FILES else usual.get(type(tokenizer), "tokenizer.json")
    companions = filter(Path.is_file, map(file.with_name, TOKENIZER_COMPANIONS))
    return {name: file.read_bytes()} | {companion.name: companion.read_bytes() for companion in companions}


def json_file(content: object) -> bytes:
    return json.dumps(content, indent=2).encode() + b"\n"
