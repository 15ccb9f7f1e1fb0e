"""Scoring many short texts, beside transformers' padded batches; or with --memory, the memory at ten times as many.

Usage: python benchmarks/scoring.py TEXT_FILE [--model pythia-70m] [--texts 2000] [--memory]
"""

import argparse
import re
import time
from pathlib import Path

import psutil
import torch
import transformers

import playground
from playground.checkpoints.aliases import Repository, locate
from playground.evaluate.scoring import scores
from playground.request import Request


def sentences(path: Path, count: int) -> list[str]:
    found = dict.fromkeys(re.findall(r"(?<=[.!?] )[A-Z][^.!?\n]{20,100}[.!?]", path.read_text(encoding="utf-8")))
    assert len(found) >= count, f"{path} has only {len(found)} sentences"
    return list(found)[:count]


@torch.inference_mode()
def padded(model: torch.nn.Module, rows: list[list[int]], batch: int) -> list[float]:
    """Each text's log-probability. Sorted by length and padded on the right, a batch wastes least and needs no mask."""
    order, sums = sorted(range(len(rows)), key=lambda index: len(rows[index])), [0.0] * len(rows)
    for start in range(0, len(order), batch):
        part = order[start : start + batch]
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(rows[index]) for index in part], True, -100)
        logits = model(ids[:, :-1].clamp(min=0), use_cache=False).logits
        losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none")
        for index, loss in zip(part, losses.view(len(part), -1).sum(1).tolist(), strict=True):
            sums[index] = -loss
    return sums


def speed(name: str, texts: list[str]) -> None:
    ours, origin = playground.load(name, device="cpu", precision="exact"), locate(name)
    source = origin.id if isinstance(origin, Repository) else origin
    theirs = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    rows, trials = list(map(ours.tokenizer.encode, texts)), {}
    ours.score(["Warm up the kernels.", "And once more."])
    padded(theirs, rows[:8], 8)
    for batch in (16, 32, 64, 128):  # on texts of one length, which is what its sorted batches are
        began = time.perf_counter()
        padded(theirs, sorted(rows, key=len)[len(rows) // 2 :][:128], batch)
        trials[batch] = time.perf_counter() - began
    best, seconds, gap = min(trials, key=trials.__getitem__), [0.0, 0.0], 0.0
    for start in range(0, len(texts), 500):  # in turns
        began = time.perf_counter()
        found = [score.logprob for score in ours.score(texts[start : start + 500])]
        between = time.perf_counter()
        expected = padded(theirs, rows[start : start + 500], best)
        seconds = [seconds[0] + between - began, seconds[1] + time.perf_counter() - between]
        gap = max(gap, *(abs(one - other) for one, other in zip(found, expected, strict=True)))
    print(f"{len(texts):,} texts, {sum(map(len, rows)):,} tokens; the sums differ by at most {gap:.1g} nats")
    print(f"ours {seconds[0]:.1f} s; transformers {seconds[1]:.1f} s at its best batch, {best}")
    print(f"{seconds[1] / seconds[0]:.2f} times as fast")


def memory(name: str, texts: list[str]) -> None:
    model = playground.load(name, device="cpu")
    for count, _ in enumerate(scores(model, [(text, None) for text in texts], Request()), 1):
        if count in (len(texts) // 10, len(texts) // 2, len(texts)):
            print(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB after {count:,} texts")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="pythia-70m")
    parser.add_argument("--texts", type=int, default=2000)
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    (memory if arguments.memory else speed)(arguments.model, sentences(arguments.file, arguments.texts))
