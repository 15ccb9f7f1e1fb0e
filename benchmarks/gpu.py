"""The GPU path beside transformers, as medians of turns taken in one process. It runs on a CPU too.

Usage: python benchmarks/gpu.py [pythia-160m ...] [--random] [--precision fp16] [--device cpu]
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tokenizers
import torch
import transformers

import playground
from playground.checkpoints import loader
from playground.model.attention import PackedAttention
from playground.model.backend import Backend
from playground.model.backends.gpu import graphs
from playground.model.backends.gpu.attention import batched_attention
from playground.model.machine import choose_device
from playground.model.precision import compute_dtype, gpu_pass_bytes

SHAPES = {  # width, layers and heads
    "pythia-14m": (128, 6, 4),
    "pythia-70m": (512, 6, 8),
    "pythia-160m": (768, 12, 12),
    "pythia-410m": (1024, 24, 16),
    "pythia-1b": (2048, 16, 8),
    "pythia-2.8b": (2560, 32, 32),
}
VOCABULARY = 50304
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}
# Each has a prompt's length, a number of samples, and whether it writes or only reads.
WORKLOADS = {
    "decode": (32, 1, True),
    "decode, 8 samples": (32, 8, True),
    "decode, 32 samples": (32, 32, True),
    "read 1,024, then decode": (1024, 1, True),
    "read 1,024": (1024, 1, False),
}

Write = Callable[[list[int], int, int], object]  # a prompt, samples, and tokens for each


def write_random(name: str, folder: Path, device: torch.device) -> None:
    width, layers, heads = SHAPES[name]
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    config = transformers.AutoConfig.for_model(
        "gpt_neox", vocab_size=VOCABULARY, intermediate_size=4 * width, eos_token_id=0, **sizes
    )
    with device:
        transformers.AutoModelForCausalLM.from_config(config).half().save_pretrained(folder)
    words = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *(f"Ġw{n}" for n in range(VOCABULARY - 257))]
    vocabulary = {word: token for token, word in enumerate(["<|endoftext|>", *words])}
    tokenizer = tokenizers.ByteLevelBPETokenizer(vocabulary, [])
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def our_models(place: str, precision: str, device: torch.device) -> dict[str, Any]:
    """The same backends on every device, so a CPU runs the GPU's code here and not its own kernels."""
    batched = Backend(precision, attention=batched_attention)
    backends = {"sequence by sequence": replace(batched, attention=PackedAttention), "batched": batched}
    if device.type == "cuda":
        backends["CUDA graphs"] = replace(batched, capture=graphs.CudaCapture)
    models = {}
    for label, backend in backends.items():
        with mock.patch.object(loader, "choose_backend", return_value=backend):
            models[label] = playground.load(place, precision=precision, device=str(device))
    return models


def our_writer(model: Any) -> Write:
    return lambda ids, samples, count: (
        model.generate(ids, n=samples, max_new_tokens=count, ignore_eos=True, **SAMPLING).samples
    )


def their_writer(model: Any) -> Write:
    def write(ids: list[int], samples: int, count: int) -> object:
        prompts = torch.tensor([ids] * samples, device=model.device)
        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        return model.generate(prompts, do_sample=True, pad_token_id=0, **lengths, **SAMPLING).tolist()

    return write


def fresh_ids(length: int) -> list[int]:
    """No cache has seen them."""
    return list(map(int, np.random.default_rng().integers(1, 50000, length)))


def print_speeds(writers: dict[str, Write], tokens: int, turns: int) -> None:
    print(f"| Tokens per second | {' | '.join(writers)} |\n|{'---|' * (len(writers) + 1)}")
    for workload, (length, samples, writes) in WORKLOADS.items():
        seconds: dict[str, list[float]] = {label: [] for label in writers}
        for _ in range(turns + 1):  # the first warms up, and captures the graphs
            for label, write in writers.items():
                ids, began = fresh_ids(length), time.perf_counter()
                write(ids, samples, tokens if writes else 1)
                seconds[label].append(time.perf_counter() - began)
        speeds = [(samples * tokens if writes else length) / statistics.median(own[1:]) for own in seconds.values()]
        print(f"| {workload} | {' | '.join(f'{speed:,.0f} ({speed / speeds[0]:.2f}×)' for speed in speeds)} |")


def print_divergences(reference: Any, models: dict[str, Any]) -> None:
    ids = fresh_ids(140)
    with torch.no_grad():
        expected = reference(torch.tensor([ids], device=reference.device)).logits[0, 120:].cpu().double()
    for label, model in models.items():
        logits = torch.stack([model.next_logits(ids[: end + 1]) for end in range(120, 140)]).double()
        ours, theirs = logits.log_softmax(-1), expected[:, : logits.shape[1]].log_softmax(-1)
        print(f"KL from transformers in float32, {label}: {(theirs.exp() * (theirs - ours)).sum(-1).mean():.1e}")


def print_working_memory(model: Any, device: torch.device) -> None:
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    model.next_logits(fresh_ids(2047))
    taken = torch.cuda.max_memory_allocated(device) - before
    allowed = gpu_pass_bytes(model.runner.executor.config, device)
    print(f"Reading a whole context takes {taken / 1e6:.0f} MB; {allowed / 1e6:.0f} MB are kept free for a pass.")


def compare(place: str, precision: str, device: torch.device, tokens: int, turns: int) -> None:
    reference: Any = transformers.AutoModelForCausalLM.from_pretrained(place, dtype=torch.float32)
    models = our_models(place, precision, device)
    print_divergences(reference.to(device), models)
    if device.type == "cuda":
        print_working_memory(models["batched"], device)
    if (dtype := compute_dtype(precision)) != torch.float32:
        reference = transformers.AutoModelForCausalLM.from_pretrained(place, dtype=dtype)
    ours = {label: our_writer(model) for label, model in models.items()}
    print_speeds({"transformers": their_writer(reference.to(device)), **ours}, tokens, turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["pythia-160m", "pythia-410m"], help=", ".join(SHAPES))
    parser.add_argument("--random", action="store_true", help="random weights of the same shapes, with no download")
    parser.add_argument("--precision", default="exact", choices=["exact", "bf16", "fp16", "int8", "int4"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tokens", type=int, default=64, help="to write for each sample")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - SHAPES.keys():
        parser.error(f"{', '.join(unknown)} is none of {', '.join(SHAPES)}")
    if min(arguments.tokens, arguments.turns) < 1:
        parser.error("--tokens and --turns must be at least 1")
    warnings.simplefilter("ignore", playground.PlaygroundWarning)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = choose_device(arguments.device)
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type}, {os.cpu_count()} cores"
    print(f"{card}, torch {torch.__version__}, transformers {transformers.__version__}")
    for name in arguments.models:
        print(f"\n{name}, {arguments.precision}{', random weights' * arguments.random}")
        with tempfile.TemporaryDirectory() as folder:
            if arguments.random:
                write_random(name, Path(folder), device)
            place = folder if arguments.random else f"EleutherAI/{name}"
            compare(place, arguments.precision, device, arguments.tokens, arguments.turns)


if __name__ == "__main__":
    main()
