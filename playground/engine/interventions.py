"""From a request's ablation and steering knobs, and its edits, to an `Intervention` on one model."""

import secrets

from playground.engine.model_info import ModelInfo
from playground.errors import PlaygroundError
from playground.model.interventions import Intervention, MeanOf, Steering, checked_edit
from playground.model.sites import Site
from playground.request import Request
from playground.sampling.settings import Settings
from playground.tokenizer import Tokenizer

_MOST_STEERING_TOKENS = 256  # each text is read in one pass, during which all runs wait


def intervention_of(request: Request, tokenizer: Tokenizer, info: ModelInfo, cache_salt: int) -> Intervention | None:
    """The request's intervention, or None if it leaves the network as it is."""
    settings = request.settings
    ablated = tuple(sorted((_ablated_site(name, info) for name in settings.ablate), key=str))
    steering = _steering(settings, tokenizer, info, cache_salt)
    edits = tuple(checked_edit(info.site(name), edit) for name, edit in request.edits.items())
    if not (ablated or steering or edits):
        return None
    return Intervention(ablated, steering, edits, run_id=secrets.randbits(128) if edits else 0)


def _ablated_site(name: str, info: ModelInfo) -> Site:
    """Where a part is zeroed: a head before the output matrix, and so in Gemma also before the norm after that."""
    site = Site.named(name, info.config)
    return info.site(f"z {site.layer}.{site.unit}" if site.kind == "head" else name)


def _steering(settings: Settings, tokenizer: Tokenizer, info: ModelInfo, cache_salt: int) -> Steering | None:
    if not (settings.steer_strength and (settings.steer_toward or settings.steer_away)):
        return None
    if settings.steer_layer >= (layers := info.config.layers):
        raise PlaygroundError(f"steer_layer must be at most {layers - 1} for this model; choose an earlier one.")
    site, most = info.site(f"resid {settings.steer_layer}"), min(_MOST_STEERING_TOKENS, info.config.context - 1)

    def mean(knob: str) -> MeanOf:
        ids = tokenizer.encode(getattr(settings, knob), prefix=False)
        if not 0 < len(ids) <= most:
            raise PlaygroundError(f"{knob} has {len(ids)} tokens, and steering needs 1 to {most} in each of its texts.")
        return MeanOf((tokenizer.start_id, *ids), site, cache_salt)

    return Steering(mean("steer_toward"), mean("steer_away"), settings.steer_strength)
