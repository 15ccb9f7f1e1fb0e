"""Draw direct logit attribution as HTML: a logit difference by component, by earlier token and by layer."""

import math
from collections.abc import Mapping, Sequence

from playground.interpret.why import Why
from playground.ui.drawing.markup import (
    AGAINST,
    FOR,
    Html,
    chip,
    element,
    figure,
    fill,
    heading,
    note,
    percent,
    sheet,
    table,
    visible,
)

_LISTED = 8
_MOST_WORDS = 3000


def draw_why(result: Why) -> str:
    """HTML for the direct logit attribution of one token against another."""
    why = result.to_dict()
    token, versus = chip(why["token"]["text"], FOR), chip(why["versus"]["text"], AGAINST)
    gap = why["logit_difference"]
    sections = [heading(token, " leads " if gap >= 0 else " trails ", versus, f" by {abs(gap):.2f} logits.")]
    if why["contributions"]:
        sections += [largest_components(why["contributions"], "Logits"), heading("What the heads read")]
        sections.append(_words(why["words"], why["context"]))
    if why["lens"]:
        rows = (
            (str(number), f"{layer['rank']:,}", percent(math.exp(layer["logprob"])), chip(layer["top_tokens"][0]))
            for number, layer in enumerate(why["lens"])
        )
        sections += [heading("When it knew"), table(["Layer", "Rank", "Probability", "Best guess"], rows)]
    return figure(*sections, *map(note, why["notices"]))


def largest_components(parts: Mapping[str, float], unit: str) -> Html:
    """An HTML table of the heads and MLPs with the largest absolute values in `parts`."""
    ranked = sorted(parts.items(), key=lambda entry: -abs(entry[1]))[:_LISTED]
    return table(["Part", unit], ((name, f"{part:+.3f}") for name, part in ranked))


def _words(words: Sequence[str], context: Sequence[float]) -> Html:
    largest, pairs = max(map(abs, context)) or 1, list(zip(words, context, strict=True))

    def shaded(word: str, part: float) -> Html:
        style = fill(FOR if part > 0 else AGAINST, 0.75 * abs(part) / largest)
        return element("span", word, style=style, title=f"{visible(word)}: {part:+.3f}")

    return sheet("…" if len(pairs) > _MOST_WORDS else "", *(shaded(*pair) for pair in pairs[-_MOST_WORDS:]))
