"""Bits per byte of a byte-level model on a text, in windows that do not overlap.

Usage: python benchmarks/bits_per_byte.py MODEL FILE
"""

import math
import sys
from pathlib import Path
from statistics import fmean

import playground


def main(name: str, path: Path) -> None:
    model, text = playground.load(name), list(path.read_bytes())
    for size in (256, 512):
        windows = (text[start : start + size] for start in range(0, len(text), size))
        nats = fmean(-logprob for window in windows for logprob in model.score(window).logprobs if logprob is not None)
        print(f"{size}-byte windows: {nats / math.log(2):.4f} bits per byte", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
