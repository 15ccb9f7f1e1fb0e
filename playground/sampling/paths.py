"""What every stage did to some tokens. This evaluates each stage in full, so it is for inspection and not decoding."""

from collections.abc import Sequence

import numpy as np

from playground.request import TokenPath
from playground.sampling.distribution import Distribution, Ids
from playground.sampling.outcome import Outcome
from playground.sampling.token_sets import as_ids


def paths_of(outcome: Outcome, tokens: Sequence[int]) -> tuple[TokenPath, ...]:
    ids, paths = as_ids(tokens), []
    standings = [_standings(live, ids) for live in (outcome.raw, *(live for _, live in outcome.after))]
    for steps in zip(*standings, strict=True):
        ranks = [rank for _, rank in steps]
        paths.append(TokenPath([probability for probability, _ in steps], ranks, _demoted_by(outcome, ranks)))
    return tuple(paths)


def _standings(live: Distribution, ids: Ids) -> list[tuple[float, int | None]]:
    """Each id's probability and rank. Equal logits share the better rank."""
    positions, found = live.find(ids)
    return [
        (float(live.probs[at]), 1 + int(np.count_nonzero(live.logits > live.logits[at]))) if is_live else (0.0, None)
        for at, is_live in zip(positions, found, strict=True)
    ]


def _demoted_by(outcome: Outcome, ranks: list[int | None]) -> str | None:
    """The last stage that took a token out of the ranks which its cut kept or, if it survived, out of the lead."""
    alive = [rank for rank in ranks if rank is not None]
    if not alive:
        return None
    kept = 1 if len(alive) == len(ranks) else outcome.after[len(alive) - 1][1].size
    safe = [step for step, rank in enumerate(alive) if rank <= kept]
    return outcome.after[safe[-1]][0] if safe and alive[-1] > kept else None
