"""The processor time of 16 particles, as a ratio to that of one sample under the same constraint, measured in turns.

python benchmarks/particles.py [MODEL]
"""

import sys
import time
import warnings
from statistics import median
from typing import Any

import playground

ROUNDS, TOKENS, PARTICLES = 3, 24, 16
PROMPT = "The octopus is a soft-bodied animal that"
SCHEMA = {"type": "object", "properties": {"summary": {"type": "string", "minLength": 300}}, "required": ["summary"]}
# Each text runs to the length, so that both sides take the same number of steps.
CONSTRAINTS: dict[str, dict[str, Any]] = {
    "ban": {"banned_phrases": [" the", " is"], "ban_eos": True},
    "regex": {"regex": "( [a-df-z]+){200}"},
    "JSON schema": {"json_schema": SCHEMA},
}


def main() -> None:
    warnings.simplefilter("ignore", playground.PlaygroundWarning)
    model = playground.load(sys.argv[1] if sys.argv[1:] else "pythia-160m", draft="none")

    def seconds(**knobs: Any) -> float:
        began = time.process_time()
        tokens = len(model.generate(PROMPT, max_new_tokens=TOKENS, **knobs).samples[0].token_ids)
        assert tokens == TOKENS
        return time.process_time() - began

    print(model.facts)
    seconds(particles=PARTICLES, power=2, ban_eos=True)  # warms up
    for name, knobs in CONSTRAINTS.items():
        # Seeds differ, or one side would find the other's tokens in the cache.
        pairs = [
            (seconds(seed=seed, **knobs), seconds(seed=ROUNDS + seed, particles=PARTICLES, **knobs))
            for seed in range(ROUNDS)
        ]
        ratios = [many / one for one, many in pairs]
        step = 1000 * median(one for one, _ in pairs) / TOKENS
        print(f"{name}: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}) of {step:.0f} ms a token")


if __name__ == "__main__":
    main()
