import importlib.metadata
import json
import shutil
import socket
import sys

import pytest
import safetensors.torch
import torch

import playground
from playground import PlaygroundError
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.cli import main
from playground.server.access import _TOKEN_HEADER
from playground.server.limits import Limits
from playground.server.page.routes import ROUTE
from playground.server.pool import ModelPool
from playground.server.replicas.replica import Replica, ReplicaSetup
from playground.server.workers.replicated import ReplicaDispatcher
from tests.support.networks import documented_example
from tests.support.process import serving

GLUE = """
from pathlib import Path
import hypothesis, safetensors.torch
from parts.table import lookup

def load():
    print("loading")
    weights = safetensors.torch.load_file(Path(__file__).parent / "out" / "weights.safetensors")
    return lookup(weights["table"] * float(open("scale.txt").read())), "bytes", 16
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "own").mkdir()
    monkeypatch.chdir(tmp_path / "own")
    return tmp_path / "own"


def write_network(folder, step=1):
    """A network that counts up the alphabet, from a sibling package, a file of weights and a relative path."""
    for name in ("parts", "out"):
        (folder / name).mkdir(parents=True)
    (folder / "model.py").write_text(GLUE)
    (folder / "parts" / "table.py").write_text(f"def lookup(table): return lambda ids: table[(ids + {step}) % 256]")
    (folder / "scale.txt").write_text("99")
    safetensors.torch.save_file({"table": torch.eye(256)}, folder / "out" / "weights.safetensors")
    return f"{folder / 'model.py'}:load"


def test_the_documented_example(folder, capsys):
    file, program = documented_example()
    (folder / "model.py").write_text(file)
    exec(program, {})
    assert capsys.readouterr().out == " sat on the mat.\ntorch.Size([7, 32])\n"
    assert playground.load("model.py:load", precision="bf16", context=9).facts.count("9 tokens · bf16") == 1


def test_commands_take_it_and_each_file_has_its_own_siblings(folder, capsys):
    write_network(folder)
    main(["generate", "--prompt", "a", "--model", "model.py:load", "--max-new-tokens", "3"])
    assert capsys.readouterr().out.strip() == "bcd"
    (folder / "text.txt").write_text("abcd")
    main(["score", "text.txt", "--model", "model.py:load", "--context", "8"])
    assert "perplexity 1.00" in "".join(capsys.readouterr())
    assert playground.load(write_network(folder / "other", step=2)).generate("a", max_new_tokens=3).text == "ceg"


def test_a_command_tells_of_a_network_that_looks_ahead(folder, capsys):
    (folder / "model.py").write_text("import torch\nload = lambda: (lambda ids: torch.eye(256)[ids.flip(1)], 'bytes')")
    main(["generate", "--prompt", "a", "--model", "model.py:load", "--max-new-tokens", "1"])
    assert "is not causal" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "name", "words"),
    [
        ("def load():\n    return {}[1]", "model.py:load", r"failed to load \(line 2 of model.py: KeyError: 1\)"),
        ("\n\ndef load(:", "model.py:load", "line 3 of model.py: SyntaxError"),
        ("raise SystemExit(2)", "model.py:load", "line 1 of model.py: SystemExit"),
        ("def load(): pass", "model.py:laod", r"no function laod \(did you mean load\?\)"),
        ("def load(): pass", "model.py:load", "returned None; return the network and its tokenizer"),
        ("def load(): return abs", "model.py:load", "without a tokenizer"),
        ("def load(): pass", "model.py", "--model model.py:load"),
        ("", "user/repository/model.py:load", "only from this computer"),
    ],
)
def test_refusals(folder, source, name, words):
    (folder / "model.py").write_text(source)
    with pytest.raises(PlaygroundError, match=words):
        playground.load(name)


def test_only_the_operator_runs_code(folder, byte_folder, tmp_path):
    offered = write_network(folder)
    (folder / "trap.py").write_text("open('sprung', 'w').close()")
    pool = ModelPool([ModelSpec.of_operator(offered, context=8)], private=True)
    assert pool.serves_owner
    assert pool.how_to_load("model.py:load") == (offered, {"context": 8})
    assert pool.get("model.py:load").context == 8
    assert pool.get(str(byte_folder)).context > 8, "the owner may name a checkpoint"
    for name in ("trap.py:load", f"{folder}/trap.py:load", "trap.py", "user/repository/trap.py:load", offered):
        with pytest.raises(PlaygroundError, match="is Python code"):
            pool.get(name)
    for option in ("draft", "tokenizer", "adapter", "chat_template"):
        with pytest.raises(PlaygroundError, match="is Python code"):
            playground.load(byte_folder, **{option: "trap.py:load"})
    (adapter := tmp_path / "lora").mkdir()
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "base_model_name_or_path": "trap.py:load"}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    safetensors.torch.save_file({"x": torch.zeros(1)}, adapter / "adapter_model.safetensors")
    with pytest.raises(PlaygroundError, match="was trained on trap"):
        playground.load(adapter)
    assert not (folder / "sprung").exists()


def test_a_replica_runs_the_file_and_its_server_keeps_the_tokenizer(folder):
    spec = ModelSpec.of_operator(write_network(folder))
    assert ReplicaDispatcher(None, {}, Limits()).fetch(spec, LoadHost()).encode("a") == [97]
    interval = sys.getswitchinterval()
    replica = Replica(ReplicaSetup([spec], [], Limits()), "model.py:load")
    sys.setswitchinterval(interval)
    assert replica._pool.loaded()["model.py:load"].generate("a", max_new_tokens=2).text == "bc"


def test_a_space_has_what_the_network_needs_and_nothing_else(folder, tmp_path, capsys):
    write_network(folder)
    (folder / "model.py").write_text(f"{GLUE}\nELSEWHERE = {str(tmp_path)!r}")
    for name in ("notes.txt", "unused.py", ".env", "out/older.safetensors"):
        (folder / name).write_text("")
    main(["space", "--model", "model.py:load", "--context", "12", "--out", str(space := tmp_path / "space")])
    assert f"uses {tmp_path}, which a Space lacks" in capsys.readouterr().err
    copied = {file.relative_to(space / "network").as_posix() for file in (space / "network").rglob("*.*")}
    assert copied == {"model.py", "parts/table.py", "scale.txt", "out/weights.safetensors"}
    requirements = (space / "requirements.txt").read_text()
    assert f"hypothesis=={importlib.metadata.version('hypothesis')}\n" in requirements
    assert requirements.count("safetensors") == 1
    for name in ("parts", "out"):
        shutil.rmtree(folder / name)
    (folder / "trap.py").write_text(f"open({str(folder / 'sprung')!r}, 'w').close()")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with serving(str(space / "app.py"), "--port", port, "--no-browser", folder=space) as server:
        body = {"prompt": "a", "max_tokens": 3}
        assert server.http.post("/v1/completions", json=body).json()["choices"][0]["text"] == "bcd"
        owner, trap = {_TOKEN_HEADER: server.address.rpartition("=")[2]}, {"model": f"{folder}/trap.py:load"}
        assert "is Python code" in server.http.post(f"{ROUTE}/api/model", json=trap, headers=owner).text
        server.http.post("/v1/completions", json=body | trap, headers=owner)
    assert not (folder / "sprung").exists()


def test_a_checkpoint_with_an_unusual_block_is_pointed_here(byte_folder, tmp_path):
    copy = shutil.copytree(byte_folder, tmp_path / "unusual")
    weights = safetensors.torch.load_file(byte_folder / "model.safetensors")
    safetensors.torch.save_file(weights | {"gpt_neox.layers.0.conv.weight": torch.ones(3)}, copy / "model.safetensors")
    with pytest.raises(PlaygroundError, match=r"conv\.weight.*--model model\.py:load"):
        playground.load(copy)
    with pytest.raises(PlaygroundError, match="context is for a network of your own"):
        playground.load(byte_folder, context=8)
