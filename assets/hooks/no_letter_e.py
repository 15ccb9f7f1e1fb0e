"""Write without the letter e."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from playground.hooks import Draft
from playground.tokenizer import Tokenizer


@lru_cache(maxsize=4)
def _tokens_with_e(tokenizer: Tokenizer) -> list[int]:
    return [token for letter in "eEéèêë" for token in tokenizer.containing(letter.encode())]


def edit_logits(logits: NDArray[np.float64], draft: Draft) -> None:
    logits[_tokens_with_e(draft.tokenizer)] = -np.inf
