"""Direct logit attribution and the logit lens for a text's last position. `docs/inside.md` has the definitions.

The last token passes through the network once more, with recorders at its sites, and attends to the cached keys.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playground.model.executor import Executor, NativeExecutor, Work
from playground.model.interventions import Intervention
from playground.model.parallel.executor import ShardedExecutor
from playground.model.sites import Site, SiteEdit
from playground.model.switches import full_float32
from playground.model.transformer import Norm

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Split:
    """Direct logit attribution: a logit difference split among heads (by position read), MLPs and the rest."""

    reads: Array  # each head's, by layer, head and the position that it read
    mlps: Array  # by layer
    others: dict[str, float]  # the embedding, the biases, and any steering or edits


@dataclass(frozen=True)
class Readout:
    """The attention, logit lens and direct logit attribution at one position. `lacking` says why any is missing."""

    attention: Array | None = None  # [layer, head, position]
    lens: Array | None = None  # logits after each layer
    split: Split | None = None
    lacking: list[str] = field(default_factory=list)


class _LastToken:
    """The activations from a rerun of a text's last token: at `inputs` `before` any edits, and at `sites` `after`."""

    def __init__(self, executor: Executor, part: Work, sites: Iterable[Site], inputs: Iterable[Site] = ()) -> None:
        self.after: dict[Site, Tensor] = {}
        self.before: dict[Site, Tensor] = {}
        self.added: dict[str, Tensor] = {}  # to the residual stream, by each source of edits
        own = executor.edits_of(part)
        self.edited = {edit.site for edit in own}
        heads = [site for site in self.edited if site.kind == "head"]
        edits = [
            *(SiteEdit(site, partial(_record, self.before, site)) for site in inputs),
            *(one._replace(edit=partial(self._note_sum, one)) if one.site.kind == "resid" else one for one in own),
            *(SiteEdit(site, partial(_record, self.after, site)) for site in (*sites, *heads)),
        ]
        executor.rerun_last_token(replace(part, intervention=Intervention(edits=tuple(edits))))

    def _note_sum(self, edit: SiteEdit, x: Tensor, positions: Tensor) -> Tensor:
        edited = edit.edit(x.clone(), positions)
        self.added[edit.source] = self.added.get(edit.source, 0) + (edited - x)[-1]
        return edited


def _record(found: dict[Site, Tensor], site: Site, x: Tensor, _: Tensor) -> Tensor:
    found[site] = x[:, -1] if site.kind == "attention" else x[-1]
    return x


@full_float32()
def read_out(executor: Executor, part: Work, pair: tuple[int, int]) -> Readout:
    """Compute the attention, logit lens and direct attribution of two ids' logit difference after a cached text."""
    if isinstance(executor, ShardedExecutor):
        return _joined(executor.on_each_rank(read_out, replace(part, new=1), pair))
    if executor.is_foreign:
        lacks = "its logits cannot be split among its parts or read through the lens, and it shows no attention"
        return Readout(lacking=[f"This network is its owner's code, whose layers are unknown here, so {lacks}."])
    if not isinstance(executor, NativeExecutor):
        return _attention_alone(executor, part)
    network, layers = executor.network, range(executor.config.layers)
    stream = [Site("resid", layer) for layer in range(len(layers) + 1)]
    sites = [Site(kind, layer) for kind in ("attention", "z", "mlp") for layer in layers]
    last = _LastToken(executor, part, [*sites, stream[-1]], stream)
    attention = _array(torch.stack([last.after[Site("attention", layer)] for layer in layers]))
    outputs = torch.stack([last.before[site] for site in stream[1:]]).to(network.final_norm.weight.dtype)
    lens = _array(network.head(network.final_states(outputs))) if part.count else None  # one rank's is enough
    if executor.config.block == "post_norm":
        reason = "This model normalises its state after every sum, so its logits cannot be split among its parts."
        return Readout(attention, lens, lacking=[reason])
    return Readout(attention, lens, _split(executor, part, last, pair))


def _joined(readouts: list[Any]) -> Readout:
    """Merge the tensor-parallel ranks' attention and attribution results. Each has its own heads; the rest is equal."""
    first: Readout = readouts[0]
    split = first.split and replace(first.split, reads=np.concatenate([one.split.reads for one in readouts], 1))
    return replace(first, attention=np.concatenate([one.attention for one in readouts], 1), split=split)


def _attention_alone(executor: Executor, part: Work) -> Readout:
    sites = sorted(Site(*site) for site in executor.sites or () if site[0] == "attention")
    last = _LastToken(executor, part, sites).after if sites else {}
    rows = [last[site] for site in sites]
    attention = _array(torch.stack(rows)) if len({row.shape for row in rows}) == 1 else None
    missing = "split among its parts or read through the lens" + ", and it shows no attention" * (attention is None)
    return Readout(attention, lacking=[f"This model runs through transformers, where its logits cannot be {missing}."])


def _split(executor: NativeExecutor, part: Work, last: _LastToken, pair: tuple[int, int]) -> Split:
    network: Any = executor.network  # its layers are those of `linear`
    config, norm = executor.config, network.final_norm
    (between,), head_bias = lead_direction(executor, [pair])
    slots = torch.from_numpy(part.slots).to(executor.device)
    direction = direction_before(norm, last.after[Site("resid", config.layers)], between)
    bias = _dot(norm.bias, between) + float(head_bias)
    reads = []
    for layer, block in enumerate(network.blocks):
        out, own, z = block.attention_out, direction, last.after[Site("z", layer)]
        if config.block == "sandwich":
            bias += _dot(block.attention_out_norm.bias, direction)
            own = direction_before(block.attention_out_norm, out(z.view(1, -1).to(norm.weight.dtype))[0], direction)
        bias += _dot(out.bias, own)
        by_head = out.transposed_product(own).view(config.kv_heads, -1, config.head_size)
        values = executor.cache.values[layer].index_select(1, slots).float()
        reads.append(last.after[Site("attention", layer)] * (by_head @ values.mT).flatten(0, 1))
        for number, direct in enumerate((z * by_head.view(z.shape)).sum(-1)):
            if last.edited & {Site("z", layer), Site("z", layer, number), site := Site("head", layer, number)}:
                reads[layer][number] = 0  # an edit replaces what the head has read, so it counts at this position
                reads[layer][number, -1] = last.after[site] @ direction if site in last.edited else direct
    others = {"embedding": _dot(last.before[Site("resid", 0)], direction), "bias": bias}
    others |= {source: _dot(vector, direction) for source, vector in last.added.items()}
    mlps = torch.stack([last.after[Site("mlp", layer)] for layer in range(config.layers)])
    return Split(_array(torch.stack(reads)), _array(mlps @ direction), others)


def lead_direction(executor: NativeExecutor, pairs: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """For each pair of ids, the weights and the bias that give their logit difference from a final hidden state."""
    head: Any = executor.network.head
    first, second = torch.tensor(pairs, device=executor.device).T
    bias = torch.zeros_like(first) if head.bias is None else head.bias[first].float() - head.bias[second].float()
    return head.rows(first).float() - head.rows(second).float(), bias


def direction_before(norm: Norm, true_input: Tensor, direction: Tensor) -> Tensor:
    """Fold a LayerNorm or RMSNorm into a logit direction, so that the direction applies to the norm's input.

    The norm's scale is frozen at its value for `true_input`.
    """
    return norm.centred(norm.weight.float() * direction) * norm.scale(true_input)


def _dot(vector: Tensor | None, direction: Tensor) -> float:
    return 0.0 if vector is None else float(vector.float() @ direction)


def _array(tensor: Tensor) -> Array:
    array: Array = tensor.float().cpu().numpy()
    return array
