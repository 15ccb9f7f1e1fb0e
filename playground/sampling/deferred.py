"""Lazy logits: bans, penalties and temperature are noted, and applied only to the tokens that a later step reads.

Top-k reads only the few likeliest tokens, so most of the vocabulary is never touched.
"""

from abc import ABC, abstractmethod
from functools import cache, cached_property

import numpy as np

from playground.sampling.distribution import Curve, Distribution, Floats, Ids, Mask, entropy_from, scaling
from playground.sampling.summary import LEADERS, AnyRow, Nucleus, Row

Shifts = tuple[tuple[Ids, Floats], ...]  # ids, and what is added there

_LEADERS = LEADERS // 2  # found once, for all who ask about fewer
_LEAST_SHARE = 1 / 16  # of the raw mass; with less left, the rounding of the raw sums would show
_HIGHEST_GAP = 200  # above the best raw logit; its exponential must not overflow


def raw_distribution(logits: AnyRow) -> Distribution:
    """The model's next-token distribution, from one logit per id. Ids at -inf are left out."""
    if isinstance(logits, Row):
        return _Summarised(logits)
    whole = _Whole(_all_ids(len(logits)), logits)
    return whole if logits.min() > -np.inf else whole.keep(logits > -np.inf)


@cache
def _all_ids(count: int) -> Ids:
    return np.arange(count)


@cache
def _all_alive(count: int) -> Mask:
    return np.ones(count, np.bool_)


class _Whole(Distribution):
    """A distribution over the whole vocabulary, in which an id is its own index."""

    def positions_of(self, ids: Ids) -> Ids:
        return ids

    def holds(self, ids: Ids) -> Mask:
        return ids < self.size

    def with_logits(self, logits: Floats) -> Distribution:
        return _Whole(self.ids, logits)

    def reshaped(self, curve: Curve) -> Distribution:
        return _Reshaped(self, curve)

    def without(self, ids: Ids) -> Distribution:
        return self._unedited().without(ids) if len(ids) else self

    def shifted(self, ids: Ids, amounts: Floats | float) -> Distribution:
        unedited = self._unedited()
        return self if (edited := unedited.shifted(ids, amounts)) is unedited else edited

    def _unedited(self) -> "_Edited":
        return _Edited(self, _all_alive(self.size), self.ids[:0], ())


class _Summarised(_Whole):
    """A full-vocabulary distribution that answers from precomputed top tokens and softmax sums where it can.

    The full row of logits is fetched only when the top tokens and sums are not enough.
    """

    def __init__(self, row: Row) -> None:
        self._row, self._leaders = row, Distribution(row.leader_ids, row.leader_logits)
        self.ids, self.size, self.total, self.weighted_gaps = _all_ids(row.size), row.size, row.total, row.weighted_gaps

    @cached_property
    def logits(self) -> Floats:  # type: ignore[override]
        return self._row.fetch()

    @property
    def best_logit(self) -> float:
        return self._leaders.best_logit

    def only_best(self) -> Distribution:
        return self._leaders.only_best()

    def contenders(self, k: int) -> Distribution:
        return self._leaders if k <= self._leaders.size else super().contenders(k)

    def logits_of(self, ids: Ids) -> Floats:
        if ids is self._leaders.ids:
            return self._leaders.logits
        if "logits" not in vars(self):
            positions, found = self._leaders.find(ids)
            if found.all():
                return self._leaders.logits[positions]
        return super().logits_of(ids)

    def mass_of(self, ids: Ids) -> float:
        return float(np.add.reduce(np.exp(self.logits_of(ids) - self.best_logit))) / self.total

    def scaled(self, factor: float) -> Distribution:
        return _Scaled(self, factor)

    def known_nucleus(self, mass: float, scale: float = 1) -> Distribution | None:
        nucleus = self._row.nucleus
        return _Nucleus(nucleus, self._leaders) if nucleus and nucleus.cut == (scale, mass) else None


class _Nucleus(Distribution):
    """A top-p nucleus that the backend has already found, with its softmax sums and likeliest tokens."""

    def __init__(self, nucleus: Nucleus, raw_leaders: Distribution) -> None:
        super().__init__(nucleus.ids, nucleus.logits)
        self._nucleus, self._raw_leaders, self.total = nucleus, raw_leaders, nucleus.total

    def mass_in(self, raw: Distribution) -> float:
        return self._nucleus.raw_mass

    def contenders(self, k: int) -> Distribution:
        if k <= self._raw_leaders.size < self.size:
            return self._raw_leaders.scaled(self._nucleus.cut.scale)
        return super().contenders(k)


class _Deferred(Distribution, ABC):
    """A distribution whose `ids` and `logits` are computed only on demand, as they cost a pass over all tokens."""

    @abstractmethod
    def _find_contenders(self, k: int) -> Distribution: ...

    @cached_property
    def _leaders(self) -> Distribution:
        return self._find_contenders(_LEADERS)

    def contenders(self, k: int) -> Distribution:
        return self._leaders if k <= _LEADERS else self._find_contenders(k)

    @property
    def best_logit(self) -> float:
        return self._leaders.best_logit

    def only_best(self) -> Distribution:
        return self._leaders.only_best()

    def reshaped(self, curve: Curve) -> Distribution:
        return _Reshaped(self, curve)


class _Reshaped(_Deferred):
    """A distribution with a pending order-preserving function of its logits, such as a temperature."""

    def __init__(self, base: Distribution, curve: Curve) -> None:
        self._base, self._curve, self.size = base, curve, base.size

    @cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        return self._base.ids

    @cached_property
    def logits(self) -> Floats:  # type: ignore[override]
        return self._curve(self._base.logits)

    def _find_contenders(self, k: int) -> Distribution:
        few = self._base.contenders(k)
        return Distribution(few.ids, self._curve(few.logits))


class _Scaled(_Reshaped):
    """A distribution with a pending temperature, which can still use the top-p nucleus that the backend found."""

    def __init__(self, base: _Summarised, factor: float) -> None:
        super().__init__(base, scaling(factor))
        self._summarised, self._factor = base, factor

    def known_nucleus(self, mass: float) -> Distribution | None:
        return self._summarised.known_nucleus(mass, self._factor)


class _Edited(_Deferred):
    """A whole vocabulary with pending bans and logit shifts."""

    def __init__(self, whole: _Whole, alive: Mask, banned: Ids, shifts: Shifts) -> None:
        self._whole, self._alive, self._banned, self._shifts = whole, alive, banned, shifts
        self.size = whole.size - len(banned)

    @cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        return self._alive.nonzero()[0]

    @cached_property
    def logits(self) -> Floats:  # type: ignore[override]
        logits = self._shifted_logits()
        return logits if self.size == self._whole.size else logits[self._alive]

    def _shifted_logits(self) -> Floats:
        logits = self._whole.logits.astype(np.float64)
        for ids, amounts in self._shifts:
            logits[ids] += amounts
        return logits

    def without(self, ids: Ids) -> Distribution:
        ids = ids[self._alive[ids]]
        if not len(ids):
            return self
        alive = self._alive.copy()
        alive[ids] = False
        return _Edited(self._whole, alive, np.concatenate([self._banned, ids]), self._shifts)

    def shifted(self, ids: Ids, amounts: Floats | float) -> Distribution:
        amounts = amounts * self._alive[ids]
        if not np.count_nonzero(amounts):
            return self
        return _Edited(self._whole, self._alive, self._banned, (*self._shifts, (ids, amounts)))

    def holds(self, ids: Ids) -> Mask:
        return self._alive[ids]

    def logits_of(self, ids: Ids) -> Floats:
        return self._shifted_logits()[ids] if self._shifts else self._whole.logits_of(ids)

    def mass_in(self, raw: Distribution) -> float:
        return self._whole.mass_in(raw) - raw.mass_of(self._banned)

    def _find_contenders(self, k: int) -> Distribution:
        """A few tokens that include the k likeliest: all biased tokens, and enough of the unedited top tokens."""
        wanted = 2 * k
        while True:
            leaders = self._whole.contenders(wanted)
            few = self._edited(leaders)
            if leaders.size == self._whole.size or np.count_nonzero(few.logits >= leaders.logits.min()) >= k:
                return few
            wanted *= 2

    def _edited(self, leaders: Distribution) -> Distribution:
        """A distribution of the raw top tokens `leaders` and all biased tokens, with the biases and bans applied."""
        listed = leaders.ids
        if self._shifts:
            chosen = np.zeros(self._whole.size, np.bool_)
            for ids in (listed, *(ids for ids, _ in self._shifts)):
                chosen[ids] = True
            (listed,) = chosen.nonzero()
        logits = self._whole.logits_of(listed).copy()
        for ids, amounts in self._shifts:
            logits[listed.searchsorted(ids)] += amounts
        return Distribution(listed, logits).keep(self._alive[listed])

    @cached_property
    def entropy(self) -> float:
        """The entropy in nats, from the raw distribution's sums, corrected for the tokens that were edited."""
        whole, leaders = self._whole, self._leaders
        replaced = np.concatenate([leaders.ids, self._banned])
        old_gaps = whole.logits_of(replaced) - whole.best_logit
        old_weights = np.exp(old_gaps)
        if leaders.best_logit - whole.best_logit < _HIGHEST_GAP:
            gaps = leaders.logits - whole.best_logit
            weights = np.exp(gaps)
            total = whole.total - float(np.add.reduce(old_weights)) + float(np.add.reduce(weights))
            if total > _LEAST_SHARE * whole.total:
                change = float(np.add.reduce(gaps * weights)) - float(np.add.reduce(old_gaps * old_weights))
                return entropy_from(total, whole.weighted_gaps + change)
        return super().entropy
