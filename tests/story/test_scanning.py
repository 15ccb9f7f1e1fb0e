import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.story import Entry, Story
from playground.story.context import active_entries, assemble
from playground.story.patterns import PatternIndex, TimedSearch, compiled
from playground.story.scanning import Scanner


def with_pattern(key, text):
    return Story(prompt=text, entries=[Entry(keys=[key], content="Lore.", patterns=True)])


def test_chance_follows_the_seed_and_the_turn():
    story = Story(entries=[Entry(constant=True, content="Lore.", probability=odds) for odds in (0, 25, 25, 100)])
    rolls = [[place for place, _ in active_entries(story, seed=seed)] for seed in range(1000)]
    assert [sum(place in roll for roll in rolls) for place in range(4)] == pytest.approx([0, 250, 250, 1000], rel=0.15)
    assert 35 < sum(roll == [1, 2, 3] for roll in rolls) < 95
    assert len({active_entries(story.model_copy(update={"actions": ("a",) * n}), seed=1) for n in range(20)}) > 1
    assert active_entries(story)[0] == (1, "constant, if it wins its 25% chance")


def test_a_run_rolls_as_its_seed_says_and_goes_on_alike(byte_model):
    entries = [Entry(constant=True, content=letter, probability=50) for letter in "abcdefghijkl"]
    story, knobs = Story(prompt="Once", entries=entries), {"max_new_tokens": 8, "ban_eos": True}
    run = byte_model.generate(story=story, **knobs)
    ids = list(run.samples[0].token_ids)
    context = assemble(story, byte_model.tokenizer, 100, seed=run.seed).ids
    plain = byte_model.generate(context, seed=run.seed, **knobs)
    assert plain.samples[0].logprobs == pytest.approx(run.samples[0].logprobs, abs=1e-4)
    rest = byte_model.generate(story=story, seed=run.seed, written=ids[:4], **knobs)
    assert rest.samples[0].logprobs[:4] == pytest.approx(run.samples[0].logprobs[4:], abs=1e-4)


@given(st.text("aB \n", max_size=9), st.text("aB \n", max_size=5), st.sampled_from(["a", "Ab", "b a"]), st.booleans())
def test_a_key_that_the_output_completes_counts_as_if_it_had_been_typed(text, output, key, whole_words):
    story = Story(case_sensitive=False, entries=[Entry(keys=[key], content="Lore.", whole_words=whole_words)])
    assert active_entries(story, text, output) == (active_entries(story, text) or active_entries(story, text + output))


@pytest.mark.parametrize(
    ("key", "fires"),
    [
        ("/WOL(f|ves)/i", True),
        ("/WOLVES/", False),
        ("/(?<!no )wolves/", True),
        (r"/(?<twice>o)\k<twice>n/", True),
        (r"/ran[^]to \u{74}he/u", True),
        ("/^to/", False),
        ("/^to/m", True),
        ("moon & /wol.es/", True),
        ("moon & sun", False),
    ],
)
def test_patterns_are_javascripts(key, fires):
    assert bool(active_entries(with_pattern(key, "The wolves ran\nto the moon"))) == fires


def test_without_the_option_a_key_is_only_text():
    story = Story(prompt="a", entries=[Entry(keys="/a/", content="Lore.")])
    assert (bool(active_entries(story)), bool(active_entries(story, " /a/"))) == (False, True)


@pytest.mark.parametrize(
    ("key", "words"),
    [("/(a|aa)+$/", "take too long"), ("/((a{999}){999}){999}/", "repeats too much"), ("/(/", "repair")],
)
def test_a_pattern_cannot_stall_the_server(key, words):
    began = time.process_time()
    with pytest.raises(PlaygroundError, match=words):
        active_entries(with_pattern(key, "a" * 99 + "!"))
    assert time.process_time() - began < 3


WORDS = st.text("abAς ", min_size=1, max_size=6).filter(str.strip)


@given(st.lists(st.tuples(WORDS, WORDS, st.booleans(), st.booleans()), max_size=6), WORDS, WORDS)
def test_the_index_of_keys_misses_no_entry_that_the_output_changes(rows, text, output):
    entries = [
        Entry(keys=(key,), anti_keys=(anti,), content="x", whole_words=whole, case_sensitive=exact)
        for key, anti, whole, exact in rows
    ]
    story = Story(prompt=text, entries=tuple(entries))
    plain = Scanner(story)
    plain._touched_by = lambda _: set(range(len(entries)))
    assert Scanner(story).active(output) == plain.active(output)


_PIECES = [
    *"ab sSiIſıİßẞσς()()||?*+.^$[]{}",
    "(?:",
    "(?=",
    "(?<!",
    "(?<n>",
    "{0,2}",
    "{2}",
    "{,1}",
    "{e<=1}",
    "[^a]",
    "[^]",
]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(
    pieces=st.lists(st.sampled_from([*_PIECES, r"\b", r"\.", r"\x61", r"\1", "ab", "(a|bs)"]), min_size=1, max_size=6),
    texts=st.lists(st.text("ab sSiIſıİßẞσςΣ.]", max_size=6), max_size=8),
    flags=st.sampled_from(["", "i"]),
)
def test_the_index_of_patterns_misses_no_match(pieces, texts, flags):
    index = PatternIndex([(key := f"/{''.join(pieces)}/{flags}", 7)])
    try:
        pattern = compiled(key)
    except PlaygroundError:
        return
    assert all(index.possible_in(text) == {7} for text in texts if pattern.search(text))


def test_a_token_is_searched_only_for_the_patterns_that_it_may_complete(monkeypatch):
    entries = [
        Entry(keys=[rf"/\b(sir )?name{number}x(s|es)?\s+ran/i"], content="x", patterns=True) for number in range(300)
    ]
    scanner, searched, finds = (
        Scanner(Story(prompt="Then Name7x", entries=entries, dynamic=True)),
        [],
        TimedSearch.finds,
    )
    assert scanner.active() == ()
    monkeypatch.setattr(TimedSearch, "finds", lambda *arguments: searched.append(1) or finds(*arguments))
    assert [index for index, _ in scanner.active("s ran, and NAME12X ran, and name13x stood")] == [7, 12]
    assert len(searched) == 3
