"""A step's time with a custom sampler, as a ratio to that with the built-in one and with none, measured in turns.

python benchmarks/custom_sampler.py [MODEL]
"""

import sys
import time
from pathlib import Path
from statistics import median

import playground

ROUNDS, TOKENS = 25, 24
COMMON = {"temperature": 0.7, "seed": 1, "max_new_tokens": TOKENS, "ban_eos": True}
SETTINGS = {"none": {}, **{name: {name: 0.1} for name in ("min_p", "my_min_p")}}
SETTINGS |= {name: {name: 0.9} for name in ("top_p", "my_top_p")}


def main() -> None:
    playground.load_samplers(Path(__file__).parents[1] / "examples" / "samplers.py")
    model = playground.load(sys.argv[1] if sys.argv[1:] else "pythia-160m", draft="none")
    seconds: dict[str, list[float]] = {name: [] for name in SETTINGS}
    texts = {}
    for _ in range(ROUNDS + 1):  # the first one warms up
        for name, knobs in SETTINGS.items():
            began = time.perf_counter()
            texts[name] = model.generate("The octopus is a soft-bodied animal that", **COMMON, **knobs).text
            seconds[name].append((time.perf_counter() - began) / TOKENS)

    def ratio(name: str, other: str) -> float:
        return median(one / two for one, two in zip(seconds[name][1:], seconds[other][1:], strict=True))

    print(f"{model.facts}; a step without truncation takes {median(seconds['none'][1:]) * 1000:.1f} ms")
    for ours in ("min_p", "top_p"):
        own = f"my_{ours}"
        same = "the same" if texts[own] == texts[ours] else "ANOTHER"
        print(f"{own}: {ratio(own, ours):.3f}x {ours}, {ratio(own, 'none'):.3f}x none; {same} text")


if __name__ == "__main__":
    main()
