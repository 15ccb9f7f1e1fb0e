"""Open the pretrained model that fine-tuning starts from, and check that training it fits in memory."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from playground.checkpoints.aliases import Repository, locate, offered_name
from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.families import FAMILIES, ConfigFile, recognise
from playground.checkpoints.hub import HubModel
from playground.checkpoints.opening import open_model
from playground.checkpoints.readers.hugging_face import CONFIG, read_config_file
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.checkpoints.weights import CheckpointWeights
from playground.errors import PlaygroundError
from playground.model.backend import Backend
from playground.model.config import ModelConfig
from playground.model.machine import free_memory, gigabytes
from playground.model.operations import Operations
from playground.model.transformer import Transformer
from playground.tokenizer import Tokenizer
from playground.train.freezing import Frozen
from playground.train.recipe import OUR_FORMAT, Tuning


@dataclass(frozen=True)
class BaseModel:
    name: str
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    hugging_face_config: dict[str, Any]
    frozen: Frozen
    is_frozen_as_usual: bool

    def read_network(self) -> Transformer:
        weights = _TrainableWeights(self.checkpoint, Backend("exact"), lambda layer: layer)
        network = Transformer(Operations(self.checkpoint.config), weights)
        weights.check_all_used()
        assert isinstance(network.head, nn.Linear)
        assert isinstance(network.embedding, nn.Parameter)
        if network.config.tied_head and network.head.weight.equal(network.embedding):
            network.head.weight = network.embedding
        self.frozen.apply(network)
        return network


def open_base(
    name: str, given: dict[str, Any], device: torch.device, freeze: str | None = None
) -> tuple[BaseModel, Tuning]:
    """Open the pretrained model to fine-tune. Returns the model, and hyperparameters with the `given` flags applied.

    A model that is unsuitable or too large is refused before its weights are downloaded.
    """

    def checked(file: ConfigFile) -> tuple[Tuning, Frozen, Frozen]:
        config = _trainable_config(name, file)
        is_ours = config.byte_level or bool(file.get(OUR_FORMAT))
        tuning, usual = Tuning.for_model(config, given, is_ours), Frozen.usual(is_ours)
        frozen = usual if freeze is None else Frozen.named(freeze, config)
        check_fits(name, config, tuning, frozen, device)
        return tuning, frozen, usual

    origin = locate(name)
    if isinstance(origin, Repository):
        if origin.file:
            raise _unsuitable(name)
        if not (source := HubModel(origin)).is_bare_adapter():
            checked(read_config_file(source.config_folder()))
    checkpoint, tokenizer = open_model(ModelSpec(name), LoadHost(), device)
    if checkpoint.own_tokenizer or not checkpoint.path.with_name(CONFIG).is_file():
        raise _unsuitable(name)
    file = read_config_file(checkpoint.path.parent)
    tuning, frozen, usual = checked(file)
    return BaseModel(offered_name(name), checkpoint, tokenizer, _text_config(file), frozen, frozen == usual), tuning


def _text_config(file: ConfigFile) -> dict[str, Any]:
    """The Hugging Face config of the model to train: for a multimodal Gemma, that of its text model alone."""
    if file.get("model_type") != "gemma3":
        return dict(file.values)
    ids = {key: file.get(key) for key in ("bos_token_id", "eos_token_id") if file.get(key) is not None}
    return {
        **file.section("text_config").values,
        **ids,
        "model_type": "gemma3_text",
        "architectures": ["Gemma3ForCausalLM"],
    }


def _trainable_config(name: str, file: ConfigFile) -> ModelConfig:
    if str(file.get("model_type")) not in FAMILIES or file.get("quantization_config"):
        raise _unsuitable(name)
    family, config = recognise(file)
    if family.transformers_config:
        raise _unsuitable(name)
    return config


def _unsuitable(name: str) -> PlaygroundError:
    return PlaygroundError(
        f"{name} cannot be fine-tuned: --from takes an unquantised model in Hugging Face's format, of a family that "
        f"runs natively ({', '.join(FAMILIES)}); try tales-byte, pythia-70m or gpt2."
    )


class _TrainableWeights(CheckpointWeights):
    """A weight loader that makes trainable float32 copies, as the stored tensors may be mapped from their file."""

    def vector(self, name: str, size: int) -> nn.Parameter:
        return self._parameter(name, size)

    def table(self, name: str, rows: int, width: int) -> nn.Parameter:
        return self._parameter(name, rows, width)

    def linear(self, name: str, inputs: int, outputs: int, bias: bool) -> nn.Module:
        layer = nn.Linear(inputs, outputs, bias=bias, device="meta")
        layer.weight = self._parameter(f"{name}.weight", outputs, inputs)
        if bias:
            layer.bias = self._parameter(f"{name}.bias", outputs)
        return layer

    def _parameter(self, name: str, *shape: int) -> nn.Parameter:
        return nn.Parameter(self.tensor(name, *shape).to(torch.float32, copy=True))


def check_fits(name: str, config: ModelConfig, tuning: Tuning, frozen: Frozen, device: torch.device) -> None:
    # What the backward pass keeps of a token: each layer's states and attention weights, and the logits.
    per_layer = 12 * config.width + 2 * (1 + config.gated_mlp) * config.mlp_width + config.heads * tuning.context
    activations = 4 * tuning.batch * tuning.context * (config.layers * per_layer + 4 * config.vocab_size)
    trained = frozen.trained_parameters(config)
    state = 4 * config.parameters + 8 * trained  # float32 weights, and Adam's two moments
    # A check serialises the state, which takes two more copies, and loads the model for a sample.
    checking, stepping = 3 * state + 4 * config.parameters, state + 4 * trained
    for origin, least, more in ((torch.device("cpu"), checking, 0), (device, stepping, activations)):
        free = free_memory(origin)
        if least + more > free:
            remedy = "choose a smaller model" if least > free else "lower --batch or --context"
            raise PlaygroundError(
                f"Fine-tuning {name} needs about {gigabytes(least + more)} of memory, "
                f"and {gigabytes(free)} is free; {remedy}."
            )
