"""Changes to the network that hold for one sequence: components switched off, and a steering vector."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from playground.model.transformer import Taps


class Contrast(NamedTuple):
    """Two texts, each behind a start token, whose difference at a layer's input is a steering vector."""

    toward: tuple[int, ...]
    away: tuple[int, ...]
    layer: int
    cache_salt: int = 0  # the vector is cached, and visitors must not share it


@dataclass(frozen=True)
class Variant:
    heads: tuple[tuple[int, int], ...] = ()  # switched off, by layer and number
    mlps: tuple[int, ...] = ()
    contrast: Contrast | None = None
    strength: float = 0

    @cached_property
    def tag(self) -> int:
        """Added to a sequence's first id, it gives the variant a root of its own in the prefix cache."""
        return int.from_bytes(hashlib.sha256(repr(self).encode()).digest()) << 160


class EditedRows(NamedTuple):
    rows: slice  # of the pass
    is_from_start: bool  # whether the first of them is its sequence's first position
    variant: Variant
    vector: Tensor | None  # for steering, at its strength


class Edits(Taps):
    """Applies each sequence's variant to its own rows, so that variants share a pass."""

    def __init__(self, parts: Sequence[EditedRows], head_size: int) -> None:
        self._parts, self._head_size = parts, head_size

    def block_input(self, layer: int, x: Tensor) -> Tensor:
        for rows, is_from_start, variant, vector in self._parts:
            if vector is not None and variant.contrast and variant.contrast.layer == layer:
                x[rows.start + is_from_start : rows.stop] += vector
        return x

    def heads(self, layer: int, mixed: Tensor) -> Tensor:
        for part in self._parts:
            for head in (head for own, head in part.variant.heads if own == layer):
                mixed[part.rows, head * self._head_size : (head + 1) * self._head_size] = 0
        return mixed

    def mlp_output(self, layer: int, update: Tensor) -> Tensor:
        for part in self._parts:
            if layer in part.variant.mlps:
                update[part.rows] = 0
        return update


class MeanInput(Taps):
    """Notes a layer's mean input over all positions but the first."""

    def __init__(self, layer: int) -> None:
        self._layer = layer

    def block_input(self, layer: int, x: Tensor) -> Tensor:
        if layer == self._layer:
            self.mean = x[1:].float().mean(0)
        return x
