"""Banned patterns and rewinding: against Python's `re`, and a run in parts against the same run unbroken."""

import contextlib
import random
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.hooks import Rebuild
from playground.request import Request
from playground.sampling.settings import Settings
from playground.sampling.text_forms import from_entries, to_entries
from playground.tokenizer import ByteTokenizer

PROMPT = "Once upon a time"
FEW_LETTERS = {"logit_bias": dict.fromkeys("abc ", 14), "ban_eos": True}
BANS = {"banned_phrases": ["ab", "cc a", "bcb", " c "], "banned_patterns": [r"\bb+a", r"(?i)C[^c]{3}C", "a{3}"]}


class Pieces(ByteTokenizer):
    """Bytes, and some longer tokens, of which two cut a character in half."""

    def __init__(self):
        super().__init__()
        self.pieces += [*map(str.encode, ("ab", "ba ", " a", "é", "Éb\n", "bab")), b"a\xc3", b"\xa9b"]


TOKENS = [*b"abA \n", *range(256, 262)]
PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "é", " ", ".", r"\w", r"\s", "[^a]", "[a-b]", r"\b", r"\B", "^", r"\n"]),
    lambda part: st.one_of(
        st.lists(part, min_size=2, max_size=3).map("".join),
        st.builds("({}|{})".format, part, part),
        st.builds("(?:{}){}".format, part, st.sampled_from(["*", "+", "?", "{2}", "{1,3}?", "{2,}"])),
        st.builds("(?{}:{})".format, st.sampled_from("is"), part),
    ),
    max_leaves=7,
)


def removed(history, patterns):
    tokenizer = Pieces()
    found = playground.explain(np.zeros(len(tokenizer)), history, tokenizer=tokenizer, banned_patterns=patterns)
    return {token for token, knob in enumerate(found.removed_by) if knob}


@settings(max_examples=100)
@given(PATTERNS, st.randoms(use_true_random=False))
def test_the_mask_is_the_tokens_after_which_re_finds_a_match(pattern, rng):
    assume(re._parser.parse(pattern).getwidth()[0])
    history, decode = [], Pieces().decode
    for _ in range(5):
        expected = {token for token in TOKENS if re.search(pattern, decode([*history, token]), re.MULTILINE)}
        assert removed(history, [pattern]).intersection(TOKENS) == expected
        if not (left := sorted(set(TOKENS) - expected)):
            break
        history.append(rng.choice(left))


def test_a_match_across_half_a_character_and_none_that_the_prompt_already_holds():
    assert removed([262], ["aéb"]) == {263}
    assert removed(list(b"a cat"), [r"\bcat\b"]) == set()


@given(st.text(r"ab()[]{}|*+?.^$\-,1dwbi:=<!P", min_size=1, max_size=12))
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_any_pattern_works_or_is_refused(pattern):
    with contextlib.suppress(PlaygroundError):
        assert 4 not in removed([97], [pattern]), "the end of text is no text"
    assert from_entries("banned_patterns", to_entries("banned_patterns", [pattern])) == [pattern]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        *[("a(", "missing \\)"), ("a*", "empty text"), (r"(a)\1", "back-references"), ("a(?=b)", "look-arounds")],
        *[("a$", "of a line"), ("((a{999}){999}){999}", "repeat too much"), ("a(){4000000000}", "repeat too much")],
    ],
)
def test_a_pattern_that_cannot_be_followed_is_refused_before_the_run(byte_model, pattern, cause):
    with pytest.raises(PlaygroundError, match=f"banned_patterns cannot use .*{cause}"):
        byte_model.generate(PROMPT, banned_patterns=[pattern])


def test_a_pattern_on_which_re_would_never_end_is_followed():
    assert removed([97] * 500, ["(a+)+(a|aa)*b"]) == {98, 256, 257, 261}


def test_rewinding_takes_the_beginning_too_and_the_trace_shows_it(tales):
    knobs = {"temperature": 0, "max_new_tokens": 30}
    free = tales.generate(PROMPT, **knobs).text
    knobs["banned_phrases"] = [phrase := free[4:15]]
    assert tales.generate(PROMPT, **knobs).text.startswith(free[:14])
    steps = list(run := tales.generate(PROMPT, rewind_bans=True, **knobs))
    assert run.text.startswith(free[:4])
    assert run.text[4] != free[4]
    (rewind,) = (trace := steps[4].trace).rewinds
    assert (rewind.knob, rewind.text, bytes(rewind.token_ids)) == ("banned_phrases", phrase, phrase.encode())
    assert [line.token_id for line in trace.candidates if line.removed_by == rewind.knob] == [ord(free[4])]
    assert phrase in trace._repr_html_()
    request = Request(PROMPT, Settings(rewind_bans=True, seed=1, **knobs), list(free[:4].encode()))
    assert tales.inspect(request, taken_back=[(rewind.knob, rewind.token_ids[0])])[1] == steps[4].token_id


def test_a_phrase_that_begins_in_the_prompt_or_in_given_tokens_loses_its_last_token(tales):
    knobs = {"temperature": 0, "max_new_tokens": 12}
    free = tales.generate(PROMPT, **knobs).text
    for phrase, given_ in (("time" + free[:8], {}), (free[:8], {"forced": free[:2].encode()})):
        text = tales.generate(PROMPT, banned_phrases=[phrase], rewind_bans=True, **given_, **knobs).text
        assert text.startswith(free[:7])
        assert text[7] != free[7]


def test_a_phrase_that_begins_inside_a_token_takes_that_token(bpe_model):
    knobs = {"seed": 2, "max_new_tokens": 20, "ban_eos": True, "logit_bias": {" the": 6}}
    free = list(bpe_model.generate(PROMPT, **knobs))
    place = next(place for place, step in enumerate(free) if step.piece == " the")
    phrase = "he" + free[place + 1].piece
    steps = list(bpe_model.generate(PROMPT, banned_phrases=[phrase], rewind_bans=True, **knobs))
    assert steps[place].trace.rewinds[0].text == " t" + phrase


@pytest.mark.parametrize(
    "more",
    [
        *[{}, {"rewind_bans": False}, {"temperature": 0}, {"mirostat_tau": 1.5}, {"adaptive_target": 0.3}],
        *[{"regex": "([abc]{1,5} )+"}, {"stop": ["cbba"]}, {"token_healing": True}, {"penalty_alpha": 0.5, "top_k": 2}],
    ],
    ids=str,
)
def test_none_appears_and_continue_equals_an_unbroken_run(bpe_model, more):
    knobs = {"seed": 1, "rewind_bans": True, **FEW_LETTERS, **BANS, **more}
    steps = list(run := bpe_model.generate("Once.", max_new_tokens=40, n=2, **knobs))
    sample, written, rng = run.samples[1], [], random.Random(1)
    assert "".join(step.text for step in steps if step.sample == 1) == sample.text
    assert not re.search("|".join([*BANS["banned_phrases"], r"\bb+a|c[^c]{3}c|aaa"]), sample.text)
    assert any(step.trace.rewinds for step in steps if step.trace) == knobs["rewind_bans"]
    while left := len(sample.token_ids) - len(written):
        size = min(left, rng.randint(1, 9))
        part = bpe_model.generate("Once.", written=written, first_sample=1, max_new_tokens=size, **knobs)
        written += part.samples[0].token_ids
        assert written == sample.token_ids[: len(written)]
        assert len(part.samples[0].token_ids) == size


@pytest.mark.parametrize("pattern", ["(?s).", "(?s)..", "(?s).{9}"])
def test_rewinding_ends_when_every_text_is_banned(byte_model, pattern):
    (sample,) = byte_model.generate("", banned_patterns=[pattern], rewind_bans=True, seed=1, **FEW_LETTERS).samples
    assert sample.finish_reason == "banned"
    assert not re.search(pattern, sample.text)
    assert sample.passes < 129 * (len(sample.token_ids) + 1)


def test_a_dead_end_takes_back_the_token_before_it(byte_model):
    knobs = {"regex": "abc|d", "banned_phrases": ["ax", "bc"], "logit_bias": {"a": 30}, "seed": 1}
    assert byte_model.generate("", **knobs).samples[0].finish_reason == "banned"
    assert byte_model.generate("", rewind_bans=True, **knobs).text == "d"


def test_a_hook_sees_only_settled_tokens_and_may_change_the_prompt(byte_model):
    seen, knobs = [], {"seed": 1, "rewind_bans": True, **FEW_LETTERS, **BANS}

    def on_token(draft):
        seen.append(draft.text)
        return Rebuild(prompt="Other.") if len(seen) == 5 else None

    text = byte_model.generate("Once.", hooks=[SimpleNamespace(on_token=on_token)], max_new_tokens=30, **knobs).text
    assert seen == [text[:size] for size in range(1, 31)]
    assert byte_model.generate("Other.", written=text[:5].encode(), max_new_tokens=25, **knobs).text == text[5:]


@pytest.mark.parametrize("search", [{"num_beams": 3}, {"particles": 4, "power": 4, "seed": 1}])
def test_searches_and_scores_follow_patterns(tales, search):
    knobs = {"max_new_tokens": 25, **search}
    assert re.search("th[ea]", tales.generate(PROMPT, **knobs).text)
    with pytest.warns(playground.PlaygroundWarning, match="rewind_bans has no effect with beams"):
        run = tales.generate(PROMPT, banned_patterns=["th[ea]"], rewind_bans=True, **knobs)
    assert not re.search("th[ea]", run.text)
    assert tales.score("so that", banned_patterns=["th[ea]"]).removed_by.index("banned_patterns") == 5
