"""A study beside a loop over `generate`, and its memory at ten times the prompts. Linux only.

Usage: python benchmarks/study.py [MODEL]
"""

import re
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import playground

SETTINGS: dict[str, Any] = {"greedy": {"temperature": 0}, "top-k": {"top_k": 40}, "top-p": {"top_p": 0.95}}


def prompts(count: int, kind: str) -> list[str]:
    return [f"{kind} {number}. The miller had three sons, and the youngest" for number in range(count)]


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def speed(name: str) -> None:
    ratios, same, total = [], 0, 0
    for number in range(3):
        first, second = (playground.load(name, device="cpu") for _ in range(2))  # each with an empty cache
        began = time.perf_counter()
        texts = first.study(prompts(20, f"Tale {number},"), SETTINGS, max_new_tokens=40, seed=1).samples
        middle = time.perf_counter()
        for row in texts.itertuples():
            same += second.generate(row.prompt, seed=row.seed, **row.knobs).text == row.text
        ratios.append((time.perf_counter() - middle) / (middle - began))
        total += len(texts)
    print(f"{name}: a study is {median(ratios):.1f} times as fast as a loop; {same} of {total} texts are the same")


def memory() -> None:
    """On the bundled model, whose cache is touched first, as it takes memory only once written."""
    model = playground.load("tales-byte", device="cpu")
    cache = model.runner.executor.cache
    for table in (cache.keys, cache.values, cache.states):
        table.zero_()
    peaks = []
    for count in (200, 200, 2000):
        model.study(prompts(count, f"Tale {len(peaks)},"), SETTINGS, max_new_tokens=10, seed=1)
        peaks.append(peak_megabytes())
    print(f"peak memory: {peaks[1]:.0f} MB with 600 texts, and {peaks[2]:.0f} MB with 6,000")


if __name__ == "__main__":
    memory()
    speed(*sys.argv[1:] or ["pythia-160m"])
