"""Switch KoboldAI's and llama.cpp's repetition penalty to a subtractive form if the logits are far from zero."""

from collections.abc import Container
from weakref import WeakKeyDictionary

from playground.language_model import LanguageModel
from playground.sampling.settings import Settings

_FAR = 20  # GPT-2's logits lie 39 and more from zero, and the small Pythias' 800 and more
_DISTANCES: WeakKeyDictionary[LanguageModel, float] = WeakKeyDictionary()


def with_usable_penalty(settings: Settings, chosen: Container[str], model: LanguageModel) -> tuple[Settings, list[str]]:
    """The settings with the subtractive penalty where dividing would forbid all repeats, and a notice of that.

    These clients send 1.05 or 1.1 by default. `chosen` has the knobs that the client set, whose choice of form stands.
    """
    is_open = settings.repetition_penalty != 1 and settings.num_beams == 1 and "repetition_subtractive" not in chosen
    if not is_open or _distance_from_zero(model) < _FAR:
        return settings, []
    return settings.but(repetition_subtractive=True), [
        "This model's logits lie far from zero, where dividing them would forbid any repeat, so the repetition "
        'penalty divides the probability instead; send "repetition_subtractive": false to keep it on the logits.'
    ]


def _distance_from_zero(model: LanguageModel) -> float:
    """How far the upper half of the logits lies from zero, at the start of a text."""
    if model not in _DISTANCES:
        logits = model.next_logits("")
        _DISTANCES[model] = max(0.0, float(logits.median()), -float(logits.max()))
    return _DISTANCES[model]
