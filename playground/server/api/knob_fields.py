"""Convert the sampling fields of OpenAI, KoboldAI and llama.cpp requests to our sampling parameters (knobs)."""

import json
import re
from collections import ChainMap
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from playground.errors import PlaygroundError, brief
from playground.language_model import LanguageModel
from playground.sampling.presets.foreign import translate
from playground.sampling.presets.kobold_names import KOBOLD_NAMES, knob_value
from playground.sampling.settings import DEFAULTS, KNOBS, Settings
from playground.server.api.constraints import GRAMMAR_FIELDS, grammar_knobs

FILL_CONTEXT = -1  # as `max_new_tokens`; the route works out the length
_RENAMED = {
    **KOBOLD_NAMES,
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "n_predict", "num_predict"), "max_new_tokens"),
    **dict.fromkeys(("stopping_strings", "stop_sequence"), "stop"),
    **{"repeat_penalty": "repetition_penalty", "bypass_eos": "ignore_eos", "sampler_seed": "seed", "tfs_z": "tfs"},
    **{"min_tokens": "min_new_tokens", "n_cmpl": "n", "mirostat": "mirostat_mode", "mirostat_mode": "mirostat_mode"},
}
_PHRASE_FIELDS = ("banned_tokens", "banned_strings")
# KoboldCpp ignores case. These are the spellings that a model writes.
_SPELLINGS = (str, str.lower, str.upper, str.capitalize, str.title)
_WEBUI_ORDER = ("sampler_priority", "temperature_last", "dynamic_temperature")
# The least length and the dynamic temperature come under our names too, and text-generation-webui has no slope.
_WEBUI_SPARES = ("min_length", "dynatemp_low", "dynatemp_high", "rep_pen_slope")
_FOREIGN_FIELDS = dict.fromkeys((*_RENAMED, *GRAMMAR_FIELDS, *_PHRASE_FIELDS, "custom_token_bans", "bad_words"))
KNOB_FIELDS = ChainMap[str, Any](KNOBS, _FOREIGN_FIELDS).keys()  # a live view, as knobs may be registered later
_FAR = 20  # GPT-2's logits lie 39 and more from zero, and the small Pythias' 800 and more
_DISTANCES: WeakKeyDictionary[LanguageModel, float] = WeakKeyDictionary()


def sent_fields(body: BaseModel) -> dict[str, Any]:
    """The request fields that the client set to a value, without the API's defaults."""
    return {name: value for name, value in body if name in body.model_fields_set and value is not None}


def with_defaults(body: BaseModel, renamed: Mapping[str, str]) -> dict[str, Any]:
    """The request fields that the client set, plus the API's defaults for sampling parameters that it left unset."""
    names, sent = {**_RENAMED, **renamed}, sent_fields(body)
    taken = {names.get(name, name) for name in sent}
    return {name: value for name, value in body if value is not None and names.get(name, name) not in taken} | sent


def knobs_of(fields: Mapping[str, Any], renamed: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The sampling parameters that a request's fields set, by our names. `renamed` maps one API's own field names."""
    knobs = _under_our_names(fields, {**_RENAMED, **(renamed or {})}) | grammar_knobs(fields)
    if (mode := knobs.pop("mirostat_mode", None)) is not None:
        if mode not in (0, 1, 2):
            raise PlaygroundError(f"mirostat is {brief(mode)}; send version 1 or version 2, or 0 for none.")
        knobs |= {"mirostat_version": mode} if mode else {}
        knobs["mirostat_tau"] = knobs.get("mirostat_tau", 5) if mode else 0
    if isinstance(breakers := knobs.get("dry_sequence_breakers"), str) and breakers.startswith("["):
        try:
            knobs["dry_sequence_breakers"] = json.loads(breakers)
        except (ValueError, RecursionError):
            raise PlaygroundError("dry_sequence_breakers must be a list, or a JSON string that holds one.") from None
    # No two tokens can both pass a half, which is how clients switch XTC off.
    if isinstance(bar := knobs.get("xtc_threshold"), int | float) and 0.5 < bar <= 1:
        knobs |= {"xtc_threshold": None, "xtc_probability": None}
    phrases = [phrase for name in _PHRASE_FIELDS for phrase in _phrases(name, fields.get(name) or [])]
    bans = [*dict.fromkeys(phrases), *_listed(fields.get("bad_words")), *_ids(fields.get("custom_token_bans") or "")]
    biases = knobs.get("logit_bias")
    pairs = list(biases.items()) if isinstance(biases, dict) else biases
    if isinstance(pairs, list) and all(map(_is_bias, pairs)):
        knobs["logit_bias"] = {token: bias for token, bias in pairs if bias is not False}
        bans += [[token] if str(token).isdecimal() else token for token, bias in pairs if bias is False]
    return knobs | ({"banned_phrases": [*_listed(knobs.get("banned_phrases")), *bans]} if bans else {})


def _under_our_names(fields: Mapping[str, Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    """Rename request fields to our sampling parameters.

    Two fields for one parameter must agree, unless one of them is off. Stop strings are merged.
    """
    knobs: dict[str, Any] = {}
    names: dict[str, str] = {}
    for name, given in fields.items():
        if name in GRAMMAR_FIELDS or not (name in KNOBS or name in renamed):
            continue
        knob = renamed.get(name, name)
        value = _our_value(name, knob, given)
        if knob == "stop":
            earlier = knobs.get(knob, [])
            stops = [stop for stop in _listed(value) if stop not in ("", None)]
            knobs[knob] = earlier if stops == earlier else earlier + stops
        elif knob not in knobs or _is_off(knob, knobs[knob]):
            knobs[knob], names[knob] = value, name
        elif value != knobs[knob] and not _is_off(knob, value):
            first = names[knob]
            raise PlaygroundError(
                f"{first} ({brief(fields[first])}) and {name} ({brief(given)}) mean the same and differ; send one."
            )
    return knobs


def _our_value(name: str, knob: str, value: Any) -> Any:
    if type(value) is not int:
        return knob_value(knob, value)
    if knob == "seed":
        return None if value == -1 or (name == "sampler_seed" and value <= 0) else value % 2**64 if value < 0 else value
    return FILL_CONTEXT if knob == "max_new_tokens" and value in (-1, -2) else knob_value(knob, value)


def _is_off(knob: str, value: Any) -> bool:
    if knob == "max_new_tokens":
        return bool(value == FILL_CONTEXT)
    return bool(value == DEFAULTS[knob] if knob in KNOBS and KNOBS[knob].off else value is None)


def as_in_koboldcpp(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The request fields, adjusted so that bans and penalties work as in KoboldCpp, unless the request opts out."""
    fields = _with_rewinding(fields)
    if fields.get("koboldcpp_penalties") is False:
        return dict(fields)
    changed: dict[str, Any] = {"koboldcpp_penalties": True, "dry_sequence_breakers": (), **fields}
    if isinstance(span := fields.get("rep_pen_range"), int):
        changed["rep_pen_range"] = max(1, span)
    if isinstance(slope := fields.get("rep_pen_slope"), int | float) and slope >= 1:
        changed["rep_pen_slope"] = 0
    return changed


def _with_rewinding(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """The request fields with banned phrases as in KoboldCpp: matched in any case, and undone by backtracking."""
    if fields.get("rewind_bans") is False:
        return fields
    phrases = [phrase for name in _PHRASE_FIELDS for phrase in _phrases(name, fields.get(name) or [], (str,))]
    patterns = [*_listed(fields.get("banned_patterns")), *(f"(?i){re.escape(phrase)}" for phrase in phrases)]
    others = {name: value for name, value in fields.items() if name not in _PHRASE_FIELDS}
    return {"rewind_bans": True, **others, "banned_patterns": patterns}


def as_in_webui(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A request's fields, meant for text-generation-webui, with its sampler order and units converted to ours."""
    changed = {name: value for name, value in fields.items() if name not in (*_WEBUI_ORDER, *_WEBUI_SPARES)}
    for name in ("epsilon_cutoff", "eta_cutoff"):
        if isinstance(cutoff := fields.get(name), int | float) and 0 < cutoff < 10_000:
            changed[name] = cutoff / 10_000
    order = {name: fields[name] for name in _WEBUI_ORDER if name in fields}
    return {"sampler_order": translate({"temperature": 1, **order}).settings.sampler_order} | changed


def _is_bias(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], int | str)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _phrases(name: str, banned: Any, spellings: Sequence[Callable[[str], str]] = _SPELLINGS) -> list[str]:
    if not isinstance(banned, list) or not all(isinstance(phrase, str) for phrase in banned):
        raise PlaygroundError(f"{name} must be a list of strings, not {brief(banned)}.")
    return list(dict.fromkeys(spell(phrase) for phrase in banned if phrase for spell in spellings))


def _ids(banned: Any) -> list[list[int]]:
    try:
        return [[int(token)] for token in (banned.split(",") if isinstance(banned, str) else banned) if token != ""]
    except (TypeError, ValueError, OverflowError):
        raise PlaygroundError(
            f"custom_token_bans must be token ids with commas between them, not {brief(banned)}."
        ) from None


def with_usable_penalty(settings: Settings, chosen: Container[str], model: LanguageModel) -> tuple[Settings, list[str]]:
    """Switch the repetition penalty to its subtractive form if this model needs it. Returns settings and warnings.

    Where logits lie far from zero, dividing them forbids all repeats, and these clients send 1.05 or 1.1 by default.
    `chosen` has the parameters that the client set, whose choice of form stands.
    """
    is_open = settings.repetition_penalty != 1 and settings.num_beams == 1 and "repetition_subtractive" not in chosen
    if not is_open or _distance_from_zero(model) < _FAR:
        return settings, []
    return settings.but(repetition_subtractive=True), [
        "This model's logits lie far from zero, where dividing them would forbid any repeat, so the repetition "
        'penalty divides the probability instead; send "repetition_subtractive": false to keep it on the logits.'
    ]


def _distance_from_zero(model: LanguageModel) -> float:
    """The offset of the model's logits from zero: the least magnitude in their upper half, for an empty prompt."""
    if model not in _DISTANCES:
        logits = model.next_logits("")
        _DISTANCES[model] = max(0.0, float(logits.median()), -float(logits.max()))
    return _DISTANCES[model]
