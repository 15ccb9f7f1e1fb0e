"""Resolve a model name (an alias, a Hub id, a path, or `PATH@step200` for a training snapshot) to its files."""

import re
from dataclasses import dataclass
from pathlib import Path

from playground.errors import PlaygroundError, brief, suggestion
from playground.files import ASSETS

_PYTHIA_SIZES = ("14m", "31m", "70m", "160m", "410m", "1b", "1.4b", "2.8b", "6.9b", "12b")
SNAPSHOTS = "snapshots"
CODE_NAME = re.compile(r"(.+\.py):(\w+)")  # a file, and its function that returns a network
LOG_FILE = "log.csv"
LOG_COLUMNS = ("step", "seconds", "bytes_seen", "train_bits_per_byte", "validation_bits_per_byte")


@dataclass(frozen=True)
class Repository:
    id: str
    revision: str | None = None
    file: str | None = None  # a GGUF in it

    def __str__(self) -> str:
        return self.id + (f"/{self.file}" if self.file else "") + (f"@{self.revision}" if self.revision else "")


ALIASES: dict[str, Repository | Path] = {
    **{f"pythia-{size}": Repository(f"EleutherAI/pythia-{size}") for size in _PYTHIA_SIZES},
    **{f"pythia-{size}-deduped": Repository(f"EleutherAI/pythia-{size}-deduped") for size in _PYTHIA_SIZES[2:]},
    "gpt-j-6b": Repository("EleutherAI/gpt-j-6b", "float16"),  # 12 GB; `main` holds twice that
    "gpt-neo-125m": Repository("EleutherAI/gpt-neo-125m"),
    "smollm2-135m-instruct": Repository("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "tales-byte": ASSETS / "tales-byte",
    "gpt2": Repository("openai-community/gpt2"),
}


def locate(name: str | Path, revision: str | None = None, what: str = "model") -> Repository | Path:
    """The Hub repository or path that a model name means. An alias wins over a folder; write ./gpt2 for that."""
    if not isinstance(name, str | Path) or not str(name).strip():
        raise PlaygroundError(f"A {what} is named by an alias, a Hub id or a path, not {brief(name)}.")
    origin: Repository | Path | None = _local(name)
    if CODE_NAME.fullmatch(str(name)) or (origin and str(name).endswith(".py") and Path(name).is_file()):
        raise PlaygroundError(
            f"{brief(str(name), 200)} is Python code. That is run only as the model itself, when the operator names "
            "it and its function: --model model.py:load, or playground.load in Python."
        )
    if origin is None:
        base, _, suffix = str(name).strip().partition("@")
        if suffix and revision and suffix != revision:
            raise PlaygroundError(f"{name} already names a revision, so it cannot also be {revision}; give one.")
        revision = suffix or revision
        origin = ALIASES.get(base) or _local(base) or _on_the_hub(base, what)
    if isinstance(origin, Repository):
        return Repository(origin.id, revision or origin.revision, origin.file)
    return _snapshot(name, origin, revision) if revision else origin


def usual_draft(name: str, revision: str | None) -> str | None:
    """The alias of the draft model for speculative decoding with this model: pythia-70m for larger Pythias, or None."""
    origin = None if CODE_NAME.fullmatch(name) else locate(name, revision)
    larger = [ALIASES[f"pythia-{size}{kind}"] for size in _PYTHIA_SIZES[3:] for kind in ("", "-deduped")]
    return "pythia-70m" if origin in larger else None


def offered_name(name: str) -> str:
    """The name under which a server lists a model: a local path's base name, or else the name as given."""
    if code := CODE_NAME.fullmatch(name):
        return f"{Path(code[1]).name}:{code[2]}"
    if path := _local(name):
        return path.resolve().name
    base, _, revision = name.partition("@")
    return f"{path.resolve().name}@{revision}" if base and (path := _local(base)) else name


def gguf_parts(name: str) -> list[str]:
    """The file names of all parts of a split GGUF, given any one; a single file gives itself."""
    split = re.fullmatch(r"(.+)-\d{5}-of-(?!00000)(\d{5})\.gguf", name)
    return [f"{split[1]}-{part + 1:05}-of-{split[2]}.gguf" for part in range(int(split[2]))] if split else [name]


def _snapshot(name: str | Path, model: Path, revision: str) -> Path:
    steps, step = snapshot_steps(model), step_of(revision)
    if not steps:
        raise PlaygroundError(f"{name} is on this computer and has no revision {revision}; leave the revision out.")
    if step is None or step not in steps:
        nearest = sorted(sorted(steps, key=lambda kept: abs(kept - (step or 0)))[:5])
        choices = ", ".join(f"step{kept}" for kept in nearest)
        raise PlaygroundError(f"{model} has no snapshot {revision}; choose one that was kept, such as {choices}.")
    return snapshot_folder(model, step)


def _local(name: str | Path) -> Path | None:
    try:
        path = Path(name).expanduser()
        return path if name not in ALIASES and path.exists() else None
    except (OSError, ValueError, RuntimeError):  # too long, a NUL, an unknown ~user
        return None


def _on_the_hub(name: str, what: str) -> Repository:
    if gguf := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)/((?:\w[\w.-]*/)*\w[\w.+-]*\.gguf)", name):
        return Repository(gguf[1], file=gguf[2])
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not name.endswith(
        (".pt", ".pth", ".bin", ".safetensors", ".tar", ".gguf")
    ):
        return Repository(name)
    raise PlaygroundError(
        f"There is no {what} {brief(name, 200)}{suggestion(name, ALIASES)}; "
        "give an alias such as pythia-160m, a Hub id such as EleutherAI/pythia-1b, or a path that exists."
    )


def snapshot_folder(model: Path, step: int) -> Path:
    return model / SNAPSHOTS / f"step{step}"


def snapshot_steps(model: Path) -> list[int]:
    """The training steps, in order, of a model folder's saved snapshots. One without its config is unfinished."""
    names = (config.parent.name for config in (model / SNAPSHOTS).glob("*/config.json"))
    return sorted(step for name in names if (step := step_of(name)) is not None)


def step_of(revision: str) -> int | None:
    match = re.fullmatch(r"step(0|[1-9][0-9]{0,11})", revision)
    return int(match[1]) if match else None
