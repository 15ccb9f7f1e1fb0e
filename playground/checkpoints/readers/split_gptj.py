"""Reader for finetuneanon's split GPT-J, in which `m.pt` names one file per tensor. Its tar is read in place."""

import math
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

import torch
from torch import Tensor

from playground.checkpoints.checkpoint import Checkpoint, StoredTensor
from playground.checkpoints.readers.hugging_face import CONFIG, bare_gptj, read_hugging_face
from playground.checkpoints.readers.safe_pickle import load_pickle
from playground.errors import PlaygroundError, brief

OpenPart = Callable[[str], AbstractContextManager[IO[bytes]]]
_RENAMED = {".attn.attention.": ".attn.", ".mlp.c_fc.": ".mlp.fc_in.", ".mlp.c_proj.": ".mlp.fc_out."}


def is_index(content: Any) -> bool:
    return isinstance(content, Mapping) and isinstance(content.get("transformer.wte.weight"), str | tuple)


def read_folder(path: Path, index: Mapping[str, Any], heads: int | None) -> Checkpoint:
    def open_part(name: str) -> IO[bytes]:
        if not (path.parent / name).is_file():
            raise PlaygroundError(f"{path} lists {name}, which is missing from its folder; unpack it again.")
        return (path.parent / name).open("rb")

    return _read(path, index, open_part, heads)


def read_tar(path: Path, heads: int | None) -> Checkpoint:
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
    if not is_index(index):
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
