"""`LanguageModel`, the Python interface for generating, scoring and analysis, which `playground.load` returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

import torch
from pydantic import SecretStr
from torch import Tensor

from playground.checkpoints.loader import LoadedModel, load_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.engine.arguments import AnyPrompt, Edits, Messages, SoftPromptChoice, is_several, request_of, warn
from playground.engine.engine_client import EngineClient, LocalClient
from playground.engine.frontend import Frontend
from playground.engine.guard import Guard
from playground.engine.model_requests import LogitsRequest
from playground.engine.run import Run
from playground.engine.scheduler import SHARED, Scheduler
from playground.errors import PlaygroundError, brief
from playground.evaluate.forks.outcome import OutcomeChoice
from playground.evaluate.forks.result import Forks
from playground.evaluate.forks.search import SAMPLES, forks_program
from playground.evaluate.scoring import (
    Text,
    chat_ids,
    choice_frame,
    listed,
    option_pairs,
    pairs_of,
    scores,
    scoring_request,
)
from playground.evaluate.study import PAPER_SETTINGS, Design, Study
from playground.evaluate.study_runs import run_study, settings_by_name
from playground.hooks.lua import close_scripts, session_of
from playground.interpret.activations import sites_program
from playground.interpret.analysis import finish, prompt_pairs
from playground.interpret.circuits import Circuit, find_circuit
from playground.interpret.heads import head_scores_program, scores_frame
from playground.interpret.inspection import Inspector, trace_of
from playground.interpret.neurons import Example, top_activations_program
from playground.interpret.patching import Effects, patch
from playground.interpret.why import Pair, Why, WhyRequest
from playground.request import Prompt, Request, Step
from playground.results import Frame, Origin, frame
from playground.sampling.noise import fresh_seed
from playground.sampling.position import ChainState, TakenBack
from playground.sampling.presets.choosing import PresetChoice
from playground.sampling.settings import Settings
from playground.sampling.trace import Trace
from playground.sampling.watermark import Detection, detect
from playground.story import Story
from playground.tokenizer import Tokenizer

Token = str | int | None
BySite = dict[str, Tensor]


class LanguageModel(Frontend):
    """A loaded model and its tokenizer, for generation, scoring and interpretability. Threads may share one."""

    def __init__(self, client: EngineClient, tokenizer: Tokenizer, guard: Guard | None = None) -> None:
        super().__init__(client, tokenizer, guard)
        self._inspector = Inspector(1024 if client.metered else 64)  # forgetting one would cost a visitor's quota

    @classmethod
    def of(cls, loaded: LoadedModel, scheduler: Scheduler = SHARED) -> "LanguageModel":
        """Wrap loaded weights and their tokenizer as a `LanguageModel` that runs in this process."""
        return cls(LocalClient.of(loaded, scheduler), loaded.tokenizer)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.facts}>"

    def generate(
        self,
        prompt: AnyPrompt = "",
        *,
        story: Story | str | Path | None = None,
        soft_prompt: SoftPromptChoice = None,
        hooks: Sequence[object] = (),
        written: Sequence[int] = (),
        forced: Sequence[int] = (),
        first_sample: int = 0,
        started: int = 0,
        edits: Edits = None,
        preset: PresetChoice = None,
        **knobs: Any,
    ) -> Run:
        """Start generating from a text or token ids, and return the streaming run.

        `knobs` are the sampling parameters of `docs/knobs.md`, and override `preset`, a name or a file. With a `story`,
        the prompt is the writer's next turn. `Request` explains `written`, `forced`, `first_sample`, `started` and
        `edits`.
        """
        if not isinstance(first_sample, int) or first_sample < 0:
            raise PlaygroundError(f"first_sample must be a whole number from 0 up, not {brief(first_sample)}.")
        request = request_of(prompt, preset, knobs, soft_prompt, edits, story, hooks)
        request = replace(
            request,
            written=self.tokenizer.checked(written, "written") or request.written,
            forced=self.tokenizer.checked(forced, "forced") or request.forced,
            first_sample=first_sample or request.first_sample,
            started=started or request.started,
        )
        return Origin.of(self, request).mark(self._start(request))

    def chat(self, messages: Messages, **options: Any) -> Run:
        """Start generating the reply to a conversation, in the model's chat template, with `generate`'s options.

        If the last message is the assistant's, the reply continues that message.
        """
        return self.generate(Request.of_chat(messages), **options)

    def next_logits(
        self,
        prompt: AnyPrompt,
        *,
        soft_prompt: SoftPromptChoice = None,
        edits: Edits = None,
        preset: PresetChoice = None,
        **knobs: Any,
    ) -> Tensor:
        """The next token's float32 logits, with padding ids absent or -inf.

        No logits processor runs, so among the `knobs`, those that change the network count: ablation and steering.
        """
        text, _ = self.model_input(request_of(prompt, preset, knobs, soft_prompt, edits))
        return torch.tensor(self._ask([LogitsRequest(text)])[0][0])

    def activations(self, prompt: AnyPrompt | Sequence[AnyPrompt], sites: Iterable[str], **options: Any) -> Any:
        """The activations at these hook points (sites), as float32 tensors by name; for a list of prompts, a list.

        `docs/inside.md` defines the sites. It takes the options of `next_logits`.
        """
        return self._at_sites(prompt, sites, None, **options)

    def gradients(
        self,
        prompt: AnyPrompt | Sequence[AnyPrompt],
        sites: Iterable[str],
        token: Token = None,
        versus: Token = None,
        **options: Any,
    ) -> Any:
        """The gradients of logit(`token`) - logit(`versus`) at these hook points, shaped like their activations."""
        return self._at_sites(prompt, sites, Pair.of(token, versus, self.tokenizer), **options)

    def why(
        self,
        prompt: AnyPrompt,
        token: Token = None,
        versus: Token = None,
        *,
        soft_prompt: SoftPromptChoice = None,
        edits: Edits = None,
        preset: PresetChoice = None,
        **knobs: Any,
    ) -> Why:
        """Direct logit attribution, attention and logit lens of the next `token` against `versus` (default: top 2)."""
        pair = Pair.of(token, versus, self.tokenizer)
        text, notices = self.model_input(request := request_of(prompt, preset, knobs, soft_prompt, edits))
        (findings,) = self._ask([WhyRequest(text, pair=pair)], waits_in_line=True)
        warn(findings.lacking)
        return Origin.of(self, request).mark(Why(findings, text.tokens, self.tokenizer, notices))

    def patch(self, prompts: Any, contrasts: Any, token: Any = None, versus: Any = None, **knobs: Any) -> Effects:
        """Activation patching of each head and MLP, from clean `prompts` into corrupted ones (`contrasts`).

        The metric is logit(`token`) - logit(`versus`). Each of these four is one value, or a list with one per pair. Of
        the `knobs`, ablation and steering count. See `docs/causes.md`.
        """
        return Origin.of(self).mark(patch(self, prompt_pairs(self, prompts, contrasts, token, versus, **knobs)))

    def circuit(self, prompts: Any, contrasts: Any, token: Any = None, versus: Any = None, edges: int = 300) -> Circuit:
        """Find a circuit of `edges` edges by edge attribution patching, on clean and corrupted (contrast) prompts."""
        return find_circuit(self, prompt_pairs(self, prompts, contrasts, token, versus), edges)

    def head_scores(self) -> Frame:
        """Each head's induction, previous-token and duplicate-token score, from 0 to 1."""
        return scores_frame(finish(self, head_scores_program(self.client.info)))

    def top_activations(self, texts: Iterable[AnyPrompt], site: str, k: int = 10) -> Frame:
        """A DataFrame of the `k` tokens in these texts that most activate the neuron `site`, such as "neuron 3.100"."""
        return frame(finish(self, top_activations_program(self, texts, [site], k))[0], Example._fields)

    def score(
        self,
        text: Text | Iterable[Text],
        *,
        prompt: Text | Iterable[Text] | None = None,
        against: "LanguageModel | None" = None,
        edits: Edits = None,
        preset: PresetChoice = None,
        **knobs: Any,
    ) -> Any:
        """A text's per-token log-probabilities and perplexity, as a `Score`; for a list of texts, a list.

        With a `prompt`, the text is a continuation: it is tokenized alone, and its first token is scored too. `against`
        adds the KL divergence from a second model. See `docs/data.md`.
        """
        pairs, is_list = pairs_of(text, prompt)
        request = request_of("", preset, knobs, edits=edits)
        found = list(map(Origin.of(self, request, against).mark, scores(self, pairs, request, against)))
        return found if is_list else found[0]

    def choose(self, prompt: Text, options: Iterable[str], **knobs: Any) -> Frame:
        """A DataFrame of each option's probability after the prompt, under sampling options, `preset` and `edits`."""
        request = request_of("", knobs.pop("preset", None), knobs, edits=knobs.pop("edits", None))
        texts = listed(options)
        return choice_frame(texts, scores(self, option_pairs(prompt, texts), request))

    def detect(self, text: Prompt, *, key: str | SecretStr) -> Detection:
        """Test a text or token ids for a secret key's watermark, by the tokenizer alone. Returns the evidence."""
        self.guard.check(Request(text if isinstance(text, str) else self.tokenizer.checked(text), most_tokens=0))
        return detect(text, key, self.tokenizer)

    def forks(self, prompt: AnyPrompt, text: Prompt, outcome: OutcomeChoice, n: int = SAMPLES, **knobs: Any) -> Forks:
        """Forking-paths analysis: after each token of `text`, the chance that a rollout matches `outcome`."""
        return cast(Forks, Origin.of(self).mark(finish(self, forks_program(self, prompt, text, outcome, n, **knobs))))

    def render(self, messages: Messages, *, tokenize: bool = False, chat_template_kwargs: Any = None) -> Any:
        """The prompt that the chat template makes of these messages: its text, or with `tokenize` its ids."""
        ids = chat_ids(
            messages, self.tokenizer, Settings(chat_template_kwargs=chat_template_kwargs).chat_template_kwargs
        )
        return ids if tokenize else self.tokenizer.decode(ids)

    def start_scoring(self, request: Request, prompt: Prompt | None = None) -> tuple[list[Step], Run]:
        """Start teacher-forcing `request.prompt`, as a continuation of `prompt` if that is given.

        Returns the unscored first token as a list of at most one `Step`, and a run that streams the scored tokens.
        """
        self.guard.check(replace(request, most_tokens=0))
        first, scoring = scoring_request(request, prompt, self.tokenizer)
        return first, self.generate(scoring)

    def study(
        self,
        prompts: Iterable[str | Messages],
        settings: Mapping[str, Mapping[str, Any] | str | Path] | None = None,
        *,
        references: Iterable[str] | None = None,
        seeds: Iterable[int] | None = None,
        judge: "LanguageModel | str | Path | None" = None,
        out: str | Path | None = None,
        **knobs: Any,
    ) -> Study:
        """Compare sampling settings: generate from every prompt with every setting and seed, and measure the texts.

        Each of the `settings` is a dict of sampling parameters, or a preset. `knobs` are parameters common to all.
        """
        seed = knobs.pop("seed", None)
        if seed is not None and seeds is not None:
            raise PlaygroundError("seed and seeds are both given; give one of them.")
        if isinstance(judge, str | Path):
            judge = LanguageModel.of(load_model(ModelSpec.of_operator(str(judge)), LoadHost()))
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
        taken_back: Sequence[tuple[str, int]] = (),
    ) -> tuple[Trace, int | None] | None:
        """What each logits processor does to the token after a request's text, and the token that its seed draws.

        `state` is the `Step.state` of the last token. The logits are cached, so asking again with other settings
        does not run the model. Without `may_run`, a position that is not cached gives None. `taken_back` has the knob
        and the first token of each of the position's `Trace.rewinds`.
        """
        also, plan = self.tokenizer.checked(also), self.plan(request)
        try:
            self.tokenizer.checked(token for _, token in taken_back)
            rewound = TakenBack(tuple(taken_back)) if plan.ban_scanner else None
            step = self._inspector.step(plan, state, self._ask if may_run else None, rewound)
        finally:
            close_scripts(plan.request)
        seeded = request if session_of(plan.request) else plan.request  # userscripts are always given a seed
        return trace_of(step, also, seeded.settings.seed is not None, with_curve) if step else None

    def _at_sites(
        self,
        prompt: Any,
        sites: Iterable[str],
        pair: Pair | None,
        *,
        soft_prompt: SoftPromptChoice = None,
        edits: Edits = None,
        preset: PresetChoice = None,
        **knobs: Any,
    ) -> BySite | list[BySite]:
        if not (names := list(sites) if isinstance(sites, Iterable) and not isinstance(sites, str) else [sites]):
            raise PlaygroundError('sites is empty; name at least one, as in ["resid 0"].')
        checked, prompts = list(map(self.client.info.site, names)), prompt if is_several(prompt) else [prompt]
        texts = [self.model_input(request_of(one, preset, knobs, soft_prompt, edits))[0] for one in prompts]
        arrays = chain.from_iterable(self.results(sites_program(texts, checked, pair)))
        found = [dict(zip(names, map(torch.from_numpy, own), strict=True)) for own in arrays]
        return found if is_several(prompt) else found[0]
