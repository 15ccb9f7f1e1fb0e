"""`int4` beside llama.cpp's Q4_0, with all that the processor has and with both engines held to AVX2.

The second needs another build of llama-cpp-python in a folder of its own, which `make build/llama-avx2` makes.
"""

import argparse
import os
import sys
from pathlib import Path
from pydoc_data.topics import topics
from unittest.mock import patch

from engines import LlamaCpp, Ours, Transformers, Worker
from gguf_files import gguf_file
from speed import NEW_TOKENS, Bench, divergence, rate

from playground.model.backends.cpu.vectors import FEATURES
from playground.model.machine import usable_cores

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


class LlamaCppForAvx2(LlamaCpp):
    def __init__(self, path: str, precision: str, threads: int) -> None:
        import llama_cpp

        features = llama_cpp.llama_print_system_info().decode()
        if "AVX2 = 1" not in features or "AVX512" in features or "VNNI" in features:
            raise RuntimeError(f"This llama.cpp is not built for AVX2 alone: {features}")
        super().__init__(path, precision, threads)


def start(name: str, gguf: Path, avx2_build: Path | None) -> tuple[Worker, Worker]:
    """Our engine and theirs."""
    threads = usable_cores()
    if avx2_build is None:
        return Worker(Ours, name, "int4", threads), Worker(LlamaCpp, str(gguf), "", threads)
    with patch.dict(os.environ, AVX2), patch.object(sys, "path", [str(avx2_build), *sys.path]):  # workers inherit both
        return Worker(Ours, name, "int4", threads), Worker(LlamaCppForAvx2, str(gguf), "", threads)


def compare(bench: Bench, gguf: Path, builds: dict[str, Path | None], prefill_rounds: int) -> None:
    exact = Worker(Transformers, bench.name, "", usable_cores())
    reference = exact.logits(bench.ids[:512])
    exact.close()
    for instructions, build in builds.items():
        workers = dict(zip(("int4", "Q4_0"), start(bench.name, gguf, build), strict=True))
        for worker in workers.values():
            worker.times(bench.prompt(32), 4)
        decode = bench.in_turns(
            {name: lambda w=worker: rate(w.times(bench.prompt(32), NEW_TOKENS)) for name, worker in workers.items()}
        )
        prefill = bench.in_turns(
            {name: lambda w=worker: 512 / w.times(bench.prompt(512), 1)[0] for name, worker in workers.items()},
            prefill_rounds,
        )
        kl = [divergence(reference, worker.logits(bench.ids[:512])) for worker in workers.values()]
        speeds = [
            f"{ours:.1f} / {theirs:.1f} = {ours / theirs:.2f}" for ours, theirs in (decode.values(), prefill.values())
        ]
        print(f"| {bench.name} | {instructions} | {' | '.join(speeds)} | {kl[0]:.3f} / {kl[1]:.3f} |", flush=True)
        for worker in workers.values():
            worker.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["pythia-160m", "pythia-410m"])
    parser.add_argument("--instructions", nargs="+", choices=["native", "AVX2"])
    parser.add_argument("--rounds", type=int, default=15, help="of decoding; prefill has a third as many, or 3")
    parser.add_argument("--text", type=Path, help="for prompts and KL (default: Python's language reference)")
    parser.add_argument("--gguf", type=Path, default=Path("build/gguf"), help="where llama.cpp's files are kept")
    parser.add_argument("--avx2-build", type=Path, default=Path("build/llama-avx2"))
    arguments = parser.parse_args()
    chosen = arguments.instructions or ["native", *["AVX2"] * ("avx2" in FEATURES)]
    if "AVX2" in chosen and not (arguments.avx2_build / "llama_cpp").is_dir():
        parser.error(f"{arguments.avx2_build} holds no llama-cpp-python; run `make build/llama-avx2`")
    builds = {name: arguments.avx2_build.resolve() if name == "AVX2" else None for name in chosen}
    text = arguments.text.read_text(encoding="utf-8") if arguments.text else "\n".join(topics.values())
    print("\nEach cell is int4 / Q4_0.\n")
    print("| Model | Instructions | Decoding, tokens/s | Prefill of 512, tokens/s | KL |\n|---|---|---|---|---|")
    for name in arguments.models:
        bench = Bench(name, text, arguments.rounds)
        compare(bench, gguf_file(name, "Q4_0", arguments.gguf), builds, max(3, arguments.rounds // 3))


if __name__ == "__main__":
    main()
