"""Our speed and accuracy beside OpenVINO GenAI and CTranslate2, in turns, for 1, 16 and 64 sequences and for prefill.

They live in a folder of their own, which `make build/peers` makes. It exits with an error if a target is missed.
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from pydoc_data.topics import topics
from typing import TYPE_CHECKING
from unittest.mock import patch

from engines import CTranslate2, OpenVino, Ours, Transformers, Worker

if TYPE_CHECKING:  # a worker imports this file too, and a peer's must not load our libraries
    from speed import Bench

MODELS = ["EleutherAI/pythia-160m", "EleutherAI/pythia-410m", "HuggingFaceTB/SmolLM2-135M-Instruct"]
CELLS = {"1 sequence": (1, 8, 64), "16": (16, 8, 32), "64": (64, 8, 32), "Prefill of 768": (1, 768, 1)}
DRAFTED, AT_PRESET = "exact, with its draft", "exact, without top-k"  # as a server, and as the page, runs by default
# The least that the first engine's speed may be over the second's, in each cell; 0 where there is no target.
TARGETS = {
    ("exact", "OpenVINO, float32"): (1.0, 1.15, 1.15, 1.15),
    (DRAFTED, "OpenVINO, float32"): (1.5, 0, 0, 0),
    (AT_PRESET, "exact"): (0, 0, 0.9, 0),
    ("int8", "OpenVINO, default"): (1.0,) * 4,
    ("int8", "CTranslate2, int8"): (1.0,) * 4,
}
MOST_EXACT_KL = 1e-6
CONVERTERS = {
    "openvino": "optimum.commands.optimum_cli export openvino --task text-generation-with-past --weight-format fp16 "
    "--disable-convert-tokenizer",
    "ctranslate2": "ctranslate2.converters.transformers --quantization int8 --output_dir",
}


def converted(name: str, peer: str, packages: Path, folder: Path) -> str:
    """The folder of a model in a peer's format, written by the peer's own converter."""
    path = folder / f"{Path(name).name}-{peer}"
    if not path.exists():
        part = path.with_name(f"{path.name}.{os.getpid()}")
        command = [sys.executable, "-m", *CONVERTERS[peer].split(), str(part), "--model", name]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(packages)}, check=True)
        part.rename(path)
    return str(path)


def start(name: str, threads: int, packages: Path, folder: Path) -> dict[str, Worker]:
    from playground.checkpoints.aliases import usual_draft

    workers = {precision: Worker(Ours, name, precision, threads) for precision in ("exact", "int8", "int4")}
    if draft := usual_draft(name, None):
        workers[DRAFTED] = Worker(Ours, name, "exact", threads, draft)
    openvino, ctranslate2 = (converted(name, peer, packages, folder) for peer in CONVERTERS)
    with patch.object(sys, "path", [str(packages), *sys.path]):  # workers inherit it
        workers |= {f"OpenVINO, {kind}": Worker(OpenVino, openvino, kind, threads) for kind in ("float32", "default")}
        return workers | {"CTranslate2, int8": Worker(CTranslate2, ctranslate2, "int8", threads)}


def speed(bench: "Bench", worker: Worker, sequences: int, length: int, count: int, **knobs: float) -> float:
    """Tokens written per second, the prompts' time included; or if only one is written, tokens read."""
    seconds = worker.finish([bench.prompt(length) for _ in range(sequences)], count, **knobs)
    return sequences * (count if count > 1 else length) / seconds


def compare(bench: "Bench", packages: Path, folder: Path) -> list[str]:
    """Print one model's table, and return the targets that it misses."""
    from limits import bandwidth, multiply_adds
    from speed import divergence

    from playground.model.machine import usable_cores

    exact, ids, config = Worker(Transformers, bench.name, "", usable_cores()), bench.ids[:512], bench.config
    reference = exact.logits(ids)
    exact.close()
    workers = start(bench.name, usable_cores(), packages, folder)
    trials = {name: partial(speed, bench, worker) for name, worker in workers.items()}
    trials[AT_PRESET] = partial(trials["exact"], top_k=0)
    for trial in trials.values():  # so that buffers and caches have grown, and a draft has run
        trial(64, 12, 2), trial(1, 8, 8)
    only_in = {DRAFTED: "1 sequence", AT_PRESET: "64"}
    cells = [
        bench.in_turns({name: partial(run, *sizes) for name, run in trials.items() if only_in.get(name, cell) == cell})
        for cell, sizes in CELLS.items()
    ]
    kl = {name: divergence(reference, worker.logits(ids)) for name, worker in workers.items() if name != DRAFTED}
    for worker in workers.values():
        worker.close()
    print(f"\n{bench.name} on {usable_cores()} threads, in tokens/s\n")
    print(f"| Engine | {' | '.join(CELLS)} | KL |\n|---|---|---|---|---|---|")
    for name in trials:
        speeds = (f"{cell[name]:,.0f}" if name in cell else "" for cell in cells)
        print(f"| {name} | {' | '.join(speeds)} | {f'{kl[name]:.2g}' if name in kl else ''} |")
    missed = [f"KL of exact: {kl['exact']:.2g}"] * (not kl["exact"] < MOST_EXACT_KL)
    for ours, theirs in (pair for pair in TARGETS if pair[0] in trials):
        ratios = [cell[ours] / cell[theirs] if ours in cell else 0 for cell in cells]
        print(f"| {ours} / {theirs} | {' | '.join(f'{ratio:.2f}' if ratio else '' for ratio in ratios)} | |")
        missed += [
            f"{cell}, {ours} / {theirs}: {ratio:.2f}, not {target}"
            for cell, ratio, target in zip(CELLS, ratios, TARGETS[ours, theirs], strict=True)
            if ratio < target
        ]
    memory, arithmetic, head = bandwidth(), multiply_adds(), config.vocab_size * config.width
    limits = []
    for sequences, length, count in CELLS.values():
        tokens, written = sequences * (length + count - 1), sequences * count
        attention = config.layers * config.heads * config.head_size * (length + count)
        products = tokens * (config.matrix_parameters - head + attention) + written * head
        seconds = max(products / arithmetic, 2 * config.matrix_parameters * count / memory)  # for 16-bit weights
        limits.append((written if count > 1 else length) / seconds)
    shares = (f"{cell['exact'] / limit:.0%}" for cell, limit in zip(cells, limits, strict=True))
    print(
        f"| exact / the limit at {memory / 1e9:.0f} GB/s and {arithmetic / 1e9:.0f} G/s | {' | '.join(shares)} | |",
        flush=True,
    )
    return [f"{bench.name}, {line}" for line in missed]


def main() -> None:
    from speed import Bench

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path, help="for prompts and KL (default: Python's language reference)")
    parser.add_argument("--packages", type=Path, default=Path("build/peers"))
    parser.add_argument("--converted", type=Path, default=Path("build/converted"), help="where their models are kept")
    arguments = parser.parse_args()
    packages = arguments.packages.resolve()
    if not (packages / "openvino_genai").is_dir():
        parser.error(f"{arguments.packages} holds no OpenVINO GenAI; run `make build/peers`")
    if PathFinder.find_spec("openvino_telemetry", [str(packages), *sys.path]):
        parser.error("openvino-telemetry would report every import of OpenVINO; uninstall it")
    text = arguments.text.read_text(encoding="utf-8") if arguments.text else "\n".join(topics.values())
    benches = (Bench(name, text, arguments.rounds) for name in arguments.models)
    if missed := [line for bench in benches for line in compare(bench, packages, arguments.converted)]:
        sys.exit("\nShort of the target:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
