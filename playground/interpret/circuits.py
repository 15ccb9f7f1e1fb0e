"""Circuit discovery by edge attribution patching with integrated gradients (Hanna et al., 2024), and faithfulness.

One ranking keeps edges whose paths it then cuts. So the edges are pruned in rounds, and each round ranks those that
are left by what they carry within the circuit so far. Edges rank by size, so negative heads stay. But the many small
edges that go are mostly positive, so where faithfulness would fall below 1, the negative ones count for less.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playground.engine.engine_client import Program, Progress
from playground.engine.frontend import Frontend
from playground.engine.model_info import ModelInfo
from playground.engine.model_requests import ModelAccess
from playground.errors import PlaygroundError, brief
from playground.interpret.analysis import Baselines, PromptPair, baselines, finish, prompt_pairs
from playground.interpret.edges import EdgeGraph, EdgeRunner
from playground.model.executor import NativeExecutor
from playground.model.machine import free_memory, gigabytes
from playground.results import Drawable, Frame, frame

Edge = tuple[str, str, float]

_FIRST_STEPS, _LATER_STEPS = 5, 2  # of integration
_FIRST_CUTS = (8, 4)  # times the edges that are wanted
_SHRINK = 2**0.5  # at most, in each further round
_NEGATIVE_WEIGHTS = (1, 0.85, 0.7, 0.6, 0.5, 0.4)
_ROWS = 128  # of a pass, whose backward pass holds some hundred copies of each


@dataclass
class Circuit(Drawable):
    """A discovered circuit: the edges between heads and MLPs that explain a logit difference, and its faithfulness."""

    edges: list[Edge]  # source, target and score, largest first. A score is an estimate, as a share of the gap
    faithfulness: float  # measured, on the pairs that it was found on
    interval: tuple[float, float]  # 95%, over those pairs; NaN for a single pair
    clean: float  # the mean logit difference after the prompts
    contrast: float  # and after the contrasts
    possible_edges: int
    notices: list[str]
    model: Frontend | None = field(default=None, repr=False, compare=False)

    def __repr__(self) -> str:
        return (
            f"<Circuit of {len(self.edges):,} of {self.possible_edges:,} edges, faithfulness {self.faithfulness:.2f}>"
        )

    def test(self, prompts: Any, contrasts: Any, token: Any = None, versus: Any = None) -> float:
        """The circuit's faithfulness on held-out clean and corrupted prompts: the share of the logit gap restored."""
        assert self.model
        pairs = prompt_pairs(self.model, prompts, contrasts, token, versus)
        program = _program(partial(_test, pairs, self.edges), self.model.client.info, pairs, passes=4)
        tested: Circuit = finish(self.model, program)
        return tested.faithfulness

    def to_frame(self) -> Frame:
        """A DataFrame with a row per edge of the circuit: its source, target and score."""
        return frame(self.edges, ("source", "target", "score"))

    def to_dict(self) -> dict[str, Any]:
        """The circuit's edges, faithfulness and other fields as a dict of JSON values."""
        fields = {name: value for name, value in vars(self).items() if name != "model"}
        return fields | {"interval": None if math.isnan(self.interval[0]) else self.interval}


def find_circuit(model: Frontend, pairs: Sequence[PromptPair], edges: int) -> Circuit:
    """Find a circuit of `edges` edges for these prompt pairs by edge attribution patching, with a progress bar."""
    circuit: Circuit = finish(model, circuit_program(model.client.info, pairs, [edges]))
    circuit.model = model
    return circuit


def circuit_program(info: ModelInfo, pairs: Sequence[PromptPair], sizes: Sequence[int]) -> Program:
    """An engine job that finds a circuit for each number of edges in `sizes`, each a subset of the next larger."""
    if wrong := [size for size in sizes if type(size) is not int or size < 1]:
        raise PlaygroundError(f"edges must be a whole number from 1 up, not {brief(wrong[0])}.")
    return _program(partial(_search, pairs, sorted(set(sizes), reverse=True)), info, pairs, 60)


def _program(steps: Callable[..., Iterator[Any]], info: ModelInfo, pairs: Sequence[PromptPair], passes: int) -> Program:
    config = info.config
    info.check_has_known_parts()
    if info.sites is not None or config.block == "post_norm":
        cause = "normalises its state after every sum" if info.sites is None else "does not run on our own network"
        raise PlaygroundError(f"{info.name} {cause}, so it has no edges to cut; use patch.")
    if any(pair.clean.intervention for pair in pairs):
        raise PlaygroundError("A circuit is found in the intact model; switch ablation and steering off.")
    lengths = [len(pair.clean.tokens) for pair in pairs]
    weights = config.matrix_parameters + (2 * config.layers * config.heads * config.head_size) * config.width
    memory = 4 * (weights + max(_ROWS, *lengths) * config.layers * config.width * (10 * config.heads + 20))
    return Program.stepping(partial(steps, memory), passes=passes * (1 + sum(lengths) // _ROWS), memory=memory)


class _Pairs:
    """Evaluates candidate circuits on clean and corrupted prompt pairs, a few at a time, so memory stays bounded."""

    def __init__(self, runner: EdgeRunner, pairs: Sequence[PromptPair], base: Baselines) -> None:
        self.graph, self._runner, self._pairs, self._base = runner.graph, runner, pairs, base
        self.done = self.total = 0
        self.batches: list[list[int]] = []
        shapes = [(len(pair.clean.tokens), pair.first_difference) for pair in pairs]
        for number in sorted(range(len(pairs)), key=shapes.__getitem__):
            batch = self.batches[-1] if self.batches else [number]
            length, first = shapes[batch[0]]
            fits = (len(batch) + 1) * max(length - first, length // 4) <= _ROWS
            if self.batches and length == shapes[number][0] and fits:
                batch.append(number)
            else:
                self.batches.append([number])

    def run(self, mask: Tensor, steps: int) -> Generator[Progress, None, tuple[NDArray[np.float64], Tensor]]:
        """Each prompt pair's logit difference with only the edges in `mask`, and each edge's attribution score.

        The scores take `steps` steps of integrated gradients, and are zero without any.
        """
        subgraph, leads, scores = self._runner.subgraph(mask), np.empty(len(self._pairs)), torch.zeros(mask.shape)
        for numbers in self.batches:
            batch = self._runner.batch([self._pairs[at] for at in numbers], [self._base.ids[at] for at in numbers])
            tape: list[tuple[Tensor, Tensor]] = []
            own, changes = subgraph.run(batch, tape=tape if steps else None)
            leads[numbers] = own.cpu().numpy()
            for step in range(steps, 0, -1):
                if step < steps:
                    subgraph.run(batch, step / steps, tape)
                scores += subgraph.scores(tape, changes)
                yield Progress(self.done, self.total)
            self.done += 1
            yield Progress(self.done, self.total)
        return leads, scores / (max(1, steps) * float((self._base.clean - self._base.contrast).sum()))

    def circuit(self, edges: list[Edge], leads: NDArray[np.float64]) -> Circuit:
        base, possible = self._base, int(self.graph.all_edges.sum())
        (faithfulness,), ((low,), (high,)) = (figures.tolist() for figures in base.restored(leads[:, None]))
        means = float(base.clean.mean()), float(base.contrast.mean())
        return Circuit(edges, faithfulness, (low, high), *means, possible, base.notices)


def _prepared(pairs: Sequence[PromptPair], memory: int, model: ModelAccess) -> Generator[Progress, None, _Pairs]:
    executor = model.executor
    base = yield from baselines(model, pairs)
    assert isinstance(executor, NativeExecutor)  # the others have been refused by now
    if memory > (free := free_memory(executor.device)):
        raise PlaygroundError(
            f"A circuit needs {gigabytes(memory)} for this model and text, and {gigabytes(free)} is free; use patch."
        )
    runner = EdgeRunner(executor)
    for _ in range(executor.config.layers):
        runner.copy_next_layer()
        yield Progress(0, 1)
    return _Pairs(runner, pairs, base)


def _test(pairs: Sequence[PromptPair], edges: list[Edge], memory: int, model: ModelAccess) -> Iterator[Any]:
    runs = yield from _prepared(pairs, memory, model)
    runs.total = len(runs.batches)
    yield runs.circuit(edges, (yield from runs.run(runs.graph.mask_of(edges), 0))[0])


def _search(pairs: Sequence[PromptPair], sizes: list[int], memory: int, model: ModelAccess) -> Iterator[Any]:
    runs = yield from _prepared(pairs, memory, model)
    mask = runs.graph.all_edges
    sizes = sorted({min(size, int(mask.sum())) for size in sizes}, reverse=True)
    rounds = _rounds(int(mask.sum()), sizes)
    runs.total = len(runs.batches) * (1 + len(rounds))
    leads, scores = yield from runs.run(mask, _FIRST_STEPS)
    for size in rounds:
        edges = _pruned(runs.graph, scores, mask, size, runs.circuit([], leads).faithfulness)
        mask = runs.graph.mask_of(edges)
        leads, scores = yield from runs.run(mask, _LATER_STEPS if size > sizes[-1] else 0)
        if size in sizes:
            yield runs.circuit(edges, leads)


def _rounds(possible: int, sizes: list[int]) -> list[int]:
    """The number of edges after each round of pruning."""
    rounds = [factor * sizes[0] for factor in _FIRST_CUTS if factor * sizes[0] < possible]
    for wanted in sizes:
        size = rounds[-1] if rounds else possible
        count = max(1, math.ceil(math.log(size / wanted, _SHRINK) - 0.1))
        rounds += [round(wanted * (size / wanted) ** (left / count)) for left in reversed(range(count))]
    return list(dict.fromkeys(rounds))


def _pruned(graph: EdgeGraph, scores: Tensor, mask: Tensor, count: int, faithfulness: float) -> list[Edge]:
    """Prune a circuit to `count` edges, largest score first, chosen so that its estimated faithfulness is nearest 1."""
    indices, values = mask.nonzero(), scores[mask]
    sizes = (values.abs() * torch.where(values < 0, weight, 1) for weight in _NEGATIVE_WEIGHTS)
    choices = (size.argsort(descending=True, stable=True)[:count] for size in sizes)
    best = min(choices, key=lambda kept: round(abs(faithfulness - float(values.sum() - values[kept].sum()) - 1), 1))
    kept = sorted(zip(indices[best].tolist(), values[best].tolist(), strict=True), key=lambda edge: -abs(edge[1]))
    return [(graph.sources[source], graph.targets[target], score) for (target, source), score in kept]
