"""Find a tokenizer in a file or folder, and settle its start and end tokens."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError
from playground.files import read_json_object
from playground.tokenizer.base import Tokenizer
from playground.tokenizer.subword import JsonTokenizer, SentencePieceTokenizer

# By preference; a folder needs one of them.
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json")
_USUAL_END_TOKENS = ("<|endoftext|>", "</s>")


def read_tokenizer(path: Path, bos_id: int | None = None, eos_ids: Sequence[int] = ()) -> Tokenizer:
    """`bos_id` and `eos_ids` come from the model's config, and count only if they are special tokens."""
    try:
        tokenizer = _reader(path)(path)
    except PlaygroundError:
        raise
    except Exception as error:  # the tokenizers library raises plain Exception
        raise PlaygroundError(f"{path} is not a readable tokenizer ({error}); fetch it again.") from None
    config_path = path.with_name("tokenizer_config.json")
    _settle_special_tokens(tokenizer, read_json_object(config_path) if config_path.is_file() else {}, bos_id, eos_ids)
    return tokenizer


def _reader(path: Path) -> Callable[[Path], Tokenizer]:
    with path.open("rb") as file:
        head = file.read(64)
    if path.name == "vocab.json":
        return JsonTokenizer.from_vocabulary_and_merges
    return JsonTokenizer.from_file if head.lstrip().startswith(b"{") else SentencePieceTokenizer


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
