"""PEFT's LoRA adapters, merged into a checkpoint's tensors as each is read."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from playground.checkpoints.checkpoint import Checkpoint, StoredTensor, Tensors
from playground.checkpoints.families import ConfigFile
from playground.checkpoints.readers.tensor_files import read_file, weights_in
from playground.errors import PlaygroundError, brief
from playground.files import read_json_object

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# Either used below, or of no effect on the merged weights. Any other option that is set is refused.
_KNOWN_OPTIONS = {
    *("peft_type", "r", "lora_alpha", "use_rslora", "use_dora", "fan_in_fan_out", "rank_pattern", "alpha_pattern"),
    *("base_model_name_or_path", "revision", "init_lora_weights", "bias", "lora_bias", "modules_to_save"),
    *("task_type", "inference_mode", "auto_mapping", "peft_version", "lora_dropout", "megatron_core", "eva_config"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "qalora_group_size"),
    *("runtime_config", "ensure_weight_tying", "merge_weights", "trainable_token_indices"),
}
_LORA_PART = re.compile(
    r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.default)?(?:\.weight)?(\.bias)?"
)
_TRAINED_ROWS = re.compile(r"(.+)\.trainable_tokens_delta(?:\.default)?")
_FROZEN = re.compile(r"\.(base_layer|original_module)\.")
_NOT_PART_OF_A_NAME = re.compile(
    r"^base_model\.model\.|(?<=\.)(base_layer|original_module|token_adapter|modules_to_save(\.default)?)\."
)


def holds_adapter(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (ADAPTER_CONFIG, *ADAPTER_WEIGHTS))


class Adapter:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        weights = next((folder / file for file in ADAPTER_WEIGHTS if (folder / file).is_file()), None)
        if weights is None or not (folder / ADAPTER_CONFIG).is_file():
            lacking = ADAPTER_CONFIG if weights else ADAPTER_WEIGHTS[0]
            raise PlaygroundError(f"{folder} is no whole PEFT adapter, as it has no {lacking}; put that there.")
        self._config = config = ConfigFile(read_json_object(folder / ADAPTER_CONFIG), folder / ADAPTER_CONFIG)
        config.one_of("peft_type", "LORA")
        config.one_of("task_type", "CAUSAL_LM")
        # The other methods, such as PiSSA, change the base weights before training.
        config.one_of("init_lora_weights", True, False, "gaussian", "eva", "orthogonal")
        if unknown := [key for key, value in config.values.items() if value and key not in _KNOWN_OPTIONS]:
            raise PlaygroundError(
                f"{config.origin} sets {', '.join(unknown)}, which is not supported; merge the adapter with peft."
            )
        self._tensors = weights_in(read_file(weights), weights)

    @property
    def base(self) -> tuple[str, str | None]:
        """The name and revision of the base model that the adapter was trained on."""
        name, revision = self._config.get("base_model_name_or_path"), self._config.get("revision")
        if not isinstance(name, str) or not name:
            raise PlaygroundError(f"{self._config.origin} names no base model; load that, with --adapter for this.")
        return name, revision if isinstance(revision, str) else None

    def merged_into(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.own_tokenizer or checkpoint.quantisation:
            raise PlaygroundError(f"The adapter {self.name} cannot be merged into a GGUF; use its base in safetensors.")
        tensors, names = dict(checkpoint.tensors), _Names(checkpoint, self.name)
        modules: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
        frozen, whole, new_rows = {}, {}, {}
        for key, tensor in self._tensors.items():
            name = _NOT_PART_OF_A_NAME.sub("", key)
            if part := _LORA_PART.fullmatch(name):
                modules[part[1]][part[2] + (part[3] or "")] = tensor
            elif part := _TRAINED_ROWS.fullmatch(name):
                new_rows[part[1]] = tensor
            elif _FROZEN.search(key):  # saved with a table that has grown, or with a trained bias
                frozen[names.stored(name)] = tensor
            else:
                whole[names.stored(name)] = tensor  # a bias or a whole module that was trained too
        changed = {*frozen, *whole, *(names.stored(f"{module}.weight") for module in (*modules, *new_rows))}
        tables = (names.embedding, names.head)
        if names.is_tied and changed.intersection(tables):
            # While it runs, peft changes only the one that it was asked to. It saves both if it keeps them tied.
            shared = frozen.get(names.embedding) or frozen.get(names.head) or tensors[names.embedding]
            tensors |= dict.fromkeys(tables, shared)
            if self._config.flag("ensure_weight_tying", False) and not changed.issuperset(tables):
                raise PlaygroundError(
                    f"{self._config.origin} sets ensure_weight_tying, and the adapter has only one of the two "
                    "tied matrices; merge it with peft."
                )
        tensors |= frozen | whole
        for module, rows in new_rows.items():
            name = names.stored(f"{module}.weight")
            if name == names.head and names.is_tied:
                continue  # it shares the embedding's rows
            for table in tables if name == names.embedding and names.is_tied else (name,):
                tensors[table] = self._with_rows(module, tensors[table], rows)
        for module, parts in modules.items():
            name, scale = names.stored(f"{module}.weight"), self._scale(module)
            is_table = "embedding_A" in parts
            flipped = is_table or names.is_flipped(name, self._config.flag("fan_in_fan_out", False))
            tensors[name] = self._merged(module, tensors[name], parts, scale, flipped)
            if extra := parts.get("B.bias"):
                bias = names.stored(f"{module}.bias")
                tensors[bias] = StoredTensor(extra.shape, torch.float32, partial(_sum, tensors[bias], extra, scale))
        config, family = checkpoint.config, checkpoint.family
        if names.embedding in tensors and names.head in tensors:
            config = replace(config, vocab_size=tensors[names.embedding].shape[0], tied_head=False)
            if foreign := family.transformers_config:
                foreign.tie_word_embeddings, foreign.get_text_config().vocab_size = False, config.vocab_size
        return replace(checkpoint, tensors=tensors, config=config, adapters=(*checkpoint.adapters, self.name))

    def _with_rows(self, module: str, table: StoredTensor, rows: StoredTensor) -> StoredTensor:
        """An embedding table with the rows at peft's `trainable_token_indices` replaced by the adapter's."""
        ids = self._config.get("trainable_token_indices")
        if isinstance(ids, dict):
            ids = next((ids[name] for name in ids if module.endswith(name)), None)
        if not (
            isinstance(ids, list)
            and all(type(token) is int and 0 <= token < table.shape[0] for token in ids)
            and rows.shape == (len(ids), *table.shape[1:])
        ):
            raise PlaygroundError(
                f"The trainable_token_indices of the adapter {self.name} do not fit this model at {module}; use its "
                "own base model, or save it with save_embedding_layers=True."
            )
        places = torch.tensor(ids, dtype=torch.int64)
        return StoredTensor(
            table.shape, torch.float32, lambda: table.read().float().index_copy(0, places, rows.read().float())
        )

    def _scale(self, module: str) -> float:
        def setting(key: str, patterns: str) -> float:
            table = self._config.section(patterns)
            try:
                own = next((pattern for pattern in table.values if re.fullmatch(rf"(.*\.)?({pattern})", module)), None)
            except re.error as error:
                raise PlaygroundError(f"{table.origin} has a bad pattern in {patterns} ({error}); repair it.") from None
            return self._config.number(key, 8) if own is None else table.number(own)

        rank = setting("r", "rank_pattern")
        return setting("lora_alpha", "alpha_pattern") / float(
            rank**0.5 if self._config.flag("use_rslora", False) else rank
        )

    def _merged(self, module: str, base: StoredTensor, parts: Tensors, scale: float, flipped: bool) -> StoredTensor:
        down, up = (parts.get(letter) or parts.get(f"embedding_{letter}") for letter in "AB")
        lengths, shape = parts.get("magnitude_vector"), base.shape[:: -1 if flipped else 1]
        if not (
            down and up and len(down.shape) == 2 and (*up.shape, down.shape[1]) == (shape[0], down.shape[0], *shape[1:])
        ):
            raise PlaygroundError(
                f"The adapter {self.name} does not fit this model at {module}; use its own base model."
            )
        if self._config.flag("use_dora", False) != (lengths is not None and lengths.shape == shape[:1]):
            raise PlaygroundError(
                f"The tensors of the adapter {self.name} do not agree with its use_dora; fetch it again."
            )

        def read() -> Tensor:
            weight = base.read().float()
            weight = torch.addmm(weight.T if flipped else weight, up.read().float(), down.read().float(), alpha=scale)
            if lengths:
                weight *= (lengths.read().float() / weight.norm(dim=1))[:, None]
            return weight.T if flipped else weight

        return StoredTensor(base.shape, torch.float32, read)


def _sum(base: StoredTensor, extra: StoredTensor, scale: float) -> Tensor:
    return base.read().float() + scale * extra.read().float()


class _Names:
    """Maps a transformers module name to the checkpoint's tensor name, which may lack the model prefix."""

    def __init__(self, checkpoint: Checkpoint, adapter: str) -> None:
        self._checkpoint, self._family, self._adapter = checkpoint, checkpoint.family, adapter
        self._stored = {self._family.plain_name(name): name for name in checkpoint.tensors}
        usual = (
            [self._family.stored_names(f"{part}.weight")[0] for part in ("embedding", "head")]
            if self._family.parts
            else []
        )
        embedding = next(
            (name for name in self._stored if re.search(r"(embed_tokens|word_embeddings|wte)\.weight$", name)), ""
        )
        embedding, head = usual or (embedding, "lm_head.weight")
        self.embedding = self._stored.get(embedding, "")
        self.is_tied = bool(self.embedding) and head not in self._stored
        self.head = self._stored.setdefault(head, head) if self.embedding else ""

    def stored(self, name: str) -> str:
        plain = self._family.plain_name(name)
        if found := self._stored.get(plain) or self._stored.get(plain.partition(".")[2]):
            return found
        raise PlaygroundError(
            f"The adapter {self._adapter} changes {brief(name, 120)}, which {self._checkpoint.path} does not have; "
            "use its own base model, in the Hugging Face format."
        )

    def is_flipped(self, stored: str, declared: bool) -> bool:
        """Whether the matrix is stored transposed, as [inputs, outputs] like GPT-2's Conv1D."""
        return stored != self.head and (self._family.transposed if self._family.parts else declared)
