"""Handle request fields that no route reads: each is refused or gets a notice."""

import re
from collections.abc import Container, Mapping
from typing import Any

from playground.errors import PlaygroundError, brief
from playground.sampling.settings import DEFAULTS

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


def _is_set(name: str, value: Any) -> bool:
    """Whether a field's value switches something on. Clients send every field, with 0, false or null for off."""
    if name in _USUALLY_TRUE:
        return value is False
    return bool(value or (value == 0 and DEFAULTS.get(name)))


def unknown_field_notices(fields: Mapping[str, Any] | None, known: Container[str] = ()) -> list[str]:
    """A notice of the unknown fields that are set. A constraint on the text is refused, as it must never be dropped."""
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
