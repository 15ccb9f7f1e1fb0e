"""Open the pretrained model that fine-tuning starts from, and check that training it fits in memory."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from playground.checkpoints.aliases import Repository, locate, offered_name
from playground.checkpoints.checkpoint import Checkpoint
from playground.checkpoints.families import ConfigFile, recognise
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
from playground.train.recipe import Tuning

_MODEL_TYPES = ("gpt_neox", "gpt2", "gptj")


@dataclass(frozen=True)
class BaseModel:
    name: str
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    hugging_face_config: dict[str, Any]

    def read_network(self) -> Transformer:
        weights = _TrainableWeights(self.checkpoint, Backend("exact"), lambda layer: layer)
        network = Transformer(Operations(self.checkpoint.config), weights)
        weights.check_all_used()
        assert isinstance(network.head, nn.Linear)
        assert isinstance(network.embedding, nn.Parameter)
        if network.config.tied_head and network.head.weight.equal(network.embedding):
            network.head.weight = network.embedding
        if not network.config.byte_level:
            _freeze_sensitive_weights(network)
        return network


def _freeze_sensitive_weights(network: Transformer) -> None:
    """Freeze the embedding, the head, queries and keys. In Pythia, training the last three raises the loss.

    The embedding would learn little from one book, and costs much memory.
    """
    network.embedding.requires_grad_(False)
    network.head.requires_grad_(False)
    rows = torch.arange((network.config.heads + network.config.kv_heads) * network.config.head_size)
    for name, parameter in network.named_parameters():
        if ".qkv." in name:
            parameter.register_hook(lambda gradient: gradient.index_fill(0, rows.to(gradient.device), 0))


def open_base(name: str, given: dict[str, Any], device: torch.device) -> tuple[BaseModel, Tuning]:
    """The base model and the hyperparameters, with the `given` flags. A refusal comes before the download."""

    def checked(file: ConfigFile) -> Tuning:
        tuning = Tuning.for_model(config := _trainable_config(name, file), given)
        check_fits(name, config, tuning, device)
        return tuning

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
    return BaseModel(offered_name(name), checkpoint, tokenizer, dict(file.values)), checked(file)


def _trainable_config(name: str, file: ConfigFile) -> ModelConfig:
    if file.get("model_type") not in _MODEL_TYPES or file.get("quantization_config"):
        raise _unsuitable(name)
    family, config = recognise(file)
    if family.transformers_config:
        raise _unsuitable(name)
    return config


def _unsuitable(name: str) -> PlaygroundError:
    return PlaygroundError(
        f"{name} cannot be fine-tuned: --from takes an unquantised GPT-NeoX, GPT-2 or GPT-J in Hugging Face's format; "
        "try tales-byte, pythia-70m or gpt2."
    )


class _TrainableWeights(CheckpointWeights):
    """A weight source that makes trainable float32 copies, as the stored tensors may be mapped from their file."""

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


def check_fits(name: str, config: ModelConfig, tuning: Tuning, device: torch.device) -> None:
    # What the backward pass keeps of a token: each layer's states and attention weights, and the logits.
    per_layer = 12 * config.width + 2 * config.mlp_width + config.heads * tuning.context
    activations = 4 * tuning.batch * tuning.context * (config.layers * per_layer + 4 * config.vocab_size)
    trained = config.parameters if config.byte_level else config.matrix_parameters - config.vocab_size * config.width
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
