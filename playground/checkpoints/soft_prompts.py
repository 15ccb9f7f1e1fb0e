"""Read soft prompt files: KoboldAI's `.zip` and mkultra's `.json`."""

import base64
import io
import json
import math
import pickle
import pickletools
import zipfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playground.errors import PlaygroundError, refusing
from playground.files import decode_text, read_limited
from playground.request import SoftPrompt

LARGEST_FILE = 70 * 10**6  # packed or not; a server has a limit of its own
_MOST_ROWS = 2047
_TYPES = ("f4", "f2", "V2")  # the last is bfloat16, which NumPy lacks
_STORAGE_TYPES = {"torch FloatStorage": "<f4", "torch HalfStorage": "<f2", "torch BFloat16Storage": "<u2"}
_NAMES = {
    *("torch._utils", "_rebuild_tensor_v2", "_rebuild_parameter"),
    *("torch.storage", "_load_from_bytes", "collections", "OrderedDict"),
}
_STORAGE_PICKLES = 5  # a magic number, a version, facts of the machine, the storage's type, and its key
_MOST_CODES = 200


def open_soft_prompt(path: str | Path) -> SoftPrompt:
    return read_soft_prompt(read_limited(Path(path), LARGEST_FILE), Path(path).name)


def read_soft_prompt(data: bytes, file_name: str, check_size: Callable[[int], None] | None = None) -> SoftPrompt:
    """Parse a soft prompt file's bytes. `check_size` replaces the default limit on the unpacked size."""
    # Each decompressor has an error of its own.
    with refusing(lambda error: f"{file_name} is damaged or no soft prompt ({str(error)[:100]}); fetch it again."):
        is_zip = data.startswith(b"PK") or zipfile.is_zipfile(io.BytesIO(data))
        name, rows = _koboldai(data, file_name, check_size) if is_zip else _mkultra(data, file_name)
    if not np.isfinite(rows).all():
        raise PlaygroundError(f"{file_name} holds NaN or infinite numbers; train or export it again.")
    return SoftPrompt(name if isinstance(name, str) and name else file_name, rows)


def _koboldai(data: bytes, file_name: str, check_size: Callable[[int], None] | None) -> tuple[Any, NDArray[np.float32]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        array, meta = (_member(archive, name, file_name, check_size) for name in ("tensor.npy", "meta.json"))
    return json.loads(meta).get("name"), _rows(io.BytesIO(array), file_name)


def _mkultra(data: bytes, file_name: str) -> tuple[Any, NDArray[np.float32]]:
    try:
        content = json.loads(decode_text(data, file_name))
    except PlaygroundError:
        content = None
    if not isinstance(content, dict) or not isinstance(content.get("tensor"), str):
        raise PlaygroundError(f"{file_name} is damaged or no soft prompt; choose a KoboldAI .zip or an mkultra .json.")
    tensor = _pickled_tensor(base64.b64decode(content["tensor"]))
    if tensor.ndim != 2 or len(tensor) > _MOST_ROWS:
        raise PlaygroundError(
            f"{file_name} holds numbers of shape {list(tensor.shape)}; a soft prompt is 1 to {_MOST_ROWS} rows."
        )
    return (content.get("metadata") or {}).get("name"), np.array(tensor, np.float32, order="C")


def _member(archive: zipfile.ZipFile, name: str, file_name: str, check_size: Callable[[int], None] | None) -> bytes:
    if name not in archive.namelist():
        raise PlaygroundError(f"{file_name} has no {name}, so it is no KoboldAI soft prompt; choose another file.")
    if archive.getinfo(name).compress_type == zipfile.ZIP_BZIP2:  # a single read could unpack gigabytes
        raise PlaygroundError(f"{file_name} is packed with bzip2; zip its files again with the usual method.")
    content = bytearray()
    with archive.open(name) as member:
        # In small reads, as zipfile unpacks all that it has read, whatever size the archive declares.
        while chunk := member.read(1024):
            content += chunk
            if check_size:
                check_size(len(content))
            elif len(content) > LARGEST_FILE:
                raise PlaygroundError(
                    f"{file_name} unpacks to more than {LARGEST_FILE // 10**6} MB, the limit for a soft prompt."
                )
    return bytes(content)


def _rows(stream: io.BytesIO, file_name: str) -> NDArray[np.float32]:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, by_columns, dtype = read_header(stream)
    if dtype.str[1:] not in _TYPES or len(shape) != 2 or not 0 < shape[0] <= _MOST_ROWS or shape[1] < 1:
        raise PlaygroundError(
            f"{file_name} holds {dtype} of shape {list(shape)}; "
            f"a soft prompt is 1 to {_MOST_ROWS} rows of float32, float16 or bfloat16."
        )
    numbers = np.frombuffer(stream.read(), "<u2" if dtype.kind == "V" else dtype)
    numbers = _from_bfloat16(numbers) if dtype.kind == "V" else numbers
    return np.array(numbers.reshape(shape, order="F" if by_columns else "C"), np.float32, order="C")


def _pickled_tensor(data: bytes) -> NDArray[Any]:
    """The one float tensor in mkultra's pickle; anything else raises ValueError.

    It is never unpickled: `pickletools` lists its constants, which say where the numbers lie.
    """
    constants = _constants(io.BytesIO(data))
    if strange := [name for name in constants if isinstance(name, str) and name not in _NAMES]:
        raise ValueError(f"it asks for {strange[0]!a}")
    storages = [value for value in constants if isinstance(value, bytes)]
    layout = [value for value in constants if isinstance(value, int)]
    if len(storages) != 1 or len(layout) not in (5, 7) or min(layout) < 0:
        raise ValueError("it holds no table of numbers")
    numbers, rank = _numbers(storages[0]), len(layout) // 2
    offset, shape, strides = layout[0], layout[1 : 1 + rank], layout[1 + rank :]
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not 0 < math.prod(shape) <= len(numbers) or last >= len(numbers):
        raise ValueError("its numbers are cut short")
    tensor = np.lib.stride_tricks.as_strided(numbers[offset:], shape, [stride * numbers.itemsize for stride in strides])
    return tensor[0] if shape[:-2] == [1] else tensor  # one made from a string has a batch of one


def _numbers(storage: bytes) -> NDArray[Any]:
    stream = io.BytesIO(storage)
    header = [value for _ in range(_STORAGE_PICKLES) for value in _constants(stream)]
    dtype = next((_STORAGE_TYPES[value] for value in header if value in _STORAGE_TYPES), None)
    if dtype is None:
        raise ValueError("its numbers are not float32, float16 or bfloat16")
    numbers = np.frombuffer(storage, dtype, offset=stream.tell() + 8)  # after their count
    return _from_bfloat16(numbers) if dtype == "<u2" else numbers


def _constants(stream: io.BytesIO) -> list[Any]:
    """The string, bytes and number literals of the stream's next pickle, which is not executed."""
    codes = list(islice(pickletools.genops(stream), _MOST_CODES))
    if codes[-1][0].code != pickle.STOP.decode():
        raise ValueError("it holds more than a tensor")
    bookkeeping = ("PROTO", "FRAME", "PUT", "GET")
    return [value for code, value, _ in codes if value is not None and not code.name.endswith(bookkeeping)]


def _from_bfloat16(bits: NDArray[Any]) -> NDArray[np.float32]:
    return (bits.astype(np.uint32) << 16).view(np.float32)
