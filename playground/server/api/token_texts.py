"""Align generated text with its tokens, so that the tokens' texts concatenate to it, as clients expect of logprobs."""

import unicodedata
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from playground.request import Step
from playground.sampling.trace import Candidate
from playground.tokenizer import Tokenizer

_LONGEST_EXPANSION = 4  # of a character, when it is decomposed


class TokenText(NamedTuple):
    step: Step
    text: str

    def named(self, lines: Sequence[Candidate], tokenizer: Tokenizer) -> list[tuple[Candidate, str]]:
        """Pair each of these candidate tokens with the text that it would have added at this step."""
        own = token_name(self.step.token_id or 0, tokenizer)
        # What the prompt shows already: a healed token's start, or the space before a first word.
        shown = own.removesuffix(self.step.piece) if self.step.piece and own.endswith(self.step.piece) else ""
        return [
            (line, self.text if line is self.step.chosen else token_name(line.token_id, tokenizer).removeprefix(shown))
            for line in lines
        ]


def token_name(token: int, tokenizer: Tokenizer) -> str:
    """A token's text, or OpenAI's `bytes:` notation if it holds only part of a character."""
    piece = tokenizer.pieces[token] or b""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{value:02x}" for value in piece)


class TokenAligner:
    """Splits one sample's streamed text among its tokens, even if stop strings or hooks delay, cut or edit the text."""

    def __init__(self) -> None:
        self.waiting: deque[Step] = deque()  # at the end, the tokens that are no part of the text
        self._text = ""

    def push(self, steps: Sequence[Step], text: str, is_last: bool) -> list[TokenText]:
        self.waiting += (step for step in steps if step.token_id is not None)
        text, at, aligned = self._text + text, 0, list[TokenText]()
        while self.waiting and at < len(text) and text.startswith(piece := self.waiting[0].piece, at):
            aligned.append(TokenText(self.waiting.popleft(), piece))
            at += len(piece)
        self._text = text[at:]
        if is_last and self._text and (self.waiting or aligned):
            step, begun = (self.waiting.popleft(), "") if self.waiting else aligned.pop()
            aligned.append(TokenText(step, begun + self._text))
        return aligned


def align_prompt(steps: Sequence[Step], text: str) -> list[TokenText]:
    """Each prompt token with its slice of the prompt as it was sent, which the tokenizer may have normalised."""
    aligned, at = [], 0
    for step in steps[:-1]:
        end = at + len(step.piece)
        if not text.startswith(step.piece, at):
            ends = range(at, min(len(text), at + _LONGEST_EXPANSION * len(step.piece)) + 1)
            end = next((end for end in ends if _folded(text[at:end]) == _folded(step.piece)), end)
        aligned.append(TokenText(step, text[at:end]))
        at = end
    return aligned + [TokenText(step, text[at:]) for step in steps[-1:]]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKD", text).casefold().lstrip()
