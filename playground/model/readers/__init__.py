"""Recognise what a path holds. One small file per format."""

from pathlib import Path

from playground.errors import PlaygroundError
from playground.model.checkpoint import Checkpoint
from playground.model.readers.hugging_face import entry_file, read_hugging_face


def read_checkpoint(path: Path) -> Checkpoint:
    if path.is_dir():
        entry = entry_file([file.name for file in path.iterdir()])
        if entry is None:
            raise PlaygroundError(f"{path} has no model.safetensors or pytorch_model.bin; name a folder that has.")
        path = path / entry
    return read_hugging_face(path)
