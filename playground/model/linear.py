"""Linear layers with frozen weights, as stored or quantised. All pass gradients to their input."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from playground.model.panels import PANEL, Panels, pack


def _widened_at_once(x: Tensor) -> int:
    """How many weights to cast or dequantise at a time: on a CPU, few enough to stay in its cache."""
    return 2**19 if x.device.type == "cpu" else 2**26  # ZeroGPU's emulation has no `is_cpu`


def _frozen(tensor: Tensor | None) -> nn.Parameter | None:
    return None if tensor is None else nn.Parameter(tensor, requires_grad=False)


class FrozenLinear(nn.Module):
    """A frozen linear layer whose backward pass dequantises the weights again, so that autograd keeps no float copy."""

    bias: nn.Parameter | None

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _Product.apply(x, self) if x.requires_grad else self.product(x)  # type: ignore[no-untyped-call]
        return y

    def product(self, x: Tensor) -> Tensor:
        """`x @ weight.T + bias`."""
        raise NotImplementedError

    def transposed_product(self, y: Tensor) -> Tensor:
        """`y @ weight`, in float32."""
        raise NotImplementedError

    def dense(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias in float32."""
        weight = self._dense_weight()
        return weight, weight.new_zeros(len(weight)) if self.bias is None else self.bias.float()

    def _dense_weight(self) -> Tensor:
        raise NotImplementedError


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: FrozenLinear) -> Tensor:
        context.layer = layer
        return layer.product(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.transposed_product(gradient.float()).to(gradient.dtype), None


class StoredLinear(FrozenLinear):
    """A linear layer that keeps the weights in the checkpoint's type and computes in the input's."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight, requires_grad=False), _frozen(bias)

    def _blocks(self, x: Tensor) -> Sequence[Tensor]:
        return torch.split(self.weight, max(1, _widened_at_once(x) // self.weight.shape[1]))

    def product(self, x: Tensor) -> Tensor:
        if self.weight.dtype == x.dtype:
            return F.linear(x, self.weight, self.bias)
        out = torch.cat([F.linear(x, block.to(x.dtype)) for block in self._blocks(x)], dim=-1)
        return out if self.bias is None else out + self.bias

    def rows(self, outputs: Tensor) -> Tensor:
        return self.weight[outputs]

    def _dense_weight(self) -> Tensor:
        return self.weight.float()

    def transposed_product(self, y: Tensor) -> Tensor:
        blocks = self._blocks(y)
        parts = zip(y.split(len(blocks[0]), dim=-1), blocks, strict=True)
        return torch.as_tensor(sum(part @ block.float() for part, block in parts))


class PanelLinear(FrozenLinear):
    """A linear layer in plain PyTorch, on weights packed in blocks of 64 outputs (panels) and perhaps quantised.

    Only the weights are quantised. Rounding the activations to 8 bits too wrecks a Pythia's probabilities.
    """

    def __init__(self, panels: Panels, outputs: int, bias: Tensor | None) -> None:
        super().__init__()
        self.values = nn.Parameter(panels.values, requires_grad=False)
        self.scales, self.offsets, self.bias = _frozen(panels.scales), _frozen(panels.offsets), _frozen(bias)
        self.super_scales, self.super_offsets = _frozen(panels.super_scales), _frozen(panels.super_offsets)
        self.outputs = outputs

    @property
    def panels(self) -> Panels:
        return Panels(self.values, self.scales, self.offsets, self.super_scales, self.super_offsets)

    def rows(self, outputs: Tensor) -> Tensor:
        """Some rows of the weights, which lets the layer serve as an embedding table."""
        return self.panels.rows(outputs)

    def _blocks(self, x: Tensor) -> Iterator[Tensor]:
        """Yield the weights in float32, a few blocks of 64 outputs at a time."""
        panels, count = self.panels, len(self.values)
        step = max(1, _widened_at_once(x) // (PANEL * panels.inputs))
        return (panels.weights(slice(start, start + step)) for start in range(0, count, step))

    def _dense_weight(self) -> Tensor:
        return torch.cat([block.mT for block in self._blocks(self.values)]).flatten(0, 1)[: self.outputs]

    def product(self, x: Tensor) -> Tensor:
        out = torch.cat([x @ block for block in self._blocks(x)]).transpose(0, 1).flatten(1)[:, : self.outputs]
        return out if self.bias is None else out + self.bias

    def transposed_product(self, y: Tensor) -> Tensor:
        rest, total = F.pad(y, (0, -self.outputs % PANEL)), y.new_zeros(())
        for block in self._blocks(y):
            size = len(block) * PANEL
            total, rest = total + rest[..., :size] @ block.mT.flatten(0, 1), rest[..., size:]
        return total


class StackedLinear(nn.Module):
    """Several layers that read one input, with their outputs side by side. Each may be quantised in its own way."""

    def __init__(self, parts: Sequence[PanelLinear]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part(x) for part in self.parts], dim=-1)

    def dense(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias in float32."""
        weights, biases = zip(*(part.dense() for part in self.parts if isinstance(part, FrozenLinear)), strict=True)
        return torch.cat(weights), torch.cat(biases)


class CentredLinear(nn.Module):
    """The unembedding in int8 (int4 is too coarse), with its mean row subtracted first and kept in float32.

    The rows share a large common component, which would swamp their differences in quantisation.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, panel_linear: type[PanelLinear]) -> None:
        super().__init__()
        centre = torch.stack([rows.float().sum(0) for rows in weight.split(1024)]).sum(0) / len(weight)
        self.centre = nn.Parameter(centre, requires_grad=False)
        self.rest = panel_linear(pack(weight, 8, centre), len(weight), bias)

    @property
    def bias(self) -> Tensor | None:
        return self.rest.bias

    def rows(self, outputs: Tensor) -> Tensor:
        """Some rows of the weights, less the mean row, which cancels in a difference of two logits."""
        return self.rest.rows(outputs)

    def forward(self, x: Tensor) -> Tensor:
        # This shifts all logits alike, but the classic repetition penalty depends on it.
        logits: Tensor = self.rest(x)
        shift = (x * self.centre).sum(-1, keepdim=True)
        return logits + shift if logits.requires_grad else logits.add_(shift)
