"""The total variation from the exact odds of masking and of 64 particles, on languages that can be enumerated.

python -m benchmarks.particles_odds
"""

import warnings

import numpy as np

from playground.request import Sample
from tests.support.languages import LANGUAGES, bigram_model, distance

SAMPLES = 1000


def main() -> None:
    warnings.simplefilter("ignore")
    model, random = bigram_model(), np.random.default_rng(0)
    for name, power in (*((name, 1) for name in LANGUAGES), ("a loop", 2)):
        knobs, odds = LANGUAGES[name]
        common = {"n": SAMPLES, "seed": 0, "max_new_tokens": 5, **knobs}
        masked = distance(model.generate(".", **common).samples, odds, power)
        run = model.generate(".", particles=64, power=power, **common)
        target = np.array(list(odds.values())) ** power
        draws = random.choice(list(odds), (50, SAMPLES), p=target / target.sum()).tolist()
        exact = [distance(list(map(Sample, texts)), odds, power) for texts in draws]
        print(
            f"{name}, power {power}, {len(odds)} texts: masking {masked:.3f}, "
            f"particles {distance(run.samples, odds, power):.3f}, "
            f"exact draws {np.mean(exact):.3f} ± {np.std(exact):.3f}; "
            f"probability {run.constraint_probability} for {sum(odds.values()):.5f}"
        )


if __name__ == "__main__":
    main()
