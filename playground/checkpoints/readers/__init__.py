"""Checkpoint readers, one file per format, and the detection of a format from a file's content."""

import re
from pathlib import Path

from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.readers import bert, gptj, litgpt, nanogpt, neox_shards
from playground.checkpoints.readers.hugging_face import entry_file, read_hugging_face, read_shards
from playground.checkpoints.readers.tensor_files import read_file, weights_in
from playground.errors import PlaygroundError
from playground.files import read_bytes

_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar", ".gguf")
_NOT_A_MODEL = re.compile(r"^adapter_model\.|-(?!00001)\d{5}-of-\d{5}\.gguf$")  # the second: a later part of one
_USUAL_NAMES = ("m.pt", "lit_model.pth", "ckpt.pt")


def read_checkpoint(path: Path, heads: int | None = None) -> Checkpoint:
    """Detect a checkpoint's format and describe it. `heads` is the head count, for one that has no config."""
    checkpoint = _read(path, heads)
    if heads not in (None, checkpoint.config.heads):
        raise PlaygroundError(
            f"{path} has {checkpoint.config.heads} heads by its own account, not {heads}; leave --heads out."
        )
    return checkpoint


def has_weights(folder: Path) -> bool:
    names = [file.name for file in folder.iterdir()]
    # A trainer leaves its arguments and its optimizer beside an adapter, so other suffixes do not count.
    return bool(entry_file(names)) or any(name in _USUAL_NAMES or name.endswith(".gguf") for name in names)


def _read(path: Path, heads: int | None) -> Checkpoint:
    if path.is_dir():
        if shards := gptj.find_mesh_jax_shards(path):
            return gptj.read_mesh_jax(shards, heads)
        if layers := neox_shards.find_folder(path):
            return neox_shards.read(layers, heads)
        path = _weights_file(path)
    if neox_shards.SHARD.fullmatch(path.name):
        return neox_shards.read(path.parent, heads)
    if read_bytes(path, 4) == b"GGUF":
        from playground.checkpoints.readers.gguf_model import read_gguf  # the gguf package is slow to import

        return read_gguf(path)
    if path.name.endswith(".index.json"):
        return read_hugging_face(path, read_shards(path))
    if read_bytes(path, 262)[257:] == b"ustar":
        return gptj.read_split_tar(path, heads)
    content = read_file(path)
    if gptj.is_split_index(content):
        return gptj.read_split_folder(path, content, heads)
    tensors = weights_in(content, path)
    if "model_args" in content:
        return nanogpt.read(path, content, tensors)
    if "transformer.h.0.norm_1.weight" in tensors:
        return litgpt.read(path, content, tensors, heads)
    if "bert.embeddings.word_embeddings.weight" in tensors:
        return bert.read(path, tensors)
    return read_hugging_face(path, tensors)


def _weights_file(folder: Path) -> Path:
    try:
        names = sorted(file.name for file in folder.iterdir() if file.is_file())
    except OSError as error:
        raise PlaygroundError(f"{folder} cannot be read ({error.strerror}); check the path.") from None
    if entry := entry_file(names) or next((name for name in _USUAL_NAMES if name in names), None):
        return folder / entry
    found = [name for name in names if name.endswith(_WEIGHT_SUFFIXES) and not _NOT_A_MODEL.search(name)]
    if len(found) == 1:
        return folder / found[0]
    if found:
        raise PlaygroundError(
            f"{folder} has several checkpoints ({', '.join(found[:3])}); name the file that you mean."
        )
    raise PlaygroundError(f"{folder} has no weights, such as model.safetensors; name a checkpoint or its folder.")
