"""A Pythia as the GGUF files that llama.cpp needs."""

import ctypes
from pathlib import Path

import gguf
import torch

from playground.checkpoints.opening import open_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.checkpoints.weights import CheckpointWeights
from playground.model.backend import Backend

CPU = torch.device("cpu")


def gguf_file(name: str, kind: str, folder: Path) -> Path:
    """`kind` is F16, Q8_0 or Q4_0. The quantised ones are made by llama.cpp itself."""
    path = folder / f"{name}-{kind}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        part = path.with_suffix(".part")
        _write_f16(name, part) if kind == "F16" else _quantise(gguf_file(name, "F16", folder), part, kind)
        part.rename(path)
    return path


def _write_f16(name: str, path: Path) -> None:
    checkpoint, _ = open_model(ModelSpec(name), LoadHost(), CPU)
    config, writer = checkpoint.config, gguf.GGUFWriter(path, "gptneox")
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_block_count(config.layers)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_head_count(config.heads)
    writer.add_rope_dimension_count(config.rotary_dims)
    writer.add_parallel_residual(True)
    writer.add_layer_norm_eps(config.norm_eps)
    # The benchmark passes ids, so llama.cpp needs no vocabulary, only its size.
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)

    # Our layout of queries, keys and values is llama.cpp's too.
    weights, width = CheckpointWeights(checkpoint, Backend("exact"), torch.nn.Identity()), config.width
    layers = {("final_norm", "output_norm"): (width,)}
    for number in range(config.layers):
        shapes = {
            ("attention_norm", "attn_norm"): (width,),
            ("mlp_norm", "ffn_norm"): (width,),
            ("qkv", "attn_qkv"): (3 * width, width),
            ("attention_out", "attn_output"): (width, width),
            ("mlp_in", "ffn_up"): (config.mlp_width, width),
            ("mlp_out", "ffn_down"): (width, config.mlp_width),
        }
        layers |= {
            (f"blocks.{number}.{ours}", f"blk.{number}.{theirs}"): shape for (ours, theirs), shape in shapes.items()
        }
    for (ours, theirs), shape in layers.items():
        weight = weights.tensor(f"{ours}.weight", *shape)
        writer.add_tensor(f"{theirs}.weight", (weight.float() if len(shape) == 1 else weight).numpy())
        writer.add_tensor(f"{theirs}.bias", weights.tensor(f"{ours}.bias", shape[0]).float().numpy())
    for ours, theirs in (("embedding", "token_embd"), ("head", "output")):
        writer.add_tensor(f"{theirs}.weight", weights.tensor(f"{ours}.weight", config.vocab_size, width).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantise(source: Path, target: Path, kind: str) -> None:
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not write {kind}")
