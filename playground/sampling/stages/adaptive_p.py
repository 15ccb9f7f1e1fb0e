"""Adaptive-p: favour tokens whose probability is near a target, with feedback from earlier draws."""

import numpy as np

from playground.sampling.distribution import Distribution
from playground.sampling.position import Position
from playground.sampling.registry import State, stage
from playground.sampling.settings import TRUNCATION, Knob

_WIDTH, _SHARPNESS = 0.3, 10  # as in llama.cpp and text-generation-webui


def _mean_error(mean: float, token: int, before: Distribution, after: Distribution, at: Position) -> float:
    """Adaptive-p's update after a token: the moving average of the drawn tokens' probability, less the target."""
    decay: float = at.settings.adaptive_decay
    error: float = float(before.probs[before.ids.searchsorted(token)]) - at.settings.adaptive_target
    return decay * mean + (1 - decay) * error


@stage(
    "shaping",
    Knob("Adaptive-p target", 0.0, TRUNCATION, (0, 1, 0.01)),
    adaptive_decay=Knob("Adaptive-p decay", 0.9, slider=(0, 0.99, 0.01), off=False, scope="sequence",
        help="How long adaptive-p remembers its misses, which it then makes up for."),
    place="final",
    state=State(0.0, _mean_error),
)  # fmt: skip
def adaptive_target(live: Distribution, at: Position, mean_error: float) -> Distribution:
    """Last of all, favour tokens whose probability is near this; use it with min-p."""
    aim = min(1, max(0, at.settings.adaptive_target - mean_error))
    distance = np.abs(live.probs - aim) / _WIDTH
    return live.with_logits(-_SHARPNESS * distance**2 / (1 + distance))
