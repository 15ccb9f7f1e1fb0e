import pytest
import sentencepiece
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.tokenizer import TextDecoder, read_tokenizer
from tests.support.models import CORPUS

TEXTS = st.text(st.sampled_from(list(" \n\tthe king🤗한국어é<|>")), max_size=30)


@given(TEXTS)
def test_text_survives_encoding(byte_model, bpe_model, sentencepiece_model, text):
    for model in (byte_model, bpe_model, sentencepiece_model):
        assert model.tokenizer.decode(model.tokenizer.encode(text)) == text


@given(st.lists(st.integers(1, 329), max_size=20))
def test_any_ids_decode_as_the_tokenizers_library_decodes_them(bpe_folder, bpe_model, ids):
    theirs = tokenizers.Tokenizer.from_file(str(bpe_folder / "tokenizer.json"))
    assert bpe_model.tokenizer.decode(ids) == theirs.decode(ids)


def test_sentencepiece_ids_follow_the_start_token(sentencepiece_folder, sentencepiece_model):
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(sentencepiece_folder / "tokenizer.model"))
    assert sentencepiece_model.tokenizer.encode(CORPUS[0]) == theirs.encode(CORPUS[0], add_bos=True)


def test_a_llama_tokenizer_json_keeps_spaces_and_adds_one_start_token(tmp_path):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{value:02X}>" for value in range(256)), *"▁theking", "▁t", "▁th", "▁the"]
    merges = [("▁", "t"), ("▁t", "h"), ("▁th", "e")]
    theirs = transformers.LlamaTokenizer(
        {piece: token for token, piece in enumerate(pieces)}, merges, add_bos_token=True
    )
    theirs.save_pretrained(tmp_path)
    ours = read_tokenizer(tmp_path / "tokenizer.json")
    ids = ours.encode("the king 🤗")
    assert ids == theirs.encode("the king 🤗")
    assert ids.count(1) == 1
    assert ours.decode(ids) == "the king 🤗"
    assert TextDecoder(ours, ids).push(ours.encode_inside(" the")[0]) == " the"


def test_vocab_and_merges_files_read_like_tokenizer_json(bpe_folder, bpe_model, tmp_path):
    tokenizers.Tokenizer.from_file(str(bpe_folder / "tokenizer.json")).model.save(str(tmp_path))
    ours = read_tokenizer(tmp_path / "vocab.json")
    text = CORPUS[1] + "<|endoftext|>"
    assert ours.encode(text) == bpe_model.tokenizer.encode(text)
    assert ours.eos_ids == {0}


@pytest.mark.parametrize("ids", [[256], [-1], [1.5], ["a"]])
def test_ids_that_are_no_tokens_are_refused(byte_model, ids):
    with pytest.raises(PlaygroundError):
        byte_model.tokenizer.decode(ids)


def test_half_a_surrogate_pair_is_refused(bpe_model):
    with pytest.raises(PlaygroundError, match="half of a character"):
        bpe_model.generate("a\ud83e")


@pytest.mark.parametrize("content", [b"", b"{", b"not a model"])
def test_a_damaged_tokenizer_is_named(tmp_path, content):
    (tmp_path / "broken").write_bytes(content)
    with pytest.raises(PlaygroundError, match="broken"):
        read_tokenizer(tmp_path / "broken")


@given(st.lists(st.text("the kng", min_size=1, max_size=4).map(str.encode), max_size=4))
def test_the_tokens_that_hold_some_parts(bpe_model, parts):
    tokenizer = bpe_model.tokenizer
    ordinary = [(token, piece) for token, piece in enumerate(tokenizer.pieces) if token not in tokenizer.special_ids]
    expected = [token for token, piece in ordinary if any(part in (piece or b"") for part in parts)]
    assert sorted(tokenizer.containing(*parts)) == expected


def test_the_name_of_a_special_token_can_be_ordinary_text(bpe_model, sentencepiece_model, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "MASK", "]"]))
    for tokenizer, name in (
        (bpe_model.tokenizer, "<|endoftext|>"),
        (sentencepiece_model.tokenizer, "</s>"),
        (read_tokenizer(tmp_path / "vocab.txt"), "[MASK]"),
    ):
        ids = tokenizer.without_special_tokens.encode(name, prefix=False)
        assert tokenizer.special_ids.isdisjoint(ids)
        assert tokenizer.decode(ids) == name
        assert len(tokenizer.encode(name, prefix=False)) == 1
