import errno
import re
import shlex
import shutil
import sys
import time
from pathlib import Path

import gradio
import gradio_client
import psutil
import pytest
import yaml
from huggingface_hub import constants
from huggingface_hub.cli import hf
from packaging.requirements import Requirement
from packaging.version import Version

import playground
from playground.checkpoints import export
from playground.cli import main
from playground.server.space import contents
from tests.support.models import assert_same_in_a_space, edit_config
from tests.support.process import ON_A_SPACE, ROOT, assert_every_dialect_writes, lend_kernels, serving


def write_space(folder, *flags):
    main(["space", "--out", str(folder), *map(str, flags)])


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit):
        write_space(*arguments)
    return capsys.readouterr().err.splitlines()[-1]


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_valid_space(folder):
    card = yaml.safe_load((folder / "README.md").read_text(encoding="utf-8").split("---\n")[1])
    assert (card["sdk"], card["sdk_version"], card["python_version"]) == ("gradio", gradio.__version__, "3.12")
    assert len(card["short_description"]) <= 60
    assert (folder / card["app_file"]).is_file()
    # They are installed before the other files arrive, beside Gradio's extras, and for ZeroGPU's builds of torch.
    wanted = {line.name: line for line in map(Requirement, (folder / "requirements.txt").read_text().splitlines())}
    for name, version in {"gradio": card["sdk_version"], "pydantic": "2.12.5", "torch": "2.8.0"}.items():
        assert version in wanted[name].specifier
    tested = Version(gradio.__version__)
    assert f"{tested.major}.{tested.minor + 1}.0" not in wanted["gradio"].specifier, "we lean on its internals"
    assert "1.0.0" not in wanted["tokenizers"].specifier, "it lacks methods that we call"
    return card


def wake_ups(process):
    statuses = [file.read_text() for file in Path(f"/proc/{process.pid}/task").glob("*/status")]
    return sum(int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)[1]) for status in statuses)


def test_the_repository_is_a_space(tales):
    assert_valid_space(ROOT)
    with serving("app.py", cold=True, **ON_A_SPACE) as server:
        assert "gpt-j-6b" not in server.http.get("/v1/models").text
        assert server.http.post("/v1/completions", json={"model": "tales-byte"}).status_code == 200
        process = psutil.Process(server.pid)
        assert len([one for one in process.net_connections() if one.status == "LISTEN"]) == 1
        assert len(server.output().splitlines()) == 2 + ("Meanwhile" in server.output()), "no traceback"
        if sys.platform == "linux":
            time.sleep(0.2)
            before = wake_ups(process)
            time.sleep(1)
            assert wake_ups(process) - before < 100, "an idle server polls seldom"


def test_an_exported_space_serves_the_page_and_every_route(tmp_path, sentencepiece_folder, sentencepiece_model, visit):
    source = shutil.copytree(sentencepiece_folder, tmp_path / "it's mine")
    write_space(tmp_path / "first", "--model", source, "--model", "tales-byte", "--top-k", "1", "--max-new-tokens", "9")
    shutil.rmtree(source)
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    assert_valid_space(folder)
    assert not any(str(tmp_path).encode() in content for content in files_in(folder).values())
    (folder / "playground" / "ui" / "static" / "proof.js").write_text("its own copy")
    text = sentencepiece_model.generate("Once", max_new_tokens=9, temperature=0).text
    lend_kernels(folder)
    with serving("app.py", folder=folder, **ON_A_SPACE) as server:
        assert server.http.get("/playground/static/proof.js").text == "its own copy"
        assert_every_dialect_writes(server.http, text)
        client = gradio_client.Client(server.url, verbose=False, analytics_enabled=False)
        assert client.predict("Once", max_new_tokens=9, temperature=0, api_name="/generate") == text
        client.close()
        visitor = visit(server.url)
        visitor.prompt.fill("Once")
        assert visitor.run() == "Once" + text


def test_a_large_model_is_written_in_shards(bpe_folder, bpe_model, monkeypatch, tmp_path):
    monkeypatch.setattr(export, "SHARD_BYTES", 10**5)
    assert_same_in_a_space(bpe_model, bpe_folder)
    write_space(tmp_path, "--model", bpe_folder)
    assert len(list(tmp_path.glob("models/tiny-bpe/*.safetensors"))) > 2


def test_version_2_of_a_converted_model_loads():
    run = playground.load(ROOT / "tests/data/converted-v2").generate("The king said", seed=1, max_new_tokens=8)
    assert run.samples[0].token_ids == [47, 208, 122, 120, 153, 60, 237, 60]


def test_version_1_of_a_converted_model_loads(tmp_path):
    sample, source = (ROOT / "tests" / "data" / name for name in ("converted-v1", "trained-v1"))
    assert playground.load(sample).next_logits("Once").equal(playground.load(source).next_logits("Once"))
    edit_config(shutil.copytree(sample, tmp_path / "later"), version=3)
    with pytest.raises(playground.PlaygroundError, match="newer release"):
        playground.load(tmp_path / "later")


def test_a_hub_model_is_checked_and_named_but_not_fetched(hub, byte_folder, tmp_path, capsys):
    hub.publish("someone/tiny", byte_folder, "step8")
    write_space(tmp_path / "space", "--model", "someone/tiny", "--revision", "step8", "--precision", "int8")
    assert hub.downloads == ["config.json"]
    assert assert_valid_space(tmp_path / "space")["models"] == ["someone/tiny"]
    assert re.search(r"someone/tiny@step8.*--precision=int8", (tmp_path / "space" / "app.py").read_text(), re.DOTALL)
    assert "not found on the Hub" in refusal(capsys, tmp_path / "other", "--model", "someone/tiyn")
    assert not (tmp_path / "other").exists()


def test_writing_again_keeps_the_owners_changes(tmp_path, byte_folder, bpe_folder, capsys):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "is not empty" in refusal(capsys, tmp_path)
    write_space(tmp_path / "space", "--model", byte_folder)
    (tmp_path / "space" / "README.md").write_text("mine")
    write_space(tmp_path / "space", "--model", bpe_folder)
    files = files_in(tmp_path / "space")
    assert (files["README.md"], b"tiny-bpe" in files["app.py"]) == (b"mine", True)
    assert not any("tiny-bytes" in name for name in files)
    assert "README.md has changes of yours" in capsys.readouterr().err


def test_version_1_of_a_spaces_folder_is_written_again(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "space-v1", tmp_path / "space")
    write_space(folder, "--model", "tales-byte")
    assert_valid_space(folder)
    assert not (folder / "dropped.txt").exists()


def test_a_full_disk_leaves_the_earlier_space_whole(tmp_path, byte_folder, bpe_folder, capsys, monkeypatch):
    write_space(tmp_path / "space", "--model", byte_folder)
    before = files_in(tmp_path)

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", no_room)
    assert "No space left on device" in refusal(capsys, tmp_path / "space", "--model", bpe_folder)
    assert files_in(tmp_path) == before


def test_pushing(hub, tmp_path, byte_folder, bpe_folder, capsys, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    folder, push = tmp_path / "space", ("--push", "someone/tales")
    assert "run hf auth login" in refusal(capsys, folder, "--model", byte_folder, *push)
    monkeypatch.setenv("HF_TOKEN", "hf_good")
    (folder / "secret.txt").write_text("not ours to send")
    for model in (byte_folder, bpe_folder):
        write_space(folder, "--model", model, *push)
        assert capsys.readouterr().out == f"{hub.url}/spaces/someone/tales\n"
        ours = {name: data for name, data in files_in(folder).items() if not name.startswith((".", "secret"))}
        assert hub.spaces["someone/tales"]["files"] == ours
    assert hub.spaces["someone/tales"]["settings"].items() >= {"sdk": "gradio", "hardware": "zero-a10g"}.items()
    assert "USER/NAME" in refusal(capsys, folder, "--push", "tales")
    assert "add --push" in refusal(capsys, folder, "--private")


@pytest.fixture
def logged_in(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "hf_good")
    return hub


def run_hf(command):
    hf.app(shlex.split(command)[1:], standalone_mode=False)


def test_a_space_is_private_until_it_is_opened(logged_in, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(contents, "write_contents", lambda folder, *_, **__: (folder / "app.py").write_text("pass"))

    def push(*flags, name="someone/tales"):
        write_space(tmp_path / "space", "--push", name, *flags)
        visibility, said = logged_in.spaces[name]["settings"]["visibility"], capsys.readouterr().err
        assert f"The Space is {visibility}" in said
        return visibility, said

    visibility, said = push()
    assert visibility == "private"
    run_hf(re.search("hf repos .*", said)[0])
    flags = [(), ("--private",), (), ("--public",)]
    assert [push(*own)[0] for own in flags] == ["public", "private", "private", "public"]
    assert push("--public", name="someone/open")[0] == "public"
    assert "not allowed with" in refusal(capsys, tmp_path / "space", "--push", "a/b", "--public", "--private")
    assert "add --push" in refusal(capsys, tmp_path / "space", "--public")


def test_the_documented_upload_works_for_a_free_account(logged_in, tmp_path):
    (tmp_path / "app.py").write_text("pass")
    for command in re.findall(r"hf (?:repos create|upload) .*", (ROOT / "docs" / "deploy.md").read_text("utf-8")):
        run_hf(command.replace("USER/NAME", "someone/tales").replace("/tmp/space", tmp_path.as_posix()))
    space = logged_in.spaces["someone/tales"]
    assert (space["files"], space["settings"]["visibility"]) == ({"app.py": b"pass"}, "private")
