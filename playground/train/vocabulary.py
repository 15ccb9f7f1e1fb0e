"""Learn a subword tokenizer from the training text: byte-level BPE as GPT-2's, or SentencePiece as Llama's."""

import io
import json
import re
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from playground.errors import PlaygroundError, brief
from playground.tokenizer import Tokenizer
from playground.tokenizer.files import read_tokenizer

_END = "<|endoftext|>"
_FEWEST_TOKENS, _MOST_TOKENS = 260, 100_000  # the bytes and the special tokens come first
_SAMPLE_BYTES = 10**7  # more changes few merges, and a trainer takes up to a hundred times its input in memory
_PIECE = re.compile(r"(?s).{0,999}\S(?=\s|\Z)|.{1,1000}")  # ends with a word, if one ends there
_FILES = {"bpe": "tokenizer.json", "sentencepiece": "tokenizer.model"}
_CONFIGS: dict[str, dict[str, str | bool]] = {
    "bpe": {"tokenizer_class": "PreTrainedTokenizerFast"},
    "sentencepiece": {
        **{"tokenizer_class": "LlamaTokenizer", "unk_token": "<unk>", "legacy": False},
        **{"add_bos_token": False, "add_prefix_space": False},
    },
}


@dataclass(frozen=True)
class Vocabulary:
    """The kind and size of a tokenizer that is learnt, as in `bpe:2000`."""

    kind: str
    size: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.size}"

    @classmethod
    def named(cls, name: str) -> "Vocabulary | None":
        """Parse a `--tokenizer` value such as `bpe:2000` into its kind and size; None for `bytes`."""
        if name == "bytes":
            return None
        found = re.fullmatch(r"(bpe|sentencepiece):([0-9]{1,9})", name.lower())
        if not (found and _FEWEST_TOKENS <= int(found[2]) <= _MOST_TOKENS):
            raise PlaygroundError(
                f"--tokenizer must be bytes, bpe:N or sentencepiece:N, with N from {_FEWEST_TOKENS} to "
                f"{_MOST_TOKENS:,}, not {brief(name)}."
            )
        return cls(found[1], int(found[2]))

    def learn(self, documents: Iterable[str], say: Callable[[str], None]) -> "LearntTokenizer":
        train = _train_bpe if self.kind == "bpe" else _train_sentencepiece
        learnt = LearntTokenizer(self, train(_sample(documents), self.size))
        short = "; the text is too short for more" if len(learnt.tokenizer) < self.size else ""
        say(f"Learnt a tokenizer of {len(learnt.tokenizer):,} tokens{short}.")
        return learnt


class LearntTokenizer:
    """A tokenizer trained on the user's text, with its files for transformers. `model` is the main file's content."""

    def __init__(self, vocabulary: Vocabulary, model: bytes) -> None:
        self.vocabulary, self.model, name = vocabulary, model, _FILES[vocabulary.kind]
        config = _CONFIGS[vocabulary.kind] | {"bos_token": _END, "eos_token": _END}
        self.files = {name: model, "tokenizer_config.json": json.dumps(config).encode() + b"\n"}
        with tempfile.TemporaryDirectory() as folder:  # read as the finished model will read it
            for file, content in self.files.items():
                Path(folder, file).write_bytes(content)
            self.tokenizer: Tokenizer = read_tokenizer(Path(folder, name))


def _sample(documents: Iterable[str]) -> list[str]:
    """Evenly spaced pieces of the documents to train a tokenizer on, with at most `_SAMPLE_BYTES` together."""
    pieces, stride, size = list[str](), 1, 0
    for number, piece in enumerate(found[0] for text in documents for found in _PIECE.finditer(text)):
        if number % stride == 0:
            pieces.append(piece)
            size += len(piece.encode())
        if size > _SAMPLE_BYTES:
            pieces, stride = pieces[::2], 2 * stride
            size = sum(len(piece.encode()) for piece in pieces)
    return pieces


def _train_bpe(pieces: list[str], size: int) -> bytes:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=[_END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(pieces, trainer)
    return str(tokenizer.to_str()).encode()


def _train_sentencepiece(pieces: list[str], size: int) -> bytes:
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(pieces),
            model_writer=model,
            model_type="bpe",
            minloglevel=2,
            vocab_size=size,
            hard_vocab_limit=False,
            bos_id=-1,
            eos_id=1,
            eos_piece=_END,
            # With bytes for rare characters and no normalising, a text decodes to itself.
            byte_fallback=True,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
        )
    except RuntimeError as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise PlaygroundError(
                f"The text's characters alone take {needed[1]} tokens; raise sentencepiece:{size}, or use bpe:{size}."
            ) from None
        raise PlaygroundError(
            f"SentencePiece cannot learn from this text ({brief(str(error), 200)}); use bpe."
        ) from None
    return model.getvalue()
