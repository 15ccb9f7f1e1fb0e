"""How often the watermark is found in marked, edited and human texts, and what it does to perplexity and variety.

python benchmarks/watermark.py HUMAN.txt [MORE.txt ...] [--model pythia-70m]
"""

import argparse
import math
import random
import re
from collections.abc import Sequence
from itertools import combinations, takewhile
from operator import eq
from pathlib import Path
from statistics import fmean, median, stdev

import playground

KEY, PROMPT, TEXTS, LENGTH, PASSAGES = "benchmark", "Once upon a time", 100, 200, 1000


def edited(text: str, words: Sequence[str], rng: random.Random) -> str:
    """The text with a tenth of its words replaced by random ones."""
    parts = re.split(r"(\S+)", text)
    places = range(1, len(parts), 2)
    for place in rng.sample(places, math.ceil(len(places) / 10)):
        parts[place] = rng.choice(words)
    return "".join(parts)


def perplexity(samples: Sequence["playground.Sample"]) -> str:
    nats = [-fmean(sample.logprobs) for sample in samples]
    mean, margin = fmean(nats), 1.96 * stdev(nats) / math.sqrt(len(nats))
    return f"{math.exp(mean):.1f} (95% interval {math.exp(mean - margin):.1f} to {math.exp(mean + margin):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("human", nargs="+", type=Path, help="human text, of at least 200,000 words in all")
    parser.add_argument("--model", default="pythia-70m")
    arguments, rng = parser.parse_args(), random.Random(0)
    model = playground.load(arguments.model)
    words = [word for file in arguments.human for word in file.read_text(encoding="utf-8").split()]

    def report(name: str, texts: Sequence[str]) -> None:
        p_values = [model.detect(text, key=KEY).p_value for text in texts]
        found = sum(p_value < 0.01 for p_value in p_values)
        print(f"{name}: {found} of {len(texts)} found at p < 0.01, median p {median(p_values):.2g}", flush=True)

    knobs = {"n": TEXTS, "max_new_tokens": LENGTH, "ban_eos": True, "seed": 1}
    marked, plain = (run.samples for run in [model.generate(PROMPT, watermark_key=key, **knobs) for key in (KEY, "")])
    report("Marked", [sample.text for sample in marked])
    report("Marked, a tenth of the words replaced", [edited(sample.text, words, rng) for sample in marked])
    report("Unmarked", [sample.text for sample in plain])
    starts = rng.sample(range(0, len(words) - LENGTH, LENGTH), PASSAGES)
    # One in five is a refrain: a few words, over and over.
    sizes = [rng.randint(2, 30) if place % 5 == 0 else LENGTH for place in range(PASSAGES)]
    human = [" ".join(words[at : at + size] * (LENGTH // size)) for at, size in zip(starts, sizes, strict=True)]
    report("Human", human)
    report("Human, the refrains alone", human[::5])
    for name, samples in (("Marked", marked), ("Unmarked", plain)):
        pairs = combinations((sample.token_ids for sample in samples), 2)
        shared = max(len(list(takewhile(bool, map(eq, *pair)))) for pair in pairs)
        grams = [tuple(sample.token_ids[at : at + 5]) for sample in samples for at in range(LENGTH - 4)]
        print(
            f"{name}: perplexity {perplexity(samples)}; {len({sample.text for sample in samples})} distinct texts, "
            f"{len(set(grams)) / len(grams):.1%} distinct 5-grams, longest shared beginning {shared} tokens"
        )


if __name__ == "__main__":
    main()
