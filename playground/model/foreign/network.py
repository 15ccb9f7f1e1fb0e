"""`ForeignNetwork`: a user's module or function, with the input that it takes and its output as a tensor."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from playground.errors import PlaygroundError, brief, fault_of, is_out_of_memory
from playground.model.switches import full_float32, without_dropout

Ids = Sequence[int]


@dataclass(frozen=True)
class ForeignNetwork:
    """A user's module or function from ids to logits, with its input limits and abilities, which `probe` fills in."""

    function: Callable[[Any], Any]
    name: str
    device: torch.device  # of its ids
    takes_numpy: bool = False
    context: int = 0
    vocab_size: int = 0
    shortest: int = 1  # input that it takes
    rounds_shapes: bool = False  # to powers of two, as JAX compiles for each
    is_causal: bool = False  # one pass gives every position's logits, and padding on the right changes none
    batches: bool = False

    def padded_length(self, length: int) -> int:
        if not self.is_causal:
            return length
        return min(self.context, max(self.shortest, _power_of_two(length) if self.rounds_shapes else length))

    def logits(self, texts: Sequence[Ids]) -> list[Tensor]:
        """Each text's logits from one call: a row for each token, or for the last alone."""
        length = self.padded_length(max(map(len, texts)))
        rows = [(*text, *[text[-1]] * (length - len(text))) for text in texts]
        rows += rows[-1:] * (_power_of_two(len(rows)) - len(rows) if self.rounds_shapes else 0)
        return [own[: len(text)] for own, text in zip(self.forward(rows), texts, strict=False)]

    def forward(self, rows: Sequence[Ids]) -> Tensor:
        """The logits of texts of one length, as [batch, time or 1, vocabulary]."""
        output, batch, length = self.output(rows), len(rows), len(rows[0])
        logits = output if isinstance(output, Tensor) else torch.from_numpy(np.array(output, np.float32))
        shapes = ((batch, length), (batch, 1), (batch,), (batch * length,))
        if logits.shape[:-1] not in shapes or logits.shape[-1] < 2 or "float" not in str(output.dtype):
            raise PlaygroundError(
                f"{self.name} returned {output.dtype} of shape {list(logits.shape)} for ids of shape "
                f"{[batch, length]}; it must return logits of shape [{batch}, {length}, vocabulary]."
            )
        return logits.reshape(batch, -1, logits.shape[-1])

    @full_float32()
    def output(self, rows: Sequence[Ids]) -> Any:
        """Call the user's function on texts of one length, and return its logits as whatever array type it gave."""
        ids = np.array(rows, np.int64)
        try:
            with without_dropout(self.function) if isinstance(self.function, nn.Module) else nullcontext():
                result = self.function(ids if self.takes_numpy else torch.from_numpy(ids).to(self.device))
        except Exception as error:
            if isinstance(error, PlaygroundError) or is_out_of_memory(error):
                raise
            given = f"{'a NumPy array' if self.takes_numpy else 'a tensor'} of {len(ids)} by {ids.shape[1]} ids"
            raise PlaygroundError(f"{self.name} failed on {given} ({fault_of(error)}); repair it.") from error
        logits = result.get("logits") if isinstance(result, Mapping) else getattr(result, "logits", result)
        logits = logits[0] if isinstance(logits, tuple | list) and logits else logits
        if not (hasattr(logits, "shape") and hasattr(logits, "dtype")):
            raise PlaygroundError(
                f"{self.name} returned {brief(result)}; it must return an array of logits: alone, first in a tuple, "
                "or as .logits."
            )
        return logits


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
