"""Activation patching, and the total effect of ablating each head and MLP. `docs/causes.md` has the definitions."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from playground.engine.engine_client import Program, Progress
from playground.engine.frontend import Frontend
from playground.engine.model_info import ModelInfo
from playground.engine.model_requests import ModelAccess, ModelInput, finite, of_real_ids
from playground.errors import PlaygroundError
from playground.interpret.analysis import Baselines, PromptPair, baselines, finish, whole
from playground.interpret.reruns import Rerun, leads_after
from playground.interpret.why import Pair
from playground.model.sites import Site, SiteEdit
from playground.results import Drawable, Frame, frame


@dataclass
class Effects(Drawable):
    """The result of activation patching: the share of the clean-corrupted logit gap that each head and MLP restores."""

    clean: float  # the mean logit difference after the prompts
    contrast: float  # and after the contrasts
    effects: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # 95%, over the pairs; NaN for a single pair
    tokens: list[tuple[str, str]]  # each pair's token and rival
    words: list[str]  # the first prompt's tokens
    notices: list[str]
    patch_positions: Callable[[], Tensor] | None = field(default=None, repr=False, compare=False)

    def __repr__(self) -> str:
        largest = ", ".join(f"{name} {effect:+.2f}" for name, effect in self.largest(3))
        return f"<Effects on a lead of {self.clean:.2f} against {self.contrast:.2f} ({largest})>"

    @cached_property
    def by_position(self) -> Tensor | None:
        """The effect of patching the residual stream, by layer and position; None if the prompts differ in length.

        The tensor is computed on first access, as its cost grows with the square of the length.
        """
        return self.patch_positions() if self.patch_positions else None

    def largest(self, count: int) -> list[tuple[str, float]]:
        return sorted(self.effects.items(), key=lambda entry: -abs(entry[1]))[:count]

    def to_frame(self) -> Frame:
        """A DataFrame with a row for each head and MLP, with its patching effect."""
        rows = ((name, effect, *self.intervals[name]) for name, effect in self.effects.items())
        return frame(rows, ("component", "effect", "low", "high"))

    def to_dict(self) -> dict[str, Any]:
        """The patching results as a dict of JSON values, without those by position."""
        fields = {name: getattr(self, name) for name in ("clean", "contrast", "effects", "tokens", "words", "notices")}
        return fields | {"intervals": self.intervals if len(self.tokens) > 1 else None}


def patch(model: Frontend, pairs: Sequence[PromptPair]) -> Effects:
    """Run activation patching of each head and MLP on clean and corrupted prompt pairs, with a progress bar."""
    effects: Effects = finish(model, patching_program(model.client.info, pairs))
    if len({len(pair.clean.tokens) for pair in pairs}) == 1:
        effects.patch_positions = lambda: torch.tensor(finish(model, positions_program(model.client.info, pairs)))
    return effects


def patching_program(info: ModelInfo, pairs: Sequence[PromptPair], by_position: bool = False) -> Program:
    """An engine job for activation patching of each head and MLP and then, if asked, of each layer and position.

    For one prompt pair, each progress report has the effects just found.
    """
    # Before the output matrix a head is smaller, and the patch the same, unless a norm follows.
    sites = _components(info, "head" if info.config.block == "sandwich" else "z")
    program = _program(partial(_patch_components, pairs, sites), info, [pair.clean for pair in pairs], len(sites))
    return program.then(positions_program(info, pairs)) if by_position else program


def positions_program(info: ModelInfo, pairs: Sequence[PromptPair]) -> Program:
    """An engine job that patches the residual stream at each layer and position, for prompt pairs of one length."""
    if len({len(pair.clean.tokens) for pair in pairs}) > 1:
        raise PlaygroundError("by_position needs pairs of one length, and these differ; leave it out.")
    sites = [info.site(f"resid {layer}") for layer in range(info.config.layers + 1)]
    reruns = len(sites) * len(pairs[0].clean.tokens) // 2
    return _program(partial(_patch_positions, pairs, sites), info, [pair.clean for pair in pairs], reruns)


def total_effects_program(info: ModelInfo, text: ModelInput, pair: Pair) -> Program:
    """An engine job that zero-ablates each head and MLP in turn, and gives the drop in a logit difference.

    Each progress report has the drops that have just been measured.
    """
    sites = _components(info, "z")
    return _program(partial(_ablate_components, text, pair, sites), info, [text], len(sites))


def _components(info: ModelInfo, head_kind: str) -> dict[str, Site]:
    """The hook point (site) of each head and MLP, keyed by the component's name."""
    info.check_has_known_parts()
    sites: dict[str, str] = {}
    for layer in range(info.config.layers):
        sites |= {f"head {layer}.{head}": f"{head_kind} {layer}.{head}" for head in range(info.config.heads)}
        sites[f"mlp {layer}"] = f"mlp {layer}"
    return {name: info.site(site) for name, site in sites.items()}


def _program(steps: Callable[..., Iterator[Any]], info: ModelInfo, texts: Sequence[ModelInput], reruns: int) -> Program:
    lengths, config = [len(text.tokens) for text in texts], info.config
    per_token = 4 * config.layers * config.width * (6 + config.heads * (config.block == "sandwich"))
    return Program.stepping(steps, passes=sum(lengths) * reruns // 512, memory=(max(lengths) + 256) * per_token)


def _patched_leads(
    model: ModelAccess,
    pairs: Sequence[PromptPair],
    sites: Sequence[Site],
    reruns_of: Callable[[PromptPair, dict[Site, Tensor]], dict[int, Rerun]],
    names: Sequence[str] | range,
) -> Generator[Progress, None, tuple[Baselines, Any]]:
    """The unpatched logit differences, and an array of each prompt pair's logit difference under each patch.

    `reruns_of` gives a pair's patches by their column.
    """
    base = yield from baselines(model, pairs)
    leads = np.repeat(base.contrast[:, None], len(names), axis=1)  # a rerun that is left out would change nothing
    for number, (pair, row) in enumerate(zip(pairs, leads, strict=True)):
        reruns = reruns_of(pair, model.executor.activations([whole(pair.clean)], sites)[0])
        columns, done = list(reruns), (number + 1) * len(names) - len(reruns)
        for found in leads_after(model, whole(pair.contrast), base.ids[number], list(reruns.values())):
            row[new := [columns[index] for index in found]] = list(found.values())
            gap = base.clean[0] - base.contrast[0]
            news = {names[at]: float((row[at] - base.contrast[0]) / gap) for at in new} if len(pairs) == 1 else None
            yield Progress(done := done + len(found), leads.size, news)
    return base, leads


def _patch_components(pairs: Sequence[PromptPair], sites: dict[str, Site], model: ModelAccess) -> Iterator[Any]:
    def reruns_of(pair: PromptPair, clean: dict[Site, Tensor]) -> dict[int, Rerun]:
        edits = (SiteEdit(site, partial(_taken_from, clean[site])) for site in sites.values())
        return dict(enumerate(Rerun(edit, pair.first_difference) for edit in edits))

    base, leads = yield from _patched_leads(model, pairs, list(sites.values()), reruns_of, list(sites))
    (effects, interval), label = base.restored(leads), model.tokenizer.label
    yield Effects(
        clean=float(base.clean.mean()),
        contrast=float(base.contrast.mean()),
        effects=dict(zip(sites, effects.tolist(), strict=True)),
        intervals=dict(zip(sites, map(tuple, interval.T.tolist()), strict=True)),
        tokens=[(label(token), label(versus)) for token, versus in base.ids],
        words=[label(token) for token in pairs[0].clean.tokens],
        notices=base.notices,
    )


def _patch_positions(pairs: Sequence[PromptPair], sites: list[Site], model: ModelAccess) -> Iterator[Any]:
    length = len(pairs[0].clean.tokens)

    def reruns_of(pair: PromptPair, clean: dict[Site, Tensor]) -> dict[int, Rerun]:
        return {
            site.layer * length + position: Rerun(SiteEdit(site, partial(_taken_at, clean[site], position)), position)
            for site in sites
            for position in range(pair.first_difference, length)
        }

    base, leads = yield from _patched_leads(model, pairs, sites, reruns_of, range(len(sites) * length))
    yield base.restored(leads)[0].reshape(len(sites), length).astype(np.float32)


def _ablate_components(text: ModelInput, pair: Pair, sites: dict[str, Site], model: ModelAccess) -> Iterator[Any]:
    logits = model.executor.run_uncached([whole(text)]).float().cpu().numpy()
    (row,) = finite(of_real_ids(logits, model.tokenizer))
    token, versus = pair.settled(row)
    names, lead, losses = list(sites), float(row[token]) - float(row[versus]), dict[str, float]()
    reruns = [Rerun(SiteEdit(site, lambda x, _: torch.zeros_like(x)), 0) for site in sites.values()]
    for found in leads_after(model, whole(text), (token, versus), reruns):
        losses |= (news := {names[number]: lead - without for number, without in found.items()})
        yield Progress(len(losses), len(names), news)
    yield {name: losses[name] for name in names}


def _taken_from(clean: Tensor, _: Tensor, positions: Tensor) -> Tensor:
    return clean[positions]


def _taken_at(clean: Tensor, position: int, x: Tensor, positions: Tensor) -> Tensor:
    return torch.where((positions == position)[:, None], clean[position], x)
