"""The green-list watermark of Kirchenbauer et al. (2023), as an example of a sampler of your own.

Unlike `watermark_key`, it moves the logits, and so marks even a greedy text. Its key is an ordinary knob, which links
and presets hold.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

import playground
from playground.sampling.custom.call import SamplerDraft


def is_green(previous: int, size: int, share: float, key: int) -> NDArray[np.bool_]:
    """For each of `size` tokens, whether it is green after the token `previous`."""
    return np.random.default_rng([key, previous]).random(size) < share


@playground.sampler(low=0, high=10, off=0, green_share=(0.05, 0.95), green_key=(0, 10**9))
def green_list(
    logits: NDArray[np.float64], value: float, draft: SamplerDraft, green_share: float = 0.25, green_key: int = 1
) -> NDArray[np.float64]:
    """Add this to the logits of a random part of the vocabulary, which the previous token chooses."""
    return logits + value * is_green(draft.history[-1], len(logits), green_share, green_key)


def z_score(ids: Sequence[int], size: int, share: float = 0.25, key: int = 1) -> float:
    """By how many standard deviations a text has more green tokens than chance gives. A repeated pair counts once."""
    pairs = set(pairwise(ids))
    green = sum(bool(is_green(previous, size, share, key)[token]) for previous, token in pairs)
    return (green - share * len(pairs)) / math.sqrt(len(pairs) * share * (1 - share)) if pairs else 0.0
