"""`generate --prompts`, `score` of many and `choose`."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.cli import main
from playground.evaluate.completions import Completions
from playground.evaluate.measures import proportion
from playground.evaluate.questions import QUESTION_NAMES, read_questions
from playground.records import Column, encoded, records_in
from tests.support.process import ROOT

PROMPTS = [f"the king {number}" for number in range(70)]


@pytest.fixture
def command(byte_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("ID;Prompt;seed\n" + "".join(f"=A{n};{text};-1\n" for n, text in enumerate(PROMPTS)))

    def run(line, refused=False):
        arguments = [*shlex.split(line), "--model", str(byte_folder), "--device", "cpu"]
        if not refused:
            main(arguments)
            return capsys.readouterr()
        with pytest.raises(SystemExit):
            main(arguments)
        return capsys.readouterr().err

    return run


def lines_of(name):
    return [json.loads(line) for line in Path(name).read_text(encoding="utf-8").splitlines()]


GENERATE = "generate --prompts in.csv --max-new-tokens 4 --out"


def test_generate_keeps_the_columns_and_each_row_can_be_written_again(command, byte_model):
    command(f"{GENERATE} out.jsonl --seed 5")
    rows = lines_of("out.jsonl")
    assert [(row["ID"], row["Prompt"], row["seed"]) for row in rows] == [
        (f"=A{n}", PROMPTS[n], "-1") for n in range(70)
    ]
    for row in rows[::23]:
        assert row["completion"] == byte_model.generate(row["Prompt"], seed=row["model_seed"], max_new_tokens=4).text
    command(f"{GENERATE} out.csv --n 2")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [(row["ID"], row["seed"], row["sample"]) for row in table[1:3]] == [("'=A0", "-1", "1"), ("'=A1", "-1", "0")]


def test_a_killed_run_resumes_and_a_changed_one_is_refused(command, monkeypatch):
    command(f"{GENERATE} out.jsonl")
    whole, journal, out = lines_of("out.jsonl"), Path("out.jsonl.journal"), Path("out.jsonl")
    kept = [line for line in journal.read_bytes().split(b"\n") if b'"index":null' not in line][:31]
    journal.write_bytes(b"\n".join(kept) + b'\n{"index": 3')
    out.unlink()
    assert "Resuming: 30 of 70" in command(f"{GENERATE} out.jsonl").err
    assert lines_of("out.jsonl") == whole

    source = Path("in.csv").read_text()
    Path("in.csv").write_text(source + "x;one more;0\n")
    assert "Resuming: 70 of 71" in command(f"{GENERATE} out.jsonl").err
    assert lines_of("out.jsonl")[:-1] == whole
    monkeypatch.setattr(Completions, "write", lambda *_: pytest.fail("it went on"))
    assert "begun without top_k" in command(f"{GENERATE} out.jsonl --top-k 3", refused=True)
    assert "begun with seed" in command(f"{GENERATE} out.jsonl --seed 0", refused=True)
    out.write_text("my notes")
    assert "was changed since" in command(f"{GENERATE} out.jsonl", refused=True)
    Path("in.csv").write_text(source.replace("king 2;", "queen;") + "x;one more;0\n")
    assert "number 3 of in.csv has changed" in command(f"{GENERATE} out.jsonl", refused=True)
    journal.unlink()
    assert "has no run to resume" in command(f"{GENERATE} out.jsonl", refused=True)
    assert out.read_text() == "my notes"


def test_a_version_1_journal_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/data/completions-v1", tmp_path / "sample"))
    main(
        shlex.split("generate --model tales-byte --precision exact --prompts in.txt --out out.jsonl --max-new-tokens 8")
    )
    (entry,) = [entry for entry in lines_of("out.jsonl.journal") if entry.get("index") == 0]
    assert [row["seed"] for row in lines_of("out.jsonl")] == [7, 8]
    assert lines_of("out.jsonl")[0]["completion"] == entry["samples"][0]["completion"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{GENERATE} in.csv", "write over the input"),
        (f"{GENERATE} out.txt", "ends in .jsonl"),
        (f"{GENERATE} out.csv --echo", "--echo is for a single prompt"),
        (f"{GENERATE} out.csv --column story", "no column called story"),
        ("generate --out out.csv", "name that with --prompts"),
        ("score in.csv", "no column called text"),
        ("choose in.csv", "line 2 has no two choices"),
    ],
)
def test_refusals_write_nothing(command, line, words):
    assert words in command(line, refused=True)
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_score_takes_records_and_lines(command, byte_model, byte_folder):
    expected = [score.logprob for score in byte_model.score(PROMPTS)]
    command(f"score in.csv --column prompt --out out.jsonl --against {byte_folder}")
    assert [row["logprob"] for row in lines_of("out.jsonl")] == pytest.approx(expected, abs=1e-3)
    assert [row["kl"] for row in lines_of("out.jsonl")] == pytest.approx([0] * 70, abs=1e-6)
    Path("in.txt").write_text("\n\n".join(PROMPTS))
    printed = command("score in.txt --lines --json --top-k 1").out
    assert [json.loads(line)["logprob"] for line in printed.splitlines()] == pytest.approx(expected, abs=1e-3)
    assert "Infinity" not in printed
    assert len(command("score in.csv --raw").out.splitlines()) == 1


def test_a_line_of_a_list_is_no_header():
    assert Column.read("Be\nprompt\nnow", "a.txt", None, ["prompt"], str).texts() == ["Be", "prompt", "now"]
    assert Column.read("id,Prompt\n1,now", "a.txt", None, ["prompt"], str).texts() == ["now"]


def questions_in(text, name, form=None):
    column = Column.read(text, name, None, QUESTION_NAMES, str)
    return [question[1:] for question in read_questions(column, None, form, str)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "q.jsonl",
            '{"question":"a","choices":["x","y"],"answer":1}\n{"Question":"b","choices":["u","v",7],"answer":0}',
        ),
        ("q.csv", "Quiz\nquestion;A;B;C;Answer\na;x;y;;B\nb; u ;v;7;a"),
        ("q.csv", "question,option_1,option_2,option_3,label\na,x,y,,2\nb,u,v,7,1"),
        ("q.txt", 'question\tchoices\tanswer\na\t["x","y"]\ty\nb\t["u","v","7"]\tu'),
    ],
)
def test_questions_as_people_write_them(name, text):
    assert questions_in(text, name) == [("a", ["x", "y"], 1), ("b", ["u", "v", "7"], 0)]


def test_answers_that_read_two_ways_or_none_are_refused():
    with pytest.raises(PlaygroundError, match="--answers text or from-0 or from-1"):
        questions_in(text := "question,A,B,C,answer\n1+1=,2,3,4,2", "q.csv")
    assert [questions_in(text, "q.csv", form)[0][2] for form in ("text", "from-0", "from-1")] == [0, 2, 1]
    with pytest.raises(PlaygroundError, match="line 3 has the answer 'D'"):
        questions_in("question,A,B,answer\na,x,y,A\nb,x,y,D", "q.csv")


def test_choose_reports_accuracy(command, byte_model):
    choices = ["king", "é", "sea"]
    rows = [{"question": prompt, "choices": choices, "answer": n % 3} for n, prompt in enumerate(PROMPTS[:9])]
    Path("q.json").write_text(json.dumps(rows))
    report = json.loads(command(r"choose q.json --json --out out.jsonl --template 'Q: {question}\nA:'").out)
    frames = [byte_model.choose(f"Q: {prompt}\nA:", [f" {each}" for each in choices]) for prompt in PROMPTS[:9]]
    for row, frame in zip(lines_of("out.jsonl"), frames, strict=True):
        assert (row["chosen_index"], row["logprobs"]) == (frame.logprob.argmax(), pytest.approx(list(frame.logprob)))
    assert report["accuracy"] == sum(frame.logprob.argmax() == n % 3 for n, frame in enumerate(frames)) / 9
    assert proportion(81, 263)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe's (1998) example


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r")), min_size=1, max_size=4))
def test_what_is_written_reads_back_and_is_no_formula(texts):
    rows = [{"id": number, "text": text, "a, b": ""} for number, text in enumerate(texts)]
    for name in ("a.jsonl", "a.csv", "a.tsv"):
        content = encoded(rows, Path(name)).decode("utf-8-sig").replace("\r\n", "\n")
        found = [record.value for record in records_in(content, name, ["text"])]
        assert list(found[0]) == list(rows[0])
        for row, text in zip(found, texts, strict=True):
            assert row["text"] in (text, *([] if name == "a.jsonl" else [f"'{text}"]))
            assert name == "a.jsonl" or not re.match(r"\s*[=+@]", row["text"])


def test_the_pages_first_examples_run(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs" / "data.md").read_text(encoding="utf-8")
    python, shell, question = (re.search(rf"(?s)```{kind}\n(.*?)```", page)[1] for kind in ("python", "sh", "json"))
    exec(python, names := {})
    assert names["scores"][0].bits_per_byte < names["scores"][1].bits_per_byte
    monkeypatch.chdir(tmp_path)
    Path("prompts.csv").write_text("prompt\nOnce upon a\nThe king")
    Path("questions.jsonl").write_text(question)
    for line in shell.splitlines():
        main(shlex.split(line)[1:])
    assert "Accuracy: 100.0%" in capsys.readouterr().out
    assert Path("scored.csv").read_text(encoding="utf-8-sig").startswith("prompt,completion,finish_reason,tokens,seed,")
