"""Schemas, against pydantic and jsonschema."""

import datetime
import enum
import ipaddress
import json
import random
from collections import Counter, deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import jsonschema
import pydantic
import pytest
from pydantic import BaseModel, Field, create_model

from playground import PlaygroundError, PlaygroundWarning
from playground.sampling.settings import Settings
from tests.support.grammars import allows, compiled, random_text


class Colour(enum.Enum):
    RED = "red"
    ROSE = "rose"
    GREEN = "green"


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 12


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel, frozen=True):
    kind: Literal["dog", "pup"]
    barks: bool


class Pack(BaseModel):
    kind: Literal["pack"]
    first: Annotated["Cat | Dog | Pack", Field(discriminator="kind")]


class Feature(BaseModel):
    properties: Cat
    required: bool
    type: Colour = Field(description="A sibling of $ref")
    parent: "Feature | None" = None


class Point(NamedTuple):
    x: int
    y: float


PLAIN = [
    *(set[int], set[str], set[Colour], frozenset[Size], set[bool], set[Dog], set[tuple[bool, bool]]),
    *(set[frozenset[Size]], list[set[Colour]] | None, dict[str, set[Size]], tuple[int, set[bool]]),
    *(pydantic.conset(Colour, min_length=3), pydantic.conset(pydantic.conint(ge=0, le=11), min_length=9)),
    pydantic.conset(pydantic.constr(pattern=r"^[ab]{2}\.txt$"), min_length=2),
    *(dict[Colour, int], dict[Size, Cat], dict[Literal["a"], int], dict[UUID, int], dict[datetime.date, bool]),
    *(dict[pydantic.constr(max_length=2), int], dict[pydantic.constr(pattern=r"^\d+$"), int]),
    Annotated[dict[Colour, int], Field(min_length=1)],
    *(UUID, pydantic.UUID1, pydantic.UUID4, pydantic.UUID7, Path, bytes, pydantic.SecretStr, pydantic.Base64Bytes),
    *(datetime.date, datetime.time, datetime.datetime, pydantic.AwareDatetime, pydantic.HttpUrl, Fraction),
    *(pydantic.IPvAnyAddress, pydantic.IPvAnyNetwork, pydantic.IPvAnyInterface, ipaddress.IPv6Network),
    *(Annotated[Cat | Dog, Field(discriminator="kind")], list[Pack], Cat | Dog, Feature, Point, deque[int]),
    *(Counter[str], dict[str, Any], Literal[1, "a", None], pydantic.confloat(gt=0, le=1), create_model("Empty")),
]
# pydantic's own schema says too little about these.
AS_A_CLASS = [
    *(dict[int, bool], dict[bool, int], dict[float, int], Decimal, complex, pydantic.NaiveDatetime),
    *(pydantic.condecimal(max_digits=4, decimal_places=2), pydantic.condecimal(max_digits=3)),
    *(pydantic.condecimal(max_digits=2, decimal_places=2), pydantic.condecimal(gt=0, le=5, decimal_places=2)),
    *(pydantic.AnyUrl, pydantic.HttpUrl, pydantic.WebsocketUrl, pydantic.PostgresDsn),
]


@pytest.fixture
def of(byte_model):
    return lambda schema, **more: compiled(
        byte_model.tokenizer, "json_schema", Settings(json_schema=schema).json_schema, **more
    )


@pytest.mark.parametrize(("kind", "as_class"), [(kind, False) for kind in PLAIN] + [(k, True) for k in AS_A_CLASS])
def test_what_is_written_for_a_model_is_valid(of, kind, as_class):
    model = create_model("Model", value=(kind, ...))
    grammar = of(model if as_class else model.model_json_schema())
    texts = list(filter(None, (random_text(grammar, seed) for seed in range(12))))
    assert texts
    assert not grammar.notices
    for text in texts:
        model.model_validate_json(text, extra="forbid")
        if kind != dict[Size, Cat]:  # whose schema asks for keys that are numbers
            jsonschema.validate(json.loads(text), model.model_json_schema())


def test_real_tokens_repeat_no_item_and_invent_no_key(pythia):
    class Order(BaseModel):
        colours: set[Colour]
        digits: pydantic.conset(pydantic.conint(ge=0, le=12), min_length=4)
        words: pydantic.conset(pydantic.constr(max_length=3), min_length=3, max_length=4)

    prompt = '{"colours": ["red", "red"], "digits": [1, 1, 1, 1], "words": ["a", "a", "a"], "more": 1}\n' * 3
    schema = Order.model_json_schema()
    for sample in pythia.generate(prompt, json_schema=schema, n=4, seed=1, max_new_tokens=150).samples:
        jsonschema.validate(json.loads(sample.text), schema | {"additionalProperties": False})


A, B = {"properties": {"a": {"type": "null"}}}, {"properties": {"b": {"type": "null"}}}
AB = '{"a":null,"b":null}'
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,2}|(?=[\d.]{1,5}0*$)\d{0,2}\.\d{0,2}0*$)"


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        (A, '{"a":null}', AB),
        (A | {"additionalProperties": True}, AB, '{"a":1}'),
        (A | {"additionalProperties": {"type": "null"}}, AB, '{"b":1}'),
        (A | {"required": ["b"]}, AB, '{"b":1,"c":1}'),
        (A | {"required": ["a"], "minProperties": 2}, AB, '{"a":null}'),
        (A | {"patternProperties": {r"^\d$": {}}}, '{"1":1}', AB),
        ({"type": "object"}, AB, "1"),
        ({"allOf": [A, B]}, AB, '{"c":null}'),
        ({"allOf": [A, B], "unevaluatedProperties": False}, AB, '{"c":null}'),
        ({"$ref": "#/$defs/a b", **B, "$defs": {"a b": A}}, AB, '{"c":null}'),
        ({"$id": "urn:x", "$ref": "#here", "$defs": {"a": A | {"$anchor": "here"}}}, '{"a":null}', AB),
        ({"$id": "http://x/y", "$ref": "z", "$defs": {"a": A | {"$id": "z"}}}, '{"a":null}', AB),
        (A | {"anyOf": [B, {"required": ["c"]}]}, AB, '{"b":null,"c":1}'),
        ({"allOf": [{"properties": {"x": A}}, {"properties": {"x": B}}]}, f'{{"x":{AB}}}', '{"x":{"c":1}}'),
        ({"properties": {"properties": {"type": "object"}}}, f'{{"properties":{AB}}}', AB),
        ({"const": A}, '{"properties":{"a":{"type":"null"}}}', "{}"),
        ({"items": [A], "additionalItems": False}, "[{}]", f"[{AB}]"),
        ({"oneOf": [{"type": "object", "required": [k], **p} for k, p in (("a", A), ("b", B))]}, '{"b":null}', AB),
        ({"uniqueItems": True}, '[1,"1",true,[1],{"a":1}]', "[1,1.0]"),
        ({"uniqueItems": True}, '["a,","a]","a\\"",[1,1]]', '[{"a":1,"b":2},{"b": 2, "a": 1}]'),
        ({"properties": {"a": {"uniqueItems": True}, "b": {}}}, '{"a":[1],"b":[1,1]}', '{"a":[1,1]}'),
        ({"pattern": r"^\s[\d]\W$"}, '" 1é"', '"\u20031é"'),
        ({"pattern": DECIMAL}, '"-12.34"', '"123.4"'),
        ({"pattern": DECIMAL}, '".5"', '"-."'),
        ({"format": "date"}, '"2000-02-29"', '"1900-02-29"'),
        ({"oneOf": [{"const": number, "title": "N"} for number in range(700)]}, "699", "700"),
        ({}, '[1,{"a":"b"}]', "a"),
    ],
)
def test_what_a_schema_allows(of, schema, allowed, refused):
    assert allows(of(schema), allowed)
    assert not allows(of(schema), refused)


def test_a_started_text_counts_towards_unique_items(of):
    assert allows(of({"uniqueItems": True}, started="[1, "), "2]")
    assert not allows(of({"uniqueItems": True}, started="[1, "), "1]")
    with pytest.raises(PlaygroundError, match="an item twice"):
        of({"uniqueItems": True}, started="[1, 1,")


def test_a_long_chain_of_definitions(of):
    links = {f"n{n}": {"properties": {"a": {"$ref": f"#/$defs/n{n + 1}"}}} for n in range(150)}
    grammar = of({"$ref": "#/$defs/n0", "$defs": links | {"n150": {"const": 7}}})
    assert [allows(grammar, '{"a":' * 150 + digit + "}" * 150) for digit in "78"] == [True, False]


@pytest.mark.parametrize(
    "example",
    [
        {"name": "Ada", "age": 36},
        {"title": "Dune", "author": "Herbert"},
        {"type": "person", "name": "Ada"},
        {"id": 1, "items": [{"price": 2}], "total": 2},
        {"name": "Person", "schema": {"type": "object"}},
        {"items": ["a", "b"], "required": True},
    ],
)
def test_an_example_is_no_schema(byte_model, example):
    with pytest.raises(PlaygroundError, match="an example"):
        byte_model.generate("a", json_schema=example)


@pytest.mark.parametrize("empty", [{}, "{}", " { } "])
def test_the_empty_schema_is_any_json(byte_model, empty):
    run = byte_model.generate("a", json_schema=empty, logit_bias={ord("x"): 100, ord("t"): 50}, seed=1)
    assert (run.text, run.notices) == ("true", [])


def at_a_field(rule):
    pet = {"type": "object", "properties": {"name": rule}, "required": ["name"]}
    return {
        "type": "object",
        "properties": {"pets": {"type": "array", "items": pet, "minItems": 1}},
        "required": ["pets"],
    }


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"not": {"const": 1}}, "the keyword not"),
        ({"oneOf": [{"type": "integer"}, {"minimum": 2}]}, "two members of its oneOf"),
        ({"type": "string", "pattern": "^(?=a)"}, "look-around"),
        ({"type": "string", "pattern": r"\ba"}, "word boundary"),
        ({"type": "string", "minLength": 3, "maxLength": 2}, "no value fits it"),
        ({"properties": dict.fromkeys("abc", True), "maxProperties": 2}, "keys that are optional"),
        ({"$ref": "https://example.com/name"}, "names nothing"),
        ({"$ref": "#/properties/pets/items/properties/name"}, "refers to itself"),
        ({"type": "text"}, "type must be one of"),
        ("string", "is no schema"),
    ],
)
def test_what_cannot_be_followed_is_named_with_its_field(of, rule, words):
    with pytest.raises(PlaygroundError, match=rf"json_schema cannot be followed at 'pets(\[\])?\.name': .*{words}"):
        of(at_a_field(rule))


@pytest.mark.parametrize(
    ("kind", "words"),
    [(pydantic.FilePath, "format 'file-path'"), (pydantic.Json[int], "contentSchema"), (pydantic.PastDate, "now_op")],
)
def test_a_rule_outside_json_schema_gets_a_notice(byte_model, kind, words):
    with pytest.warns(PlaygroundWarning, match=f"json_schema at 'value': .*{words}"):
        byte_model.generate("a", json_schema=create_model("Model", value=(kind, ...)), max_new_tokens=1)


def random_schema(chance, depth):
    def inner():
        return random_schema(chance, depth - 1)

    leaves = {
        "type": lambda: chance.choice(["object", "object", "array", "integer", ["object", "null"], "boolean"]),
        "enum": lambda: chance.sample([0, 1, "a", None, {}, [1]], 3),
        "required": lambda: chance.sample("abc", 1),
        "uniqueItems": lambda: True,
        "maxItems": lambda: 3,
        "propertyNames": lambda: chance.choice([{"enum": ["a", "b"]}, {"pattern": "^[ab]$"}, {"maxLength": 1}]),
    }
    branches = {
        "properties": lambda: {name: inner() for name in chance.sample("abc", 2)},
        "patternProperties": lambda: {"^[bd]$": inner()},
        "additionalProperties": lambda: chance.choice([False, inner()]),
        "items": lambda: chance.choice([inner(), {"$ref": "#"}]),
        "prefixItems": lambda: [inner()],
        **dict.fromkeys(("allOf", "anyOf", "oneOf"), lambda: [inner(), inner()]),
    }
    makers = leaves | (branches if depth else {})
    keys = chance.sample(sorted(makers), chance.randint(1, 3)) + ["type"] * (chance.random() < 0.6)
    return {key: makers[key]() for key in keys}


def test_whatever_is_written_fits_the_original_schema(of):
    checked = 0
    for seed in range(200):
        schema = random_schema(random.Random(seed), 2)
        try:
            grammar = of(schema)
        except PlaygroundError:
            continue
        for text in filter(None, (random_text(grammar, seed + turn, 60) for turn in range(3))):
            assert jsonschema.Draft202012Validator(schema).is_valid(json.loads(text)), (schema, text)
            checked += 1
    assert checked > 200
