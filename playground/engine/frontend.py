"""The caller's side of one model's engine: it checks and tokenizes requests, starts jobs and collects results."""

import secrets
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from playground.engine.arguments import warn
from playground.engine.cache_scope import CacheScope
from playground.engine.connection import hold
from playground.engine.context import with_end_of_turn
from playground.engine.engine_client import EngineClient, Program
from playground.engine.generation import take_steps
from playground.engine.guard import Guard
from playground.engine.hook_calls import edited_request
from playground.engine.model_requests import ModelInput, ModelRequest
from playground.engine.plan import Plan
from playground.engine.run import Run
from playground.engine.runner import Runner
from playground.errors import PlaygroundError
from playground.hooks.lua import close_scripts
from playground.request import Request
from playground.sampling.notices import network_knob_notices
from playground.tokenizer import Tokenizer


class Frontend:
    """A model's tokenizer, limits and engine client, on which `LanguageModel` and the analyses are built."""

    def __init__(self, client: EngineClient, tokenizer: Tokenizer, guard: Guard | None = None) -> None:
        self.client, self.tokenizer, self.guard, info = client, tokenizer, guard or Guard(), client.info
        self.name, self.config, self.context = info.name, info.config, info.context
        self.precision, self.device = info.precision, info.device
        self.weight_bytes, self.memory_bytes = info.weight_bytes, info.memory_bytes
        self.metered = client.metered

    @property
    def facts(self) -> str:
        """One line with the model's family, size, context length, precision, device and draft model."""
        return self.client.info.facts

    @property
    def runner(self) -> Runner:
        """The model runner, if the weights are in this process."""
        assert self.client.local
        return self.client.local.runner

    @property
    def runs_in_progress(self) -> int:
        """How many jobs are running or queued on this model's engine, for all models that share it."""
        return len(self.client.open_jobs)

    def plan(self, request: Request) -> Plan:
        """Prepare a generation request for the engine: check it against the limits, run its hooks and tokenize it."""
        self.guard.check(request)
        # Nothing that was cached for a live model counts for a later request, as its weights may have changed.
        scope = CacheScope(secrets.randbits(128)) if self.client.info.is_live else self.guard.cache_scope(request)
        request = edited_request(request, self.tokenizer, self.context)
        try:
            return Plan(with_end_of_turn(request, self.tokenizer), self.tokenizer, self.client.info, scope)
        except BaseException:
            close_scripts(request)
            raise

    def context_ids(self, request: Request) -> Sequence[int]:
        """The token ids of a request's prompt as the model sees it, before any tokens that were generated earlier."""
        plan = self.plan(request)
        close_scripts(plan.request)
        return plan.context.before(plan.written)

    def model_input(self, request: Request) -> tuple[ModelInput, list[str]]:
        """A request's ids, soft prompt and interventions as the network gets them, and warnings of unused options."""
        plan = self.plan(request)
        close_scripts(plan.request)
        cuts = plan.overflow_notices(len(plan.written))
        notices = [*network_knob_notices(plan.settings, request.story is not None, bool(request.messages)), *cuts]
        warn(notices, 4)
        return plan.logits_requests(plan.written)[0].text, notices

    def results(self, program: Program) -> Iterator[Any]:
        """Run an engine job such as an analysis, and yield its results. Closing the iterator cancels the job."""
        with closing(self.updates(program)) as updates:
            for results in updates:
                yield from results

    def updates(self, program: Program, seconds: float | None = None) -> Generator[list[Any], None, None]:
        """Run an engine job such as an analysis, and yield lists of its new results; an empty one after `seconds`."""
        self.guard.admit(self.client.open_jobs)
        hold(program.memory)
        output = self.client.start(program, self.guard.limits)
        try:
            while not output.job.done or output.steps:
                output.wait(lambda: output.steps, seconds)
                yield take_steps(output)
            if output.job.error or output.job.cancelled:
                raise output.job.error or PlaygroundError("The request was stopped before the model had answered.")
        finally:
            output.job.cancel()

    def _ask(self, requests: Sequence[ModelRequest], waits_in_line: bool = False) -> list[Any]:
        (answers,) = self.results(Program.asking(requests, waits_in_line))
        return list(answers)

    def _start(self, request: Request) -> Run:
        self.guard.admit(self.client.open_jobs)
        plan = self.plan(request)
        try:
            self.guard.hold_memory(plan)
        except PlaygroundError:
            close_scripts(plan.request)
            raise
        return Run(plan, self.client.start(plan, self.guard.limits))
