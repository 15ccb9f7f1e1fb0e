"""Readers for GPT-J's two formats without a config.

finetuneanon's split form has an `m.pt` that names one file per tensor; its tar is read in place. Mesh Transformer JAX
writes `shard_S/K.npz` files, whose arrays have no names but a fixed order.
"""

import math
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from playground.checkpoints.checkpoint import Checkpoint, StoredTensor, concatenated
from playground.checkpoints.readers.hugging_face import CONFIG, bare_gptj, read_hugging_face
from playground.checkpoints.readers.safe_pickle import load_pickle
from playground.errors import PlaygroundError, brief

OpenPart = Callable[[str], AbstractContextManager[IO[bytes]]]
_RENAMED = {".attn.attention.": ".attn.", ".mlp.c_fc.": ".mlp.fc_in.", ".mlp.c_proj.": ".mlp.fc_out."}
# Each array's name, and how its shards merge: the axis to join on, "sum", or "first" where all are alike.
_LAYER = (
    ("attn.q_proj.weight", 1),
    ("attn.v_proj.weight", 1),
    ("attn.k_proj.weight", 1),
    ("attn.out_proj.weight", 0),
    ("mlp.fc_in.bias", 0),
    ("mlp.fc_in.weight", 1),
    ("mlp.fc_out.bias", "sum"),
    ("mlp.fc_out.weight", 0),
    ("ln_1.bias", "first"),
    ("ln_1.weight", "first"),
)
_LAYER_RANKS = [2, 2, 2, 2, 1, 2, 1, 2, 1, 1]
_OUTPUT = (
    ("lm_head.bias", 0),
    ("lm_head.weight", 1),
    ("transformer.ln_f.bias", "first"),
    ("transformer.ln_f.weight", "first"),
)
_TYPES = {"V2": torch.bfloat16, "f2": torch.float16, "f4": torch.float32}


def is_split_index(content: Any) -> bool:
    return isinstance(content, Mapping) and isinstance(content.get("transformer.wte.weight"), str | tuple)


def read_split_folder(path: Path, index: Mapping[str, Any], heads: int | None) -> Checkpoint:
    def open_part(name: str) -> IO[bytes]:
        if not (path.parent / name).is_file():
            raise PlaygroundError(f"{path} lists {name}, which is missing from its folder; unpack it again.")
        return (path.parent / name).open("rb")

    return _read(path, index, open_part, heads)


def read_split_tar(path: Path, heads: int | None) -> Checkpoint:
    try:
        with tarfile.open(path, "r:") as archive:
            members = {PurePosixPath(member.name): member for member in archive if member.isfile()}
    except tarfile.TarError as error:
        raise PlaygroundError(f"{path} is truncated or damaged ({error}); fetch it again.") from None
    folder = next((name.parent for name in members if name.name == "m.pt"), None)
    if folder is None:
        raise PlaygroundError(
            f"{path} has no m.pt, so it is truncated or no split GPT-J; unpack it and name what is inside."
        )

    @contextmanager
    def open_part(name: str) -> Iterator[IO[bytes]]:
        with tarfile.open(path, "r:") as archive:
            part = archive.extractfile(members[folder / name]) if folder / name in members else None
            if part is None:
                raise PlaygroundError(f"{path} lists {name}, which is missing from it; fetch it again.")
            yield part

    index = load_pickle(partial(open_part, "m.pt"), f"m.pt in {path}")
    if not is_split_index(index):
        raise PlaygroundError(f"m.pt in {path} does not list a GPT-J's tensors; check that it is the right archive.")
    return _read(path, index, open_part, heads)


def _read(path: Path, index: Mapping[str, Any], open_part: OpenPart, heads: int | None) -> Checkpoint:
    if "transformer.wpe.weight" in index:  # GPT-Neo, under its usual names
        neo = {str(name): _describe(entry, open_part, path) for name, entry in index.items()}
        if not path.with_name(CONFIG).is_file():
            raise PlaygroundError(
                f"{path} holds a GPT-Neo, whose tensors cannot tell its windows; put its {CONFIG} there."
            )
        return replace(read_hugging_face(path, neo), tokenizer="gpt2")
    tensors = {}
    for name, entry in index.items():
        for theirs, ours in _RENAMED.items():
            name = str(name).replace(theirs, ours)
        tensors[name] = _describe(entry, open_part, path)
    return bare_gptj(path, tensors, heads)


def _describe(entry: Any, open_part: OpenPart, path: Path) -> StoredTensor:
    # The entry is a path on the machine that wrote it. Only its base name is trusted.
    match entry:
        case str(file):
            name = PureWindowsPath(file).name
            tensor = load_pickle(partial(open_part, name), f"{name} of {path}")
            if isinstance(tensor, StoredTensor):
                return tensor
        case (str(file), [*shape]) if all(type(size) is int and size > 0 for size in shape):
            read = partial(_read_raw, open_part, PureWindowsPath(file).name, tuple(shape), path)
            return StoredTensor(tuple(shape), torch.float16, read)
    raise PlaygroundError(f"{path} lists {brief(entry)}, which is no tensor; fetch it again.")


def _read_raw(open_part: OpenPart, name: str, shape: tuple[int, ...], path: Path) -> Tensor:
    with open_part(name) as part:
        data = bytearray(part.read())
    if len(data) != 2 * math.prod(shape):
        raise PlaygroundError(f"{name} of {path} is truncated or not float16; fetch it again.")
    return torch.frombuffer(data, dtype=torch.float16).view(shape)


def find_mesh_jax_shards(folder: Path) -> list[Path]:
    for origin in (folder, *reversed(_by_number(folder.glob("step_*")))):
        if shards := _by_number(origin.glob("shard_*")):
            return shards
    return []


def read_mesh_jax(shards: list[Path], heads: int | None) -> Checkpoint:
    folder = shards[0].parent
    listed = [[array for file in _by_number(shard.glob("*.npz")) for array in _arrays(file)] for shard in shards]
    shapes = [array.shape for array in listed[0]]
    # A full checkpoint has optimizer state first, so layers are counted back from the step counter.
    start, layers = len(shapes) - 1 - len(_OUTPUT), 0
    while [len(shape) for shape in shapes[max(0, start - len(_LAYER)) : start]] == _LAYER_RANKS:
        start, layers = start - len(_LAYER), layers + 1
    is_whole = layers and [len(shape) for shape in shapes[max(0, start - 2) : start]] == [1, 2]
    if not is_whole or any([array.shape for array in arrays] != shapes for arrays in listed):
        raise PlaygroundError(f"{folder} has missing or unexpected arrays in its shards; fetch all of its files again.")
    width, share = shapes[start]
    if share * len(shards) != width:
        raise PlaygroundError(f"{folder} has {len(shards)} shards and needs {width // share}; fetch the missing ones.")

    bias, table, *rest = list(zip(*listed, strict=True))[start - 2 : -1]
    layout = [
        (f"transformer.h.{layer}.{name}", merge) for layer in sorted(map(str, range(layers))) for name, merge in _LAYER
    ]
    tensors = {name: _merged(parts, merge) for (name, merge), parts in zip([*layout, *_OUTPUT], rest, strict=True)}
    words, shift = _merged(table, 0), _merged(bias, "sum")
    tensors["transformer.wte.weight"] = StoredTensor(
        words.shape[::-1], torch.float32, lambda: words.read().T + shift.read()
    )
    return replace(bare_gptj(shards[0], tensors, heads), path=folder)


def _merged(parts: tuple[StoredTensor, ...], merge: int | str) -> StoredTensor:
    """One tensor from its model-parallel shards: concatenated and transposed, summed, or the first of equal copies."""
    first = parts[0]
    if isinstance(merge, int):
        return concatenated(parts, merge).transposed()
    if merge == "sum":
        return StoredTensor(
            first.shape, torch.float32, lambda: torch.stack([part.read().float() for part in parts]).sum(0)
        )
    return first


def _by_number(paths: Iterable[Path]) -> list[Path]:
    return sorted((path for path in paths if re.search(r"\d$", path.stem)), key=lambda path: _number(path.stem))


def _number(name: str) -> int:
    return int(re.findall(r"\d+", name)[-1])


def _arrays(file: Path) -> list[StoredTensor]:
    arrays = []
    with _opened(file) as archive:
        for name in sorted(archive.namelist(), key=_number):
            with archive.open(name) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            arrays.append(StoredTensor(shape, _TYPES.get(dtype.str[1:], torch.int32), partial(_read_array, file, name)))
    return arrays


def _read_array(file: Path, name: str) -> Tensor:
    with _opened(file) as archive, archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        return (
            torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
            if array.dtype.kind == "V"
            else torch.from_numpy(array)
        )


@contextmanager
def _opened(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, OSError, ValueError, TypeError, IndexError, EOFError) as error:
        raise PlaygroundError(f"{file} is truncated or damaged ({error}); fetch it again.") from None
