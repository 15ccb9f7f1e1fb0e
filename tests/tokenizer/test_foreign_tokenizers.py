import re
from types import SimpleNamespace

import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.tokenizer import read_tokenizer
from playground.tokenizer.foreign import adopt_tokenizer
from tests.support.networks import ALPHABET, SIZE, Letters, running_sum

LETTERS = Letters()
# Every byte, and tokens that begin or end inside a character.
PIECES = [*(bytes([value]) for value in range(256)), b" \xe2\x80", b"\x9f\x98\x80", b"\xa9e", b"\xf0\x9f", b"the"]
LONGEST_FIRST = re.compile(b"|".join(map(re.escape, PIECES[::-1])))


def byte_pairs(errors):
    return SimpleNamespace(
        encode=lambda text: [PIECES.index(piece) for piece in LONGEST_FIRST.findall(text.encode())],
        decode=lambda ids: b"".join(PIECES[token] for token in ids).decode(errors=errors),
    )


BYTE_PAIRS = adopt_tokenizer(byte_pairs("replace"), 270)


@pytest.mark.parametrize("errors", ["strict", "replace"])
def test_parts_of_characters_are_read_from_decode(errors):
    found = adopt_tokenizer(byte_pairs(errors), 270).pieces
    in_no_text = {0xC0, 0xC1, *range(0xF5, 0x100)}
    assert [token for token, piece in enumerate(PIECES) if found[token] != piece and token not in in_no_text] == []
    assert len(found) == len(PIECES)


@given(st.text())
def test_any_text_comes_back(text):
    assert BYTE_PAIRS.decode(BYTE_PAIRS.encode(text)) == text


def test_the_libraries_objects_give_their_own_ids(bpe_folder, sentencepiece_folder):
    bpe = tokenizers.Tokenizer.from_file(str(bpe_folder / "tokenizer.json"))
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(sentencepiece_folder / "tokenizer.model"))
    wrapped = [SimpleNamespace(encode=inner.encode, decode=inner.decode) for inner in (bpe, pieces)]
    text = "The café is open 😀"
    for inner in (bpe, pieces, *wrapped, transformers.PreTrainedTokenizerFast(tokenizer_object=bpe)):
        model, ids = playground.load(running_sum(340), tokenizer=inner, context=32), inner.encode(text)
        assert model.tokenizer.encode(text) == getattr(ids, "ids", ids)
        assert model.tokenizer.decode(getattr(ids, "ids", ids)) == text
        assert model.generate("The", regex=" café 😀", max_new_tokens=20).text == " café 😀"
    known, read = read_tokenizer(bpe_folder / "tokenizer.json"), adopt_tokenizer(wrapped[0], 330)
    assert all(read.pieces[token] == known.pieces[token] for token in known.encode(text))


def test_tensors_words_and_added_tokens():
    tensors = SimpleNamespace(
        encode=lambda text: torch.tensor([LETTERS.encode(text)]), decode=lambda ids: LETTERS.decode(ids.tolist())
    )
    tokenizer = adopt_tokenizer(tensors, SIZE)
    assert (tokenizer.encode("ab"), tokenizer.encode(""), tokenizer.decode([3, 4])) == ([3, 4], [], "ab")
    assert (tokenizer.start_id, tokenizer.eos_ids) == (ALPHABET.index("\n"), set())

    words = {"<s>": 0, "</s>": 1, "cats": 2, "purr": 3}
    inner = SimpleNamespace(
        encode=lambda text: [0, *(words[word] for word in text.split()), 1],
        decode=lambda ids: " ".join(list(words)[token] for token in ids),
    )
    tokenizer = adopt_tokenizer(inner, 4)
    assert (tokenizer.encode("cats purr"), tokenizer.decode([0, 2, 3])) == ([0, 2, 3], "cats purr")
    assert (tokenizer.start_id, tokenizer.eos_ids) == (0, {1})
    with pytest.raises(PlaygroundError, match="no word 'bark'"):
        tokenizer.encode("cats bark")


def test_tiktokens_special_tokens_are_found_only_where_they_may_be():
    def encode(text, allowed_special=()):
        assert allowed_special == "all"
        return [256] if text == "<|end|>" else list(text.encode())

    pieces = [*PIECES[:256], b"<|end|>"]
    inner = SimpleNamespace(
        **{"encode": encode, "encode_ordinary": lambda text: list(text.encode()), "special_tokens_set": {"<|end|>"}},
        decode=lambda ids: b"".join(pieces[token] for token in ids).decode(errors="replace"),
        **{"decode_single_token_bytes": pieces.__getitem__, "eot_token": 256},
    )
    tokenizer = adopt_tokenizer(inner, 257)
    assert (tokenizer.pieces, tokenizer.eos_ids, tokenizer.encode("<|end|>")) == (pieces, {256}, [256])
    assert tokenizer.without_special_tokens.encode("<|end|>") == list(b"<|end|>")


@pytest.mark.parametrize(
    ("encode", "rows", "words"),
    [
        (LETTERS.encode, SIZE, r"no character 'Ж' \(U\+0416\)"),
        (lambda text: LETTERS.encode(filter(ALPHABET.__contains__, text)), SIZE, "no character 'Ж'"),
        (lambda text: LETTERS.encode(text.replace("Ж", "z")), 20, "gives the id 28 .* logits for 20 tokens"),
        (lambda text: text.missing, SIZE, r"does not work \(line \d+ of test_foreign_tokenizers.py: AttributeError"),
        (None, SIZE, "an object with encode and decode"),
    ],
)
def test_refusals(encode, rows, words):
    with pytest.raises(PlaygroundError, match=words):
        adopt_tokenizer(SimpleNamespace(encode=encode, decode=LETTERS.decode), rows).encode("a Ж")
