import io
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from playground import PlaygroundError
from playground.cli import main
from playground.server.exposure import Exposure


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    output = capsys.readouterr()
    assert (stop.value.code, output.out) == (1, "")
    (line,) = output.err.splitlines()
    return line


def test_only_the_continuation_goes_to_standard_output(byte_folder, byte_model):
    command = [sys.executable, "-m", "playground", "generate", "--model", byte_folder, "--prompt", "-", "--seed", "5"]
    result = subprocess.run([*command, "--dry-base", "2"], input=b"Once", capture_output=True, check=True)
    assert result.stdout.decode() == byte_model.generate("Once", seed=5).text + "\n"
    assert all(words in result.stderr.decode() for words in ("exact", "seed 5", "tokens/s", "dry_base has no effect"))


@pytest.mark.parametrize(
    ("flags", "knobs"),
    [
        (["--top-p", "1.5"], {"top_p": 1.5}),
        (["--temperature", "nan"], {"temperature": float("nan")}),
        (["--top-k", "many"], {"top_k": "many"}),
        (["--n", "3", "--best-of", "2"], {"n": 3, "best_of": 2}),
    ],
)
def test_a_refusal_is_the_same_sentence_as_in_python(capsys, byte_model, flags, knobs):
    with pytest.raises(PlaygroundError) as in_python:
        byte_model.generate("a", **knobs)
    assert refusal(capsys, "generate", *flags) == str(in_python.value)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["generate", "--topp", "0.5"], "did you mean --top-p"),
        (["generate", "--model", "pythia-17m"], "no model 'pythia-17m'"),
        (["generate", "--top-k-schedule", "fast"], "top_k_schedule is written like"),
        (["dance"], "dance"),
        (["serve", "--port", "99999"], "--port"),
        (["serve", "--revision", "step8"], "--model"),
    ],
)
def test_other_refusals_are_one_line(capsys, arguments, words):
    assert words in refusal(capsys, *arguments)


def test_a_taken_port_is_explained(capsys, tiny_server, byte_folder):
    assert "choose another --port" in refusal(capsys, "serve", "--model", byte_folder, "--port", tiny_server.port)


def test_only_loopback_without_a_link_or_a_space_is_private(monkeypatch):
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    assert Exposure.of(None, None, share=False) == Exposure("127.0.0.1")
    assert Exposure.of(None, None, share=False).private
    assert not Exposure.of(None, None, share=True).private
    assert not Exposure.of("0.0.0.0", None, share=False).private
    monkeypatch.setenv("GRADIO_ROOT_PATH", "/proxy/7860")
    assert not Exposure.of(None, None, share=False).private
    monkeypatch.delenv("GRADIO_ROOT_PATH")
    monkeypatch.setenv("SPACE_ID", "someone/playground")
    assert not Exposure.of("127.0.0.1", None, share=False).private


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_every_command_writes_to_a_terminal_of_any_encoding(encoding, byte_folder, byte_model, tmp_path, monkeypatch):
    def output_of(*arguments):
        streams = [io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2)]
        monkeypatch.setattr(sys, "stdout", streams[0])
        monkeypatch.setattr(sys, "stderr", streams[1])
        with suppress(SystemExit):
            main(list(map(str, arguments)))
        return b"".join(stream.buffer.getvalue() for stream in streams)

    book = tmp_path / "国王.txt"
    book.write_text("The 国王 said “yes”. " * 9, encoding="utf-8")
    scored = output_of("score", book, "--model", byte_folder, "--tokens").decode(encoding)
    assert re.search(r"\\u56fd\\u738b.txt: \d+ tokens [·|] perplexity", scored)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("国王\r\n".encode()), encoding))
    written = output_of("generate", "--model", byte_folder, "--prompt", "-", "--seed", 1)
    assert written.startswith(byte_model.generate("国王\r\n", seed=1).text.encode())
    sizes = ["--width", 8, "--layers", 1, "--heads", 1, "--context", 8, "--steps", 1]
    assert b"The budget is spent" in output_of("train", book, "--out", tmp_path / "模型", *sizes)
    assert b"The Space is in" in output_of("space", "--model", byte_folder, "--out", tmp_path / "空间")
    monkeypatch.setattr("gc.freeze", lambda: None)  # it would outlast the test
    assert b"There is no model" in output_of("serve", "--model", "国王")
    for command in ("serve", "generate", "score", "train", "space"):
        assert b"usage" in output_of(command, "--help")
