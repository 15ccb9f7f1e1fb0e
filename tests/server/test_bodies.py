import json
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from playground.server.bodies import JsonShape, _decoded, _InterruptibleDecoder, long_json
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


def shape_of(body, size):
    shape = JsonShape()
    for start in range(0, len(body), size):
        shape.add(body[start : start + size])
    return shape


@given(VALUES, st.integers(1, 9))
def test_the_shape_is_found_wherever_the_chunks_end(value, size):
    shape = shape_of(json.dumps(value).encode(), size)
    assert shape.depth == depth(value)
    assert count(value) - 1 <= shape.values <= 2 * count(value)


@given(st.text('\\"[]{},:a', max_size=30), st.integers(1, 5))
def test_even_nonsense_has_one_shape(text, size):
    whole, chunked = shape_of(text.encode(), 99), shape_of(text.encode(), size)
    assert (whole.depth, whole.values) == (chunked.depth, chunked.values)


@given(VALUES)
def test_the_interruptible_forms_agree_with_the_quick_ones(value):
    assert long_json(value).decode() == to_json(value)
    assert json.loads(long_json(value), cls=_InterruptibleDecoder) == value


def parsed(text, **options):
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError:
        return "refused"


@given(st.integers(0, 20), st.text("019, \n[]-.e", max_size=8), st.integers(0, 10), st.sampled_from(["]", "1]", ""]))
def test_token_ids_are_parsed_and_refused_as_json_does_it(before, noise, after, end):
    text = "[" + "12, " * before + noise + "7," * after + end
    assert parsed(text, cls=_InterruptibleDecoder) == parsed(text)


@given(VALUES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32-be"]), st.integers(1, 9))
def test_a_body_is_decoded_in_pieces_as_it_would_be_whole(value, encoding, size):
    body = json.dumps([value], ensure_ascii=False).encode(encoding, "surrogatepass")
    with patch("playground.server.bodies._LONG_BODY", size):
        assert json.loads(_decoded(body)) == json.loads(body)
