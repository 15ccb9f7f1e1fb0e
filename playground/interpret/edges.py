"""The network as a graph of edges through the residual stream, and forward passes with some edges patched.

An edge outside the circuit carries its source's output on the corrupted prompt. So a pass needs only each source's
difference from that run, from the first changed token on, and only for nodes on a path through the circuit.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from playground.interpret.analysis import PromptPair, whole
from playground.interpret.attribution import lead_direction
from playground.model.attention import attend
from playground.model.config import ModelConfig
from playground.model.executor import NativeExecutor
from playground.model.operations import Operations, Rowwise
from playground.model.rotary import Rotary
from playground.model.sites import Site
from playground.model.switches import full_float32


class EdgeGraph:
    """The model as a graph for circuit discovery: its nodes' outputs (sources) and inputs (targets), in order.

    A set of edges is a mask [target, source].
    """

    def __init__(self, config: ModelConfig) -> None:
        self.sources, self.targets, upstream = ["embedding"], list[str](), list[int]()
        for layer in range(config.layers):
            before, heads = len(self.sources), [f"head {layer}.{head}" for head in range(config.heads)]
            self.targets += [*(f"{head} {kind}" for head in heads for kind in "qkv"), f"mlp {layer}"]
            upstream += [before] * 3 * len(heads) + [before + len(heads) * _mlp_reads_heads(config)]
            self.sources += [*heads, f"mlp {layer}"]
        self.targets.append("logits")
        self.all_edges = torch.arange(len(self.sources)) < torch.tensor([*upstream, len(self.sources)])[:, None]
        nodes = {name: number for number, name in enumerate(self.sources)}
        self._nodes = [nodes[" ".join(target.split()[:2])] for target in self.targets[:-1]]  # that each target feeds
        self._heads, self._shared_scale = config.heads, config.block == "sandwich"

    def mask_of(self, edges: Sequence[Sequence[Any]]) -> Tensor:
        """A boolean [target, source] matrix of these edges, each a tuple that begins with both nodes' names."""
        sources, targets = ({name: at for at, name in enumerate(names)} for names in (self.sources, self.targets))
        mask = torch.zeros_like(self.all_edges)
        mask[[targets[edge[1]] for edge in edges], [sources[edge[0]] for edge in edges]] = True
        return mask

    def live_sources(self, mask: Tensor) -> list[int]:
        """The indices of the nodes that lie on a path of the mask's edges from the embedding to the logits."""
        feeds = torch.zeros(len(self.sources), len(self.sources)).index_add_(
            0, torch.tensor(self._nodes), mask[:-1].float()
        )
        if self._shared_scale:  # a norm after the heads' sum lets each one's input move the outputs of all
            heads = feeds[1:].unflatten(0, (-1, self._heads + 1))[:, :-1]
            heads += heads.sum(1, keepdim=True)
        reached, useful = torch.arange(len(feeds)) == 0, mask[-1].clone()
        for node in range(1, len(feeds)):
            reached[node] = feeds[node][reached].any()
        for node in reversed(range(len(feeds))):
            useful |= useful[node] & (feeds[node] > 0)
        live = reached & useful
        if self._shared_scale:
            heads = live[1:].unflatten(0, (-1, self._heads + 1))[:, :-1]
            heads |= heads.any(1, keepdim=True)
        return [0, *(1 + live[1:].nonzero()[:, 0]).tolist()]


def _mlp_reads_heads(config: ModelConfig) -> bool:
    return config.block in ("sequential", "sandwich")


class _Layer(NamedTuple):
    """One block's weights in float32, with the attention's cut by head. Heads that share keys each get a copy."""

    attention_norm: Rowwise
    qkv: Tensor  # [head, q or k or v, width, size]
    qkv_bias: Tensor  # [head, q or k or v, 1, size]
    out: Tensor  # [head, size, width]
    mlp: Rowwise  # with its norms


class Batch(NamedTuple):
    """A batch of clean and corrupted prompt pairs of one length, with the corrupted run's activations."""

    first: int  # position that differs in any of them
    contrast: dict[Site, Tensor]  # [pair, position, ...]
    embedding_change: Tensor  # from `first` on
    direction: Tensor  # with `bias`, it reads each pair's logit difference
    bias: Tensor


class _Step(NamedTuple):
    """Nodes of a circuit that read the residual stream in parallel: a layer's kept heads, its MLP, or the logits."""

    targets: list[int]
    inputs: Tensor  # the mask of the edges into them, from the live sources before them
    outputs: slice  # among the live sources
    run: Callable[[Batch, Tensor], Tensor]  # from the changes of their inputs to the changes of their outputs


class EdgeRunner:
    """A builder of forward passes in which only a circuit's edges stay clean, from a float32 copy of the weights."""

    def __init__(self, executor: NativeExecutor) -> None:
        self._executor, self._config, self.graph = executor, executor.config, EdgeGraph(executor.config)
        self._blocks: list[Any] = list(executor.network.blocks)
        self._operations, self._layers = Operations(self._config), list[_Layer]()

    def copy_next_layer(self) -> None:
        """Copy the next block's weights to float32. Must be called once for each layer, before any other method."""
        config, block = self._config, self._blocks[len(self._layers)]
        heads, shared = torch.arange(config.heads), torch.arange(config.heads) * config.kv_heads // config.heads
        rows = torch.stack([heads, config.heads + shared, config.heads + config.kv_heads + shared], 1)
        (qkv, qkv_bias), (out, _), into, out_of = (
            layer.dense() for layer in (block.qkv, block.attention_out, block.mlp_in, block.mlp_out)
        )
        norm = self._norm(getattr(block, "mlp_norm", block.attention_norm))
        activation = self._operations.activation(config.mlp_width, config.gated_mlp)
        last = self._norm(block.mlp_out_norm) if config.block == "sandwich" else lambda x: x
        self._layers.append(
            _Layer(
                self._norm(block.attention_norm),
                qkv.unflatten(0, (-1, config.head_size))[rows].mT,
                qkv_bias.view(-1, 1, config.head_size)[rows],
                out.T.unflatten(0, (config.heads, -1)),
                lambda x: last(F.linear(activation(F.linear(norm(x), *into)), *out_of)),
            )
        )

    def batch(self, pairs: Sequence[PromptPair], ids: Sequence[tuple[int, int]]) -> Batch:
        layers, first = range(self._config.layers), min(pair.first_difference for pair in pairs)
        sites = [*(Site(kind, layer) for kind in ("resid", "z", "mlp") for layer in layers), Site("resid", len(layers))]
        found = self._executor.activations([whole(pair.contrast) for pair in pairs], sites)
        contrast = {site: torch.stack([own[site] for own in found]) for site in sites}
        clean = self._executor.activations([whole(pair.clean) for pair in pairs], sites[:1])
        change = torch.stack([own[sites[0]] for own in clean]) - contrast[sites[0]]
        return Batch(first, contrast, change[:, first:], *lead_direction(self._executor, ids))

    def subgraph(self, mask: Tensor) -> "Subgraph":
        live, steps, heads = self.graph.live_sources(mask), [], self._config.heads
        edges = mask[:, live].to(self._executor.device, torch.float32)

        def add(targets: list[int], sources: list[int], run: Callable[[Batch, Tensor], Tensor]) -> None:
            start = live.index(sources[0]) if sources else len(live)
            steps.append(_Step(targets, edges[targets, :start], slice(start, start + len(sources)), run))

        for layer, weights in enumerate(self._layers):
            source, target = 1 + layer * (heads + 1), layer * (3 * heads + 1)
            if own := [head for head in range(heads) if source + head in live]:
                if len(own) < heads:
                    weights = weights._replace(
                        qkv=weights.qkv[own], qkv_bias=weights.qkv_bias[own], out=weights.out[own]
                    )
                targets = [target + 3 * head + kind for head in own for kind in range(3)]
                add(targets, [source + head for head in own], partial(self._heads, layer, own, weights))
            if source + heads in live:
                add([target + 3 * heads], [source + heads], partial(self._mlp, layer))
        add([len(mask) - 1], [], self._leads)
        return Subgraph(live, steps, mask)

    def _heads(self, layer: int, own: list[int], weights: _Layer, batch: Batch, changes: Tensor) -> Tensor:
        config, block = replace(self._config, heads=len(own), kv_heads=len(own)), self._blocks[layer]
        stream, (_, pairs, new, width) = batch.contrast[Site("resid", layer)], changes.shape
        inputs = weights.attention_norm(stream[:, batch.first :] + changes).view(len(own), 3, -1, width)
        earlier = torch.einsum("ptw,hkws->hkpts", weights.attention_norm(stream[:, : batch.first]), weights.qkv)
        qkv = torch.cat([earlier, (inputs @ weights.qkv).unflatten(2, (pairs, new))], 3) + weights.qkv_bias[:, :, None]
        qkv = qkv.permute(2, 3, 1, 0, 4).flatten(2)
        if block.qk_norm:
            qkv = Operations(config).qk_norm(block.qk_norm.query_weight.float(), block.qk_norm.key_weight.float())(qkv)
        rotary = Rotary(config, torch.arange(stream.shape[1], device=stream.device), config.window_of(layer) > 0)
        queries, keys, values = (part.permute(2, 0, 1, 3).flatten(0, 1) for part in rotary.split(qkv))
        z = attend(config, layer, queries[:, batch.first :], keys - keys[:, :1].detach(), values)
        z = z.view(new, len(own), pairs, -1).permute(1, 2, 0, 3).flatten(1, 2)
        before = batch.contrast[Site("z", layer)][:, batch.first :, own].flatten(0, 1).transpose(0, 1)
        if config.block != "sandwich":
            return ((z - before) @ weights.out).view(len(own), pairs, new, width)
        norm, outputs = block.attention_out_norm, (z @ weights.out, before @ weights.out)
        now, then = (norm.weight * norm.centred(output) * norm.scale(output.sum(0)) for output in outputs)
        return torch.as_tensor(now - then).view(len(own), pairs, new, width)

    def _mlp(self, layer: int, batch: Batch, changes: Tensor) -> Tensor:
        stream, after, output = (
            batch.contrast[site][:, batch.first :]
            for site in (Site("resid", layer), Site("resid", layer + 1), Site("mlp", layer))
        )
        return (
            self._layers[layer].mlp((after - output if _mlp_reads_heads(self._config) else stream) + changes) - output
        )

    def _leads(self, batch: Batch, changes: Tensor) -> Tensor:
        last = batch.contrast[Site("resid", self._config.layers)][:, -1] + changes[0, :, -1]
        return (self._norm(self._executor.network.final_norm)(last) * batch.direction).sum(-1) + batch.bias

    def _norm(self, norm: Any) -> Rowwise:
        return self._operations.norm(norm.weight.float(), None if norm.bias is None else norm.bias.float())


class Subgraph:
    """A circuit prepared for forward passes, in which all edges outside it carry the corrupted prompt's activations."""

    def __init__(self, live: list[int], steps: list[_Step], mask: Tensor) -> None:
        self._live, self._steps, self._mask = live, steps, mask

    @full_float32()
    def run(
        self, batch: Batch, share: float = 1, tape: list[tuple[Tensor, Tensor]] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run the circuit: each prompt pair's logit difference, and each node's change from the corrupted run.

        The embedding goes `share` of the way from corrupted to clean. A `tape` list gets each step's input and output,
        for `scores`.
        """
        changes = batch.embedding_change.new_empty(len(self._live), *batch.embedding_change.shape)
        changes[0] = share * batch.embedding_change
        for step in self._steps:
            inputs = torch.tensordot(step.inputs, changes[: step.outputs.start], 1).requires_grad_(tape is not None)
            with torch.set_grad_enabled(tape is not None):
                outputs = step.run(batch, inputs)
            if tape is not None:
                tape.append((inputs, outputs))
            if step is not self._steps[-1]:
                changes[step.outputs] = outputs.detach()
        return outputs.detach(), changes

    @full_float32()
    def scores(self, tape: list[tuple[Tensor, Tensor]], changes: Tensor) -> Tensor:
        """Each edge's attribution score: its source's change times the logit difference's gradient at its target.

        `tape` and `changes` come from `run`.
        """
        flat, slopes = changes.flatten(1), torch.zeros_like(changes)
        scores = flat.new_zeros(len(self._mask), len(self._live))
        for step in reversed(self._steps):
            inputs, outputs = tape.pop()
            downstream = torch.ones_like(outputs) if step is self._steps[-1] else slopes[step.outputs]
            slope, start = torch.autograd.grad(outputs, inputs, downstream)[0].flatten(1), step.outputs.start
            slopes[:start].flatten(1).addmm_(step.inputs.T, slope)
            scores[step.targets, :start] = slope @ flat[:start].T
        return torch.zeros(self._mask.shape).index_copy_(1, torch.tensor(self._live), scores.cpu()) * self._mask
