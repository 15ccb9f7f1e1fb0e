"""Stages that sharpen or flatten the distribution."""

import math

import numpy as np

from playground.sampling.distribution import Distribution, Floats
from playground.sampling.position import Position

_GREEDY_BELOW = 1e-9  # dividing by less could overflow, and the result is greedy anyway
_ADAPTIVE_WIDTH, _ADAPTIVE_SHARPNESS = 0.3, 10  # as in llama.cpp and text-generation-webui


def temperature(live: Distribution, at: Position) -> Distribution:
    settings = at.settings
    level = at.scheduled(settings.temperature_schedule, settings.temperature)
    if settings.dynatemp_range and len(live) > 1:
        low, high = max(0, level - settings.dynatemp_range), level + settings.dynatemp_range
        level = low + (high - low) * (live.entropy / math.log(len(live))) ** settings.dynatemp_exponent
    if level < _GREEDY_BELOW:
        return live.only_best()
    return live if level == 1 else live.reshaped(lambda logits: np.multiply(logits, 1 / level, dtype=np.float64))


def smoothing_factor(live: Distribution, at: Position) -> Distribution:
    factor, curve, best = at.settings.smoothing_factor, at.settings.smoothing_curve, live.best_logit

    def smoothed(logits: Floats) -> Floats:
        gap: Floats = np.subtract(logits, best, dtype=np.float64)
        # In place, as each new array of a whole vocabulary costs more than the arithmetic.
        weight = -factor if curve == 1 else factor * (curve - 1) / 2 * gap - factor * (3 - curve) / 2
        gap *= gap
        gap *= weight
        gap += best
        return gap

    return live.reshaped(smoothed)


def adaptive_target(live: Distribution, at: Position) -> Distribution:
    """New logits that peak at the target probability, which is moved to make up for earlier misses."""
    aim = min(1, max(0, at.settings.adaptive_target - at.state_of("adaptive_target")))
    distance = np.abs(live.probs - aim) / _ADAPTIVE_WIDTH
    return live.with_logits(-_ADAPTIVE_SHARPNESS * distance**2 / (1 + distance))
