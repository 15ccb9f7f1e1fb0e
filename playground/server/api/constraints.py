"""Read requests' structured-output fields, and refuse or report unknown ones, so that no constraint is dropped."""

import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from playground.errors import PlaygroundError, brief
from playground.sampling.grammar import GRAMMARS
from playground.sampling.settings import DEFAULTS

# vLLM's names inside `structured_outputs`.
_STRUCTURED = {"json": "json_schema", "regex": "regex", "grammar": "grammar", "choice": "choice"}
# Ours, vLLM's older ones, text-generation-webui's, SGLang's and TabbyAPI's.
_NAMES = {
    **{name: name for name in GRAMMARS},
    **{f"guided_{name}": knob for name, knob in _STRUCTURED.items()},
    **{"grammar_string": "grammar", "ebnf": "grammar", "regex_pattern": "regex"},
}
_ANY_OBJECT = {"type": "object"}
_REGEX_MARKS = str.maketrans({mark: "\\" + mark for mark in r"\.+*?()|[]{}^$"})
GRAMMAR_FIELDS = {*_NAMES, "response_format", "structured_outputs"}
# Other servers' features, without which the answer would not be the one that was asked for.
_LACKING = (
    *("suffix", "images", "image_data", "audio", "lora"),
    *("use_memory", "use_story", "use_authors_note", "use_world_info"),
)
_CONSTRAINT = re.compile(r"guided_|grammar|schema|regex|structur|ebnf|constrain|^allowed_|^format$|^response_format$")
_OF_NO_CONSEQUENCE = {
    *("quiet", "cache_prompt", "id_slot", "slot_id", "timings_per_token", "api_type", "api_server"),
    *("guided_decoding_backend", "include_reasoning", "parallel_tool_calls"),
    "num_ctx",  # the context that Ollama is to allocate
}
# For these it is false that asks for something.
_USUALLY_TRUE = {
    *("do_sample", "add_bos_token", "add_special_tokens", "skip_special_tokens", "add_generation_prompt", "trim_stop"),
}


def grammar_knobs(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The grammar, regex or schema that a request's fields ask for, by our parameter's name. Conflicts are refused."""
    knobs: dict[str, Any] = {}
    for knob, value in _constraints(fields):
        if knob == "choice":
            knob, value = "regex", _one_of(value)
        if knobs.setdefault(knob, value) != value:
            raise PlaygroundError(f"{knob} is given twice, under two names and with two values; send one.")
    return knobs


def _constraints(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    named = [(knob, fields[name]) for name, knob in _NAMES.items() if fields.get(name) is not None]
    # Clients that send all their boxes send {} for an empty one. Alone, as in llama.cpp, it asks for JSON.
    yield from ((knob, value) for knob, value in named if value or named == [("json_schema", {})])
    yield from _structured(fields.get("structured_outputs") or {})
    if (schema := _schema_of(fields.get("response_format"))) is not None:
        yield "json_schema", schema


def _structured(options: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(options, dict):
        raise PlaygroundError(f'structured_outputs must be an object such as {{"regex": "a+"}}, not {brief(options)}.')
    for name, value in options.items():
        if value is None or value is False:
            continue
        if name not in (*_STRUCTURED, "json_object"):
            raise PlaygroundError(
                f"structured_outputs has {brief(name)}, which is not supported; "
                f"use {', '.join(_STRUCTURED)} or json_object."
            )
        yield ("json_schema", _ANY_OBJECT) if name == "json_object" else (_STRUCTURED[name], value)


def _one_of(choices: Any) -> str:
    if not (isinstance(choices, list) and choices and all(isinstance(choice, str) for choice in choices)):
        raise PlaygroundError(f"choice must be a list of one or more strings, not {brief(choices)}.")
    return f"({'|'.join(choice.translate(_REGEX_MARKS) for choice in choices)})"


def _schema_of(response_format: Any) -> Any:
    match response_format or {"type": "text"}:
        case {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": schema}} | {
            "type": "json_object" | "json_schema",
            "schema": schema,
        } if schema is not None:
            return schema
        case {"type": "json_object"}:
            return _ANY_OBJECT
    raise PlaygroundError(
        "response_format must be of the type text, json_object, or json_schema with a schema, "
        f"not {brief(response_format)}."
    )


def _is_set(name: str, value: Any) -> bool:
    """Whether a field's value switches something on. Clients send every field, with 0, false or null for off."""
    if name in _USUALLY_TRUE:
        return value is False
    return bool(value or (value == 0 and DEFAULTS.get(name)))


def unknown_field_notices(fields: Mapping[str, Any] | None, known: Container[str] = ()) -> list[str]:
    """A warning that lists a request's unknown fields, if any are set. One that constrains the output raises."""
    unknown = sorted(
        name
        for name, value in (fields or {}).items()
        if _is_set(name, value) and name not in known and name not in _OF_NO_CONSEQUENCE
    )
    for name in unknown:
        if name in _LACKING:
            raise PlaygroundError(f"{name} is not supported by this server; leave it out or switch it off.")
        if _CONSTRAINT.search(name):
            raise PlaygroundError(
                f"{brief(name)} is a constraint that this route cannot follow; leave it out, or send json_schema, "
                "regex or grammar to /v1/completions."
            )
    return [f"These fields are unknown and were not used: {brief(unknown, 500)}."] if unknown else []
