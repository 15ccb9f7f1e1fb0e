"""`Forks`, the record of an outcome's probability along a text."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from playground.evaluate.forks.estimates import Estimate
from playground.results import Drawable, frame

if TYPE_CHECKING:
    from pandas import DataFrame

_LEAST_MOVE = 0.05


class Continuation(NamedTuple):
    """What the model wrote after the first `place` tokens of the text, and whether the whole has the outcome."""

    place: int
    text: str
    has_outcome: bool


@dataclass(frozen=True, repr=False)
class Forks(Drawable):
    """How likely an outcome is before a text, and once each of its tokens is written."""

    outcome: str
    tokens: list[str]  # the characters that each completes
    labels: list[str]  # each token alone
    estimates: list[Estimate]  # before the text, and after each token
    # For each token until the outcome is settled, the weight of its estimate in the one before: its probability.
    follows: list[float]
    continuations: list[Continuation]
    length: int  # in tokens, at which every continuation ends, with the part of the text that it follows
    seed: int
    notices: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Forks of {self.outcome!r}: {self.finding}>"

    @property
    def decisive(self) -> int | None:
        """The index of the token with the largest clear move, if that is at least half of the largest move of all.

        A move is clear if the intervals before and after it do not overlap.
        """
        pairs = list(pairwise(self.estimates))
        moves = [abs(after.probability - before.probability) for before, after in pairs]
        clear = [at for at, (before, after) in enumerate(pairs) if after.low > before.high or after.high < before.low]
        index = max(clear, key=moves.__getitem__, default=None)
        return index if index is not None and moves[index] >= max(_LEAST_MOVE, max(moves) / 2) else None

    @property
    def finding(self) -> str:
        """The result in one sentence."""
        if (index := self.decisive) is not None:
            before, after = (estimate.probability for estimate in self.estimates[index : index + 2])
            token = self.labels[index].strip() or repr(self.labels[index])[1:-1].replace(" ", "␣")
            return f"Token {index + 1}, “{token}”, did most to decide it: from a chance of {before:.0%} to {after:.0%}."
        first, last = self.estimates[0].probability, self.estimates[-1].probability
        if not self.continuations:
            return f"The knobs allow no other text, and this one {'has' if last else 'lacks'} the outcome."
        if last in (0, 1) and all(each.has_outcome == last for each in self.continuations):
            where = "the text and in every" if last else "neither the text nor any"
            return f"The outcome came in {where} continuation."
        return f"No single token clearly decided it: the chance was {first:.0%} before the text and {last:.0%} after."

    def to_frame(self) -> "DataFrame":
        """A row per token: token, probability, low, high."""
        rows = zip(self.tokens, self.estimates[1:], strict=True)
        return frame(((token, *estimate) for token, estimate in rows), ["token", *Estimate._fields])

    def to_dict(self) -> dict[str, Any]:
        """All of it as plain data."""
        rows = zip(self.tokens, self.estimates[1:], strict=True)
        return {
            **{"finding": self.finding, "outcome": self.outcome, "length": self.length, "seed": self.seed},
            "before": self.estimates[0]._asdict(),
            "tokens": [{"token": token, **estimate._asdict()} for token, estimate in rows],
            "decisive": self.decisive,
            "follows": self.follows,
            "continuations": [each._asdict() for each in self.continuations],
            "notices": self.notices,
        }
