"""Write under 200 banned phrases and patterns, and count those that appear and the runs that differ from their parts.

python benchmarks/bans.py [--model tales-byte] [--tokens 100000]
"""

import argparse
import random
import re
import time
import warnings
from collections import Counter
from itertools import pairwise
from typing import Any

import playground

PROMPT, LENGTH, AT_ONCE = "Once upon a time.\n", 500, 25


def favourite_bans(model: "playground.LanguageModel") -> tuple[list[str], list[str]]:
    """100 phrases and 100 patterns, made of the model's own commonest pairs of words."""
    run = model.generate(PROMPT, n=AT_ONCE, max_new_tokens=400, seed=0, ban_eos=True, temperature=0.8)
    words = re.findall("[a-z]+", " ".join(sample.text for sample in run.samples))
    pairs = [pair for pair, _ in Counter(pairwise(words)).most_common(200)]
    forms = (r"(?i)\b{} {}\b", r"{}s?\W+{}", r"\b{} (\w+ )?{}", r"\b{} [^.\n]{{0,8}}{} ")
    patterns = [forms[place % len(forms)].format(*pair) for place, pair in enumerate(pairs[1::2])]
    return [" ".join(pair) for pair in pairs[::2]], patterns


def in_parts(model: "playground.LanguageModel", seeds: range, knobs: dict[str, Any]) -> list[list[int]]:
    """Each seed's ids, written with pauses at random places."""
    texts, rng = {seed: list[int]() for seed in seeds}, random.Random(seeds[0])
    for before, pause in pairwise([0, *sorted(rng.sample(range(1, LENGTH), 9)), LENGTH]):
        options = knobs | {"max_new_tokens": pause - before}
        runs = {seed: model.generate(PROMPT, written=ids, seed=seed, **options) for seed, ids in texts.items()}
        for seed, run in runs.items():
            texts[seed] += run.samples[0].token_ids
    return list(texts.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tales-byte")
    parser.add_argument("--tokens", type=int, default=100_000)
    parser.add_argument("--mask", action="store_true", help="without rewind_bans")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", playground.PlaygroundWarning)
    model, counts, began = playground.load(arguments.model, precision="exact"), Counter[str](), time.monotonic()
    phrases, patterns = favourite_bans(model)
    banned = list(map(re.compile, [*map(re.escape, phrases), *patterns]))
    knobs: dict[str, Any] = {"banned_phrases": phrases, "banned_patterns": patterns, "rewind_bans": not arguments.mask}
    knobs |= {"ban_eos": True, "temperature": 0.8}
    while counts["tokens"] < arguments.tokens:
        seeds = range(counts["runs"], counts["runs"] + AT_ONCE)
        runs = [model.generate(PROMPT, seed=seed, max_new_tokens=LENGTH, **knobs) for seed in seeds]
        for run, ids in zip(runs, in_parts(model, seeds, knobs), strict=True):
            steps = list(run)
            counts.update(
                {
                    "runs": 1,
                    "tokens": len(run.samples[0].token_ids),
                    "rewinds": sum(len(step.trace.rewinds) for step in steps if step.trace),
                    "passes": run.samples[0].passes,
                    "banned texts that appear": sum(len(pattern.findall(run.text)) for pattern in banned),
                    "streams that differ": "".join(step.text for step in steps) != run.text,
                    "continued runs that differ": ids != run.samples[0].token_ids,
                }
            )
    print(f"{len(phrases)} phrases and {len(patterns)} patterns, {time.monotonic() - began:.0f} s")
    print(*(f"{name}: {count:,}" for name, count in counts.items()), sep="\n")


if __name__ == "__main__":
    main()
