"""`Knob`, the declaration of one sampling parameter, and `Settings`, a run's validated values for all of them."""

import hashlib
import math
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NoReturn

from pydantic import ConfigDict, Field, SecretStr, TypeAdapter, ValidationError

from playground.errors import PlaygroundError, brief, suggestion

# The sections of the panel, of `--help-all` and of the reference, in their order. Any other title comes after them.
GROUPS = (
    BASIC := "Basics",
    CUSTOM := "Custom samplers",
    TRUNCATION := "Truncation",
    REPETITION := "Repetition",
    SHAPING := "Temperature shaping",
    BANS := "Bans and biases",
    GRAMMAR := "Grammar and chat template",
    GUIDANCE := "Guidance and healing",
    EDITS := "Ablation and steering",
    STOPPING := "Stopping",
    SEARCH := "Samples and beams",
    ORDER := "Schedules and order",
)
UNLIMITED = 10**9  # no practical limit, yet safe in 64-bit arithmetic
HIDDEN = "**********"  # how a secret begins wherever settings are stored or shown

TextForm = Literal["number", "strings", "phrases", "patterns", "biases", "schedule", "order", "text"]
# What a knob acts on: one row of logits, a sequence of them, a whole run, or the network that gives the logits.
Scope = Literal["step", "sequence", "run", "network"]


@dataclass(frozen=True)
class Knob:
    """One sampling parameter. Its validation, slider, flag, API field and documentation all come from this."""

    title: str
    default: Any
    group: str = ""  # if empty, that of its stage's first knob
    slider: tuple[float, float, float] | None = None  # low, high, step; its ends bound the value unless overridden
    _: KW_ONLY
    help: str = ""
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None
    type: Any = None  # a pydantic annotation, if the default's type is not enough
    form: TextForm | None = None  # how it is typed, if it is neither a slider nor a switch
    example: str = ""
    aliases: str = ""  # what papers and other tools call it, for the panel's search box
    off: bool = True  # whether the default means "does nothing"
    common: bool = False  # whether the short `--help` lists it, beside the basics
    scope: Scope = "step"
    secret: bool = False  # whether its text is held as a `SecretStr`, and is never stored or shown
    enables: bool = False  # whether it switches its stage on, as the stage's first knob does
    needs: tuple[str, ...] | Callable[[], tuple[str, ...]] = ()  # it has an effect only while one of these is on
    shortened: Callable[[Any], Any] = lambda value: value  # the form of a value that links and presets store
    # These three are called only when the knob is away from its default.
    notice: Callable[["Settings"], str] | None = None  # why it has no effect with these settings, or ""
    refusal: Callable[["Settings"], str] | None = None  # why these settings cannot be run, or ""
    prepare: Callable[["Settings", Any], Any] | None = None  # once a run, with the `TokenSets`, which keep the result

    @property
    def prerequisites(self) -> tuple[str, ...]:
        """The names of the sampling parameters of which one must be on for this one to have an effect."""
        return self.needs() if callable(self.needs) else self.needs

    @property
    def valid_range(self) -> str:
        """A number's bounds in words, such as "at least 0 and at most 1"."""
        words = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
        return " and ".join(f"{words[kind]} {bound}" for kind, bound in self._bounds.items() if bound != UNLIMITED)

    def json_schema(self) -> dict[str, Any]:
        """The sampling parameter's JSON schema for OpenAPI. It has no default, as a route may have its own."""
        return self._adapter.json_schema() | {"title": self.title, "description": self.help}

    def validated(self, name: str, value: Any) -> Any:
        """The value in this sampling parameter's own type. A bad one is refused under `name`."""
        if self.secret and isinstance(value, SecretStr):
            value = value.get_secret_value()
        try:
            valid = self._adapter.validate_python(value)
            return SecretStr(valid) if self.secret and valid else valid
        except ValidationError as error:
            problem = error.errors()[0]
        if self.secret:
            raise PlaygroundError(f"{name} must be text, of whole characters.")
        given = brief(problem["input"])
        if problem["type"] == "value_error":
            raise PlaygroundError(f"{name} {problem['ctx']['error']}.")
        if bounds := self.valid_range:
            kind = "a number" if isinstance(self.default, float) else "a whole number"
            bounds += f" and at most {UNLIMITED}" if problem.get("ctx", {}).get("le") == UNLIMITED else ""
            raise PlaygroundError(f"{name} must be {kind} that is {bounds}, not {given}.")
        raise PlaygroundError(f"{name} cannot take {given}: {problem['msg'].lower().replace('tuple', 'list')}.")

    @cached_property
    def _bounds(self) -> dict[str, Any]:
        low, high, _ = self.slider or (None, None, None)
        lower = {"gt": self.gt} if self.gt is not None else {"ge": low if self.ge is None else self.ge}
        upper = {"lt": self.lt} if self.lt is not None else {"le": high if self.le is None else self.le}
        return {kind: bound for kind, bound in (lower | upper).items() if bound not in (None, -math.inf, math.inf)}

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        annotation: Any = Annotated[self.type or type(self.default), Field(**self._bounds)]
        return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


# Live views of the registry: read them when needed, and never copy them at import time. The registry replaces their
# `data` whole, so another thread may be iterating.
KNOBS: UserDict[str, Knob] = UserDict()
DEFAULTS: UserDict[str, Any] = UserDict()


def is_hidden(secret: SecretStr) -> bool:
    """Whether a secret value is only the asterisks that replace it in stored or shared settings."""
    return secret.get_secret_value().startswith(HIDDEN)


class Settings:
    """A run's sampling parameters: an immutable, validated value for each knob, as the attribute of its name."""

    _changed: dict[str, Any]

    def __init__(self, /, **knobs: Any) -> None:
        self.__setstate__(knobs)

    @classmethod
    def of(cls, knobs: Mapping[str, Any]) -> "Settings":
        """Validated settings from a dict of sampling parameters by name. `None` stands for a default."""
        return cls(**{str(name): value for name, value in knobs.items()})

    def changed(self) -> dict[str, Any]:
        """The sampling parameters that differ from their defaults, by name, in the order that the page shows them."""
        return dict(self._changed)

    @property
    def secrets(self) -> dict[str, SecretStr]:
        """The secret sampling parameters that are set, such as the watermark key, by name."""
        return {name: value for name, value in self._changed.items() if isinstance(value, SecretStr)}

    def shareable(self) -> dict[str, Any]:
        """The non-default sampling parameters, with a placeholder for each secret. A run refuses the placeholder."""
        return self._changed | dict.fromkeys(self.secrets, HIDDEN)

    def resumable(self) -> dict[str, Any]:
        """The non-default sampling parameters for a resume log, with a two-byte checksum in place of each secret.

        That is enough to notice another secret, and too little to find it.
        """
        sums = {name: hashlib.sha256(own.get_secret_value().encode()).hexdigest() for name, own in self.secrets.items()}
        return self._changed | {name: HIDDEN + digest[:4] for name, digest in sums.items()}

    def but(self, /, **knobs: Any) -> "Settings":
        """A copy with these sampling parameters replaced."""
        return Settings(**self._changed | knobs)

    def __setstate__(self, knobs: Mapping[str, Any]) -> None:
        """Validate and store the sampling parameters. Unpickling does too, so a process that lacks one says so."""
        known = KNOBS.data
        for name in knobs:
            if name not in known:
                hint = suggestion(name, known) or "; docs/knobs.md lists them all"
                raise PlaygroundError(
                    f"There is no knob {brief(name)}{hint}. A custom sampler must be defined first, or given with "
                    "--sampler."
                )
        values, changed = vars(self), {}
        for name, knob in known.items():
            values[name] = dict(knob.default) if isinstance(knob.default, dict) else knob.default
            if knobs.get(name) is not None and (value := knob.validated(name, knobs[name])) != knob.default:
                values[name], changed[name] = value, known[name].shortened(value)
        values["_changed"] = changed
        for name in changed:
            if (refusal := known[name].refusal) and (message := refusal(self)):
                raise PlaygroundError(message)

    def __reduce__(self) -> tuple[Any, ...]:
        return Settings, (), self._changed

    def __getattr__(self, name: str) -> Any:
        """The default of a sampling parameter that was registered after these settings were made."""
        if name not in DEFAULTS:
            raise AttributeError(f"There is no knob {name!r}.")
        return DEFAULTS[name]

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"Settings never change; use settings.but({name}=...).")

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter((DEFAULTS.data | self._changed).items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self._changed == other._changed

    def __hash__(self) -> int:
        return hash(frozenset(item for item in self._changed.items() if not isinstance(item[1], dict)))

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in self._changed.items())})"
