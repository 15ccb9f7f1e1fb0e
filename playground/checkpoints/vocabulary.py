"""Find the tokenizer that goes with a model."""

from collections.abc import Mapping
from pathlib import Path

from playground.checkpoints.aliases import Repository, locate
from playground.checkpoints.hub import HubModel
from playground.checkpoints.readers.safe_pickle import load_pickle
from playground.checkpoints.readers.tensor_files import first_bytes
from playground.errors import PlaygroundError
from playground.files import ASSETS, read_text
from playground.model.config import ModelConfig
from playground.tokenizer import TOKENIZER_FILES, ByteTokenizer, CharacterTokenizer, Tokenizer, read_tokenizer
from playground.tokenizer.files import template_in
from playground.tokenizer.templates import ChatTemplate

BYTE_VOCABULARY = 256
_PICKLE_MARK = b"\x80"


def find_tokenizer(
    model: str,
    config: ModelConfig,
    asked: str | Path | None,
    home: Repository | Path | None,
    usual: str | Path | None = None,
    may_be_bytes: bool = True,
) -> Tokenizer:
    """A model's tokenizer: the one `asked` for, else the one beside the model, else its format's `usual` one."""
    if asked == "bytes" or (asked is None and config.byte_level):
        file = None
    elif asked is not None:
        file = _file_in(locate(asked, what="tokenizer"))
        if file is None:
            raise PlaygroundError(f"{asked} has none of {', '.join(TOKENIZER_FILES)}; name another tokenizer.")
    else:
        file = (_file_in(home) if home else None) or (_file_in(locate(usual)) if usual else None)
        if file is None and not (may_be_bytes and config.vocab_size == BYTE_VOCABULARY):
            raise PlaygroundError(
                f"{model} comes without a tokenizer; name one with --tokenizer (tokenizer= in Python): "
                "a Hub id, a folder, or a file such as tokenizer.model or meta.pkl."
            )
    return _read(file, config) if file else ByteTokenizer()


def find_template(name: str | Path) -> ChatTemplate:
    """The chat template that a name means: a bundled one, a Jinja file, or another model's."""
    if name in (bundled := {file.stem: file for file in (ASSETS / "templates").iterdir()}):
        return ChatTemplate(read_text(bundled[str(name)]))
    origin = locate(name, what="chat template")
    if isinstance(origin, Path) and origin.is_file() and origin.suffix != ".json":
        return ChatTemplate(read_text(origin))
    file = _file_in(origin)
    if template := template_in(file.parent) if file else template_in(origin) if isinstance(origin, Path) else None:
        return template
    raise PlaygroundError(
        f"{name} has no chat template; name a Jinja file, an instruct model, or {' or '.join(sorted(bundled))}."
    )


def has_tokenizer(folder: Path) -> bool:
    return _file_in(folder) is not None


def fitted(tokenizer: Tokenizer, config: ModelConfig, model: str) -> Tokenizer:
    """The tokenizer, trimmed to the model's vocabulary size and given the model's further end-of-text tokens."""
    if not tokenizer.fit(config.vocab_size):
        raise PlaygroundError(
            f"The tokenizer {tokenizer.file or 'bytes'} has {len(tokenizer)} entries, but {model} has only "
            f"{config.vocab_size}; name the tokenizer that it was trained with."
        )
    tokenizer.eos_ids |= set(filter(tokenizer.is_token, config.stop_ids))
    return tokenizer


def _file_in(origin: Repository | Path) -> Path | None:
    if isinstance(origin, Repository):
        return HubModel(origin).tokenizer_file()
    if origin.is_file():
        return origin
    return next((origin / name for name in (*TOKENIZER_FILES, "meta.pkl") if (origin / name).is_file()), None)


def _read(file: Path, config: ModelConfig) -> Tokenizer:
    if first_bytes(file, 1) != _PICKLE_MARK:
        return read_tokenizer(file, config.bos_id, config.eos_ids)
    meta = load_pickle(lambda: file.open("rb"), file)  # nanoGPT's
    letters = meta.get("itos") if isinstance(meta, Mapping) else None
    characters = [letters.get(token) for token in range(len(letters))] if isinstance(letters, Mapping) else []
    if not characters or not all(isinstance(character, str) and len(character) == 1 for character in characters):
        raise PlaygroundError(
            f"{file} has no itos table of single characters; name nanoGPT's meta.pkl or another tokenizer."
        )
    return CharacterTokenizer(map(str, characters))
