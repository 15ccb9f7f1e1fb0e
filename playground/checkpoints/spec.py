"""`ModelSpec`, the options for loading a model, and `LoadHost`, the loader's callbacks for progress and memory."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from tqdm import tqdm

from playground.checkpoints.aliases import CODE_NAME, offered_name
from playground.errors import PlaygroundError
from playground.model.machine import free_memory


@dataclass(frozen=True)
class ModelSpec:
    name: str
    precision: str = "auto"
    tokenizer: str | Path | None = None
    revision: str | None = None
    device: str | None = None
    heads: int | None = None
    adapter: str | Path | None = None
    chat_template: str | Path | None = None
    draft: str | Path | None = None
    devices: int = 1
    context: int | None = None
    code: Path | None = None  # the file to run. Only `of_operator` sets it: a name alone never runs code.

    @classmethod
    def of_operator(cls, name: str, **options: Any) -> Self:
        """A spec for a model name from a trusted source, Python or the command line, which may be `model.py:load`.

        Loading such a spec runs that file, so never pass a web visitor's text as `name`.
        """
        code = CODE_NAME.fullmatch(name)
        return cls(name, **options, code=Path(code[1]).expanduser().resolve() if code else None)

    @property
    def function(self) -> str:
        """The name of the function that returns the network: `load` in `model.py:load`."""
        return self.name.rpartition(":")[2]

    @property
    def revision_suffix(self) -> str:
        """The suffix `@REVISION` for the model's display name; empty if there is no revision or the name has one."""
        return f"@{self.revision}" if self.revision and "@" not in self.name else ""


def by_offered_name(specs: Sequence[ModelSpec]) -> dict[str, ModelSpec]:
    offered = {offered_name(spec.name): spec for spec in specs}
    if len(offered) < len(specs):
        raise PlaygroundError("Two of the models would be offered under one name; rename a folder or drop one.")
    return offered


class LoadHost:
    """The loader's callbacks for download progress and memory. These defaults suit a terminal."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None

    def downloading(self, name: str, done: int, total: int) -> None:
        if self._bar is None:
            self._bar = tqdm(desc=f"Downloading {name}", total=total, unit="B", unit_scale=True)
        self._bar.update(done - self._bar.n)
        if done >= total:
            self._bar.close()
            self._bar = None

    def available(self, device: torch.device) -> int:
        """The bytes of memory that a model may take on this device."""
        return free_memory(device)

    def available_each(self, device: torch.device, ranks: int) -> int:
        """The bytes that each tensor-parallel rank may take: a GPU's free memory, or an equal share of the host's."""
        if device.type != "cuda" or ranks == 1:
            return self.available(device) // ranks
        return min(self.available(torch.device("cuda", (device.index or 0) + rank)) for rank in range(ranks))

    def reserving_memory(self, needed: int, device: torch.device) -> AbstractContextManager[None]:
        """A context manager around reading the weights, in which a server first frees `needed` bytes."""
        return nullcontext()
