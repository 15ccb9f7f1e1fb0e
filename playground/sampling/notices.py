"""Say which knobs were set but can have no effect, so that none is ignored in silence."""

from collections.abc import Container

from playground.sampling.grammar import GRAMMARS
from playground.sampling.registry import PENALTIES, TRUNCATIONS
from playground.sampling.settings import DEFAULTS, KNOBS, Settings

# Mirostat is a truncation that steers itself; others beside it would fight its feedback.
SKIPPED_BY_MIROSTAT = (*TRUNCATIONS, "xtc_probability", "adaptive_target", "penalty_alpha")
SKIPPED_BY_CONTRAST = ("xtc_probability", "adaptive_target")  # they steer a draw, and it makes none

NETWORK_KNOBS = ("ablate", "steer_toward", "steer_away", "steer_layer", "steer_strength")  # they change the logits

_USED_BY_BEAMS = {
    *NETWORK_KNOBS,
    *PENALTIES,
    *GRAMMARS,
    *("max_new_tokens", "min_new_tokens", "max_time", "n", "num_beams", "stop", "ignore_eos", "token_healing"),
    *("guidance_scale", "logit_bias", "banned_phrases", "ban_brackets", "ban_eos", "no_repeat_ngram_size"),
    *("sampler_order", "encoder_repetition_penalty", "chat_template_kwargs"),
}
_ABOUT_A_WHOLE_RUN = (
    *("max_new_tokens", "max_time", "n", "best_of", "num_beams", "length_penalty"),
    *("stop", "ignore_eos", "token_healing", "chat_template_kwargs", *GRAMMARS),
)
_REMOVING = (
    *(*TRUNCATIONS, "top_k_schedule", "xtc_probability", "mirostat_tau", "no_repeat_ngram_size"),
    *("banned_phrases", "ban_brackets", "ban_eos", "min_new_tokens"),
)


def without_run_knobs(settings: Settings, also: tuple[str, ...] = ()) -> tuple[Settings, list[str]]:
    """The settings as far as they bear on given tokens, and a notice of the rest."""
    unused = [name for name in settings.changed() if name in _ABOUT_A_WHOLE_RUN + also]
    plain = {name: DEFAULTS[name] for name in unused} | {
        "max_new_tokens": max(settings.min_new_tokens, DEFAULTS["max_new_tokens"])
    }
    return settings.but(**plain), [f"Nothing is generated here, so {_all_of(unused)} not used."] if unused else []


def score_notices(settings: Settings) -> list[str]:
    """A score's log-probabilities are raw, so the chain shows only in the tokens that it removes."""
    changed = settings.changed()
    removes = any(name in changed for name in _REMOVING) or not all(
        (settings.temperature, *dict(settings.temperature_schedule))
    )
    used = (*NETWORK_KNOBS, "max_new_tokens", *_REMOVING)
    unseen = [
        name
        for name in changed
        if name in ("seed", "adaptive_target", "adaptive_decay") or not (removes or name in used)
    ]
    return (
        [f"A score is of the raw probabilities and of the tokens removed, so {_all_of(unseen)} not used."]
        if unseen
        else []
    )


def network_knobs(settings: Settings) -> Settings:
    """Only the knobs that change the raw logits."""
    return Settings.of({name: getattr(settings, name) for name in NETWORK_KNOBS})


def network_knob_notices(settings: Settings, has_story: bool, has_messages: bool) -> list[str]:
    """For a call that stops at the logits. Token healing, and a story's length and seed, still shape its context."""
    used = (*NETWORK_KNOBS, "token_healing", *(("max_new_tokens", "seed") if has_story else ()))
    used += ("chat_template_kwargs",) if has_messages else ()
    unused = [name for name in settings.changed() if name not in used]
    own = network_knobs(settings)
    return idle_knob_notices(own) + ([f"Nothing is drawn here, so {_all_of(unused)} not used."] if unused else [])


def idle_knobs(settings: Settings) -> list[str]:
    """The knobs that only tune another one, which is off."""
    changed = settings.changed()
    return [name for name in changed if KNOBS[name].needs and changed.keys().isdisjoint(KNOBS[name].needs)]


def without_idle_knobs(settings: Settings, keep: Container[str] = ()) -> Settings:
    """The settings with idle knobs reset, as another tool's defaults are no choice of the user's."""
    while idle := [name for name in idle_knobs(settings) if name not in keep]:
        settings = settings.but(**dict.fromkeys(idle))
    return settings


def skipped_by_beams(settings: Settings) -> list[str]:
    """The sampling knobs that are on. Those that only tune one of them are not listed."""
    return [
        name
        for name in settings.changed()
        if name == "penalty_alpha" or not (name in _USED_BY_BEAMS or KNOBS[name].needs)
    ]


def idle_knob_notices(settings: Settings) -> list[str]:
    changed = settings.changed()
    notices = [f"{name} has no effect while {_all_of(KNOBS[name].needs)} off." for name in idle_knobs(settings)]
    if settings.repetition_slope and settings.repetition_range == 1:
        notices.append("repetition_slope has no effect while repetition_range is 1.")
    for name in ("temperature", "top_k"):
        schedule = getattr(settings, f"{name}_schedule")
        if name in changed and schedule and (bound := schedule[-1][1]) >= settings.max_new_tokens:
            notices.append(f"{name} has no effect for the first {bound:,} tokens, as {name}_schedule sets them.")
    if settings.steer_strength and not (settings.steer_toward or settings.steer_away):
        notices.append("steer_strength has no effect while steer_toward and steer_away are empty.")
    if settings.ban_eos:
        idle = [name for name in ("ignore_eos", "min_new_tokens") if name in changed]
        notices += [f"{name} has no effect while ban_eos is on." for name in idle]
    if settings.num_beams > 1:
        if skipped := skipped_by_beams(settings):
            notices.append(f"Beam search does not sample, so {_all_of(skipped)} not used.")
    elif settings.mirostat_tau:
        skipped = [name for name in changed if name in (*SKIPPED_BY_MIROSTAT, "top_k_schedule")]
        if skipped:
            notices.append(f"mirostat_tau does its own truncation, so {_all_of(skipped)} not used.")
    elif settings.penalty_alpha and settings.top_k:
        if skipped := [name for name in changed if name in SKIPPED_BY_CONTRAST]:
            notices.append(f"penalty_alpha draws nothing, so {_all_of(skipped)} not used.")
        if settings.top_k == 1 or not (settings.temperature or settings.dynatemp_range):
            notices.append("penalty_alpha has no choice while temperature is 0 or top_k is 1.")
    if settings.koboldcpp_penalties and settings.repetition_slope > 1:
        notices.append("repetition_slope has no effect above 1 while koboldcpp_penalties is on.")
    return notices


def _all_of(names: list[str] | tuple[str, ...]) -> str:
    return f"{names[0]} is" if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} are"
