"""Which jobs take part in a tick, and in what order. The engine is shared among visitors, not among requests."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from playground.engine.job import Job
from playground.engine.runner import DECODES_BESIDE_NEWCOMERS, DECODES_PER_TICK

Group = list[Job]  # the jobs of one HTTP request
Item = TypeVar("Item")


class _Newcomer(NamedTuple):
    visitor: object
    arrival: float  # in virtual time
    weight: int  # how many of its visitor's were waiting, itself included
    tokens: int

    @property
    def due(self) -> float:
        return self.arrival + self.weight * self.tokens


def in_turns(queues: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """Each queue's first item, then each one's second, and so on."""
    return (item for turn in zip_longest(*queues) for item in turn if item is not None)


def by_visitor(groups: Iterable[Group]) -> list[list[Group]]:
    visitors: dict[object, list[Group]] = {}
    for group in filter(None, groups):
        visitors.setdefault(group[0].visitor, []).append(group)
    return list(visitors.values())


class Admission:
    """Gives out the places, and puts a server's newcomers in order by weighted fair queueing.

    So a short prompt overtakes a long one that has just come, and a visitor's many prompts delay mostly each other.
    """

    def __init__(self) -> None:
        self._virtual_time = 0.0  # the tokens that each waiting visitor could have had prefilled
        self._newcomers: dict[object, _Newcomer] = {}
        self._first_other = 0

    def admitted(self, jobs: list[Job]) -> list[Group]:
        """The jobs that may run, newcomers first. The others get their place in line.

        Half of the places go to each visitor's first request, then to each one's second. The other half go by age,
        or a class behind one address would starve. A quarter as many again are for first tokens.
        """
        groups = _grouped(jobs)
        line = in_turns([in_turns(by_visitor(groups)), groups])
        for number, group in enumerate({id(group): group for group in line}.values(), 1):
            limits = group[0].limits
            _place(group, max(0, number - limits.running) if limits else 0)
        newcomers = self._in_due_order([group for group in groups if group[0].is_newcomer])
        for number, group in enumerate([group for group in newcomers if group[0].queue_position]):
            if group[0].limits and number < group[0].limits.running // 4:
                _place(group, 0)
        others = [group for group in groups if not group[0].is_newcomer and not group[0].queue_position]
        if newcomers and others:  # only the first few advance beside a prefill
            first = self._first_other = (self._first_other + DECODES_BESIDE_NEWCOMERS) % len(others)
            others = others[first:] + others[:first]
        return [_first_jobs(group) for group in newcomers + others if not group[0].queue_position]

    def _in_due_order(self, groups: list[Group]) -> list[Group]:
        before, self._newcomers = self._newcomers, {}
        if served := before.keys() - {group[0].group for group in groups}:
            visitors = {newcomer.visitor for newcomer in before.values()}
            later = self._virtual_time + sum(before[key].tokens for key in served) / len(visitors)
            # Past their due time, all the rest of a flood would be overdue, and go before any new request.
            self._virtual_time = max(self._virtual_time, min(later, max(before[key].due for key in served)))
        pending = Counter[object]()
        for first in (group[0] for group in groups):
            pending[first.visitor] += 1
            arrived = _Newcomer(first.visitor, self._virtual_time, pending[first.visitor], 0)
            self._newcomers[first.group] = before.get(first.group, arrived)._replace(tokens=first.prefill)
        return sorted(groups, key=lambda group: self._newcomers[group[0].group].due)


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


def _place(group: Group, position: int) -> None:
    for job in group:
        job.queue_position = position


def _first_jobs(group: Group) -> Group:
    """As many as fill a pass. More would only take memory."""
    decoders = 0
    for count, job in enumerate(group, 1):
        decoders += job.unfinished_decoders
        if decoders >= DECODES_PER_TICK:
            return group[:count]
    return group
