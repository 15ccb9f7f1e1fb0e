"""Patching and circuits on GPT-2: published results, and the time beside TransformerLens.

python benchmarks/causes.py --pairs 100 [--peer PYTHON_WITH_TRANSFORMER_LENS]
"""

import argparse
import random
import resource
import subprocess
import time

import playground

NAMES = ["Anna", "Tom", "Mary", "John", "Paul", "Sarah", "James", "Lisa", "Mark", "Emma"]
NAMES += ["David", "Laura", "Kevin", "Alice", "Peter", "Jane", "Sam", "Rose", "Eric", "Kate"]
PLACES = ["store", "park", "museum", "school", "office", "station", "garden", "beach"]
THINGS = ["drink", "book", "ring", "bone", "ball", "key"]
SEEN = ["When {} and {} went to the {}, {} gave a {} to", "After {} and {} left the {}, {} handed the {} to"]
UNSEEN = [
    "Then, {} and {} had a lot of fun at the {}. {} gave a {} to",
    "While {} and {} were working at the {}, {} offered a {} to",
]
# Wang et al., 2022
PAPER = "9.9 9.6 10.0 10.7 11.10 7.3 7.9 8.6 8.10 5.5 5.8 5.9 6.9 0.1 0.10 3.0 2.2 4.11"
PAPER += " 9.0 9.7 10.1 10.2 10.6 10.10 11.2 11.9"
PEER = """
import os, sys, time, torch
os.environ["WANDB_MODE"] = "disabled"
from transformer_lens.model_bridge import TransformerBridge
torch.set_grad_enabled(False)
model = TransformerBridge.boot_transformers("gpt2", device="cpu")
clean, contrast = (model.to_tokens(text, prepend_bos=False) for text in sys.argv[1:])
model(clean)
began = time.perf_counter()
cache = model.run_with_cache(clean)[1]
for layer in range(12):
    heads = [(f"blocks.{layer}.attn.hook_z", head) for head in range(12)]
    for name, part in [*heads, (f"blocks.{layer}.hook_mlp_out", slice(None))]:
        def patch(x, hook):
            x[:, :, part] = cache[name][:, :, part]
            return x
        model.run_with_hooks(contrast, fwd_hooks=[(name, patch)])
print(time.perf_counter() - began)
"""


def pairs(count: int, templates: list[str], seed: int) -> list[list[str]]:
    """Prompts of the indirect-object task, their contrasts, and the two names. A contrast has another subject."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        (indirect, subject), template = chance.sample(NAMES, 2), templates[number // 2 % len(templates)]
        both, place, thing = [indirect, subject][:: 1 - number % 2 * 2], chance.choice(PLACES), chance.choice(THINGS)
        texts = (template.format(*both, place, name, thing) for name in (subject, indirect))
        rows.append([*texts, f" {indirect}", f" {subject}"])
    return list(map(list, zip(*rows, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--peer", help="a Python that has transformer_lens")
    parser.add_argument("--parts", nargs="+", default=["speed", "heads", "circuits", "years", "memory"])
    arguments, model = parser.parse_args(), playground.load("gpt2", device="cpu")
    seen, unseen = pairs(arguments.pairs, SEEN, 0), pairs(arguments.pairs, UNSEEN, 1)
    if "speed" in arguments.parts:
        one, times = [column[0] for column in seen], []
        for _ in range(4):
            began = time.perf_counter()
            model.patch(*one)
            times.append(time.perf_counter() - began)
        print(f"One pair: {(ours := sorted(times[1:])[1]):.2f} s")
        if arguments.peer:
            theirs = float(subprocess.check_output([arguments.peer, "-c", PEER, *one[:2]]).split()[-1])
            print(f"TransformerLens: {theirs:.2f} s, {theirs / ours:.1f} times as long")
    if "heads" in arguments.parts:
        heads = [name[5:] for name, _ in model.patch(*seen).largest(156) if name.startswith("head")][:20]
        print(f"{len(set(heads) & set(PAPER.split()))} of the 20 largest are the paper's: {' '.join(heads)}")
    for edges in (325, 200) if "circuits" in arguments.parts else ():
        circuit = model.circuit(*seen, edges=edges)
        print(f"{edges} edges: faithfulness {circuit.faithfulness:.2f}, and {circuit.test(*unseen):.2f} on others")
    if "years" in arguments.parts:  # Hanna et al., 2023
        years, text = range(30, 80, 5), "The war lasted from the year 17{:02} to the year 17"
        texts = [[text.format(year) for year in years], text.format(1)]
        effects = model.patch(*texts, [str(year + 5) for year in years], [str(year - 5) for year in years])
        print("Greater-than:", *(f"{name} {effect:.2f}" for name, effect in effects.largest(8)), sep="  ")
    for count in (20, 200) if "memory" in arguments.parts else ():
        model.patch(*pairs(count, SEEN, 2))
        print(f"Peak after {count} pairs: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    main()
