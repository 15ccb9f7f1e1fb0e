"""Hook points (sites): the named places in a forward pass where an activation can be read or replaced.

They are TransformerLens's hook points. `docs/inside.md` defines each.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from playground.errors import PlaygroundError, brief
from playground.model.config import ModelConfig

# Takes a float32 copy of an activation and its rows' positions, and returns its replacement.
Edit = Callable[[Tensor, Tensor], Tensor]

_NAME = re.compile(r"(resid|q|k|v|attention|z|mlp|neurons) (\d{1,9})|(head|z|neuron) (\d{1,9})\.(\d{1,9})", re.ASCII)
_FORMS = "resid L, q L, k L, v L, attention L, z L, z L.H, head L.H, mlp L, neurons L or neuron L.I"
SUBMODULE = -1  # as a layer, it marks a site of a user's own module, whose kind is a submodule's name


class Site(NamedTuple):
    """A hook point: names an activation of one layer, or of one of its heads or neurons."""

    kind: str
    layer: int
    unit: int | None = None  # the head or neuron

    def __str__(self) -> str:
        if self.layer == SUBMODULE:
            return self.kind
        if self.unit is None:
            return f"{self.kind} {self.layer}"
        return f"{self.kind.removesuffix('s')} {self.layer}.{self.unit}"

    @classmethod
    def named(cls, name: object, config: ModelConfig) -> "Site":
        """Parse a hook point's name, such as "resid 5". It must exist in a model of these sizes."""
        if not (match := isinstance(name, str) and _NAME.fullmatch(" ".join(name.lower().split()))):
            raise PlaygroundError(f"{brief(name)} is no site; name one as {_FORMS}.")
        kind, layer, *unit = filter(None, match.groups())
        site = cls("neurons" if kind == "neuron" else kind, int(layer), *map(int, unit))
        last, units = config.layers - (kind != "resid"), config.mlp_width if kind == "neuron" else config.heads
        if site.layer > last or (site.unit or 0) >= units:
            within = f" with {'neurons' if kind == 'neuron' else 'heads'} 0 to {units - 1}" if unit else ""
            raise PlaygroundError(
                f"There is no {site}, as this model has layers 0 to {last}{within}; name one of those."
            )
        return site


class SiteEdit(NamedTuple):
    """A function that edits an activation, with the hook point (site) that it acts on."""

    site: Site
    edit: Edit
    source: str = "edits"  # the name under which `why` lists what it adds to the residual stream


class _Applied(NamedTuple):
    rows: slice  # of the pass
    positions: Tensor
    unit: int | None  # the part of the site's tensor that it gets
    edit: Edit


class PassEdits:
    """The activation edits of one forward pass, by hook point. Each acts only on its own sequence's rows."""

    def __init__(self) -> None:
        self._by_site: dict[tuple[str, int, int | None], list[_Applied]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_site)

    def add(self, edits: Iterable[SiteEdit], rows: slice, positions: Tensor) -> None:
        """Register one sequence's activation edits. Those at one hook point run in this order."""
        for (kind, layer, unit), edit, _ in edits:
            own, column = (unit, None) if kind == "head" else (None, unit)  # a head's output is a tensor of its own
            self._by_site.setdefault((kind, layer, own), []).append(_Applied(rows, positions, column, edit))

    def has(self, layer: int, *kinds: str) -> bool:
        return any((kind, layer, None) in self._by_site for kind in kinds)

    def heads(self, layer: int) -> list[int]:
        """The heads of this layer whose output has an edit."""
        return [unit or 0 for kind, own, unit in self._by_site if (kind, own) == ("head", layer)]

    def apply(self, x: Tensor, kind: str, layer: int, head: int | None = None) -> Tensor:
        """The activation `x`, which has a row per token of the pass, after the edits at this hook point."""
        if not (entries := self._by_site.get((kind, layer, head))):
            return x
        x = x.clone()
        for rows, positions, unit, edit in entries:
            part = rows if unit is None else (rows, unit)
            x[part] = edit(x[part].to(torch.float32, copy=True), positions).to(x.dtype)
        return x

    def of_pattern(self, layer: int, rows: slice) -> Callable[[Tensor], Tensor] | None:
        """The edits of one sequence's attention pattern as one function, or None if it has none."""
        entries = [entry for entry in self._by_site.get(("attention", layer, None), ()) if entry.rows == rows]

        def edited(pattern: Tensor) -> Tensor:
            for entry in entries:
                pattern = entry.edit(pattern.to(torch.float32, copy=True), entry.positions)
            return pattern

        return edited if entries else None


NO_EDITS = PassEdits()
