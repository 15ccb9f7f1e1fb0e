"""Executors for a model of the transformers library, which take one sequence at a time."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.model.executor import Executor, Work, greatest_cosine
from playground.model.switches import full_float32, without_dropout
from playground.model.transformers_sites import ModuleSites

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")  # what families call the argument and the output
_PROBE = (11, 7, 3, 12, 5, 9)  # token ids


class TransformersExecutor(Executor):
    """Runs a transformers model without a KV cache, on the whole sequence in each pass. Any causal model works so."""

    note = "slower, through transformers and without a cache"
    slot_bytes = 1

    def __init__(self, model: Any, config: ModelConfig, slots: int) -> None:
        self.model, self.config, self.slots = model, config, slots
        self.device: torch.device = model.device
        unwrapped = model.get_base_model() if hasattr(model, "peft_config") else model
        self._takes = inspect.signature(unwrapped.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._takes), _CACHE_NAMES[0])
        self._module_sites = ModuleSites(model, config)

    def run(self, work: Sequence[Work]) -> Tensor | None:
        logits = [self._logits(part) for part in work]
        wanted = [
            rows[-part.count :] for part, rows in zip(work, logits, strict=True) if rows is not None and part.count
        ]
        return torch.cat(wanted) if wanted else None

    def run_uncached(self, texts: Sequence[Work]) -> Tensor:
        return torch.stack([self._forward(text, 0, use_cache=False).logits[0, -1] for text in texts])

    def similarity(self, part: Work) -> float:
        return greatest_cosine(self._forward(part, 0, use_cache=False, output_hidden_states=True).hidden_states[-1][0])

    def rerun_last_token(self, part: Work) -> None:
        self._logits(replace(part, new=0, count=1))

    def find_sites(self) -> None:
        """Find by a trial pass which hook points work in this transformers model, and store them in `sites`."""
        text = Work.whole(_PROBE)
        self.sites, mlp_width = self._module_sites.verified(lambda edits: self.run_uncached([text.with_edits(edits)]))
        self.config = replace(self.config, mlp_width=mlp_width or self.config.mlp_width)

    def _logits(self, part: Work) -> Tensor | None:
        """One sequence's logits from a forward pass, for at least the wanted positions; None if it wants none."""
        return self._forward(part, 0, use_cache=False).logits[0] if part.count else None

    def _with_cache(self, part: Work, start: int, cache: Any) -> tuple[Tensor, Any]:
        output = self._forward(part, start, use_cache=True, **{self._cache_name: cache})
        return output.logits[0], getattr(output, self._cache_name)

    @full_float32()
    def _forward(self, part: Work, start: int, **options: Any) -> Any:
        soft, ids = part.inputs(start, self.device)
        if soft is None:
            options["input_ids"] = ids[None]
        else:
            real = self.model.get_input_embeddings()(ids)
            options["inputs_embeds"] = torch.cat([soft.to(real), real])[None]
        if "logits_to_keep" in self._takes:
            options["logits_to_keep"] = max(1, part.count)
        positions = torch.arange(start, len(part.slots), device=self.device)
        with without_dropout(self.model), self._module_sites.hooked(self.edits_of(part), positions):
            return self.model(**options, return_dict=True)


class SlotExecutor(TransformersExecutor):
    """Runs a transformers model on the engine's per-token KV cache, so that sequences share their cached prefixes."""

    note = "slower, through transformers"

    def __init__(self, model: Any, config: ModelConfig, slots: int) -> None:
        super().__init__(model, config, slots)
        with torch.inference_mode():
            _, cache = self._with_cache(_probe(1, 1), 0, DynamicCache())
        self._like = [(layer.keys[0, :, 0], layer.values[0, :, 0]) for layer in cache.layers]
        self.slot_bytes = sum(tensor.nbytes for pair in self._like for tensor in pair)

    @cached_property
    def _tables(self) -> list[list[Tensor]]:
        return [[like.new_empty(1, len(like), self.slots, like.shape[1]) for like in pair] for pair in self._like]

    def _logits(self, part: Work) -> Tensor | None:
        # No final states are kept, as some families change the logits after the head. Cached tokens are read again.
        start, slots = len(part.slots) - max(part.new, part.count), torch.from_numpy(part.slots).to(self.device)
        logits, cache = self._with_cache(part, start, self._gathered(slots[:start]))
        for (keys, values), filled in zip(self._tables if part.new else (), cache.layers, strict=False):
            keys[:, :, slots[-part.new :]] = filled.keys[:, :, -part.new :]
            values[:, :, slots[-part.new :]] = filled.values[:, :, -part.new :]
        return logits

    def _gathered(self, slots: Tensor) -> DynamicCache:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(self._tables if len(slots) else ()):
            cache.update(keys[:, :, slots], values[:, :, slots], layer)
        return cache


class StateExecutor(TransformersExecutor):
    """Runs a recurrent or hybrid model. Its state cannot be split by token, so only each sequence's latest is kept."""

    note = "slower, through transformers"

    def __init__(self, model: Any, config: ModelConfig, slots: int) -> None:
        super().__init__(model, config, slots)
        self._now: dict[tuple[int, tuple[int, ...]], tuple[Tensor, Any]] = {}
        self._before: dict[tuple[int, tuple[int, ...]], tuple[Tensor, Any]] = {}

    def run(self, work: Sequence[Work]) -> Tensor | None:
        self._before, self._now = self._now, {}
        return super().run(work)

    def rerun_last_token(self, part: Work) -> None:
        self.run_uncached([part])

    def _logits(self, part: Work) -> Tensor | None:
        if part.count != 1:
            return super()._logits(part)
        # The slot tells equal texts apart that the prefix cache keeps apart, as a live model's two runs.
        if (key := (int(part.slots[-1]), part.tokens)) not in self._now:
            goes_on = part.new <= 1 < len(part.slots)
            earlier = self._before.get((int(part.slots[-2]), part.tokens[:-1])) if goes_on else None
            start, state = (len(part.tokens) - 1, copy.deepcopy(earlier[1])) if earlier else (0, None)
            logits, state = self._with_cache(part, start, state)
            self._now[key] = logits[-1:].clone(), state
        return self._now[key][0]


@torch.inference_mode()
def fastest_executor(model: Any, config: ModelConfig, name: str) -> TransformersExecutor:
    """The fastest executor (shared KV cache, recurrent state or no cache) that runs a transformers model correctly.

    Each is checked against the model's own logits on a short text. The executor has only a few cache slots.
    """
    size = len(_PROBE)
    plain = TransformersExecutor(model, config, size)
    expected = _logprobs(plain, _probe(size, size, count=size))
    tolerance = 0.02 if model.dtype == torch.float32 else 0.25

    def agrees(executor: TransformersExecutor, parts: Sequence[Work]) -> bool:
        gaps = [(_logprobs(executor, part)[0] - expected[len(part.slots) - 1]).abs().nanmean() for part in parts]
        return all(gap < tolerance for gap in gaps)

    steps = [_probe(size - 2, size - 2), _probe(size - 1, 1), _probe(size, 1), _probe(size - 1, 0)]
    if getattr(model.config, "is_encoder_decoder", False) or not agrees(plain, [_probe(2, 2), steps[0]]):
        raise PlaygroundError(
            f"{name} looks at later tokens, or gives no finite logits; choose a causal language model."
        )
    fastest = plain
    for kind in (SlotExecutor, StateExecutor):
        with suppress(Exception):  # a family that cannot use such a cache fails in a way of its own
            if agrees(kind(model, config, size), steps):
                fastest = kind(model, config, size)
                break
    fastest.find_sites()
    return fastest


def _probe(length: int, new: int, count: int = 1) -> Work:
    return Work(np.arange(length), new, _PROBE[:length], count)


def _logprobs(executor: TransformersExecutor, part: Work) -> Tensor:
    logits = executor.run([part])
    assert logits is not None
    return logits.float().log_softmax(-1)
