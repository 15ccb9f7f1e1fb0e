"""The prefix cache takes memory only as it proves useful."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.engine.prefix_cache import PrefixCache


def ask(cache, *sequences, awaited=()):
    """One tick, after a pause. Returns each sequence's slots, and how many tokens were computed."""
    cache.next_tick()
    cache.next_tick(awaited)
    paths, computed = [], 0
    for tokens in map(tuple, sequences):
        slots = cache.longest_prefix(tokens)
        missing = tokens[len(slots) :]
        assert cache.reserve(slots, len(missing))
        paths.append(cache.extend(slots, missing) if missing else slots)
        computed += len(missing)
    return paths, computed


def test_prompts_that_never_return_stay_within_the_first_room():
    cache = PrefixCache(1000, size=100)
    assert max(ask(cache, [0, first, *range(40)])[0][0].max() for first in range(50)) < 100


def test_open_sequences_may_take_the_whole_capacity():
    cache, sequences = PrefixCache(1000, size=100), [[first] * 250 for first in range(4)]
    assert [ask(cache, *sequences)[1] for _ in range(2)] == [1000, 0]


@pytest.mark.parametrize(("burst", "kept"), [(400, 400), (600, 1000)])
def test_after_a_burst_of_over_half_the_capacity_the_cache_fills_up(burst, kept):
    cache = PrefixCache(1000, size=100)
    ask(cache, [0] * burst)
    assert max(ask(cache, [first] * 50)[0][0].max() for first in range(1, 50)) == kept - 1


def test_prompts_that_take_turns_are_soon_all_cached():
    cache = PrefixCache(1000, size=100)
    rounds = [sum(ask(cache, [first] * 80)[1] for first in range(5)) for _ in range(3)]
    assert rounds[0] == 400
    assert rounds[1] > 0
    assert rounds[2] == 0


@pytest.mark.parametrize("is_awaited", [False, True])
def test_the_text_of_a_run_that_waits_its_turn_stays_cached(is_awaited):
    cache, waiting = PrefixCache(1000, size=100), (7,) * 60
    ask(cache, waiting)
    for first in range(10, 20):
        ask(cache, [first] * 30, awaited=[waiting] * is_awaited)
    assert (len(cache.walk(waiting)) == 60) == is_awaited


def ticks_of(sequences):
    return st.lists(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), max_size=sequences), max_size=30)


def assert_slots_hold_their_prefixes(cache, ticks):
    """Returns how many sequences found no room."""
    content, refused = {}, 0
    for sequences in ticks:
        cache.next_tick()
        in_use = []
        for tokens in sequences:
            slots = cache.longest_prefix(tuple(tokens))
            known = len(slots)
            if not cache.reserve(slots, len(tokens) - known):
                refused += 1
                continue
            slots = cache.extend(slots, tokens[known:]) if known < len(tokens) else slots
            content |= {slots[end]: tokens[: end + 1] for end in range(known, len(tokens))}
            in_use.append((tokens, slots))
        for tokens, slots in in_use:
            assert [content[slot] for slot in slots] == [tokens[: end + 1] for end in range(len(tokens))]
    return refused


@given(ticks_of(4))
def test_a_slot_always_holds_the_prefix_that_it_is_found_under(ticks):
    assert_slots_hold_their_prefixes(PrefixCache(12), ticks)


@given(ticks_of(3))
def test_a_slot_holds_the_prefix_that_it_is_found_under_while_the_room_grows(ticks):
    assert assert_slots_hold_their_prefixes(PrefixCache(32, size=4), ticks) == 0
