import gc
import shutil
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from playground import PlaygroundError
from playground.checkpoints import loader
from playground.checkpoints.spec import ModelSpec
from playground.language_model import LanguageModel
from playground.model import precision
from playground.model.executor import Executor
from playground.server.pool import LargeDownloadError, ModelPool
from tests.support.browser import eventually


def library_of(*names, private=True, **options):
    return ModelPool([ModelSpec(str(name), device="cpu") for name in names], private=private, **options)


def test_the_least_recently_used_model_makes_room(byte_folder, byte_model, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_WORKING_MEMORY", 0)
    folders = [shutil.copytree(byte_folder, tmp_path / name) for name in "abc"]
    pool = library_of(*folders, max_memory=int(2.5 * byte_model.memory_bytes))
    pool.get("a")
    network = weakref.ref(pool.get("b").runner.executor.network)
    run = pool.get("b").generate("x", max_new_tokens=300, ignore_eos=True)
    pool.get("a")
    pool.get("c")
    assert list(pool.loaded()) == ["a", "c"]
    assert len(run.samples[0].token_ids) == 300, "a run outlives its model's eviction"
    del run
    eventually(lambda: gc.collect() is not None and network() is None)


def test_callers_share_one_load(byte_folder):
    pool = library_of(byte_folder)
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(pool.get, ["tiny-bytes"] * 4))) == 1


def test_a_model_that_has_lost_its_ranks_is_loaded_again(byte_folder, monkeypatch):
    pool = library_of(byte_folder)
    first = pool.get("tiny-bytes")
    monkeypatch.setattr(Executor, "has_stopped", property(lambda executor: executor is first.runner.executor))
    assert first is not pool.get("tiny-bytes") is pool.get("tiny-bytes")


def test_only_a_private_server_loads_what_it_does_not_offer(byte_folder, bpe_folder):
    assert library_of(byte_folder).get(str(bpe_folder)).name == "tiny-bpe"
    with pytest.raises(PlaygroundError, match=r"does not offer .* tiny-bytes"):
        library_of(byte_folder, private=False).get(str(bpe_folder))


def test_a_large_download_waits_for_consent(hub, byte_folder):
    hub.publish("someone/large", byte_folder)
    hub.claimed_sizes["model.safetensors"] = 3 * 10**9
    pool = library_of("someone/large")
    with pytest.raises(LargeDownloadError, match=r"3\.0 GB"):
        pool.get("someone/large")
    assert "model.safetensors" not in hub.downloads
    assert pool.get("someone/large", large_download=True).name == "someone/large"


@pytest.fixture
def room_for_one(byte_folder, byte_model, tmp_path, monkeypatch):
    """A pool of a and b, and how many networks were in memory as each was built. Only references count."""
    monkeypatch.setattr(precision, "_WORKING_MEMORY", 0)
    networks, counts, build = weakref.WeakSet(), [], loader.build_network

    def counted(*arguments):
        counts.append(len(networks) + 1)
        networks.add(network := build(*arguments))
        return network

    monkeypatch.setattr(loader, "build_network", counted)
    folders = [shutil.copytree(byte_folder, tmp_path / name) for name in "ab"]
    pool = library_of(*folders, max_memory=int(1.5 * byte_model.memory_bytes))
    monkeypatch.setattr(gc, "collect", lambda: 0)
    gc.disable()
    yield pool, networks, counts
    gc.enable()


def test_two_models_that_load_at_once_stay_within_the_limit(room_for_one, monkeypatch):
    pool, _, counts = room_for_one
    setup = LanguageModel.__init__
    monkeypatch.setattr(LanguageModel, "__init__", lambda *given: time.sleep(0.3) or setup(*given))
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda name: pool.get(name).name, "ab")) == ["a", "b"]
    assert (len(pool.loaded()), counts) == (1, [1, 1])


def test_unloading_frees_the_weights_although_a_finished_run_is_kept(room_for_one):
    pool, networks, _ = room_for_one
    run = pool.get("a").generate("x", max_new_tokens=3, ban_eos=True)
    run.wait()
    pool.unload("a")
    eventually(lambda: not networks, seconds=5)
    assert len(run.samples[0].token_ids) == 3


def test_a_load_waits_for_the_runs_of_the_model_that_it_replaces(room_for_one):
    pool, _, counts = room_for_one
    run = pool.get("a").generate("x", max_new_tokens=30_000, ban_eos=True)
    loading = pool.start("b")
    eventually(lambda: "Waiting for the runs on a" in loading.status, seconds=5)
    run.cancel()
    assert (loading.result().name, counts) == ("b", [1, 1])


def test_two_models_that_are_needed_together_and_do_not_fit_are_refused(room_for_one, monkeypatch):
    monkeypatch.setattr("playground.server.pool._RELEASE_SECONDS", 0.1, raising=False)
    pool, *_ = room_for_one
    first = pool.get("a")
    with pytest.raises(PlaygroundError, match="b does not fit in --max-memory beside a"):
        pool.get("b")
    del first
    assert pool.get("b").name == "b"
