"""The snapshots that `train --keep-every` leaves inside a model's folder."""

import re
from pathlib import Path

SNAPSHOTS = "snapshots"
LOG_FILE = "log.csv"
LOG_COLUMNS = ("step", "seconds", "bytes_seen", "train_bits_per_byte", "validation_bits_per_byte")


def snapshot_folder(model: Path, step: int) -> Path:
    return model / SNAPSHOTS / f"step{step}"


def snapshot_steps(model: Path) -> list[int]:
    """The steps of a model's complete snapshots, in order. One is complete once it has its config."""
    names = (config.parent.name for config in (model / SNAPSHOTS).glob("*/config.json"))
    return sorted(step for name in names if (step := step_of(name)) is not None)


def step_of(revision: str) -> int | None:
    match = re.fullmatch(r"step(0|[1-9][0-9]{0,11})", revision)
    return int(match[1]) if match else None
