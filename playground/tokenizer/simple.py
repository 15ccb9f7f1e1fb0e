"""Tokenizers that need no vocabulary file."""

from playground.tokenizer.base import Tokenizer

END_OF_TEXT_BYTE = 4  # ASCII "end of transmission", as in Olmax


class ByteTokenizer(Tokenizer):
    """One token per UTF-8 byte."""

    def __init__(self) -> None:
        self.pieces = [bytes([value]) for value in range(256)]
        self.special_ids = self.eos_ids = frozenset({END_OF_TEXT_BYTE})
        self.start_id = END_OF_TEXT_BYTE

    def _encode(self, text: str) -> list[int]:
        return list(text.encode())
