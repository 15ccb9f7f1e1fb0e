"""KoboldAI's and KoboldCpp's names for our sampling parameters, as their presets and requests both use them."""

from typing import Any

# Later names win, where a request has several for one knob.
KOBOLD_NAMES = {
    "rep_pen": "repetition_penalty",
    "repetition_penalty_range": "repetition_range",
    "rep_pen_range": "repetition_range",
    "rep_pen_slope": "repetition_slope",
    "use_alt_rep_pen": "repetition_subtractive",
    "typical": "typical_p",
    "nsigma": "top_n_sigma",
    "dry_penalty_last_n": "dry_range",
    "use_default_badwordsids": "ban_eos",
    "ban_eos_token": "ban_eos",
    "top_k": "top_k",
    "adaptive_target": "adaptive_target",
}


def knob_value(knob: str, value: Any) -> Any:
    """A KoboldAI value as ours: they write -1 for "no limit" or "off", and we write 0."""
    if knob == "adaptive_target":  # any negative target is off, and SillyTavern's is -0.01
        return 0 if isinstance(value, int | float) and value < 0 else value
    return 0 if value == -1 and knob in ("top_k", "repetition_range", "dry_range") else value
