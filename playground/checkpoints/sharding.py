"""Tensor-parallel loading: check that a model and the devices allow it, and start the rank processes."""

import sys
from dataclasses import asdict, replace
from pathlib import Path

import torch
from huggingface_hub import constants

from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.spec import ModelSpec
from playground.errors import PlaygroundError, brief
from playground.model.backends.gpu import graphs
from playground.model.environment import is_zero_gpu
from playground.model.parallel.ranks import Ranks

_RANK_PROGRAM = "playground.checkpoints.rank"


def first_device(spec: ModelSpec, device: torch.device) -> torch.device:
    """The first of `spec.devices` consecutive devices. An impossible request is refused before any download."""
    count = spec.devices
    if type(count) is not int or count < 1:
        raise PlaygroundError(f"devices must be a whole number from 1 up, not {brief(count)}.")
    if count == 1:
        return device
    obstacles = {
        "on Windows": sys.platform == "win32",
        "on ZeroGPU": is_zero_gpu(),
        "with a PyTorch that lacks torch.distributed": not torch.distributed.is_available(),
        "on mps": device.type == "mps" and spec.device not in (None, "auto"),
        f"with {graphs.SWITCH}=on": graphs.are_wanted(),
    }
    if where := next((where for where, holds in obstacles.items() if holds), None):
        raise PlaygroundError(f"A model cannot be spread over several devices {where}; leave devices out.")
    if device.type != "cuda":
        return torch.device("cpu")
    if (first := device.index or 0) + count > (present := torch.cuda.device_count()):
        raise PlaygroundError(
            f"devices={count} needs the GPUs cuda:{first} to cuda:{first + count - 1}, and this computer has "
            f"{present}; ask for fewer, or for the device cpu."
        )
    return device


def check_can_be_cut(name: str, checkpoint: Checkpoint) -> None:
    if checkpoint.family.transformers_config:
        raise PlaygroundError(f"{name} runs through transformers, which takes one device; leave devices out.")
    if checkpoint.quantised_bytes:
        raise PlaygroundError(
            f"{name} is a quantised GGUF, whose blocks cannot be cut for several devices; leave devices out, "
            "or load an F16 file with precision int8 or int4."
        )


def fingerprint(checkpoint: Checkpoint) -> str:
    return repr((checkpoint.path.absolute(), checkpoint.config, checkpoint.adapters))


def start_ranks(
    name: str, spec: ModelSpec, checkpoint: Checkpoint, precision: str, device: torch.device, slots: int
) -> tuple[Ranks, str]:
    """Start the tensor-parallel processes, which each load their slice. Returns them and their backend's note."""
    settled = replace(spec, precision=precision, device=str(device), chat_template=None, draft=None)
    options = {
        key: str(value.absolute()) if isinstance(value, Path) else value for key, value in asdict(settled).items()
    }
    # All files are here by now, and the ranks must not find newer ones.
    ranks = Ranks(name, _RANK_PROGRAM, spec.devices, {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": constants.HF_HUB_CACHE})
    return ranks, ranks.ask((options, fingerprint(checkpoint), slots), may_take_long=True)[0]
