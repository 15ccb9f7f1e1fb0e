"""The built-in presets: named sampling settings.

They use the subtractive repetition penalty: Pythia's logits reach the hundreds, where dividing
a logit by even 1.1 bans the token outright.
"""

from playground.sampling.settings import Settings

PRESETS: dict[str, Settings] = {
    "Balanced": Settings(temperature=0.8, top_p=0.95),
    "Focused": Settings(
        temperature=0.6, top_k=40, top_p=0.9, repetition_penalty=1.5, repetition_subtractive=True, dry_multiplier=0.8
    ),
    "Storyteller": Settings(
        temperature=0.9,
        min_p=0.03,
        repetition_penalty=1.4,
        repetition_subtractive=True,
        repetition_range=512,
        repetition_slope=1,
        dry_multiplier=0.8,
        ban_brackets=True,
        token_healing=True,
    ),
    "Adventurous": Settings(temperature=1.2, min_p=0.06, xtc_probability=0.5, dry_multiplier=0.8),
    "Mirostat": Settings(mirostat_tau=5),
    "Greedy": Settings(temperature=0),
    "Raw model": Settings(),
}
INITIAL_PRESET = "Balanced"
