"""Write the files of a Hugging Face Space: its app, README, requirements, models and a copy of this package."""

import importlib.metadata
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
import yaml

from playground.checkpoints.aliases import (
    ALIASES,
    LOG_FILE,
    Repository,
    gguf_parts,
    locate,
    offered_name,
    snapshot_folder,
)
from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.export import export_model
from playground.checkpoints.families import recognise
from playground.checkpoints.history import kept_steps
from playground.checkpoints.hub import HubModel, HubUnreachableError
from playground.checkpoints.loader import NO_DRAFT
from playground.checkpoints.opening import open_model
from playground.checkpoints.readers.hugging_face import read_config_file
from playground.checkpoints.spec import LoadHost, ModelSpec, by_offered_name
from playground.errors import PlaygroundError
from playground.files import ASSETS, write_whole
from playground.hooks.lua import Userscript
from playground.model.precision import check_precision
from playground.server.addons import Addons
from playground.server.options import Welcome
from playground.server.space.networks import FOLDER, copy_networks
from playground.tokenizer import Tokenizer

_PACKAGE = Path(__file__).parents[2]
_TRANSFORMERS = "transformers>=5,<6"
_LUPA = "lupa>=2.8,<3"
_SHORT_DESCRIPTION = 60  # the most characters that the Hub takes
_APP = '''"""LM Playground. `python app.py --help` lists what else can go into ARGUMENTS."""

{imports}import sys
from pathlib import Path

from playground.cli import main

HERE = Path(__file__).absolute().parent
ARGUMENTS = [
{arguments}]

if __name__ == "__main__":
{start}    main(["serve", *ARGUMENTS, *sys.argv[1:]])
'''
_README = """---
{front_matter}---

# {title}

{description}Play with {models}, and see what sampling does to the text. The API is described at `/docs`.

The settings are in `app.py`. To ask for a password, add the secret `PLAYGROUND_AUTH` with the value `USER:PASSWORD`.
"""


def write_contents(
    folder: Path,
    specs: Sequence[ModelSpec],
    flags: Sequence[str],
    welcome: Welcome,
    say: Callable[[str], None],
    hooks: Sequence[str],
    samplers: Sequence[Path],
    snapshots: bool,
) -> None:
    """Write a Space's files into `folder`. `flags` go to `playground serve`; with no specs it serves the defaults."""
    offered = by_offered_name(specs)
    if snapshots and not any(map(kept_steps, specs)):
        raise PlaygroundError(
            "--snapshots needs a local --model that has some; train it with --keep-every, or leave the flag out."
        )
    hook_arguments, uses_lua = _copy_hooks(hooks, folder)
    arguments, repositories, uses_transformers = [], [], False
    own = [spec for spec in specs if spec.code]
    networks, packages = copy_networks(own, folder, say) if own else ({}, {})
    for name, spec in offered.items():
        check_precision(spec.precision)
        if spec.code:
            arguments.append(f'"--model", str(HERE / {networks[spec.name]!r})')
            continue
        if spec.context is not None:
            raise PlaygroundError(f"--context is for a network of your own, and {name} states its own; leave it out.")
        origin = locate(spec.name, spec.revision)
        has_options = bool(spec.tokenizer or spec.heads or spec.adapter or spec.chat_template)
        if has_options or (isinstance(origin, Path) and spec.name not in ALIASES):
            checkpoint, tokenizer = _open(spec)
            inside = f"models/{name.rpartition('/')[2]}"
            uses_transformers |= bool(checkpoint.family.transformers_config)
            if checkpoint.own_tokenizer:
                _copy_gguf(checkpoint.path, folder / inside, has_options)
            else:
                say(f"Converting {name} to safetensors…")
                export_model(checkpoint, tokenizer, folder / inside)
            if snapshots:
                _export_snapshots(spec, folder / inside)
            elif kept_steps(spec):
                say(f"The snapshots of {name} were left out; add --snapshots for the training-step slider.")
            arguments.append(f'"--model", str(HERE / {inside!r})')
            continue
        if isinstance(origin, Repository):
            uses_transformers |= _needs_transformers(origin, say)
            repositories.append(origin.id)
        arguments.append(f'"--model", {spec.name + spec.revision_suffix!r}')
    if draft := next((str(spec.draft) for spec in specs if spec.draft), None):
        arguments.append(f'"--draft", {_draft_argument(draft, folder, repositories)}')
    arguments += [*hook_arguments, *_copy_samplers(samplers, folder), *map(repr, [*flags, *welcome.flags()])]
    for lesson in welcome.lessons:
        write_whole(folder / (inside := f"lessons/{lesson.name}.md"), lesson.source.encode())
        arguments.append(f'"--lesson", str(HERE / {inside!r})')
    requirements = _requirements() + [_TRANSFORMERS] * uses_transformers + [_LUPA] * uses_lua
    listed = {re.split(r"[^\w.-]", line)[0].lower().replace("_", "-") for line in requirements}
    requirements += [
        f"{name}=={version}" for name, version in packages.items() if name.lower().replace("_", "-") not in listed
    ]
    models = ", ".join(offered) or "a base language model"
    texts = {
        "app.py": _APP.format(
            arguments="".join(f"    {argument},\n" for argument in arguments),
            imports="import os\n" * bool(own),
            start=f"    os.chdir(HERE / {FOLDER!r})  # for the network's relative paths\n" * bool(own),
        ),
        "README.md": _README.format(
            front_matter=_front_matter(repositories, welcome),
            title=_as_text(welcome.title),
            description=f"{_as_text(welcome.description)}\n\n" if welcome.description else "",
            models=models,
        ),
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    # A Space installs its requirements before its files arrive, so the package itself comes along.
    ignore = shutil.ignore_patterns("__pycache__", ".*")
    shutil.copytree(_PACKAGE, folder / "playground", ignore=ignore)
    shutil.copytree(ASSETS, folder / "playground" / "assets", ignore=ignore, dirs_exist_ok=True)


def _open(spec: ModelSpec) -> tuple[Checkpoint, Tokenizer]:
    return open_model(spec, LoadHost(), torch.device("cpu"))


def _draft_argument(name: str, folder: Path, repositories: list[str]) -> str:
    """The `--draft` value as Python source. A local draft model is exported, and a Hub one added to `repositories`."""
    origin = None if name == NO_DRAFT else locate(name)
    if isinstance(origin, Repository):
        repositories += [] if origin.id in repositories else [origin.id]
    elif origin and name not in ALIASES:
        inside = f"draft/{offered_name(name)}"
        export_model(*_open(ModelSpec(name)), folder / inside)
        return f"str(HERE / {inside!r})"
    return repr(name)


def _export_snapshots(spec: ModelSpec, folder: Path) -> None:
    """Export a model's training snapshots, and the log from which the page draws the loss curve."""
    steps, source = kept_steps(spec), locate(spec.name, spec.revision)
    for step in steps:
        export_model(*_open(replace(spec, revision=f"step{step}")), snapshot_folder(folder, step))
    if steps and isinstance(source, Path) and (source / LOG_FILE).is_file():
        shutil.copyfile(source / LOG_FILE, folder / LOG_FILE)


def _copy_hooks(names: Sequence[str], folder: Path) -> tuple[list[str], bool]:
    """Validate the hooks and copy them into the Space. Returns their `serve` arguments, and whether any is Lua."""
    arguments, uses_lua = [], False
    for name, hook in zip(names, Addons(names).hooks.values(), strict=True):
        files = [Path(name)]
        if not files[0].suffix:  # it comes with the package
            arguments.append(f'"--hook", {name!r}')
            continue
        if isinstance(hook.code, Userscript):
            files, uses_lua = [*files, hook.code.config_path], True
        (folder / "hooks").mkdir(exist_ok=True)
        for file in filter(Path.is_file, files):
            shutil.copyfile(file, folder / "hooks" / file.name)
        arguments.append(f'"--hook", str(HERE / {"hooks/" + files[0].name!r})')
    return arguments, uses_lua


def _copy_samplers(files: Sequence[Path], folder: Path) -> list[str]:
    """Copy files of custom samplers into the Space. Returns their `serve` arguments."""
    by_name = {file.name: file for file in files}
    if len(by_name) < len({file.resolve() for file in files}):
        raise PlaygroundError("Two sampler files have the same name; rename one.")
    for name, file in by_name.items():
        (folder / "samplers").mkdir(exist_ok=True)
        shutil.copyfile(file, folder / "samplers" / name)
    return [f'"--sampler", str(HERE / {"samplers/" + name!r})' for name in by_name]


def _copy_gguf(file: Path, folder: Path, has_options: bool) -> None:
    """Copy a GGUF and its parts into the Space unconverted, as converting would make it larger."""
    if has_options:
        raise PlaygroundError(
            f"{file.name} goes into a Space as it is; leave out --tokenizer, --heads and --chat-template."
        )
    folder.mkdir(parents=True)
    for name in gguf_parts(file.name):
        shutil.copyfile(file.with_name(name), folder / name)


def _needs_transformers(repository: Repository, say: Callable[[str], None]) -> bool:
    """Whether a Hub model runs through transformers. A bad name is refused now, and not after the Space is built."""
    try:
        source = HubModel(repository)
        if repository.file:
            source.gguf_names()
        elif source.is_bare_adapter():
            return bool(_open(ModelSpec(str(repository)))[0].family.transformers_config)
        else:
            return bool(recognise(read_config_file(source.config_folder()))[0].transformers_config)
    except HubUnreachableError:
        say(f"The Hub cannot be reached, so {repository} was not checked. The Space will download it.")
    return False


def _as_text(text: str) -> str:
    """The text with Markdown's and HTML's special characters escaped."""
    return re.sub(r"[\\`*_\[\]<>&#|~$]|^[-+=]|(?<=\d)[.)](?= )", r"\\\g<0>", text.strip())


def _front_matter(repositories: list[str], welcome: Welcome) -> str:
    short = welcome.description or "See what sampling does to a language model"
    if len(short) > _SHORT_DESCRIPTION:
        short = short[: _SHORT_DESCRIPTION - 1].rstrip() + "…"
    content = {
        **{"title": welcome.title, "emoji": "🎛️", "colorFrom": "indigo", "colorTo": "blue"},
        **{"sdk": "gradio", "sdk_version": importlib.metadata.version("gradio"), "python_version": "3.12"},
        **{"app_file": "app.py", "short_description": short},
        **({"models": list(dict.fromkeys(repositories))} if repositories else {}),
    }
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=1000)


def _requirements() -> list[str]:
    beside = _PACKAGE.with_name("requirements.txt")
    if beside.is_file():  # a checkout, which need not be installed
        return beside.read_text(encoding="utf-8").splitlines()
    return [line for line in importlib.metadata.requires("lm-playground") or () if "extra ==" not in line]
