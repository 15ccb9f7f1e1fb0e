"""The measures of Holtzman et al., "The Curious Case of Neural Text Degeneration" (2020), on token ids."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[int]
Weights = NDArray[np.floating]  # how often each text counts
Measure = Callable[[Weights], float]

_BLEU_ORDER = 4
_NO_MATCH = 0.1  # counts in place of zero matches, as in NLTK's first smoothing method
_ZIPF_RANKS = 5000
_RESAMPLES = 200


class Estimate(NamedTuple):
    """A measure's value with its 95% confidence interval. All three are NaN if there is too little text."""

    value: float
    low: float
    high: float


def proportion(successes: int, trials: int) -> Estimate:
    """A binomial proportion with its 95% Wilson score interval, which holds also near 0 and 1."""
    share, weight = successes / trials, NormalDist().inv_cdf(0.975) ** 2 / trials
    centre = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, max(0.0, centre - half), min(1.0, centre + half))


def estimates(
    texts: Sequence[Tokens], logprobs: Sequence[Sequence[float]], prompts: Sequence[int]
) -> dict[str, Estimate]:
    """Perplexity and the diversity measures of one setting's texts, with 95% intervals from a bootstrap over prompts.

    `prompts` has each text's prompt index. Diversity falls with the number of texts, so it is averaged over sets of one
    text per prompt, the size of the set of human references.
    """
    turns = _turns(prompts)

    def averaged(make: Callable[[Sequence[Tokens]], Measure]) -> Measure:
        parts = [(make([texts[index] for index in turn]), turn) for turn in turns]
        return lambda weights: float(np.mean([measure(weights[turn]) for measure, turn in parts]))

    nats, lengths = np.array([-math.fsum(row) for row in logprobs]), np.array(list(map(len, logprobs)))
    measures: dict[str, tuple[Measure, float]] = {
        "perplexity": (lambda weights: float(np.exp(weights @ nats / (weights @ lengths))), math.inf),
        "self_bleu": (averaged(lambda own: _mean_of(self_bleu(own))), 1),
        "zipf": (averaged(_zipf), math.inf),
        "repetition": (_mean_of(list(map(ends_in_a_loop, texts))), 1),
        "distinct_2": (averaged(_distinct_pairs), 1),
    }
    kinds, owners = np.unique(prompts, return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(kinds), np.full(len(kinds), 1 / len(kinds)), _RESAMPLES)
    results = {}
    with np.errstate(all="ignore"):
        for name, (measure, most) in measures.items():
            value, again = measure(np.ones(len(texts))), np.array([measure(1.0 * row[owners]) for row in draws])
            again = again[np.isfinite(again)] if len(kinds) > 1 else again[:0]
            # Centred on the value, as a resample repeats texts, which by itself lowers their diversity.
            ends = np.quantile(again, [0.025, 0.975]) + value - again.mean() if len(again) else np.full(2, np.nan)
            results[name] = Estimate(value, *np.clip(ends, 0, most).tolist())
    return results


def self_bleu(texts: Sequence[Tokens]) -> list[float]:
    """Each text's BLEU-4 with all the others as references."""
    if len(texts) < 2:
        return [math.nan] * len(texts)
    logs, lengths = np.zeros(len(texts)), Counter(map(len, texts))
    for order in range(1, _BLEU_ORDER + 1):
        counts = [Counter(zip(*(text[skip:] for skip in range(order)), strict=False)) for text in texts]
        # The two highest counts of an n-gram give the highest in any other text.
        highest: dict[tuple[int, ...], list[int]] = defaultdict(lambda: [0, 0])
        for gram, count in chain.from_iterable(own.items() for own in counts):
            highest[gram] = sorted([*highest[gram], count])[1:]
        for index, own in enumerate(counts):
            matches = sum(min(count, highest[gram][count != highest[gram][1]]) for gram, count in own.items())
            logs[index] += math.log((matches or _NO_MATCH) / max(1, own.total())) if matches or order > 1 else -math.inf

    def brevity(size: int) -> float:
        others = (length for length, count in lengths.items() if count > (length == size))
        nearest = min(others, key=lambda length: (abs(length - size), length))
        return math.exp(min(0, 1 - nearest / size)) if size else 0

    return [brevity(len(text)) * math.exp(log / _BLEU_ORDER) for text, log in zip(texts, logs, strict=True)]


def ends_in_a_loop(text: Tokens) -> bool:
    """Whether a phrase of two or more tokens stands three times in a row at the end."""
    return any(list(text[-3 * size :]) == 3 * list(text[-size:]) for size in range(2, len(text) // 3 + 1))


def _turns(prompts: Sequence[int]) -> list[list[int]]:
    """Group the texts' indices into sets of one text per prompt. With a single prompt, all form one set."""
    indices: dict[int, list[int]] = defaultdict(list)
    for index, prompt in enumerate(prompts):
        indices[prompt].append(index)
    if len(indices) == 1:
        return list(indices.values())
    return [list(turn) for turn in zip(*indices.values(), strict=False)]


def _mean_of(values: Sequence[float]) -> Measure:
    array = np.array(values, float)
    return lambda weights: float(weights @ array / weights.sum())


def _counter(items: Sequence[Sequence[object]]) -> Callable[[Weights], Weights]:
    """A function from a weight per text to the weighted count of each distinct item in those texts."""
    numbers: dict[object, int] = {}
    kinds = np.array([numbers.setdefault(item, len(numbers)) for own in items for item in own], np.int64)
    owners = np.repeat(np.arange(len(items)), list(map(len, items)))
    return lambda weights: (counts := np.bincount(kinds, weights[owners]).astype(float))[counts > 0]


def _zipf(texts: Sequence[Tokens]) -> Measure:
    count = _counter(texts)

    def slope(weights: Weights) -> float:
        counts = np.sort(count(weights))[::-1][:_ZIPF_RANKS]
        ranks = np.arange(1, len(counts) + 1)
        return -float(np.polyfit(np.log(ranks), np.log(counts), 1)[0]) if len(counts) > 1 else math.nan

    return slope


def _distinct_pairs(texts: Sequence[Tokens]) -> Measure:
    count = _counter([list(pairwise(text)) for text in texts])
    return lambda weights: float(len(counts := count(weights)) / counts.sum())
