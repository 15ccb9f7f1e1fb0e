"""One call of a custom sampler: from a `Distribution` to the user's array, and from its checked result back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from playground.errors import PlaygroundError, brief
from playground.sampling.custom.source import describe_failure
from playground.sampling.custom.watchdog import WATCHDOG, Overdue
from playground.sampling.distribution import Distribution, Floats, Mask
from playground.sampling.position import Position
from playground.sampling.token_sets import as_ids
from playground.tokenizer import Tokenizer

_HUGE = 1e30  # beyond this a logit counts as infinite, as people also mask with their type's least number


class SamplerDraft:
    """The generation in progress, as passed to a user's sampler function: its tokens, text and random numbers."""

    def __init__(self, name: str, at: Position) -> None:
        self._name, self._at = name, at
        self.settings, self.step, self.sample = at.settings, at.step, at.noise.sample

    @cached_property
    def token_ids(self) -> list[int]:
        """The ids generated since the prompt."""
        return list(self._at.generated.tolist())

    @cached_property
    def history(self) -> list[int]:
        """The prompt's ids, and then those generated."""
        return list(self._at.history.tolist())

    @property
    def tokenizer(self) -> Tokenizer:
        return self._at.token_sets.tokenizer_for(self._name)

    @cached_property
    def text(self) -> str:
        """The text generated since the prompt."""
        previous = [None, *self.history][len(self.history) - self.step :]
        return b"".join(map(self.tokenizer.piece, self.token_ids, previous)).decode(errors="ignore")

    @cached_property
    def random(self) -> "np.random.Generator":
        """A NumPy random generator that depends on the seed, the sample and the step alone."""
        return self._at.noise.generator()


def _whole_row(live: Distribution, size: int) -> Floats:
    """A new array with a logit for each id of the vocabulary, and -inf for the removed tokens."""
    if live.size == size:
        return live.logits.astype(np.float64)
    row = np.full(size, -np.inf)
    row[live.ids] = live.logits
    return row


@dataclass(frozen=True)
class SamplerCall:
    """A logits processor that calls a user's sampler function on a full row of logits, and checks its result."""

    name: str
    function: Callable[..., Any]
    filename: str
    takes_draft: bool
    keywords: tuple[str, ...]  # its further knobs

    def __call__(self, live: Distribution, at: Position) -> Distribution:
        logits = _whole_row(live, at.token_sets.vocabulary_size)
        value = getattr(at.settings, self.name)
        arguments = (logits, value, SamplerDraft(self.name, at)) if self.takes_draft else (logits, value)
        keywords = {name: getattr(at.settings, name) for name in self.keywords}
        try:
            with np.errstate(all="ignore"):  # arithmetic on -inf is normal here, and the result is checked
                returned = WATCHDOG.call(self.function, *arguments, **keywords)
        except (Exception, SystemExit, Overdue) as error:
            wants_int = isinstance(error, TypeError | IndexError) and isinstance(value, float) and value.is_integer()
            hint = "; if its value is a count, declare it with step=1" if wants_int and value > 1 else ""
            raise self._error(at, f"failed {describe_failure(error, self.filename)}{hint}") from error
        return self._distribution(self._array(logits if returned is None else returned, at), live, at)

    def _array(self, returned: Any, at: Position) -> Floats:
        try:
            if hasattr(returned, "detach"):  # a tensor, on any device and in types that NumPy lacks
                returned = returned.detach().cpu()
                returned = returned.double() if returned.is_floating_point() else returned
            array = np.asarray(returned)
        except (TypeError, ValueError, RuntimeError):
            array = np.asarray(None)
        if array.dtype.kind == "b":
            raise self._error(at, "returned a mask; return np.where(mask, logits, -np.inf)")
        if array.dtype.kind not in "fiu":
            raise self._error(at, f"returned {brief(returned)}; return an array or a tensor of logits")
        if array.shape != (shape := (at.token_sets.vocabulary_size,)):
            raise self._error(
                at, f"returned the shape {array.shape}, not {shape}; keep every token, at -inf if removed"
            )
        return array

    def _distribution(self, array: Floats, live: Distribution, at: Position) -> Distribution:
        is_kept = ~(array <= np.float64(-_HUGE))  # NaN too
        if live.size < len(array):
            is_live = np.zeros(len(array), np.bool_)
            is_live[live.ids] = True
            self._notice_revived(is_kept & ~is_live, array, at)
            is_kept &= is_live
        (ids,) = is_kept.nonzero()
        if not len(ids):
            raise self._error(at, "removed every token; keep at least one")
        edited = array[ids].astype(np.float64, copy=False)
        if len(ids) == live.size and np.array_equal(edited, live.logits):
            return live
        if not (best := edited.max()) < _HUGE:
            place = int((~(edited < _HUGE)).argmax())
            raise self._error(at, f"returned {edited[place]:g} for the token {ids[place]}; give a number or -inf")
        if 0 < best <= 1 and len(array) > 1 and array.min() >= 0 and abs(array.sum() - 1) < 1e-4:
            raise self._error(at, "returned probabilities; return their logarithm")
        return live.with_logits(edited) if len(ids) == live.size else Distribution(ids, edited)

    def _notice_revived(self, revived: Mask, array: Floats, at: Position) -> None:
        if not revived.any():
            return
        sets = at.token_sets
        revived[sets.unwritable_ids] = revived[as_ids(sets.tokenizer.padding_ids if sets.tokenizer else ())] = False
        if np.isfinite(array[revived]).any():
            sets.notices[self.name] = (
                f"{self.name} gave logits to tokens that an earlier stage had removed, and they stay removed; "
                "move it before that stage to keep them."
            )

    def _error(self, at: Position, problem: str) -> PlaygroundError:
        return PlaygroundError(f"At step {at.step}, the sampler {self.name!r} {problem}.")
