"""Warnings about sampling parameters (knobs) that are set but can have no effect, so none is silently ignored."""

from collections.abc import Container, Iterable, Sequence

from playground.sampling.registry import STAGES, Stage, enabled_stages, is_idle, replaced_by
from playground.sampling.settings import DEFAULTS, KNOBS, Scope, Settings


def knobs_in(*scopes: Scope) -> tuple[str, ...]:
    """The names of the sampling parameters with one of these scopes, such as "run" or "network"."""
    return tuple(name for name, knob in KNOBS.items() if knob.scope in scopes)


def without_run_knobs(settings: Settings, also: tuple[str, ...] = ()) -> tuple[Settings, list[str]]:
    """The settings for scoring given tokens: parameters that only steer generation are reset, with a warning."""
    unused = [name for name in settings.changed() if KNOBS[name].scope == "run" or name in also]
    plain = dict.fromkeys(unused) | {"max_new_tokens": max(settings.min_new_tokens, DEFAULTS["max_new_tokens"])}
    return settings.but(**plain), not_used("Nothing is generated here", unused)


def score_notices(settings: Settings) -> list[str]:
    """Warnings of sampling parameters that cannot affect a text's score, which is the seed if nothing is random."""
    if any(stage.origin and stage.random for stage in enabled_stages(settings)):  # it may read `draft.random`
        return []
    return not_used("Nothing is drawn here", [name for name in settings.changed() if name == "seed"])


def network_knobs(settings: Settings) -> Settings:
    """The settings with only the parameters that change the model's raw logits, such as ablation and steering."""
    return Settings.of({name: getattr(settings, name) for name in knobs_in("network")})


def drawing_knobs(settings: Settings, has_story: bool, has_messages: bool) -> list[str]:
    """The sampling parameters that are set but bear only on the draw, and on neither the prompt nor the raw logits.

    Token healing, and a story's length and seed, shape the prompt.
    """
    used = (*knobs_in("network"), "token_healing", *(("max_new_tokens", "seed") if has_story else ()))
    used += ("chat_template_kwargs",) if has_messages else ()
    return [name for name in settings.changed() if name not in used]


def network_knob_notices(settings: Settings, has_story: bool, has_messages: bool) -> list[str]:
    """Warnings of the sampling parameters that have no effect on a call that only computes logits or activations."""
    unused = drawing_knobs(settings, has_story, has_messages)
    return idle_knob_notices(network_knobs(settings)) + not_used("Nothing is drawn here", unused)


def idle_knobs(settings: Settings) -> list[str]:
    """The sampling parameters that are set but only tune another one, which is off."""
    changed = settings.changed()
    return [name for name in changed if is_idle(name, changed)]


def without_idle_knobs(settings: Settings, keep: Container[str] = ()) -> Settings:
    """The settings with the parameters reset that only tune a sampler that is off, except those in `keep`.

    This is for imported presets and requests, which carry another tool's defaults for every sampler.
    """
    while idle := [name for name in idle_knobs(settings) if name not in keep]:
        settings = settings.but(**dict.fromkeys(idle))
    return settings


def skipped_by_beams(settings: Settings) -> list[str]:
    """The sampling parameters that are on but unused by beam search, less those that only tune one of them."""
    skipped = {"seed", *switches_of(stage for stage in STAGES.values() if not stage.in_beam_search)}
    return [name for name in settings.changed() if name in skipped]


def switches_of(stages: Iterable[Stage]) -> list[str]:
    """The names of the sampling parameters that switch these logits processors on."""
    return [name for stage in stages for name in stage.switches]


def idle_knob_notices(settings: Settings) -> list[str]:
    """A warning for each sampling parameter that these settings leave without effect in a generation."""
    changed = settings.changed()
    notices = [f"{name} has no effect while {_all_of(KNOBS[name].prerequisites)} off." for name in idle_knobs(settings)]
    notices += [text for name in changed if (notice := KNOBS[name].notice) and (text := notice(settings))]
    if settings.num_beams > 1:
        return notices + not_used("Beam search does not sample", skipped_by_beams(settings))
    for final in (stage for stage in enabled_stages(settings) if stage.place == "final"):
        skipped = [name for name in switches_of(replaced_by(final)) if not is_idle(name, changed)]
        notices += not_used(f"{final.name} {final.reason}", [name for name in changed if name in skipped])
    return notices


def not_used(reason: str, names: Sequence[str]) -> list[str]:
    """A warning that these sampling parameters are not used, and why, in a list; empty without any."""
    return [f"{reason}, so {_all_of(names)} not used."] if names else []


def _all_of(names: Sequence[str]) -> str:
    return f"{names[0]} is" if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} are"
