"""A model that holds each request to a server's limits."""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Self

from playground.checkpoints.loader import LoadedModel, have_one_vocabulary, is_small_enough
from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.engine.client import CLIENT, hold
from playground.engine.plan import Plan
from playground.engine.run import Run
from playground.engine.scheduler import SHARED, Scheduler
from playground.errors import PlaygroundError
from playground.language_model import LanguageModel
from playground.model.parallel.executor import ShardedExecutor
from playground.request import Request, Step
from playground.server.limits import Limits
from playground.tokenizer.chat import chat_format

_RUN_BYTES, _SEQUENCE_BYTES, _ID_BYTES = 20_000, 4000, 16


class ServedModel(LanguageModel):
    _limits: Limits
    public_texts: Callable[[], Iterable[str]] | None = None  # set on a public server: all that visitors may share

    def __init__(self, loaded: LoadedModel, limits: Limits, scheduler: Scheduler = SHARED) -> None:
        super().__init__(loaded, scheduler, limits)

    @classmethod
    def sharing(cls, model: LanguageModel, limits: Limits) -> Self:
        """The same weights and caches, under limits that the model itself stays free of."""
        served = cls.__new__(cls)
        vars(served).update(vars(model), _limits=limits)
        return served

    @property
    def has_stopped(self) -> bool:
        """Whether it was on several devices, and has lost their processes."""
        executor = self.runner.executor
        return isinstance(executor, ShardedExecutor) and executor.ranks.have_ended

    def choose_draft(self, loaded: Iterable[LanguageModel]) -> None:
        """Unless it was given a draft, borrow the smallest fitting model of those in memory."""
        fitting = [
            other
            for other in loaded
            if self.runner.speculates
            and other.runner.speculates
            and other.device == self.device
            and "@" not in other.name  # an early checkpoint would guess badly
            and is_small_enough(other.config, self.config)
            and have_one_vocabulary(other.tokenizer, self.tokenizer)
        ]
        self._draft = self._own_draft or min(fitting, key=lambda other: other.weight_bytes, default=None)

    def teacher_force(self, request: Request) -> tuple[list[Step], Run]:
        self._limits.check("prompt", len(request.prompt))  # before it is tokenized
        return super().teacher_force(request)

    def _plan(self, request: Request) -> Plan:
        self._limits.check_request(request)
        return super()._plan(request)

    def _cache_scope(self, request: Request) -> CacheScope:
        if self.public_texts is None:
            return UNSCOPED
        client = CLIENT.get()
        opening = (chat_format(self.tokenizer).opening_ids,) if request.messages else ()
        return CacheScope(client.cache_salt if client else secrets.randbits(128), opening or self._public_ids)

    @cached_property
    def _public_ids(self) -> tuple[tuple[int, ...], ...]:
        assert self.public_texts
        texts: list[tuple[int, ...]] = [(self.tokenizer.start_id,)]
        for text in self.public_texts():
            with suppress(PlaygroundError):  # a small alphabet may lack its letters
                texts.append(tuple(self.tokenizer.encode(text)))
        return tuple(texts)

    def _admit(self) -> None:
        jobs, client = self._open_jobs, CLIENT.get()
        if len(jobs) >= self._limits.queue:
            visitors = sum(job.visitor == client.visitor for job in jobs) if client else len(jobs)
            self._limits.check_queue(len(jobs), visitors, sum(job.client is client for job in jobs))

    def _hold_memory(self, plan: Plan) -> None:
        sequences = max(plan.settings.n, plan.settings.best_of, plan.settings.num_beams)
        ids = len(plan.context.ids) + sequences * len(plan.written)
        hold(_RUN_BYTES + sequences * _SEQUENCE_BYTES + ids * _ID_BYTES)
