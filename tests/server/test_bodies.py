import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.errors import PlaygroundError
from playground.server.bodies import _parse, long_json, most_values
from playground.server.limits import Limits
from playground.server.routing import to_json

TEXTS = st.text('\\"[]{},:aé\ud800', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
)


def children(value):
    return [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []


def depth(value):
    return isinstance(value, list | dict) + max(map(depth, children(value)), default=0)


def count(value):
    return 1 + sum(map(count, children(value)))


@given(VALUES)
def test_the_count_of_values_is_never_too_low(value):
    assert count(value) - 1 <= most_values(json.dumps(value).encode())


@given(VALUES, st.integers(1, 3), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32-be"]))
def test_a_body_is_parsed_unless_it_nests_too_deep(value, limit, encoding):
    body = json.dumps([value], ensure_ascii=False).encode(encoding, "surrogatepass")
    if depth([value]) <= limit:
        assert _parse(body, Limits(json_depth=limit)) == [value]
    else:
        with pytest.raises(PlaygroundError, match="json-depth"):
            _parse(body, Limits(json_depth=limit))


def test_nesting_that_the_parser_gives_up_on_is_refused_by_the_limit():
    with pytest.raises(PlaygroundError, match="json-depth"):
        _parse(b"[" * 10**6, Limits())


@given(VALUES)
def test_a_long_answer_is_written_as_a_short_one(value):
    assert long_json(value).decode() == to_json(value)
