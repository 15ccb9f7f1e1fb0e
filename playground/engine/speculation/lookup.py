"""Prompt lookup decoding: guess the token that followed the latest earlier occurrence of the final n-gram."""

from collections.abc import Sequence

MATCH_LENGTHS = (1, 2, 3, 4, 6, 10, 20)
_KEPT_TOKENS = 8192


class Lookup:
    """An n-gram search in a text's latest ids. They are held as the characters of a string, which has a fast search."""

    def __init__(self, ids: Sequence[int]) -> None:
        self._text = "".join(map(chr, ids[-_KEPT_TOKENS:]))

    def append(self, token: int) -> None:
        self._text = self._text[1 - _KEPT_TOKENS :] + chr(token)

    def next_after(self, guesses: Sequence[int]) -> tuple[int, int] | None:
        """The token that followed the longest match of the text plus `guesses`, and that match's length."""
        text, found = self._text + "".join(map(chr, guesses)), None
        end = len(text) - 1
        for length in MATCH_LENGTHS:
            if (start := text.rfind(text[-length:], 0, end)) < 0:
                break
            end = start + length  # a longer match cannot end later
            found = ord(text[end]), length
        return found
