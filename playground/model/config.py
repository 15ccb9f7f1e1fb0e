"""The config that makes one Transformer into GPT-J, GPT-NeoX, GPT-2, GPT-Neo, Llama, Qwen, Gemma or a causal BERT."""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["gelu", "gelu_tanh", "silu", "relu"]
# sequential: attention, then the MLP. parallel: both read the block's input, each through its own
# norm. shared_norm: the same through one norm. post_norm: BERT's, with each norm after its sum.
# sandwich: sequential, with a norm after the attention and after the MLP too.
BlockStyle = Literal["sequential", "parallel", "shared_norm", "post_norm", "sandwich"]


@dataclass(frozen=True)
class RotaryScaling:
    """RoPE scaling: frequencies are divided by `factor`; with `band` (Llama 3), only the low ones."""

    factor: float = 1.0
    band: tuple[float, float] | None = None  # the wavelengths between which the slowing fades in
    divisors: tuple[float, ...] = ()  # a further factor for each pair of dimensions, as GGUF stores Llama 3's


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A model's sizes and architecture."""

    vocab_size: int
    context: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    block: BlockStyle = "sequential"
    activation: Activation = "gelu"
    gated_mlp: bool = False
    rotary_dims: int = 0  # 0 means learnt positions
    interleaved_rotary: bool = False  # the checkpoint turns neighbouring dimensions together, and is reordered at load
    rotary_base: float = 10000.0
    rotary_scaling: RotaryScaling = RotaryScaling()
    rms_norm: bool = False
    norm_eps: float = 1e-5
    norm_bias: bool = True
    qkv_bias: bool = True
    attention_out_bias: bool = True
    mlp_bias: bool = True
    head_bias: bool = False
    tied_head: bool = False
    byte_level: bool = False
    bos_id: int | None = None
    eos_ids: tuple[int, ...] = ()  # they count only if they are special tokens, as configs often have a stale default
    stop_ids: tuple[int, ...] = ()  # further end tokens, which count whatever they are
    local_layers: tuple[int, ...] = ()  # those with a sliding window
    window: int = 0  # how many tokens such a layer sees, its own included
    local_rotary_base: float | None = None  # if they have their own, which is not scaled
    attention_scale: float | None = None  # if it is not the usual one
    qk_norm: bool = False  # an RMS norm on each head's query and key
    embedding_scale: float = 1.0

    @property
    def score_scale(self) -> float:
        return self.attention_scale or self.head_size**-0.5

    @property
    def overflows_fp16(self) -> bool:
        """Whether the model's activations exceed float16's range, as Gemma's do."""
        return self.block == "sandwich"

    def window_of(self, layer: int) -> int:
        """The layer's sliding window in tokens, or 0 if it sees the whole context."""
        return self.window if layer in self.local_layers else 0

    @property
    def qkv_width(self) -> int:
        return (self.heads + 2 * self.kv_heads) * self.head_size

    @property
    def embedding_parameters(self) -> int:
        return (self.vocab_size + (0 if self.rotary_dims else self.context)) * self.width

    @property
    def matrix_parameters(self) -> int:
        """The number of weights that every token is multiplied with, the output matrix included."""
        per_block = self.qkv_width + self.heads * self.head_size + (2 + self.gated_mlp) * self.mlp_width
        return (self.layers * per_block + self.vocab_size) * self.width

    @property
    def parameters(self) -> int:
        """The number of parameters, without norms and biases, which are a thousandth of a model."""
        return self.embedding_parameters + self.matrix_parameters - self.tied_head * self.vocab_size * self.width
