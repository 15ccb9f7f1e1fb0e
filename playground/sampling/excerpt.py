"""Small excerpts of the distribution after each logits processor, kept so that a step can be explained later."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playground.sampling.distribution import SHORT, Distribution, Floats, Ids

_MOST_IDS = 2 * SHORT  # beyond this, the finished trace is far smaller
_OBJECT_BYTES, _TOKEN_BYTES = 600, 16
_NO_IDS, _NO_LOGITS = np.zeros(0, np.int64), np.zeros(0)

# The arguments of `_Excerpt`, or only those of a whole `Distribution`. The garbage collector stops tracking plain
# tuples of arrays and numbers; a dozen objects for each token would set off a full collection every few thousand.
Part = tuple[Ids, Floats] | tuple[Ids, Floats, int, float, float, float]


class _Excerpt(Distribution):
    """A few tokens of a distribution, with the size, raw probability mass and softmax sums of the whole."""

    def __init__(self, ids: Ids, logits: Floats, size: int, mass: float, total: float, weighted_gaps: float) -> None:
        self.ids, self.logits, self.size = ids, logits, size
        self._mass, self.total, self.weighted_gaps = mass, total, weighted_gaps

    def mass_in(self, raw: Distribution) -> float:
        return self._mass


class Excerpts(NamedTuple):
    """Small excerpts of the model's distribution and of each logits processor's output, without the full logits."""

    parts: tuple[Part | None, ...]  # the model's first; None where a processor changed nothing
    logprob: float  # the chosen token's raw one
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
    logits = raw.logits_of(ids)
    parts: list[Part | None] = [(ids, logits, raw.size, 1.0, raw.total, raw.weighted_gaps)]
    before, nbytes = raw, 4 * _OBJECT_BYTES + _TOKEN_BYTES * len(ids)
    for live in after:
        part = None if live is before else _part(live, ids, live is final, raw if live.size < before.size else None)
        before, nbytes = live, nbytes + (_OBJECT_BYTES + _TOKEN_BYTES * len(part[0]) if part else 0)
        parts.append(part)
    return Excerpts(tuple(parts), float(logits[place]) - raw.log_total, nbytes)


def distributions(parts: Sequence[Part | None]) -> list[Distribution]:
    """Rebuild a step's top-token distributions from stored tuples: the model's, then each logits processor's."""
    found: list[Distribution] = []
    for part in parts:
        found.append(found[-1] if part is None else Distribution(*part) if len(part) == 2 else _Excerpt(*part))
    return found


def _part(live: Distribution, ids: Ids, is_final: bool, raw: Distribution | None) -> Part:
    """One logits processor's output, cut down to these ids. `raw` is given if the processor removed tokens."""
    if live.size <= SHORT:
        return live.ids, live.logits
    ids = _NO_IDS if raw is None and not is_final else ids[live.holds(ids)]
    logits, total = (live.logits_of(ids), live.total) if is_final else (_NO_LOGITS, 0.0)
    return ids, logits, live.size, 1.0 if raw is None else live.mass_in(raw), total, 0.0
