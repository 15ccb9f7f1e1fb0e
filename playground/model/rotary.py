"""Rotary positions, always in float32: in a 16-bit type the angles are off by up to a radian."""

import math
from functools import cache

import torch
from torch import Tensor

from playground.model.config import ModelConfig


@cache
def frequencies(config: ModelConfig, local: bool = False) -> Tensor:
    """RoPE's inverse frequencies; with `local`, those of the sliding-window layers."""
    with torch.inference_mode(False):
        exponents = torch.arange(0, config.rotary_dims, 2, dtype=torch.float32) / max(1, config.rotary_dims)
        if local and config.local_rotary_base:
            return torch.as_tensor(1.0 / config.local_rotary_base**exponents)
        plain: Tensor = 1.0 / config.rotary_base**exponents / torch.tensor(config.rotary_scaling.divisors or 1.0)
        slowed = plain / config.rotary_scaling.factor
        if config.rotary_scaling.band is None:
            return slowed
        fast, slow = (2 * math.pi / wavelength for wavelength in config.rotary_scaling.band)
        return torch.lerp(slowed, plain, ((plain - slow) / (fast - slow)).clamp(0, 1))


@cache
def _frequencies_on(config: ModelConfig, local: bool, device: torch.device) -> Tensor:
    """`frequencies` on a device, cached for good, as a CUDA graph goes on reading that address."""
    with torch.inference_mode(False), torch.device("cpu"):
        return frequencies(config, local).to(device)


class Rotary:
    """RoPE for one pass: splits the fused QKV into heads, and rotates queries and keys for their positions."""

    def __init__(self, config: ModelConfig, positions: Tensor, local: bool = False) -> None:
        self._config = config
        angles = positions.to(torch.float32)[..., None, None] * _frequencies_on(config, local, positions.device)
        self.cos, self.sin = angles.cos(), angles.sin()

    def split(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each of shape (..., heads, head size)."""
        config = self._config
        turning, values = qkv.unflatten(-1, (-1, config.head_size)).split(
            [config.heads + config.kv_heads, config.kv_heads], dim=-2
        )
        if config.rotary_dims:
            half = config.rotary_dims // 2
            first, second, rest = turning.split([half, half, config.head_size - 2 * half], dim=-1)
            turning = torch.cat(
                [first * self.cos - second * self.sin, second * self.cos + first * self.sin, rest], dim=-1
            )
        return turning[..., : config.heads, :], turning[..., config.heads :, :], values
