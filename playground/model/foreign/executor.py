"""The executor of a user's own network. It has no cache, so each pass reads its texts whole, in padded batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.model.executor import Executor, Work
from playground.model.foreign.network import ForeignNetwork
from playground.model.foreign.sites import SubmoduleSites
from playground.model.sites import SUBMODULE

Text = tuple[int, ...]
_TOKENS_PER_CALL, _LOGITS_PER_CALL = 8192, 2**25  # a batch stays below both
_UNKNOWN_SIZES: dict[str, Any] = dict.fromkeys(("width", "layers", "heads", "kv_heads", "head_size", "mlp_width"), 1)
_LEAST_SLOTS = 4096  # they hold no keys, and only limit how many texts run side by side


class ForeignExecutor(Executor):
    """Runs any module or function from ids to logits."""

    slot_bytes = 1
    is_foreign = True

    def __init__(self, network: ForeignNetwork) -> None:
        self.network, self.device = network, network.device
        self.config = ModelConfig(vocab_size=network.vocab_size, context=network.context, **_UNKNOWN_SIZES)
        self.slots = max(_LEAST_SLOTS, 2 * network.context, min(2**16, 32 * network.context))
        self._submodules = SubmoduleSites(network)
        self.sites = frozenset((name, SUBMODULE) for name in self._submodules.position_axes)

    # A table that a module makes in inference mode and keeps would break its training afterwards.
    @torch.inference_mode(False)
    @torch.no_grad()
    def run(self, work: Sequence[Work]) -> Tensor | None:
        wanted = [(part, self._inputs(part)) for part in work if part.count]
        counts: dict[Text, int] = {}
        for text, count in (entry for part, inputs in wanted if not part.intervention for entry in inputs):
            counts[text] = max(count, counts.get(text, 0))
        plain = {
            text: _kept(rows[-counts[text] :])
            for batch in self._batches(sorted(counts, key=len))
            for text, rows in zip(batch, self.network.logits(batch), strict=True)
        }
        logits = [
            _kept(self._edited(part, text)[-count:]) if part.intervention else plain[text][-count:]
            for part, inputs in wanted
            for text, count in inputs
        ]
        return torch.cat(logits) if logits else None

    def run_uncached(self, texts: Sequence[Work]) -> Tensor:
        logits = torch.stack([self._edited(text, text.tokens[: len(text.slots)])[-1] for text in texts])
        if torch.is_grad_enabled() and not logits.requires_grad:
            raise PlaygroundError(f"The logits of {self.network.name} have no gradient; remove its no_grad or detach.")
        return logits

    def rerun_last_token(self, part: Work) -> None:
        with torch.inference_mode(False), torch.no_grad():
            self.run_uncached([part])

    def similarity(self, part: Work) -> float:
        raise PlaygroundError(f"{self.network.name} shows no final hidden states; set penalty_alpha to 0.")

    def _inputs(self, part: Work) -> list[tuple[Text, int]]:
        """The token sequences to run for one request's logits, each with the number of its last rows that count."""
        length = len(part.slots)
        if self.network.is_causal:
            return [(part.tokens[:length], part.count)]
        return [(part.tokens[:end], 1) for end in range(length - part.count + 1, length + 1)]

    def _edited(self, part: Work, text: Text) -> Tensor:
        with self._submodules.hooked(self.edits_of(part), len(text)):
            return self.network.logits([text])[0]

    def _batches(self, texts: list[Text]) -> Iterator[list[Text]]:
        """Split `texts`, which must be sorted by length, into batches that are less than half padding."""
        network = self.network
        most = min(_TOKENS_PER_CALL, _LOGITS_PER_CALL // network.vocab_size) if network.batches else 0
        while texts:
            batch = [texts.pop()]
            length = network.padded_length(len(batch[0]))
            least = length // 2 + 1 if network.is_causal else length
            while texts and (len(batch) + 1) * length <= most and network.padded_length(len(texts[-1])) >= least:
                batch.append(texts.pop())
            yield batch


def _kept(rows: Tensor) -> Tensor:
    """A float32 CPU copy of some rows of logits, as a view would keep all positions' logits in memory."""
    return rows.to("cpu", torch.float32, copy=True)
