"""A loaded model, as users hold it."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch

from playground.engine.decoders.score import read_logits
from playground.engine.job import Decoder, Job
from playground.engine.plan import Plan, prompt_ids
from playground.engine.run import Run
from playground.engine.runner import Question, Runner
from playground.engine.scheduler import SHARED, Scheduler
from playground.engine.window import Window
from playground.errors import PlaygroundWarning
from playground.model.loader import Loaded
from playground.request import Prompt, Request
from playground.sampling.distribution import Distribution, Floats


@dataclass(frozen=True)
class Score:
    token_ids: list[int]
    logprobs: list[float | None]  # None for the first token, which nothing predicts


class LanguageModel:
    def __init__(self, loaded: Loaded, scheduler: Scheduler = SHARED) -> None:
        self.name = loaded.name
        self.tokenizer = loaded.tokenizer
        self.precision = loaded.precision
        self.config = loaded.network.config
        self._family, self._scheduler = loaded.family, scheduler
        self._runner = Runner(loaded.network, loaded.tokenizer, loaded.cache_slots)
        self.context = self._runner.context
        self.device = self._runner.device
        self.weight_bytes = loaded.weight_bytes
        self.memory_bytes = loaded.weight_bytes + self._runner.cache_bytes  # with a full cache
        self._window = Window(self.context, self.tokenizer.prefix_ids)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.facts}>"

    @property
    def facts(self) -> str:
        count = self.config.parameters
        size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e7 else 1}f}M"
        context = f"{self.context:,} tokens" + (
            " (shortened to fit in memory)" if self.context < self.config.context else ""
        )
        return " · ".join([self._family, size, context, self.precision, self.device.type.upper()])

    def generate(self, prompt: Prompt | Request = "", **knobs: Any) -> Run:
        """Start continuing a text or a list of token ids. `docs/knobs.md` lists the knobs."""
        request = prompt if isinstance(prompt, Request) else Request(prompt)
        request = replace(request, settings=request.settings.but(**knobs))
        return Run(Plan(request, self.tokenizer, self.context), self._runner, self._scheduler)

    def next_logits(self, prompt: Prompt) -> torch.Tensor:
        """Float32 logits for the next token. Ids that are no real token are absent or -inf."""
        ids = prompt_ids(prompt, self.tokenizer) or [self.tokenizer.start_id]
        self._warn_if_cut(len(ids))
        answers: list[Floats] = []

        def ask() -> Decoder:
            answers.extend((yield [Question(self._window.view(ids))]))

        self._complete(ask())
        return torch.tensor(answers[0][0])

    def score(self, text: Prompt) -> Score:
        """The raw log-probability of each token of a text of any length."""
        ids = prompt_ids(text, self.tokenizer)
        self._warn_if_cut(len(ids) - 1)
        logprobs: list[float | None] = [None] * len(ids)

        def visit(position: int, logits: Floats) -> None:
            logprobs[position] = float(logits[ids[position]]) - Distribution.of(logits).log_total

        self._complete(read_logits(ids, self._window, visit))
        return Score(ids, logprobs)

    def _complete(self, decoder: Decoder) -> None:
        job = Job(self._runner, [decoder])
        self._scheduler.submit(job)
        try:
            self._scheduler.wait(job)
        finally:
            job.cancel()  # in case of Ctrl-C
        if job.error:
            raise job.error

    def _warn_if_cut(self, length: int) -> None:
        if notice := self._window.notice(length):
            warnings.warn(notice, PlaygroundWarning, stacklevel=3)
