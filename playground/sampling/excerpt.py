"""Small excerpts of the distribution after each logits processor, kept so that a step can be explained later."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playground.sampling.distribution import SHORT, Distribution, Floats, Ids

_MOST_IDS = 2 * SHORT  # beyond this, the finished trace is far smaller
_OBJECT_BYTES, _TOKEN_BYTES = 600, 16
_NO_IDS, _NO_LOGITS = np.zeros(0, np.int64), np.zeros(0)


class _Excerpt(Distribution):
    """A few tokens of a distribution, with the size and probability mass of the whole, to explain a step later."""

    mass = 1.0  # in the model's own distribution

    def __init__(self, ids: Ids, logits: Floats, size: int) -> None:
        self.ids, self.logits, self.size = ids, logits, size

    def mass_in(self, raw: Distribution) -> float:
        return self.mass


class Excerpts(NamedTuple):
    """Small excerpts of the model's distribution and of each logits processor's output, without the full logits."""

    raw: Distribution
    after: list[Distribution]
    logit: float  # the chosen token's raw one
    nbytes: int


def excerpts(raw: Distribution, after: Sequence[Distribution], count: int, token: int) -> Excerpts | None:
    """Cut one step's distributions down to what is needed to report its `count` top tokens and the chosen `token`.

    None if the excerpts would not be short.
    """
    if not count:  # such a trace is smaller and quicker than its excerpts
        return None
    final, ids = after[-1] if after else raw, raw.contenders(count).ids
    # No stage brings a token back, so the first short list holds all later ones.
    short = next((live for live in after if live.size <= SHORT), None)
    if (
        len(ids) > _MOST_IDS
        or len(others := (final.contenders(count // 4 or 1) if short is None else short).ids) > _MOST_IDS
    ):
        return None
    if others is not ids and np.count_nonzero(is_new := ids.take(ids.searchsorted(others), mode="clip") != others):
        ids = np.sort(np.concatenate([ids, others[is_new]]))
    if (place := int(ids.searchsorted(token))) == len(ids) or ids[place] != token:
        ids = np.concatenate([ids[:place], [token], ids[place:]])
        if not raw.holds(ids[place : place + 1])[0]:
            return None
    first = _Excerpt(ids, raw.logits_of(ids), raw.size)
    first.total, first.weighted_gaps = raw.total, raw.weighted_gaps
    part: Distribution = first
    parts, before, nbytes = [], raw, 4 * _OBJECT_BYTES + _TOKEN_BYTES * len(ids)
    for live in after:
        if live is not before:
            part = _excerpt(live, ids, live is final, raw if live.size < before.size else None)
            before, nbytes = live, nbytes + _OBJECT_BYTES + _TOKEN_BYTES * len(part.ids)
        parts.append(part)
    return Excerpts(first, parts, float(first.logits[place]), nbytes)


def _excerpt(live: Distribution, ids: Ids, is_final: bool, raw: Distribution | None) -> Distribution:
    """One logits processor's output, cut down to these ids. `raw` is given if the processor removed tokens."""
    if live.size <= SHORT:
        return Distribution(live.ids, live.logits)
    if raw is None and not is_final:
        return _Excerpt(_NO_IDS, _NO_LOGITS, live.size)
    ids = ids[live.holds(ids)]
    part = _Excerpt(ids, live.logits_of(ids) if is_final else _NO_LOGITS, live.size)
    if raw is not None:
        part.mass = live.mass_in(raw)
    if is_final:
        part.total = live.total
    return part
