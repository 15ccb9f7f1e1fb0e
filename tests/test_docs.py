"""The docs' links, Python blocks and commands. Every named model is one tiny model here."""

import json
import re
import shlex
import subprocess
from dataclasses import fields
from pathlib import Path

import pytest
import tokenizers
import torch

import playground
from playground.checkpoints.aliases import ALIASES
from playground.cli import build_parser, main
from playground.sampling.custom.files import SAMPLER_FILES
from playground.server.limits import Limits, limit_flag
from tests.support.browser import running
from tests.support.checkpoints import soft_prompt_zip
from tests.support.models import CHAT_TEMPLATE, CORPUS, random_reference
from tests.support.process import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^(`{3,})(\w*)\n(.*?)^\1$", re.MULTILINE | re.DOTALL)
ADDRESS = "http://127.0.0.1:7860"
WIDTH = 24
ONLY_PARSED = ("serve", "space")  # they run until they are stopped, or upload
SHORTER = {"--steps 1000 --keep-every 200": "--keep-every 1", "@step200": "@step1", "--passages 200": "--passages 2"}


def blocks(page, *languages):
    return [(kind, code) for _, kind, code in FENCE.findall(page.read_text(encoding="utf-8")) if kind in languages]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", prose(ROOT / "README.md")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_limit_is_stated_with_its_default():
    lines = (ROOT / "docs" / "deploy.md").read_text(encoding="utf-8").splitlines()
    for limit in fields(Limits):
        assert any(f"`{limit_flag(limit.name)}`" in line and f" {limit.default:,}" in line for line in lines), (
            limit.name
        )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It has GPT-2's layers and heads, and a token for each word of the examples. It stands for every Hub alias."""
    folder, tokenizer = tmp_path_factory.mktemp("tiny"), tokenizers.ByteLevelBPETokenizer()
    examples = [code.replace('"', "\n") for page in PAGES for _, code in blocks(page, "python", "sh")]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer.train_from_iterator(examples, 5000, min_frequency=1, special_tokens=special, show_progress=False)
    sizes = {"n_embd": WIDTH, "n_layer": 12, "n_head": 12, "n_inner": 128, "n_positions": 256}
    random_reference("gpt2", tokenizer.get_vocab_size(), eos=0, **sizes).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    with pytest.MonkeyPatch.context() as patch:
        for name in ALIASES.keys() - {"tales-byte"}:
            patch.setitem(ALIASES, name, folder)
        with running("pythia-160m") as server:
            yield server


def write_the_files_that_examples_name():
    def example(page, language):
        return blocks(ROOT / "docs" / page, language)[0][1]

    book = f"{CORPUS[0]} {CORPUS[1]} " * 3 + "\n\n"
    files = {
        **dict.fromkeys(["book.txt", "books/one.txt", "notes.txt", "lilac-fairy-book.txt"], book * 8),
        **dict.fromkeys(["no_dragons.lua", "kaipreset_you_bias.lua"], example("userscripts.md", "lua")),
        "reviews.csv": "review,stars\n" + "".join(f'"{line.strip()}",5\n' for line in CORPUS * 4),
        "chapter1.txt": CORPUS[0],
        "prompts.csv": "prompt\nOnce upon a time\nThe king\n",
        "questions.jsonl": example("data.md", "json"),
        "model.py": example("networks.md", "python"),
        "mine.py": example("samplers.md", "python").partition("\nmodel = ")[0],
        "miller.json": json.dumps({"format": "lm-playground-story", "version": 2, "prompt": "A miller slept."}),
        "official.presets": json.dumps([{"preset": "Godlike", "temp": 0.7, "top_p": 0.5}]),
    }
    Path("books").mkdir()
    for name, content in files.items():
        Path(name).write_text(content, encoding="utf-8")
    Path("style.zip").write_bytes(soft_prompt_zip(torch.ones(2, WIDTH)))


def run_command(arguments):
    if arguments[0] in ONLY_PARSED:
        build_parser().parse_args(arguments)
    elif arguments[0] == "train":
        sizes = [] if "--from" in arguments else ["--width", "32", "--layers", "1", "--heads", "1"]
        main([*arguments, *sizes, "--steps", "1", "--context", "16", "--batch", "2"])
    else:
        main(arguments)


def run_shell(code, http):
    subprocess.run(["sh", "-n"], input=code, text=True, check=True)
    for line in code.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "playground":
            SAMPLER_FILES.forget()  # as a new process would
            run_command(arguments)
        elif program == "curl":
            (url,) = (word for word in arguments if word.startswith(ADDRESS))
            body = arguments[arguments.index("-d") + 1] if "-d" in arguments else None
            headers = {"Content-Type": "application/x-www-form-urlencoded"} if body else {}  # curl's default
            http.post(url.removeprefix(ADDRESS), content=body, headers=headers).raise_for_status()


@pytest.mark.filterwarnings("ignore::playground.PlaygroundWarning")
@pytest.mark.usefixtures("own_samplers")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "sh")], ids=lambda page: page.name)
def test_a_pages_examples_run_in_their_order(page, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_the_files_that_examples_name()
    names = {"__name__": "__main__", "playground": playground, "model": playground.load("gpt2"), "prompt": "Once"}
    names |= {"prompts": ["Once upon a", "The king"], "humans": [" time", " slept"]}
    try:
        for number, (language, code) in enumerate(blocks(page, "python", "sh")):
            for long, short in SHORTER.items():
                code = code.replace(long, short)
            if language == "sh":
                run_shell(code, server.http)
                continue
            code = code.replace(ADDRESS, server.url.rstrip("/")).replace("import main", "import main as _")
            (file := tmp_path / f"block_{number}.py").write_text(code, encoding="utf-8")  # a sampler's source is read
            program = compile(code, file, "exec")
            if "devices=" not in code:  # ranks are other processes, where an alias means the real model
                exec(program, names := {"main": run_command} | names)
    finally:
        if "page" in names:
            names["page"].close()
