"""Tiny random models written by transformers, and the real ones from the Hub."""

import functools
import io
import json
import re
import tempfile
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
import torch
import transformers

import playground
from playground.checkpoints.aliases import ALIASES
from playground.checkpoints.export import export_model
from playground.checkpoints.hub import HubUnreachableError
from playground.checkpoints.loader import load_model
from playground.checkpoints.opening import open_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.engine.scheduler import Scheduler
from playground.language_model import LanguageModel
from playground.model.machine import choose_device

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

CORPUS = [
    "Once upon a time there was a king who had three daughters, and the youngest was the fairest of them all.",
    "The king said: [go] to the well, and then come home again before the night falls. The END! is near.",
    "She went into the wood, where the wolf was waiting, and they walked together to the other side.\n\n",
] * 5

_GPT = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128}
_NEOX = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "max_position_embeddings": 128,
}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
_GROUPED = {"num_key_value_heads": 2, "head_dim": 24}
_NEO_LAYERS = {"attention_types": [[["global", "local"], 1]], "max_position_embeddings": 128}
_GEMMA = {
    "sliding_window": 7,
    "layer_types": ["sliding_attention", "full_attention"],
    "query_pre_attn_scalar": 11,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
ARCHITECTURES = {
    "gpt_neox": ("gpt_neox", _NEOX),
    "gpt_neox-sequential": ("gpt_neox", _NEOX | {"use_parallel_residual": False, "attention_bias": False}),
    "gptj": ("gptj", _GPT | {"rotary_dim": 8}),
    "gpt2": ("gpt2", _GPT),
    "llama": ("llama", _NEOX | {"num_key_value_heads": 2}),
    "llama-3": ("llama", _NEOX | {"head_dim": 24, "rope_parameters": _LLAMA3_ROPE, "tie_word_embeddings": True}),
    "llama-linear": ("llama", _NEOX | {"rope_parameters": {"rope_type": "linear", "factor": 2.0}, "mlp_bias": True}),
    "mistral": ("mistral", _NEOX | {"num_key_value_heads": 1}),
    "qwen2": ("qwen2", _NEOX | {"num_key_value_heads": 2}),
    "mistral-window": ("mistral", _NEOX | {"num_key_value_heads": 2, "sliding_window": 7}),
    "gpt_neo": ("gpt_neo", {"hidden_size": 64, "num_layers": 2, "num_heads": 4, "window_size": 7} | _NEO_LAYERS),
    "qwen3": ("qwen3", _NEOX | _GROUPED | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}),
    "gemma3": ("gemma3_text", _NEOX | _GROUPED | _GEMMA),
}


def random_reference(architecture="gpt_neox", vocab_size=256, eos=4, seed=0, **changes):
    kind, sizes = ARCHITECTURES[architecture]
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=vocab_size, bos_token_id=eos, eos_token_id=eos, **sizes | changes
    )
    return randomised(transformers.AutoModelForCausalLM.from_config(config), seed)


def randomised(reference, seed=0):
    """Weights large enough that every norm, bias and position shows in the probabilities."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in reference.named_parameters():
        is_scale = parameter.ndim == 1 and name.endswith("weight")
        parameter.data = is_scale + 0.25 * torch.randn(parameter.shape, generator=generator)
    return reference.eval()


CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    "{{ '' }}"
)


def save_bpe(folder, *more):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(CORPUS, 330, special_tokens=["<|endoftext|>", *more], show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))


def save_sentencepiece(folder, size=320):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=size,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def driven(folder, slots=None, chunk=None, device="cpu", threaded=False, draft="none"):
    """A model with an empty cache and a scheduler of its own, which the test ticks unless it is `threaded`."""
    loaded = load_model(ModelSpec(str(folder), device=device, draft=draft), LoadHost())
    scheduler = Scheduler(threaded)
    loaded.executor.slots = slots or loaded.executor.slots
    model = LanguageModel.of(loaded, scheduler)
    model.runner.chunk = chunk or model.runner.chunk
    return model, scheduler


def divergence(reference_logits, logits):
    """Mean KL from the reference, over the ids that we treat as real."""
    logits = logits.double()
    reference = (
        reference_logits[..., : logits.shape[-1]].double().masked_fill(logits.isinf(), -torch.inf).log_softmax(-1)
    )
    return (reference.exp() * (reference - logits.log_softmax(-1))).nansum(-1).mean().item()


def logits_token_by_token(model, ids):
    logits = torch.stack([model.next_logits(ids[: end + 1]) for end in range(len(ids))])
    assert not logits.isnan().any()
    return logits


def assert_same_in_a_space(model, path, **options):
    """As `playground space` converts it."""
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place, "converted")
        export_model(*open_model(ModelSpec(str(path), **options), LoadHost(), torch.device("cpu")), folder)
        assert {file.suffix for file in folder.iterdir()} <= {".safetensors", ".json", ".txt", ".model", ".jinja"}
        converted = playground.load(folder, device="cpu")
    assert converted.facts == re.sub(r" \+ LoRA \S+", "", model.facts)  # merged, it is no adapter any more
    assert converted.next_logits([5, 6, 7, 8]).equal(model.next_logits([5, 6, 7, 8]))
    for part in ("pieces", "start_id", "eos_ids", "prefix_ids", "unwritable_ids"):
        assert getattr(converted.tokenizer, part) == getattr(model.tokenizer, part)


def real_model(name):
    """Loaded once, whether it is named by its alias or by its Hub id."""
    return _real_model(next((alias for alias, origin in ALIASES.items() if str(origin) == name), name))


@functools.lru_cache(maxsize=4)
def _real_model(name):
    try:
        return playground.load(name, device="cpu")
    except HubUnreachableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session", params=sorted({"cpu", choose_device("auto").type}))
def device(request):
    """A test that takes this runs on the accelerator too, where there is one."""
    return request.param


@pytest.fixture(scope="session")
def byte_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-bytes"
    random_reference("gptj").save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def bpe_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-bpe"
    random_reference("gpt_neox", vocab_size=384, eos=0).save_pretrained(folder)
    save_bpe(folder)
    return folder


@pytest.fixture(scope="session")
def chat_folder(tmp_path_factory):
    """Its turns end with a special token that is no end of text."""
    folder = tmp_path_factory.mktemp("models") / "tiny-chat"
    random_reference("llama", vocab_size=384, eos=0, max_position_embeddings=512).save_pretrained(folder)
    save_bpe(folder, "<|im_start|>", "<|im_end|>")
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return folder


@pytest.fixture(scope="session")
def chat_model(chat_folder):
    return playground.load(chat_folder, device="cpu")


@pytest.fixture(scope="session")
def sentencepiece_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-sentencepiece"
    random_reference("llama", vocab_size=384, eos=2).save_pretrained(folder)
    edit_config(folder, bos_token_id=1)
    save_sentencepiece(folder)
    return folder


@pytest.fixture(scope="session")
def byte_model(byte_folder):
    return playground.load(byte_folder, device="cpu")


@pytest.fixture(scope="session")
def bpe_model(bpe_folder):
    return playground.load(bpe_folder, device="cpu")


@pytest.fixture(scope="session")
def sentencepiece_model(sentencepiece_folder):
    return playground.load(sentencepiece_folder, device="cpu")


@pytest.fixture(scope="session")
def pythia():
    return real_model("pythia-70m")
