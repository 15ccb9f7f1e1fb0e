"""Pydantic types for the sampling parameters that are not plain numbers: strings, biases, schedules and schemas."""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from playground.errors import ItemDict, Items, brief
from playground.sampling.grammar.model_schema import ExactSchema
from playground.sampling.settings import Settings


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _no_empty_entry(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    if any(entry in ("", ()) for entry in entries):
        raise ValueError("must not have an empty entry")
    return entries


def _digits_are_ids(biases: Any) -> Any:
    if not isinstance(biases, Mapping):
        return biases
    return {
        int(key) if isinstance(key, str) and key.isascii() and key.isdigit() else key: bias
        for key, bias in biases.items()
    }


def _component_names(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Heads, MLPs and neurons under their canonical names, such as "head 9.6". It also reads 9.6 and L9H6."""
    names = []
    for entry in filter(str.strip, re.split("[,;]", ",".join(entries))):
        if mlp := re.fullmatch(r"(?ai)\s*mlp\s*(\d{1,4})\s*", entry):
            names.append(f"mlp {int(mlp[1])}")
        elif neuron := re.fullmatch(r"(?ai)\s*neuron\s*(\d{1,4})\.(\d{1,6})\s*", entry):
            names.append(f"neuron {int(neuron[1])}.{int(neuron[2])}")
        elif head := re.fullmatch(r"(?ai)\s*(?:head\s*|L)?(\d{1,4})[.H](\d{1,4})\s*", entry):
            names.append(f"head {int(head[1])}.{int(head[2])}")
        else:
            raise ValueError(f"takes names such as head 9.6, mlp 3 or neuron 3.100, not {brief(entry)}")
    return tuple(dict.fromkeys(names))


def _rising_bounds(schedule: tuple[tuple[float, int], ...]) -> tuple[tuple[float, int], ...]:
    bounds = [bound for _, bound in schedule]
    if any(later <= earlier for earlier, later in pairwise([0, *bounds])):
        raise ValueError(f"needs bounds that start above 0 and rise, not {brief(bounds)}")
    return schedule


def schedule_notice(name: str, settings: Settings) -> str:
    """A warning that a schedule overrides this sampling parameter for the whole generation, or ""."""
    schedule = getattr(settings, f"{name}_schedule")
    if schedule and (bound := schedule[-1][1]) >= settings.max_new_tokens:
        return f"{name} has no effect for the first {bound:,} tokens, as {name}_schedule sets them."
    return ""


def _valid_unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"holds half of a character ({text[error.start]!a})") from None
    return text


def _object_as_text(schema: Any) -> Any:
    """A JSON object as text, from JSON text, a dict, or a pydantic model, which gives its schema."""
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema(schema_generator=ExactSchema)
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False) if isinstance(schema, Mapping) else schema
        is_object = isinstance(text, str) and (not text.strip() or isinstance(json.loads(text), dict))
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON, in line {error.lineno} at column {error.colno} ({error.msg})") from None
    except (TypeError, RecursionError):
        is_object = False
    if not is_object:
        raise ValueError(f"must be a JSON object, not {brief(schema)}")
    return text.strip()


def _template_variables(text: str) -> str:
    names = json.loads(text or "{}")
    for name in ("messages", "add_generation_prompt"):
        if name in names:
            raise ValueError(f"cannot set {name}, which comes from the conversation")
    return text if names else ""


Text = Annotated[str, AfterValidator(_valid_unicode)]
GrammarText = Annotated[Text, Field(max_length=100_000)]
JsonSchema = Annotated[GrammarText, BeforeValidator(_object_as_text)]
TemplateVariables = Annotated[GrammarText, BeforeValidator(_object_as_text), AfterValidator(_template_variables)]
Strings = Annotated[Items[Text], BeforeValidator(_one_or_many), AfterValidator(_no_empty_entry)]
Components = Annotated[Items[Text], BeforeValidator(_one_or_many), AfterValidator(_component_names)]
Phrases = Annotated[Items[Text | Items[int]], BeforeValidator(_one_or_many), AfterValidator(_no_empty_entry)]
Breakers = Annotated[Items[Text | int], BeforeValidator(_one_or_many), AfterValidator(_no_empty_entry)]
Biases = Annotated[ItemDict[Text | int, Annotated[float, Field(ge=-100, le=100)]], BeforeValidator(_digits_are_ids)]
Temperatures = Annotated[Items[tuple[Annotated[float, Field(ge=0, le=1000)], int]], AfterValidator(_rising_bounds)]
TopKs = Annotated[Items[tuple[Annotated[int, Field(ge=0)], int]], AfterValidator(_rising_bounds)]
