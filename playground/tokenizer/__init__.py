"""Text to token ids and back, behind one interface."""

from playground.tokenizer.base import ByteTokenizer, CharacterTokenizer, TextDecoder, Tokenizer
from playground.tokenizer.files import TOKENIZER_COMPANIONS, TOKENIZER_FILES, read_tokenizer

__all__ = [
    "TOKENIZER_COMPANIONS",
    "TOKENIZER_FILES",
    "ByteTokenizer",
    "CharacterTokenizer",
    "TextDecoder",
    "Tokenizer",
    "read_tokenizer",
]
