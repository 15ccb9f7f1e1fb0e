"""Read one weights file, safetensors or pickle, detecting which from its content."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from torch import Tensor

from playground.checkpoints.checkpoint import StoredTensor, Tensors, unwrapped
from playground.checkpoints.readers.safe_pickle import load_pickle
from playground.errors import PlaygroundError
from playground.files import read_bytes

_SAFETENSORS_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_WEIGHT_KEYS = ("model", "sd", "state_dict", "model_state_dict")  # where trainers put the weights


def read_file(path: Path) -> Any:
    head = read_bytes(path, 64)
    if head.startswith((b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")):
        raise PlaygroundError(f"{path} is compressed; unpack it first.")
    if head.startswith(b"version https://git-lfs"):
        raise PlaygroundError(f"{path} is only a Git LFS pointer; run git lfs pull in its folder.")
    if path.suffix == ".gguf":
        raise PlaygroundError(f"{path} does not begin as a GGUF file does; fetch it again.")
    if head[8:9] == b"{" and not head.startswith(b"PK\x03\x04"):
        return _read_safetensors(path)
    return load_pickle(lambda: path.open("rb"), path)


def weights_in(content: Any, path: Path) -> Tensors:
    """The model's weights in a loaded checkpoint file, by name, without any optimizer state."""
    if isinstance(content, Mapping):
        for candidate in (*(content.get(key) for key in _WEIGHT_KEYS), content):
            if isinstance(candidate, Mapping) and candidate:
                tensors = {
                    unwrapped(name): value
                    for name, value in candidate.items()
                    if isinstance(value, StoredTensor) and isinstance(name, str)
                }
                if tensors:
                    return tensors
    raise PlaygroundError(f"{path} holds no named tensors; save the model's state_dict().")


def _read_safetensors(path: Path) -> Tensors:
    try:
        with safetensors.safe_open(path, "pt") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            described = {name: (tuple(part.get_shape()), part.get_dtype()) for name, part in slices.items()}
    except safetensors.SafetensorError as error:
        raise PlaygroundError(f"{path} is truncated or damaged ({error}); fetch it again.") from None
    for name, (_, dtype) in described.items():
        if dtype not in _SAFETENSORS_TYPES:
            raise PlaygroundError(f"{path} stores {name} as {dtype}; save it as float32, float16 or bfloat16.")
    return {
        name: StoredTensor(
            shape,
            _SAFETENSORS_TYPES[dtype],
            partial(_read_one, path, name),
            read_slices=partial(_read_slices, path, name),
        )
        for name, (shape, dtype) in described.items()
    }


def _read_one(path: Path, name: str) -> Tensor:
    # A mapped tensor would crash us if the file were overwritten, and copying one holds it twice.
    try:
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            tensor: Tensor = file.get_tensor(name)
            return tensor
    except (safetensors.SafetensorError, OSError) as error:
        raise _changed(path, error) from None


def _read_slices(path: Path, name: str, axis: int, slices: Sequence[slice]) -> Tensor:
    """Read only these slices of a safetensors tensor. The library's `get_slice` reads or maps all of it."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            entry = json.loads(file.read(min(length, path.stat().st_size)))[name]
            dtype, start = _SAFETENSORS_TYPES[entry["dtype"]], 8 + length + entry["data_offsets"][0]
            mapped = np.memmap(file, f"<i{dtype.itemsize}", "r", start, tuple(entry["shape"]))  # NumPy has no bfloat16
        joined = np.concatenate([mapped[(slice(None),) * axis + (part,)] for part in slices], axis)
    except (OSError, ValueError, LookupError) as error:
        raise _changed(path, error) from None
    return torch.from_numpy(joined).view(dtype)


def _changed(path: Path, error: Exception) -> PlaygroundError:
    return PlaygroundError(f"{path} changed or became unreadable while it was loading ({error}); load it again.")
