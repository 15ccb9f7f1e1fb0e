"""The rounding of activations to 16 bits in int8 and int4, for comparisons that must not depend on its ties."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from playground.model.linear import PanelLinear


def in_16_bits(x, panels):
    """Activations as the kernel for these weights sees them."""
    if not panels.is_paired:
        return x
    grouped = x.unflatten(1, (panels.scales.shape[1], -1))
    peaks = grouped.abs().amax(-1, keepdim=True).clamp_min(1e-30)
    return ((grouped * (torch.full_like(peaks, 32767) / peaks)).round() * (peaks / 32767)).flatten(1)


@contextmanager
def inputs_through(change):
    """Passes each quantised layer's input through `change`. Plain PyTorch then rounds it as the kernels do."""
    from playground.model.backends.cpu.layers import KernelLinear

    def wrapped(owner, after):
        def product(layer, x, own=owner.product):
            return own(layer, after(change(x), layer.panels) if layer.panels.is_paired else x)

        return patch.object(owner, "product", product)

    with wrapped(KernelLinear, lambda x, _: x), wrapped(PanelLinear, in_16_bits):
        yield


def rounded_alike(first, second):
    """The results of two computations, of which the second rounds each activation as the first did.

    Left alone, a last bit tips some roundings. So each input must be within 1e-5 of its twin, and is replaced by it.
    """
    seen = []

    def twin(x):
        width = x.shape[1]  # a shard reads a part of each row
        rows = torch.cat([whole.reshape(-1, width) for whole in seen if whole.shape[1] % width == 0])
        nearest = rows[torch.cdist(x, rows, p=1).argmin(1)]
        torch.testing.assert_close(x, nearest, atol=1e-5 * float(x.abs().max()), rtol=0)
        return nearest

    with inputs_through(lambda x: seen.append(x.clone()) or x):
        expected = first()
    with inputs_through(twin):
        return expected, second()
