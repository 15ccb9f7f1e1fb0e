import random
import shutil
import struct
from pathlib import Path

import gguf
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.checkpoints.readers.gguf_file import QUANTS, open_gguf, read_header
from playground.cli import main
from playground.model.backends import cpu as kernels
from playground.tokenizer.gguf_vocabulary import gguf_end_ids, gguf_tokenizer
from tests.support.gguf_files import save_gguf
from tests.support.models import divergence, logits_token_by_token, random_reference

IDS = list(b"The king said: go to the well")
WIDE = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "head_dim": 32,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
}


@torch.no_grad()
def check(path, reference, **options):
    model, expected = playground.load(path, **{"device": "cpu"} | options), reference(torch.tensor([IDS])).logits[0]
    assert divergence(expected[-1], model.next_logits(IDS)) <= 1e-7
    assert divergence(reference(torch.tensor([IDS[1:9]])).logits[0], logits_token_by_token(model, IDS[1:9])) <= 1e-7
    return model


@pytest.mark.parametrize(
    ("architecture", "stored", "changes", "more"),
    [
        ("gpt_neox", "F16", {}, {}),
        ("llama-3", "BF16", {}, {}),
        ("qwen2", "F32", {}, {}),
        ("qwen3", "F16", {"use_sliding_window": False}, {}),
        (
            "gemma3",
            "F32",
            {"query_pre_attn_scalar": 24},
            {
                "attention.sliding_window": 7,
                "attention.sliding_window_pattern": 2,
                "rope.freq_base_swa": 100.0,
                "rope.scaling.type": "linear",
                "rope.scaling.factor": 8.0,
            },
        ),
    ],
)
def test_each_architecture(tmp_path, architecture, stored, changes, more):
    reference = random_reference(architecture, **changes)
    check(save_gguf(tmp_path / "model.gguf", reference, type_of=lambda _: stored, **more), reference)


@pytest.mark.parametrize("tied", [False, True])
def test_quantised_weights_are_exact_and_stay_small(tmp_path, monkeypatch, device, tied):
    """Queries, keys and values differ in type, as in llama.cpp's mixtures, and the keys fill half a panel."""
    reference, types = random_reference("llama", tie_word_embeddings=tied, **WIDE), iter([*QUANTS, "F16", *QUANTS])
    path = save_gguf(tmp_path / "model.gguf", reference, type_of=lambda _: next(types))
    assert next(types) != "F16", "every type is in the file"
    model = check(path, reference, device=device)
    held = sum(parameter.nbytes for parameter in model.runner.executor.network.parameters())
    assert model.weight_bytes == pytest.approx(held, rel=0.05)
    assert held < 1.2 * path.stat().st_size
    monkeypatch.setattr(kernels, "why_unavailable", lambda: "a test says so")
    check(path, reference)
    rounded = playground.load(path, precision="int8").next_logits(IDS)
    assert 0 < divergence(model.next_logits(IDS), rounded) < 0.05


@pytest.mark.parametrize("kind", ["chat", "sentencepiece"])
def test_the_tokenizer_and_the_template_inside(request, tmp_path, kind):
    folder, own = request.getfixturevalue(f"{kind}_folder"), request.getfixturevalue(f"{kind}_model").tokenizer
    save_gguf(tmp_path / "model.gguf", random_reference("llama", vocab_size=384), folder)
    tokenizer = playground.load(tmp_path, device="cpu").tokenizer
    for part in ("pieces", "prefix_ids", "special_ids", "chat_template"):
        assert getattr(tokenizer, part) == getattr(own, part)
    assert tokenizer.eos_ids == {"chat": {0, 2}, "sentencepiece": {2}}[kind]

    @given(st.lists(st.sampled_from(["the", " king", " ", "<|im_end|>"]) | st.text(max_size=3)).map("".join))
    def agree(text):
        assert tokenizer.encode(text + "</s>") == own.encode(text + "</s>")

    agree()


def small_vocabulary(*more, **metadata):
    """Of SentencePiece's kind. `more` are pairs of a text and its type."""
    pairs = [("<unk>", 2), ("<s>", 3), ("</s>", 3), *((letter, 1) for letter in "▁[]INST"), ("▁[", 1), *more]
    tokens, types = map(list, zip(*pairs, strict=True))
    values = {"model": "llama", "tokens": tokens, "token_type": types, "scores": [0.0] * len(tokens)}
    values |= {"bos_token_id": 1, "eos_token_id": 2}
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()} | metadata


@pytest.mark.parametrize(
    ("text", "metadata", "pieces"),
    [
        ("<s>[INST]", {}, "<s>,▁[,I,N,S,T,]"),
        ("I</s> [", {}, "<s>,▁,I,</s>,▁,▁["),
        ("<tool>[</s><s>", {}, "<s>,<tool>,▁[,</s>,<s>"),
        ("<s>[", {"tokenizer.ggml.add_space_prefix": False}, "<s>,["),
        ("<tool>\n [", {"general.name": "Phi-3-mini"}, "<s>,<tool>,▁["),
    ],
)
def test_sentencepiece_puts_a_space_after_each_special_token_as_llama_cpp_does(text, metadata, pieces):
    values = small_vocabulary(("<tool>", 4), **metadata)
    ids = gguf_tokenizer(values, Path("model.gguf")).encode(text)
    assert [values["tokenizer.ggml.tokens"][token] for token in ids] == pieces.split(",")


@pytest.mark.parametrize(("end", "kind"), [("<|eot_id|>", 3), ("<|im_end|>", 4), ("<end_of_turn>", 1)])
def test_the_end_of_a_turn_ends_a_completion(tmp_path, end, kind):
    values = small_vocabulary((end, kind))

    def add_vocabulary(writer):
        for key, value in values.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    path = save_gguf(tmp_path / "model.gguf", random_reference("llama"), edit=add_vocabulary)
    model, token = playground.load(path, device="cpu"), values["tokenizer.ggml.tokens"].index(end)
    assert model.tokenizer.encode(end) == [1, token]
    for each in (model, playground.load(path, device="cpu", tokenizer="bytes")):
        (sample,) = each.generate("IN", logit_bias={token: 100}, max_new_tokens=3).samples
        assert (sample.token_ids, sample.text, sample.finish_reason) == ([token], "", "stop")


def test_an_html_tag_ends_nothing():
    values = small_vocabulary(("<eos>", 3), **{"tokenizer.ggml.eos_token_id": 11})
    assert gguf_end_ids(values) == (2, 11)
    assert gguf_end_ids(values | {"general.architecture": "gemma3"}) == (11,)
    assert gguf_end_ids(values | {"tokenizer.ggml.token_type": [1] * 12}) == (11,)


def header(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


NAME = struct.pack("<Q", 1) + b"a"


@pytest.mark.parametrize("claim", [2**60, 2**27])
@pytest.mark.parametrize(
    ("start", "words"),
    [
        (lambda claim: header(claim, 0), "tensors"),
        (lambda claim: header(0, claim), "keys"),
        (lambda claim: header(0, 1, struct.pack("<Q", claim)), "bytes"),
        (lambda claim: header(0, 1, NAME + struct.pack("<IQ", 8, claim)), "bytes"),
        (lambda claim: header(0, 1, NAME + struct.pack("<IIQ", 9, 8, claim)), "entries"),
        (lambda claim: header(0, 1, NAME + struct.pack("<IIQ", 9, 0, claim)), "entries"),
        (lambda claim: header(1, 0, NAME + struct.pack("<I", min(claim, 2**32 - 1))), "dimensions"),
    ],
)
def test_a_huge_count_is_refused_before_anything_is_read_for_it(tmp_path, start, words, claim):
    """Zeros read as empty entries, so only the end of the file would stop a reader that trusts the count."""
    with (path := tmp_path / "model.gguf").open("wb") as file:
        file.write(start(claim))
        file.truncate(2**20)
    with pytest.raises(PlaygroundError, match=rf"damaged .*claims [a-z ]*[\d,]+ {words}"):
        playground.load(path)


def test_the_header_reads_as_the_gguf_package_reads_it_and_any_damage_is_refused(tmp_path, chat_folder):
    path = save_gguf(tmp_path / "model.gguf", random_reference("llama", vocab_size=384), chat_folder)
    (values, tensors), theirs = read_header(path), gguf.GGUFReader(path)
    assert values == {key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF.")}
    assert tensors == [(t.name, tuple(t.shape[::-1]), t.tensor_type, t.data_offset) for t in theirs.tensors]
    whole, chance, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(theirs.data_offset)] = chance.choice([0, 1, 9, 255])
        (other := tmp_path / "damaged.gguf").write_bytes(damaged)
        try:
            gguf_end_ids(open_gguf(other)[0])
        except PlaygroundError:
            refused += 1
    assert 50 < refused < 300


def test_from_the_hub_and_into_a_space(hub, tmp_path):
    (tmp_path / "repository").mkdir()
    path = save_gguf(tmp_path / "repository/tiny-F32.gguf", reference := random_reference("llama"))
    hub.publish("someone/tiny-GGUF", path.parent, **{"tiny-Q8_0.gguf": b"another"})
    for name in ("someone/tiny-GGUF", "someone/tiny-GGUF/other.gguf"):
        with pytest.raises(PlaygroundError, match=r"as in someone/tiny-GGUF/tiny-F32\.gguf"):
            playground.load(name)
    check("someone/tiny-GGUF/tiny-F32.gguf", reference)
    assert hub.downloads == ["tiny-F32.gguf"]
    hub.stop()
    check("someone/tiny-GGUF/tiny-F32.gguf", reference)
    main(["space", "--model", str(path), "--out", str(tmp_path / "space")])
    check(tmp_path / "space/models/tiny-F32.gguf", reference)


def test_the_hint_names_a_file_that_we_read(hub, tmp_path):
    refused = ["mmproj-F16", "imatrix", "m-IQ2_XXS", "m.i1-IQ3_M", "m-TQ1_0", "m-Q4_0_4_4", "m-MXFP4", "m-UD-Q2_K_XL"]
    files = {f"{name}.gguf": b"GGUF" for name in refused}
    for number, good in enumerate(["m-Q4_K_M", "m.q8_0", "m-IQ4_XS", "Q6_K/m-Q6_K-00001-of-00002", "model", ""]):
        hub.repositories[f"someone/m{number}", "main"] = files | ({f"{good}.gguf": b"GGUF"} if good else {})
        with pytest.raises(PlaygroundError, match=f"as in someone/m{number}/{good}.gguf" if good else "none of its"):
            playground.load(f"someone/m{number}")


def test_refusals(tmp_path):
    path = save_gguf(tmp_path / "model.gguf", random_reference("llama"))
    whole = path.read_bytes()
    for content, words in (
        (whole[:-2000], "truncated or damaged"),
        (whole[:100], "truncated or damaged"),
        (whole.replace(b"llama", b"mamba"), "architecture 'mamba'"),
        (b"<html>", "does not begin as a GGUF"),
    ):
        path.write_bytes(content)
        with pytest.raises(PlaygroundError, match=words):
            playground.load(path)
    with pytest.raises(PlaygroundError, match="IQ2_XXS, which is not supported"):
        playground.load(save_gguf(path, random_reference("llama", **WIDE), type_of=lambda _: "IQ2_XXS"))
    with pytest.raises(PlaygroundError, match=r"rope\.scaling\.type to 'yarn'"):
        playground.load(save_gguf(path, random_reference("llama"), **{"rope.scaling.type": "yarn"}))
    with pytest.raises(PlaygroundError, match=r"00002-of-00002\.gguf is missing"):
        playground.load(shutil.copy(path, tmp_path / "big-00001-of-00002.gguf"))
