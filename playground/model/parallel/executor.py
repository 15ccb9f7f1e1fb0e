"""The executor of a model whose tensors are in several processes, and its counterpart in each of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.model.executor import Executor, NativeExecutor, Work
from playground.model.parallel.ranks import Ranks
from playground.model.parallel.shards import RankInfo

_NO_SITES = "A model on several devices has no activations, gradients or edits in this process; leave devices out."


class ShardedExecutor(Executor):
    """The tensor-parallel executor: sends every pass to all ranks, each of which holds its own heads' KV cache."""

    def __init__(self, ranks: Ranks, config: ModelConfig, device: torch.device, slots: int, slot_bytes: int) -> None:
        self.ranks, self.config, self.device = ranks, config, device
        self.slots, self.slot_bytes = slots, slot_bytes

    @property
    def has_stopped(self) -> bool:
        return self.ranks.have_ended

    def run(self, work: Sequence[Work]) -> Tensor | None:
        if not work:
            return None
        logits = self.ranks.ask(("run", [_for_sending(part) for part in work]))[0]
        return None if logits is None else torch.from_numpy(logits)

    def run_uncached(self, texts: Sequence[Work]) -> Tensor:
        raise PlaygroundError(_NO_SITES)

    def rerun_last_token(self, part: Work) -> None:
        raise PlaygroundError(_NO_SITES)

    def similarity(self, part: Work) -> float:
        return float(self.ranks.ask(("similarity", _for_sending(part)))[0])

    def on_each_rank(self, function: Callable[..., Any], part: Work, *arguments: object) -> list[Any]:
        """Each rank's result of `function(executor, part, *arguments)`. `messages.py` must allow the function."""
        return self.ranks.ask(("call", function, _for_sending(part), *arguments))

    def held_bytes(self) -> list[dict[str, int]]:
        """Each rank's bytes for its "blocks", all its "weights", and one token's "keys_and_values"."""
        return self.ranks.ask(("held_bytes",))


def _for_sending(part: Work) -> Work:
    """A sequence's forward-pass input without the tokens and embeddings that the pass does not read, for the ranks."""
    if part.intervention and part.intervention.edits:
        raise PlaygroundError(_NO_SITES)
    reads_soft_rows = part.soft_rows is not None and len(part.slots) - part.new < len(part.soft_rows)
    soft_rows = part.soft_rows if reads_soft_rows else None
    return replace(part, tokens=part.tokens[: len(part.slots)], soft_rows=soft_rows, is_draft=False)


class Shard:
    """One tensor-parallel rank's worker, which runs the passes that it is sent. Only rank 0 returns the logits."""

    def __init__(self, executor: NativeExecutor, rank_info: RankInfo) -> None:
        self._executor, self._is_first = executor, rank_info.rank == 0
        self._units = {
            "z": rank_info.of(executor.config.heads * rank_info.ranks),
            "neurons": rank_info.of(executor.config.mlp_width * rank_info.ranks),
        }

    @torch.inference_mode()
    def answer(self, message: tuple[Any, ...]) -> object:
        match message:
            case "run", work:
                logits = self._executor.run([self._own(part) for part in work])
                return None if logits is None else logits.float().cpu().numpy()
            case "similarity", part:
                return self._executor.similarity(part) if self._is_first else None
            case "call", function, part, *arguments:
                return function(self._executor, self._own(part), *arguments)
            case ("held_bytes",):
                return self._held_bytes()
        raise ValueError(f"A shard has no answer to {message[0]}")

    def _own(self, part: Work) -> Work:
        """A sequence's forward-pass input with its ablations limited to this rank's heads and neurons, renumbered."""
        if part.intervention:
            ablated = tuple(
                site if site.unit is None else site._replace(unit=self._units[site.kind].index(site.unit))
                for site in part.intervention.ablated
                if site.unit is None or site.unit in self._units[site.kind]
            )
            part = replace(part, intervention=replace(part.intervention, ablated=ablated))
        return part if self._is_first else replace(part, count=0)

    def _held_bytes(self) -> dict[str, int]:
        network, cache = self._executor.network, self._executor.cache
        return {
            "blocks": sum(parameter.nbytes for parameter in network.blocks.parameters()),
            "weights": sum(parameter.nbytes for parameter in network.parameters()),
            "keys_and_values": (cache.keys.nbytes + cache.values.nbytes) // len(cache.states),
        }
