"""The public face of the engine: what `playground.load` returns."""

import secrets
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from playground.checkpoints.loader import LoadedModel, load_model
from playground.checkpoints.soft_prompts import open_soft_prompt
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.engine.context import prompt_ids, with_end_of_turn
from playground.engine.generation import Generation, LocalGeneration
from playground.engine.hook_calls import edited_request
from playground.engine.job import Decoder, Job, JobHandle, JobLimits
from playground.engine.plan import Plan
from playground.engine.run import Run
from playground.engine.runner import Question, Runner
from playground.engine.sampling_step import SamplingStep
from playground.engine.scheduler import SHARED, Scheduler
from playground.errors import PlaygroundError, PlaygroundWarning, brief
from playground.evaluate.score import Score, continuation_ids
from playground.evaluate.study import PAPER_SETTINGS, Design, Study
from playground.evaluate.study_runs import run_study, settings_by_name
from playground.hooks import install
from playground.hooks.lua import close_scripts, session_of
from playground.interpret.why import Pair, Why
from playground.model.executor import NO_VARIANTS
from playground.request import Prompt, Request, SoftPrompt, Step
from playground.sampling.distribution import Floats
from playground.sampling.noise import fresh_seed
from playground.sampling.notices import network_knob_notices, score_notices, without_run_knobs
from playground.sampling.position import ChainState
from playground.sampling.presets.choosing import PresetChoice, with_preset
from playground.sampling.trace import Trace
from playground.story import Story
from playground.story.files import open_story
from playground.tokenizer import TextDecoder

_SCORING_PAUSE = 0.5  # seconds


class LanguageModel:
    metered = False  # whether each use of the network spends a visitor's quota
    _is_live = False
    _cached_positions = 64  # whose logits are kept, at 200 kB each

    def __init__(self, loaded: LoadedModel, scheduler: Scheduler = SHARED, limits: JobLimits | None = None) -> None:
        self._limits, self._is_live = limits, loaded.is_live
        self.name = loaded.name
        self.tokenizer = loaded.tokenizer
        self.precision = loaded.precision
        self._backend_note, self._parameters = loaded.note, loaded.parameters
        self.config = loaded.executor.config
        self._family, self._scheduler = loaded.family, scheduler
        self._runner = Runner(loaded.executor, loaded.tokenizer, loaded.speculates)
        self.context = self._runner.context
        self.device = self._runner.device
        self.weight_bytes = loaded.weight_bytes
        self.memory_bytes = loaded.weight_bytes + self._runner.cache_bytes  # with a full cache
        self._draft = self._own_draft = LanguageModel(loaded.draft, scheduler) if loaded.draft else None
        if self._draft:
            self.weight_bytes += self._draft.weight_bytes
            self.memory_bytes += self._draft.memory_bytes
        self._logits_cache: OrderedDict[object, list[Floats]] = OrderedDict()

    def __repr__(self) -> str:
        return f"<{self.name}: {self.facts}>"

    @property
    def facts(self) -> str:
        count = self._parameters
        size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e7 else 1}f}M"
        context = f"{self.context:,} tokens" + (
            " (shortened to fit in memory)" if self.context < self.config.context else ""
        )
        draft = f"draft {self._draft.name}" if self._draft else ""
        place = [self.precision, self.device.type.upper(), self._backend_note]
        return " · ".join(filter(None, [self._family, size, context, *place, draft]))

    @property
    def runner(self) -> Runner:
        """The owner of the weights and the KV cache. Unfinished runs keep it alive after the model is dropped."""
        return self._runner

    @property
    def runs_in_progress(self) -> int:
        """How many jobs are running or queued, on all of this process's models."""
        return len(self._open_jobs)

    @property
    def _open_jobs(self) -> Sequence[JobHandle]:
        return self._scheduler.jobs

    def generate(
        self,
        prompt: Prompt | Request = "",
        *,
        story: Story | str | Path | None = None,
        soft_prompt: SoftPrompt | str | Path | None = None,
        hooks: Sequence[object] = (),
        written: Sequence[int] = (),
        forced: Sequence[int] = (),
        first_sample: int = 0,
        started: int = 0,
        preset: PresetChoice = None,
        **knobs: Any,
    ) -> Run:
        """Start continuing a text or a list of token ids. `docs/knobs.md` lists the knobs.

        With a story, the prompt is the writer's next turn. `docs/stories.md` explains all three.
        `written`, `forced`, `first_sample` and `started` are those of `Request`. The knobs override `preset`, a name
        or a file.
        """
        request = prompt if isinstance(prompt, Request) else Request(prompt)
        if not isinstance(first_sample, int) or first_sample < 0:
            raise PlaygroundError(f"first_sample must be a whole number from 0 up, not {brief(first_sample)}.")
        request = replace(
            request,
            written=self.tokenizer.checked(written, "written") or request.written,
            forced=self.tokenizer.checked(forced, "forced") or request.forced,
            first_sample=first_sample or request.first_sample,
            started=started or request.started,
            settings=with_preset(preset, request.settings.changed() | knobs),
            story=_story(story) or request.story,
            soft_prompt=_soft_prompt(soft_prompt) or request.soft_prompt,
            hooks=(*request.hooks, *map(install, hooks if isinstance(hooks, list | tuple) else [hooks])),
        )
        self._admit()
        plan = self._plan(request)
        try:
            self._hold_memory(plan)
        except PlaygroundError:
            close_scripts(plan.request)
            raise
        return Run(plan, self._start(plan, self._limits))

    def chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Run:
        """Answer a conversation in the model's chat template. It takes the options of `generate`.

        A last message of the assistant's is the start of the answer.
        """
        return self.generate(Request.of_chat(messages), **options)

    def next_logits(
        self,
        prompt: Prompt,
        *,
        soft_prompt: SoftPrompt | str | Path | None = None,
        preset: PresetChoice = None,
        **knobs: Any,
    ) -> torch.Tensor:
        """Float32 logits for the next token. Ids that are no real token are absent or -inf.

        Of the knobs, ablation and steering count.
        """
        request = Request(prompt, with_preset(preset, knobs), soft_prompt=_soft_prompt(soft_prompt))
        question, _ = self._network_question(request)
        return torch.tensor(self._run_questions([question])[0][0])

    def why(
        self,
        prompt: Prompt | Request,
        token: str | int | None = None,
        versus: str | int | None = None,
        *,
        soft_prompt: SoftPrompt | str | Path | None = None,
        preset: PresetChoice = None,
        **knobs: Any,
    ) -> Why:
        """Why `token` and not `versus` comes next: by default, the best and the next. `docs/inside.md` explains it."""
        pair, request = (
            Pair.of(token, versus, self.tokenizer),
            prompt if isinstance(prompt, Request) else Request(prompt),
        )
        soft = _soft_prompt(soft_prompt) or request.soft_prompt
        request = replace(request, settings=with_preset(preset, request.settings.changed() | knobs), soft_prompt=soft)
        question, notices = self._network_question(request)
        self._admit()
        (findings,) = self._run_questions([replace(question, why=pair)], self._limits)
        for notice in findings.lacking:
            warnings.warn(notice, PlaygroundWarning, stacklevel=2)
        return Why(findings, question.tokens, self.tokenizer, notices)

    def score(self, text: Prompt, *, prompt: Prompt | None = None, preset: PresetChoice = None, **knobs: Any) -> Score:
        """The raw log-probability of each token of a text of any length, and what the knobs would forbid.

        With a prompt, the text is its continuation: it is tokenized alone, and its first token is scored too.
        """
        settings, notices = without_run_knobs(with_preset(preset, knobs))
        for notice in notices + score_notices(settings):
            warnings.warn(notice, PlaygroundWarning, stacklevel=2)
        request = Request(text, settings, candidates=0)
        if prompt is None:
            score = Score()
            first, run = self.teacher_force(request)
        else:
            before = prompt_ids(prompt, self.tokenizer) or [self.tokenizer.start_id]
            score = Score(
                prompt=prompt if isinstance(prompt, str) else self.tokenizer.decode(prompt), prompt_ids=before
            )
            first, run = [], self._judge(request, before, continuation_ids(text, before, self.tokenizer))
        with run:
            for step in first:
                score.add(step, self.tokenizer)
            while not run.exhausted:
                for step in run.take(_SCORING_PAUSE):  # iterating would keep every trace of a long text
                    score.add(step, self.tokenizer)
            run.wait()
        return score

    def teacher_force(self, request: Request) -> tuple[list[Step], Run]:
        """Score a request's prompt. Returns a step for its first token, if any, and a run for the others."""
        ids = prompt_ids(request.prompt, self.tokenizer)
        first = [Step(0, "", token, TextDecoder(self.tokenizer).push(token), retold=True) for token in ids[:1]]
        return first, self._judge(request, ids[:1], ids[1:])

    def study(
        self,
        prompts: Iterable[str],
        settings: Mapping[str, Mapping[str, Any] | str | Path] | None = None,
        *,
        references: Iterable[str] | None = None,
        seeds: Iterable[int] | None = None,
        judge: "LanguageModel | str | Path | None" = None,
        out: str | Path | None = None,
        **knobs: Any,
    ) -> Study:
        """Write every prompt with every setting and seed, and measure the texts. `docs/studies.md` explains it.

        A setting is knobs or a preset. `knobs` hold for all of them.
        """
        seed = knobs.pop("seed", None)
        if seed is not None and seeds is not None:
            raise PlaygroundError("seed and seeds are both given; give one of them.")
        if isinstance(judge, str | Path):
            judge = LanguageModel(load_model(ModelSpec(str(judge)), LoadHost()))
        design = Design.of(
            settings_by_name(PAPER_SETTINGS if settings is None else settings, knobs),
            **{"model": self.name, "precision": self.precision, "judge": judge and judge.name},
            **{"prompts": prompts, "references": references},
            seeds=[fresh_seed() if seed is None else seed] if seeds is None else seeds,
        )
        return run_study(self, judge, design, None if out is None else Path(out), (seed, seeds) != (None, None))

    def inspect(
        self,
        request: Request,
        also: Sequence[int] = (),
        state: ChainState = (),
        may_run: bool = True,
        with_curve: bool = False,
    ) -> tuple[Trace, int | None] | None:
        """The trace at the end of a request's text, and the token that its seed would draw there.

        `state` is the `Step.state` of the last token. The logits are cached, so asking again with other settings
        does not run the model. Without `may_run`, a position that is not cached gives None.
        """
        also, plan = self.tokenizer.checked(also), self._plan(request)
        try:
            step = self._cached_step(plan, state, may_run)
        finally:
            close_scripts(plan.request)
        if step is None:
            return None
        seeded = request if session_of(plan.request) else plan.request  # userscripts are always given a seed
        drawn = None if seeded.settings.seed is None else step.draw()
        trace = step.trace([*also, *([] if drawn is None else [drawn])])
        return step.in_detail(trace, also) if with_curve else trace, drawn

    def context_ids(self, request: Request) -> Sequence[int]:
        """The ids that the model sees in front of a request's `written` tokens."""
        plan = self._plan(request)
        close_scripts(plan.request)
        return plan.context.before(plan.written)

    def _judge(self, request: Request, before: list[int], ids: list[int]) -> Run:
        return self.generate(
            replace(request, prompt=before, written=ids, retell=True, scoring=True, messages=(), most_tokens=0)
        )

    def _admit(self) -> None:
        """A server refuses here if its queue is full."""

    def _cache_scope(self, request: Request) -> CacheScope:
        """A public server gives each visitor a scope of their own."""
        return UNSCOPED

    def _hold_memory(self, plan: Plan) -> None:
        """A server counts the run against its budget."""

    def _start(self, plan: Plan, limits: JobLimits | None) -> Generation:
        draft = self._draft
        return LocalGeneration(plan, self._runner, self._scheduler, limits, draft.runner if draft else None)

    def _plan(self, request: Request) -> Plan:
        request = edited_request(request, self.tokenizer, self.context)
        try:
            ended = with_end_of_turn(request, self.tokenizer)
            # A live model's weights may have changed, so no run of it reads what an earlier one has cached.
            scope = CacheScope(secrets.randbits(128)) if self._is_live else self._cache_scope(request)
            plan = Plan(ended, self.tokenizer, self.context, self.config, scope)
            if plan.variant and not self._runner.executor.runs_variants:
                raise PlaygroundError(NO_VARIANTS)
            return plan
        except BaseException:
            close_scripts(request)
            raise

    def _network_question(self, request: Request) -> tuple[Question, list[str]]:
        """The question for the logits at the end of a request's text, with notices, which it also warns of."""
        plan = self._plan(request)
        close_scripts(plan.request)
        cuts = plan.overflow_notices(len(plan.written))
        notices = [*network_knob_notices(plan.settings, request.story is not None, bool(request.messages)), *cuts]
        for notice in notices:
            warnings.warn(notice, PlaygroundWarning, stacklevel=3)
        return plan.questions(plan.written)[0], notices

    def _cached_step(self, plan: Plan, state: ChainState, may_run: bool) -> SamplingStep | None:
        if (logits := self._cached_answers(plan.questions(plan.written), may_run)) is None:
            return None
        asking = plan.sampling_step(plan.written, logits, plan.request.first_sample, state)
        try:
            questions = next(asking)
            while (answers := self._cached_answers(questions, may_run)) is not None:
                questions = asking.send(answers)
        except StopIteration as end:
            step: SamplingStep = end.value
            return step
        return None

    def _cached_answers(self, questions: list[Question], may_run: bool) -> list[Floats] | None:
        """They are cached together, so that contrastive search's many take one place."""
        key = tuple((question.key, question.similarity) for question in questions)
        answers = self._logits_cache.get(key)
        if answers is None:
            if not may_run:
                return None
            self._admit()
            answers = [answer.copy() for answer in self._run_questions(questions)]  # a view would keep a whole batch
        # Each of these steps is atomic, so there is no lock for a fork to copy while it is held.
        self._logits_cache.pop(key, None)
        self._logits_cache[key] = answers
        if len(self._logits_cache) > self._cached_positions:
            self._logits_cache.popitem(last=False)
        return answers

    def _run_questions(self, questions: list[Question], limits: JobLimits | None = None) -> list[Any]:
        """With `limits`, they wait their turn as a run does."""
        answers: list[Any] = []

        def decoder() -> Decoder:
            answers.extend((yield questions))

        job = Job(self._runner, [decoder()], limits=limits, prompt=questions[0].key)
        self._scheduler.submit(job)
        try:
            self._scheduler.wait(job)
        finally:
            job.cancel()  # in case of Ctrl-C
        if job.error:
            raise job.error
        if not answers:
            raise PlaygroundError("The model did not answer in time; try again, or with a shorter text.")
        return answers


def _story(given: object) -> Story | None:
    if given is None or isinstance(given, Story):
        return given
    if not isinstance(given, str | Path):
        raise PlaygroundError(f"story must be a Story or the path of a story file, not {brief(given)}.")
    story, notices = open_story(given)
    for notice in notices:
        warnings.warn(notice, PlaygroundWarning, stacklevel=3)
    return story


def _soft_prompt(given: object) -> SoftPrompt | None:
    if given is None or isinstance(given, SoftPrompt):
        return given
    if not isinstance(given, str | Path):
        raise PlaygroundError(f"soft_prompt must be the path of a KoboldAI .zip file, not {brief(given)}.")
    return open_soft_prompt(given)
