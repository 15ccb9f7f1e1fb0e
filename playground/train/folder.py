"""A training run's output folder: a Hugging Face model, its log and loss curve, and the state to resume from."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
from torch import Tensor

from playground.checkpoints.aliases import LOG_COLUMNS, LOG_FILE
from playground.checkpoints.export import json_file, tokenizer_contents
from playground.checkpoints.families import Family
from playground.checkpoints.families.gpt_neox import GPT_NEOX
from playground.checkpoints.families.gptj import GPTJ
from playground.checkpoints.readers.hugging_face import GENERATION_CONFIG
from playground.errors import PlaygroundError
from playground.files import write_whole
from playground.model.transformer import Transformer
from playground.tokenizer import ByteTokenizer
from playground.tokenizer.base import END_OF_TEXT_BYTE
from playground.train.base_model import BaseModel
from playground.train.curve import draw_curve
from playground.train.vocabulary import LearntTokenizer, Vocabulary

STATE_FILE = "training.state"
STATE_VERSION = 3
TOKENIZER_KEY = "tokenizer"  # a learnt tokenizer's file, as bytes among the state's tensors


@dataclass
class Progress:
    recipe: dict[str, Any]  # with a digest of the text
    step: int = 0
    seconds: float = 0.0
    log: list[list[float]] = field(default_factory=list)


def read_progress(folder: Path) -> Progress | None:
    """The saved progress of the training run in a folder; None if the folder is free for a new one."""
    path = folder / STATE_FILE
    if not path.exists():
        if folder.exists() and (not folder.is_dir() or any(file.suffix != ".part" for file in folder.iterdir())):
            raise PlaygroundError(f"{folder} is not empty and has no training to resume; choose another --out.")
        return None
    with _refusing_damage(path), safetensors.safe_open(path, "pt") as file:
        described = json.loads(file.metadata()["progress"])
        if described.pop("version") > STATE_VERSION:
            raise PlaygroundError(f"{path} was written by a newer release; upgrade to resume it.")
        return Progress(**described)


def read_learnt(folder: Path, vocabulary: Vocabulary) -> LearntTokenizer | None:
    """The tokenizer saved with the training run in a folder, if it is of this kind and size; else None.

    A resumed run must reuse that tokenizer, as another release might learn different merges.
    """
    progress = read_progress(folder)
    if not progress or progress.recipe.get("tokenizer") != str(vocabulary):
        return None
    with _refusing_damage(folder / STATE_FILE), safetensors.safe_open(folder / STATE_FILE, "pt") as file:
        return LearntTokenizer(vocabulary, file.get_tensor(TOKENIZER_KEY).numpy().tobytes())


def read_state(folder: Path) -> tuple[Progress, dict[str, Tensor]] | None:
    progress = read_progress(folder)
    with _refusing_damage(folder / STATE_FILE):
        return (progress, safetensors.torch.load((folder / STATE_FILE).read_bytes())) if progress else None


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise PlaygroundError(f"{path} is damaged ({error}); choose another --out to start again.") from None


def write_state(folder: Path, progress: Progress, tensors: dict[str, Tensor]) -> None:
    described = json.dumps({"version": STATE_VERSION, **asdict(progress)})
    write_whole(folder / STATE_FILE, safetensors.torch.save(tensors, {"progress": described}))
    log = io.StringIO()
    csv.writer(log, lineterminator="\n").writerows([LOG_COLUMNS, *progress.log])
    write_whole(folder / LOG_FILE, log.getvalue().encode())
    write_whole(folder / "loss.svg", draw_curve(progress.log).encode())


def write_model(folder: Path, network: Transformer, config: dict[str, Any], learnt: LearntTokenizer | None) -> None:
    _write_weights(folder, network, GPTJ, torch.float16)
    _write_other_files(folder, learnt.files if learnt else _byte_tokenizer_files(), config)


def write_tuned_model(folder: Path, network: Transformer, base: BaseModel) -> None:
    """Save a fine-tuned model for transformers, in float32, as 16 bits would round a short run's changes away."""
    _write_weights(folder, network, base.checkpoint.family, torch.float32)
    files = _byte_tokenizer_files() if isinstance(base.tokenizer, ByteTokenizer) else tokenizer_contents(base.tokenizer)
    if (generation := base.checkpoint.path.with_name(GENERATION_CONFIG)).is_file():  # it may name further end tokens
        files[GENERATION_CONFIG] = generation.read_bytes()
    changed = {"tie_word_embeddings": network.head.weight is network.embedding, "dtype": "float32"}
    _write_other_files(folder, files, {**base.hugging_face_config, **changed, "torch_dtype": "float32"})


def _write_weights(folder: Path, network: Transformer, family: Family, dtype: torch.dtype) -> None:
    tensors = {}
    for name, parameter in network.named_parameters():  # a tied head is not among them
        tensor = parameter.detach().to("cpu", dtype)
        if ".qkv." in name and family.qkv_rows:
            tensor = tensor[family.qkv_rows(network.config).argsort()]
        name = re.sub(r"qk_norm\.(\w+)_weight", r"\1_norm.weight", name if "." in name else f"{name}.weight")
        if family.norms_from_one and name.endswith("norm.weight"):
            tensor = tensor - 1
        parts = tensor.split(family.row_counts(name, len(tensor), network.config))
        for stored, part in zip(family.stored_names(name), parts, strict=True):
            key = stored if name.startswith("head.") else family.prefix + stored
            is_flipped = family.transposed and name.startswith("blocks.") and part.ndim == 2
            tensors[key] = (part.T if is_flipped else part).clone(memory_format=torch.contiguous_format)
    if family is GPT_NEOX and "lm_head.weight" in tensors:  # Pythia's own name, which every transformers knows
        tensors["embed_out.weight"] = tensors.pop("lm_head.weight")
    write_whole(folder / "model.safetensors", safetensors.torch.save(tensors, {"format": "pt"}))


def _write_other_files(folder: Path, files: dict[str, bytes], config: dict[str, Any]) -> None:
    """Write these files and then `config.json`, whose presence marks a snapshot as complete."""
    for name, content in (*files.items(), ("config.json", json_file(config))):
        write_whole(folder / name, content)


def _byte_tokenizer_files() -> dict[str, bytes]:
    """The files of a byte tokenizer for transformers, by name. Our own loader goes by the config."""
    names = [f"<0x{value:02X}>" for value in range(256)]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({name: value for value, name in enumerate(names)}, [], byte_fallback=True)
    )
    tokenizer.decoder = tokenizers.decoders.ByteFallback()
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": names[END_OF_TEXT_BYTE]}
    return {"tokenizer.json": tokenizer.to_str().encode(), "tokenizer_config.json": json.dumps(config).encode() + b"\n"}
