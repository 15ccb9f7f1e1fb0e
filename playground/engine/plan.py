"""A request, checked and tokenized on the caller's thread, so that bad input fails before streaming."""

from array import array
from collections.abc import Sequence

import numpy as np

from playground.engine.runner import Question
from playground.engine.window import Window
from playground.errors import PlaygroundError, brief
from playground.request import Prompt, Request, Step
from playground.sampling.chain import Chain
from playground.sampling.distribution import Floats, Ids
from playground.sampling.lexicon import Lexicon, as_ids
from playground.sampling.noise import Noise, fresh_seed
from playground.sampling.outcome import Outcome
from playground.sampling.position import Position
from playground.tokenizer import TextDecoder, Tokenizer


def prompt_ids(prompt: Prompt, tokenizer: Tokenizer) -> list[int]:
    if isinstance(prompt, bytes):
        raise PlaygroundError(f"The prompt must be text or a list of token ids; decode {brief(prompt)} first.")
    return tokenizer.encode(prompt) if isinstance(prompt, str) else tokenizer.checked(prompt, "The prompt")


class Plan:
    def __init__(self, request: Request, tokenizer: Tokenizer, context: int) -> None:
        self.request, self.tokenizer = request, tokenizer
        self.settings = settings = request.settings
        self.seed = fresh_seed() if settings.seed is None else settings.seed
        self.window = Window(context, tokenizer.prefix_ids)
        self.most_tokens = settings.max_new_tokens if request.most_tokens is None else request.most_tokens
        # An array, because the stages get a copy of the history at every step.
        self.written = array("q", tokenizer.checked(request.written, "The text so far"))
        self.forced = tokenizer.checked(request.forced, "The choice")
        self.lexicon = Lexicon(settings, tokenizer, len(tokenizer))
        self.chain = Chain(settings)

        self.prompt = prompt_ids(request.prompt, tokenizer)
        self.prompt_tokens = len(self.prompt)
        healed = self._take_token_to_heal() if settings.token_healing else None
        self.prompt = self.prompt or [tokenizer.start_id]
        self._prompt_array = as_ids(self.prompt)
        self._healing_ids: Ids | None = None
        self._healed_bytes = 0
        if healed is not None:
            self._healing_ids = as_ids(tokenizer.starting_with(tokenizer.pieces[healed] or b""))
            self._healed_bytes = len(tokenizer.piece(healed, self.prompt[-1]))

        self._starts = [self.prompt]
        if settings.guidance_scale != 1:
            negative = tokenizer.encode(settings.negative_prompt) if settings.negative_prompt else []
            self._starts.append(negative or self.prompt[-1:])

    def questions(self, generated: Sequence[int], count: int = 1) -> list[Question]:
        """What must be known to choose the token after `generated`, and the `count - 1` before it."""
        return [Question(self.window.view(start, generated), count) for start in self._starts]

    def steps_in_same_window(self, step: int) -> int:
        return 1 + min(self.window.room(len(start) + step) for start in self._starts)

    def record(self, outcome: Outcome, token: int, mirostat_mu: float = 0) -> Step:
        """A step that still lacks its sample and its text."""
        trace = outcome.trace(self.request.candidates, [token])
        logprob = next(line.raw_logprob for line in trace.candidates if line.token_id == token)
        return Step(
            0,
            "",
            token,
            "",
            logprob,
            trace,
            mirostat_drift=mirostat_mu and mirostat_mu - 2 * self.settings.mirostat_tau,
        )

    def position(
        self, generated: Sequence[int], answers: Sequence[Floats], sample: int, mirostat_mu: float = 0
    ) -> Position:
        return Position(
            self.settings,
            self.lexicon,
            np.concatenate([self._prompt_array, np.asarray(generated, np.int64)]),
            Noise(self.seed, sample, len(generated)),
            mirostat_mu,
            negative_logits=answers[1][0] if len(answers) > 1 else None,
            healing_ids=self._healing_ids,
        )

    def text_decoder(self) -> TextDecoder:
        """One that stands at the end of the prompt."""
        return TextDecoder(self.tokenizer, self.prompt, self._healed_bytes)

    def is_end(self, token: int) -> bool:
        return token in self.tokenizer.eos_ids and not self.settings.ignore_eos

    def _take_token_to_heal(self) -> int | None:
        if not self.prompt or self.prompt[-1] in self.tokenizer.special_ids:
            return None
        has_longer_forms = len(self.tokenizer.starting_with(self.tokenizer.pieces[self.prompt[-1]] or b"")) > 1
        return self.prompt.pop() if has_longer_forms else None
