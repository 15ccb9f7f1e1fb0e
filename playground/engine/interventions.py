"""Convert a request's ablation and steering parameters, and its activation edits, to an intervention on one model."""

import secrets
from functools import partial

from playground.engine.model_info import ModelInfo
from playground.errors import PlaygroundError
from playground.model.interventions import Intervention, MeanOf, Steering, checked_edit
from playground.model.sites import Site
from playground.request import Request
from playground.sampling.settings import Settings
from playground.tokenizer import Tokenizer

_MOST_TOKENS = 256  # each text is read in one pass, during which all runs wait


def intervention_of(request: Request, tokenizer: Tokenizer, info: ModelInfo, cache_salt: int) -> Intervention | None:
    """The request's ablations, steering and activation edits, checked against the model; None if it has none."""
    settings = request.settings
    ablated = tuple(sorted((_ablated_site(name, info) for name in settings.ablate), key=str))
    mean = partial(_mean_of, settings, tokenizer, info, cache_salt)
    layers = tuple(dict.fromkeys(site._replace(unit=None) for site in ablated))
    reference = mean("ablation_reference", layers) if ablated and settings.ablation_reference else None
    steering = None
    if settings.steer_strength and (settings.steer_toward or settings.steer_away):
        if settings.steer_layer >= (count := info.config.layers):
            raise PlaygroundError(f"steer_layer must be at most {count - 1} for this model; choose an earlier one.")
        sites = (info.site(f"resid {settings.steer_layer}"),)
        steering = Steering(mean("steer_toward", sites), mean("steer_away", sites), settings.steer_strength)
    edits = tuple(checked_edit(info.site(name), edit) for name, edit in request.edits.items())
    if not (ablated or steering or edits):
        return None
    return Intervention(ablated, reference, steering, edits, run_id=secrets.randbits(128) if edits else 0)


def check_needs_no_layers(request: Request, name: str) -> None:
    """Refuse the options that need a network's layers, such as steering or a soft prompt, for a black-box network."""
    settings, use_edits = request.settings, "leave it out, or change a submodule with edits= in Python"
    steers = settings.steer_strength and (settings.steer_toward or settings.steer_away)
    for is_on, knob, needs, remedy in (
        (settings.penalty_alpha, "Contrastive search (penalty_alpha)", "final hidden states", "set it to 0"),
        (request.soft_prompt, "A soft prompt (soft_prompt)", "embeddings", "leave it out"),
        (steers, "Steering (steer_strength)", "residual stream", use_edits),
        (settings.ablate, "Ablation (ablate)", "heads and MLPs", use_edits),
    ):
        if is_on:
            raise PlaygroundError(f"{knob} needs a model's {needs}, and {name} shows only its logits; {remedy}.")


def _ablated_site(name: str, info: ModelInfo) -> Site:
    """The hook point at which a component is ablated. For a head that is `z`, before the output matrix and any norm."""
    site = Site.named(name, info.config)
    return info.site(f"z {site.layer}.{site.unit}" if site.kind == "head" else name)


def _mean_of(
    settings: Settings, tokenizer: Tokenizer, info: ModelInfo, cache_salt: int, knob: str, sites: tuple[Site, ...]
) -> MeanOf:
    ids, most = tokenizer.encode(getattr(settings, knob), prefix=False), min(_MOST_TOKENS, info.config.context - 1)
    if not 0 < len(ids) <= most:
        raise PlaygroundError(f"{knob} has {len(ids)} tokens, and must have 1 to {most}.")
    return MeanOf((tokenizer.start_id, *ids), sites, cache_salt)
