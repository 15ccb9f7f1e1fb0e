"""The scheduling policy: which jobs run, in what order, and with what token budget. It is fair among visitors."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from time import monotonic
from typing import NamedTuple, TypeVar

from playground.engine.job import Job
from playground.engine.model_requests import CachedRequest
from playground.engine.runner import Batch, Runner
from playground.engine.token_budget import DECODES_BESIDE_PREFILL, DECODES_PER_TICK, TokenBudget

_SAMPLING_SECONDS = 0.1  # that a visitor may take between two passes
_FIRST_REQUESTS = 2  # of a job: those of its first sample, if it has guidance

Group = list[Job]  # the jobs of one HTTP request
Item = TypeVar("Item")


class Schedule(NamedTuple):
    """One pass's requests in order of priority, its token budget, and the keys of the prefixes to keep cached."""

    batch: Batch
    budget: TokenBudget
    keep_cached: list[tuple[int, ...]]


class _Prefill(NamedTuple):
    """A waiting prompt's entry in the fair queue of prefills: its visitor, arrival time, weight and length."""

    visitor: object
    arrival: float  # in virtual time
    weight: int  # how many of its visitor's were waiting, itself included
    tokens: int

    @property
    def due(self) -> float:
        return self.arrival + self.weight * self.tokens


def _round_robin(queues: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """Interleave the queues: each one's first item, then each one's second, and so on."""
    return (item for turn in zip_longest(*queues) for item in turn if item is not None)


def _by_visitor(groups: Iterable[Group]) -> list[list[Group]]:
    visitors: dict[object, list[Group]] = {}
    for group in filter(None, groups):
        visitors.setdefault(group[0].visitor, []).append(group)
    return list(visitors.values())


class FairPolicy:
    """The scheduling policy: round-robin among visitors, with prefills ordered by weighted fair queueing.

    So a short prompt overtakes a long one that has just come, and a visitor's many prompts delay mostly each other.
    """

    def __init__(self) -> None:
        self._virtual_time = 0.0  # the tokens that each waiting visitor could have had prefilled
        self._prefills: dict[object, _Prefill] = {}
        self._first_decoding = 0

    def admit(self, jobs: list[Job]) -> list[Group]:
        """The jobs that may run, by HTTP request, prefills first. The other jobs get their `queue_position`.

        Half of the `running` limit goes to each visitor's first HTTP request, then each one's second. The other half
        goes by age, or a classroom behind one IP address would starve. A further 25% may run up to their first token.
        """
        groups = _grouped(jobs)
        line = _round_robin([_round_robin(_by_visitor(groups)), groups])
        for number, group in enumerate({id(group): group for group in line}.values(), 1):
            limits = group[0].limits
            _set_position(group, max(0, number - limits.running) if limits else 0)
        starting = self._in_due_order([group for group in groups if group[0].awaits_first_token])
        for number, group in enumerate([group for group in starting if group[0].queue_position]):
            if group[0].limits and number < group[0].limits.running // 4:
                _set_position(group, 0)
        decoding = [group for group in groups if not group[0].awaits_first_token and not group[0].queue_position]
        if starting and decoding:  # only the first few advance beside a prefill
            first = self._first_decoding = (self._first_decoding + DECODES_BESIDE_PREFILL) % len(decoding)
            decoding = decoding[first:] + decoding[:first]
        return [_first_jobs(group) for group in starting + decoding if not group[0].queue_position]

    def sampling_order(self, groups: list[Group]) -> Iterator[tuple[Job, float]]:
        """The jobs to resume, each with its deadline. Visitors get equal time, for their longest waiting jobs first."""
        for own in sorted(_by_visitor(groups), key=lambda own: sum(map(len, own))):
            until = monotonic() + _SAMPLING_SECONDS
            own.sort(key=lambda group: (not group[0].awaits_first_token, max(job.advanced_at for job in group)))
            for job in (job for group in own for job in group if job.can_advance):
                yield job, until
                if monotonic() > until:
                    break

    def schedule(self, runner: Runner, groups: list[Group], all_jobs: list[Job], as_draft: bool) -> Schedule:
        """The next pass's requests and token budget: first tokens, then round-robin by visitor and by request."""
        draft = runner if as_draft else None
        batch = _round_robin(
            _round_robin([entry for job in group for entry in job.open_requests(draft)] for group in own)
            for own in _by_visitor(groups)
        )
        starting = [group[0] for group in groups if group and group[0].awaits_first_token]
        first_tokens = [entry for job in starting for entry in islice(job.open_requests(draft), _FIRST_REQUESTS)]
        ordered = list(dict.fromkeys([*first_tokens, *batch]) if first_tokens else batch)
        is_served = first_tokens or any(group[0].limits for group in groups if group)
        keep_cached = [
            request.text.key
            for job in (all_jobs if is_served else ())
            if job.runner is runner and not job.is_paused
            for _, request in islice(job.open_requests(), _FIRST_REQUESTS)
            if isinstance(request, CachedRequest)
        ]
        urgent = len(first_tokens) if is_served else None
        return Schedule(ordered, TokenBudget(runner.chunk, runner.cost_per_position, len(ordered), urgent), keep_cached)

    def _in_due_order(self, groups: list[Group]) -> list[Group]:
        before, self._prefills = self._prefills, {}
        if served := before.keys() - {group[0].group for group in groups}:
            visitors = {prefill.visitor for prefill in before.values()}
            later = self._virtual_time + sum(before[key].tokens for key in served) / len(visitors)
            # Past their due time, all the rest of a flood would be overdue, and go before any new request.
            self._virtual_time = max(self._virtual_time, min(later, max(before[key].due for key in served)))
        pending = Counter[object]()
        for first in (group[0] for group in groups):
            pending[first.visitor] += 1
            arrived = _Prefill(first.visitor, self._virtual_time, pending[first.visitor], 0)
            self._prefills[first.group] = before.get(first.group, arrived)._replace(tokens=first.prefill)
        return sorted(groups, key=lambda group: self._prefills[group[0].group].due)


def _grouped(jobs: list[Job]) -> list[Group]:
    groups: dict[object, Group] = {}
    for job in jobs:
        if not job.done and not job.is_paused:
            groups.setdefault(job.group, []).append(job)
    for group in groups.values():
        if len(group) > 1 and any(job.request_was_answered for job in group):
            for job in group:
                job.request_was_answered = True
    return list(groups.values())


def _set_position(group: Group, position: int) -> None:
    for job in group:
        job.queue_position = position


def _first_jobs(group: Group) -> Group:
    """The first of one HTTP request's jobs, as many as fill one forward pass. More would only take memory."""
    decoders = 0
    for count, job in enumerate(group, 1):
        decoders += job.unfinished_decoders
        if decoders >= DECODES_PER_TICK:
            return group[:count]
    return group
