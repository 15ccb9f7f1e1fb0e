"""The choice of backend for matmuls and attention: our CPU kernels, the GPU's path, or plain PyTorch."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from playground.errors import PlaygroundWarning
from playground.model.attention import MakeAttention, PackedAttention
from playground.model.backends import cpu as kernels
from playground.model.backends.gpu import graphs
from playground.model.backends.gpu.attention import batched_attention
from playground.model.backends.gpu.summaries import device_summaries
from playground.model.linear import CentredLinear, PanelLinear, StackedLinear, StoredLinear
from playground.model.operations import Operations
from playground.model.panels import Panels, pack
from playground.model.precision import QUANTISED_BITS, compute_dtype
from playground.model.switches import one_torch_thread
from playground.model.transformer import Attention, Transformer
from playground.sampling.summary import AnyRow, Cut

Forward = Callable[[Tensor, Tensor, Attention], Tensor]
Summarise = Callable[[Tensor, Sequence[Cut]], list[AnyRow]]  # takes rows of logits, with a cut for each


def plain_forward(network: Transformer) -> Forward:
    return network


@dataclass(frozen=True)
class Backend:
    """The implementations of linear layers, attention and norms for one precision and device."""

    precision: str
    panel_linear: type[PanelLinear] = PanelLinear
    attention: MakeAttention = PackedAttention
    operations: type[Operations] = Operations
    forward: Callable[[Transformer], Forward] = plain_forward
    stacked_linear: type[StackedLinear] = StackedLinear
    plain_pass: Callable[[], AbstractContextManager[None]] = nullcontext  # around a pass without edits
    note: str = ""  # why a CPU is slower than it could be
    capture: Callable[[torch.device], graphs.Capture] | None = None  # if decoding runs in graphs

    def summariser(self, size: int) -> Summarise | None:
        """A function that finds the top tokens and softmax sums of rows of `size` logits; None if NumPy is to do it."""
        if self.panel_linear is PanelLinear:
            return device_summaries if self.attention is batched_attention else None
        from playground.model.backends.cpu.sampling.summaries import KernelSummariser

        return KernelSummariser(size)

    def linear(self, name: str, weight: Tensor, bias: Tensor | None) -> nn.Module:
        bits, dtype = QUANTISED_BITS.get(self.precision), compute_dtype(self.precision)
        if bits and name == "head":
            return CentredLinear(weight, bias, self.panel_linear)
        if bits or self.panel_linear is not PanelLinear:
            return self.panel_linear(pack(weight, bits), len(weight), bias)
        return StoredLinear(weight if dtype == torch.float32 else weight.to(dtype), bias)

    def quantised_linear(self, parts: Sequence[Panels], outputs: Sequence[int], bias: Tensor | None) -> nn.Module:
        """A linear layer on weights that are quantised in the checkpoint, and stay so in memory."""
        biases = [None] * len(parts) if bias is None else bias.split(list(outputs))
        layers = list(map(self.panel_linear, parts, outputs, biases))
        return self.stacked_linear(layers) if len(layers) > 1 else layers[0]


def choose_backend(precision: str, device: torch.device) -> Backend:
    if graphs.are_wanted():
        if device.type == "cuda":
            return Backend(precision, attention=batched_attention, capture=graphs.CudaCapture)
        warnings.warn(f"{graphs.SWITCH} has no effect on {device.type}.", PlaygroundWarning, stacklevel=2)
    if device.type != "cpu":
        return Backend(precision, attention=batched_attention)
    if (
        reason := kernels.why_unavailable()
        if compute_dtype(precision) == torch.float32
        else f"there are no kernels for {precision}"
    ):
        return Backend(precision, note=f"plain PyTorch, as {reason}")
    from playground.model.backends.cpu.layers import (
        KernelAttention,
        KernelLinear,
        KernelOperations,
        KernelStackedLinear,
    )
    from playground.model.backends.cpu.replay import Replayer

    return Backend(
        precision, KernelLinear, KernelAttention, KernelOperations, Replayer, KernelStackedLinear, one_torch_thread
    )
