import gc
import shutil
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from playground import PlaygroundError
from playground.checkpoints import loader
from playground.checkpoints.spec import ModelSpec
from playground.engine.language_model import LanguageModel
from playground.model import precision
from playground.serving.library import LargeDownloadError, ModelLibrary
from tests.support.browser import eventually


def library_of(*names, private=True, **options):
    return ModelLibrary([ModelSpec(str(name), device="cpu") for name in names], private=private, **options)


def test_the_least_recently_used_model_makes_room(byte_folder, byte_model, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_WORKING_MEMORY", 0)
    folders = [shutil.copytree(byte_folder, tmp_path / name) for name in "abc"]
    library = library_of(*folders, max_memory=int(2.5 * byte_model.memory_bytes))
    library.get("a")
    network = weakref.ref(library.get("b")._runner.executor.network)
    run = library.get("b").generate("x", max_new_tokens=300, ignore_eos=True)
    library.get("a")
    library.get("c")
    assert list(library.loaded()) == ["a", "c"]
    assert len(run.samples[0].token_ids) == 300, "a run outlives its model's eviction"
    del run
    eventually(lambda: gc.collect() is not None and network() is None)


def test_callers_share_one_load(byte_folder):
    library = library_of(byte_folder)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(library.get, ["tiny-bytes"] * 4))) == 1


def test_a_model_that_has_lost_its_ranks_is_loaded_again(byte_folder, monkeypatch):
    library = library_of(byte_folder)
    first = library.get("tiny-bytes")
    monkeypatch.setattr(type(first), "has_stopped", property(lambda model: model is first))
    assert first is not library.get("tiny-bytes") is library.get("tiny-bytes")


def test_only_a_private_server_loads_what_it_does_not_offer(byte_folder, bpe_folder):
    assert library_of(byte_folder).get(str(bpe_folder)).name == "tiny-bpe"
    with pytest.raises(PlaygroundError, match=r"does not offer .* tiny-bytes"):
        library_of(byte_folder, private=False).get(str(bpe_folder))


def test_a_large_download_waits_for_consent(hub, byte_folder):
    hub.publish("someone/large", byte_folder)
    hub.claimed_sizes["model.safetensors"] = 3 * 10**9
    library = library_of("someone/large")
    with pytest.raises(LargeDownloadError, match=r"3\.0 GB"):
        library.get("someone/large")
    assert "model.safetensors" not in hub.downloads
    assert library.get("someone/large", large_download=True).name == "someone/large"


@pytest.fixture
def room_for_one(byte_folder, byte_model, tmp_path, monkeypatch):
    """A library of a and b, and how many networks were in memory as each was built. Only references count."""
    monkeypatch.setattr(precision, "_WORKING_MEMORY", 0)
    networks, counts, build = weakref.WeakSet(), [], loader.build_network

    def counted(*arguments):
        counts.append(len(networks) + 1)
        networks.add(network := build(*arguments))
        return network

    monkeypatch.setattr(loader, "build_network", counted)
    folders = [shutil.copytree(byte_folder, tmp_path / name) for name in "ab"]
    library = library_of(*folders, max_memory=int(1.5 * byte_model.memory_bytes))
    monkeypatch.setattr(gc, "collect", lambda: 0)
    gc.disable()
    yield library, networks, counts
    gc.enable()


def test_two_models_that_load_at_once_stay_within_the_limit(room_for_one, monkeypatch):
    library, _, counts = room_for_one
    setup = LanguageModel.__init__
    monkeypatch.setattr(LanguageModel, "__init__", lambda *given: time.sleep(0.3) or setup(*given))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda name: library.get(name).name, "ab")) == ["a", "b"]
    assert (len(library.loaded()), counts) == (1, [1, 1])


def test_unloading_frees_the_weights_although_a_finished_run_is_kept(room_for_one):
    library, networks, _ = room_for_one
    run = library.get("a").generate("x", max_new_tokens=3, ban_eos=True)
    run.wait()
    library.unload("a")
    eventually(lambda: not networks, seconds=5)
    assert len(run.samples[0].token_ids) == 3


def test_a_load_waits_for_the_runs_of_the_model_that_it_replaces(room_for_one):
    library, _, counts = room_for_one
    run = library.get("a").generate("x", max_new_tokens=30_000, ban_eos=True)
    loading = library.start("b")
    eventually(lambda: "Waiting for the runs on a" in loading.status, seconds=5)
    run.cancel()
    assert (loading.result().name, counts) == ("b", [1, 1])


def test_two_models_that_are_needed_together_and_do_not_fit_are_refused(room_for_one, monkeypatch):
    monkeypatch.setattr("playground.serving.library._RELEASE_SECONDS", 0.1, raising=False)
    library, *_ = room_for_one
    first = library.get("a")
    with pytest.raises(PlaygroundError, match="b does not fit in --max-memory beside a"):
        library.get("b")
    del first
    assert library.get("b").name == "b"
