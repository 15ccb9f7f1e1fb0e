"""The tokenizer that a GGUF file describes in its metadata."""

import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers

from playground.errors import PlaygroundError, brief, refusing
from playground.tokenizer.base import Tokenizer
from playground.tokenizer.files import settle_special_tokens
from playground.tokenizer.subword import JsonTokenizer, SentencePieceTokenizer
from playground.tokenizer.templates import ChatTemplate

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)  # token types, as in SentencePiece
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# GGUF names the rule that splits a text into words, and does not store it.
_LIKE_GPT2 = ("default", "gpt-2", "phi-2", "olmo", "mpt")
_WITH_SINGLE_DIGITS = ("smollm", "starcoder", "refact", "command-r")
_LIKE_LLAMA3 = ("llama-bpe", "llama3", "llama-v3")
_LIKE_QWEN = ("qwen2", "deepseek-r1-qwen", "stablelm2")
_PATTERNS = {
    **dict.fromkeys(_LIKE_LLAMA3, _WORDS.replace("DIGITS", r"\p{N}{1,3}")),
    **dict.fromkeys(_LIKE_QWEN, _WORDS.replace("DIGITS", r"\p{N}")),
    "tekken": rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*|\p{{N}}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
_COMPOSES_ACCENTS = ("olmo", "mpt", "qwen2", "deepseek-r1-qwen")
# A file names one end token, often not the one that ends a turn. llama.cpp knows the others by their texts.
_END_TEXTS = frozenset(
    {
        *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<end_of_utterance>"),
        *("<|endoftext|>", "<|end_of_text|>", "<eos>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<|return|>", "<|call|>"),
        "<\uff5cend▁of▁sentence\uff5c>",
        # The padding and the separators of fill-in-the-middle.
        *("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|file_sep|>"),
        *("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    }
)
_KEEP_SPACES_IN_PHI3 = ("<unk>", "<s>", "<|endoftext|>")
_END_KEYS = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")


def gguf_end_ids(metadata: Mapping[str, Any]) -> tuple[int, ...]:
    """The tokens that end a generation in llama.cpp."""
    tokens, types = (metadata.get(f"tokenizer.ggml.{key}") for key in ("tokens", "token_type"))
    named = [metadata.get(f"tokenizer.ggml.{key}_token_id") for key in _END_KEYS]
    ends = {token for token in named if type(token) is int}
    for token, text in enumerate(tokens if isinstance(tokens, list) else ()):
        if text == "</s>":  # in Qwen and Gemma it is HTML, at which llama.cpp stops too
            is_ordinary = isinstance(types, list) and types[token : token + 1] == [_NORMAL]
            ends |= set() if is_ordinary or metadata.get("general.architecture") == "gemma3" else {token}
        elif text in _END_TEXTS:
            ends.add(token)
    return tuple(sorted(ends))


def gguf_tokenizer(metadata: Mapping[str, Any], path: Path) -> Tokenizer:
    values = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    with refusing(lambda error: f"{path} has a damaged tokenizer ({brief(error, 120)}); name one with --tokenizer."):
        return _read(values, gguf_end_ids(metadata), path)  # the tokenizers library raises plain Exception


def _read(values: Mapping[str, Any], ends: Sequence[int], path: Path) -> Tokenizer:
    tokens, model = values["tokens"], values.get("model")
    types = values.get("token_type") or [_NORMAL] * len(tokens)
    # Converters have often missed that these are special.
    types = [_CONTROL if token in ends and tokens[token] in _END_TEXTS else kind for token, kind in enumerate(types)]
    if model not in ("gpt2", "llama"):
        raise PlaygroundError(
            f"{path} has a tokenizer of the kind {brief(model)}, which is not supported; name one with --tokenizer."
        )
    tokenizer = _byte_pairs(values, types, path) if model == "gpt2" else _sentencepiece(values, types)
    pieces = [None if kind == _UNUSED else piece for piece, kind in zip(tokenizer.pieces, types, strict=False)]
    while pieces[-1] is None:
        pieces.pop()
    tokenizer.pieces = pieces
    given = {name: values.get(f"{name}_token_id") for name in ("bos", "eos", "eot", "eom")}
    ids = {name: token for name, token in given.items() if isinstance(token, int) and tokenizer.is_token(token)}
    config: dict[str, Any] = {f"{name}_token": tokenizer.label(token) for name, token in ids.items()}
    config["add_bos_token"] = values.get(
        "add_bos_token", model == "llama" or values.get("pre") in (*_LIKE_LLAMA3, "tekken")
    )
    tokenizer.eos_ids = frozenset(token for name, token in ids.items() if name != "bos")
    settle_special_tokens(tokenizer, config, None, ())
    if isinstance(source := values.get("tokenizer.chat_template"), str):
        tokenizer.chat_template = ChatTemplate(source)
    return tokenizer


def _byte_pairs(values: Mapping[str, Any], types: Sequence[int], path: Path) -> Tokenizer:
    tokens, rule = values["tokens"], values.get("pre", "default")
    if rule not in (*_LIKE_GPT2, *_WITH_SINGLE_DIGITS, *_PATTERNS):
        raise PlaygroundError(
            f"{path} splits words by the rule {brief(rule)}, which is not supported; "
            "name its tokenizer with --tokenizer."
        )
    vocabulary = {text: token for token, text in reversed(list(enumerate(tokens)))}
    merges = [tuple(merge.split(" ", 1)) for merge in values["merges"]]
    inner = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, merges, ignore_merges=rule in (*_LIKE_LLAMA3, "tekken"))
    )
    steps: list[Any] = [pre_tokenizers.Digits(individual_digits=True)] if rule in _WITH_SINGLE_DIGITS else []
    steps += [pre_tokenizers.Split(Regex(_PATTERNS[rule]), "isolated")] if rule in _PATTERNS else []
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=rule not in _PATTERNS))
    inner.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if rule in _COMPOSES_ACCENTS or values.get("general.architecture") == "gptneox":
        inner.normalizer = normalizers.NFC()
    inner.add_special_tokens([text for text, kind in zip(tokens, types, strict=True) if kind in (_CONTROL, _UNKNOWN)])
    inner.add_tokens([text for text, kind in zip(tokens, types, strict=True) if kind == _USER_DEFINED])
    return JsonTokenizer(inner, path)


def _sentencepiece(values: Mapping[str, Any], types: Sequence[int]) -> Tokenizer:
    """Build a SentencePiece tokenizer from GGUF metadata, by serialising the protocol buffer that it came from."""
    tokens = values["tokens"]
    declared = values.get("unknown_token_id", tokens.index("<unk>") if "<unk>" in tokens else None)
    unknown = declared or 0
    seen, pieces = set(), []
    for token, (text, score, kind) in enumerate(zip(tokens, values["scores"], types, strict=True)):
        kind = _UNKNOWN if token == unknown else _CONTROL if kind == _UNKNOWN else kind
        text = text.replace(" ", "▁")
        if text in seen or not text or "\0" in text:  # SentencePiece refuses these
            text, kind = f"<unused {token}>", _UNUSED
        seen.add(text)
        pieces.append(_field(1, _field(1, text.encode()) + b"\x15" + struct.pack("<f", score) + _field(3, kind)))
    trainer = _field(3, 2) + _field(35, int(_BYTE in types))  # BPE, and byte fallback
    normalizer = _field(1, b"identity") + _field(3, int(values.get("add_space_prefix", True))) + _field(4, 0)
    strips = re.search("phi-?3", str(values.get("general.name")), re.IGNORECASE)  # llama.cpp goes by the name too
    added = {
        token: AddedToken(text, special=kind == _CONTROL, rstrip=bool(strips) and text not in _KEEP_SPACES_IN_PHI3)
        for token, (text, kind) in enumerate(zip(tokens, types, strict=True))
        if (kind == _USER_DEFINED and text.strip(" ▁\n\t")) or (kind == _CONTROL and text.strip())
    }
    tokenizer = SentencePieceTokenizer(b"".join(pieces) + _field(2, trainer) + _field(3, normalizer), added, "always")
    tokenizer.lacks_unknown_token = declared is None and types[0] != _UNKNOWN
    return tokenizer


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
