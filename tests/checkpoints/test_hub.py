import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import file_download
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

import playground
from playground import PlaygroundError
from playground.checkpoints.spec import LoadHost
from tests.support.models import edit_config, random_reference

CLUTTER = {"pytorch_model.bin": b"older copy", "flax_model.msgpack": b"other framework", "modeling.py": b"code"}


def test_only_the_needed_files_are_fetched_with_a_progress_bar(hub, bpe_folder, bpe_model, capsys):
    hub.publish("someone/tiny", bpe_folder, **CLUTTER)
    model = playground.load("someone/tiny", device="cpu")
    assert sorted(hub.downloads) == ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
    assert "Downloading someone/tiny: 100%" in capsys.readouterr().err
    assert model.next_logits("a").equal(bpe_model.next_logits("a"))


def test_a_fetched_model_loads_without_the_network(hub, byte_folder, bpe_folder):
    for name, folder in (("someone/bytes", byte_folder), ("someone/bpe", bpe_folder)):
        hub.publish(name, folder)
        playground.load(name)
    hub.stop()
    assert [len(playground.load(name).tokenizer) for name in ("someone/bytes", "someone/bpe")] == [256, 330]


def test_a_revision_in_shards(hub, byte_folder, tmp_path):
    random_reference("gptj", seed=1).save_pretrained(tmp_path / "early", max_shard_size="100KB")
    hub.publish("EleutherAI/pythia-14m", byte_folder)
    hub.publish("EleutherAI/pythia-14m", tmp_path / "early", "step8")
    early = playground.load(tmp_path / "early").next_logits("a")
    assert playground.load("pythia-14m@step8").next_logits("a").equal(early)
    assert playground.load("pythia-14m", revision="step8").next_logits("a").equal(early)
    assert not playground.load("pythia-14m").next_logits("a").equal(early)


def test_a_tokenizer_from_another_repository(hub, bpe_folder, tmp_path):
    random_reference(vocab_size=384).save_pretrained(tmp_path / "bare")
    hub.publish("someone/tiny", bpe_folder)
    assert len(playground.load(tmp_path / "bare", tokenizer="someone/tiny").tokenizer) == 330
    assert hub.downloads == ["tokenizer.json"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("someone/else", "not found on the Hub"),
        ("someone/tiny@v9", "no revision v9"),
        ("someone/gated", "gated; accept its terms"),
    ],
)
def test_refusals_by_the_hub(hub, byte_folder, name, words):
    hub.publish("someone/tiny", byte_folder)
    hub.publish("someone/gated", byte_folder)
    hub.gated.add("someone/gated")
    with pytest.raises(PlaygroundError, match=words):
        playground.load(name)


def test_an_unreachable_hub(hub):
    hub.stop()
    with pytest.raises(PlaygroundError, match=r"unreachable.*check the network"):
        playground.load("someone/tiny")


def test_a_model_too_big_for_memory_is_refused_before_the_download(hub, byte_folder, tmp_path):
    folder = shutil.copytree(byte_folder, tmp_path / "huge")
    edit_config(folder, n_layer=2000, n_embd=16384)
    hub.publish("someone/huge", folder)
    with pytest.raises(PlaygroundError, match=r"needs \d+\.\d GB of memory"):
        playground.load("someone/huge")
    assert hub.downloads == ["config.json"]


@pytest.fixture
def later_folder(bpe_folder, tmp_path):
    """Another commit of the same repository, with another shape and in shards."""
    random_reference(vocab_size=384, num_hidden_layers=3).save_pretrained(tmp_path / "later", max_shard_size="200KB")
    shutil.copy(bpe_folder / "tokenizer.json", tmp_path / "later")
    return tmp_path / "later"


@pytest.mark.parametrize(
    "cached", [["config.json"], ["config.json", "model.safetensors"], ["config.json", "tokenizer.json"]]
)
def test_a_partly_cached_model_loads_the_new_commit_whole(hub, bpe_folder, later_folder, cached):
    hub.publish("someone/tiny", bpe_folder)
    for name in cached:
        huggingface_hub.hf_hub_download("someone/tiny", name)
    hub.publish("someone/tiny", later_folder)
    assert playground.load("someone/tiny").next_logits("a").equal(playground.load(later_folder).next_logits("a"))


def test_a_commit_that_lands_during_the_download(hub, bpe_folder, later_folder):
    hub.publish("someone/tiny", bpe_folder)
    hub.on_download = lambda name: name == "config.json" and hub.publish("someone/tiny", later_folder)
    assert playground.load("someone/tiny").config.layers == 3


def test_a_whole_cached_model_is_not_updated(hub, bpe_folder, later_folder):
    hub.publish("someone/tiny", bpe_folder)
    playground.load("someone/tiny")
    hub.publish("someone/tiny", later_folder)
    assert playground.load("someone/tiny").config.layers == 2


def test_progress_through_xet_counts_each_byte_once(hub, bpe_folder, monkeypatch):
    http_get, shares = file_download.http_get, []

    def as_through_xet(url, file, *, expected_size, tqdm_class, **options):
        """The Hub client's own reporter, with a download's reports. The last one may never come."""
        http_get(url, file, expected_size=expected_size, **options)
        with XetDownloadProgressReporter(reconstruction_desc="", log_level=0, tqdm_class=tqdm_class) as reporter:
            for done in (expected_size // 4, expected_size // 2, 3 * expected_size // 4):
                counts = {"total_bytes_completed": done, "total_transfer_bytes_completed": done}
                rates = {"total_bytes_completion_rate": 1, "total_transfer_bytes_completion_rate": 1}
                reporter.update_progress(SimpleNamespace(total_bytes=expected_size, **counts, **rates))

    monkeypatch.setattr(file_download, "http_get", as_through_xet)
    monkeypatch.setattr(LoadHost, "downloading", lambda _, name, done, total: shares.append(round(done / total, 2)))
    hub.publish("someone/tiny", bpe_folder)
    playground.load("someone/tiny")
    assert shares == [0, 0.25, 0.5, 0.75, 1]


def damage_cached_weights():
    file = Path(huggingface_hub.try_to_load_from_cache("someone/tiny", "model.safetensors"))
    before = file.stat()
    file.write_bytes(file.read_bytes()[:-5000] + bytes(5000))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("symlinks", [True, False])
def test_damaged_weights_are_fetched_again_or_refused(hub, bpe_folder, bpe_model, monkeypatch, caplog, symlinks):
    monkeypatch.setattr(file_download, "are_symlinks_supported", lambda *_, **__: symlinks)
    hub.publish("someone/tiny", bpe_folder)
    playground.load("someone/tiny")
    damage_cached_weights()
    assert playground.load("someone/tiny", device="cpu").next_logits("a").equal(bpe_model.next_logits("a"))
    assert "is damaged" in caplog.text
    damage_cached_weights()
    hub.stop()
    with pytest.raises(PlaygroundError, match=r"model.safetensors of someone/tiny is damaged.*unreachable"):
        playground.load("someone/tiny")


def test_weights_that_arrive_damaged_are_refused(hub, bpe_folder):
    hub.publish("someone/tiny", bpe_folder)
    hub.served_instead["model.safetensors"] = (bpe_folder / "model.safetensors").read_bytes()[:-4] + bytes(4)
    with pytest.raises(PlaygroundError, match="damaged"):
        playground.load("someone/tiny")
    hub.served_instead.clear()
    assert playground.load("someone/tiny").name == "someone/tiny"


def test_unchanged_weights_are_hashed_once(hub, bpe_folder, monkeypatch):
    hub.publish("someone/tiny", bpe_folder)
    playground.load("someone/tiny")
    monkeypatch.setattr("playground.checkpoints.hub._digests", lambda *_, **__: pytest.fail("hashed again"))
    assert playground.load("someone/tiny").name == "someone/tiny"


def test_a_model_that_was_cached_without_its_small_files_gets_them_once(hub, bpe_folder):
    ends = {"generation_config.json": b'{"eos_token_id": [0, 9]}', "chat_template.jinja": b"{{ messages }}"}
    hub.publish("someone/tiny", bpe_folder, **ends)
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        commit = Path(huggingface_hub.hf_hub_download("someone/tiny", name)).parent.name
    assert playground.load("someone/tiny").tokenizer.eos_ids == {0}, "it loads even if they cannot be had"
    hub.repositories["someone/tiny", commit] = hub.repositories["someone/tiny", "main"]
    hub.commits["someone/tiny", commit] = commit
    tokenizer = playground.load("someone/tiny").tokenizer
    assert (tokenizer.eos_ids, tokenizer.chat_template.source) == ({0, 9}, "{{ messages }}")
    asked = hub.requests
    playground.load("someone/tiny")
    assert hub.requests == asked
