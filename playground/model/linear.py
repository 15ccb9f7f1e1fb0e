"""Linear layers for inference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WIDENED_AT_ONCE = {"cpu": 2**19}  # elements; on a CPU, few enough to stay in its cache
_WIDENED_AT_ONCE_ELSEWHERE = 2**26


class StoredLinear(nn.Module):
    """Keeps the weights in the checkpoint's type and computes in the input's."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.dtype == x.dtype:
            return F.linear(x, self.weight, self.bias)
        rows = max(1, _WIDENED_AT_ONCE.get(x.device.type, _WIDENED_AT_ONCE_ELSEWHERE) // self.weight.shape[1])
        product = torch.cat([F.linear(x, block.to(x.dtype)) for block in self.weight.split(rows)], dim=-1)
        return product if self.bias is None else product + self.bias
