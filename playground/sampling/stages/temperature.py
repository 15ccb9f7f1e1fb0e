"""Logits processors that sharpen or flatten the distribution: temperature and quadratic smoothing."""

import math
from functools import partial

import numpy as np

from playground.sampling.distribution import Distribution, Floats
from playground.sampling.position import Position
from playground.sampling.registry import stage
from playground.sampling.settings import BASIC, ORDER, SHAPING, Knob
from playground.sampling.values import Temperatures, schedule_notice

_GREEDY_BELOW = 1e-9  # dividing by less could overflow, and the result is greedy anyway


@stage(
    "shaping",
    Knob("Temperature", 1.0, BASIC, (0, 5, 0.01), le=1000, aliases="temp, greedy, randomness, creativity",
        notice=partial(schedule_notice, "temperature")),
    dynatemp_range=Knob("Dynamic temperature", 0.0, SHAPING, (0, 3, 0.05), le=1000, aliases="entropy sampling",
        enables=True,
        help="Let the temperature fall this far when the model is sure, and rise this far when it is not."),
    dynatemp_exponent=Knob("Dynamic exponent", 1.0, SHAPING, (0.01, 5, 0.01), gt=0, le=100, off=False,
        needs=("dynatemp_range",),
        help="Higher keeps the temperature low until the model is very unsure."),
    temperature_schedule=Knob("Temperature schedule", (), ORDER, form="schedule", example="2 until 5, 1 until 9",
        type=Temperatures, enables=True,
        help="Temperatures that hold until so many tokens are written; then the plain one takes over."),
)  # fmt: skip
def temperature(live: Distribution, at: Position) -> Distribution:
    """Lower is safer and higher is wilder; 0 always takes the likeliest token."""
    settings = at.settings
    level = at.scheduled(settings.temperature_schedule, settings.temperature)
    if settings.dynatemp_range and len(live) > 1:
        low, high = max(0, level - settings.dynatemp_range), level + settings.dynatemp_range
        level = low + (high - low) * (live.entropy / math.log(len(live))) ** settings.dynatemp_exponent
    if level < _GREEDY_BELOW:
        return live.only_best()
    return live if level == 1 else live.scaled(1 / level)


@stage(
    "shaping",
    Knob("Smoothing", 0.0, SHAPING, (0, 10, 0.01), aliases="quadratic sampling"),
    smoothing_curve=Knob("Smoothing curve", 1.0, slider=(1, 3, 0.01),
        help="Higher pushes unlikely tokens down harder."),
)  # fmt: skip
def smoothing_factor(live: Distribution, at: Position) -> Distribution:
    """Even out the top tokens and push down the rest; values just above 0 are nearly random."""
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
