import io
import json
import random
import shutil
from pathlib import Path

import pytest
import sentencepiece
import tokenizers

from playground import PlaygroundError
from playground.cli import main
from playground.files import ASSETS
from playground.tokenizer import ByteTokenizer, read_tokenizer
from playground.tokenizer.templates import ChatTemplate
from playground.train import corpus
from playground.train.corpus import read_corpus
from tests.support.models import CORPUS

TEXTS = ['Zoë said, "Go."\nHe went.', "The end"]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


def documents(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content, "utf-8")
    ids = read_corpus([tmp_path / name], None, print, **options)
    return bytes(ids.tolist()).decode().split("\x04")[1:]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("tokenizer", [None, ByteTokenizer()])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines(*({"id": "a", "Text": text} for text in (*TEXTS, "", None)))),
        ("a.txt", lines(*({"content": text + "<|endoftext|>"} for text in TEXTS))),
        ("a.jsonl", lines(*TEXTS)),
        ("a.json", json.dumps([{"tale": text} for text in TEXTS], indent=1)),
        ("a.json", json.dumps({"version": 1, "data": [{"text": text} for text in TEXTS]})),
        ("a.jsonl", lines({"prompt": TEXTS[0], "completion": ""}, {"prompt": "The", "completion": "end"})),
        ("a.csv", 'My tales\n\nid;Text;\n1;"Zoë said, ""Go.""\nHe went.";\n;;\n2; The end ;\n'),
        ("a.txt", 'id\ttext\n1\t"Zoë said, ""Go.""\nHe went."\n2\tThe end\n'),
        ("a.txt", "<|endoftext|>".join(["", *TEXTS, ""])),
        ("a.txt", "".join(f"<|startoftext|>{text}<|endoftext|>\n" for text in TEXTS)),
    ],
    ids=lambda value: value[:12],
)
def test_records_and_marks_give_documents(tmp_path, name, content, tokenizer):
    assert documents(tmp_path, name, content, tokenizer=tokenizer) == TEXTS


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [*CHAT, {"role": "assistant", "content": [{"type": "text", "text": "Yes"}]}]},
        {
            "conversations": [
                {"from": a, "value": b} for a, b in [("system", "Be brief."), ("human", "Hi"), ("gpt", "Yes")]
            ]
        },
    ],
)
def test_a_conversation_is_written_as_the_plain_template_prompts_for_it(tmp_path, record):
    prompt = ChatTemplate((ASSETS / "templates" / "plain.jinja").read_text()).render({"messages": CHAT})
    assert documents(tmp_path, "a.jsonl", lines(record)) == [prompt + " Yes\n\n"]


def test_instructions_and_named_columns(tmp_path):
    content = lines({"instruction": "Add.", "input": "1, 2", "output": "3"}, {"instruction": "Go.", "output": "No."})
    expected = ["User: Add.\n\n1, 2\n\nAssistant: 3\n\n", "User: Go.\n\nAssistant: No.\n\n"]
    assert documents(tmp_path, "a.jsonl", content) == expected
    assert documents(tmp_path, "a.csv", "id,title,tale\n1,Ash,Once", columns=["Title", "tale"]) == ["Ash\n\nOnce"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", lines({"title": "a", "tale": "b"}), "'title', 'tale'.*--column"),
        ("a.jsonl", lines({"story": "a", "body": "b"}), "'story', 'body'.*--column"),
        ("a.jsonl", lines({"text": "a"}, {"txt": "b"}), "Record 2 .* no readable text"),
        ("a.jsonl", lines({"text": 7}), "Record 1 .* no readable text"),
        ("a.jsonl", lines({"text": "\ud800"}), "half of a character"),
        ("a.jsonl", lines({"messages": [{"role": "tool", "content": "a"}]}), "no readable messages"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b\n', "line 2"),
        ("a.json", json.dumps(CHAT), "a record for each message"),
        ("a.csv", "id,review\n1,Good", "'id,review'.*--column"),
        ("a.csv", "id,genre,tale\n1,story,Once\n2,poem,Twice", "'id,genre,tale'.*--column"),
        ("a.csv", 'id,tale\n1,"A\nStory\nOnce"', "'id,tale'.*--column"),
        ("a.csv", "text,text\na,b", "two columns"),
        ("a.html", "<p>Once</p>", "markup.*--raw"),
        ("a.txt", "{\\rtf1 Once}", "markup.*--raw"),
    ],
)
def test_an_ambiguous_file_gets_a_message_and_is_learnt_as_it_stands_if_asked(tmp_path, name, content, words):
    with pytest.raises(PlaygroundError, match=words):
        documents(tmp_path, name, content)
    assert documents(tmp_path, name, content, raw=True) == [content]


def test_a_column_of_plain_text_is_refused(tmp_path):
    with pytest.raises(PlaygroundError, match="leave out --column"):
        documents(tmp_path, "a.txt", "Once", columns=["text"])


def test_a_released_run_on_records_resumes_with_the_text_that_it_began_with(tmp_path, capsys):
    sample = shutil.copytree(Path(__file__).parents[1] / "data" / "trained-v1-records", tmp_path / "sample")
    flags = "--width 8 --layers 1 --heads 1 --context 16 --steps 3 --device cpu"
    main(["train", str(sample / "tales.jsonl"), "--out", str(sample), *flags.split()])
    said = capsys.readouterr().err
    assert all(words in said for words in ("as with --raw", "Resuming at step 2", "Step 3"))


def subword_tokenizer(kind, folder):
    if kind == "sentencepiece":
        model = io.BytesIO()
        options = {"vocab_size": 300, "byte_fallback": True, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(CORPUS), model_writer=model, **options)
        (folder / "tokenizer.model").write_bytes(model.getvalue())
        return read_tokenizer(folder / "tokenizer.model")
    inner, splitters = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers
    inner.pre_tokenizer = splitters.ByteLevel(add_prefix_space=True, use_regex=kind == "words")
    options = {"special_tokens": ["<|endoftext|>"], "initial_alphabet": splitters.ByteLevel.alphabet()}
    inner.train_from_iterator(CORPUS, tokenizers.trainers.BpeTrainer(vocab_size=500, show_progress=False, **options))
    inner.save(str(folder / "tokenizer.json"))
    return read_tokenizer(folder / "tokenizer.json")


@pytest.mark.parametrize("kind", ["words", "across words", "sentencepiece"])
def test_a_long_text_is_encoded_in_pieces_to_the_same_ids(tmp_path, monkeypatch, kind):
    tokenizer, chance = subword_tokenizer(kind, tmp_path), random.Random(0)
    odd = ["\n\n", "   ", "'s", "国王，", "=" * 300, "1234567", "🤗", " "] + ["<|endoftext|>"] * (
        kind != "sentencepiece"
    )
    text = "".join(chance.choice(CORPUS)[: chance.randrange(60)] + chance.choice(odd) for _ in range(2000))
    (tmp_path / "a.txt").write_text(text, "utf-8")
    tokenizer.start_id = 0
    expected, sizes, encode = [0, *tokenizer.encode(text, prefix=False)], [], tokenizer._encode
    monkeypatch.setattr(tokenizer, "_encode", lambda piece: sizes.append(len(piece)) or encode(piece))
    monkeypatch.setattr(corpus, "_PIECE", 300)
    assert read_corpus([tmp_path / "a.txt"], None, print, tokenizer).tolist() == expected
    assert max(sizes) < len(text) / 10


def test_a_doubtful_encoding_stops_only_a_reading_that_is_not_raw(tmp_path):
    (tmp_path / "a.txt").write_bytes(data := "Да, он был там.".encode("cp1251"))
    with pytest.raises(PlaygroundError, match="name its encoding"):
        read_corpus([tmp_path], None, print)
    assert read_corpus([tmp_path], None, print, raw=True).tobytes()[1:].decode() == data.decode("cp1252")
