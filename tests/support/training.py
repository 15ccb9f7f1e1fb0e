"""A tiny trained model with snapshots."""

import shlex

import pytest

from playground.cli import main
from tests.support.models import CORPUS

LEARNER = shlex.split("--width 16 --layers 1 --heads 1 --context 64 --batch 4 --keep-every 20 --device cpu")


@pytest.fixture(scope="session")
def snapshot_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "book.txt").write_text("\n".join(CORPUS * 3))
    main(["train", str(folder / "book.txt"), "--out", str(folder / "learner"), *LEARNER, "--steps", "50"])
    return folder / "learner"
