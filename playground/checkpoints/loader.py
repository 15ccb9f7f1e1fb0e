"""Load a model by name: choose a precision and a KV cache size that fit in memory, and build its executor."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants

from playground.checkpoints.aliases import locate, offered_name
from playground.checkpoints.build import (
    build_network,
    build_transformers_model,
    is_saveable,
    parameter_count,
    place_module,
    tokenizer_files,
    transformers_executor,
)
from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.families.through_transformers import config_from_transformers
from playground.checkpoints.network_file import run_network_file
from playground.checkpoints.opening import find_template, find_tokenizer, fitted, open_model
from playground.checkpoints.readers.hugging_face import with_generation_config
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.errors import PlaygroundError, TooLargeError, brief
from playground.model.attention import KVCache
from playground.model.backend import choose_backend
from playground.model.backends.gpu import graphs
from playground.model.config import ModelConfig
from playground.model.environment import is_zero_gpu
from playground.model.executor import Executor, NativeExecutor
from playground.model.foreign.executor import ForeignExecutor
from playground.model.foreign.network import ForeignNetwork
from playground.model.foreign.probe import probe
from playground.model.machine import choose_device, free_memory, release_freed_memory
from playground.model.parallel.executor import ShardedExecutor
from playground.model.parallel.ranks import Ranks
from playground.model.parallel.shards import shard_config
from playground.model.precision import (
    Stored,
    cache_slots,
    check_precision,
    choose_precision,
    choose_transformers_precision,
    compute_dtype,
    gpu_pass_bytes,
    suited_device,
    weight_bytes,
)
from playground.tokenizer import Tokenizer
from playground.tokenizer.foreign import adopt_tokenizer

_DRAFT_SLOTS = 4608  # for the few sequences that speculate at once
_LIVE_PRECISIONS = {torch.float32: "exact", torch.bfloat16: "bf16", torch.float16: "fp16"}
NO_DRAFT = "none"  # as a draft's name, it switches all speculation off
_LARGEST_SHARE = 0.25  # of the blocks' weights, for a draft that nobody asked for
_RANK_PROGRAM = "playground.checkpoints.rank"


@dataclass(frozen=True)
class LoadedModel:
    name: str
    family: str
    executor: Executor
    tokenizer: Tokenizer
    precision: str
    note: str  # why it is slower than it could be
    parameters: int
    weight_bytes: int
    speculates: bool = False
    draft: "LoadedModel | None" = None
    is_live: bool = False  # whether it is the caller's own, whose weights, adapters and hooks may change between runs


def load_model(spec: ModelSpec, host: LoadHost) -> LoadedModel:
    check_precision(spec.precision)
    if spec.code:
        return _from_file(spec.code, spec, host)
    if spec.context is not None:
        raise PlaygroundError(f"context is for a network of your own, and {spec.name} states its own; leave it out.")
    device = first_device(spec, choose_device(spec.device))
    checkpoint, tokenizer = open_model(spec, host, device)
    name = offered_name(spec.name) + spec.revision_suffix
    has_draft = spec.draft not in (None, NO_DRAFT)
    if spec.devices > 1:
        check_can_be_cut(name, checkpoint)
    if checkpoint.family.transformers_config:
        if has_draft:
            raise PlaygroundError(f"{name} runs through transformers, where a draft does not work; leave it out.")
        return _through_transformers(name, checkpoint, tokenizer, spec.precision, host, device)
    if spec.device in (None, "auto"):
        device = suited_device(
            device, spec.precision, checkpoint.config, Stored(checkpoint.dtype, checkpoint.quantised_bytes)
        )
    try:
        draft_bytes, build_draft = _plan_draft(spec, name, tokenizer, host, device) if has_draft else (0, lambda: None)
    except TooLargeError as error:  # a draft has no precision to choose
        raise PlaygroundError(f"{str(error).rpartition('; ')[0]}; choose a smaller draft.") from None
    free = host.available_each(device, spec.devices) - draft_bytes
    needed, build = _plan(name, spec, checkpoint, tokenizer, device, free)
    with host.reserving_memory(needed + draft_bytes, device):
        model, draft = build(), build_draft()
    release_freed_memory()
    # In half precision, the rows of a pass change its rounding enough to change a text.
    looks_up = spec.draft is None and compute_dtype(model.precision) == torch.float32
    return replace(model, speculates=has_draft or looks_up, draft=draft)


def load_draft(draft: str, name: str, tokenizer: Tokenizer, host: LoadHost, device: torch.device) -> LoadedModel:
    """Load a draft model for speculative decoding. `name` and `tokenizer` are those of the loaded target model."""
    needed, build = _plan_draft(ModelSpec(name, draft=draft), name, tokenizer, host, device)
    with host.reserving_memory(needed, device):
        loaded = build()
    release_freed_memory()
    return loaded


def _plan_draft(
    spec: ModelSpec, name: str, tokenizer: Tokenizer, host: LoadHost, device: torch.device
) -> tuple[int, Callable[[], LoadedModel]]:
    where = str(spec.draft.absolute() if isinstance(spec.draft, Path) else spec.draft)
    checkpoint, own_tokenizer = open_model(ModelSpec(where), host, device)
    own_name = offered_name(where)
    if checkpoint.family.transformers_config:
        raise PlaygroundError(f"The draft {own_name} would run through transformers, too slowly; choose another.")
    if not have_one_vocabulary(tokenizer, own_tokenizer):
        raise PlaygroundError(
            f"The draft {own_name} has another vocabulary than {name}; choose a smaller model of the same family."
        )
    own = ModelSpec(where, "int8" if device.type == "cpu" and not checkpoint.quantised_bytes else "auto")
    return _plan(own_name, own, checkpoint, own_tokenizer, device, host.available(device), _DRAFT_SLOTS)


def _plan(
    name: str,
    spec: ModelSpec,
    checkpoint: Checkpoint,
    tokenizer: Tokenizer,
    device: torch.device,
    free: int,
    most_slots: int | None = None,
) -> tuple[int, Callable[[], LoadedModel]]:
    """The bytes that a model will take on all its devices, given those `free` on each, and a function to build it."""
    config, count, stored = checkpoint.config, spec.devices, Stored(checkpoint.dtype, checkpoint.quantised_bytes)
    each = f"Each of the {count} shards of {name}" if count > 1 else name
    own = shard_config(name, config, count) if count > 1 else config
    precision = choose_precision(each, spec.precision, own, stored, device, free)
    weights, slot = weight_bytes(own, precision, stored), KVCache.slot_bytes(own, compute_dtype(precision))
    slots = cache_slots(own, slot, free - weights - gpu_pass_bytes(own, device))
    slots = min(slots, most_slots or slots)

    def build() -> LoadedModel:
        executor: Executor
        if count > 1:
            ranks, note = start_ranks(name, spec, checkpoint, precision, device, slots)
            executor = ShardedExecutor(ranks, config, device, slots, count * slot)
            note = " · ".join(filter(None, [f"{count} shards", note]))
        else:
            backend = choose_backend(precision, device)  # this may compile kernels, so a server's page goes up first
            executor, note = NativeExecutor(build_network(checkpoint, backend, device), backend, slots), backend.note
        return LoadedModel(
            name, checkpoint.title, executor, tokenizer, precision, note, config.parameters, count * weights
        )

    return count * (weights + slots * slot), build


def _through_transformers(
    name: str, checkpoint: Checkpoint, tokenizer: Tokenizer, asked: str, host: LoadHost, device: torch.device
) -> LoadedModel:
    config, parameters, free = checkpoint.config, parameter_count(checkpoint), host.available(device)
    precision = choose_transformers_precision(name, asked, config, parameters, checkpoint.dtype, device, free)
    weights = parameters * compute_dtype(precision).itemsize
    slot = KVCache.slot_bytes(config, compute_dtype(precision))  # an estimate, until the model has run
    cache = slot * cache_slots(config, slot, free - weights)
    with host.reserving_memory(weights + cache, device):
        model = build_transformers_model(checkpoint, precision, device)
        executor, note = transformers_executor(model, config, name, 2 * cache)
    return LoadedModel(name, checkpoint.title, executor, tokenizer, precision, note, model.num_parameters(), weights)


def adopt_model(model: Any, tokenizer: Any, spec: ModelSpec) -> LoadedModel:
    """Wrap a module or function that is already in memory, without copying it. `spec` has the options."""
    if not callable(model) or isinstance(model, type):
        raise PlaygroundError(
            f"A model is an alias, a Hub id, a path, or a module or function from ids to logits, not {brief(model)}."
        )
    is_known = hasattr(model, "num_parameters") and hasattr(getattr(model, "config", None), "get_text_config")
    if is_known and spec.context is None and is_saveable(tokenizer):
        _refuse_options(spec, "A live model", "precision", "device")
        with tokenizer_files(tokenizer) as named:
            return _adopt_transformers(model, named, spec.chat_template)
    _refuse_options(spec, "A live model", "precision")
    name = getattr(model, "__name__", type(model).__name__).strip("<>")
    return replace(_foreign(name, model, tokenizer, spec, LoadHost()), is_live=True)


def _refuse_options(spec: ModelSpec, subject: str, *more: str) -> None:
    for option in (*more, "revision", "heads", "adapter", "draft", "devices"):
        if getattr(spec, option) not in (getattr(ModelSpec, option), NO_DRAFT):
            raise PlaygroundError(f"{subject} is used as it is, so {option} cannot be set; leave it out.")


def _from_file(file: Path, spec: ModelSpec, host: LoadHost) -> LoadedModel:
    name, device = offered_name(spec.name), str(choose_device(spec.device))
    _refuse_options(spec, name)
    function, tokenizer, context = run_network_file(file, spec.function)
    is_module = isinstance(function, torch.nn.Module)
    if spec.precision not in (("auto", *_LIVE_PRECISIONS.values()) if is_module else ("auto",)):
        _refuse_options(spec, name, "precision")
    context = context if spec.context is None else spec.context
    spec = replace(spec, context=context, device=device if is_module else spec.device)
    return _foreign(name, function, spec.tokenizer or tokenizer, spec, host)


def _foreign(name: str, function: Any, tokenizer: Any, spec: ModelSpec, host: LoadHost) -> LoadedModel:
    """Wrap a user's module or function from ids to logits as a loaded model.

    Without a device in `spec`, a module stays where it is.
    """
    if tokenizer is None:
        raise PlaygroundError(
            f"{name} comes without a tokenizer; give any object with encode and decode, a name such as gpt2, or bytes."
        )
    is_module = isinstance(function, torch.nn.Module)
    weights = list(function.parameters()) if is_module else []
    places = list(dict.fromkeys(weight.device for weight in weights)) or [torch.device("cpu")]
    moves = spec.device is not None and (is_module or spec.device != "auto")
    device = choose_device(spec.device) if moves else places[0]
    with host.reserving_memory(sum(weight.nbytes for weight in weights), device):
        if is_module and (moves or len(places) == 1):
            place_module(function, device, spec.precision)
        network, note = probe(ForeignNetwork(function, name, device), spec.context)
    executor, weights = ForeignExecutor(network), list(function.parameters()) if is_module else []
    found = fitted(_foreign_tokenizer(name, tokenizer, executor.config), executor.config, name)
    found.chat_template = find_template(spec.chat_template) if spec.chat_template else found.chat_template
    largest = max(weights, key=torch.numel, default=None)
    precision = "own precision" if largest is None else _LIVE_PRECISIONS.get(largest.dtype, str(largest.dtype))
    sizes = sum(map(torch.numel, weights)), sum(weight.nbytes for weight in weights)
    return LoadedModel(name, type(function).__name__, executor, found, precision, note, *sizes)


def _foreign_tokenizer(name: str, tokenizer: Any, config: ModelConfig) -> Tokenizer:
    if isinstance(tokenizer, str | Path):
        return find_tokenizer(name, config, tokenizer, None)
    if is_saveable(tokenizer):
        # Its files tell the most, but our readers lack some kinds, and treat BERT's in a way of their own.
        with suppress(PlaygroundError, NotImplementedError), tokenizer_files(tokenizer) as folder:
            if not (found := find_tokenizer(name, config, folder, None)).separates_lines:
                return found
    return adopt_tokenizer(tokenizer, config.vocab_size)


def _adopt_transformers(model: Any, tokenizer: str | Path | None, chat_template: str | Path | None) -> LoadedModel:
    origin = model.config.name_or_path
    name = offered_name(origin) if origin else type(model).__name__
    config = config_from_transformers(model.config, name)
    if generation := getattr(model, "generation_config", None):
        config = with_generation_config(config, {"eos_token_id": generation.eos_token_id})
    found = find_tokenizer(name, config, tokenizer, locate(origin) if origin and tokenizer is None else None)
    found.chat_template = find_template(chat_template) if chat_template else found.chat_template
    executor, note = transformers_executor(model, config, name, free_memory(model.device))
    precision, size = _LIVE_PRECISIONS.get(model.dtype, str(model.dtype)), model.get_memory_footprint()
    family = model.config.model_type
    facts = (precision, note, model.num_parameters(), size)
    return LoadedModel(name, family, executor, fitted(found, config, name), *facts, is_live=True)


def have_one_vocabulary(first: Tokenizer, second: Tokenizer) -> bool:
    """Whether two tokenizers have the same tokens, apart from padding ids at the end."""
    shorter, longer = sorted((list(first.pieces), list(second.pieces)), key=len)
    return shorter + [None] * (len(longer) - len(shorter)) == longer


def is_small_enough(draft: ModelConfig, model: ModelConfig) -> bool:
    return _block_weights(draft) <= _LARGEST_SHARE * _block_weights(model)


def _block_weights(config: ModelConfig) -> int:
    return config.matrix_parameters - config.vocab_size * config.width


def first_device(spec: ModelSpec, device: torch.device) -> torch.device:
    """The first of `spec.devices` consecutive devices. An impossible request is refused before any download."""
    count = spec.devices
    if type(count) is not int or count < 1:
        raise PlaygroundError(f"devices must be a whole number from 1 up, not {brief(count)}.")
    if count == 1:
        return device
    obstacles = {
        "on Windows": sys.platform == "win32",
        "on ZeroGPU": is_zero_gpu(),
        "with a PyTorch that lacks torch.distributed": not torch.distributed.is_available(),
        "on mps": device.type == "mps" and spec.device not in (None, "auto"),
        f"with {graphs.SWITCH}=on": graphs.are_wanted(),
    }
    if where := next((where for where, holds in obstacles.items() if holds), None):
        raise PlaygroundError(f"A model cannot be spread over several devices {where}; leave devices out.")
    if device.type != "cuda":
        return torch.device("cpu")
    if (first := device.index or 0) + count > (present := torch.cuda.device_count()):
        raise PlaygroundError(
            f"devices={count} needs the GPUs cuda:{first} to cuda:{first + count - 1}, and this computer has "
            f"{present}; ask for fewer, or for the device cpu."
        )
    return device


def check_can_be_cut(name: str, checkpoint: Checkpoint) -> None:
    if checkpoint.family.transformers_config:
        raise PlaygroundError(f"{name} runs through transformers, which takes one device; leave devices out.")
    if checkpoint.quantised_bytes:
        raise PlaygroundError(
            f"{name} is a quantised GGUF, whose blocks cannot be cut for several devices; leave devices out, "
            "or load an F16 file with precision int8 or int4."
        )


def fingerprint(checkpoint: Checkpoint) -> str:
    return repr((checkpoint.path.absolute(), checkpoint.config, checkpoint.adapters))


def start_ranks(
    name: str, spec: ModelSpec, checkpoint: Checkpoint, precision: str, device: torch.device, slots: int
) -> tuple[Ranks, str]:
    """Start the tensor-parallel processes, which each load their slice. Returns them and a note on their backend."""
    settled = replace(spec, precision=precision, device=str(device), chat_template=None, draft=None)
    options = {
        key: str(value.absolute()) if isinstance(value, Path) else value for key, value in asdict(settled).items()
    }
    # All files are here by now, and the ranks must not find newer ones.
    ranks = Ranks(name, _RANK_PROGRAM, spec.devices, {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": constants.HF_HUB_CACHE})
    return ranks, ranks.ask((options, fingerprint(checkpoint), slots), may_take_long=True)[0]
