"""A request, checked and tokenized on the caller's thread, so that bad input fails before streaming."""

from collections.abc import Sequence

import numpy as np

from playground.engine.runner import Question
from playground.engine.window import Window
from playground.errors import PlaygroundError, brief
from playground.request import Prompt, Request
from playground.sampling.chain import Chain
from playground.sampling.distribution import Floats, Ids
from playground.sampling.lexicon import Lexicon, as_ids
from playground.sampling.noise import Noise, fresh_seed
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
        self.written = tokenizer.checked(request.written, "The text so far")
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

        self._negative: list[int] | None = None
        if settings.guidance_scale != 1:
            self._negative = (
                tokenizer.encode(settings.negative_prompt) if settings.negative_prompt else self.prompt[-1:]
            )

    def questions(self, generated: Sequence[int]) -> list[Question]:
        """What must be known to choose the token after `generated`."""
        starts = [self.prompt] if self._negative is None else [self.prompt, self._negative]
        return [Question(self.window.view([*start, *generated])) for start in starts]

    def position(
        self, generated: Sequence[int], answers: Sequence[Floats], sample: int, mirostat_mu: float = 0
    ) -> Position:
        return Position(
            self.settings,
            self.lexicon,
            np.concatenate([self._prompt_array, as_ids(generated)]),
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
