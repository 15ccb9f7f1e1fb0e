import csv
import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest
import safetensors.torch
import torch
import transformers

import playground
from playground import PlaygroundError
from playground.checkpoints.spec import ModelSpec
from playground.cli import main
from playground.server.pool import ModelPool, NotOfferedError
from playground.train import base_model
from playground.train.trainer import Trainer
from tests.support.models import CORPUS, divergence, logits_token_by_token, random_reference, save_bpe

DATA = Path(__file__).parents[1] / "data"
FROM_V1 = ["--from", DATA / "trained-v1"]


@pytest.fixture
def book(tmp_path):
    (tmp_path / "book.txt").write_text("\n".join(CORPUS * 3))
    return tmp_path / "book.txt"


def train(book, out, *more):
    main(list(map(str, ["train", book, "--out", out, "--context", 16, "--device", "cpu", *more])))
    return list(csv.DictReader((out / "log.csv").read_text().splitlines()))


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit):
        train(*arguments)
    return capsys.readouterr().err.splitlines()[-1]


def state_version(folder):
    with safetensors.safe_open(folder / "training.state", "pt") as file:
        return json.loads(file.metadata()["progress"])["version"]


@pytest.mark.parametrize(
    "architecture", ["gpt_neox", "gpt2", "gptj", "gpt_neo", "llama-3", "mistral-window", "qwen2", "qwen3", "gemma3"]
)
def test_it_lowers_the_held_out_loss_and_loads_in_transformers(book, tmp_path, capsys, architecture):
    base, out, check = tmp_path / "base", tmp_path / "out", tmp_path / "check.txt"
    random_reference(architecture, vocab_size=384, eos=0).save_pretrained(base)
    save_bpe(base)
    (base / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')  # not the family's
    original = playground.load(base, device="cpu")
    ids = original.tokenizer.encode(CORPUS[0])[:12]
    check.write_text(original.tokenizer.decode(ids))
    flags = ["--from", base, "--steps", 30, "--keep-every", 30, "--learning-rate", 0.01, "--validation", check]
    before, after = (float(row["validation_bits_per_byte"]) for row in train(book, out, *flags))
    assert after < before
    assert f"{before:.3f} bits per byte before, {after:.3f} after" in capsys.readouterr().err
    assert logits_token_by_token(playground.load(f"{out}@step0", device="cpu"), ids).equal(
        logits_token_by_token(original, ids)
    )

    reference, report = transformers.AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    assert transformers.AutoTokenizer.from_pretrained(out).encode(check.read_text()) == ids
    with torch.no_grad():
        theirs = reference(tokens := torch.tensor([[0, *ids]]), labels=tokens)
    assert float(theirs.loss) * len(ids) / check.stat().st_size / 0.693147 == pytest.approx(after, abs=1e-3)
    assert divergence(theirs.logits[0], logits_token_by_token(playground.load(out, device="cpu"), [0, *ids])) < 1e-7


def test_an_interrupted_run_resumes_to_the_same_weights(book, tmp_path, bpe_folder, monkeypatch, capsys):
    flags, step = ["--from", bpe_folder, "--steps", 6, "--keep-every", 3], Trainer.step

    def interrupted(trainer, budget):
        if trainer.progress.step == 4:
            raise KeyboardInterrupt
        return step(trainer, budget)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(Trainer, "step", interrupted)
        train(book, tmp_path / "broken", *flags)
    assert [row["step"] for row in train(book, tmp_path / "broken", *flags)] == ["0", "3", "6"]
    assert "Resuming at step 3" in capsys.readouterr().err
    train(book, tmp_path / "whole", *flags)
    for name in ("model.safetensors", "snapshots/step6/model.safetensors"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / "model.safetensors").read_bytes()
    assert "holds a run with --from tiny-bpe" in refusal(capsys, book, tmp_path / "whole")


def test_what_is_frozen_can_be_chosen(book, tmp_path, capsys):
    base, out = tmp_path / "base", tmp_path / "out"
    random_reference("qwen3", vocab_size=384, eos=0).save_pretrained(base)
    save_bpe(base)
    train(book, out, "--from", base, "--steps", 2, "--freeze", "keys, mlp,layers:0,head")
    before, after = (safetensors.torch.load_file(folder / "model.safetensors") for folder in (base, out))
    frozen = {name for name in before if re.search(r"\.k_|\.mlp\.|layers\.0|lm_head", name)}
    assert {name for name in before if before[name].equal(after[name])} == frozen
    assert "with --freeze head,keys,mlp,layer:0;" in refusal(capsys, book, out, "--from", base)


TINY = ["--width", 8, "--heads", 1, "--layers", 1]


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
def test_a_learnt_tokenizer_loses_nothing_and_loads_in_transformers(book, tmp_path, capsys, kind):
    out, check = tmp_path / "out", tmp_path / "check.txt"
    check.write_text(CORPUS[0][:20])
    flags = [*TINY, "--tokenizer", f"{kind}:350", "--steps", 3, "--validation", check]
    bits = float(train(book, out, *flags)[-1]["validation_bits_per_byte"])
    model, theirs = playground.load(out, device="cpu"), transformers.AutoTokenizer.from_pretrained(out)
    assert len(model.tokenizer) == model.config.vocab_size == 350
    assert len(model.tokenizer.encode(CORPUS[0])) < 0.7 * len(CORPUS[0])
    for text in (CORPUS[0], "  Two  spaces,\n\n\ta tab, ｗide, 国王 🤗 ", "the end<|endoftext|>the king"):
        assert model.tokenizer.decode(ids := model.tokenizer.encode(text)) == text
        assert theirs.encode(text) == ids
    assert model.score(check.read_text(), prompt="").bits_per_byte == pytest.approx(bits, abs=0.02)
    assert not any(transformers.AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)[1].values())
    assert f"with --tokenizer {kind}:350" in refusal(capsys, book, out, *TINY)


def test_a_version_3_state_resumes_with_its_own_tokenizer(tmp_path, monkeypatch):
    sample = shutil.copytree(DATA / "trained-v3", tmp_path / "sample")
    monkeypatch.delattr("playground.train.vocabulary.Vocabulary.learn")
    log = train(DATA / "trained-v1" / "book.txt", sample, *TINY, "--tokenizer", "bpe:270", "--steps", 3)
    assert [row["step"] for row in log] == ["2", "3"]
    assert len(playground.load(sample).tokenizer) == 270


def test_a_version_2_state_resumes(tmp_path):
    sample = shutil.copytree(DATA / "trained-v2", tmp_path / "sample")
    log = train(DATA / "trained-v1" / "book.txt", sample, *FROM_V1, "--steps", 3)
    assert [row["step"] for row in log] == ["0", "2", "3"]
    assert state_version(sample) == 3
    assert playground.load(sample).config.byte_level


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ([*FROM_V1, "--width", 256], "leave out --width"),
        ([*FROM_V1, "--context", 33], "at most 32 tokens"),
        ([*FROM_V1, "--batch", 0], "--batch must be a positive"),
        ([*FROM_V1, "--batch", 10**9], "lower --batch or --context"),
        (["--from", DATA / "tiny.gguf"], "cannot be fine-tuned"),
        ([*FROM_V1, "--tokenizer", "bpe:300"], "leave out --tokenizer"),
        ([*FROM_V1, "--freeze", "legs"], "not 'legs'"),
        ([*FROM_V1, "--freeze", "layers:0-9"], "layers go from 0"),
        ([*FROM_V1, "--freeze", "embedding,head,attention,mlp,norms"], "nothing to train"),
        (["--freeze", "head"], "name that with --from"),
        (["--tokenizer", "bpe:20"], "with N from 260"),
        (["--tokenizer", "sentencepiece:260"], "characters alone take"),
        (["--keep-every", 0], "--keep-every must be"),
    ],
)
def test_refusals_write_nothing(book, tmp_path, capsys, more, words):
    assert words in refusal(capsys, book, tmp_path / "out", *more)
    assert not (tmp_path / "out").exists()


def test_too_large_a_model_is_refused_by_its_config_alone(book, tmp_path, hub, capsys, monkeypatch):
    config = {"model_type": "gptj", "vocab_size": 50400, "n_embd": 4096, "n_head": 16, "n_layer": 28}
    hub.repositories["someone/large", "main"] = {"config.json": json.dumps(config).encode(), "model.safetensors": b""}
    monkeypatch.setattr(base_model, "free_memory", lambda _: 16 * 10**9)
    assert "16.0 GB is free; choose a smaller model" in refusal(
        capsys, book, tmp_path / "out", "--from", "someone/large"
    )
    assert not list((tmp_path / "hub-cache").rglob("*.safetensors"))


def test_snapshots_load_by_step_and_the_curve_is_drawn(book, tmp_path, monkeypatch):
    display = Mock()
    notebook = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=True), display=display)
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    out = tmp_path / "mine"
    train(book, out, "--width", 8, "--heads", 1, "--layers", 1, "--steps", 5, "--keep-every", 2)
    assert state_version(out) == 3
    assert sorted(folder.name for folder in (out / "snapshots").iterdir()) == ["step0", "step2", "step4"]
    assert playground.load(f"{out}@step2").name == playground.load(out, revision="step2").name == "mine@step2"
    assert playground.load(f"{out}@step0").score("Once").bits_per_byte == pytest.approx(8)
    with pytest.raises(PlaygroundError, match=r"no snapshot step3.*step0, step2, step4"):
        playground.load(f"{out}@step3")

    picture = (out / "loss.svg").read_text()
    lines = ElementTree.fromstring(picture).findall("{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [4, 4]
    display.display.assert_called_once()
    assert display.display.return_value.update.call_args.args[0]["image/svg+xml"] == picture


def test_visitors_get_the_snapshots_of_offered_local_models_only(snapshot_model):
    pool = ModelPool([ModelSpec(str(snapshot_model), device="cpu"), ModelSpec("pythia-70m")], private=False)
    assert pool.get("learner@step20").name == "learner@step20"
    assert (pool.snapshot_steps("learner"), pool.snapshot_steps("pythia-70m")) == ([0, 20, 40], [])
    for name in ("learner@step21", "learner@step020", "learner@..", f"{snapshot_model}@step20", "pythia-70m@step1000"):
        with pytest.raises(NotOfferedError):
            pool.get(name)
    del pool.offered["pythia-70m"]
    pool.preload_all()
    assert set(pool.loaded()) == {"learner", "learner@step0", "learner@step20", "learner@step40"}
