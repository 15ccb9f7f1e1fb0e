"""`playground.sampler`: turns a function into a logits processor, with parameters read from its signature."""

import inspect
import math
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from numbers import Real
from types import FunctionType
from typing import Any, TypeVar, overload

from playground.errors import PlaygroundError, brief, suggestion
from playground.sampling.custom.call import SamplerCall
from playground.sampling.custom.source import digest_of_function, forgets_result
from playground.sampling.registry import Origin, Stage, register_custom
from playground.sampling.settings import CUSTOM, Knob
from playground.sampling.values import Text

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The arguments and request fields that stand beside the knobs, in Python and on the API's routes.
RESERVED = frozenset(
    """
    adapter against allow_origin api_key auth bad_words ban_eos_token banned_strings banned_tokens beam beam_k
    bypass_eos chat_template context contrasts custom_token_bans data description device devices draft
    dry_penalty_last_n ebnf echo edits error examples first_sample forced frmtadsnsp frmtrmblln frmtrmspch frmttriminc
    genkey grammar_string guided_choice guided_grammar guided_json guided_regex heads height history hooks host inline
    judge length lessons library logits logprobs max max_completion_tokens max_context_length max_length max_memory
    max_probability_mass max_tokens memory messages min min_tokens mirostat mirostat_mode model n_cmpl n_keep n_predict
    n_probs negative_logits nsigma num_predict numseqs open_browser options out port post_sampling_probs precision
    preset prompt prompt_length prompts recursive_depth recursive_refresh references regex_pattern render_special
    rep_pen rep_pen_range rep_pen_slope repeat repeat_last_n repeat_penalty repetition_penalty_range response_format
    retfultxt revision root_path sampler_seed samplers seeds self settings share singleline sites soft_prompt
    soft_prompts started stop_sequence stopping_strings story stream stream_options structured_outputs temperature_lens
    text texts tfs_z title token tokenizer tool_choice top_k_lens top_logprobs topa trace trim_stop truncation_length
    typical typical_mass use_alt_rep_pen use_default_badwordsids user versus written
    """.split()  # noqa: SIM905
)
# While a file is being run, its stages collect here, so that one with an error changes nothing.
COLLECTED: ContextVar[list[Stage] | None] = ContextVar("collected", default=None)


@overload
def sampler(function: _Function, /) -> _Function: ...
@overload
def sampler(
    *,
    low: float = ...,
    high: float = ...,
    off: float = ...,
    step: float | None = ...,
    after: str = ...,
    title: str = ...,
    **ranges: tuple[float, ...],
) -> Callable[[_Function], _Function]: ...
def sampler(
    function: Any = None,
    /,
    *,
    low: float = 0,
    high: float = 1,
    off: float = 0,
    step: float | None = None,
    after: str = "temperature",
    title: str = "",
    **ranges: tuple[float, ...],
) -> Any:
    """A decorator that registers `function(logits, value, draft)` as a sampler, with a parameter (knob) of its name.

    The function gets one step's logits as an array, with -inf for removed tokens, and returns new ones. It runs after
    the logits processor `after`, whenever the knob is not at `off`; with `off=False` the knob is a switch, and with a
    whole `step` a count. Each further parameter with a default is a knob too, and `name=(low, high)` gives its range.
    """

    def decorate(function: _Function) -> _Function:
        call, value, further = _read_signature(function)
        help_text, helps = _read_docstring(function, call.keywords)
        if unknown := [name for name in ranges if name not in further]:
            hint = suggestion(unknown[0], [*further, "low", "high", "off", "step", "after", "title"])
            raise PlaygroundError(f"{call.name} has no parameter {unknown[0]} to give a range to{hint}.")
        if not (isinstance(after, str) and after and isinstance(title, str)):
            raise PlaygroundError(f'{call.name} needs after and title as text, such as after="top_k".')
        kind = _annotated(value) or (bool if off is False else int if isinstance(step, int) else float)
        first = _knob(call.name, kind, off, None if kind is bool else (low, high, *([] if step is None else [step])))
        knobs = {call.name: replace(first, title=title or first.title, help=help_text or "A custom sampler.")}
        for name, parameter in further.items():
            span = ranges.get(name)
            is_fraction = isinstance(span, tuple | list) and any(isinstance(end, float) for end in span)
            kind = _annotated(parameter) or (float if is_fraction else type(parameter.default))
            knob = _knob(name, kind, parameter.default, span)
            text = helps.get(name, f"A parameter of {knobs[call.name].title}.")
            knobs[name] = replace(knob, help=text, off=False, needs=(call.name,))
        origin = Origin(digest_of_function(inspect.unwrap(function)))
        new = Stage(
            call.name,
            call,
            "shaping",
            knobs,
            after=after,
            random=call.takes_draft,
            origin=origin,
        )
        if (collected := COLLECTED.get()) is None:
            register_custom([new])
        else:
            collected.append(new)
        return function

    return decorate if function is None else decorate(function)


def _read_signature(function: Any) -> tuple[SamplerCall, inspect.Parameter, dict[str, inspect.Parameter]]:
    """Read a custom sampler's signature: how to call it, the parameter for its main value, and its further ones."""
    plain = inspect.unwrap(function)
    if not isinstance(plain, FunctionType) or not function.__name__.isidentifier():
        raise PlaygroundError(
            f"A sampler is a function made with def, not {brief(function)}; write @playground.sampler(low=0, high=1) "
            "above it."
        )
    name, parameters = function.__name__, list(inspect.signature(function).parameters.values())
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    takes_draft = len(positional) > 2 and (
        positional[2].name == "draft" or positional[2].default is positional[2].empty
    )
    further = {each.name: each for each in parameters[2 + takes_draft :]}
    if len(positional) < 2 or any(each.default is each.empty for each in further.values()):
        raise PlaygroundError(f"{name} must take (logits, value, draft), and then only parameters with defaults.")
    for knob in (name, *further):
        if knob in RESERVED or knob.startswith("limit_"):
            free = f"my_{knob}" if knob == name else f"{name}_{knob}"
            raise PlaygroundError(f"The name {knob} is taken by an option that stands beside the knobs; use {free}.")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", knob) or (knob == name and knob in further):
            raise PlaygroundError(f"{knob} cannot name a knob; use a new name of ASCII letters, digits and inner _.")
    if forgets_result(plain):
        raise PlaygroundError(f"{name} ends in an assignment, whose result would be lost; end it with a return.")
    return SamplerCall(name, function, plain.__code__.co_filename, takes_draft, tuple(further)), positional[1], further


def _read_docstring(function: Any, further: tuple[str, ...]) -> tuple[str, dict[str, str]]:
    """The sampler's help, which is the first paragraph, and that of each parameter with a `name: help` line."""
    text, helps = inspect.getdoc(function) or "", {}
    for name in further:
        if found := re.search(rf"^( *)(?::param )?{name}(?: \(\w+\))?: *(.+(?:\n\1 +\S.*)*)", text, re.MULTILINE):
            helps[name], text = " ".join(found[2].split()), text.replace(found[0], "")
    return " ".join(text.partition("\n\n")[0].split()), helps


def _annotated(parameter: inspect.Parameter) -> type | None:
    return next((kind for kind in (bool, int, float, str) if parameter.annotation in (kind, kind.__name__)), None)


def _knob(name: str, kind: type, default: Any, span: Any) -> Knob:
    """Declare a custom sampler's parameter.

    `span` is (low, high) or (low, high, step); without it, any number is valid.
    """
    title = name.replace("_", " ").capitalize()
    if kind in (bool, str) and span is None and isinstance(default, int if kind is bool else str):
        typed: dict[str, Any] = {"form": "text", "type": Text} if kind is str else {}
        return Knob(title, kind(default), CUSTOM, common=True, **typed)
    if not _is_number(default) or kind in (bool, str):
        raise PlaygroundError(
            f"{name} cannot be a knob at {brief(default)}; a knob is a number, or without a range a switch or a text."
        )
    kind, bounds = int if kind is int else float, dict[str, Any]()
    if span is None:
        span, bounds = (min(0, 2 * default), max(1, 2 * default)), {"ge": -math.inf, "le": math.inf}
    if not (isinstance(span, tuple | list) and len(span) in (2, 3) and all(map(_is_number, span))):
        raise PlaygroundError(f"{name} needs a range of finite numbers, as in (0, 1), not {brief(span)}.")
    low, high, *steps = span
    if low >= high or not low <= default <= high or min(steps, default=1) <= 0:
        raise PlaygroundError(
            f"{name} needs low below high, a step above 0, and its off value or default ({default:g}) within "
            f"{low:g} to {high:g}."
        )
    if kind is int and any(number != int(number) for number in (default, *span)):
        raise PlaygroundError(f"{name} is a whole number, so its range, step and default must be whole too.")
    step = steps[0] if steps else 1 if kind is int else 10.0 ** math.floor(math.log10((high - low) / 100) + 1e-9)
    ends = (int(end) if end == int(end) else float(end) for end in (low, high))  # they are quoted in messages
    return Knob(title, kind(default), CUSTOM, (next(ends), next(ends), kind(step)), common=True, **bounds)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
