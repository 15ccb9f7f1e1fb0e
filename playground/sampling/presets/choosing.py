"""Resolve `preset=` or `--preset`, a name or a file, to `Settings`."""

import warnings
from collections.abc import Mapping
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError, PlaygroundWarning, brief, suggestion
from playground.files import read_limited
from playground.sampling.presets import INITIAL_PRESET, PRESETS
from playground.sampling.presets.files import LARGEST_FILE, read_presets
from playground.sampling.settings import KNOBS, Settings

PresetChoice = str | PathLike[str] | None


def open_preset(given: object) -> tuple[Settings, list[str]]:
    """The settings of a built-in preset, a `FILE` or a `FILE#NAME`, with notices of what was left out."""
    if given is None:
        return Settings(), []
    if not isinstance(given, str | PathLike):
        raise PlaygroundError(f"preset must be a preset's name or the path of its file, not {brief(given)}.")
    built_in = {name.lower(): settings for name, settings in PRESETS.items()}
    if isinstance(given, str) and given.lower() in built_in:
        return built_in[given.lower()], []
    whole = str(given)
    for cut in (len(whole), *(at for at, character in enumerate(whole) if character == "#")):
        if isfile(whole[:cut]):  # noqa: PTH113, as Path's would raise for a name that is too long
            return _from_file(Path(whole[:cut]), whole[cut + 1 :])
    raise PlaygroundError(
        f"There is no preset and no file {brief(whole, 200)}{suggestion(whole, built_in)}; "
        f"give a preset file, or one of {', '.join(PRESETS)}."
    )


def with_preset(preset: PresetChoice, knobs: Mapping[str, Any]) -> Settings:
    """A preset's sampling settings, overridden by `knobs`. It warns of what a preset file could not carry over."""
    settings, notices = open_preset(preset)
    for notice in notices:
        warnings.warn(notice, PlaygroundWarning, stacklevel=3)
    return settings.but(**knobs)


def public(settings: Settings) -> Settings:
    """Return the settings for the page's initial controls, or refuse a secret, which every visitor would see."""
    if name := next(iter(settings.secrets), None):
        raise PlaygroundError(f"{name} is a secret, and every visitor gets the opening knobs; type it on the page.")
    return settings


def dropped_from_opening(knobs: Mapping[str, Any]) -> str:
    """The values of the page's default preset that these sampling parameters omit, such as "top-p 0.95", or ""."""
    lost = {name: value for name, value in PRESETS[INITIAL_PRESET].changed().items() if name not in knobs}
    return " and ".join(f"{KNOBS[name].title.lower()} {value}" for name, value in lost.items())


def _from_file(path: Path, name: str) -> tuple[Settings, list[str]]:
    presets = read_presets(read_limited(path, LARGEST_FILE), path.name)
    chosen = next((preset for preset in presets if not name or preset.name.lower() == name.lower()), None)
    names = brief([preset.name for preset in presets], 300)
    if chosen is None:
        raise PlaygroundError(f"{path.name} has no preset {brief(name)}; choose from {names}.")
    notices = [f"Not carried over from {path.name}: {'; '.join(chosen.not_carried)}."] if chosen.not_carried else []
    if len(presets) > 1 and not name:
        notices.append(f"{path.name} holds {names}, and the first is used; name another as {path.name}#NAME.")
    return chosen.settings, notices
