"""Record a pass's kernel launches once and replay them in one native call, as CUDA graphs do on a GPU.

A pass is some 120 launches. The Python between them would take a tenth of a step's time, and on a busy server would
wait for the interpreter each time. Only launches are recorded, so a pass that does anything else is never replayed.
"""

import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from playground.model.backends.cpu.thread_pool import THREAD_POOL
from playground.model.transformer import Transformer

_ROOM = 256  # rows, enough for any pass of a server; they take memory only once they are written
_ROWS_PER_TASK = 8
_LARGE = 2**19  # floats
_FREED: deque[Any] = deque(maxlen=2)  # large arrays that no tensor uses any more
_TASKS_COLUMN, _ROWS_COLUMN = 1, 3  # the second is of every launch but attention's
# These read no element, and give the same answer in every pass of one batch size.
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "requires_grad")),
    *(Tensor.data_ptr, Tensor.size, Tensor.dim, Tensor.__len__),
}

logger = logging.getLogger(__name__)


class Launcher:
    """Allocates the CPU layers' output buffers and launches their kernels. A subclass records both for replay."""

    def contiguous(self, x: Tensor) -> Tensor:
        return x.contiguous()

    def buffer(self, like: Tensor, rows: int, width: int, used: int | None = None) -> Tensor:
        """An uninitialised output tensor of `rows` x `used`, whose rows lie `width` apart in memory."""
        memory = _recycled(like, rows, width) if rows * width >= _LARGE else like.new_empty(rows, width)
        return memory if used in (None, width) else memory[:, :used]

    def run(self, launch: tuple[int, ...]) -> None:
        THREAD_POOL.run(launch)

    def run_by_rows(self, kernel: int, few_tasks: int, x: Tensor, *arguments: int) -> None:
        """Launch a kernel on the thread pool with `x`'s rows split into tasks; even a few rows into `few_tasks`."""
        rows = x.shape[0]
        self.run((kernel, row_tasks(rows, few_tasks), x.data_ptr(), rows, *arguments))


def _recycled(like: Tensor, rows: int, width: int) -> Tensor:
    """An uninitialised tensor, if possible in a freed one's memory.

    malloc would give a batch's logits back to the system after each pass, and the next would fault them in again.
    """
    size, memory = rows * width, None
    with suppress(IndexError):
        memory = _FREED.pop()
    if memory is None or not size <= len(memory) <= 2 * size:
        memory = like.new_empty(size).numpy()
    used = memory[:size].reshape(rows, width)
    weakref.finalize(used, _FREED.append, memory)  # the tensor's storage holds `used`, and all views hold the storage
    return torch.from_numpy(used)


def row_tasks(rows: int, few_tasks: int) -> int:
    return max(min(rows, few_tasks), rows // _ROWS_PER_TASK)


class _Current(threading.local):
    launcher = Launcher()


CURRENT = _Current()


class _Watcher(TorchFunctionMode):
    """Detects the first PyTorch operation in a recorded forward pass, which a replay of its kernels would miss."""

    def __init__(self) -> None:
        super().__init__()
        self.obstacle: str | None = None
        self._is_paused = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._is_paused and func not in _METADATA:
            self.obstacle = self.obstacle or f"PyTorch's {getattr(func, '__name__', func)}"
        return func(*args, **(kwargs or {}))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False


class _Recording(Launcher):
    """Runs a pass while recording it. `output` is right whether or not the pass can be replayed."""

    def __init__(self, network: Transformer, x: Tensor, attention: Any) -> None:
        self._launches: list[tuple[int, ...]] = []
        self._buffers: list[tuple[Tensor, weakref.ref[Tensor]]] = []
        self._by_rows: dict[int, list[int]] = {}  # the launches' numbers, by their `few_tasks`
        self._last_rows = rows = x.shape[0]
        self.rows = max(rows, _ROOM) if rows > 1 else 1  # the most that it can replay
        self._input_rows, self._watcher = x.new_empty(self.rows, x.shape[1]), _Watcher()
        self._input = self._input_rows[:rows].copy_(x)
        CURRENT.launcher = self
        try:
            with self._watcher:
                self.output = network.through_blocks(self._input, attention)
        finally:
            del CURRENT.launcher
        self.is_replayable = self._watcher.obstacle is None
        if not self.is_replayable:
            logger.info("Passes are not replayed, as they use %s.", self._watcher.obstacle)
        self._table = np.array(self._launches, np.int64)
        self._attention_launches = {kernel: np.flatnonzero(self._table[:, 0] == kernel) for kernel in attention.tasks}
        self._is_attention = np.isin(self._table[:, 0], list(attention.tasks))

    def contiguous(self, x: Tensor) -> Tensor:
        is_ours = x is self._input or any(view() is x for _, view in self._buffers)
        with self._watcher.paused():
            if not (is_ours and x.is_contiguous()):  # the next pass would have it at another address
                self._watcher.obstacle = self._watcher.obstacle or "a tensor that no kernel wrote"
            return x.contiguous()

    def buffer(self, like: Tensor, rows: int, width: int, used: int | None = None) -> Tensor:
        """An output tensor, reusing if possible a buffer that the pass has finished with and the CPU still caches."""
        with self._watcher.paused():
            if self._watcher.obstacle:  # views that we do not know of may still point into the old buffers
                return super().buffer(like, rows, width, used)
            free = [
                number
                for number, (memory, view) in enumerate(self._buffers)
                if memory.shape[1] == width and view() is None
            ]
            memory = self._buffers.pop(free[0])[0] if free else like.new_empty(self.rows, width)
            self._buffers.append((memory, weakref.ref(new_view := memory[:rows, :used])))
        return new_view

    def run(self, launch: tuple[int, ...]) -> None:
        self._launches.append(launch)
        THREAD_POOL.run(launch)

    def run_by_rows(self, kernel: int, few_tasks: int, x: Tensor, *arguments: int) -> None:
        self._by_rows.setdefault(few_tasks, []).append(len(self._launches))
        super().run_by_rows(kernel, few_tasks, x, *arguments)

    def replay(self, x: Tensor, attention: Any) -> Tensor:
        if (rows := x.shape[0]) != self._last_rows:
            self._table[~self._is_attention, _ROWS_COLUMN] = self._last_rows = rows
            for few_tasks, numbers in self._by_rows.items():
                self._table[numbers, _TASKS_COLUMN] = row_tasks(rows, few_tasks)
        self._input_rows[:rows] = x
        self._table[self._is_attention, -len(attention.arguments) :] = attention.arguments
        for kernel, tasks in attention.tasks.items():
            self._table[self._attention_launches[kernel], _TASKS_COLUMN] = tasks
        THREAD_POOL.run_all(self._table)
        return self.output.as_strided((rows, self.output.shape[1]), self.output.stride())


class Replayer:
    """Runs a model's CPU forward pass by replaying recorded kernel launches. Each call overwrites the last output."""

    def __init__(self, network: Transformer) -> None:
        self._network = network
        self._recordings: dict[int, _Recording] = {}

    def __call__(self, x: Tensor, positions: Tensor, attention: Any) -> Tensor:
        x, rows = self._network.with_positions(x, positions), x.shape[0]
        size = min(rows, 2)  # one row is apart, as it is contiguous even with padding
        recording = self._recordings.get(size)
        if recording and not recording.is_replayable:
            return self._network.through_blocks(x, attention)
        if recording and rows <= recording.rows:
            return recording.replay(x, attention)
        self._recordings.pop(size, None)
        del recording  # so that its buffers are freed first
        self._recordings[size] = _Recording(self._network, x, attention)
        return self._recordings[size].output
