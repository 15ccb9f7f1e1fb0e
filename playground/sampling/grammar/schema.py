"""Rewrite a JSON schema as a plain one that llguidance follows, and whose every value fits the original.

All that applies to one value is merged first. An object can then be closed, which would go wrong part by part.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from llguidance import LLMatcher
from pydantic_core import SchemaError, SchemaValidator, core_schema

from playground.errors import brief
from playground.sampling.grammar import patterns
from playground.sampling.grammar.schema_reader import (
    BOUNDS,
    UNFOLLOWED,
    Choice,
    Node,
    SchemaReader,
    constants_of,
    identity,
    refusal,
    strange_keys,
    types_of,
)

UNIQUE = "x-unique"  # in place of uniqueItems, which `UniqueItems` follows
_DEEPEST = 12  # below that, values are written as references, as llguidance reads JSON only to a depth of 128
_HTTP_URL = {"format": "uri", "maxLength": 2083}  # how pydantic writes its HttpUrl
_MOST_NOTICES = 10
_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}


class PlainSchema:
    """A simplified JSON schema. In `root`, each node is a boolean, a reference, an `anyOf` or one value's keywords."""

    def __init__(self, source: Node) -> None:
        self._reader = SchemaReader(source)
        self._options = source["x-guidance"] if isinstance(source.get("x-guidance"), dict) else {}
        self._notices: dict[str, None] = {}
        self._names: dict[tuple[int, ...], str] = {}
        self._written: dict[str, Node] = {}
        self._referred: set[str] = set()
        self._postponed: deque[tuple[Choice, str, str]] = deque()
        self._validators: dict[str, SchemaValidator] = {}
        self.has_unique_items = False
        self._fields: list[tuple[str, Node]] = []  # inner ones first
        body = self._value([source], "", 0)
        while self._postponed:
            choice, field, name = self._postponed.popleft()
            self._written[name] = self._merged(choice, field, 0)
        if source and not body and body is not False:
            self._note("", "it allows any JSON; if it is an example, give its schema")
        self.definitions = {name: self._written[name] for name in sorted(self._referred)}
        self.root: Node = {**({"enum": []} if body is False else body), "$defs": self.definitions}
        self.root |= {"x-guidance": self._options} if self._options else {}
        self.notices = list(self._notices)[:_MOST_NOTICES]
        if len(self._notices) > _MOST_NOTICES:
            self.notices.append(f"json_schema has {len(self._notices) - _MOST_NOTICES} more such places.")

    def located(self, problem: str) -> tuple[str, str]:
        """The field that causes an error of llguidance, found by compiling each alone, and its error message."""
        for field, schema in self._fields:
            own = {key: value for key, value in schema.items() if key in ("type", "allOf", "required")}
            own |= {key: dict.fromkeys(schema.get(key, ()), True) for key in ("properties", "patternProperties")}
            own["additionalProperties"] = schema.get("additionalProperties") is not False
            found = LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(json.dumps(own)))
            if found and found.splitlines()[0].partition(":")[0] in problem:
                return field, found
        return "", problem

    def _note(self, field: str, remark: str) -> None:
        self._notices[f"json_schema{f' at {brief(field)}' if field else ''}: {remark}."] = None

    def _cannot(self, field: str, problem: str) -> None:
        if not self._options.get("lenient"):
            raise refusal(field, problem)
        self._note(field, problem)

    def _value(self, parts: list[Any], field: str, depth: int) -> Any:
        choices = [choice for choice in self._reader.choices(parts, field) if types_of(choice)]
        for union in {id(node): node for choice in choices for node in choice if "oneOf" in node}.values():
            self._check_one_of(union, choices, field)
        options = [self._shared(choice, field, depth) for choice in choices]
        return {"anyOf": options} if len(options) > 1 else options[0] if options else False

    def _shared(self, choice: Choice, field: str, depth: int) -> Node:
        """One alternative's merged JSON schema the first time, and a `$ref` to it later, which also ends recursion."""
        choice = tuple(node for node in choice if node.keys() != {"$ref"})
        key = tuple(map(id, choice))
        if key not in self._names:
            name = self._names[key] = str(len(self._names))
            if depth < _DEEPEST:
                self._written[name] = self._merged(choice, field, depth + 1)
                return self._written[name]
            self._postponed.append((choice, field, name))
        name = self._names[key]
        if self._written.get(name) == {}:
            return {}
        self._referred.add(name)
        return {"$ref": f"#/$defs/{name}"}

    def _merged(self, choice: Choice, field: str, depth: int) -> Node:
        types = types_of(choice)
        if "number" in types:
            types.remove("integer")
        merged: Node = {"type": types} if any("type" in node for node in choice) else {}
        rules = [rule for node in choice for rule in self._own_rules(node, types, field) if rule]
        if "object" in types:
            merged |= self._object(choice, field, depth)
        if "array" in types:
            merged |= self._array(choice, field, depth)
        merged |= {"allOf": [{"type": types} | rule for rule in rules]} if rules else {}
        self._fields.append((field, merged))
        return merged

    def _own_rules(self, node: Node, types: list[str], field: str) -> Iterator[Node]:
        """A node's constraints that involve no subschema: bounds, constants, patterns and formats."""
        for key in UNFOLLOWED:
            if key in node:
                self._cannot(field, f"the keyword {key} cannot be kept to while writing; leave it out")
        for key in strange_keys(node):
            self._note(field, f"{brief(key)} is not a keyword that can be followed, so the text may not keep to it")
        yield {key: node[key] for key in (*BOUNDS, "const", "enum") if key in node}
        if "string" in types:
            yield from ({"pattern": pattern} for pattern in self._patterns(node))
            if (name := node.get("format", "path")) in patterns.LLGUIDANCE_FORMATS:
                yield {"format": name}
            elif name not in (*patterns.FORMATS, *patterns.FREE_FORMATS):
                self._note(field, f"the format {brief(name)} cannot be followed, so any string is written")

    def _patterns(self, node: Node) -> Iterator[str]:
        if "pattern" in node:
            yield from map(patterns.with_ascii_classes, patterns.without_decimal_lookahead(node["pattern"]))
        if node.get("format") in patterns.FORMATS:
            yield patterns.FORMATS[node["format"]]
        if all(node.get(key) == value for key, value in _HTTP_URL.items()):
            yield patterns.WEB_ADDRESS

    def _array(self, choice: Choice, field: str, depth: int) -> Node:
        lists = [  # drafts before 2020 write a tuple's items as a list
            (node["items"], node.get("additionalItems", True))
            if isinstance(node.get("items"), list)
            else (node.get("prefixItems", []), node.get("items", True))
            for node in choice
            if "items" in node or "prefixItems" in node
        ]
        merged: Node = {}
        for place in range(max((len(firsts) for firsts, _ in lists), default=0)):
            parts = [firsts[place] if place < len(firsts) else rest for firsts, rest in lists]
            merged.setdefault("prefixItems", []).append(self._value(parts, f"{field}[{place}]", depth))
        if lists:
            merged["items"] = self._value([rest for _, rest in lists], f"{field}[]", depth)
        if any(node.get("uniqueItems") for node in choice):
            merged[UNIQUE] = self.has_unique_items = True
        return merged

    def _object(self, choice: Choice, field: str, depth: int) -> Node:
        names, key_patterns, is_closed = self._keys(choice, field)
        merged: Node = {"properties": {}, "patternProperties": {}, "required": list(_required(choice))}
        for name, is_allowed in names.items():
            parts = [*self._parts_for(choice, name, field), is_allowed]
            merged["properties"][name] = self._value(parts, f"{field}.{name}" if field else name, depth)
        anywhere = f"{field}.*" if field else "*"
        for pattern in key_patterns:
            parts = [node.get("patternProperties", {}).get(pattern, _rest(node)) for node in choice]
            merged["patternProperties"][patterns.with_ascii_classes(pattern)] = self._value(parts, anywhere, depth)
        merged = {key: value for key, value in merged.items() if value}
        if is_closed:
            merged["additionalProperties"] = False
        elif any(_rest(node) is not True for node in choice):
            merged["additionalProperties"] = self._value(list(map(_rest, choice)), anywhere, depth)
        return merged

    def _keys(self, choice: Choice, field: str) -> tuple[dict[str, bool], list[str], bool]:
        """An object's named keys with whether each is allowed, the patterns of other keys, and whether it is closed."""
        names = dict.fromkeys([*(name for node in choice for name in node.get("properties", ())), *_required(choice)])
        key_patterns = list(dict.fromkeys(pattern for node in choice for pattern in node.get("patternProperties", ())))
        says_otherwise = any("additionalProperties" in node or "unevaluatedProperties" in node for node in choice) or (
            not key_patterns and any(node.get("minProperties", 0) > len(names) for node in choice)
        )
        is_closed = not says_otherwise and any("properties" in node or "patternProperties" in node for node in choice)
        is_closed |= any(node.get("unevaluatedProperties") is False for node in choice)
        rules = [node["propertyNames"] for node in choice if "propertyNames" in node]
        options = self._reader.choices(rules, field)
        allowed = [self._key_rule(option, field) for option in options]
        if None in allowed:
            return dict.fromkeys(names, True), key_patterns, is_closed
        listed = dict.fromkeys(name for rule in allowed if isinstance(rule, list) for name in rule)
        pattern = "|".join(f"(?:{rule})" for rule in allowed if isinstance(rule, str))
        if pattern and key_patterns:
            self._cannot(field, "its keys have both propertyNames and patternProperties; give one pattern")
        fitting = {name: name in listed or bool(pattern and self._matches(pattern, name, field)) for name in names}
        for name in listed:
            if not is_closed or any(self._matches(each, name, field) for each in key_patterns):
                fitting[name] = True
        return fitting, [pattern] if pattern and not is_closed else [], True

    def _key_rule(self, option: Choice, field: str) -> list[str] | str | None:
        """The keys that `propertyNames` lists, or their pattern, or None for any."""
        least = max((node.get("minLength", 0) for node in option), default=0)
        most = min((node["maxLength"] for node in option if "maxLength" in node), default="")
        found = [pattern for node in option for pattern in self._patterns(node)]
        found += [f"^(?s:.){{{least},{most}}}$"] if least or most != "" else []
        for node in option:
            if node.get("format", "path") not in (*patterns.FORMATS, *patterns.FREE_FORMATS):
                self._note(field, f"the keys' format {brief(node['format'])} cannot be followed")
            for key in UNFOLLOWED:
                if key in node:
                    self._cannot(field, f"the keyword {key} cannot be kept to while writing; leave it out")
        if (constants := constants_of(option)) is not None:
            keys = [key if isinstance(key, str) else json.dumps(key) for key in constants]  # as for an IntEnum
            return [key for key in keys if all(self._matches(pattern, key, field) for pattern in found)]
        if len(found) > 1:
            self._cannot(field, "its keys have more than one of a pattern, a format and a length; give one pattern")
        return found[0] if found else None

    def _parts_for(self, choice: Choice, name: str, field: str) -> Iterator[Any]:
        for node in choice:
            self._reader.spend(1 + len(node.get("patternProperties", ())))
            own = [node["properties"][name]] if name in node.get("properties", ()) else []
            own += [
                part for each, part in node.get("patternProperties", {}).items() if self._matches(each, name, field)
            ]
            is_named = any(name in other.get("properties", ()) for other in choice)
            yield from own or [node.get("additionalProperties", True) if is_named else _rest(node)]

    def _matches(self, pattern: str, name: str, field: str) -> bool:
        """Whether a key matches a pattern, in linear time, which `re` would not promise for an untrusted one."""
        if pattern not in self._validators:
            try:
                schema = core_schema.str_schema(pattern=patterns.with_ascii_classes(pattern))
                self._validators[pattern] = SchemaValidator(schema)
            except SchemaError as error:
                cause = re.sub("^error: ", "", str(error).splitlines()[-1].strip())
                raise refusal(field, f"the pattern {brief(pattern)} has an error ({cause})") from None
        return self._validators[pattern].isinstance_python(name)

    def _check_one_of(self, union: Node, choices: list[Choice], field: str) -> None:
        """Refuse a `oneOf` if a value could fit two members, as it is compiled as `anyOf`."""
        if "discriminator" in union or self._options.get("coerce_one_of"):
            return
        everywhere = set.intersection(*(set(map(id, choice)) for choice in choices))
        common = tuple(node for node in choices[0] if id(node) in everywhere)
        members = [[common + each for each in self._reader.choices([part], field)] for part in union["oneOf"]]
        listed = [constants_of(choice) for member in members for choice in member]
        values = [identity(value) for constants in listed for value in constants or ()]
        if None not in listed and len(set(values)) == len(values):  # an enum with titles, perhaps a long one
            return
        for firsts, seconds in combinations(members, 2):
            if not self._are_apart(firsts, seconds, field, 0):
                self._cannot(field, "one value could fit two members of its oneOf; use anyOf, or a tag")
                return

    def _are_apart(self, firsts: list[Choice], seconds: list[Choice], field: str, depth: int) -> bool:
        return all(
            self._excludes(first, second, field, depth) and self._excludes(second, first, field, depth)
            for first in firsts
            for second in seconds
        )

    def _excludes(self, written: Choice, other: Choice, field: str, depth: int) -> bool:
        """Whether no value that is generated for one alternative of a union fits the other."""
        self._reader.spend(1)
        both = written + other
        types, constants = types_of(both), constants_of(both)
        if constants is not None:
            kinds = {_JSON_TYPES.get(type(json.loads(identity(value))), "object") for value in constants}
            types = [name for name in types if name in kinds]
        if types != ["object"] or depth == _DEEPEST:
            return not types
        names, key_patterns, is_closed = self._keys(written, field)
        if not depth and is_closed and not key_patterns and any(name not in names for name in _required(other)):
            return True
        for name in _required(both):
            ours, theirs = (
                self._reader.choices(self._parts_for(each, name, field), field) for each in (written, other)
            )
            if all(self._excludes(first, second, field, depth + 1) for first in ours for second in theirs):
                return True
        return False


def _required(choice: Choice) -> dict[str, None]:
    return dict.fromkeys(name for node in choice for name in node.get("required", ()))


def _rest(node: Node) -> Any:
    """The schema for an object's keys that `properties` does not name."""
    return node.get("additionalProperties", node.get("unevaluatedProperties", True))
