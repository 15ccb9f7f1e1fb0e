"""Changes to the forward pass that hold for one sequence: ablation, a steering vector, and the caller's own edits."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from playground.errors import PlaygroundError, brief
from playground.model.sites import Edit, Site, SiteEdit


class MeanOf(NamedTuple):
    """A key for mean activations: those at some hook points, averaged over a text's tokens but its start token."""

    tokens: tuple[int, ...]
    sites: tuple[Site, ...]
    cache_salt: int  # the mean is cached, and visitors must not share it


class Steering(NamedTuple):
    """Activation addition: `strength` times the difference of two mean activations, added at all positions but 0."""

    toward: MeanOf
    away: MeanOf
    strength: float


@dataclass(frozen=True)
class Intervention:
    """One sequence's ablations, steering vector and activation edits. Without `edits` it pickles as plain data."""

    ablated: tuple[Site, ...] = ()  # set to zero, or with a `reference` to their means
    reference: MeanOf | None = None  # it names their whole layers
    steering: Steering | None = None
    edits: tuple[SiteEdit, ...] = field(default=(), repr=False)
    run_id: int = 0  # stands for `edits`, as nobody can tell whether two functions do the same

    @cached_property
    def tag(self) -> int:
        """A hash of the intervention. Added to a sequence's first id, it keeps its prefix cache entries apart."""
        return int.from_bytes(hashlib.sha256(repr(self).encode()).digest()) << 160

    def site_edits(self, mean: Callable[[MeanOf], dict[Site, Tensor]]) -> list[SiteEdit]:
        """The ablations, steering and user's edits as hook functions with their hook points, in the order they act."""
        means = mean(self.reference) if self.reference else None
        edits = [SiteEdit(site, partial(_ablated, site, means)) for site in self.ablated]
        if self.steering:
            toward, away, strength = self.steering
            (site,) = toward.sites
            vector = strength * (mean(toward)[site] - mean(away)[site])
            edits.append(SiteEdit(site, partial(_steered, vector), "steering"))
        return [*edits, *self.edits]


def _ablated(site: Site, means: dict[Site, Tensor] | None, x: Tensor, _: Tensor) -> Tensor:
    if means is None:
        return torch.zeros_like(x)
    mean = means[site._replace(unit=None)]
    return (mean if site.unit is None else mean[site.unit]).expand_as(x)


def _steered(vector: Tensor, x: Tensor, positions: Tensor) -> Tensor:
    return x + vector * (positions > 0)[:, None]


def checked_edit(site: Site, edit: object) -> SiteEdit:
    """Wrap a user's activation hook, so that its failures and wrong results name the hook point (site)."""
    if not callable(edit):
        raise PlaygroundError(f"The edit of {site} must be a function of (x, positions), not {brief(edit)}.")
    return SiteEdit(site, partial(_call_checked, site, edit))


def _call_checked(site: Site, edit: Edit, x: Tensor, positions: Tensor) -> Tensor:
    try:
        result: object = edit(x, positions.clone())
    except Exception as error:
        raise PlaygroundError(f"The edit of {site} failed ({brief(error, 200)}); repair it.") from error
    if getattr(result, "shape", None) != x.shape:
        found = f"the shape {list(result.shape)}" if hasattr(result, "shape") else brief(result)
        raise PlaygroundError(f"The edit of {site} returned {found}; it must return a tensor of shape {list(x.shape)}.")
    return torch.as_tensor(result).to(x)
