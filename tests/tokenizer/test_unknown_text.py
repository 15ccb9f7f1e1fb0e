"""A tokenizer without an unknown token refuses what it would drop."""

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, models, pre_tokenizers, processors

from playground import PlaygroundError
from playground.tokenizer import read_tokenizer
from playground.tokenizer.gguf_vocabulary import gguf_tokenizer

LETTERS = ["<|end|>", *"Oneday ▁Ġ", "ne"]
IDS = {text: token for token, text in enumerate(LETTERS)}
MERGES = [("n", "e")]
KINDS = {
    "bpe": (lambda: models.BPE(IDS, MERGES), None),
    "byte-level": (lambda: models.BPE(IDS, MERGES), pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "no bytes to fall back on": (lambda: models.BPE(IDS, MERGES, byte_fallback=True), pre_tokenizers.Metaspace()),
    "an unknown token that is missing": (lambda: models.BPE(IDS, MERGES, unk_token="<unk>"), None),
    "unigram": (lambda: models.Unigram([(text, -1.0) for text in LETTERS], None), pre_tokenizers.Metaspace()),
    "a pattern": (lambda: models.BPE(IDS, MERGES), pre_tokenizers.Split(Regex("ne|[Oeday ]"), "removed", invert=True)),
}


def saved(folder, model, pre_tokenizer, post_processor=None):
    inner = tokenizers.Tokenizer(model)
    inner.pre_tokenizer, inner.post_processor = pre_tokenizer, post_processor
    inner.add_special_tokens(["<|end|>"])
    inner.save(str(folder / "tokenizer.json"))
    return read_tokenizer(folder / "tokenizer.json"), inner


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_unknown_letter_is_named_and_other_texts_keep_their_ids(tmp_path, kind):
    ours, theirs = saved(tmp_path, KINDS[kind][0](), KINDS[kind][1])
    for text, named in (("One ZQX day", "'Z' .U.005A"), ("<|end|>One d🤗y", "'🤗' .U.1F917")):
        for encode in (ours.encode, ours.encode_inside):
            with pytest.raises(PlaygroundError, match=f"has no character {named}"):
                encode(text)
    assert ours.last_token_of("\n") == []

    @given(st.lists(st.sampled_from(["One", " ", "day", "<|end|>"])).map("".join))
    def agree(text):
        assert ours.encode(text) == theirs.encode(text).ids

    agree()


def test_whole_words(tmp_path):
    ours, _ = saved(tmp_path, models.WordLevel({"<|end|>": 0, "One": 1, "day": 2}), pre_tokenizers.Whitespace())
    assert ours.encode("One day") == [1, 2]
    with pytest.raises(PlaygroundError, match="has no word 'ZQX'"):
        ours.encode("One ZQX day")


def test_a_vocabulary_with_merges_and_a_gguf(tmp_path):
    models.BPE(IDS, MERGES).save(str(tmp_path))
    inside = {"tokens": LETTERS, "merges": ["n e"], "scores": [0.0] * len(LETTERS), "token_type": [3] + [1] * 10}
    for ours in (
        read_tokenizer(tmp_path / "vocab.json"),
        gguf_tokenizer(inside | {"model": "gpt2"}, tmp_path),
        gguf_tokenizer(inside | {"model": "llama"}, tmp_path),
    ):
        assert ours.decode(ours.encode("One day")) == "One day"
        with pytest.raises(PlaygroundError, match="has no character 'Z'"):
            ours.encode("One ZQX day")


def test_an_unknown_token_stands_for_what_is_unknown(tmp_path):
    ours, _ = saved(tmp_path, models.BPE(IDS | {"<unk>": 11}, MERGES, unk_token="<unk>"), None)
    assert ours.decode(ours.encode("One Z")) == "One <unk>"


def test_an_alphabet_without_a_keeps_its_start_token(tmp_path):
    start = processors.TemplateProcessing("<|end|> $A", special_tokens=[("<|end|>", 0)])
    ours, theirs = saved(tmp_path, models.BPE({"<|end|>": 0, "G": 1, "T": 2}, []), None, start)
    assert ours.encode("GT") == theirs.encode("GT").ids == [0, 1, 2]
