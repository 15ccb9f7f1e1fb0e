"""Parameter freezing for fine-tuning: parse `--freeze`, and stop the gradients of the chosen weights."""

import re
from dataclasses import dataclass

import torch

from playground.errors import PlaygroundError, brief
from playground.model.config import ModelConfig
from playground.model.transformer import Transformer
from playground.train.recipe import FREEZABLE

# In Pythia, training the last three raises the loss. The embedding would learn little from one book, at much memory.
_SENSITIVE = frozenset({"embedding", "head", "queries", "keys"})
_PROJECTIONS = ("queries", "keys", "values")
_LAYERS = re.compile(r"layers?[: ]?([0-9]{1,6})(?:-([0-9]{1,6}))?")


@dataclass(frozen=True)
class Frozen:
    """The weights that fine-tuning does not train: some kinds of component in every layer, and some whole layers."""

    parts: frozenset[str] = frozenset()
    layers: frozenset[int] = frozenset()

    def __str__(self) -> str:
        names = [name for name in FREEZABLE if name in self.parts] + [f"layer:{each}" for each in sorted(self.layers)]
        return ",".join(names) or "none"

    @classmethod
    def usual(cls, is_ours: bool) -> "Frozen":
        return cls(frozenset() if is_ours else _SENSITIVE)

    @classmethod
    def named(cls, listed: str, config: ModelConfig) -> "Frozen":
        """Parse the list of what to freeze, such as `embedding,head,layers:0-3`, or `none`."""
        names, layers = {name.strip().lower() for name in listed.split(",")}, set[int]()
        for name in sorted(names.difference(FREEZABLE) if names != {"none"} else ()):
            if not (found := _LAYERS.fullmatch(name)):
                raise PlaygroundError(
                    f"--freeze takes none, or a list of {', '.join(FREEZABLE)} and layers:A-B, not {brief(name)}."
                )
            if not (first := int(found[1])) <= (last := int(found[2] or first)) < config.layers:
                raise PlaygroundError(f"--freeze has {name}, and the model's layers go from 0 to {config.layers - 1}.")
            layers.update(range(first, last + 1))
        if "positions" in names and config.rotary_dims:
            raise PlaygroundError("This model's positions are rotary and have no weights; take them out of --freeze.")
        return cls(frozenset(names.intersection(FREEZABLE)), frozenset(layers))

    def trained_parameters(self, config: ModelConfig) -> int:
        """An estimate of the number of unfrozen parameters, which need a gradient and optimizer state."""
        table, attending = config.vocab_size * config.width, config.qkv_width + config.heads * config.head_size
        tables = len({"embedding", *([] if config.tied_head else ["head"])} - self.parts) * table
        block = ("attention" not in self.parts) * attending
        block += ("mlp" not in self.parts) * (2 + config.gated_mlp) * config.mlp_width
        return tables + (config.layers - len(self.layers)) * block * config.width

    def apply(self, network: Transformer) -> None:
        config = network.config
        if network.head.weight is network.embedding and len(self.parts & {"embedding", "head"}) == 1:
            raise PlaygroundError("This model's embedding and head are one matrix; freeze both, or neither.")
        # Queries, keys and values share a matrix, so a frozen one's rows get a gradient of zero.
        sizes = torch.tensor([config.heads, config.kv_heads, config.kv_heads]) * config.head_size
        rows = torch.tensor([name in self.parts for name in _PROJECTIONS]).repeat_interleave(sizes).nonzero()[:, 0]
        for name, parameter in network.named_parameters():
            if self._holds(name):
                parameter.requires_grad_(False)
            elif ".qkv." in name and len(rows):
                parameter.register_hook(lambda gradient: gradient.index_fill(0, rows.to(gradient.device), 0))
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise PlaygroundError("--freeze leaves nothing to train; take a part out of it.")

    def _holds(self, name: str) -> bool:
        """Whether the parameter of this name is frozen whole."""
        part, *inner = name.split(".")
        if part != "blocks":
            return ("norms" if part.endswith("_norm") else part) in self.parts
        layer, part, kind = inner
        if int(layer) in self.layers or (part.endswith("_norm") and "norms" in self.parts):
            return True
        if part == "qk_norm":
            return not self.parts.isdisjoint({"attention", "queries" if kind == "query_weight" else "keys"})
        if part in ("qkv", "attention_out"):
            return "attention" in self.parts or (part == "qkv" and self.parts.issuperset(_PROJECTIONS))
        return part in ("mlp_in", "mlp_out") and "mlp" in self.parts
