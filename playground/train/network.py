"""What training adds to the Transformer: initial weights, a loss without a KV cache, and the Muon optimizer."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from playground.model.attention import visible_keys
from playground.model.config import ModelConfig
from playground.model.rotary import Rotary
from playground.model.transformer import Transformer

_QUERIES_AT_ONCE = 128
_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)  # pushes all singular values towards 1 within five rounds


class FreshWeights:
    def vector(self, name: str, size: int) -> nn.Parameter:
        return nn.Parameter(torch.ones(size) if name.endswith("weight") else torch.zeros(size))

    def table(self, name: str, rows: int, width: int) -> nn.Parameter:
        return nn.Parameter(torch.randn(rows, width))

    def linear(self, name: str, inputs: int, outputs: int, bias: bool) -> nn.Module:
        layer = nn.Linear(inputs, outputs, bias=bias)
        # Each block starts by adding nothing, which lets training begin at a high rate.
        nn.init.normal_(layer.weight, std=0 if name.endswith(("_out", "head")) else inputs**-0.5)
        if bias:
            nn.init.zeros_(layer.bias)
        return layer


class Learner(nn.Module):
    def __init__(self, network: Transformer) -> None:
        super().__init__()
        self.network = network

    def forward(self, windows: Tensor) -> Tensor:
        """The mean next-token cross-entropy, in nats, over a batch of token windows."""
        positions = torch.arange(windows.shape[1] - 1, device=windows.device)
        config = self.network.config
        rotaries = {local: Rotary(config, positions, local) for local in {False, bool(config.local_layers)}}

        def attention(layer: int, qkv: Tensor) -> Tensor:
            queries, keys, values = (part.transpose(1, 2) for part in rotaries[config.window_of(layer) > 0].split(qkv))
            return _causal_attention(config, layer, queries, keys, values).transpose(1, 2).flatten(2)

        states = self.network(self.network.embed(windows[:, :-1]), positions, attention)
        return F.cross_entropy(self.network.head(states).float().flatten(0, 1), windows[:, 1:].flatten())


def _causal_attention(config: ModelConfig, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Causal attention over a whole batch of [batch, head, position, size] tensors, in the training precision."""
    length, window, scale = queries.shape[2], config.window_of(layer), config.score_scale
    if (group := config.heads // config.kv_heads) > 1:
        keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
    visible = visible_keys(length, length, window, queries.device)
    if queries.device.type != "cpu":
        return F.scaled_dot_product_attention(
            queries, keys, values, visible if window else None, is_causal=not window, scale=scale
        )
    # On a CPU, plain matmuls over blocks of queries train twice as fast as the fused kernel.
    q, k, v = (part.to(values.dtype).flatten(0, 1) for part in (queries, keys, values))
    mask = torch.full((length, length), -torch.inf, dtype=v.dtype).masked_fill_(visible, 0)
    mixed = []
    for start in range(0, length, _QUERIES_AT_ONCE):
        end = start + _QUERIES_AT_ONCE
        scores = torch.baddbmm(mask[start:end, :end], q[:, start:end], k[:, :end].mT, alpha=scale)
        mixed.append(scores.softmax(-1) @ v[:, :end])
    return torch.cat(mixed, dim=1).view(values.shape)


def make_muon(matrices: list[Tensor], lr: float, weight_decay: float, fast_bfloat16: bool) -> torch.optim.Optimizer:
    """A Muon optimizer (Jordan et al., 2024): PyTorch's, or ours in float32 with the same state.

    PyTorch's works in bfloat16, which is 50 times slower where that type is emulated, and PyTorch 2.8 lacks it.
    """
    if fast_bfloat16 and hasattr(torch.optim, "Muon"):
        return torch.optim.Muon(matrices, lr=lr, weight_decay=weight_decay, momentum=_MOMENTUM)
    return Float32Muon(matrices, lr, weight_decay)


class Float32Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in group["params"]:
                momentum = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(matrix))
                momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
                update = _orthogonalised(matrix.grad.lerp(momentum, _MOMENTUM))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-group["lr"] * max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
