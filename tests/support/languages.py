"""A bigram model, and small languages whose texts' exact odds under it can be enumerated."""

import re
from collections import Counter
from itertools import product

import numpy as np

import playground

PIECES = ["<end>", "a", "b", "c", "ab", "."]
# A row for each last token.
ODDS = np.array(
    [
        [0.10, 0.30, 0.20, 0.20, 0.10, 0.10],
        [0.05, 0.10, 0.60, 0.02, 0.20, 0.03],
        [0.02, 0.08, 0.20, 0.60, 0.05, 0.05],
        [0.40, 0.05, 0.05, 0.10, 0.05, 0.35],
        [0.02, 0.08, 0.20, 0.60, 0.05, 0.05],
        [0.01, 0.55, 0.10, 0.15, 0.18, 0.01],
    ]
)


class Pieces:
    eos_token_id = 0

    def encode(self, text):
        return [PIECES.index(piece) for piece in re.findall("<end>|ab|.", text)]

    def decode(self, ids):
        return "".join(PIECES[token] for token in ids)


def bigram_model():
    return playground.load(lambda ids: np.log(ODDS)[np.asarray(ids)], tokenizer=Pieces(), context=64)


def odds_of(allows, length, odds=ODDS, is_closed=lambda text: False):
    """The probability of each allowed text after ".", over all its spellings in so many tokens."""
    texts = Counter()
    for size in range(length + 1):
        for ids in product(range(1, len(PIECES)), repeat=size):
            if allows(text := Pieces().decode(ids)):
                path = (PIECES.index("."), *ids, *(() if size == length or is_closed(text) else (0,)))
                texts[text] += odds[path[:-1], path[1:]].prod()
    return texts


def distance(samples, odds, power=1):
    """The total variation between the samples' texts and the odds to a power."""
    counts, total = Counter(sample.text for sample in samples), sum(each**power for each in odds.values())
    return sum(abs(counts[text] / len(samples) - odds[text] ** power / total) for text in {*counts, *odds}) / 2


def _finite(*texts):
    return {"regex": "|".join(map(re.escape, texts))}, odds_of(texts.__contains__, 5, is_closed=texts.__contains__)


# Each is its knobs, and its odds in 5 tokens.
LANGUAGES = {
    "a list": _finite("aca", "ab.b", "bc.", "c.a", "bcc"),
    "a loop": (
        {"regex": r"(ac|bc|cb){1,2}"},
        odds_of(re.compile("(ac|bc|cb){1,2}").fullmatch, 5, is_closed=lambda text: len(text) == 4),
    ),
    "a ban": (
        {"banned_phrases": ["b", "ca", "a."]},
        odds_of(lambda text: not re.search(r"b|ca|a\.", text), 5),
    ),
}
