"""Traces: per-token records of what each logits processor kept, found by comparing the processors' outputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from playground.results import Drawable, frame
from playground.sampling.distribution import Distribution, Floats, Ids
from playground.sampling.excerpt import distributions, excerpts
from playground.sampling.registry import Stage
from playground.sampling.token_sets import as_ids

if TYPE_CHECKING:
    from pandas import DataFrame

_LINE_BYTES = 200
_POINTS, _MOST_RANGES = 90, 40  # of a rank curve
_CANDIDATE_COLUMNS = (
    "token_id",
    "token",
    "raw_logprob",
    "raw_probability",
    "final_probability",
    "removed_by",
    "chosen",
)


@dataclass(frozen=True, slots=True)
class Candidate:
    """One possible next token at a sampling step, with its probability before and after the logits processors."""

    token_id: int
    raw_logprob: float  # as the model gave it
    final_probability: float  # after the whole chain
    removed_by: str | None
    at_risk: bool = False  # in a score: it survives only one of XTC's outcomes


@dataclass(frozen=True, slots=True)
class StageResult:
    """How many tokens, and how much probability, one logits processor left."""

    knob: str
    tokens_left: int
    mass_left: float  # the raw probability of those tokens
    changed: bool  # whether the stage removed a token or moved a logit


@dataclass(frozen=True, slots=True)
class RankCurve:
    """Probability by rank over the vocabulary, thinned for a log-log plot. Ranks are by raw probability, from 1."""

    raw: list[tuple[int, float]]  # rank and probability
    final: list[tuple[int, float]]  # of survivors only
    removed: dict[str, list[tuple[int, int]]]  # per stage, ranges of ranks, both ends included
    ranks: list[int]  # of the tokens that were asked about


@dataclass(frozen=True, slots=True)
class TokenPath:
    """One token's probability and rank in the raw distribution, and after each logits processor."""

    probabilities: list[float]  # 0 once it is removed
    ranks: list[int | None]  # from 1; None once it is removed
    demoted_by: str | None  # the stage that pushed it below a later cut, or that cost it its lead


@dataclass(frozen=True, slots=True)
class Rewind:
    """A banned phrase that was generated and then backtracked over. Its first token is now banned at this position."""

    knob: str
    token_ids: tuple[int, ...]
    text: str


class _Described(Drawable):
    """Display data for a sampling step's record: token labels and the chosen token. Never compared, pickled or sent."""

    __slots__ = ("_chosen", "_label", "_pending")  # the last is for `Outcome.lazy_trace`

    def describe(self, label: Callable[[int], str], chosen: int | None = None) -> None:
        object.__setattr__(self, "_label", label)
        object.__setattr__(self, "_chosen", chosen)


@dataclass(frozen=True, slots=True)
class Trace(_Described):
    """The record of one sampling step: the likeliest tokens, and what each logits processor did to them."""

    candidates: tuple[Candidate, ...]  # by falling raw probability
    stages: tuple[StageResult, ...]
    entropy: float  # of the raw distribution, in nats
    curve: RankCurve | None = None  # only if asked for, as it takes a sort
    paths: tuple[TokenPath, ...] = ()  # one for each candidate; only with the curve, as they need every stage in full
    rewinds: tuple[Rewind, ...] = ()  # what was drawn from here on and taken back, in order

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Compute the fields of a lazy sampling record on first access.

            Threads that do so at once get equal values.
            """
            if name in self.__dataclass_fields__ and (pending := getattr(self, "_pending", None)):
                parts, names, count, token, _ = pending
                raw, *after = distributions(parts)
                outcome = Outcome(raw, list(zip(names, after, strict=True)), ())
                self.__init__(*outcome.trace_fields(count, [token]))
                object.__setattr__(self, "_pending", None)
            return object.__getattribute__(self, name)

    @property
    def nbytes(self) -> int:
        """About how many bytes this sampling record takes. Asking does not compute a lazy one."""
        pending = getattr(self, "_pending", None)
        return int(pending[-1]) if pending else _LINE_BYTES * (len(self.candidates) + len(self.stages))

    def __repr__(self) -> str:
        likeliest = ", ".join(f"{row[1]!r} {row[3]:.1%}" for row in self._rows()[:3])
        left = f", {self.stages[-1].tokens_left:,} left after {self.stages[-1].knob}" if self.stages else ""
        return f"<Trace of {len(self.candidates)} candidates ({likeliest}){left}>"

    def to_frame(self) -> "DataFrame":
        """A DataFrame with a row per candidate token, with its probability before and after the logits processors."""
        return frame(self._rows(), _CANDIDATE_COLUMNS)

    def rows(self) -> list[dict[str, Any]]:
        """A dict per candidate token, with its probability before and after the logits processors."""
        return [dict(zip(_CANDIDATE_COLUMNS, row, strict=True)) for row in self._rows()]

    def _rows(self) -> list[tuple[Any, ...]]:
        label, chosen = getattr(self, "_label", "#{}".format), getattr(self, "_chosen", None)
        return [
            (
                *(line.token_id, label(line.token_id), line.raw_logprob, math.exp(line.raw_logprob)),
                *(line.final_probability, line.removed_by, line.token_id == chosen),
            )
            for line in self.candidates
        ]


class Outcome:
    """The distributions of one sampling step: the model's raw one, and that after each logits processor."""

    def __init__(self, raw: Distribution, after: list[tuple[str, Distribution]], stateful: Sequence[Stage]) -> None:
        self.raw = raw
        self.final = after[-1][1] if after else raw
        self.after = after
        self.stateful = stateful  # the chain's stages that have state

    def before(self, stages: Sequence[str]) -> Distribution:
        """The distribution that went into whichever of these logits processors ran first."""
        earlier = takewhile(lambda entry: entry[0] not in stages, self.after)
        return [self.raw, *(live for _, live in earlier)][-1]

    def removed_by(self, ids: Ids) -> list[str | None]:
        """The name of the logits processor that removed each id; None if it survived, or was out from the start."""
        names: list[str | None] = [None] * len(ids)
        alive, size = self.raw.holds(ids), self.raw.size
        for stage, live in self.after:
            if live.size < size:
                before, alive, size = alive, alive & live.holds(ids), live.size
                for index in (before > alive).nonzero()[0].tolist():
                    names[index] = stage
        return names

    def final_probs(self, ids: Ids) -> Floats:
        """Each id's probability after all the logits processors."""
        if not len(self.final):
            return np.zeros(len(ids))
        positions, live = self.final.find(ids)
        return np.where(live, self.final.probs[positions], 0.0)

    def raw_logprobs(self, ids: Ids) -> Floats:
        """Each id's log-probability as the model gave it."""
        return raw_logprobs(self.raw, ids)

    def trace(self, count: int, also: Sequence[int] = ()) -> Trace:
        """A record of what each logits processor did to the `count` likeliest tokens, and to those in `also`."""
        return Trace(*self.trace_fields(count, also))

    def trace_fields(
        self, count: int, also: Sequence[int]
    ) -> tuple[tuple[Candidate, ...], tuple[StageResult, ...], float]:
        return self._candidates(count, also), self._funnel(), self.raw.entropy

    def lazy_trace(self, count: int, token: int) -> tuple[Trace, float]:
        """A record of what each logits processor kept, computed only when read, and the token's raw logprob.

        It equals `trace(count, [token])`.
        """
        if not (found := excerpts(self.raw, [live for _, live in self.after], count, token)):
            return self.trace(count, [token]), float(self.raw_logprobs(as_ids([token]))[0])
        trace, names = object.__new__(Trace), tuple(name for name, _ in self.after)
        object.__setattr__(trace, "_pending", (found.parts, names, count, token, found.nbytes))
        return trace, found.logprob

    def _candidates(self, count: int, also: Sequence[int]) -> tuple[Candidate, ...]:
        # The likeliest at the end may be far down the raw list, after a bias or a penalty.
        listed = {*self.raw.top(count).tolist(), *self.final.top(count // 4).tolist()}
        ids = as_ids(sorted(listed.union(also)))
        rows = zip(
            ids.tolist(),
            self.raw_logprobs(ids).tolist(),
            self.final_probs(ids).tolist(),
            self.removed_by(ids),
            strict=True,
        )
        return tuple(Candidate(*row) for row in sorted(rows, key=lambda row: -row[1]))

    def _funnel(self) -> tuple[StageResult, ...]:
        results = []
        before, mass = self.raw, 1.0
        for stage, live in self.after:
            removed = live.size < before.size
            if removed:
                mass = max(0.0, live.mass_in(self.raw))
            moved = not removed and live.size > 1 and live is not before
            results.append(StageResult(stage, live.size, mass, removed or moved))
            before = live
        return tuple(results)


def raw_logprobs(raw: Distribution, ids: Ids) -> Floats:
    """Each id's log-probability in the model's own distribution."""
    return np.where(raw.holds(ids), raw.logits_of(ids) - raw.log_total, -np.inf)


def curve_of(outcome: Outcome, also: Sequence[int] = ()) -> RankCurve:
    """A step's probability by rank, with the ranks that each logits processor removed and those of `also`."""
    by_rank = outcome.raw.ids[np.argsort(-outcome.raw.logits)]
    rank_of = np.zeros(max([int(by_rank.max()), *also]) + 1, np.int64)
    rank_of[by_rank] = np.arange(1, len(by_rank) + 1)
    alive, removed = np.arange(1, len(by_rank) + 1), {}
    for stage, live in outcome.after:
        if live.size < len(alive):
            is_left = np.zeros(len(by_rank) + 1, np.bool_)
            is_left[rank_of[live.ids]] = True
            removed[stage], alive = _ranges(alive[~is_left[alive]]), alive[is_left[alive]]
    asked = rank_of[as_ids(also)]
    raw = np.union1d(_thinned(np.arange(1, len(by_rank) + 1)), asked[asked > 0])
    final = _thinned(alive)
    return RankCurve(
        list(zip(raw.tolist(), np.exp(outcome.raw_logprobs(by_rank[raw - 1])).tolist(), strict=True)),
        list(zip(final.tolist(), outcome.final_probs(by_rank[final - 1]).tolist(), strict=True)),
        removed,
        asked.tolist(),
    )


def _thinned(ranks: Ids) -> Ids:
    if len(ranks) <= _POINTS:
        return ranks
    thinned: Ids = ranks[np.unique(np.geomspace(1, len(ranks), _POINTS).round().astype(np.int64)) - 1]
    return thinned


def _ranges(ranks: Ids) -> list[tuple[int, int]]:
    """Ascending ranks as inclusive ranges; if too many, the gaps that are narrowest on a log scale are closed."""
    gaps = np.flatnonzero(np.diff(ranks) > 1)
    gaps = np.sort(gaps[np.argsort(ranks[gaps] / ranks[gaps + 1])[: _MOST_RANGES - 1]])
    return list(zip(ranks[np.append(0, gaps + 1)].tolist(), ranks[np.append(gaps, -1)].tolist(), strict=True))


def paths_of(outcome: Outcome, tokens: Sequence[int]) -> tuple[TokenPath, ...]:
    """Each token's probability and rank after every logits processor. It is too slow for decoding."""
    ids, paths = as_ids(tokens), []
    standings = [_standings(live, ids) for live in (outcome.raw, *(live for _, live in outcome.after))]
    for steps in zip(*standings, strict=True):
        ranks = [rank for _, rank in steps]
        paths.append(TokenPath([probability for probability, _ in steps], ranks, _demoted_by(outcome, ranks)))
    return tuple(paths)


def _standings(live: Distribution, ids: Ids) -> list[tuple[float, int | None]]:
    """Each id's probability and rank in a distribution. Equal logits share the better rank."""
    positions, found = live.find(ids)
    return [
        (float(live.probs[at]), 1 + int(np.count_nonzero(live.logits > live.logits[at]))) if is_live else (0.0, None)
        for at, is_live in zip(positions, found, strict=True)
    ]


def _demoted_by(outcome: Outcome, ranks: list[int | None]) -> str | None:
    """The logits processor that last ranked a token too low to survive truncation, or a survivor out of first place."""
    alive = [rank for rank in ranks if rank is not None]
    if not alive:
        return None
    kept = 1 if len(alive) == len(ranks) else outcome.after[len(alive) - 1][1].size
    safe = [step for step, rank in enumerate(alive) if rank <= kept]
    return outcome.after[safe[-1]][0] if safe and alive[-1] > kept else None
