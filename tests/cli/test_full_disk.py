import errno
import os
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from playground.cli import main

TRAIN = "train {text} --width 8 --heads 1 --layers 1 --context 8 --steps 1"
STUDY = "study {text} --model {model} --setting Greedy --max-new-tokens 2"


def last_words(command, tmp_path, model, capsys):
    (tmp_path / "a.txt").write_text("Once upon a time, there was a king.")
    with pytest.raises(SystemExit) as stop:
        main([word.format(text=tmp_path / "a.txt", model=model, out=tmp_path / "out") for word in command.split()])
    assert stop.value.code == 1
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "generate --model {model} --prompt a --max-new-tokens 2",
        "score {text} --model {model}",
        "why --model {model} --prompt Once --json",
        STUDY,
    ],
)
def test_standard_output(command, tmp_path, byte_folder, capsys):
    with Path("/dev/full").open("w") as full, redirect_stdout(full):  # closing it would raise if text were left
        assert os.strerror(errno.ENOSPC) in last_words(command, tmp_path, byte_folder, capsys)


@pytest.mark.parametrize("command", [TRAIN, STUDY, "space --model {model}"])
def test_the_output_folder(command, tmp_path, byte_folder, capsys, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert "No space left" in last_words(command + " --out {out}", tmp_path, byte_folder, capsys)
