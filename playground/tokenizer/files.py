"""Load a tokenizer from a file of any supported format, and determine its start and end tokens."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from playground.errors import refusing
from playground.files import read_bytes, read_json_object, read_text
from playground.tokenizer.base import CharacterTokenizer, Tokenizer
from playground.tokenizer.subword import (
    JsonTokenizer,
    SentencePieceTokenizer,
    Spacing,
    WordPieceTokenizer,
    from_vocabulary_and_merges,
)
from playground.tokenizer.templates import ChatTemplate

# By preference; a folder needs one of them.
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "characters.json")
TEMPLATE_FILE = "chat_template.jinja"
_CONFIGS = ("special_tokens_map.json", "tokenizer_config.json")  # the later wins
TOKENIZER_COMPANIONS = (*_CONFIGS, "added_tokens.json", TEMPLATE_FILE, "chat_template.json", "merges.txt")
_MOST_ADDED_ID = 2**22
_USUAL_END_TOKENS = ("<|endoftext|>", "</s>")


def read_tokenizer(path: Path, bos_id: int | None = None, eos_ids: Sequence[int] = ()) -> Tokenizer:
    """Load a tokenizer file. `bos_id` and `eos_ids`, from the model's config, count only if they are special tokens."""
    config = {key: value for name in _CONFIGS for key, value in _optional(path.with_name(name)).items()}
    with refusing(lambda error: f"{path} is not a readable tokenizer ({error}); fetch it again."):
        tokenizer = _read(path, config)  # the tokenizers library raises plain Exception
    tokenizer.file = path
    if not isinstance(tokenizer, WordPieceTokenizer | CharacterTokenizer):
        settle_special_tokens(tokenizer, config, bos_id, eos_ids)
    tokenizer.chat_template = template_in(path.parent)
    return tokenizer


def template_in(folder: Path) -> ChatTemplate | None:
    if (folder / TEMPLATE_FILE).is_file():
        return ChatTemplate(read_text(folder / TEMPLATE_FILE))
    for name in ("tokenizer_config.json", "chat_template.json"):
        source = _optional(folder / name).get("chat_template")
        if isinstance(source, list):
            named = {str(entry.get("name")): entry.get("template") for entry in source if isinstance(entry, dict)}
            source = named.get("default")
        if isinstance(source, str) and source:
            return ChatTemplate(source)
    return None


def _optional(path: Path) -> dict[str, Any]:
    return read_json_object(path) if path.is_file() else {}


def _content(token: Any) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) and text else None


def _added_tokens(path: Path, config: dict[str, Any]) -> dict[int, tokenizers.AddedToken]:
    """The added tokens by id, from `tokenizer_config.json` or `added_tokens.json`."""
    named = [value for key, value in config.items() if key.endswith("_token")]
    listed = [token for key in ("additional_special_tokens", "extra_special_tokens") for token in config.get(key) or ()]
    special = set(map(_content, [*named, *listed]))
    entries = config.get("added_tokens_decoder") or {
        token: {"content": text} for text, token in _optional(path.with_name("added_tokens.json")).items()
    }
    added = {
        int(token): tokenizers.AddedToken(
            entry["content"],
            special=bool(entry.get("special")) or entry["content"] in special,
            **{option: bool(entry[option]) for option in ("lstrip", "rstrip", "normalized") if option in entry},
        )
        for token, entry in entries.items()
    }
    if not all(0 <= token < _MOST_ADDED_ID and entry.content for token, entry in added.items()):
        raise ValueError("an added token is empty or has an impossible id")
    return added


def _with_added(inner: tokenizers.Tokenizer, path: Path, config: dict[str, Any]) -> JsonTokenizer:
    known = inner.get_added_tokens_decoder()
    for token, entry in sorted(_added_tokens(path, config).items()):
        if token not in known and inner.id_to_token(token) in (None, entry.content):
            inner.add_special_tokens([entry]) if entry.special else inner.add_tokens([entry])
    return JsonTokenizer(inner, path)


def _read(path: Path, config: dict[str, Any]) -> Tokenizer:
    if re.match(rb"(?s)\n.\n", read_bytes(path)) and not path.name.endswith((".json", ".txt")):
        # A protocol buffer that opens with its first piece.
        spacing: Spacing = "unless spaced" if config.get("legacy") else "never"
        return SentencePieceTokenizer(read_bytes(path), _added_tokens(path, config), spacing)
    text = read_text(path)
    lower_case = bool(config.get("do_lower_case"))
    if not text.lstrip().startswith("{"):
        # Not `splitlines`: the usual vocabulary has U+2028 as a word.
        return WordPieceTokenizer(text.removesuffix("\n").split("\n"), lower_case, path)
    description = json.loads(text)
    if isinstance(description.get("characters"), list):
        return CharacterTokenizer(description["characters"])
    if not isinstance(description.get("model"), dict):
        return _with_added(from_vocabulary_and_merges(description, path), path, config)
    if description["model"].get("type") == "WordPiece" or description["model"].get("max_input_chars_per_word"):
        ids = description["model"]["vocab"]
        lower_case = (description.get("normalizer") or {}).get("lowercase", lower_case)
        return WordPieceTokenizer(sorted(ids, key=ids.get), lower_case, path)
    return _with_added(tokenizers.Tokenizer.from_str(text), path, config)


def settle_special_tokens(
    tokenizer: Tokenizer, config: dict[str, Any], bos_id: int | None, eos_ids: Sequence[int]
) -> None:
    def named(token: Any) -> int | None:
        piece = (_content(token) or "").encode(errors="replace")
        return tokenizer.pieces.index(piece) if piece and piece in tokenizer.pieces else None

    ends = {*tokenizer.eos_ids, named(config.get("eos_token")), *tokenizer.special_ids.intersection(eos_ids)} - {None}
    tokenizer.eos_ids = frozenset(token for token in ends or map(named, _USUAL_END_TOKENS) if token is not None)

    starts = [named(config.get("bos_token")), bos_id if bos_id in tokenizer.special_ids else None]
    if isinstance(tokenizer, SentencePieceTokenizer):
        starts.append(tokenizer.bos_id)
    start = next((token for token in starts if token is not None), None)

    names = {key: text for key, value in config.items() if key.endswith("_token") and (text := _content(value))}
    usual = {"bos_token": start, "eos_token": min(tokenizer.eos_ids, default=None)}
    if isinstance(tokenizer, SentencePieceTokenizer):  # transformers has defaults for these
        names = {key: tokenizer.label(token) for key, token in usual.items() if token is not None} | names
    tokenizer.named_tokens = names

    is_llama = isinstance(tokenizer, SentencePieceTokenizer) and config.get("tokenizer_class") == "LlamaTokenizer"
    if start is not None and config.get("add_bos_token", is_llama):
        tokenizer.prefix_ids = (start,)
    if start is None:
        line_break = tokenizer.encode_if_known("\n") and tokenizer.encode_inside("\n")
        start = next(iter(tokenizer.prefix_ids or sorted(tokenizer.eos_ids) or line_break or [0]))
    tokenizer.start_id = start
