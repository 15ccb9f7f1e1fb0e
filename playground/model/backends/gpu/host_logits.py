"""Copy whole rows of logits from the GPU to the host, when sampling needs more than the top tokens or rows are many."""

from collections.abc import Callable

import torch
from torch import Tensor

from playground.model.environment import is_zero_gpu

ROWS_AT_ONCE = 256  # scoring asks for thousands, which would take gigabytes on the device
_MOST_PINNED_BYTES = 2**26  # PyTorch keeps pinned memory for good


def host_logits(head: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    if states.device.type == "cpu":
        return head(states)
    return copied_in_parts(head, states)


def copied_in_parts(head: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """Compute the logits in chunks, and copy them to the host as float32, which the device converts faster."""
    first = head(states[:ROWS_AT_ONCE]).float()
    shape = (len(states), first.shape[1])
    # The card writes straight to pinned memory. A worker of ZeroGPU is gone before pinning has paid.
    is_pinned = states.device.type == "cuda" and not is_zero_gpu() and 4 * shape[0] * shape[1] <= _MOST_PINNED_BYTES
    logits = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=is_pinned)
    logits[:ROWS_AT_ONCE].copy_(first)
    for start in range(ROWS_AT_ONCE, len(states), ROWS_AT_ONCE):
        logits[start : start + ROWS_AT_ONCE].copy_(head(states[start : start + ROWS_AT_ONCE]).float())
    return logits
