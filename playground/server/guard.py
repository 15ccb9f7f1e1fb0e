"""A server's admission checks: hold each request to the limits, and keep visitors' prefix caches apart."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.engine.connection import CONNECTION, hold
from playground.engine.guard import Guard
from playground.engine.job_handle import JobHandle
from playground.engine.plan import Plan
from playground.errors import PlaygroundError
from playground.request import Request, sequences_of
from playground.server.limits import Limits
from playground.tokenizer import Tokenizer
from playground.tokenizer.chat import chat_format

_RUN_BYTES, _SEQUENCE_BYTES, _ID_BYTES = 20_000, 4000, 16
_LOGIT_BYTES = 48  # with what the stages make of it


class ServerGuard(Guard):
    """The admission checks of one served model: request limits, and a prefix cache salt for each visitor.

    Visitors other than the server's owner share cached prefixes only of `public_texts`, such as the example prompts.
    """

    limits: Limits

    def __init__(
        self,
        limits: Limits,
        tokenizer: Tokenizer,
        serves_owner: Callable[[], bool] = lambda: True,
        public_texts: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self.limits, self._tokenizer = limits, tokenizer
        self._serves_owner, self._public_texts = serves_owner, public_texts

    def check(self, request: Request) -> None:
        self.limits.check_request(request)

    def check_batch(self, size: int) -> None:
        self.limits.check("batch", size)

    def admit(self, open_jobs: Sequence[JobHandle]) -> None:
        if len(open_jobs) >= self.limits.queue:
            connection = CONNECTION.get()
            visitors = sum(job.visitor == connection.visitor for job in open_jobs) if connection else len(open_jobs)
            self.limits.check_queue(len(open_jobs), visitors, sum(job.connection is connection for job in open_jobs))

    def hold_memory(self, plan: Plan) -> None:
        sequences = sequences_of(plan.settings)
        ids = len(plan.context.ids) + sequences * len(plan.written)
        logits = sequences * len(plan.tokenizer) if plan.settings.particles > 1 else 0  # all are kept until a step ends
        hold(_RUN_BYTES + sequences * _SEQUENCE_BYTES + ids * _ID_BYTES + logits * _LOGIT_BYTES)

    def cache_scope(self, request: Request) -> CacheScope:
        if self._serves_owner():
            return UNSCOPED
        connection = CONNECTION.get()
        opening = (chat_format(self._tokenizer).opening_ids,) if request.messages else ()
        return CacheScope(connection.cache_salt if connection else secrets.randbits(128), opening or self._public_ids)

    @cached_property
    def _public_ids(self) -> tuple[tuple[int, ...], ...]:
        texts: list[tuple[int, ...]] = [(self._tokenizer.start_id,)]
        for text in self._public_texts():
            with suppress(PlaygroundError):  # a small alphabet may lack its letters
                texts.append(tuple(self._tokenizer.encode(text)))
        return tuple(texts)
