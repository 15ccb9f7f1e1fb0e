"""Tokenizers without subwords."""

from collections.abc import Iterable

from playground.tokenizer.base import Tokenizer, UnknownTextError

END_OF_TEXT_BYTE = 4  # ASCII "end of transmission", as in Olmax


class ByteTokenizer(Tokenizer):
    """One token per UTF-8 byte."""

    def __init__(self) -> None:
        self.pieces = [bytes([value]) for value in range(256)]
        self.special_ids = self.eos_ids = frozenset({END_OF_TEXT_BYTE})
        self.start_id = END_OF_TEXT_BYTE

    def _encode(self, text: str) -> list[int]:
        return list(text.encode())


class CharacterTokenizer(Tokenizer):
    """One token per character of a fixed alphabet, with no end of text."""

    def __init__(self, characters: Iterable[str]) -> None:
        self.alphabet = alphabet = list(characters)
        self._ids = {character: token for token, character in enumerate(alphabet)}
        self.pieces = [character.encode(errors="replace") for character in alphabet]
        self.start_id = self._ids.get("\n", 0)

    def _encode(self, text: str) -> list[int]:
        try:
            return [self._ids[character] for character in text]
        except KeyError as error:
            raise UnknownTextError.of(error.args[0]) from None

    def last_token_of(self, text: str) -> list[int]:
        return [self._ids[text[-1]]] if text[-1] in self._ids else []
