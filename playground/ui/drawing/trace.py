"""Draw one sampling step as HTML: its top tokens before and after the logits processors, and what each left."""

import math
from typing import Any

from playground.sampling.trace import Trace
from playground.ui.drawing.markup import chip, figure, heading, knob_title, note, percent, table


def draw_trace(trace: Trace) -> str:
    """HTML tables for one sampling step: its top tokens' probabilities, and what each logits processor left."""
    candidates, taken_back = trace.rows(), [rewind.text for rewind in trace.rewinds]
    chosen = next((at for at, row in enumerate(candidates) if row["chosen"]), None)
    funnel = [(knob_title(stage.knob), f"{stage.tokens_left:,}", percent(stage.mass_left)) for stage in trace.stages]
    return figure(
        heading("Candidates") if chosen is None else heading("Why ", chip(candidates[chosen]["token"]), "?"),
        table(["Token", "Model", "Final", "Fate"], map(_candidate, candidates), chosen),
        table(["Stage", "Tokens left", "Probability left"], funnel) if funnel else "",
        *([note(f"Taken back here: {', '.join(map(repr, taken_back))}.")] if taken_back else []),
        note(f"Entropy {trace.entropy / math.log(2):.1f} bits."),
    )


def _candidate(row: dict[str, Any]) -> list[str]:
    fates = ["✓ chosen"] * row["chosen"] + ([f"✕ {knob_title(row['removed_by'])}"] if row["removed_by"] else [])
    return [chip(row["token"]), percent(row["raw_probability"]), percent(row["final_probability"]), " ".join(fates)]
