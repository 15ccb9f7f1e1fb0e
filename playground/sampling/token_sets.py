"""`TokenSets`: the sampling parameters that name tokens by their text, resolved to ids once per generation."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from playground.errors import PlaygroundError
from playground.sampling.distribution import Ids
from playground.sampling.settings import KNOBS, Settings
from playground.tokenizer import Tokenizer


def as_ids(ids: Iterable[int]) -> Ids:
    """The ids as an int64 array."""
    return np.fromiter(ids, np.int64)


class TokenSets:
    """What logits processors precompute once per generation, such as banned or biased ids, with the tokenizer."""

    def __init__(self, settings: Settings, tokenizer: Tokenizer | None, vocabulary_size: int) -> None:
        self.tokenizer, self.vocabulary_size = tokenizer, vocabulary_size
        self.unwritable_ids = as_ids(tokenizer.unwritable_ids if tokenizer else ())
        self.notices: dict[str, str] = {}  # that stages have for the run's user, by stage
        self.prepared: dict[str, Any] = {
            name: prepare(settings, self) for name in settings.changed() if (prepare := KNOBS[name].prepare)
        }

    def tokenizer_for(self, knob: str) -> Tokenizer:
        """The tokenizer. Without one, the sampling parameter `knob`, which needs it, is refused."""
        if self.tokenizer is None:
            raise PlaygroundError(f"{knob} needs to know the tokens' text; pass tokenizer=model.tokenizer.")
        return self.tokenizer

    def checked(self, knob: str, ids: Iterable[int]) -> list[int]:
        """The token ids that the sampling parameter `knob` names, checked to be in the vocabulary."""
        if self.tokenizer is not None:
            return self.tokenizer.checked(ids, knob)
        for token in ids:
            if not 0 <= token < self.vocabulary_size:
                raise PlaygroundError(f"{knob} has the id {token}; use ids from 0 to {self.vocabulary_size - 1}.")
        return list(ids)
