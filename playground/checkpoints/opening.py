"""Resolve a model name to a checkpoint and its tokenizer, downloading files and applying adapters as needed."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from playground.checkpoints.adapters import Adapter, holds_adapter
from playground.checkpoints.aliases import Repository, locate, offered_name
from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.families import ConfigFile, recognise
from playground.checkpoints.hub import HubModel
from playground.checkpoints.readers import has_weights, read_checkpoint
from playground.checkpoints.readers.hugging_face import quantisation_settings, read_config_file
from playground.checkpoints.readers.safe_pickle import load_pickle
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.errors import PlaygroundError
from playground.files import ASSETS, read_bytes, read_text
from playground.model.config import ModelConfig
from playground.model.machine import gigabytes
from playground.model.parallel.shards import shard_config
from playground.model.precision import QUANTISED_BITS, Stored, choose_precision, choose_transformers_precision
from playground.tokenizer import TOKENIZER_FILES, ByteTokenizer, CharacterTokenizer, Tokenizer, read_tokenizer
from playground.tokenizer.files import template_in
from playground.tokenizer.templates import ChatTemplate

_ATTEMPTS = 3  # to get all files of one commit
BYTE_VOCABULARY = 256
_PICKLE_MARK = b"\x80"


def open_model(spec: ModelSpec, host: LoadHost, device: torch.device) -> tuple[Checkpoint, Tokenizer]:
    """A model's checkpoint and tokenizer, downloaded if need be. The weights are not read yet."""
    template = find_template(spec.chat_template) if spec.chat_template else None
    asked = [_adapter(locate(spec.adapter, what="adapter"), spec.adapter, host)] if spec.adapter else []
    origin = locate(spec.name, spec.revision)
    if _is_bare_adapter(origin):
        named = _adapter(origin, spec.name, host)
        asked = [named, *(adapter for adapter in asked if not adapter.folder.samefile(named.folder))]
        spec, origin = _base_of(named, spec)
    # Fine-tuning may have added tokens or a chat template.
    own = next((adapter.folder for adapter in reversed(asked) if _file_in(adapter.folder)), None)
    checkpoint, tokenizer = _open_base(replace(spec, tokenizer=spec.tokenizer or own), origin, host, device)
    folder = checkpoint.path.parent
    if (
        isinstance(origin, Path)
        and holds_adapter(folder)
        and not any(folder.samefile(adapter.folder) for adapter in asked)
    ):
        asked.insert(0, Adapter(folder, "beside it"))
    for adapter in asked:
        checkpoint = adapter.merged_into(checkpoint)
    tokenizer.chat_template = template or tokenizer.chat_template
    return checkpoint, fitted(tokenizer, checkpoint.config, spec.name)


def _is_bare_adapter(origin: Repository | Path) -> bool:
    if isinstance(origin, Repository):
        return not origin.file and HubModel(origin).is_bare_adapter()
    return holds_adapter(origin) and not has_weights(origin) if origin.is_dir() else origin.name.startswith("adapter_")


def _adapter(origin: Repository | Path, name: str | Path, host: LoadHost) -> Adapter:
    if str(name).endswith(".gguf"):
        raise PlaygroundError(f"{name} is a GGUF, and adapters in that form are not supported; use its PEFT folder.")
    if isinstance(origin, Repository):
        return Adapter(HubModel(origin).adapter_folder(partial(host.downloading, str(name))), str(name))
    folder = origin if origin.is_dir() else origin.parent
    return Adapter(folder, offered_name(str(folder.absolute())))


def _base_of(adapter: Adapter, spec: ModelSpec) -> tuple[ModelSpec, Repository | Path]:
    name, revision = adapter.base
    # A path is that of the machine on which it was trained, so the base is looked for beside the adapter too.
    beside = adapter.folder.absolute().parent / Path(name).name
    for candidate in (name, *([str(beside)] if beside.is_dir() else [])):
        try:
            origin = locate(candidate, revision)
        except PlaygroundError:
            continue
        return replace(spec, name=candidate, revision=revision), origin
    raise PlaygroundError(
        f"The adapter {adapter.name} was trained on {name}, which is not here; load that model, "
        "with --adapter for this."
    )


def _open_base(
    spec: ModelSpec, origin: Repository | Path, host: LoadHost, device: torch.device
) -> tuple[Checkpoint, Tokenizer]:
    if isinstance(origin, Repository) and origin.file:
        origin = HubModel(origin).gguf_file(
            partial(host.downloading, spec.name), partial(_check_fits, spec, host, device)
        )
    if isinstance(origin, Path):
        found = read_checkpoint(origin, spec.heads)
        if found.own_tokenizer and spec.tokenizer is None:
            return found, found.own_tokenizer()
        home = origin if origin.is_dir() else origin.parent
        return found, find_tokenizer(spec.name, found.config, spec.tokenizer, home, found.tokenizer, found.may_be_bytes)

    for _ in range(_ATTEMPTS):
        source = HubModel(origin)
        try:
            opened = _open_from_hub(spec, origin, source, host, device)
            if not source.has_moved:
                return opened
        except PlaygroundError:
            if not source.has_moved:  # else files of two commits may be at fault
                raise
    raise PlaygroundError(f"{origin} kept changing while it was downloaded; try again, or name a commit as NAME@HASH.")


def _check_fits(spec: ModelSpec, host: LoadHost, device: torch.device, size: int) -> None:
    least = size // 4 if spec.precision in QUANTISED_BITS and "f16" in spec.name.lower() else size
    if least > (free := spec.devices * host.available_each(device, spec.devices)):
        raise PlaygroundError(
            f"{spec.name} needs {gigabytes(least)} of memory, and {gigabytes(free)} is free; "
            "choose a file that is smaller than that."
        )


def _open_from_hub(
    spec: ModelSpec, origin: Repository, source: HubModel, host: LoadHost, device: torch.device
) -> tuple[Checkpoint, Tokenizer]:
    folder, progress = source.config_folder(), partial(host.downloading, spec.name)
    config_file = ConfigFile(read_config_file(folder).values, f"The config of {origin}")
    family, config = recognise(config_file)
    is_packed = quantisation_settings(config_file, folder).values
    if missing := source.missing_weights():
        size, free = sum(missing.values()), spec.devices * host.available_each(device, spec.devices)
        declared = config_file.get("dtype", config_file.get("torch_dtype"))
        half = torch.bfloat16 if declared == "bfloat16" else torch.float16
        if family.transformers_config:
            stored = half if declared in ("float16", "bfloat16") else torch.float32
            # The config's type may be stale.
            parameters = max(size // 4, min(size // stored.itemsize, config.parameters))
            choose_transformers_precision(spec.name, spec.precision, config, parameters, stored, device, free)
        else:
            shard_config(spec.name, config, spec.devices)  # it may refuse
            stored = torch.float32 if is_packed or size > 3 * config.parameters else half
            choose_precision(spec.name, spec.precision, config, Stored(stored), device, free)
    # A byte-level model may have no tokenizer file, so once it is here the Hub is not asked for one.
    is_settled = config.vocab_size == BYTE_VOCABULARY and not missing
    tokenizer = find_tokenizer(spec.name, config, spec.tokenizer, folder if is_settled else origin)
    source.fetch_companions()
    source.fetch(missing, progress)
    return read_checkpoint(folder, spec.heads), tokenizer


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


def open_tokenizer(name: str) -> Tokenizer:
    """Load a tokenizer by its name or path, or a model's. Weights are downloaded only if no tokenizer file exists."""
    if name == "bytes":
        return ByteTokenizer()
    origin = locate(name)
    file = None if isinstance(origin, Repository) and origin.file else _file_in(origin)
    if file and (file.suffix in (".json", ".model") or file.name in (*TOKENIZER_FILES, "meta.pkl")):
        return _read(file, None)
    return open_model(ModelSpec.of_operator(name), LoadHost(), torch.device("cpu"))[1]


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


def _read(file: Path, config: ModelConfig | None) -> Tokenizer:
    if read_bytes(file, 1) != _PICKLE_MARK:
        return read_tokenizer(file, config.bos_id, config.eos_ids) if config else read_tokenizer(file)
    meta = load_pickle(lambda: file.open("rb"), file)  # nanoGPT's
    letters = meta.get("itos") if isinstance(meta, Mapping) else None
    characters = [letters.get(token) for token in range(len(letters))] if isinstance(letters, Mapping) else []
    if not characters or not all(isinstance(character, str) and len(character) == 1 for character in characters):
        raise PlaygroundError(
            f"{file} has no itos table of single characters; name nanoGPT's meta.pkl or another tokenizer."
        )
    return CharacterTokenizer(map(str, characters))
