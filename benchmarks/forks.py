"""Forks: how often the intervals cover an enumerated truth, and the processor time beside plain sampling.

python benchmarks/forks.py [--parts coverage speed] [--cases 0 1 2]
"""

import argparse
import functools
import re
import time

import numpy as np

import playground
from playground.engine.engine_client import Progress
from playground.evaluate.forks.estimates import wilson
from playground.evaluate.forks.search import forks_program

TOKENS, N, MOVE = 40, 16, 0.25
PAGE = {"temperature": 0.8, "top_p": 0.95}
CASES = [
    ("The old king was very ill, and the doctors said that he", r"die|dead|death", PAGE),
    ("Once upon a time, there was a little girl who", r"mother|father", PAGE),
    ("The wolf came out of the forest, and", r"\b(he|she)\b", {}),
]


def coverage(runs: int) -> None:
    """The bundled model with three candidates a step, so that all 6,561 texts of eight letters can be listed."""
    model, prompt, knobs = playground.load("tales-byte", device="cpu"), "Then the ", {"top_k": 3, "max_new_tokens": 8}

    @functools.cache
    def probability(text: str, outcome: str) -> float:
        if len(text) == knobs["max_new_tokens"]:
            return float(bool(re.search(outcome, text)))
        return sum(chance * probability(text + letter, outcome) for letter, chance in following(text))

    @functools.cache
    def following(text: str) -> list[tuple[str, float]]:
        logits, ids = model.next_logits(prompt + text).double().topk(knobs["top_k"])
        return list(zip(map(chr, ids.tolist()), logits.softmax(0).tolist(), strict=True))

    for outcome in ("e", "s", "d$", "ou"):
        rows = []
        for seed in range(runs):
            text = model.generate(prompt, seed=seed, **knobs).text
            for place, found in enumerate(model.forks(prompt, text, outcome, N, seed=seed, **knobs).estimates):
                if 1e-9 < (truth := probability(text[:place], outcome)) < 1 - 1e-9:
                    rows.append((found.low - 1e-6 <= truth <= found.high + 1e-6, found.probability - truth))
        covered, bias = np.mean(rows, axis=0)
        print(f"{outcome!r}: {covered:.1%} of {len(rows):,} open points covered, mean error {bias:+.3f}")


def speed(model: playground.LanguageModel, prompt: str, outcome: str, knobs: dict[str, float]) -> None:
    """On the first text that has the outcome in its second half alone. The peer is `generate` from each token."""
    knobs = knobs | {"ban_eos": True}
    for seed in range(1000):
        run = model.generate(prompt, seed=seed, max_new_tokens=TOKENS, **knobs)
        if (match := re.search(outcome, run.text)) and match.start() > len(run.text) / 2:
            break
    ids, began, first = run.samples[0].token_ids, time.process_time(), 0.0
    for result in model.results(forks_program(model, prompt, ids, outcome, N, seed=1, **knobs)):
        first = first or (time.process_time() - began if isinstance(result, Progress) else 0)
    ours, began = time.process_time() - began, time.process_time()
    starts = {
        place: model.generate(prompt, written=ids[:place], n=N, max_new_tokens=TOKENS - place, seed=place, **knobs)
        for place in range(1, TOKENS)
    }
    plain = {}
    for place, run in starts.items():
        run.wait()
        start = "".join(result.tokens[:place])
        plain[place] = np.mean([bool(re.search(outcome, start + sample.text)) for sample in run.samples])
    theirs = time.process_time() - began
    plain[TOKENS] = 1.0
    print(f"{prompt}|{''.join(result.tokens)!r}\n{result.finding}")
    print(f"  {ours:.1f} s against {theirs:.1f} s: {ours / theirs:.2f}; first picture {first / theirs:.3f}")
    # Either method may see a move. An interval's width depends on its centre, so the same centre is compared too.
    for name, curve in (("ours", [each.probability for each in result.estimates]), ("the plain", plain)):
        moves = {at + side for at in range(1, TOKENS) if abs(curve[at + 1] - curve[at]) >= MOVE for side in (0, 1)}
        found = [(result.estimates[at], plain[at]) for at in moves]
        widths = [
            (each.high - each.low, np.ptp(wilson(share, N)), np.ptp(wilson(each.probability, N)))
            for each, share in found
        ]
        own, peer, centred = np.transpose(widths)
        print(
            f"  {len(moves)} points beside a move in {name} curve: width {own.mean():.3f} against {peer.mean():.3f}; "
            f"{(own > centred + 1e-3).sum()} are wider than {N} samples at the same centre"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["coverage", "speed"])
    parser.add_argument("--cases", nargs="+", type=int, default=range(len(CASES)))
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    if "coverage" in arguments.parts:
        coverage(arguments.runs)
    if "speed" in arguments.parts:
        model = playground.load("pythia-70m", device="cpu")
        for case in arguments.cases:
            speed(model, *CASES[case])


if __name__ == "__main__":
    main()
