"""Draw one sampling step as HTML: its top tokens before and after the logits processors, and what each left."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from playground.ui.drawing.markup import chip, figure, heading, knob_title, note, percent, table

Row = Mapping[str, Any]


def draw_trace(candidates: Sequence[Row], stages: Sequence[Row], entropy: float, taken_back: Sequence[str] = ()) -> str:
    """HTML tables for one sampling step: its top tokens' probabilities, and what each logits processor left."""
    chosen = next((at for at, row in enumerate(candidates) if row["chosen"]), None)
    funnel = [(knob_title(row["knob"]), f"{row['tokens_left']:,}", percent(row["mass_left"])) for row in stages]
    return figure(
        heading("Candidates") if chosen is None else heading("Why ", chip(candidates[chosen]["token"]), "?"),
        table(["Token", "Model", "Final", "Fate"], map(_candidate, candidates), chosen),
        table(["Stage", "Tokens left", "Probability left"], funnel) if funnel else "",
        *([note(f"Taken back here: {', '.join(map(repr, taken_back))}.")] if taken_back else []),
        note(f"Entropy {entropy / math.log(2):.1f} bits."),
    )


def _candidate(row: Row) -> list[str]:
    fates = ["✓ chosen"] * row["chosen"] + ([f"✕ {knob_title(row['removed_by'])}"] if row["removed_by"] else [])
    return [chip(row["token"]), percent(row["raw_probability"]), percent(row["final_probability"]), " ".join(fates)]
