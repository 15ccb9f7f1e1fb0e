"""Recognise a tokenizer file by its content, and settle its start and end tokens."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from playground.errors import PlaygroundError
from playground.files import read_bytes, read_json_object, read_text
from playground.tokenizer.base import Tokenizer
from playground.tokenizer.simple import CharacterTokenizer
from playground.tokenizer.subword import JsonTokenizer, SentencePieceTokenizer
from playground.tokenizer.wordpiece import WordPieceTokenizer

# By preference; a folder needs one of them.
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "characters.json")
_USUAL_END_TOKENS = ("<|endoftext|>", "</s>")


def read_tokenizer(path: Path, bos_id: int | None = None, eos_ids: Sequence[int] = ()) -> Tokenizer:
    """`bos_id` and `eos_ids` come from the model's config, and count only if they are special tokens."""
    config_path = path.with_name("tokenizer_config.json")
    config = read_json_object(config_path) if config_path.is_file() else {}
    try:
        tokenizer = _read(path, config)
    except PlaygroundError:
        raise
    except Exception as error:  # the tokenizers library raises plain Exception
        raise PlaygroundError(f"{path} is not a readable tokenizer ({error}); fetch it again.") from None
    tokenizer.file = path
    if not isinstance(tokenizer, WordPieceTokenizer | CharacterTokenizer):
        _settle_special_tokens(tokenizer, config, bos_id, eos_ids)
    return tokenizer


def _read(path: Path, config: dict[str, Any]) -> Tokenizer:
    if re.match(rb"(?s)\n.\n", read_bytes(path)) and not path.name.endswith((".json", ".txt")):
        return SentencePieceTokenizer(path)  # a protocol buffer that opens with its first piece
    text = read_text(path)
    lower_case = bool(config.get("do_lower_case"))
    if not text.lstrip().startswith("{"):
        # Not `splitlines`: the usual vocabulary has U+2028 as a word.
        return WordPieceTokenizer(text.removesuffix("\n").split("\n"), lower_case, path)
    description = json.loads(text)
    if isinstance(description.get("characters"), list):
        return CharacterTokenizer(description["characters"])
    if not isinstance(description.get("model"), dict):
        return JsonTokenizer.from_vocabulary_and_merges(description, path)
    if description["model"].get("type") == "WordPiece" or description["model"].get("max_input_chars_per_word"):
        ids = description["model"]["vocab"]
        lower_case = (description.get("normalizer") or {}).get("lowercase", lower_case)
        return WordPieceTokenizer(sorted(ids, key=ids.get), lower_case, path)
    return JsonTokenizer(tokenizers.Tokenizer.from_str(text), path)


def _settle_special_tokens(
    tokenizer: Tokenizer, config: dict[str, Any], bos_id: int | None, eos_ids: Sequence[int]
) -> None:
    def named(token: Any) -> int | None:
        text = token.get("content") if isinstance(token, dict) else token
        return (
            tokenizer.pieces.index(text.encode())
            if isinstance(text, str) and text.encode() in tokenizer.pieces
            else None
        )

    ends = {*tokenizer.eos_ids, named(config.get("eos_token")), *tokenizer.special_ids.intersection(eos_ids)} - {None}
    tokenizer.eos_ids = frozenset(token for token in ends or map(named, _USUAL_END_TOKENS) if token is not None)

    starts = [named(config.get("bos_token")), bos_id if bos_id in tokenizer.special_ids else None]
    if isinstance(tokenizer, SentencePieceTokenizer):
        starts.append(tokenizer.bos_id)
    start = next((token for token in starts if token is not None), None)

    is_llama = isinstance(tokenizer, SentencePieceTokenizer) and config.get("tokenizer_class") == "LlamaTokenizer"
    if start is not None and config.get("add_bos_token", is_llama):
        tokenizer.prefix_ids = (start,)
    if start is None:
        start = next(iter(tokenizer.prefix_ids or sorted(tokenizer.eos_ids) or tokenizer.encode_inside("\n") or [0]))
    tokenizer.start_id = start
