"""The result of a forking-paths analysis: after each token of a text, the probability of reaching a tested outcome."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from playground.evaluate.forks.estimates import Estimate
from playground.results import Drawable, Frame, frame

_LEAST_MOVE = 0.05


class Continuation(NamedTuple):
    """One rollout: what the model wrote after a text's first `place` tokens, and whether the whole passes the test."""

    place: int
    text: str
    has_outcome: bool


@dataclass(frozen=True, repr=False)
class Forks(Drawable):
    """A forking-paths result: the chance that sampling reaches a tested outcome, before and after each token."""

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
        """The index of the token that most clearly changed the outcome's probability, or None.

        The 95% intervals before and after the token must not overlap, and the change must be half the largest or more.
        """
        pairs = list(pairwise(self.estimates))
        moves = [abs(after.probability - before.probability) for before, after in pairs]
        clear = [at for at, (before, after) in enumerate(pairs) if after.low > before.high or after.high < before.low]
        index = max(clear, key=moves.__getitem__, default=None)
        return index if index is not None and moves[index] >= max(_LEAST_MOVE, max(moves) / 2) else None

    @property
    def finding(self) -> str:
        """One sentence that says which token, if any, did most to decide the outcome."""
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

    def to_frame(self) -> Frame:
        """A DataFrame with a row per token: the outcome's probability after it, and the 95% interval's ends."""
        rows = zip(self.tokens, self.estimates[1:], strict=True)
        return frame(((token, *estimate) for token, estimate in rows), ["token", *Estimate._fields])

    def to_dict(self) -> dict[str, Any]:
        """The per-token probabilities of the outcome, the rollouts and the finding, as a dict of JSON values."""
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
