"""Find each row of logits' top tokens, softmax sums and top-p nucleus, in one CPU kernel launch on all threads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from playground.model.backends.cpu.sampling import kernel
from playground.model.backends.cpu.thread_pool import ARGUMENTS, THREAD_POOL
from playground.model.backends.cpu.vectors import address_of
from playground.sampling.distribution import Floats
from playground.sampling.summary import LEADERS, AnyRow, Cut, Nucleus, Row

_ROWS_AT_ONCE, _TASKS_PER_THREAD = 64, 4


class KernelSummariser:
    """Finds the top tokens, softmax sums and top-p nucleus of rows of logits of one length, with the CPU kernel.

    Its buffers take memory only where they are written.
    """

    def __init__(self, size: int) -> None:
        assert size >= kernel.BLOCKS
        self._size, self._room = size, size + 64
        self._tasks = min(_ROWS_AT_ONCE, _TASKS_PER_THREAD * THREAD_POOL.size)
        shapes = [(_ROWS_AT_ONCE, kernel.BLOCKS), *[(_ROWS_AT_ONCE, self._room)] * 2, (self._tasks, self._room)]
        kinds = (torch.int64, torch.int64, torch.float32, torch.float32)
        # From PyTorch, as NumPy asks for huge pages, of which a few written bytes would take all.
        self._buffers = [
            torch.empty(shape, dtype=kind, device="cpu").numpy() for shape, kind in zip(shapes, kinds, strict=True)
        ]
        self._addresses = list(map(address_of, self._buffers))

    def __call__(self, logits: Tensor, cuts: Sequence[Cut]) -> list[AnyRow]:
        rows, starts = logits.numpy(), range(0, len(cuts), _ROWS_AT_ONCE)
        assert (*logits.shape, logits.dtype, logits.stride(1)) == (len(cuts), self._size, torch.float32, 1)
        parts = (slice(start, start + _ROWS_AT_ONCE) for start in starts)
        return [row for part in parts for row in self._summarised(rows[part], cuts[part])]

    def _summarised(self, rows: Floats, cuts: Sequence[Cut]) -> list[AnyRow]:
        records = np.zeros((len(rows), len(kernel.FIELDS)))
        records[:, kernel.SCALE], records[:, kernel.MASS] = zip(*cuts, strict=True)
        sizes = (len(rows), rows.strides[0] // 4, self._size, self._room, LEADERS)
        arguments = (address_of(rows), *sizes, address_of(records), *self._addresses)
        tasks, padding = min(len(rows), self._tasks), (0,) * (ARGUMENTS - len(arguments))
        THREAD_POOL.run((kernel.summary_kernel.address, tasks, *arguments, *padding))
        found, (all_leaders, ids, logits, _) = list[AnyRow](), self._buffers
        for number, (row, cut, record) in enumerate(zip(rows, cuts, records.tolist(), strict=True)):
            _, _, leader_count, total, weighted_gaps, count, nucleus_total, raw_mass = record
            if not leader_count:
                found.append(row)
                continue
            nucleus = None
            if count := int(count):
                scaled = np.multiply(logits[number, :count], cut.scale, dtype=np.float64)
                nucleus = Nucleus(cut, ids[number, :count].copy(), scaled, nucleus_total, raw_mass)
            listed = all_leaders[number, : int(leader_count)].copy()
            leaders = (listed, row[listed].astype(np.float64))
            found.append(Row(row.view, self._size, leaders, (total, weighted_gaps), nucleus))
        return found
