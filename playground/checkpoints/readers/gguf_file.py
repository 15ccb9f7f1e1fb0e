"""A GGUF file's metadata and tensors."""

import math
import re
import struct
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor

from playground.checkpoints.checkpoint import StoredTensor
from playground.checkpoints.readers.gguf_header import TensorInfo, read_header
from playground.checkpoints.readers.gguf_quants import QUANTS
from playground.errors import PlaygroundError
from playground.model.panels import Panels, pack_levels

_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_TYPE_IN_NAME = re.compile(r"(?<![A-Z0-9])(?:B?F16|F32|[IT]?Q\d_(?:\d(?:_\d)*|K|[A-Z]+)|[A-Z]+FP4)")
# A picture encoder, calibration data, an adapter, or Unsloth's mixture of types, which has some that we lack.
_NO_PLAIN_MODEL = re.compile(r"MMPROJ|(?<![A-Z0-9])(IMATRIX\.GGUF|LORA[-.](B?F16\.|F32\.)?GGUF|UD-I?Q[1-4])")


def readable_file(names: Iterable[str]) -> str | None:
    """The first of a repository's GGUF files that, by its name, is a model in a type that we read."""
    models = {name: _TYPE_IN_NAME.findall(name.upper()) for name in names if not _NO_PLAIN_MODEL.search(name.upper())}
    known = (name for name, types in models.items() if types and types[-1] in _FLOATS | QUANTS)
    return next(known, None) or next((name for name, types in models.items() if not types), None)


class GgufTensor:
    """Its rows are read from the file as they are needed. Mapping the file would count twice against the memory."""

    def __init__(self, path: Path, entry: TensorInfo) -> None:
        self._path, self._type, self._offset = path, entry.type, entry.offset
        self.shape, self.type_name = entry.shape, entry.type.name
        if self.type_name not in _FLOATS | QUANTS:
            raise PlaygroundError(
                f"{path} stores {entry.name} as {self.type_name}, which is not supported; "
                "choose a file in Q8_0, Q4_0, a K-quant such as Q4_K_M, or F16."
            )
        block, block_bytes = gguf.GGML_QUANT_SIZES[self._type]
        self.bytes = math.prod(self.shape) // block * block_bytes
        if not self.shape or 0 in self.shape or self.shape[-1] % block:
            raise ValueError(f"{entry.name} has an impossible shape")
        if self._offset + self.bytes > path.stat().st_size:
            raise ValueError(f"{entry.name} is cut short")

    def stored(self, order: Tensor | None = None) -> StoredTensor:
        """`order` says which stored row goes where."""
        read = partial(self._rows, order)
        if dtype := _FLOATS.get(self.type_name):
            return StoredTensor(self.shape, dtype, lambda: read(slice(None)).view(dtype).view(self.shape))

        def unpacked() -> Tensor:
            return torch.from_numpy(gguf.dequantize(read(slice(None)).numpy(), self._type)).view(self.shape)

        if len(self.shape) != 2:
            return StoredTensor(self.shape, torch.float32, unpacked)
        size = int(math.prod(self.shape) * QUANTS[self.type_name].bits_in_memory / 8)
        return StoredTensor(self.shape, torch.float32, unpacked, False, partial(self._panels, read), size)

    def _rows(self, order: Tensor | None, chosen: slice) -> Tensor:
        """As bytes."""
        wanted = (torch.arange(self.shape[0]) if order is None else order)[chosen]
        first, row_bytes = int(wanted.min()), self.bytes // self.shape[0]
        count = (int(wanted.max()) + 1 - first) * row_bytes
        data = np.fromfile(self._path, np.uint8, count, offset=self._offset + first * row_bytes)
        rows = torch.from_numpy(data).view(-1, row_bytes)
        return rows if order is None else rows[wanted - first]

    def _panels(self, read: Callable[[slice], Tensor]) -> Panels:
        quant, block_bytes = QUANTS[self.type_name], gguf.GGML_QUANT_SIZES[self._type][1]

        def fields(chosen: slice) -> list[Tensor | None]:
            rows = read(chosen)
            return [
                None if field is None else field.reshape(len(rows), -1)
                for field in quant.split(rows.view(-1, block_bytes))
            ]

        return pack_levels(fields, quant.bits, *self.shape)


def open_gguf(path: Path) -> tuple[dict[str, Any], dict[str, GgufTensor]]:
    """Its metadata and its tensors."""
    try:
        values, tensors = read_header(path)
        return values, {entry.name: GgufTensor(path, entry) for entry in tensors}
    except (ValueError, struct.error) as error:
        raise PlaygroundError(f"{path} is truncated or damaged ({str(error)[:120]}); fetch it again.") from None
