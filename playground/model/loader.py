"""From a name to a network and its tokenizer, refusing as early as possible."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import torch
from tqdm import tqdm

from playground.errors import PlaygroundError
from playground.model.attention import TokenPool
from playground.model.checkpoint import Checkpoint
from playground.model.config import ModelConfig
from playground.model.families import recognise
from playground.model.hub import HubModel
from playground.model.machine import choose_device, free_memory
from playground.model.names import Repository, locate, offered_name
from playground.model.precision import cache_slots, check_precision, choose_precision, compute_dtype, weight_bytes
from playground.model.readers import read_checkpoint
from playground.model.readers.hugging_face import read_config_file
from playground.model.setup import build_network
from playground.model.transformer import Transformer
from playground.tokenizer import TOKENIZER_FILES, ByteTokenizer, Tokenizer, read_tokenizer

_BYTE_VOCABULARY = 256


@dataclass(frozen=True)
class ModelSpec:
    name: str
    precision: str = "auto"
    tokenizer: str | Path | None = None
    revision: str | None = None
    device: str | None = None


@dataclass(frozen=True)
class Loaded:
    name: str
    family: str
    network: Transformer
    tokenizer: Tokenizer
    precision: str
    cache_slots: int
    weight_bytes: int


class Host:
    """Whoever wants the model: told about downloads, and asked for memory. This one is a terminal."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None

    def downloading(self, name: str, done: int, total: int) -> None:
        if self._bar is None:
            self._bar = tqdm(desc=f"Downloading {name}", total=total, unit="B", unit_scale=True)
        self._bar.update(done - self._bar.n)
        if done >= total:
            self._bar.close()

    def available(self, device: torch.device) -> int:
        """The bytes that the model may take."""
        return free_memory(device)

    def room_for(self, needed: int, device: torch.device) -> AbstractContextManager[None]:
        """Entered while the weights are read."""
        return nullcontext()


def load_model(spec: ModelSpec, host: Host) -> Loaded:
    check_precision(spec.precision)
    device = choose_device(spec.device)
    checkpoint, tokenizer = open_model(spec, host, device)
    name = offered_name(spec.name) + (f"@{spec.revision}" if spec.revision and "@" not in spec.name else "")
    config, stored = checkpoint.config, checkpoint.dtype
    precision = choose_precision(name, spec.precision, config, stored, device, host.available(device))
    weights = weight_bytes(config, precision, stored)
    slots = cache_slots(config, precision, host.available(device) - weights)
    with host.room_for(weights + slots * TokenPool.slot_bytes(config, compute_dtype(precision)), device):
        network = build_network(checkpoint, precision, device)
    return Loaded(name, checkpoint.family.title, network, tokenizer, precision, slots, weights)


def open_model(spec: ModelSpec, host: Host, device: torch.device) -> tuple[Checkpoint, Tokenizer]:
    """Fetch and recognise a model without reading its weights."""
    place = locate(spec.name, spec.revision)
    if isinstance(place, Path):
        checkpoint = read_checkpoint(place)
        return checkpoint, _tokenizer(spec, checkpoint.config, place if place.is_dir() else place.parent)

    source = HubModel(place)
    folder = source.config_folder()
    config_file = read_config_file(folder)
    config_file.origin = f"The config of {place}"
    _, config = recognise(config_file)
    if missing := source.missing_weights():
        stored = torch.float32 if sum(missing.values()) > 3 * config.parameters else torch.float16
        choose_precision(spec.name, spec.precision, config, stored, device, host.available(device))
    # A byte-level model may have no tokenizer file, so once it is here the Hub is not asked for one.
    tokenizer = _tokenizer(spec, config, folder if config.vocab_size == _BYTE_VOCABULARY and not missing else place)
    source.fetch(missing, lambda done, total: host.downloading(spec.name, done, total))
    return read_checkpoint(folder), tokenizer


def _tokenizer(spec: ModelSpec, config: ModelConfig, home: Repository | Path) -> Tokenizer:
    if spec.tokenizer == "bytes":
        place = None
    elif spec.tokenizer is not None:
        place = _tokenizer_path(locate(spec.tokenizer, what="tokenizer"))
        if place is None:
            raise PlaygroundError(f"{spec.tokenizer} has no {' or '.join(TOKENIZER_FILES)}; name another tokenizer.")
    else:
        place = _tokenizer_path(home)
        if place is None and config.vocab_size != _BYTE_VOCABULARY:
            raise PlaygroundError(
                f"{spec.name} comes without a tokenizer; name one with --tokenizer (tokenizer= in Python)."
            )
    tokenizer = read_tokenizer(place, config.bos_id, config.eos_ids) if place else ByteTokenizer()
    if len(tokenizer) > config.vocab_size:
        raise PlaygroundError(
            f"The tokenizer {place or 'bytes'} has {len(tokenizer)} entries, but {spec.name} has only "
            f"{config.vocab_size}; name the tokenizer that it was trained with."
        )
    return tokenizer


def _tokenizer_path(place: Repository | Path) -> Path | None:
    if isinstance(place, Repository):
        return HubModel(place).tokenizer_file()
    if place.is_file():
        return place
    return next((place / name for name in TOKENIZER_FILES if (place / name).is_file()), None)
