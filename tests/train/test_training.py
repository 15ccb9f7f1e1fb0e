import codecs
import csv
import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

import playground
from playground import PlaygroundError
from playground.cli import main
from playground.train import trainer
from playground.train.corpus import hold_out, read_corpus
from playground.train.network import make_muon
from playground.train.recipe import Budget, Recipe
from tests.support.browser import eventually
from tests.support.forking import Forked
from tests.support.models import CORPUS, divergence, logits_token_by_token

SMALL = ["--width", "32", "--layers", "1", "--heads", "2", "--context", "32", "--batch", "4", "--device", "cpu"]
TEXT = "“Café au lait,” said the king’s daughter — naïvely.\nAnd off she went.\n"


@pytest.fixture
def book(tmp_path):
    (tmp_path / "book.txt").write_text("\n".join(CORPUS * 3))
    return tmp_path / "book.txt"


def train(book, out, *more):
    main(["train", str(book), "--out", str(out), *SMALL, *map(str, more)])
    return list(csv.DictReader((out / "log.csv").read_text().splitlines()))


def assert_transformers_agrees(folder, model):
    text = "Once upon a time, é 🤗"
    ids = transformers.AutoTokenizer.from_pretrained(folder).encode(text)
    assert ids == model.tokenizer.encode(text) == list(text.encode())
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert type(reference) is transformers.GPTJForCausalLM
    with torch.no_grad():
        theirs, ours = reference(torch.tensor([ids])).logits[0], logits_token_by_token(model, ids)
    assert divergence(theirs, ours) < 1e-8
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_it_learns_and_writes_a_model_that_transformers_loads(book, tmp_path, capsys, device):
    (tmp_path / "check.txt").write_text(CORPUS[0][:32])
    log = train(book, tmp_path / "out", "--steps", 200, "--validation", tmp_path / "check.txt", "--device", device)
    assert (log[-1]["step"], log[-1]["bytes_seen"]) == ("200", str(200 * 4 * 32))
    bits = float(log[-1]["validation_bits_per_byte"])
    assert bits < 2.5
    assert "bits per byte in validation" in capsys.readouterr().err
    model = playground.load(tmp_path / "out", device="cpu")
    saved_bits = -sum(model.score("\x04" + CORPUS[0][:32]).logprobs[1:]) / 32 / 0.693147
    assert saved_bits == pytest.approx(bits, abs=0.05), "the saved model is the one that was trained"
    assert_transformers_agrees(tmp_path / "out", model)


def test_a_killed_run_resumes_to_the_same_weights(book, tmp_path, capsys, device):
    out, flags = tmp_path / "killed", ["--steps", "60", "--device", device]
    command = ["-m", "playground", "train", book, "--out", out, *SMALL, *flags, "--check-every", "0"]
    process = Forked(command, os.devnull)
    try:
        eventually(lambda: (out / "log.csv").exists() and (out / "log.csv").read_text().count("\n") > 3, seconds=90)
    finally:
        process.kill()
        process.wait()
    log = train(book, out, *flags)
    assert "Resuming at step" in capsys.readouterr().err
    assert 3 < len(log) < 60
    train(book, tmp_path / "unbroken", *flags)
    assert (out / "model.safetensors").read_bytes() == (tmp_path / "unbroken" / "model.safetensors").read_bytes()


def test_every_point_of_the_curve_is_measured_on_the_same_text(book, tmp_path, capsys):
    (tmp_path / "check.txt").write_text(" ".join(CORPUS * 20)[:9000])
    flags = ["--validation", tmp_path / "check.txt", "--check-every", 0, "--steps"]
    # Within the warm-up the rate does not depend on the budget, so step 2 has the same weights in both.
    ending, going_on = train(book, tmp_path / "a", *flags, 2), train(book, tmp_path / "b", *flags, 3)
    assert ending[1]["validation_bits_per_byte"] == going_on[1]["validation_bits_per_byte"]
    assert "On all of the validation text" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        train(book, tmp_path / "a", "--validation", book, "--steps", 4)
    assert "validated on other text" in capsys.readouterr().err


def test_a_time_budget(book, tmp_path):
    assert float(train(book, tmp_path / "out", "--minutes", 0.005)[-1]["seconds"]) >= 0.3


def test_a_version_1_folder_opens_and_resumes(tmp_path, device):
    sample = shutil.copytree(Path(__file__).parents[1] / "data" / "trained-v1", tmp_path / "sample")
    assert playground.load(sample).config.byte_level
    log = train(sample / "book.txt", sample, "--steps", 8, "--width", 8, "--heads", 1, "--device", device)
    assert [row["step"] for row in log] == ["5", "8"]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["--seed", 2], "holds a run with --seed 1"),
        (["--width", 30], "multiple"),
        (["--minutes", "nan"], "--minutes"),
        (["--context", 10**6], "too few"),
    ],
)
def test_refusals_leave_the_folder_alone(book, tmp_path, capsys, more, words):
    train(book, tmp_path / "out", "--steps", 1)
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    with pytest.raises(SystemExit):
        train(book, tmp_path / "out", *more)
    assert words in capsys.readouterr().err.splitlines()[-1]
    assert before == {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}


def test_someone_elses_folder_is_not_overwritten(book, tmp_path, capsys):
    with pytest.raises(SystemExit):
        train(book, tmp_path, "--steps", 1)
    assert "is not empty" in capsys.readouterr().err


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    (tmp_path / "book.TXT").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    (tmp_path / ".DS_Store").write_bytes(b"\0\1")
    said = []
    assert read_corpus([tmp_path], None, said.append).tobytes() == b"\x04" + TEXT.encode()
    assert bool(said) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TEXT.encode() + b"\xff", "line 3"),
        (codecs.BOM_UTF16_LE + b"a", "UTF-16"),
        (b"PK\x03\x04\0\0\0\0", "not plain text"),
        (b" \n", "no text"),
    ],
)
def test_files_that_cannot_be_read_as_they_are(tmp_path, content, words):
    (tmp_path / "book.txt").write_bytes(content)
    with pytest.raises(PlaygroundError, match=words):
        read_corpus([tmp_path / "book.txt"], None, print)


@pytest.mark.parametrize("fast_bfloat16", [True, False])
def test_a_version_1_state_gives_either_muon_its_momentum(tmp_path, monkeypatch, fast_bfloat16):
    monkeypatch.setattr(trainer, "has_fast_bfloat16", lambda _: fast_bfloat16)
    sample = shutil.copytree(Path(__file__).parents[1] / "data" / "trained-v1", tmp_path / "sample")
    stored = safetensors.torch.load((sample / "training.state").read_bytes())
    text, _ = hold_out(read_corpus([sample / "book.txt"], None, print))
    resumed = trainer.Trainer(Recipe(width=8, layers=1, heads=1, context=32, batch=4), text, sample, "cpu")
    muon = resumed._optimizers[0]
    assert (type(muon) is torch.optim.Muon) == fast_bfloat16
    assert muon.state_dict()["state"][0]["momentum_buffer"].equal(stored["0/0/momentum"])
    resumed.step(Budget(steps=9))
    resumed.save()
    assert safetensors.torch.load((sample / "training.state").read_bytes()).keys() == stored.keys()


def test_muon_in_float32_takes_pytorchs_steps():
    generator = torch.Generator().manual_seed(0)
    start, *gradients = torch.randn(4, 24, 8, generator=generator)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    for matrix, fast_bfloat16 in ((ours, False), (theirs, True)):
        optimizer = make_muon([matrix], 0.1, 0.05, fast_bfloat16)
        for matrix.grad in gradients:
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * (ours - start).norm()


def test_a_named_encoding(tmp_path):
    (tmp_path / "book.txt").write_bytes("国王".encode("gbk"))
    assert read_corpus([tmp_path], "gbk", print).tobytes()[1:] == "国王".encode()


def test_the_bundled_model():
    model, folder = playground.load("tales-byte", device="cpu"), Path(__file__).parents[2] / "assets" / "tales-byte"
    assert model.context >= 512
    assert sum(file.stat().st_size for file in folder.iterdir()) < 10**7
    assert -sum(model.score(CORPUS[0]).logprobs[1:]) / len(CORPUS[0]) / 0.693147 < 1.5
    assert_transformers_agrees(folder, model)
