"""Tiny GGUF files, laid out as llama.cpp's converter does, with the `gguf` package's writer and names."""

import json

import gguf
import numpy as np
import sentencepiece
import torch

ARCHITECTURES = {"gpt_neox": "gptneox", "gemma3_text": "gemma3"}
# Where a block has float16 scales, which random bytes would make huge or NaN.
_SCALES = {
    "Q4_1": (0, 2),
    "Q5_1": (0, 2),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q4_K": (0, 2),
    "Q5_K": (0, 2),
    "Q6_K": (208,),
}


def random_blocks(shape, name, chance):
    kind = gguf.GGMLQuantizationType[name]
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = chance.integers(0, 256, (shape[0] * shape[1] // size, block_bytes), np.uint8)

    def scaled(scale):
        for place in _SCALES.get(name, (0,)):
            blocks[:, place : place + 2] = (
                (scale * chance.uniform(-1, 1, (len(blocks), 1))).astype(np.float16).view(np.uint8)
            )
        return blocks.reshape(shape[0], -1)

    return scaled(0.05 / gguf.dequantize(scaled(1), kind).std()), kind


def save_gguf(path, reference, tokenizer=None, type_of=lambda name: "F32", edit=lambda writer: None, **more):
    """Quantised matrices get random blocks, and `reference` gets the weights that those stand for."""
    config, chance = reference.config, np.random.default_rng(0)
    kind, heads = ARCHITECTURES.get(config.model_type, config.model_type), config.num_attention_heads
    writer, head_size = gguf.GGUFWriter(path, kind), getattr(config, "head_dim", config.hidden_size // heads)
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    values = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": heads,
        "attention.head_count_kv": getattr(config, "num_key_value_heads", heads),
        "attention.key_length": head_size,
        "rope.dimension_count": int(head_size * rope.get("partial_rotary_factor", 1)),
        "rope.freq_base": float(rope["rope_theta"]),
        "attention.layer_norm_epsilon" if kind == "gptneox" else "attention.layer_norm_rms_epsilon": 1e-5
        if kind == "gptneox"
        else 1e-6,
    }
    for key, value in (values | more).items():
        writer.add_key_value(f"{kind}.{key}", value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(
        {name: arch for arch, name in gguf.MODEL_ARCH_NAMES.items()}[kind], config.num_hidden_layers
    )
    for name, parameter in reference.named_parameters():
        theirs, order = names.get_name(name, (".weight", ".bias")), torch.arange(len(parameter))
        if "query_key_value" in name:
            order = order.view(heads, 3, -1).transpose(0, 1).flatten()
        elif kind == "llama" and ("q_proj" in name or "k_proj" in name):
            order = order.view(-1, 2, head_size // 2).transpose(1, 2).flatten()
        stored = type_of(theirs) if parameter.ndim == 2 else "F32"
        if stored in ("F32", "F16", "BF16"):
            weights = parameter.data[order].numpy() + (kind == "gemma3" and "norm" in name)
            data = gguf.quantize(weights, data_type := gguf.GGMLQuantizationType[stored])
        else:
            data, data_type = random_blocks(parameter.shape, stored, chance)
        if stored != "F32":
            parameter.data[order] = torch.from_numpy(gguf.dequantize(data, data_type))
        writer.add_tensor(theirs, data, raw_dtype=data_type)
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, head_size, 2) / head_size)
        writer.add_tensor("rope_freqs.weight", (plain / reference.model.rotary_emb.inv_freq).numpy())
    if tokenizer:
        _add_tokenizer(writer, tokenizer, config.vocab_size)
    edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer, folder, size):
    if (folder / "tokenizer.model").exists():
        inner = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        ids = range(inner.get_piece_size())
        tokens = [inner.id_to_piece(token) for token in ids]
        types = [1 + inner.is_unknown(token) + 2 * inner.is_control(token) + 5 * inner.is_byte(token) for token in ids]
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([inner.get_score(token) for token in ids] + [0.0] * (size - len(ids)))
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)
    else:
        model = json.loads((folder / "tokenizer.json").read_text())["model"]
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        types = [3 if token.startswith("<|") else 1 for token in tokens]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_merges([" ".join(merge) for merge in model["merges"]])
        writer.add_eos_token_id(0)
        writer.add_chat_template((folder / "chat_template.jinja").read_text())
    writer.add_token_list(tokens + [f"[PAD{token}]" for token in range(len(tokens), size)])
    writer.add_token_types(types + [5] * (size - len(types)))
