"""Writes litgpt-neox/ and litgpt-llama/ with the real litgpt package. Run it in an environment of its own."""

import json
from pathlib import Path

import lightning
import litgpt
import torch
from litgpt.utils import save_config

SMALL = {"n_layer": 2, "n_embd": 32, "n_head": 4, "block_size": 64, "vocab_size": 256, "padded_vocab_size": 256}
IDS = list(b"Once upon a time")

torch.manual_seed(0)
for name, config in {
    "neox": litgpt.Config.from_name("pythia-14m", intermediate_size=48, **SMALL),
    "llama": litgpt.Config.from_name("tiny-llama-1.1b", intermediate_size=48, n_query_groups=2, **SMALL),
}.items():
    model = litgpt.GPT(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    folder = Path(__file__).with_name(f"litgpt-{name}")
    folder.mkdir(exist_ok=True)
    fabric = lightning.Fabric(accelerator="cpu")
    fabric.save(folder / "lit_model.pth", {"model": fabric.setup(model), "iter_num": 0})
    save_config(config, folder)
    logits = [round(logit, 6) for logit in model(torch.tensor([IDS]))[0, -1].tolist()]
    (folder / "expected.json").write_text(json.dumps({"ids": IDS, "logits": logits}) + "\n")
