"""The checks that a server puts between a `LanguageModel` and its engine."""

from collections.abc import Sequence

from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.engine.job_handle import JobHandle, JobLimits
from playground.engine.plan import Plan
from playground.request import Request


class Guard:
    """A model's admission checks and limits. This base class allows everything; a server uses `ServerGuard`."""

    limits: JobLimits | None = None

    def check(self, request: Request) -> None:
        """Refuse a request that is past a limit, before it is tokenized."""

    def check_batch(self, size: int) -> None:
        """Refuse an analysis of too many texts."""

    def admit(self, open_jobs: Sequence[JobHandle]) -> None:
        """Refuse one more job if the queue is full."""

    def hold_memory(self, plan: Plan) -> None:
        """Count a prepared generation request against the server's memory budget; raise if it does not fit."""

    def cache_scope(self, request: Request) -> CacheScope:
        """The prefix cache salt and shared prefixes for this request, which keep visitors' cached texts apart."""
        return UNSCOPED
