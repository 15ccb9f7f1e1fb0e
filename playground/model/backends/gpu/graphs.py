"""Decoding passes as CUDA graphs, one for each shape. Launching a pass's kernels takes longer than running them."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from cachetools import LRUCache
from torch import Tensor

from playground.errors import PlaygroundError, brief
from playground.model.attention import KVCache, Span
from playground.model.backends.gpu.attention import BatchedAttention
from playground.model.backends.gpu.tiling import Shape, lay_out
from playground.model.transformer import Transformer

SWITCH = "PLAYGROUND_CUDA_GRAPHS"
_MOST_ROWS = 64  # larger passes are prefills, whose shapes seldom come again
_KEPT_GRAPHS = 128

Pass = Callable[[], None]
# Records what a pass launches, and returns what launches it again. It may run the pass any number of times.
Capture = Callable[[Pass], Pass]


def are_wanted() -> bool:
    if (value := os.environ.get(SWITCH) or "off") not in ("on", "off"):
        raise PlaygroundError(f"{SWITCH} must be on or off, not {brief(value)}.")
    return value == "on"


class CudaCapture:
    """Captures CUDA graphs in one memory pool, so they must run one at a time and store results elsewhere."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream, self._pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, run: Pass) -> Pass:
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        # As the default device too, since a small tensor made on the host cannot be copied inside a graph.
        with torch.cuda.device(self._device), self._device:
            self._stream.wait_stream(usual)
            with torch.cuda.stream(self._stream):
                run()  # libraries set themselves up at their first call, which cannot be captured
            usual.wait_stream(self._stream)
            # Another thread may be loading a model meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                run()
        return graph.replay


class _Graph(NamedTuple):
    x: Tensor
    table: Tensor
    replay: Pass


class Graphs:
    """A model's CUDA graphs by shape. The cache's last slot must be spare, as rows that pad a pass write to it."""

    def __init__(self, network: Transformer, cache: KVCache, capture: Capture) -> None:
        self._network, self._cache, self._capture = network, cache, capture
        self._graphs: LRUCache[Shape, _Graph] = LRUCache(_KEPT_GRAPHS)

    def try_pass(self, x: Tensor, spans: Sequence[Span]) -> bool:
        """Run the pass by replaying a CUDA graph. Returns False, and does nothing, if the pass is too large."""
        if len(x) > _MOST_ROWS:
            return False
        shape, indices = lay_out(self._cache.config, spans, spare_slot=len(self._cache.states) - 1)
        if len(shape.calls) > 1:
            return False
        table = torch.from_numpy(indices)
        graph = self._graphs[shape] = self._graphs.get(shape) or self._captured(shape, x, table)
        graph.table.copy_(table)
        graph.x[: len(x)] = x
        graph.replay()
        return True

    def _captured(self, shape: Shape, like: Tensor, indices: Tensor) -> _Graph:
        network, cache = self._network, self._cache
        x, table = like.new_zeros(shape.rows, like.shape[1]), indices.to(like.device, copy=True)

        def run() -> None:
            attention = BatchedAttention(cache, shape, table)
            cache.states.index_copy_(0, attention.new_slots, network(x, attention.positions, attention))

        return _Graph(x, table, self._capture(run))
