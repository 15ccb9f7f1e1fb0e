"""Draw a text as HTML, with each token shaded by its surprisal."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from playground.ui.drawing.markup import RED, SURPRISE, Html, element, fill, knob_title, note, percent, sheet, visible

_DARKEST_BITS = 12
_MOST_TOKENS = 3000  # each takes 200 bytes of the notebook's file
_MOST_PROMPT = 1500  # characters


class Token(NamedTuple):
    text: str
    logprob: float | None
    removed_by: str | None = None


def shaded_text(prompt: str, tokens: Sequence[Token]) -> Html:
    start = prompt if len(prompt) <= _MOST_PROMPT else f"…{prompt[-_MOST_PROMPT:]}"
    text = sheet(start, *map(_shaded, _whole_characters(tokens[:_MOST_TOKENS])))
    if len(tokens) <= _MOST_TOKENS:
        return text
    return element("div", text, note(f"The first {_MOST_TOKENS:,} of {len(tokens):,} tokens; to_frame() has all."))


def legend() -> Html:
    steps = (element("span", "\u2003", style=_shade(bits)) for bits in range(0, _DARKEST_BITS + 1, 3))
    return note("Surprise: 0 ", *steps, f" {_DARKEST_BITS}+ bits. Point at a token for its figures.")


def _whole_characters(tokens: Sequence[Token]) -> list[Token]:
    """The tokens with partial characters merged: their surprisal goes to the token that completes the character."""
    joined: list[Token] = []
    for token in tokens:
        if joined and not joined[-1].text:
            part = joined.pop()
            logprob = None if token.logprob is None else token.logprob + (part.logprob or 0)
            token = Token(token.text, logprob, part.removed_by or token.removed_by)
        joined.append(token)
    return joined


def _shade(bits: float) -> str:
    return fill(SURPRISE, 0.55 * min(1, bits / _DARKEST_BITS))


def _shaded(token: Token) -> str:
    if token.logprob is None:
        return token.text
    bits = abs(token.logprob) / math.log(2)
    title = f"{visible(token.text)} · {percent(math.exp(token.logprob))} likely · {bits:.1f} bits of surprise"
    style = f"{_shade(bits)}border-radius:3px;border-bottom:1px solid rgba({SURPRISE},0.35)"  # set off from the prompt
    if token.removed_by:
        title += f" · forbidden by {knob_title(token.removed_by)}"
        style += f";border-radius:0;border-bottom:3px solid rgb({RED})"
    return element("span", token.text, style=style, title=title)
