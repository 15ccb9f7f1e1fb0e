"""The machine's devices, free memory and cores, within a container's limits."""

import ctypes
import math
import os
import re
import sys
import warnings
from pathlib import Path

import psutil
import torch

from playground.errors import PlaygroundError, PlaygroundWarning, brief
from playground.model.environment import is_zero_gpu

CGROUP = Path("/sys/fs/cgroup")
# Limit, usage and statistics, for versions 2 and 1 of control groups.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)
_OTHER_BUILD = "install a build for that card from pytorch.org"


def gigabytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def choose_device(name: str | torch.device | None) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name is None or name == "auto":
        device = torch.device(next(kind for kind, found in present.items() if found))
        if reason := _why_unusable(device):
            cards = (torch.device("cuda", index) for index in range(1, torch.cuda.device_count()))
            device = next((card for card in cards if not _why_unusable(card)), torch.device("cpu"))
            warnings.warn(f"{reason}, so {device} is used; {_OTHER_BUILD}.", PlaygroundWarning, stacklevel=2)
        return device
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = torch.device("meta")
    if device.type not in present:
        raise PlaygroundError(f"device must be auto, cpu, cuda, cuda:N or mps, not {brief(name)}.")
    if not present[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise PlaygroundError(f"The device {name} is not available on this computer; use auto or cpu.")
    if reason := _why_unusable(device):
        raise PlaygroundError(f"{reason}; use the device cpu, or {_OTHER_BUILD}.")
    return device


def _why_unusable(device: torch.device) -> str | None:
    """Why PyTorch cannot run on this GPU, or None. `is_available()` is true even if the build has no code for it."""
    if device.type != "cuda" or not torch.version.cuda or is_zero_gpu():
        return None
    major, minor = torch.cuda.get_device_capability(device)
    builds = [re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", arch) for arch in torch.cuda.get_arch_list()]
    # Machine code runs on later cards of its generation, and PTX on all later ones.
    if not builds or any(
        build and (int(build[2]), int(build[3])) <= (major, minor) and (build[1] == "compute" or int(build[2]) == major)
        for build in builds
    ):
        return None
    return f"This PyTorch has no code for the GPU {torch.cuda.get_device_name(device)} (sm_{major}{minor})"


def has_bfloat16(device: torch.device) -> bool:
    """Whether a GPU can run a model in bfloat16. Metal can from macOS 14, by emulation before the M3."""
    return torch.backends.mps.is_macos_or_newer(14, 0) if device.type == "mps" else has_fast_bfloat16(device)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device)[0] >= 8  # Ampere and later
    # Other processors emulate it, far more slowly than they do float32.
    return device.type == "cpu" and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    free = psutil.virtual_memory().available
    for limit_file, usage_file, statistics_file in _MEMORY_FILES:
        limit, usage, statistics = _words(limit_file), _words(usage_file), _words(statistics_file)
        if limit and usage and limit[0].isdigit():
            counters = dict(zip(statistics[::2], statistics[1::2], strict=False))
            page_cache = sum(int(counters.get(key, 0)) for key in ("active_file", "inactive_file"))
            free = min(free, int(limit[0]) - int(usage[0]) + page_cache)
    return max(0, free)


def release_freed_memory() -> None:
    """Give freed heap memory back to the system. glibc would keep it, which adds up while a model loads."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def usable_cores() -> int:
    """The physical cores within the container's CPU quota. More threads would only wait for each other."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    quota = _words("cpu.max") or _words("cpu/cpu.cfs_quota_us") + _words("cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0].isdigit():
        cores = min(cores, math.floor(int(quota[0]) / int(quota[1])))
    return max(1, cores)


def _words(name: str) -> list[str]:
    try:
        return (CGROUP / name).read_text().split()
    except OSError:
        return []
