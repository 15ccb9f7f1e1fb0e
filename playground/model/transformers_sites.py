"""The hook points (sites) of a transformers model, as forward hooks on the modules that families name alike."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.model.sites import Edit, PassEdits, Site, SiteEdit

_ATTENTION = r"(self_attn|self_attention|attention|attn)"
_OUT = rf"{_ATTENTION}\.(o_proj|out_proj|c_proj|dense)"
_DOWN = r"((mlp|feed_forward|ffn)\.)?(down_proj|dense_4h_to_h|fc2|c_proj|fc_out|w2)"
# For each kind of site, the modules of a layer that may have it; the first that exists counts.
_MODULES = {
    "resid": [""],
    **{kind: [rf"{_ATTENTION}\.{kind}_proj"] for kind in "qkv"},
    "attention": [_ATTENTION],
    "z": [_OUT],
    "head": [_OUT],
    "neurons": [_DOWN],
    "mlp": ["post_feedforward_layernorm", _DOWN, "mlp|feed_forward|block_sparse_moe"],
}
_AT_INPUT = ("resid", "z", "neurons")
_READ_ONLY = "This model runs through transformers, where attention {} can be read, but has no edit or gradient."


class ModuleSites:
    """The hook points of a transformers model: finds the module behind each, and applies activation edits there."""

    def __init__(self, model: nn.Module, config: ModelConfig) -> None:
        self._config, self._modules = config, dict[tuple[str, int], nn.Module]()
        lists = (part for part in model.modules() if isinstance(part, nn.ModuleList) and len(part) == config.layers)
        for layer, block in enumerate(next(lists, nn.ModuleList())):
            parts = dict(block.named_modules())
            has_qk_norm = any(re.search(r"\bq_(layer)?norm$", name) for name in parts)  # its layout varies
            for kind, patterns in _MODULES.items():
                found = (part for pattern in patterns for name, part in parts.items() if re.fullmatch(pattern, name))
                if (module := next(found, None)) is not None and not (has_qk_norm and kind in "qk"):
                    self._modules[kind, layer] = module
            self._modules["resid", layer + 1] = block  # its output, unless another layer follows

    @contextmanager
    def hooked(self, edits: Sequence[SiteEdit], positions: Tensor) -> Iterator[None]:
        """A context in which forward hooks apply these activation edits to a pass over tokens at these positions."""
        applied = PassEdits()
        applied.add(edits, slice(None), positions)
        with ExitStack() as hooks:
            for kind, layer in dict.fromkeys(edit.site[:2] for edit in edits):
                module, change = self._modules[kind, layer], partial(self._edited, applied, kind, layer, len(positions))
                if kind in _AT_INPUT and layer < self._config.layers:
                    hook = module.register_forward_pre_hook(partial(_at_input, change), with_kwargs=True)
                else:
                    hook = module.register_forward_hook(partial(_at_output, change, kind == "attention"))
                hooks.enter_context(hook)
            yield

    def _edited(self, edits: PassEdits, kind: str, layer: int, count: int, x: Tensor, *given: Tensor) -> Tensor:
        """A submodule's activation for `count` tokens, after the edits at its hook point. `given` is its input."""
        module, rows = self._modules[kind, layer], x.reshape(count, -1)
        if kind == "attention":
            edit = edits.of_pattern(layer, slice(None))
            if edit and not ((pattern := edit(x[0].detach())).equal(x[0].float()) and not pattern.requires_grad):
                raise PlaygroundError(_READ_ONLY.format(layer))
            return x
        if kind == "head":
            z = given[0].reshape(count, self._config.heads, -1)
            for head in edits.heads(layer):
                own = z * (torch.arange(self._config.heads, device=z.device) == head)[:, None]
                output = module.forward(own.flatten(1)) - module.forward(torch.zeros_like(own[:1]).flatten(1))
                rows = rows + (edits.apply(output, kind, layer, head) - output)
            return rows.view(x.shape)
        if kind in ("q", "k", "v", "z"):
            rows = rows.unflatten(1, (self._config.heads, -1) if kind in "qz" else (-1, self._head_size(layer)))
        return edits.apply(rows, kind, layer).reshape(x.shape)

    def _head_size(self, layer: int) -> int:
        attention: Any = self._modules["attention", layer]
        return int(attention.head_dim)

    def verified(self, run: Callable[[list[SiteEdit]], object]) -> tuple[frozenset[tuple[str, int]], int]:
        """The hook points that work in a trial pass, as (kind, layer), and the MLP's width if it is known.

        Some families rescale a module's output, so a head or MLP counts only if an edit reaches the residual intact.
        """
        last, seen = self._config.layers - 1, dict[Site, Tensor]()

        def record(site: Site, x: Tensor, _: Tensor) -> Tensor:
            return seen.setdefault(site, x)

        def stream_after(*edits: tuple[Site, Edit]) -> Tensor:
            seen.pop(end := Site("resid", last + 1), None)
            run([*(SiteEdit(*edit) for edit in edits), SiteEdit(end, partial(record, end))])
            return seen[end]

        def works(kind: str) -> bool:
            sites = [Site(kind, layer, 0 if kind == "head" else None) for own, layer in self._modules if own == kind]
            silent = (Site("mlp", last), lambda x, _: torch.zeros_like(x))
            try:
                stream_after(*((site, partial(record, site)) for site in sites))
                if kind in ("mlp", "head"):
                    moved = stream_after(silent, (sites[-1], lambda x, _: x + 8)) - stream_after(silent)
                    return bool((moved - 8).abs().median() < 0.25)
            except Exception:  # a module of that name may be anything
                return False
            return True

        kinds = set(filter(works, _MODULES))
        neurons = [x.shape[1] for site, x in seen.items() if site.kind == "neurons"]
        return frozenset(site[:2] for site in seen if site.kind in kinds), min(neurons, default=0)


def _at_input(change: Callable[..., Tensor], _: nn.Module, given: Any, named: Any) -> tuple[Any, Any]:
    if given:
        return (change(given[0]), *given[1:]), named
    return given, named | {"hidden_states": change(named["hidden_states"])}


def _at_output(change: Callable[..., Tensor], is_pattern: bool, _: nn.Module, given: Any, output: Any) -> Any:
    if isinstance(output, Tensor) and not is_pattern:
        return change(output, *given[:1])
    index = int(is_pattern)  # an attention module returns its output, then its pattern
    return (*output[:index], change(output[index]), *output[index + 1 :])
