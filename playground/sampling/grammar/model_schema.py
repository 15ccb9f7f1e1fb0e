"""A pydantic model's JSON schema, with the rules that pydantic checks but leaves out of its own."""

import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

_WHOLE = "-?(0|[1-9][0-9]*)"
_NUMBER = rf"{_WHOLE}(\.[0-9]+)?"
_KEYS = {"int": _WHOLE, "float": _NUMBER, "decimal": _NUMBER, "bool": "true|false"}
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of")


class ExactSchema(GenerateJsonSchema):
    """A pydantic schema generator that keeps more constraints. One with no JSON Schema keyword keeps its own name."""

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        written, keys = super().dict_schema(schema), schema.get("keys_schema", {})
        if keys.get("type") in _KEYS:
            written["propertyNames"] = {"pattern": f"^({_KEYS[keys['type']]})$"}
            written |= _unsaid(keys, *_BOUNDS)
        return written

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """The schema of a Decimal: a number if it has bounds, and else a string whose pattern limits its digits."""
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if any(name in schema for name in _BOUNDS):
            kinds: list[JsonSchemaValue] = super().decimal_schema(schema)["anyOf"]
            number = next(kind for kind in kinds if kind["type"] == "number")
            if places is not None:
                number.setdefault("multipleOf", 10**-places)
            return number | _unsaid(schema, "max_digits")
        if digits is None:
            splits = [("", "" if places is None else places)]
        else:
            splits = [(digits - after, after) for after in (range(digits) if places is None else [places])]
        return {"type": "string", "pattern": f"^-?({'|'.join(_decimal(*split) for split in splits)})$"}

    def complex_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string", "pattern": rf"^{_NUMBER}([+-][0-9]+(\.[0-9]+)?j)?$"}

    def date_schema(self, schema: Any) -> JsonSchemaValue:
        return super().date_schema(schema) | _unsaid(schema, *_BOUNDS, "now_op")

    def datetime_schema(self, schema: Any) -> JsonSchemaValue:
        naive = {"format": "date-time-local"} if schema.get("tz_constraint") == "naive" else {}
        return super().datetime_schema(schema) | naive | _unsaid(schema, *_BOUNDS, "now_op")

    def time_schema(self, schema: Any) -> JsonSchemaValue:
        return super().time_schema(schema) | _unsaid(schema, *_BOUNDS)

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        return super().timedelta_schema(schema) | _unsaid(schema, *_BOUNDS)

    def url_schema(self, schema: Any) -> JsonSchemaValue:
        return super().url_schema(schema) | _schemes(schema) | {"format": "url"}

    def multi_host_url_schema(self, schema: Any) -> JsonSchemaValue:
        return super().multi_host_url_schema(schema) | _schemes(schema)


def _decimal(before: int | str, after: int | str) -> str:
    """A regex for decimals with at most so many digits before and after the point; "" is any number of them."""
    whole = "0" if before == 0 else f"(0|[1-9][0-9]{{0,{before - 1 if isinstance(before, int) else ''}}})"
    if after == 0:
        return whole
    return whole + rf"(\.[0-9]{{1,{after}}})" + ("" if before == 0 else "?")


def _schemes(schema: Any) -> JsonSchemaValue:
    schemes = schema.get("allowed_schemes")
    return {"pattern": f"^({'|'.join(map(re.escape, schemes))}):"} if schemes else {}


def _unsaid(schema: Any, *names: str) -> JsonSchemaValue:
    return {name: str(schema[name]) for name in names if schema.get(name) is not None}
