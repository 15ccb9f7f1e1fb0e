"""Draw one sampling step as HTML: its top tokens before and after the logits processors, and what each left."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from playground.ui.drawing.markup import (
    FOR,
    GREY,
    RED,
    Html,
    bar,
    chip,
    element,
    figure,
    heading,
    knob_title,
    note,
    percent,
    side_by_side,
    table,
)

Row = Mapping[str, Any]


def draw_trace(candidates: Sequence[Row], stages: Sequence[Row], entropy: float, taken_back: Sequence[str] = ()) -> str:
    """HTML tables for one sampling step: its top tokens' probabilities, and what each logits processor left."""
    chosen = next((at for at, row in enumerate(candidates) if row["chosen"]), None)
    largest = max((max(row["raw_probability"], row["final_probability"]) for row in candidates), default=0) or 1
    lines = table(["Token", "", "Model", "Final", "Fate"], (_candidate(row, largest) for row in candidates), chosen)
    funnel = [(knob_title(row["knob"]), f"{row['tokens_left']:,}", percent(row["mass_left"])) for row in stages]
    return figure(
        heading("Candidates") if chosen is None else heading("Why ", chip(candidates[chosen]["token"]), "?"),
        side_by_side([lines], [table(["Stage", "Tokens left", "Probability left"], funnel)] if funnel else []),
        *([note(f"Taken back here: {', '.join(map(repr, taken_back))}.")] if taken_back else []),
        note(f"Entropy {entropy / math.log(2):.1f} bits. Thin bars are the model's, thick ones the final probability."),
    )


def _candidate(row: Row, largest: float) -> list[str]:
    raw, final = row["raw_probability"], row["final_probability"]
    bars = element("div", bar(raw / largest, GREY, 4), bar(final / largest, FOR, 8) if final else Html())
    fate: list[str] = ["✓ chosen "] if row["chosen"] else []
    if row["removed_by"]:
        fate.append(element("span", f"✕ {knob_title(row['removed_by'])}", style=f"color:rgb({RED})"))
    return [
        chip(row["token"]),
        bars,
        percent(raw),
        element("b", percent(final) if final else "–"),
        element("span", *fate),
    ]
