"""A loaded model's metadata, which is enough to validate requests in a process without its weights."""

from dataclasses import dataclass, replace

import torch

from playground.errors import PlaygroundError, brief, listing, suggestion
from playground.model.config import ModelConfig
from playground.model.sites import SUBMODULE, Site


@dataclass(frozen=True)
class ModelInfo:
    """A loaded model's name, config, precision and memory use, as plain data that can be sent between processes."""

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
    is_foreign: bool = False  # it is the user's own code, whose only sites are its submodules

    @property
    def facts(self) -> str:
        """The status line: family, size, context, precision and device."""
        count = self.parameters
        size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e7 else 1}f}M"
        if self.is_foreign and count < 1e5:
            size = f"{count:,} parameters" if count else ""
        shortened = " (shortened to fit in memory)" if self.context < self.config.context else ""
        context = f"{self.context:,} tokens{shortened}"
        return " · ".join(
            filter(None, [self.family, size, context, self.precision, self.device.type.upper(), self.note])
        )

    def with_note(self, note: str) -> "ModelInfo":
        return replace(self, note=f"{self.note} · {note}" if self.note else note)

    def check_has_known_parts(self) -> None:
        """Raise if the model is a user's own network, whose heads, MLPs and neurons cannot be identified."""
        if self.is_foreign:
            raise PlaygroundError(
                f"{self.name} is a network of your own, whose heads and neurons we cannot tell; "
                "use activations and edits on its submodules."
            )

    def site(self, name: object) -> Site:
        """The hook point (site) of this name, such as "resid 5". One that the model lacks is refused."""
        if self.is_foreign:
            return self._submodule(name)
        site = Site.named(name, self.config)
        if self.sites is not None and site[:2] not in self.sites:
            kinds = ", ".join(sorted({kind for kind, layer in self.sites if layer == site.layer})) or "no site"
            raise PlaygroundError(
                f"{self.name} runs through transformers, where hooks cannot reach {site}; that layer has {kinds}."
            )
        return site

    def _submodule(self, name: object) -> Site:
        names = sorted((kind for kind, _ in self.sites or ()), key=lambda kind: (kind.count("."), kind))
        if not names:
            raise PlaygroundError(f"{self.name} has no site {brief(name)}, nor any other; load a module with parts.")
        if not isinstance(name, str) or name not in names:
            raise PlaygroundError(
                f"{self.name} has no site {brief(name)}{suggestion(str(name), names)}. As a network of your own, its "
                f"sites are the submodules that give one tensor in a pass: {listing(names, 12)}."
            )
        return Site(name, SUBMODULE)
