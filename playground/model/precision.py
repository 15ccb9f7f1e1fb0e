"""The choice of a precision, and estimates of the memory that each needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from playground.errors import PlaygroundError, TooLargeError, brief
from playground.model.attention import KVCache
from playground.model.backends import cpu as kernels
from playground.model.backends.gpu import tiling
from playground.model.backends.gpu.host_logits import ROWS_AT_ONCE
from playground.model.config import ModelConfig
from playground.model.machine import gigabytes, has_bfloat16
from playground.model.panels import bytes_per_weight

PRECISIONS = ("auto", "exact", "bf16", "fp16", "int8", "int4")
QUANTISED_BITS = {"int8": 8, "int4": 4}
_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_LARGE_MODEL = 10**9
_SHORTEST_CONTEXT = 2048  # a longer context is shortened if its cache does not fit
_WORKING_MEMORY = 2 * 10**8
_GPU_ROWS = 2048 + 64  # the runner's largest pass: a prefill chunk and the decode steps beside it
_WIDENED_WEIGHTS = 2**26  # at a time, by a linear layer on a GPU
_CACHE_BYTES = 10**9  # more only if the context needs it


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise PlaygroundError(f"precision must be one of {', '.join(PRECISIONS)}, not {brief(precision)}.")


def _why_unsuitable(precision: str, config: ModelConfig, device: torch.device) -> str | None:
    if precision == "bf16" and device.type != "cpu" and not has_bfloat16(device):
        return "This GPU has no bfloat16 arithmetic"
    if precision == "fp16" and config.overflows_fp16:
        return "Gemma overflows in fp16"
    return None


def compute_dtype(precision: str) -> torch.dtype:
    return _HALF_TYPES.get(precision, torch.float32)


class Stored(NamedTuple):
    """The dtype of a checkpoint's weights, and their size if they are quantised."""

    dtype: torch.dtype
    quantised_bytes: int = 0  # of all of them, if some are quantised


def weight_bytes(config: ModelConfig, precision: str, stored: Stored) -> int:
    if precision == "exact" and stored.quantised_bytes:
        return stored.quantised_bytes
    if bits := QUANTISED_BITS.get(precision):
        head = config.vocab_size * config.width
        matrices = head * bytes_per_weight(8, config.width) + (config.matrix_parameters - head) * bytes_per_weight(
            bits, config.width
        )
        return config.embedding_parameters * (1 if stored.quantised_bytes else stored.dtype.itemsize) + int(matrices)
    return (config.embedding_parameters + config.matrix_parameters) * _HALF_TYPES.get(precision, stored.dtype).itemsize


def gpu_pass_bytes(config: ModelConfig, device: torch.device) -> int:
    """An estimate of what the largest pass takes on a GPU, beside the weights and the cache."""
    if device.type == "cpu":
        return 0
    row = 4 * config.width + 3 * max(config.qkv_width, (1 + config.gated_mlp) * config.mlp_width)
    largest_matrix = config.width * max(config.vocab_size, 2 * config.mlp_width)
    # Unpacking takes two copies of the weights, and the head's parts, their join and its bias one each.
    matmul = 4 * (2 * min(largest_matrix, _WIDENED_WEIGHTS) + 4 * ROWS_AT_ONCE * config.vocab_size)
    return 4 * _GPU_ROWS * row + max(matmul, tiling.CALL_BYTES * 5 // 4)


def needed_bytes(config: ModelConfig, precision: str, stored: Stored, device: torch.device) -> int:
    cache = min(config.context, _SHORTEST_CONTEXT) * KVCache.slot_bytes(config, compute_dtype(precision))
    return weight_bytes(config, precision, stored) + cache + _WORKING_MEMORY + gpu_pass_bytes(config, device)


def suited_device(device: torch.device, asked: str, config: ModelConfig, stored: Stored) -> torch.device:
    """The device to use if none was named: the CPU in place of MPS, wherever our CPU kernels suit the model."""
    if device.type != "mps" or asked in _HALF_TYPES:
        return device
    suits_kernels = config.parameters < _LARGE_MODEL or asked in QUANTISED_BITS or stored.quantised_bytes
    return torch.device("cpu") if suits_kernels and not kernels.why_unavailable() else device


def choose_precision(
    name: str, asked: str, config: ModelConfig, stored: Stored, device: torch.device, free: int
) -> str:
    """The precision for our own Transformer, which must fit in `free` bytes. `auto` never picks a lossy one."""
    usual = _own_half(config, stored.dtype, device) if config.parameters >= _LARGE_MODEL else "exact"
    needs = {precision: needed_bytes(config, precision, stored, device) for precision in PRECISIONS[1:]}
    return _fitting(name, usual if asked == "auto" else asked, needs, [usual, *QUANTISED_BITS], config, device, free)


def choose_transformers_precision(
    name: str, asked: str, config: ModelConfig, parameters: int, stored: torch.dtype, device: torch.device, free: int
) -> str:
    """The precision for a transformers model. It computes in its weights' dtype, so `exact` holds float32."""
    if asked in QUANTISED_BITS:
        raise PlaygroundError(
            f"{name} runs through transformers, which has no precision {asked} here; choose exact or bf16."
        )
    needs = {precision: parameters * compute_dtype(precision).itemsize for precision in ("exact", *_HALF_TYPES)}
    if asked == "auto":
        asked = "exact" if needs["exact"] <= free else _own_half(config, stored, device)
    half = "fp16" if _why_unsuitable("bf16", config, device) else "bf16"
    return _fitting(name, asked, needs, [half], config, device, free)


def _own_half(config: ModelConfig, stored: torch.dtype, device: torch.device) -> str:
    """The 16-bit type that the weights are stored in, if a GPU can run the model in it; or else `exact`."""
    own = next((half for half, dtype in _HALF_TYPES.items() if dtype == stored), "exact")
    return "exact" if device.type == "cpu" or _why_unsuitable(own, config, device) else own


def _fitting(
    name: str,
    precision: str,
    needs: Mapping[str, int],
    others: Sequence[str],
    config: ModelConfig,
    device: torch.device,
    free: int,
) -> str:
    """Return the precision if it fits and suits the device; else refuse, naming those `others` that would."""
    if reason := _why_unsuitable(precision, config, device):
        halves = [half for half in _HALF_TYPES if not _why_unsuitable(half, config, device)]
        raise PlaygroundError(f"{reason}; choose precision {' or '.join([*halves, 'exact'])}.")
    if needs[precision] <= free:
        return precision
    fitting = [other for other in others if needs[other] <= free and not _why_unsuitable(other, config, device)]
    sizes = " or ".join(f"{other} ({gigabytes(needs[other])})" for other in fitting)
    remedy = f"precision {sizes}" if fitting else "a smaller model"
    raise TooLargeError(
        f"{name} needs {gigabytes(needs[precision])} of memory at precision {precision}, "
        f"and {gigabytes(free)} is free on {device.type}; free some memory, or choose {remedy}.",
        fitting,
    )


def cache_slots(config: ModelConfig, slot: int, free: int) -> int:
    """The KV cache's size in tokens, given `slot` bytes per token and `free` bytes left beside the weights."""
    for_guidance = 2 * min(config.context, _SHORTEST_CONTEXT)  # it keeps two sequences
    wanted = max(config.context * 5 // 4, for_guidance, min(32 * config.context, _CACHE_BYTES // slot))
    return max(min(config.context, _SHORTEST_CONTEXT), min(wanted, free // 2 // slot))
