"""Direct logit attribution and the logit lens for a sequence's last position. `docs/inside.md` has the definitions.

The last token goes through the network once more, alone, and reads the earlier keys and values from the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playground.model.attention import KVCache
from playground.model.interventions import EditedRows, Edits
from playground.model.rotary import Rotary
from playground.model.transformer import Block, Norm, Transformer

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Split:
    """A logit difference in parts."""

    reads: Array  # [layer, head, position]
    mlps: Array
    others: dict[str, float]  # the embedding, the biases, and any steering


@dataclass(frozen=True)
class Readout:
    """What an executor can tell of a position. It says in `lacking` why anything is missing."""

    attention: Array | None = None  # [layer, head, position]
    lens: Array | None = None  # logits after each layer
    split: Split | None = None
    lacking: list[str] = field(default_factory=list)


class _Recorder(Edits):
    """The taps and the attention of the one-token pass. It writes nothing to the cache."""

    def __init__(self, cache: KVCache, slots: Tensor, edits: Sequence[EditedRows]) -> None:
        super().__init__(edits, cache.config.head_size)
        self._cache, self._slots = cache, slots
        self.position = slots.new_tensor([len(slots) - 1])
        self.weights: list[Tensor] = []
        self.mixed: list[Tensor] = []
        self.mlps: list[Tensor] = []
        self.outputs: list[Tensor] = []

    def attend(self, layer: int, qkv: Tensor) -> Tensor:
        config, window = self._cache.config, self._cache.config.window_of(layer)
        queries = Rotary(config, self.position, window > 0).split(qkv)[0].float()
        keys = self._cache.keys[layer].index_select(1, self._slots).float()
        scores = queries.view(config.kv_heads, -1, config.head_size) @ keys.mT * config.score_scale
        if window:
            scores[..., :-window] = -torch.inf
        self.weights.append(scores.softmax(-1))  # [key head, its queries, position]
        return (self.weights[-1] @ self.values(layer)).view(1, -1).to(qkv.dtype)

    def values(self, layer: int) -> Tensor:
        return self._cache.values[layer].index_select(1, self._slots).float()

    def heads(self, layer: int, mixed: Tensor) -> Tensor:
        self.mixed.append(super().heads(layer, mixed))
        return mixed

    def mlp_output(self, layer: int, update: Tensor) -> Tensor:
        self.mlps.append(super().mlp_output(layer, update))
        return update

    def block_output(self, layer: int, x: Tensor) -> None:
        self.outputs.append(x.clone())  # steering changes it in place


def read_out(
    network: Transformer, cache: KVCache, slots: Tensor, x: Tensor, edits: Sequence[EditedRows], pair: tuple[int, int]
) -> Readout:
    """`x` is the last token's embedding, and `pair` the two ids whose logits are compared."""
    recorder = _Recorder(cache, slots, edits)
    embedding = network.placed(x, recorder.position)
    network.through_blocks(embedding.clone(), recorder.attend, recorder)
    attention = _array(torch.stack(recorder.weights).flatten(1, 2))
    lens = _array(network.head(network.final_states(torch.cat(recorder.outputs))))
    if network.config.block == "post_norm":
        reason = "This model normalises its state after every sum, so its logits cannot be split among its parts."
        return Readout(attention, lens, lacking=[reason])
    return Readout(attention, lens, _split(network, recorder, embedding[0], edits, pair))


def _split(
    network: Transformer, recorder: _Recorder, embedding: Tensor, edits: Sequence[EditedRows], pair: tuple[int, int]
) -> Split:
    config, head, norm = network.config, _untyped(network.head), network.final_norm
    ids = torch.tensor(pair, device=embedding.device)
    between = torch.sub(*head.rows(ids).float())
    direction = _through(norm, network, recorder.outputs[-1][0], between)
    bias = _dot(norm.bias, between) + (0 if head.bias is None else float(torch.sub(*head.bias[ids].float())))
    reads = []
    for layer, block in enumerate(network.blocks):
        assert isinstance(block, Block)
        out, own = _untyped(block.attention_out), direction
        if config.block == "sandwich":
            bias += _dot(block.attention_out_norm.bias, direction)
            own = _through(block.attention_out_norm, network, out(recorder.mixed[layer])[0], direction)
        bias += _dot(out.bias, own)
        per_head = out.pulled_back(own).view(config.kv_heads, -1, config.head_size)
        reads.append((recorder.weights[layer] * (per_head @ recorder.values(layer).mT)).flatten(0, 1))
    others = {"embedding": _dot(embedding, direction), "bias": bias}
    for part in edits:
        for layer, number in part.variant.heads:
            reads[layer][number] = 0
        if part.vector is not None:
            others["steering"] = 0 if part.is_from_start else _dot(part.vector, direction)
    return Split(_array(torch.stack(reads)), _array(torch.cat(recorder.mlps).float() @ direction), others)


def _through(norm: Norm, network: Transformer, true_input: Tensor, direction: Tensor) -> Tensor:
    """The direction before a norm that has the effect of this one after it, with the norm's scale held."""
    x, weighted = true_input.float(), norm.weight.float() * direction
    if not network.config.rms_norm:
        x, weighted = x - x.mean(), weighted - weighted.mean()
    return weighted / (x.square().mean() + network.config.norm_eps).sqrt()


def _dot(vector: Tensor | None, direction: Tensor) -> float:
    return 0.0 if vector is None else float(vector.float() @ direction)


def _array(tensor: Tensor) -> Array:
    array: Array = tensor.float().cpu().numpy()
    return array


def _untyped(layer: torch.nn.Module) -> Any:
    """Any of the classes in `linear`."""
    return layer
