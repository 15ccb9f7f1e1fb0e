"""The knobs: their declarations, the order of their stages, their text forms and the reference page."""

from playground.sampling.settings.fields import BASIC, DEFAULTS, KNOBS, Settings, valid_range

__all__ = ["BASIC", "DEFAULTS", "KNOBS", "Settings", "valid_range"]
