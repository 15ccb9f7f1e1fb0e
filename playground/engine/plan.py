"""A request, checked and tokenized on the caller's thread, so that bad input fails before streaming."""

from array import array
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.engine.context import PromptContext, start_ids
from playground.engine.hook_calls import hook_stages
from playground.engine.interventions import check_needs_no_layers, intervention_of
from playground.engine.model_info import ModelInfo
from playground.engine.model_requests import LogitsRequest, ModelInput, Rows, SimilarityRequest
from playground.engine.sampling_step import SamplingStep
from playground.engine.window import Window
from playground.errors import PlaygroundError, brief
from playground.hooks import Draft, Rebuild
from playground.hooks.lua import session_of
from playground.request import FinishReason, Request
from playground.sampling.chain import Chain
from playground.sampling.distribution import Floats
from playground.sampling.grammar import GRAMMARS
from playground.sampling.noise import Noise, fresh_seed
from playground.sampling.pattern_mask import TextScanner
from playground.sampling.position import ChainState, Position, TakenBack
from playground.sampling.stages.truncation import expected_cut
from playground.sampling.token_sets import TokenSets
from playground.tokenizer import Tokenizer

if TYPE_CHECKING:
    from playground.sampling.grammar.matcher import Grammar

_FEWEST_REAL_TOKENS = 16


class Plan:
    """A validated, tokenized generation request: its prompt ids, context window, seed and logits processors."""

    def __init__(
        self,
        request: Request,
        tokenizer: Tokenizer,
        info: ModelInfo,
        scope: CacheScope = UNSCOPED,
        earlier: "Plan | None" = None,  # of the same run
    ) -> None:
        self.request, self.tokenizer, self._info, self.scope = request, tokenizer, info, scope
        self.settings = settings = request.settings
        self.seed = fresh_seed() if settings.seed is None else settings.seed
        self.most_tokens = settings.max_new_tokens if request.most_tokens is None else request.most_tokens
        # An array, because the stages get a copy of the history at every step.
        self.written = array("q", tokenizer.checked(request.written, "The text so far"))
        self.forced = tokenizer.checked(request.forced, "The choice")
        if info.is_foreign:
            check_needs_no_layers(request, info.name)
        self._soft_ids = _soft_ids(request, info.context, info.config.width)
        self._intervention = intervention_of(request, tokenizer, info, scope.salt)
        self.window = Window(info.context - len(self._soft_ids), start_ids(settings, tokenizer))
        self.context = PromptContext(request, tokenizer, self.window, self.seed, scope.salt)
        self._asked_tokens = self.most_tokens
        if chat := self.context.chat:
            self.most_tokens = chat.new_tokens_that_fit(len(self.written), self.most_tokens)
        self._token_sets = TokenSets(settings, tokenizer, len(tokenizer))
        if earlier:
            self._token_sets.notices = earlier.stage_notices
        self.stage_notices: dict[str, str] = self._token_sets.notices
        self.ban_scanner: TextScanner | None = self._token_sets.prepared.get("rewind_bans")  # if the run rewinds
        if self.ban_scanner and session_of(request):
            self.ban_scanner = None
            self.stage_notices["rewind_bans"] = "rewind_bans has no effect with userscripts, which follow every draw."
        hooks = hook_stages(request, lambda at: self.draft(at.generated.tolist()))
        self._chain: Chain = Chain(settings, hooks, earlier._chain if earlier else None)
        self._cut = expected_cut(self._chain.stages, settings)
        self.custom_samplers = self._chain.custom
        self.has_state = self._chain.has_state
        self.keeps_raw_logits = not (self._chain.stages or self._chain.is_contrastive or tokenizer.unwritable_ids)
        self.grammar = self._compiled_grammar()
        self._negative: list[Sequence[int]] = []
        if settings.guidance_scale != 1:
            negative = tokenizer.encode(settings.negative_prompt) if settings.negative_prompt else []
            if negative and tuple(negative[: len(start := self.window.prefix)]) != start:
                negative[:0] = start
            self._negative.append(negative or self.context.ids[-1:])
        if (search := request.search) and (watchers := [hook.name for hook in request.hooks if hook.has("on_token")]):
            raise PlaygroundError(
                f"{watchers[0]} follows the text token by token, which {search.noun} do not write; {search.remedy}."
            )

    def _compiled_grammar(self) -> "Grammar | None":
        knob = next((name for name in GRAMMARS if getattr(self.settings, name)), None)
        if knob is None:
            if self.request.started:
                self.context.notices.append("started has no effect without a grammar.")
            return None
        from playground.sampling.grammar.matcher import Grammar

        context, tokenizer = self.context, self.tokenizer
        openers = list(tokenizer.spaced_after(context.ids[-1]))
        if context.healing_ids is not None:
            openers = context.healing_ids.tolist()
        elif tokenizer.pads_first_word and context.ids[-1] in tokenizer.prefix_ids:
            openers = tokenizer.starting_with(b" ")
        started = _started_text(self.request)
        grammar = Grammar(
            knob, getattr(self.settings, knob), tokenizer, context.opening_bytes, openers, started, self.scope.salt
        )
        grammar.is_complete(
            [*self.written, *self.forced], self.request.first_sample
        )  # refuses a text that does not fit
        return grammar

    def dead_end(self, generated: Sequence[int], sample: int) -> FinishReason:
        """The finish reason when no token is left. A model may have no end-of-text token to close a grammar with."""
        return "stop" if self.grammar and self.grammar.is_complete(generated, sample) else "banned"

    def logits_requests(self, generated: Sequence[int], count: int = 1) -> list[LogitsRequest]:
        """The requests for the logits after `generated`: the prompt's, and with guidance (CFG) the negative prompt's.

        With `count`, they also cover the `count - 1` positions before it.
        """
        starts = [self.context.before(generated), *self._negative]
        return [LogitsRequest(self._model_input(start, generated), count, cut=self._cut) for start in starts]

    def first_input(self) -> ModelInput:
        """The model input for the run's first pass."""
        start = self.context.ids if self.context.may_change else self.context.before(self.written)
        return self._model_input(start, self.written)

    def _model_input(self, start: Sequence[int], generated: Sequence[int]) -> ModelInput:
        tokens = self._soft_ids + self.window.view(start, generated)
        return ModelInput(tokens, self.request.soft_prompt, self._intervention, self.scope)

    def overflow_notices(self, generated: int, ran_out: bool = False) -> list[str]:
        """Warnings that text has been truncated from the context window after `generated` tokens.

        `ran_out` says that a sample hit its length limit.
        """
        chat = self.context.chat
        notices = [
            chat.notice(generated) if chat else None,
            self.window.notice(len(chat.ids(generated) if chat else self.context.ids) + generated),
        ]
        if ran_out and self.most_tokens < self._asked_tokens:
            notices.append(f"The answer ends here, as it has filled the context of {self.window.length:,} tokens.")
        return list(filter(None, notices))

    def context_left(self, requests: Sequence[LogitsRequest]) -> int:
        """How many more tokens fit in the context window after the longest of these requests' texts."""
        return self._info.context - max(len(request.text.tokens) for request in requests)

    def steps_with_same_context(self, step: int) -> int:
        """How many decode steps from `step` on share one context window, so that one prefill serves them all."""
        if self.context.may_change:
            return 1
        cut = [self.context.chat.ids(step)] if self.context.chat else []
        return 1 + min(
            self.window.tokens_until_shift(len(start) + step) for start in (self.context.ids, *cut, *self._negative)
        )

    def sampling_step(
        self,
        generated: Sequence[int],
        logits: Sequence[Rows],
        sample: int,
        state: ChainState = (),
        grammar_state: int | None = None,
        taken_back: TakenBack | None = None,
    ) -> Generator[list[SimilarityRequest], list[Floats], SamplingStep]:
        """Run the logits processors for the token after `generated`, on the logits that `logits_requests` asked for.

        This is a generator, but only contrastive search yields further model requests.
        """
        position = self.position(generated, sample, state, sample if grammar_state is None else grammar_state)
        position.taken_back = taken_back or position.taken_back
        position.negative_logits = np.asarray(logits[1][0]) if len(logits) > 1 else None
        step = SamplingStep(self._chain, logits[0][0], position, self.request.candidates)
        if rivals := step.rivals.tolist():
            asked = [SimilarityRequest(self.logits_requests([*generated, token])[0].text) for token in rivals]
            step.contrast(np.ravel((yield asked)))
        return step

    def position(self, generated: Sequence[int], sample: int, state: ChainState, grammar_state: int) -> Position:
        """The logits processors' context for the token after `generated`: history, random numbers and grammar mask.

        `grammar_state` names the parser that follows this text.
        """
        history = np.concatenate([self.context.before(generated), np.asarray(generated, np.int64)])
        noise, watermark = Noise(self.seed, sample, len(generated)), self._token_sets.prepared.get("watermark_key")
        return Position(
            self.settings,
            self._token_sets,
            history,
            watermark.marked(noise, history) if watermark else noise,
            state,
            healing_ids=self.context.healing_ids,
            allowed=self.grammar.allowed(generated, grammar_state) if self.grammar else None,
            taken_back=TakenBack() if self.ban_scanner else None,
        )

    def is_end(self, token: int) -> bool:
        return token in self.tokenizer.eos_ids and not self.settings.ignore_eos

    def draft(self, generated: Sequence[int]) -> Draft:
        return Draft(self.request, self.tokenizer, generated, self.context.text_of)

    def rebuilt(self, rebuild: Rebuild) -> "Plan":
        """This prepared request with the new prompt or story that a hook asked for, and the same seed."""
        changes: dict[str, Any] = {name: value for name, value in vars(rebuild).items() if value is not None}
        request = replace(self.request, settings=self.settings.but(seed=self.seed), **changes)
        return self.with_request(request)

    def with_request(self, request: Request) -> "Plan":
        return Plan(request, self.tokenizer, self._info, self.scope, self)


def _started_text(request: Request) -> str:
    """The end of the prompt that counts as the start of the constrained output. In a chat, that is all of it."""
    prompt = request.prompt if isinstance(request.prompt, str) else ""
    if not isinstance(request.started, int) or not 0 <= request.started <= len(prompt):
        raise PlaygroundError(
            f"started counts characters of the prompt's text, so it must be from 0 to {len(prompt):,}, "
            f"not {brief(request.started)}."
        )
    return prompt if request.messages else prompt[len(prompt) - request.started :]


def _soft_ids(request: Request, context_length: int, width: int) -> tuple[int, ...]:
    soft = request.soft_prompt
    if soft is None:
        return ()
    rows, own_width = soft.rows.shape
    if own_width != width:
        raise PlaygroundError(
            f"The soft prompt {soft.name} was made for a model of width {own_width}, and this one has width {width}; "
            "choose the model that it was trained on."
        )
    if rows > context_length - _FEWEST_REAL_TOKENS:
        raise PlaygroundError(
            f"The soft prompt {soft.name} has {rows} rows, which fill the context of {context_length}; "
            "use a shorter one."
        )
    return soft.ids
