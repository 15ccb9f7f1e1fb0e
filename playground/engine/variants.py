"""From the ablation and steering knobs to a variant of one model's network."""

from playground.errors import PlaygroundError
from playground.model.config import ModelConfig
from playground.model.interventions import Contrast, Variant
from playground.sampling.settings import Settings
from playground.tokenizer import Tokenizer

_MOST_STEERING_TOKENS = 256  # each text is read in one pass, during which all runs wait


def variant_of(settings: Settings, tokenizer: Tokenizer, config: ModelConfig, cache_salt: int) -> Variant | None:
    parts = sorted(tuple(map(int, name.partition(" ")[2].split("."))) for name in settings.ablate)
    for layer, *head in parts:
        if layer >= config.layers or head >= [config.heads]:
            name = f"head {layer}.{head[0]}" if head else f"mlp {layer}"
            raise PlaygroundError(
                f"ablate names {name}, and this model has layers 0 to {config.layers - 1} with heads 0 to "
                f"{config.heads - 1}; name one of those."
            )
    contrast = _contrast(settings, tokenizer, config, cache_salt)
    if not (parts or contrast):
        return None
    heads = tuple((part[0], part[1]) for part in parts if len(part) == 2)
    mlps = tuple(part[0] for part in parts if len(part) == 1)
    return Variant(heads, mlps, contrast, settings.steer_strength if contrast else 0)


def _contrast(settings: Settings, tokenizer: Tokenizer, config: ModelConfig, cache_salt: int) -> Contrast | None:
    if not (settings.steer_strength and (settings.steer_toward or settings.steer_away)):
        return None
    if settings.steer_layer >= config.layers:
        raise PlaygroundError(f"steer_layer must be at most {config.layers - 1} for this model; choose an earlier one.")
    texts, most = [], min(_MOST_STEERING_TOKENS, config.context - 1)
    for knob in ("steer_toward", "steer_away"):
        text = getattr(settings, knob)
        ids = tokenizer.encode(text, prefix=False)
        if not 0 < len(ids) <= most:
            raise PlaygroundError(f"{knob} has {len(ids)} tokens, and steering needs 1 to {most} in each of its texts.")
        texts.append((tokenizer.start_id, *ids))
    return Contrast(texts[0], texts[1], settings.steer_layer, cache_salt)
