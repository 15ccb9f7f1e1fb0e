"""Weights exist once, and a loaded model does not depend on its file."""

import gc
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

import playground
from playground.checkpoints import weights
from playground.model.backends import cpu as kernels
from tests.support.models import random_reference

IDS = list(b"Once upon a time")


@pytest.fixture
def assets(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets"


def load_as_if_large(folder, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr(weights, "_LARGE_TABLE", 1)
        return playground.load(folder, device="cpu", **options)


def files_mapped_from(folder):
    return [line for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("architecture", "precision"), [("gpt_neox", "exact"), ("gpt2", "exact"), ("gpt2", "int8")])
def test_large_tables_give_the_same_bits_after_their_file_is_ruined(
    tmp_path, assets, monkeypatch, architecture, precision, dtype
):
    random_reference(architecture).to(dtype).save_pretrained(folder := tmp_path / "model")
    expected = playground.load(folder, device="cpu", precision=precision).next_logits(IDS)
    model = load_as_if_large(folder, monkeypatch, precision=precision)
    (folder / "model.safetensors").write_bytes(b"overwritten in place, and shorter")
    assert model.next_logits(IDS).equal(expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_mapped_table_has_no_name_and_goes_with_its_model(byte_folder, assets, monkeypatch):
    model = load_as_if_large(byte_folder, monkeypatch)
    (mapping,) = files_mapped_from(assets)
    assert int(mapping.partition("-")[0], 16) == model.runner.executor.network.embedding.data_ptr()
    assert not any(path.is_file() for path in assets.rglob("*"))
    del model
    gc.collect()
    assert not files_mapped_from(assets)


def test_a_table_stays_in_memory_where_nothing_can_be_written(byte_folder, byte_model, assets, monkeypatch):
    assets.write_text("a file in the folder's place")
    assert load_as_if_large(byte_folder, monkeypatch).next_logits(IDS).equal(byte_model.next_logits(IDS))


@pytest.mark.parametrize(("precision", "without_kernels"), [("exact", None), ("exact", "a test"), ("bf16", None)])
def test_a_tied_head_is_held_once(tmp_path, assets, monkeypatch, precision, without_kernels):
    if without_kernels:
        monkeypatch.setattr(kernels, "why_unavailable", lambda: without_kernels)
    (reference := random_reference("gpt2")).save_pretrained(tmp_path)
    network = load_as_if_large(tmp_path, monkeypatch, precision=precision).runner.executor.network
    held = {tensor.data_ptr(): tensor.numel() for tensor in network.parameters()}
    assert sum(held.values()) == reference.num_parameters()
