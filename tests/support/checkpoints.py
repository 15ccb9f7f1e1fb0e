"""Write a transformers model again in other tools' formats, following their published layouts."""

import io
import json
import re
import zipfile

import numpy as np
import torch

_NEOX_TO_LIT = {
    "gpt_neox.embed_in": "transformer.wte",
    "gpt_neox.layers": "transformer.h",
    "input_layernorm": "norm_1",
    "post_attention_layernorm": "norm_2",
    "attention.query_key_value": "attn.attn",
    "attention.dense": "attn.proj",
    "mlp.dense_h_to_4h": "mlp.fc",
    "mlp.dense_4h_to_h": "mlp.proj",
    "gpt_neox.final_layer_norm": "transformer.ln_f",
    "embed_out": "lm_head",
}
_LLAMA_TO_LIT = {
    "model.embed_tokens": "transformer.wte",
    "model.layers": "transformer.h",
    "input_layernorm": "norm_1",
    "post_attention_layernorm": "norm_2",
    "self_attn.o_proj": "attn.proj",
    "gate_proj": "fc_1",
    "up_proj": "fc_2",
    "down_proj": "proj",
    "model.norm": "transformer.ln_f",
}


def renamed(weights, table):
    for old, new in table.items():
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    return weights


def lit_neox(reference, old_layout):
    weights = renamed(reference.state_dict(), _NEOX_TO_LIT)
    if old_layout:
        return weights
    for name in [name for name in weights if ".attn.attn." in name]:
        tensor = weights.pop(name)
        weights[name.replace("attn.attn", "attn.qkv")] = tensor.unflatten(0, (4, 3, -1)).transpose(0, 1).flatten(0, 2)
    return weights


def lit_llama(reference, old_layout):
    weights, groups = renamed(reference.state_dict(), _LLAMA_TO_LIT), reference.config.num_key_value_heads
    for layer in range(reference.config.num_hidden_layers):
        parts = [weights.pop(f"transformer.h.{layer}.self_attn.{part}_proj.weight") for part in "qkv"]
        if old_layout:
            parts = [part.chunk(groups)[group] for group in range(groups) for part in parts]
        weights[f"transformer.h.{layer}.attn.{'attn' if old_layout else 'qkv'}.weight"] = torch.cat(parts)
    return weights


def with_optimizer(weights, prefix="_orig_mod.", **more):
    parameter = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.AdamW([parameter])
    parameter.sum().backward()
    optimizer.step()
    return {
        "model": {prefix + name: tensor for name, tensor in weights.items()},
        "optimizer": optimizer.state_dict(),
        "iter_num": 7,
        **more,
    }


def nanogpt(reference, bias, dataset="tales"):
    weights = {
        name: tensor.T if ".h." in name and tensor.ndim == 2 else tensor
        for name, tensor in reference.state_dict().items()
        if bias or not name.endswith("bias")
    }
    arguments = {"n_layer": 2, "n_head": 4, "n_embd": 64, "block_size": 128, "bias": bias, "dropout": 0.0}
    arguments["vocab_size"] = reference.config.vocab_size
    return with_optimizer(weights, model_args=arguments, best_val_loss=torch.tensor(1.5), config={"dataset": dataset})


def write_split(reference, folder, raw=False):
    folder.mkdir()
    weights = renamed(reference.state_dict(), {".attn.": ".attn.attention.", "fc_in": "c_fc", "fc_out": "c_proj"})
    weights |= {} if raw else {"transformer.h.0.attn.attention.masked_bias": torch.tensor(-1e9)}
    index = {}
    for number, (name, tensor) in enumerate(weights.items()):
        file = folder / f"b{number}.pt"
        file.write_bytes(tensor.half().numpy().tobytes()) if raw else torch.save(tensor.half(), file)
        index[name] = (f"../elsewhere/{file.name}", tensor.shape) if raw else f"../elsewhere/{file.name}"
    torch.save(index, folder / "m.pt")


def write_mesh_jax(reference, folder, shards=2, with_optimizer_state=False):
    """The reference's weights must be whole in bfloat16. Its embedding gets the format's bias added."""
    weights = {name.removeprefix("transformer."): tensor for name, tensor in reference.state_dict().items()}

    def split(name, axis):
        return weights[name].t().chunk(shards, axis)

    def first_only(name):
        return [weights[name]] + [torch.full_like(weights[name], 9)] * (shards - 1)

    arrays = [
        [torch.full((64,), 0.125 * (1 + shard)) for shard in range(shards)],
        weights["wte.weight"].clone().chunk(shards),
    ]
    reference.transformer.wte.weight.data += sum(arrays[0])
    for layer in sorted(map(str, range(reference.config.n_layer))):
        block = f"h.{layer}"
        arrays += [split(f"{block}.attn.{part}_proj.weight", 1) for part in "qvk"]
        arrays += [split(f"{block}.attn.out_proj.weight", 0), split(f"{block}.mlp.fc_in.bias", 0)]
        arrays += [split(f"{block}.mlp.fc_in.weight", 1), [weights[f"{block}.mlp.fc_out.bias"] / shards] * shards]
        arrays += [
            split(f"{block}.mlp.fc_out.weight", 0),
            first_only(f"{block}.ln_1.bias"),
            first_only(f"{block}.ln_1.weight"),
        ]
    arrays += [split("lm_head.bias", 0), split("lm_head.weight", 1), first_only("ln_f.bias"), first_only("ln_f.weight")]
    for shard in range(shards):
        own = [parts[shard].bfloat16().contiguous().view(torch.int16).numpy().view("V2") for parts in arrays]
        own = ([np.array(1), *own, *own] if with_optimizer_state else []) + own + [np.array(383500)]
        (folder / f"shard_{shard}").mkdir(parents=True)
        for number, start in enumerate(range(0, len(own), 11)):
            np.savez(folder / f"shard_{shard}" / f"{number}.npz", *own[start : start + 11])


def pack_nibbles(levels):
    """Eight along the last axis in each signed word, the first lowest."""
    words = (levels.reshape(*levels.shape[:-1], -1, 8).astype(np.uint32) << np.arange(0, 32, 4, dtype=np.uint32)).sum(
        -1, dtype=np.uint32
    )
    return torch.from_numpy(words.view(np.int32))


def gptq(reference, group_size, stored_zero_is_less, shuffled):
    """Gives the reference's block matrices values that GPTQ holds exactly, and returns them packed."""
    random, packed = np.random.default_rng(0), dict(reference.state_dict())
    for name, parameter in reference.named_parameters():
        if parameter.ndim != 2 or not re.search(r"\.\d+\.", name):
            continue
        matrix = parameter.data.T if reference.config.model_type == "gpt2" else parameter.data
        outputs, inputs = matrix.shape
        group = np.arange(inputs) // (inputs if group_size == -1 else group_size)
        group = random.permutation(group) if shuffled else group
        levels, zeros = random.integers(0, 16, (inputs, outputs)), random.integers(6, 10, (group.max() + 1, outputs))
        scales = random.uniform(0.02, 0.06, zeros.shape).astype(np.float16)
        matrix.copy_(torch.from_numpy(scales[group].astype(np.float32) * (levels - zeros[group])).T)
        layer = name.removesuffix(".weight")
        del packed[name]
        packed[f"{layer}.qweight"] = pack_nibbles(levels.T).T.contiguous()
        packed[f"{layer}.qzeros"] = pack_nibbles(zeros - stored_zero_is_less)
        packed[f"{layer}.scales"] = torch.from_numpy(scales)
        packed.setdefault(f"{layer}.bias", torch.zeros(outputs))
        if shuffled:
            packed[f"{layer}.g_idx"] = torch.from_numpy(group.astype(np.int32))
    return {name: tensor.clone() for name, tensor in packed.items()}


def soft_prompt_zip(rows, by_columns=False):
    """As KoboldAI's exporter writes it."""
    array = rows.view(torch.int16).numpy().view("V2") if rows.dtype == torch.bfloat16 else rows.numpy()
    tensor, content = io.BytesIO(), io.BytesIO()
    np.save(tensor, np.asfortranarray(array) if by_columns else array)
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("tensor.npy", tensor.getvalue(), zipfile.ZIP_LZMA)
        archive.writestr("meta.json", json.dumps({"name": "Test prompt", "description": "", "supported": ["any"]}))
    return content.getvalue()
