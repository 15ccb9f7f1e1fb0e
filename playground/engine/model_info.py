"""A loaded model's metadata, which is enough to validate requests in a process without its weights."""

from dataclasses import dataclass, replace

import torch

from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.model.sites import Site


@dataclass(frozen=True)
class ModelInfo:
    """A loaded model's name, config, precision and memory use, as plain data that a replica can send."""

    name: str
    family: str
    parameters: int
    config: ModelConfig
    context: int  # shorter than the config's if its cache would not fit in memory
    precision: str
    device: torch.device
    note: str  # where or why it runs differently, for the status line
    weight_bytes: int  # in this process, with its draft model
    memory_bytes: int  # the same, with a full cache
    sites: frozenset[tuple[str, int]] | None  # the kinds and layers that it has, if not all
    is_live: bool  # it is the caller's own, whose weights may change between runs

    @property
    def facts(self) -> str:
        """The status line: family, size, context, precision and device."""
        count = self.parameters
        size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e7 else 1}f}M"
        shortened = " (shortened to fit in memory)" if self.context < self.config.context else ""
        context = f"{self.context:,} tokens{shortened}"
        return " · ".join(
            filter(None, [self.family, size, context, self.precision, self.device.type.upper(), self.note])
        )

    def with_note(self, note: str) -> "ModelInfo":
        return replace(self, note=f"{self.note} · {note}" if self.note else note)

    def site(self, name: object) -> Site:
        """The site of this name, or a refusal if the model lacks it."""
        site = Site.named(name, self.config)
        if self.sites is not None and site[:2] not in self.sites:
            kinds = ", ".join(sorted({kind for kind, layer in self.sites if layer == site.layer})) or "no site"
            raise PlaygroundError(
                f"{self.name} runs through transformers, where hooks cannot reach {site}; that layer has {kinds}."
            )
        return site
