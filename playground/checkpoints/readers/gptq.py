"""Dequantise GPTQ int4 weights to float32, from Hugging Face's packing and from lit-gpt's."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from playground.checkpoints.checkpoint import StoredTensor, Tensors, required
from playground.checkpoints.families import ConfigFile
from playground.errors import PlaygroundError

_SHIFTS = torch.arange(0, 32, 4, dtype=torch.int32)


def check_settings(settings: ConfigFile) -> None:
    settings.one_of("quant_method", "gptq")
    settings.one_of("bits", 4)
    settings.one_of("is_marlin_format", False)
    _zero_offset(settings)


def unpack_gptq(tensors: Tensors, settings: ConfigFile, path: Path, transposed: bool) -> Tensors:
    """The tensors with each GPTQ layer as one lazy float32 weight. `transposed` gives GPT-2's [inputs, outputs]."""
    unpacked = dict(tensors)
    for layer in _layers(tensors, ".qweight"):
        if not settings.values:
            raise PlaygroundError(
                f"{path} is quantised but has no quantization_config; put its quantize_config.json beside it."
            )
        weight = _gptq_weight(unpacked, layer, settings, path)
        unpacked[f"{layer}.weight"] = weight.transposed() if transposed and layer != "lm_head" else weight
        # Old files have a bias of zeros where the model has none.
        if (bias := unpacked.get(f"{layer}.bias")) and not bias.read().any():
            unpacked[f"{layer}.bias"] = replace(bias, spare=True)
    return unpacked


def unpack_lit_gptq(tensors: Tensors, path: Path) -> Tensors:
    unpacked = dict(tensors)
    for layer in _layers(tensors, ".quant_weight"):
        unpacked[f"{layer}.weight"] = _lit_weight(unpacked, layer, path)
    return unpacked


def _gptq_weight(tensors: dict[str, StoredTensor], layer: str, settings: ConfigFile, path: Path) -> StoredTensor:
    levels = _take(tensors, f"{layer}.qweight", path)
    inputs, outputs = 8 * levels.shape[0], levels.shape[1]
    group_size = inputs if settings.get("group_size") == -1 else settings.size("group_size", 128)
    groups, zero_offset = -(-inputs // group_size), _zero_offset(settings)
    zeros = _take(tensors, f"{layer}.qzeros", path, (groups, outputs // 8))
    scales = _take(tensors, f"{layer}.scales", path, (groups, outputs))
    order = _take(tensors, f"{layer}.g_idx", path, (inputs,)) if f"{layer}.g_idx" in tensors else None

    def read() -> Tensor:
        group = order.read().long() if order else torch.arange(inputs) // group_size
        if group.min() < 0 or group.max() >= groups:
            raise PlaygroundError(f"{path} has a {layer}.g_idx that names groups which do not exist; fetch it again.")
        zero = _nibbles(zeros.read()) + zero_offset
        return (_nibbles(levels.read().T) - zero[group].T).float().mul_(scales.read()[group].T)

    return StoredTensor((outputs, inputs), torch.float32, read)


def _lit_weight(tensors: dict[str, StoredTensor], layer: str, path: Path) -> StoredTensor:
    pairs = _take(tensors, f"{layer}.quant_weight", path)
    scales, zeros = (_take(tensors, f"{layer}.{part}", path, (pairs.shape[0], 1)) for part in ("scales", "zeros"))

    def read() -> Tensor:
        packed = pairs.read()
        return (
            torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1) - zeros.read().float()
        ) * scales.read().float()

    return StoredTensor((pairs.shape[0], 2 * pairs.shape[1]), torch.float32, read)


def _zero_offset(settings: ConfigFile) -> int:
    key = "checkpoint_format" if "checkpoint_format" in settings.values else "format"
    return int(settings.one_of(key, "gptq", "gptq_v2") == "gptq")


def _layers(tensors: Tensors, suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in tensors if name.endswith(suffix)]


def _take(
    tensors: dict[str, StoredTensor], name: str, path: Path, shape: tuple[int, ...] | None = None
) -> StoredTensor:
    tensor = required(tensors, name, path, len(shape or (0, 0)))
    if shape not in (None, tensor.shape):
        raise PlaygroundError(
            f"{path} has {name} with the shape {list(tensor.shape)}, not {list(shape or ())}; check its group_size."
        )
    return tensors.pop(name)


def _nibbles(words: Tensor) -> Tensor:
    return ((words[..., None] >> _SHIFTS) & 15).to(torch.int8).flatten(-2)
