"""Draw direct logit attribution as HTML: a logit difference by component, by earlier token and by layer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from playground.ui.drawing.markup import (
    AGAINST,
    FOR,
    GREY,
    Html,
    bar,
    chip,
    element,
    figure,
    fill,
    heading,
    note,
    percent,
    sheet,
    side_by_side,
    table,
    visible,
)

_LISTED = 8
_MOST_WORDS = 3000


def draw_why(why: Mapping[str, Any], layers: int, heads: int) -> str:
    """HTML for the direct logit attribution and logit lens of one token against another, from `Why.to_dict`."""
    token, versus = chip(why["token"]["text"], FOR), chip(why["versus"]["text"], AGAINST)
    difference, parts = why["logit_difference"], why["contributions"]
    verdict = (token, " leads " if difference >= 0 else " trails ", versus, f" by {abs(difference):.2f} logits.")
    sections: list[str] = [element("div", *verdict, style="font-size:1.2em")]
    if parts:
        sections += [
            side_by_side(
                [heading("Heads and MLPs"), component_grid(parts, layers, heads)],
                [heading("The largest contributions"), largest_components(parts)],
            ),
            note("+ is for ", token, " and − for ", versus, ". Direct effects only; MLPs have their own scale."),
            heading("What the heads read"),
            _words(why["words"], why["context"]),
        ]
    if why["lens"]:
        sections += [heading("When it knew"), _lens(why["lens"])]
    return figure(*sections, *map(note, why["notices"]))


def _signed_fill(part: float, largest: float) -> str:
    return fill(FOR if part > 0 else AGAINST, 0.75 * abs(part) / (largest or 1))


def component_grid(parts: Mapping[str, float], layers: int, heads: int) -> Html:
    """An HTML grid with a cell for each head and MLP, shaded by its value in `parts`."""
    shape = f"padding:0 3px;text-align:center;min-width:20px;font-size:0.9em;border:1px solid rgba({GREY},0.15)"
    label = "padding:0 5px;text-align:right;font-size:0.9em;font-weight:normal;border:none;white-space:nowrap"
    names = {f"Head {head}": [f"head {layer}.{head}" for layer in range(layers)] for head in range(heads)}
    names["MLP"] = [f"mlp {layer}" for layer in range(layers)]
    scales = {
        kind: max((abs(part) for name, part in parts.items() if name.startswith(kind)), default=0)
        for kind in ("head", "mlp")
    }

    def cell(name: str) -> Html:
        part, largest = parts[name], scales[name.split()[0]]
        sign = "" if abs(part) <= largest / 4 else "+" if part > 0 else "−"  # so that colour is not the only signal
        return element("td", sign, style=_signed_fill(part, largest) + shape, title=f"{name}: {part:+.3f}")

    rows = [[element("th", text, style=label) for text in ("Layer", *map(str, range(layers)))]]
    rows += [[element("th", title, style=label), *map(cell, row)] for title, row in names.items()]
    lines = (element("tr", *row, style=fill(GREY, 0)) for row in rows)
    return element("table", *lines, style="border-collapse:collapse;margin:0;width:auto;color:inherit")


def largest_components(parts: Mapping[str, float], unit: str = "Logits") -> Html:
    """An HTML table, with bars, of the heads and MLPs with the largest absolute values in `parts`."""
    ranked = sorted(parts.items(), key=lambda entry: -abs(entry[1]))[:_LISTED]
    largest = abs(ranked[0][1]) or 1
    rows = ((name, f"{part:+.3f}", bar(abs(part) / largest, FOR if part > 0 else AGAINST, 8)) for name, part in ranked)
    return table(["Part", unit, ""], rows)


def _words(words: Sequence[str], context: Sequence[float]) -> Html:
    largest, pairs = max(map(abs, context)), list(zip(words, context, strict=True))
    spans = (
        element("span", word, style=_signed_fill(part, largest), title=f"{visible(word)}: {part:+.3f}")
        for word, part in pairs[-_MOST_WORDS:]
    )
    most = sorted(pairs, key=lambda pair: -abs(pair[1]))[:3]
    return element(
        "div",
        sheet("…" if len(pairs) > _MOST_WORDS else "", *spans),
        note("Most: ", *(text for word, part in most for text in (chip(word), f" {part:+.2f} "))),
    )


def _lens(lens: Sequence[Mapping[str, Any]]) -> Html:
    rows = (
        (
            *(str(number), f"{layer['rank']:,}", percent(math.exp(layer["logprob"]))),
            *(bar(math.exp(layer["logprob"]), FOR, 8), element("span", *map(chip, layer["top_tokens"]))),
        )
        for number, layer in enumerate(lens)
    )
    return table(["Layer", "Rank", "Probability", "", "Best guesses"], rows)
