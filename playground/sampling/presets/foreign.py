"""Translate the sampler presets of KoboldAI, NovelAI, SillyTavern and text-generation-webui into our parameters."""

import json
import math
import re
from typing import Any, NamedTuple

from playground.errors import PlaygroundError, brief
from playground.sampling.notices import skipped_by_beams, switches_of, without_idle_knobs
from playground.sampling.presets.kobold_names import KOBOLD_NAMES, knob_value
from playground.sampling.presets.novelai import from_novelai, is_novelai
from playground.sampling.registry import STAGES, ordered, replaced_by
from playground.sampling.settings import DEFAULTS, Settings

_SAME_NAME = (
    *("temperature", "top_k", "top_p", "top_a", "tfs", "min_p", "typical_p", "top_n_sigma", "repetition_penalty"),
    *("presence_penalty", "frequency_penalty", "smoothing_factor", "smoothing_curve", "dynatemp_exponent"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "xtc_threshold", "xtc_probability", "mirostat_eta"),
    *("no_repeat_ngram_size", "guidance_scale", "negative_prompt", "max_new_tokens"),
    *("num_beams", "length_penalty", "penalty_alpha", "adaptive_decay", "encoder_repetition_penalty"),
)
_RENAMED = {
    **{name: name for name in _SAME_NAME},
    **KOBOLD_NAMES,
    "temp": "temperature",
    "presence_pen": "presence_penalty",
    "freq_pen": "frequency_penalty",
    "encoder_rep_pen": "encoder_repetition_penalty",
    "genamt": "max_new_tokens",
    "openai_max_tokens": "max_new_tokens",
}
_LABELS = {"preset", "name", "description", "Preset Category", "Model Name", "Model Type", "Model Size", "uid", "Match"}
# Settings that we lack, at the value where they do nothing. For all others that is zero, false or empty.
_NEUTRAL_ELSEWHERE = {
    **dict.fromkeys(("add_bos_token", "skip_special_tokens", "spaces_between_special_tokens"), True),
    **{"seed": -1, "n": 1},
}
# text-generation-webui's default order, and our name for each stage.
_WEBUI_STAGES = {
    **{name: name for name in ("repetition_penalty", "presence_penalty", "frequency_penalty")},
    **{"dry": "dry_multiplier", "top_n_sigma": "top_n_sigma", "temperature": "temperature"},
    **{"dynamic_temperature": "temperature", "quadratic_sampling": "smoothing_factor"},
    **{name: name for name in ("top_k", "top_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "tfs", "top_a", "min_p")},
    "xtc": "xtc_probability",
}
_SECRET = re.compile("password|proxy|headers|api_?key|url")  # notices end up in logs and screenshots
_MILD_PENALTY = 1.3
_KOBOLD_ORDER = [6, 0, 1, 2, 3, 4, 5]
_ONLY_WEBUI_STYLE = {"typical_p", "sampler_priority", "temperature_last", "freq_pen", "presence_pen", "mirostat_mode"}
_SWITCHES = {"do_sample", "mirostat_mode", "mirostat", "dynamic_temperature", "epsilon_cutoff", "eta_cutoff"}


class Translated(NamedTuple):
    """Another tool's sampler preset, converted to our sampling settings."""

    settings: Settings
    not_carried: tuple[str, ...]  # a line for each thing
    stated: tuple[str, ...]  # the length, if the file has one, even at its default


def translate(preset: dict[str, Any]) -> Translated:
    preset, order = from_novelai(preset) if is_novelai(preset) else (preset, None)
    if not preset.keys() & (_RENAMED.keys() | (_SWITCHES if order is None else set())):
        raise PlaygroundError(
            "It has none of the settings of a KoboldAI, NovelAI, SillyTavern or text-generation-webui preset."
        )
    return _Translation(preset, order).result()


class _Translation:
    def __init__(self, preset: dict[str, Any], novelai_order: list[str] | None) -> None:
        self._left = {key: value for key, value in preset.items() if key not in _LABELS and value is not None}
        self._knobs: dict[str, Any] = {}
        self._lost = [
            f"{key}, which has no value"
            for key, value in preset.items()
            if value is None and (key in _RENAMED or key in _SWITCHES or key == "sampler_order")
        ]
        self._novelai_order = novelai_order
        has_kobold_names = novelai_order is not None or preset.keys() & {"temp", "rep_pen", "typical", "sampler_order"}
        self._is_webui_style = not has_kobold_names or bool(preset.keys() & _ONLY_WEBUI_STYLE)
        if not has_kobold_names:  # text-generation-webui itself
            self._left.setdefault("repetition_penalty_range", 1024)
            self._left.setdefault("dry_penalty_last_n", self._left["repetition_penalty_range"])

    def result(self) -> Translated:
        for key in [key for key in self._left if key in _RENAMED]:
            is_number = type(DEFAULTS[_RENAMED[key]]) in (int, float)
            self._set(_RENAMED[key], self._number(key, 0) if is_number else self._left.pop(key))
        for name in ("epsilon_cutoff", "eta_cutoff"):
            self._set(name, self._number(name, 0) / 10_000)
        self._breakers()
        self._order(dynamic=self._dynamic_temperature())
        self._mirostat()
        self._decoding()
        settings = without_idle_knobs(Settings.of(self._knobs))
        self._lost += [
            key if _SECRET.search(key) else f"{key} = {brief(value, 40)}"
            for key, value in self._left.items()
            if value and value != _NEUTRAL_ELSEWHERE.get(key)
        ]
        stated = ("max_new_tokens",) if "max_new_tokens" in self._knobs else ()
        return Translated(settings, (*self._lost, *self._differences(settings)), stated)

    def _decoding(self) -> None:
        """Drop the parameters that transformers ignores under the preset's `do_sample`, beams or contrastive search."""
        samples, knobs = self._left.pop("do_sample", True) not in (False, "false", "False"), self._knobs
        if knobs.get("num_beams", 1) > 1:
            unused = skipped_by_beams(Settings.of(knobs))
            self._lost += [f"{', '.join(unused)}, as beams do not sample here"] if samples and unused else []
        elif samples:
            unused = ["penalty_alpha"]
            self._lost += ["penalty_alpha, which is used only without do_sample"] if knobs.get("penalty_alpha") else []
        else:
            kept = ("top_k", "penalty_alpha") if knobs.get("penalty_alpha") and knobs.get("top_k", 0) > 1 else ()
            skipped = (stage for stage in STAGES.values() if not stage.in_beam_search)
            unused = [name for name in switches_of(skipped) if name not in kept]
        self._knobs = {name: value for name, value in knobs.items() if name not in unused}
        if not samples and self._knobs.get("num_beams", 1) == 1 and "penalty_alpha" not in self._knobs:
            self._knobs["temperature"] = 0

    def _number(self, key: str, default: float) -> float:
        value = self._left.pop(key, default)
        try:
            if math.isfinite(number := float(value)):
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise PlaygroundError(f"Its {key} is {brief(value)}, which is no number; repair the file.")

    def _set(self, name: str, value: Any) -> None:
        value = knob_value(name, value)
        try:
            Settings.of({name: value})
            self._knobs[name] = value
        except PlaygroundError as error:
            self._lost.append(str(error).rstrip("."))

    def _breakers(self) -> None:
        breakers = self._left.pop("dry_sequence_breakers", None)
        if isinstance(breakers, str):
            try:
                breakers = json.loads(breakers if breakers.lstrip().startswith("[") else f"[{breakers}]", strict=False)
            except (ValueError, RecursionError):
                raise PlaygroundError(
                    "Its dry_sequence_breakers are no list of quoted strings; repair the file."
                ) from None
        self._set("dry_sequence_breakers", breakers)

    def _dynamic_temperature(self) -> bool:
        switched_on = [self._left.pop(key, False) for key in ("dynatemp", "dynamic_temperature")]
        low, high = (
            self._number("min_temp", self._number("dynatemp_low", 1)),
            self._number("max_temp", self._number("dynatemp_high", 1)),
        )
        if any(switched_on):
            if self._knobs.get("temperature", 1) != 1:
                self._lost.append(
                    f"temperature = {self._knobs['temperature']:g}, as the dynamic temperature replaces it"
                )
            self._set("temperature", round((low + high) / 2, 9))
            self._set("dynatemp_range", round((high - low) / 2, 9))
        return any(switched_on)

    def _order(self, dynamic: bool) -> None:
        priority, numbers = self._left.pop("sampler_priority", None), self._left.pop("sampler_order", None)
        last = self._left.pop("temperature_last", False)
        if self._novelai_order is not None:
            stages = [name for name in self._novelai_order if name in ordered("shaping", "truncation")]
            return self._set("sampler_order", [*ordered("penalty"), *stages])
        if isinstance(numbers, str):
            numbers = re.findall(r"[^\s,;\[\]]+", numbers)
        if isinstance(numbers, list):
            numbers = [int(text) if re.fullmatch(r"\s*[0-9]\s*", text := str(entry)) else entry for entry in numbers]
        if not self._is_webui_style or (numbers and not priority and not last):
            return self._set("sampler_order", numbers or _KOBOLD_ORDER)
        if numbers:
            self._lost.append("sampler_order, as text-generation-webui's order is used in its place")
        listed = priority.replace(",", "\n").split() if isinstance(priority, str) else priority or [*_WEBUI_STAGES]
        if not isinstance(listed, list):
            raise PlaygroundError("Its sampler_priority is no list of names; repair the file.")
        names = [name for name in _WEBUI_STAGES if name not in listed]  # unlisted stages run first
        names += [name for name in listed if isinstance(name, str) and name in _WEBUI_STAGES]
        unused = "temperature" if dynamic else "dynamic_temperature"
        order = list(dict.fromkeys(_WEBUI_STAGES[name] for name in names if name != unused))
        self._set("sampler_order", sorted(order, key=lambda stage: stage in ordered("shaping")) if last else order)

    def _mirostat(self) -> None:
        mode, target = self._number("mirostat_mode", self._number("mirostat", 0)), self._number("mirostat_tau", 5)
        if mode in (1, 2):
            self._set("mirostat_tau", target)
            self._set("mirostat_version", int(mode))
        elif mode:
            self._lost.append(f"Mirostat version {mode:g}, as there are only 1 and 2")
        for name in switches_of(replaced_by(STAGES["mirostat_tau"])) if self._knobs.get("mirostat_tau") else ():
            if (value := self._knobs.pop(name, DEFAULTS[name])) != DEFAULTS[name] and self._is_webui_style:
                self._lost.append(f"{name} = {value:g}, as Mirostat replaces it here")

    def _differences(self, settings: Settings) -> list[str]:
        differences = {
            "presence_penalty": "counts only generated tokens here, not the prompt",
            "frequency_penalty": "counts only generated tokens here, not the prompt",
            "no_repeat_ngram_size": "bans before the truncations here, not after",
            "encoder_repetition_penalty": "comes before the truncations here, not after",
        }
        if self._novelai_order is not None and settings.repetition_penalty > _MILD_PENALTY:
            differences["repetition_penalty"] = "was tuned for NovelAI's own models, and may be far too strong"
        return [f"{name} {words}" for name, words in differences.items() if name in settings.changed()]
