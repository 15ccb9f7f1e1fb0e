"""`Position`, the context of one decoding step: all that a logits processor may read besides the logits."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from playground.sampling.distribution import SHORT, Floats, Ids, Mask
from playground.sampling.noise import Noise
from playground.sampling.settings import Settings
from playground.sampling.token_sets import TokenSets, as_ids

Level = TypeVar("Level", int, float)


# What the stages with state remember between steps, as (stage, value) pairs. It is immutable and JSON-able, and ()
# before the first token. Only the chain looks inside.
ChainState = tuple[tuple[str, float | tuple[float, ...]], ...]


class TakenBack(NamedTuple):
    """The tokens that backtracking from banned phrases (`rewind_bans`) has ruled out at one position."""

    tokens: tuple[tuple[str, int], ...] = ()  # each with the knob that bans it
    masks: bool = False  # whether the bans also remove the tokens that would complete a banned text

    def by(self, knob: str) -> Ids:
        return as_ids({token for own, token in self.tokens if own == knob})


@dataclass
class Position:
    """One decoding step of one sequence: its settings, token history, random numbers and sampler state."""

    settings: Settings
    token_sets: TokenSets
    history: Ids  # the prompt, then what was generated
    noise: Noise
    state: ChainState = ()
    negative_logits: Floats | None = None
    healing_ids: Ids | None = None  # the tokens that begin with the prompt's last one
    xtc_fires: bool | None = None  # in place of the seed's choice
    allowed: Mask | None = None  # by the grammar, for each id
    taken_back: TakenBack | None = None  # None unless the run rewinds

    @property
    def step(self) -> int:
        """How many tokens were generated since the original prompt."""
        return self.noise.step

    @property
    def generated(self) -> Ids:
        """The token ids generated so far, without the prompt."""
        return self.history[len(self.history) - self.step :]

    @cached_property
    def generated_counts(self) -> tuple[Ids, Ids]:
        """The distinct generated ids, and how often each occurs."""
        return counts_of(self.generated)

    def scheduled(self, schedule: tuple[tuple[Level, int], ...], otherwise: Level) -> Level:
        """The value that a schedule of (value, end step) pairs gives at this step, or `otherwise` after its end."""
        for level, bound in schedule:
            if self.step < bound:
                return level
        return otherwise


def counts_of(tokens: Ids) -> tuple[Ids, Ids]:
    """The distinct ids, and how often each occurs."""
    if len(tokens) > SHORT:
        table = np.bincount(tokens)
        (ids,) = (table > 0).nonzero()
        return ids, table[ids]
    counts: dict[int, int] = {}  # a Counter takes longer to set up than these take to count
    for token in tokens.tolist():
        counts[token] = counts.get(token, 0) + 1
    return as_ids(counts), as_ids(counts.values())
