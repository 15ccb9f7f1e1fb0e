"""A model's training history: the steps whose checkpoints can be loaded, and the logged loss."""

import csv
import math
from pathlib import Path

from playground.checkpoints.aliases import ALIASES, LOG_COLUMNS, LOG_FILE, Repository, locate, snapshot_steps
from playground.checkpoints.spec import ModelSpec
from playground.errors import PlaygroundError
from playground.files import read_text

# Of Pythia's 154 revisions, those that double the step, as each is a download.
_PYTHIA_STEPS = (0, *(2**power for power in range(10)), *(1000 * 2**power for power in range(8)))
PYTHIA_LAST_STEP = 143_000


def kept_steps(spec: ModelSpec) -> list[int]:
    """The training steps at which a local model has snapshots."""
    origin = _origin(spec)
    return snapshot_steps(origin) if isinstance(origin, Path) else []


def published_steps(spec: ModelSpec) -> list[int]:
    """The training steps of a Pythia's intermediate Hub revisions that are offered; empty for other models."""
    origin = _origin(spec)
    is_pythia = any(origin == known for alias, known in ALIASES.items() if alias.startswith("pythia-"))
    return list(_PYTHIA_STEPS) if is_pythia and not spec.adapter else []


def weights_stamp(spec: ModelSpec) -> tuple[int, int] | None:
    """The inode and modification time of a local model's weights, which change when training saves; else None."""
    origin = _origin(spec)
    try:
        status = (origin / "model.safetensors").stat() if isinstance(origin, Path) else None
    except OSError:
        return None
    return status and (status.st_ino, status.st_mtime_ns)


def logged_losses(spec: ModelSpec) -> list[tuple[int, float, float]]:
    """Rows of (step, training bits per byte, validation bits per byte) from `log.csv`; none if it is unreadable."""
    origin = _origin(spec)
    if not isinstance(origin, Path):
        return []
    step, *_, training, validation = LOG_COLUMNS
    try:
        rows = csv.DictReader(read_text(origin / LOG_FILE, "utf-8").splitlines())
        losses = [(int(row[step]), float(row[training]), float(row[validation])) for row in rows]
    except (PlaygroundError, csv.Error, KeyError, TypeError, ValueError):
        return []
    return [row for row in losses if math.isfinite(row[1] + row[2])]


def _origin(spec: ModelSpec) -> Repository | Path | None:
    try:
        return locate(spec.name, spec.revision)
    except PlaygroundError:  # loading it will say why
        return None
