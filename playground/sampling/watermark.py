"""Aaronson's watermark: the draw's Gumbel noise is a keyed hash of the last four tokens, and so can be tested."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import SecretStr

from playground.errors import PlaygroundError
from playground.results import Frame, frame
from playground.sampling.distribution import Ids
from playground.sampling.noise import Noise, keyed_gumbel
from playground.sampling.settings import KNOBS, is_hidden
from playground.sampling.token_sets import as_ids
from playground.tokenizer import TextDecoder, Tokenizer

# Texts that were marked with one release are detected with every later one, so neither this nor the hash may change.
_CONTEXT = 4
_SEEDED_SHARE = 0.1  # of the draws; without them, seeds that agree on four tokens would agree for ever
_SIGNIFICANCE = 0.01


class Watermark:
    """A text watermark: derives each step's Gumbel sampling noise from a secret key and the last four tokens."""

    def __init__(self, key: SecretStr, name: str = "watermark_key") -> None:
        if is_hidden(key):
            raise PlaygroundError(f"{name} is a secret, so it was not kept with these settings; give it again.")
        self._digest = hashlib.blake2b(key.get_secret_value().encode()).digest()

    def key_after(self, context: Ids) -> int:
        """The 64-bit seed of the next token's Gumbel noise: the keyed hash of `context`, the last four token ids."""
        hashed = hashlib.blake2b(context.astype("<i8").tobytes(), digest_size=8, key=self._digest)
        return int.from_bytes(hashed.digest(), "little")

    def marked(self, noise: Noise, history: Ids) -> Noise:
        """A step's random numbers, with the token's draw seeded by the watermark key.

        The noise is unchanged in the first four steps, after four tokens that have occurred before, and in a random
        tenth of steps.
        """
        if noise.step < _CONTEXT or noise.uniform("watermark") < _SEEDED_SHARE:
            return noise
        ends = np.arange(_CONTEXT, len(history))  # of the earlier contexts
        for back in range(1, _CONTEXT + 1):
            ends = ends[history[ends - back] == history[-back]]
        # The same noise twice would make the text repeat itself more than the model does.
        return noise if len(ends) else replace(noise, draw_key=self.key_after(history[-_CONTEXT:]))


@dataclass(frozen=True, repr=False)
class Detection:
    """The result of a watermark test: each token's evidence for the key, and the text's p-value."""

    token_ids: list[int]
    pieces: list[str]  # the characters that each token completes
    # In nats: exponential with mean 1 without the mark, and higher with it. None for the first four tokens, and for
    # one that has followed the same four before.
    evidence: list[float | None]

    def __repr__(self) -> str:
        return f"<Detection: {self.verdict}>"

    @property
    def counted(self) -> int:
        """How many tokens count in the watermark test: all but the first four and repeats."""
        return len(self.evidence) - self.evidence.count(None)

    @property
    def log_p_value(self) -> float:
        """The natural logarithm of the p-value, which stays finite where `p_value` rounds to zero."""
        if not (total := math.fsum(filter(None, self.evidence))):
            return 0.0
        # The tail of a gamma distribution with a whole shape is a sum of Poisson probabilities.
        terms = np.cumsum(np.log(total / np.arange(1, self.counted)))
        return min(0.0, float(np.logaddexp.reduce(terms, initial=0.0)) - total)

    @property
    def p_value(self) -> float:
        """The exact probability of this much evidence or more in a text that was written without the key."""
        return math.exp(self.log_p_value)

    @property
    def verdict(self) -> str:
        """One sentence that says whether the watermark was found, with the p-value."""
        if not self.counted:
            return f"The text is too short to test, as its first {_CONTEXT} tokens hold no evidence."
        finding = "This key's watermark" if self.p_value < _SIGNIFICANCE else "No watermark of this key"
        p_value = f"p = {self.p_value:.2g}" if self.p_value > 1e-99 else "p < 1e-99"
        return f"{finding} is found: {p_value}, from {self.counted:,} of {len(self.token_ids):,} tokens."

    def summary(self) -> dict[str, float | int | str]:
        """The watermark test's p-value, token counts and verdict, as a dict for JSON."""
        figures = {"p_value": self.p_value, "log_p_value": self.log_p_value}
        return {**figures, "tokens": len(self.token_ids), "counted": self.counted, "verdict": self.verdict}

    def to_frame(self) -> Frame:
        """A DataFrame with a row per token: its id, its text and its evidence for the watermark."""
        evidence = (math.nan if value is None else value for value in self.evidence)
        return frame(zip(self.token_ids, self.pieces, evidence, strict=True), ("token_id", "text", "evidence"))


def detect(text: str | Sequence[int], key: str | SecretStr, tokenizer: Tokenizer) -> Detection:
    """Test a text, or token ids, for the watermark of a key."""
    if not (secret := KNOBS["watermark_key"].validated("key", key)):
        raise PlaygroundError("key is empty; give the watermark key that the text was written with.")
    watermark = Watermark(secret, "key")
    ids = tokenizer.encode(text, prefix=False) if isinstance(text, str) else tokenizer.checked(text)
    array, places = as_ids(ids), as_ids(())
    if len(ids) > _CONTEXT:  # only distinct ones are independent, without which the p-value would be no bound
        grams = np.lib.stride_tricks.sliding_window_view(array, _CONTEXT + 1)
        places = np.unique(grams, axis=0, return_index=True)[1] + _CONTEXT
    keys = np.fromiter((watermark.key_after(array[place - _CONTEXT : place]) for place in places), np.uint64)
    nats = -np.log(-np.expm1(-np.exp(-keyed_gumbel(keys, array[places]))))  # -log(1 - u)
    evidence: list[float | None] = [None] * len(ids)
    for place, value in zip(places.tolist(), nats.tolist(), strict=True):
        evidence[place] = value
    return Detection(ids, list(map(TextDecoder(tokenizer).push, ids)), evidence)
