"""Peak memory with a random checkpoint of GPT-J-6B's exact shape and file format. Linux only.

Usage: python benchmarks/gptj_memory.py FOLDER   (writes 12 GB there, once)
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

LAYERS, WIDTH, VOCABULARY, CONTEXT = 28, 4096, 50400, 2048
LIMITS = {"exact": 14e9, "int8": 8e9, "int4": 5e9}


def write_checkpoint(folder: Path) -> None:
    """As on the `float16` branch: one `pytorch_model.bin`, with its mask buffers."""
    shapes = {"transformer.wte.weight": (VOCABULARY, WIDTH), "lm_head.weight": (VOCABULARY, WIDTH)}
    shapes_1d = {"lm_head.bias": VOCABULARY, "transformer.ln_f.weight": WIDTH, "transformer.ln_f.bias": WIDTH}
    weights = {}
    for block in (f"transformer.h.{layer}" for layer in range(LAYERS)):
        shapes |= {f"{block}.attn.{part}_proj.weight": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")}
        shapes |= {f"{block}.mlp.fc_in.weight": (4 * WIDTH, WIDTH), f"{block}.mlp.fc_out.weight": (WIDTH, 4 * WIDTH)}
        shapes_1d |= {f"{block}.{name}": WIDTH for name in ("ln_1.weight", "ln_1.bias", "mlp.fc_out.bias")}
        shapes_1d[f"{block}.mlp.fc_in.bias"] = 4 * WIDTH
        weights[f"{block}.attn.bias"] = torch.ones(1, 1, CONTEXT, CONTEXT, dtype=torch.bool).tril()
        weights[f"{block}.attn.masked_bias"] = torch.tensor(-1e9)
    # Shifted cuts of one random stream: drawing six billion numbers would take longer than all the rest.
    stream = (0.02 * torch.randn(VOCABULARY * WIDTH + len(shapes))).half()
    weights |= {
        name: stream[shift : shift + rows * columns].view(rows, columns).clone()
        for shift, (name, (rows, columns)) in enumerate(shapes.items())
    }
    weights |= {name: torch.full((size,), float(name.endswith("weight"))).half() for name, size in shapes_1d.items()}
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "tokenizer.json").write_bytes(
        Path(hf_hub_download("openai-community/gpt2", "tokenizer.json")).read_bytes()
    )
    sizes = {"n_layer": LAYERS, "n_embd": WIDTH, "n_head": 16, "n_positions": CONTEXT, "vocab_size": VOCABULARY}
    (folder / "config.json").write_text(json.dumps({"model_type": "gptj", "rotary_dim": 64, **sizes}))


def peak_anonymous_bytes(process: subprocess.Popen[bytes]) -> int:
    peak = 0
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
        time.sleep(0.01)
    return peak


def main(folder: Path) -> None:
    if not (folder / "config.json").exists():
        write_checkpoint(folder)
    command = [sys.executable, "-m", "playground", "generate", "--model", str(folder), "--device", "cpu"]
    command += ["--prompt", "Once upon a time, there was", "--max-new-tokens", "16", "--ban-eos"]
    failed = False
    for precision, limit in LIMITS.items():
        began = time.monotonic()
        process = subprocess.Popen([*command, "--precision", precision], stdout=subprocess.DEVNULL)
        peak = peak_anonymous_bytes(process)
        print(
            f"{precision}: peak {peak / 1e9:.2f} GB (limit {limit / 1e9:.0f}), {time.monotonic() - began:.0f} s in all",
            flush=True,
        )
        failed |= process.returncode != 0 or peak > limit
    sys.exit(failed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
