"""Our speed and accuracy beside llama.cpp and transformers, in turns, in one run: `make bench`."""

import argparse
import random
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import numpy as np
import torch
from all_samplers import ALL_SAMPLERS
from engines import LlamaCpp, Ours, Transformers, Worker
from gguf_files import CPU, gguf_file
from limits import bandwidth

from playground.checkpoints.opening import open_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.model.machine import usable_cores

PEERS = {"exact": "F16", "int8": "Q8_0", "int4": "Q4_0"}
PARTS = ["others", "ourselves", "samplers", "long"]
NEW_TOKENS = 48
WINDOW_STRIDE = 512  # once the window is full, it moves and is read again every so many tokens


def rate(times: np.ndarray, samples: int = 1) -> float:
    """Tokens per second after the first, which is the prompt's cost."""
    return (len(times) - samples) / (times[-1] - times[samples - 1])


def divergence(reference: np.ndarray, logits: np.ndarray) -> float:
    real = min(reference.shape[1], logits.shape[1], 50277)
    expected, found = (torch.from_numpy(rows[:, :real]).double().log_softmax(-1) for rows in (reference, logits))
    return float((expected.exp() * (expected - found)).sum(-1).mean())


class Bench:
    def __init__(self, name: str, text: str, rounds: int) -> None:
        checkpoint, tokenizer = open_model(ModelSpec(name), LoadHost(), CPU)
        self.name, self.config, self.rounds = name, checkpoint.config, rounds
        self.ids, self._random = tokenizer.encode(text[:100_000]), random.Random(0)

    def prompt(self, length: int) -> list[int]:
        """One that no cache has seen."""
        start = self._random.randrange(len(self.ids) - length)
        return [self._random.randrange(1000, min(50000, self.config.vocab_size)), *self.ids[start : start + length - 1]]

    def in_turns(self, trials: dict[str, Callable[[], float]], rounds: int | None = None) -> dict[str, float]:
        results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds or self.rounds)]
        return {name: median(result[name] for result in results) for name in trials}

    def beside_others(self, folder: Path) -> None:
        threads = usable_cores()
        workers = {"transformers": Worker(Transformers, self.name, "", threads)}
        for precision, kind in PEERS.items():
            workers[precision] = Worker(Ours, self.name, precision, threads)
            workers[kind] = Worker(LlamaCpp, str(gguf_file(self.name, kind, folder)), "", threads)
        for worker in workers.values():
            worker.times(self.prompt(32), 4)
        decode = self.in_turns(
            {name: lambda w=worker: rate(w.times(self.prompt(32), NEW_TOKENS)) for name, worker in workers.items()}
        )
        read = self.in_turns(
            {name: lambda w=worker: 512 / w.times(self.prompt(512), 1)[0] for name, worker in workers.items()}, 5
        )
        peaks = {name: worker.peak_bytes() for name, worker in workers.items()}
        reference = workers["transformers"].logits(self.ids[:512])
        print(f"\n{self.name} on {threads} threads\n")
        print("| Engine | Decoding, tokens/s | Prefill of 512, tokens/s | KL | Peak memory |\n|---|---|---|---|---|")
        for name, worker in workers.items():
            kl = 0 if name == "transformers" else divergence(reference, worker.logits(self.ids[:512]))
            print(
                f"| {name} | {decode[name]:.1f} | {read[name]:.0f} | {kl:.2g} | {peaks[name] / 1e9:.2f} GB |",
                flush=True,
            )
            worker.close()
        for ours, theirs in (*PEERS.items(), ("exact", "transformers")):
            print(f"decoding, {ours} / {theirs}: {decode[ours] / decode[theirs]:.2f}")
        print(f"prefill, exact / F16: {read['exact'] / read['F16']:.2f}")
        limit = bandwidth()
        print(
            f"exact uses {2 * self.config.matrix_parameters * decode['exact'] / limit:.0%} of {limit / 1e9:.1f} GB/s",
            flush=True,
        )

    def beside_ourselves(self) -> None:
        worker = Worker(Ours, self.name, "exact", 0)
        worker.times(self.prompt(32), 4)
        speed = self.in_turns(
            {
                "one": lambda: rate(worker.times(self.prompt(32), NEW_TOKENS)),
                "eight": lambda: rate(worker.times(self.prompt(32), NEW_TOKENS, n=8), 8),
            }
        )
        print(f"eight samples / one: {speed['eight'] / speed['one']:.2f}")

        def continue_gain() -> float:
            prompt = self.prompt(1501)
            return worker.times(prompt[:-1], 1)[0] / worker.times(prompt, 1)[0]

        def late_over_early() -> float:
            return rate(worker.times(self.prompt(1876), NEW_TOKENS)) / rate(worker.times(self.prompt(76), NEW_TOKENS))

        ratios = self.in_turns({"continue": continue_gain, "late": late_over_early}, 3)
        print(f"first token, cold start / Continue after 1,500: {ratios['continue']:.0f}")
        print(f"decoding at position 1,900 / at 100: {ratios['late']:.2f}", flush=True)
        worker.close()

    def samplers(self) -> None:
        """A small difference on a machine whose speed drifts, so it is taken from many short pairs."""
        worker = Worker(Ours, self.name, "exact", 0)
        pair = [("greedy", {"temperature": 0, "top_k": 0, "top_p": 1}), ("all", ALL_SAMPLERS)]
        start = self.prompt(32)
        for before in ([], self.prompt(1000)):  # as generated tokens, since some penalties count only those
            ratios = []
            for _ in range(8 * self.rounds):
                pair.reverse()  # so that going first favours neither
                speed = {
                    name: rate(worker.times(start, 24, written=before + self.prompt(32), **knobs))
                    for name, knobs in pair
                }
                ratios.append(speed["greedy"] / speed["all"])
            print(f"after {len(before) + 32} new tokens, all samplers add {median(ratios) - 1:.1%} to a greedy step")
        worker.close()

    def long_run(self) -> None:
        """Its end is timed in turns with a run that has just passed 2,000, as the machine drifts over the minutes."""
        old, young = (Worker(Ours, self.name, "exact", 0) for _ in range(2))
        old.begin(self.prompt(32), 20_001)
        young.begin(self.prompt(2032), 20_001)
        for worker in (old, young):
            worker.go_on(1)
        short, short_peak = old.go_on(2000), old.peak_bytes()
        middle = old.go_on(18_000 - 8 * WINDOW_STRIDE)
        middle_peak = old.peak_bytes()
        late, early = np.array([(old.go_on(WINDOW_STRIDE), young.go_on(WINDOW_STRIDE)) for _ in range(8)]).T
        peaks = " and ".join(f"{peak / short_peak:.2f}" for peak in (middle_peak, old.peak_bytes()))
        print(f"time for 20,000 tokens / for 2,000: {(short + middle + late.sum()) / short:.1f}")
        print(f"time per token near 20,000 / just after 2,000: {median(late / early):.2f}")
        print(f"peak memory at about 16,000 and at 20,000 tokens / at 2,000: {peaks}", flush=True)
        old.close()
        young.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["pythia-160m", "pythia-410m"])
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--text", type=Path, help="for prompts and KL (default: Python's language reference)")
    parser.add_argument("--gguf", type=Path, default=Path("build/gguf"), help="where llama.cpp's files are kept")
    arguments = parser.parse_args()
    text = arguments.text.read_text(encoding="utf-8") if arguments.text else "\n".join(topics.values())
    for name in arguments.models:
        bench = Bench(name, text, arguments.rounds)
        parts = {
            "others": lambda b=bench: b.beside_others(arguments.gguf),
            "ourselves": bench.beside_ourselves,
            "samplers": bench.samplers,
            "long": bench.long_run,
        }
        for part in arguments.parts:
            parts[part]()


if __name__ == "__main__":
    main()
