"""Read a JSON schema: check its form, follow its references, and take its unions apart."""

import json
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from playground.errors import PlaygroundError, brief

Node = dict[str, Any]
Choice = tuple[Node, ...]  # schemas that all apply to one value

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
)
UNFOLLOWED = (
    *("not", "if", "contains", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedItems"),
    *("$dynamicRef", "$recursiveRef"),
)
_SHAPES = ("type", "properties", "$ref", "enum", "const", "allOf", "anyOf", "oneOf")
_ONE_SCHEMA = ("additionalProperties", "unevaluatedProperties", "propertyNames", "additionalItems")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(BOUNDS, int | float),
    **dict.fromkeys(_ONE_SCHEMA, dict | bool),
    **dict.fromkeys(("properties", "patternProperties", "$defs", "definitions"), dict),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems", "enum", "required"), list),
    **dict.fromkeys(("$ref", "$id", "$anchor", "pattern", "format"), str),
    "type": str | list,
    "items": dict | bool | list,
    "uniqueItems": bool,
}
_REMARKS = (
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly", "nullable"),
    *("$schema", "$comment", "id", "contentMediaType", "contentEncoding", "discriminator", "propertyOrdering"),
    *("then", "else", "minContains", "maxContains", "$dynamicAnchor", "$recursiveAnchor"),  # idle on their own
)
_KEYWORDS = {*_KINDS, *UNFOLLOWED, *_REMARKS, "const"}
_MOST_WORK = 200_000
_ROOT = "file:///schema"


def strange_keys(node: Node) -> list[str]:
    return [key for key in node if key not in _KEYWORDS and not key.startswith("x-")]


def refusal(field: str, problem: str) -> PlaygroundError:
    return PlaygroundError(f"json_schema cannot be followed{f' at {brief(field)}' if field else ''}: {problem}.")


def types_of(choice: Choice) -> list[str]:
    """The JSON types that all of these schemas allow."""
    allowed = list(TYPES)
    for node in choice:
        own = _listed(node.get("type", allowed))
        allowed = [name for name in allowed if name in own or (name == "integer" and "number" in own)]
    return allowed


def constants_of(choice: Choice) -> list[Any] | None:
    """The values that all of these schemas allow, or None if none has `const` or `enum`."""
    lists = [node["enum"] for node in choice if "enum" in node] + [
        [node["const"]] for node in choice if "const" in node
    ]
    others = [set(map(identity, values)) for values in lists[1:]]
    return [value for value in lists[0] if all(identity(value) in other for other in others)] if lists else None


def identity(value: Any) -> str:
    """A canonical key for a JSON value, the same for values that JSON Schema calls equal, such as 1 and 1.0."""
    whole = json.loads(json.dumps(value), parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n)
    return json.dumps(whole, sort_keys=True)


class SchemaReader:
    """Resolves a JSON schema's references and expands its unions, within a budget of work."""

    def __init__(self, root: Node) -> None:
        has_shape = any(key in root for key in _SHAPES) and _has_real_types(root)
        if (strangers := strange_keys(root)) and not has_shape:
            raise PlaygroundError(
                f"json_schema looks like an example and not a schema, as {brief(strangers[0])} is no keyword; describe "
                'the value, as in {"type": "object", "properties": {"name": {"type": "string"}}}.'
            )
        self._addresses: dict[str, Any] = {_ROOT: root}
        self._bases: dict[int, str] = {}
        self._tags: dict[str, Node] = {}
        self._work = 0
        self._index(root, _ROOT, "")

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise PlaygroundError("json_schema is too complex to follow (too many combinations); simplify it.")

    def choices(self, parts: Iterable[Any], field: str) -> list[Choice]:
        """The alternatives by which a value can fit all these schemas, with references and unions expanded."""
        choices: list[Choice] = [()]
        for part in parts:
            choices = self._both(choices, self._choices(part, field, ()))
        return choices

    def _choices(self, node: Any, field: str, within: tuple[int, ...]) -> list[Choice]:
        if isinstance(node, bool):
            return [()] if node else []
        if id(node) in within:
            raise refusal(field, "it refers to itself with no object or array in between")
        within, own = (*within, id(node)), list[Choice]([(node,)])
        choices: list[Choice] = [()]
        for key, value in node.items():  # in their order, which is that of the properties
            if key == "properties":
                choices, own = self._both(choices, own), [()]
            elif key in ("$ref", "allOf"):
                for part in value if key == "allOf" else [self._target(node, field)]:
                    choices = self._both(choices, self._choices(part, field, within))
            elif key in ("anyOf", "oneOf"):
                options = [choice for option in value for choice in self._choices(option, field, within)]
                choices = self._both(self._both(choices, options), [self._tag(node)])
        return self._both(choices, own)

    def _both(self, firsts: list[Choice], seconds: list[Choice]) -> list[Choice]:
        self.spend(len(firsts) * len(seconds) + (sum(map(len, firsts)) * len(seconds)) // 8)
        return [tuple({id(node): node for node in first + second}.values()) for first in firsts for second in seconds]

    def _tag(self, union: Node) -> Choice:
        """A schema that requires a tagged union's discriminator, even where the member has a default for it."""
        match union.get("discriminator"):
            case {"propertyName": str(name)}:
                return (self._tags.setdefault(name, {"required": [name]}),)
        return ()

    def _target(self, node: Node, field: str) -> Any:
        address = _joined(self._bases[id(node)], node["$ref"])
        if address in self._addresses:
            return self._addresses[address]
        document, pointer = urldefrag(address)
        try:
            target = self._addresses[address if pointer[:1].strip("/") else document]
            for step in unquote(pointer).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise refusal(field, f"$ref {brief(node['$ref'])} names nothing in this schema") from None
        self._index(target, document, field)
        return target

    def _index(self, node: Any, base: str, field: str) -> None:
        if isinstance(node, bool) or id(node) in self._bases:
            return
        if not isinstance(node, dict):
            raise refusal(field, f'{brief(node)} is no schema; write one such as {{"type": "string"}}')
        for key, value in node.items():
            if not isinstance(value, _KINDS.get(key, object)) or (
                key == "required" and not all(isinstance(name, str) for name in value)
            ):
                raise refusal(field, f"{key} cannot be {brief(value)}; if this is an example, give its schema")
        if not _has_real_types(node):
            raise refusal(field, f"type must be one of {', '.join(TYPES)}, not {brief(node['type'])}")
        if "$id" in node:
            self._addresses[address := _joined(base, node["$id"]).removesuffix("#")] = node
            base = urldefrag(address).url
        if "$anchor" in node:
            self._addresses[f"{base}#{node['$anchor']}"] = node
        self._bases[id(node)] = base
        for name, child in _children(node):
            self._index(child, base, ".".join(filter(None, (field, name))))


def _joined(base: str, reference: str) -> str:
    """A reference resolved against a base URI, even a URN, which `urljoin` would forget."""
    return base + reference if reference.startswith("#") else urljoin(base, reference)


def _children(node: Node) -> Iterator[tuple[str, Any]]:
    for key in ("properties", "patternProperties", "$defs", "definitions"):
        yield from node.get(key, {}).items()
    for key in (*_ONE_SCHEMA, "items", "prefixItems", "allOf", "anyOf", "oneOf"):
        yield from (("", child) for child in _listed(node.get(key, [])))


def _has_real_types(node: Node) -> bool:
    return all(name in TYPES for name in _listed(node.get("type", [])))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
