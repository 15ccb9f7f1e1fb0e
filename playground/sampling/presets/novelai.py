"""Convert a NovelAI preset, as SillyTavern stores it or as NovelAI exports it, to the names that `foreign` reads."""

from typing import Any

from playground.errors import PlaygroundError, brief

_OWN_NAMES = {"tail_free_sampling", "phrase_rep_pen", "repetition_penalty_slope", "repetition_penalty_frequency"}
_RENAMED = {
    **{"temperature": "temp", "tail_free_sampling": "tfs", "max_length": "genamt", "mirostat_lr": "mirostat_eta"},
    **{"repetition_penalty_slope": "rep_pen_slope", "cfg_scale": "guidance_scale", "cfg_uc": "negative_prompt"},
    **{"repetition_penalty_frequency": "freq_pen", "repetition_penalty_presence": "presence_pen"},
}
# By number: each sampler's name in an export, then its settings.
_SAMPLERS = {
    0: ("temperature", "temperature"),
    1: ("top_k", "top_k"),
    2: ("top_p", "top_p"),
    3: ("tfs", "tail_free_sampling"),
    4: ("top_a", "top_a"),
    5: ("typical_p", "typical_p"),
    6: ("cfg", "cfg_scale", "cfg_uc"),
    7: ("top_g", "top_g"),
    8: ("mirostat", "mirostat_tau", "mirostat_lr"),
    9: ("math1", "math1_temp", "math1_quad", "math1_quad_entropy_scale"),
    10: ("min_p", "min_p"),
}
_USUAL_ORDER = (1, 5, 0, 2, 3, 4)
_IDLE = {"min_length": 1, "phrase_rep_pen": "off", "prefix": "vanilla"}


def is_novelai(preset: dict[str, Any]) -> bool:
    return "presetVersion" in preset or bool(preset.keys() & _OWN_NAMES) or ("order" in preset and "temp" not in preset)


def from_novelai(preset: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A NovelAI preset's settings without its disabled samplers, and the enabled samplers' names in order."""
    inner = preset.get("parameters")
    left: dict[str, Any] = dict(inner if isinstance(inner, dict) else preset)
    left.pop("textGenerationSettingsVersion", None)
    order = _numbers(left.pop("order", None))
    off = {key for number, (_, *keys) in _SAMPLERS.items() if number not in order for key in keys}
    if "genamt" in left:  # SillyTavern's own saves, in which max_length is the context
        left["max_context"] = left.pop("max_length", None)
    settings = {
        _RENAMED.get(key) or key: value
        for key, value in left.items()
        if key not in off and (key, value) not in _IDLE.items()
    }
    return settings | {"mirostat_mode": 2 * (8 in order)}, [_SAMPLERS[number][0] for number in order]


def _numbers(order: Any) -> list[int]:
    by_name = {name: number for number, (name, *_) in _SAMPLERS.items()} | {str(number): number for number in _SAMPLERS}
    try:
        ids = [
            entry["id"] if isinstance(entry, dict) else entry
            for entry in (_USUAL_ORDER if order is None else order)
            if not isinstance(entry, dict) or entry.get("enabled", True)
        ]
        return list(dict.fromkeys(by_name[str(name)] for name in ids))
    except (KeyError, TypeError):
        raise PlaygroundError(f"Its order is {brief(order)}, which is no list of NovelAI's samplers.") from None
