"""Training hyperparameters and the time or step budget. A resumed run may change only the budget."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.tokenizer.base import ByteTokenizer, Tokenizer

OUR_FORMAT = "lm_playground_format"  # the key that marks the config of a model that was trained here
FREEZABLE = ("embedding", "positions", "head", "queries", "keys", "values", "attention", "mlp", "norms")


@dataclass(frozen=True)
class Recipe:
    width: int = field(default=256, metadata={"help": "the size of a token's vector"})
    layers: int = field(default=4, metadata={"help": "the number of blocks"})
    heads: int = field(default=4, metadata={"help": "attention heads per block"})
    context: int = field(default=512, metadata={"help": "how many tokens the model sees"})
    batch: int = field(default=8, metadata={"help": "sequences per step"})
    learning_rate: float = field(default=0.01, metadata={"help": "the peak rate"})
    seed: int = field(default=1, metadata={"help": "for the first weights and the order of the text"})

    def __post_init__(self) -> None:
        _check_positive(self)
        if self.width % (4 * self.heads):
            raise PlaygroundError(f"--width ({self.width}) must be a multiple of four times --heads ({self.heads}).")

    def hugging_face_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        return {
            "model_type": "gptj",
            "architectures": ["GPTJForCausalLM"],
            "vocab_size": len(tokenizer),
            "n_positions": self.context,
            "n_embd": self.width,
            "n_layer": self.layers,
            "n_head": self.heads,
            "rotary_dim": self.width // self.heads // 2,
            "activation_function": "gelu",
            "layer_norm_epsilon": 1e-5,
            "tie_word_embeddings": False,
            "bos_token_id": tokenizer.start_id,
            "eos_token_id": tokenizer.start_id,
            "byte_level": isinstance(tokenizer, ByteTokenizer),
            OUR_FORMAT: 1,
        }


@dataclass(frozen=True)
class Tuning:
    """The hyperparameters of fine-tuning. The model's sizes are those of the base model."""

    context: int = 256
    batch: int = 2
    learning_rate: float = 2e-5
    seed: int = 1

    def __post_init__(self) -> None:
        _check_positive(self)

    @classmethod
    def for_model(cls, config: ModelConfig, given: dict[str, Any], is_ours: bool) -> Self:
        # A model of ours is small, and Muon has left it with large weights.
        usual: dict[str, Any] = {"context": 512, "batch": 8, "learning_rate": 5e-4} if is_ours else {}
        tuning = cls(**usual | {"context": min(usual.get("context", cls.context), config.context)} | given)
        if tuning.context > config.context:
            raise PlaygroundError(f"The model sees at most {config.context} tokens; lower --context.")
        return tuning


@dataclass(frozen=True)
class Budget:
    """A limit on training, in minutes or steps, whichever ends first. The learning rate reaches zero at the limit."""

    minutes: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        for name, value in (("minutes", self.minutes), ("steps", self.steps)):
            if value is not None and not 0 < value < 1e12:
                raise PlaygroundError(f"--{name} must be a positive number, not {value}.")

    def spent(self, steps: int, seconds: float) -> float:
        return min(1, max(steps / self.steps if self.steps else 0, seconds / 60 / self.minutes if self.minutes else 0))


def _check_positive(recipe: Recipe | Tuning) -> None:
    for option in fields(recipe):
        value = getattr(recipe, option.name)
        if not (0 < value < 2**31 or (option.name, value) == ("seed", 0)):
            raise PlaygroundError(f"--{option.name.replace('_', '-')} must be a positive number, not {value}.")
