"""Copy the operator's `model.py:load` into a Space, with the files and packages that it uses."""

import ast
import importlib.metadata
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from playground.checkpoints.loader import load_model
from playground.checkpoints.network_file import modules_in
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.errors import PlaygroundError, is_users_file, listing

FOLDER = "network"  # in the Space, whose app runs there
_PACKAGE = Path(__file__).parents[2]
# Libraries open such files in C or Rust, where Python does not see it.
_UNSEEN_SUFFIXES = (".safetensors", ".model", ".json", ".gguf", ".onnx", ".h5", ".pt")
_WEIGHT_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".npz", ".npy", ".safetensors")
_TRIAL = """import sys, playground
try:
    playground.load(sys.argv[1], device="cpu", context=int(sys.argv[2]) or None)
except playground.PlaygroundError as error:
    sys.exit(str(error))
"""


def copy_networks(
    specs: Sequence[ModelSpec], space: Path, say: Callable[[str], None]
) -> tuple[dict[str, str], dict[str, str]]:
    """Copy users' `model.py` networks, and the files that they read, into a Hugging Face Space's folder.

    Returns each one's name inside the Space, and their packages' versions.
    """
    files, folders, own_modules, uses_cwd = set[Path](), list[Path](), set[str](), False
    for spec in specs:
        assert spec.code
        if spec.tokenizer or spec.chat_template:
            raise PlaygroundError(
                f"{spec.name} goes into a Space as it is; leave out --tokenizer and --chat-template, "
                "and return the tokenizer from its function."
            )
        with _files_opened() as opened:
            load_model(replace(spec, device="cpu"), LoadHost())
        modules = modules_in(folder := spec.code.parent)
        own_modules |= modules.keys()
        sources = {spec.code, *(Path(module.__file__) for module in modules.values() if module.__file__)}
        used = [*opened, *(file for source in sources for file in _files_named(source, folder))]
        own = [file for file in used if _is_own(_whole(file), folder if file.is_absolute() else Path.cwd())]
        uses_cwd |= not all(map(Path.is_absolute, own))
        files |= sources | set(map(_whole, own))
        for path in sorted(_left_behind(sources, set(opened) - set(own))):
            say(f"{spec.name} uses {path}, which a Space lacks; keep it beside the file, and name it from __file__.")
        folders.append(folder)
    root = Path(os.path.commonpath([*folders, *[Path.cwd()] * uses_cwd]))
    if uses_cwd and root != Path.cwd():
        raise PlaygroundError(f"The network opens files by relative paths; run this in {root}, or use __file__.")
    for file in files:
        (target := space / FOLDER / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    say(f"Copied into {FOLDER}/: {listing(sorted(file.relative_to(root).as_posix() for file in files), 30)}.")
    names = {}
    for spec in specs:
        assert spec.code
        inside = f"{spec.code.relative_to(root).as_posix()}:{spec.function}"
        _try_copy(spec, inside, space / FOLDER)
        names[spec.name] = f"{FOLDER}/{inside}"
    return names, _packages([file for file in files if file.suffix == ".py"], own_modules, say)


def _whole(file: Path) -> Path:
    """A file's absolute path, with symbolic links unresolved, so that a link is copied under its own name."""
    return Path(os.path.normpath(file.absolute()))


def _is_own(file: Path, folder: Path) -> bool:
    """Whether a file belongs to a user's model code: it is in `folder`, not hidden, and of no installed package."""
    is_inside = file.is_relative_to(folder) and file.is_file() and is_users_file(str(file))
    return is_inside and not any(part.startswith((".", "__pycache__")) for part in file.relative_to(folder).parts)


def _left_behind(sources: set[Path], not_copied: set[Path]) -> set[str]:
    """The local paths that a network's code uses and the Space will lack: absolute paths, and uncopied weights."""
    named = {text for source in sources for text in _strings(source) if text[1:] and Path(text).is_absolute()}
    weights = {str(file) for file in not_copied if file.suffix in _WEIGHT_SUFFIXES}
    return set(filter(is_users_file, filter(os.path.exists, named | weights)))


@cache
def _listeners() -> list[list[Path]]:
    """Install an audit hook, once, and return a stack of lists. Files opened for reading are added to the top one."""
    listeners: list[list[Path]] = []

    def note(event: str, details: tuple[Any, ...]) -> None:
        if listeners and event == "open" and not isinstance(details[0], int) and not details[2] & os.O_WRONLY:
            listeners[-1].append(Path(os.fsdecode(details[0])))

    sys.addaudithook(note)
    return listeners


@contextmanager
def _files_opened() -> Iterator[list[Path]]:
    _listeners().append(opened := list[Path]())
    try:
        yield opened
    finally:
        _listeners().pop()


def _files_named(source: Path, folder: Path) -> list[Path]:
    """The weight and tokenizer files that a Python source file names in its string literals."""
    strings = _strings(source)
    names = [name for name in strings if name.endswith(_UNSEEN_SUFFIXES)]
    places = [base / part for base in (folder, source.parent, Path()) for part in ("", *strings)]
    return list(filter(os.path.isfile, (place / name for place in filter(os.path.isdir, places) for name in names)))


def _strings(source: Path) -> set[str]:
    return {node.value for node in _nodes(source) if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _nodes(source: Path) -> Iterator[ast.AST]:
    return ast.walk(ast.parse(source.read_bytes() if source.suffix == ".py" else ""))


def _packages(sources: list[Path], own_modules: set[str], say: Callable[[str], None]) -> dict[str, str]:
    """The installed version of each distribution that these files have imported."""
    nodes = [node for source in sources for node in _nodes(source)]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    own = {"playground", *sys.stdlib_module_names, *own_modules}
    imported = {name.partition(".")[0] for name in names} & sys.modules.keys() - own
    owners = importlib.metadata.packages_distributions()
    for name in sorted(imported - owners.keys()):
        say(f"The module {name} is neither beside the network nor from a package; add it to the Space yourself.")
    packages = {package for name in imported for package in owners.get(name, ())}
    return {package: importlib.metadata.version(package).partition("+")[0] for package in sorted(packages)}


def _try_copy(spec: ModelSpec, name: str, folder: Path) -> None:
    """Load the Space's copy of the user's model code in a fresh process, so that a missing file shows now."""
    path = os.pathsep.join(filter(None, [str(_PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-B", "-c", _TRIAL, name, str(spec.context or 0)]
    environment = os.environ | {"PYTHONPATH": path}
    trial = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if trial.returncode:
        raise PlaygroundError(
            f"The Space's copy of {spec.name} does not load: {trial.stderr.strip().rpartition(chr(10))[2]} "
            "Keep the files that it needs in its folder, under names that do not begin with a dot."
        )
