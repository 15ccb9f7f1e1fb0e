"""Custom samplers. Try them with `playground serve --sampler examples/samplers.py`; `docs/samplers.md` explains."""

import numpy as np

import playground


@playground.sampler(low=0, high=1, off=0, after="top_p")
def my_min_p(logits, value):
    """Drop tokens less likely than this share of the best."""
    return np.where(logits < logits.max() + np.log(value), -np.inf, logits)


@playground.sampler(low=0, high=1, off=1, after="top_k")
def my_top_p(logits, value):
    """Keep the likeliest tokens until they add up to this probability."""
    falling = np.sort(logits)[::-1]
    mass = np.exp(falling - falling[0]).cumsum()
    return np.where(logits < falling[mass.searchsorted(value * mass[-1])], -np.inf, logits)


@playground.sampler(low=0, high=10, green_share=(0, 1), green_key=(0, 1000))
def green_list(logits, value, draft, green_share=0.25, green_key=1):
    """Add this to the logits of a "green" part of the vocabulary, as in the watermark of Kirchenbauer et al. (2023).

    green_share: How much of the vocabulary is green after any one token.
    green_key: Chooses the green tokens, together with the last token.
    """
    is_green = np.random.default_rng([green_key, draft.history[-1]]).random(len(logits)) < green_share
    return logits + value * is_green


@playground.sampler(low=0, high=3)
def jitter(logits, value, draft):
    """Add Gaussian noise of this size to every logit."""
    return logits + draft.random.normal(0, value, len(logits))
