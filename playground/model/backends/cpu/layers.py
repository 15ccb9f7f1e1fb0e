"""The network's layers on our CPU kernels.

A kernel takes bare addresses, which autograd cannot follow, so an input that needs a gradient goes to the reference.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.attention import KVCache, Span, positions_and_slots
from playground.model.backends.cpu.attention import SPARE_SLOTS, attention_kernels, scratch_floats
from playground.model.backends.cpu.elementwise import activation_kernel, norm_kernel, qk_norm_kernel, sum_kernel
from playground.model.backends.cpu.integer_matmul import integer_matmul_kernel, rounded_width, rounding_kernel
from playground.model.backends.cpu.matmul import matmul_kernel
from playground.model.backends.cpu.replay import CURRENT, row_tasks
from playground.model.backends.cpu.thread_pool import ARGUMENTS, THREAD_POOL
from playground.model.backends.cpu.vectors import address_of
from playground.model.config import ModelConfig
from playground.model.linear import PanelLinear, StackedLinear
from playground.model.operations import Operations, Rowwise
from playground.model.panels import PANEL, Panels
from playground.model.rotary import frequencies

_TASKS_PER_THREAD = 6
_MOST_ATTENTION_PARTS = 8  # of a key head's tokens; each takes scratch memory


def _padded(used: int, *arguments: int) -> tuple[int, ...]:
    """A kernel launch's constant arguments, zero-padded so that with `used` earlier ones they number `ARGUMENTS`."""
    return arguments + (0,) * (ARGUMENTS - used - len(arguments))


class KernelLinear(PanelLinear):
    """A linear layer that runs on our CPU matmul kernel."""

    def __init__(self, panels: Panels, outputs: int, bias: Tensor | None) -> None:
        count, inputs = len(panels.values), panels.inputs
        width = count * PANEL
        padded_bias = F.pad(torch.zeros(outputs) if bias is None else bias, (0, width - outputs))
        super().__init__(panels, outputs, None if bias is None else padded_bias[:outputs])
        THREAD_POOL.match_torch()
        self._inputs, self.width = inputs, width
        self._tasks = 1 if count == 1 else min(2 * count, _TASKS_PER_THREAD * THREAD_POOL.size)  # see `panel_parts`
        groups, blocks = (1 if table is None else table.shape[1] for table in (panels.scales, panels.super_scales))
        self._rounding = None
        if panels.is_paired:
            self._kernel = integer_matmul_kernel(panels.bits).address
            rounding = rounding_kernel(inputs // groups).address
            self._rounding = _RowKernel(torch.clone, rounding, rounded_width(inputs, groups), inputs)
        else:
            self._kernel = matmul_kernel(panels.kind).address
        self._keeps = (*panels, padded_bias)  # the parameters' own memory
        self._arguments = _padded(
            4, inputs, count, groups, blocks, *(0 if array is None else array.data_ptr() for array in self._keeps)
        )

    def write(self, x: Tensor, out: int, out_width: int) -> None:
        """Compute the layer's output for `x`, padding included, into rows of `out_width` floats at address `out`."""
        launcher, (rows, inputs) = CURRENT.launcher, x.shape
        assert (inputs, x.dtype) == (self._inputs, torch.float32)
        x = self._rounding.launch(x) if self._rounding else launcher.contiguous(x)
        launcher.run((self._kernel, self._tasks, x.data_ptr(), rows, out, 4 * out_width, *self._arguments))

    def product(self, x: Tensor) -> Tensor:
        out = CURRENT.launcher.buffer(x, x.shape[0], self.width, self.outputs)
        self.write(x, out.data_ptr(), self.width)
        return out

    __call__ = PanelLinear.forward  # a module's own takes longer than a small matmul


class KernelStackedLinear(StackedLinear):
    """Linear layers on one input, whose CPU kernels write their concatenated outputs straight into one buffer."""

    def __init__(self, parts: Sequence[KernelLinear]) -> None:
        super().__init__(parts)
        *starts, self._outputs = accumulate((part.outputs for part in parts), initial=0)
        self._placed = list(zip(parts, starts, strict=True))
        self._width = max(start + part.width for part, start in self._placed)

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return super().forward(x)
        out = CURRENT.launcher.buffer(x, x.shape[0], self._width, self._outputs)
        for part, start in self._placed:
            part.write(x, out.data_ptr() + 4 * start, self._width)
        return out

    __call__ = forward


class _RowKernel:
    """A row-wise CPU kernel, such as a norm. An input that needs a gradient goes to the PyTorch `reference`."""

    def __init__(
        self, reference: Rowwise, kernel: int, width: int, *arguments: int, keeps: object = None, is_heavy: bool = False
    ) -> None:
        self._reference = reference
        self._few_tasks = 2 if is_heavy else 1  # worth sharing even for the few rows of speculation
        self._kernel, self._width, self._keeps = kernel, width, keeps  # what the addresses point into
        self._arguments = _padded(3, width, *arguments)

    def __call__(self, x: Tensor) -> Tensor:
        return self._reference(x) if x.requires_grad else self.launch(x)

    def launch(self, x: Tensor) -> Tensor:
        rows, launcher = x.shape[0], CURRENT.launcher
        x, out = launcher.contiguous(x), launcher.buffer(x, rows, self._width)
        launcher.run_by_rows(self._kernel, self._few_tasks, x, out.data_ptr(), *self._arguments)
        return out


class KernelOperations(Operations):
    """A factory of a model's norms, activation functions and residual adds as CPU kernels."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        attention_kernels(config.head_size, config.score_scale)  # compiled now, and not at the first token
        self._sum, self._sum_padding = sum_kernel.address, _padded(5)

    def norm(self, weight: Tensor, bias: Tensor | None) -> Rowwise:
        config = self.config
        arrays = (
            weight,
            torch.zeros_like(weight) if bias is None else bias,
            torch.tensor([config.norm_eps], dtype=torch.float32),
        )
        weight_at, bias_at, eps_at = (array.data_ptr() for array in arrays)
        arguments = (config.width, weight_at, bias_at, int(not config.rms_norm), eps_at)
        return _RowKernel(super().norm(weight, bias), norm_kernel.address, *arguments, keeps=arrays)

    def qk_norm(self, query_weight: Tensor, key_weight: Tensor) -> Rowwise:
        config = self.config
        arrays = (query_weight, key_weight, torch.tensor([config.norm_eps], dtype=torch.float32))
        sizes = (config.qkv_width, config.head_size, config.heads, config.kv_heads)
        reference, addresses = super().qk_norm(query_weight, key_weight), (array.data_ptr() for array in arrays)
        return _RowKernel(reference, qk_norm_kernel.address, *sizes, *addresses, keeps=arrays)

    def activation(self, width: int, gated: bool) -> Rowwise:
        kernel = activation_kernel(self.config.activation, gated).address
        return _RowKernel(super().activation(width, gated), kernel, width, is_heavy=True)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        if x.requires_grad or y.requires_grad:
            return x + y
        (rows, width), launcher = x.shape, CURRENT.launcher
        x, y, out = launcher.contiguous(x), launcher.contiguous(y), launcher.buffer(x, rows, width)
        launcher.run_by_rows(self._sum, 1, x, out.data_ptr(), width, y.data_ptr(), *self._sum_padding)
        return out


class KernelAttention:
    """One forward pass's attention over packed sequences and the KV cache, as two CPU kernel launches per layer."""

    def __init__(self, cache: KVCache, spans: Sequence[Span]) -> None:
        self._config = config = cache.config
        positions, new_slots = positions_and_slots(spans)
        THREAD_POOL.begin_pass(len(positions))
        self.positions, self.new_slots = torch.from_numpy(positions), torch.from_numpy(new_slots)
        slots = np.concatenate([*(span.slots for span in spans), np.zeros(SPARE_SLOTS, np.int64)])
        starts = np.cumsum([0, *(len(span.slots) for span in spans[:-1])]).repeat([span.new for span in spans])
        kinds = (False, True) if config.local_layers else (False,)
        angles = np.concatenate(
            [positions.astype(np.float32)[:, None] * frequencies(config, local).numpy() for local in kinds]
        )
        turns, seen = (
            np.concatenate([np.cos(angles), np.sin(angles)], axis=1),
            np.stack([starts, positions + 1], axis=1),
        )
        parts = min(len(positions), -(-_TASKS_PER_THREAD * THREAD_POOL.size // config.kv_heads), _MOST_ATTENTION_PARTS)
        store, attend = attention_kernels(config.head_size, config.score_scale)
        self.tasks = {store.address: row_tasks(len(positions), 1), attend.address: parts * config.kv_heads}  # by kernel
        room = scratch_floats(config.head_size, max(len(span.slots) for span in spans))
        scratch = cache.keys.new_empty(parts * config.kv_heads, room)
        self._keeps = (slots, turns, seen, scratch)
        self._shape = (len(positions), config.heads * config.head_size)
        self._keys, self._values, self._layer_bytes = (
            cache.keys.data_ptr(),
            cache.values.data_ptr(),
            4 * cache.keys.stride(0),
        )
        sizes = (len(positions), config.heads, config.kv_heads, len(cache.states))
        places = (
            address_of(turns),
            config.rotary_dims // 2,
            address_of(slots),
            address_of(seen),
            scratch.data_ptr(),
            room,
        )
        self.arguments = _padded(5, *sizes, *places)  # the last ones, which differ from pass to pass

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        launcher, offset = CURRENT.launcher, layer * self._layer_bytes
        qkv, out = launcher.contiguous(qkv), launcher.buffer(qkv, *self._shape)
        arrays = (qkv.data_ptr(), self._keys + offset, self._values + offset, out.data_ptr())
        for kernel, tasks in self.tasks.items():
            launcher.run((kernel, tasks, *arrays, self._config.window_of(layer), *self.arguments))
        return out
