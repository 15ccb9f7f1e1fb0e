"""An executor whose tensors are in several processes, and its counterpart in each of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from playground.interpret.attribution import Readout
from playground.model.config import ModelConfig
from playground.model.executor import NativeExecutor, Work
from playground.model.parallel.ranks import Ranks
from playground.model.parallel.shards import Share


class ShardedExecutor:
    """Every rank gets every pass, and keeps its own heads' keys and values in the slots that the runner chose."""

    runs_variants = True
    draft_ids = None

    def __init__(self, ranks: Ranks, config: ModelConfig, device: torch.device, slots: int, slot_bytes: int) -> None:
        self.ranks, self.config, self.device = ranks, config, device
        self.slots, self.slot_bytes = slots, slot_bytes

    def run(self, work: Sequence[Work]) -> Tensor | None:
        if not work:
            return None
        logits = self.ranks.ask(("run", [_for_sending(part) for part in work]))[0]
        return None if logits is None else torch.from_numpy(logits)

    def similarity(self, part: Work) -> float:
        return float(self.ranks.ask(("similarity", _for_sending(part)))[0])

    def read_out(self, part: Work, pair: tuple[int, int]) -> Readout:
        """What concerns single heads is joined. All the rest is the same on every rank."""
        readouts = self.ranks.ask(("read_out", _for_sending(replace(part, new=1)), pair))
        first: Readout = readouts[0]
        split = first.split and replace(first.split, reads=np.concatenate([one.split.reads for one in readouts], 1))
        return replace(first, attention=np.concatenate([one.attention for one in readouts], 1), split=split)

    def held_bytes(self) -> list[dict[str, int]]:
        """For each rank: the "blocks", all "weights", and one token's "keys_and_values"."""
        return self.ranks.ask(("held_bytes",))


def _for_sending(part: Work) -> Work:
    """Without what this pass does not read. As another model's draft, it gives all logits."""
    reads_soft_rows = part.soft_rows is not None and len(part.slots) - part.new < len(part.soft_rows)
    soft_rows = part.soft_rows if reads_soft_rows else None
    return replace(part, tokens=part.tokens[: len(part.slots)], soft_rows=soft_rows, is_draft=False)


class Shard:
    """Answers a `ShardedExecutor`. After each all-reduce the ranks have the same states, so rank 0 gives the logits."""

    def __init__(self, executor: NativeExecutor, share: Share) -> None:
        self._executor, self._is_first = executor, share.rank == 0
        self._heads = share.of(executor.config.heads * share.ranks)

    @torch.inference_mode()
    def answer(self, message: tuple[Any, ...]) -> object:
        match message:
            case "run", work:
                logits = self._executor.run([self._own(part) for part in work])
                return None if logits is None else logits.float().cpu().numpy()
            case "similarity", part:
                return self._executor.similarity(part) if self._is_first else None
            case "read_out", part, pair:
                readout = self._executor.read_out(self._own(part), pair)
                return readout if self._is_first else replace(readout, lens=None)
            case ("held_bytes",):
                return self._held_bytes()
        raise ValueError(f"A shard has no answer to {message[0]}")

    def _own(self, part: Work) -> Work:
        """With the ablated heads that are this rank's, by its own numbers."""
        if variant := part.variant:
            heads = tuple((layer, head - self._heads.start) for layer, head in variant.heads if head in self._heads)
            part = replace(part, variant=replace(variant, heads=heads))
        return part if self._is_first else replace(part, count=0)

    def _held_bytes(self) -> dict[str, int]:
        network, cache = self._executor.network, self._executor._cache
        return {
            "blocks": sum(parameter.nbytes for parameter in network.blocks.parameters()),
            "weights": sum(parameter.nbytes for parameter in network.parameters()),
            "keys_and_values": (cache.keys.nbytes + cache.values.nbytes) // len(cache.states),
        }
