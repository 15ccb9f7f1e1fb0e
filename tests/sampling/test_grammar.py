import json
import random
import re
from itertools import product

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.request import Request
from playground.sampling.settings import Settings
from tests.support.grammars import allows, compiled
from tests.support.models import random_reference

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pets": {"type": "array", "items": {"enum": ["cat", "狼"]}, "maxItems": 2},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
}
PATTERN = r"(the|king)( (the|king)){1,3}!"


@pytest.mark.parametrize("name", ["pythia-70m", "tales-byte"])
def test_a_hundred_hot_samples_validate(name, pythia):
    model = pythia if name == "pythia-70m" else playground.load(name)
    samples = model.generate(
        "A person as JSON:", json_schema=SCHEMA, temperature=1.5, n=100, seed=1, max_new_tokens=500
    ).samples
    assert {sample.finish_reason for sample in samples} == {"stop"}
    for sample in samples:
        jsonschema.validate(json.loads(sample.text), SCHEMA)
    assert len({sample.text for sample in samples}) > 90


@pytest.fixture(scope="module", params=["bpe", "byte", "sentencepiece", "wordpiece", "characters"])
def model(request, tmp_path_factory):
    if request.param not in ("wordpiece", "characters"):
        return request.getfixturevalue(f"{request.param}_model")
    folder = tmp_path_factory.mktemp("model")
    random_reference(vocab_size=64).save_pretrained(folder)
    if request.param == "characters":
        (folder / "characters.json").write_text(json.dumps({"characters": list("theking !\nT")}))
    else:
        (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nthe\nking\nt\nk\n##he\n##ing\n!\n")
    return playground.load(folder, device="cpu")


@pytest.mark.parametrize(
    "knobs", [{"n": 6, "temperature": 2}, {"num_beams": 3, "n": 2}, {"n": 4, "token_healing": True}, {"ban_eos": True}]
)
@pytest.mark.parametrize("prompt", ["", "the!t"])
def test_every_kind_of_tokenizer_with_samples_beams_and_healing(model, knobs, prompt):
    pattern = PATTERN if not prompt else "he " + PATTERN
    for sample in model.generate(prompt, regex=pattern, seed=1, **knobs).samples:
        assert re.fullmatch(pattern, sample.text)
        assert sample.finish_reason == "stop"


def test_continue_and_branches(model):
    whole = model.generate("!", regex=PATTERN, seed=2).samples[0].token_ids
    assert model.generate("!", regex=PATTERN, seed=2, written=whole[:2]).samples[0].token_ids == whole[2:]
    assert (
        model.generate("!", regex=PATTERN, seed=2, written=whole[:1], forced=whole[1:3]).samples[0].token_ids
        == whole[1:]
    )
    with pytest.raises(PlaygroundError, match="regex does not allow '!'"):
        model.generate("!", regex=PATTERN, forced=model.tokenizer.encode_inside("!")[-1:])


def test_the_trace_has_what_the_grammar_took(pythia):
    words, probs = (b" yes", b" no way"), pythia.next_logits("Answer:").double().softmax(-1)
    allowed = [
        token for token, piece in enumerate(pythia.tokenizer.pieces) if any(word.startswith(piece) for word in words)
    ]
    (step,) = pythia.generate("Answer:", regex=" yes| no way", max_new_tokens=1)
    (stage,) = step.trace.stages
    assert (stage.knob, stage.tokens_left) == ("regex", len(allowed))
    assert stage.mass_left == pytest.approx(probs[allowed].sum().item(), rel=1e-4)
    assert all((line.removed_by == "regex") != (line.token_id in allowed) for line in step.trace.candidates)
    trace, _ = pythia.inspect(Request("Answer:", Settings(regex=" yes"), written=pythia.tokenizer.encode(" yes")))
    assert [line.token_id for line in trace.candidates if line.final_probability] == [0]


@pytest.mark.parametrize(
    ("grammar", "pattern"),
    [
        ('# Words that end in s\r\nroot ::= word "s" "."\r\nword ::= [a-s]{1,3}', r"[a-s]{1,3}s\."),
        ('root ::= "(" inner ")"\ninner ::= "x" | "[" inner "]"', r"\(\[*x\]*\)"),
        ('start: NUMBER ("+" NUMBER)?\nNUMBER: /[0-9]/', r"\d(\+\d)?"),
    ],
)
def test_gbnf_and_lark(bpe_model, grammar, pattern):
    samples = bpe_model.generate("a", grammar=grammar, n=8, seed=1).samples
    assert all(re.fullmatch(pattern, sample.text) for sample in samples)
    assert len({sample.text for sample in samples}) > 1


@pytest.mark.parametrize(
    ("knobs", "words"),
    [
        ({"grammar": 'root ::= a\na ::= ("b"\n'}, r"line \d"),
        ({"grammar": 'root ::= a\n\na ::= missing "b"'}, "line 3.*missing"),
        ({"grammar": 'start: a\na: "b" missing'}, "line 2.*missing"),
        ({"grammar": "root ::= " + "(" * 5000}, "too deeply"),
        ({"grammar": "a" * 200_000}, "at most 100000"),
        ({"grammar": "start: x\nx: " + " | ".join(f'x x "{n}" x' for n in range(2500)) + ' | ""'}, "too complex"),
        ({"regex": "a(b"}, "line 1: unclosed group"),
        ({"regex": "(?=a)b"}, "look-around"),
        ({"json_schema": '{\n"type": "object",\n}'}, "line 3"),
        ({"json_schema": '{\n"type": "array",\n"contains": {}}'}, "the keyword contains"),
        ({"regex": r"\bab"}, "line 1: a word boundary"),
        ({"grammar": 'start: a\na: %json {"name": "Ada"}'}, "line 2.*an example"),
        ({"grammar": "start: A0\n" + "".join(f"A{n}: A{n + 1}\n" for n in range(7000)) + 'A7000: "a"'}, "too complex"),
        ({"grammar": "".join(f'a{n} ::= "a"\n' for n in range(1001))}, "too many rules"),
        (
            {"json_schema": {"allOf": [{"anyOf": [{"required": [f"{n}{m}"]} for m in "abcd"]} for n in range(14)]}},
            "too complex",
        ),
        ({"json_schema": [1]}, "JSON object"),
        ({"json_schema": {}, "regex": "a"}, "both set"),
    ],
)
def test_a_bad_grammar_is_refused_before_streaming(pythia, knobs, words):
    with pytest.raises(PlaygroundError, match=words):
        pythia.generate("a", **knobs)


def test_a_long_schema_passes_its_trial(bpe_model):
    names = [f"name number {number}" for number in range(300)]
    assert json.loads(bpe_model.generate("a", json_schema={"enum": names}).text) in names


@given(
    st.lists(
        st.sampled_from(
            [
                "root",
                "::=",
                "start:",
                '"a"',
                '"',
                "[a-",
                "z]",
                "(",
                ")",
                "|",
                "*",
                "{2,",
                "}",
                "\n",
                "x",
                "\\",
                "/",
                "<a>",
            ]
        )
    ).map(" ".join),
    st.sampled_from(["", "root ::= ", "start: "]),
)
def test_any_text_is_a_grammar_or_a_refusal(byte_model, text, opening):
    for knob in ("grammar", "regex") if opening + text else ():  # an empty one is off
        try:
            run = byte_model.generate("a", max_new_tokens=3, seed=1, **{knob: opening + text})
        except PlaygroundError as error:
            assert str(error).startswith(knob)  # noqa: PT017 (either outcome is right)
        else:
            (sample,), grammar = run.samples, compiled(byte_model.tokenizer, knob, opening + text)
            assert sample.finish_reason == due_finish(sample.token_ids, grammar, byte_model.tokenizer.eos_ids)


def due_finish(ids, grammar, ends):
    """The one finish reason that these tokens may have, of at most three. The grammar must allow each."""
    assert all(grammar.allowed(ids[:place], 0)[token] for place, token in enumerate(ids))
    if ids and ids[-1] in ends:
        assert grammar.is_complete(ids[:-1], 0)
        return "stop"
    if len(ids) == 3:
        return "length"
    assert not grammar.allowed(ids, 0).any()
    return "banned"


def grammar_after(started, model):
    return compiled(model.tokenizer, "regex", "né[a-c]{2}!", started)


def test_a_grammar_goes_on_from_a_started_text(byte_model):
    grammar = grammar_after("néa", byte_model)
    assert grammar.allowed([], 0).nonzero()[0].tolist() == list(b"abc")
    assert grammar.allowed(list(b"b"), 0).nonzero()[0].tolist() == list(b"!")
    assert grammar.is_complete(list(b"c!"), 0)
    assert not grammar.is_complete([], 0)
    assert grammar_after("néab!", byte_model).is_exhausted([], 0)


@pytest.mark.parametrize(("started", "words"), [("néx!", "'x!' at character 3"), ("nè", "'è' at character 2")])
def test_a_started_text_that_does_not_fit_is_refused(byte_model, started, words):
    with pytest.raises(PlaygroundError, match=f"regex does not allow {words} of the started text"):
        grammar_after(started, byte_model)


@pytest.mark.parametrize(
    "pattern",
    [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"[\d_]", r"[^\w-]", r"[]\s]", r"[^\S\n]", r"(?i)\w", r"\\d|a"],
)
@pytest.mark.parametrize("knob", ["regex", "grammar"])
def test_classes_are_ascii(byte_model, knob, pattern):
    text = pattern if knob == "regex" else f'// a "/\nstart: "/"? /{pattern}/ # and /'
    grammar, texts = compiled(byte_model.tokenizer, knob, text), [*"1a_-] \n\v༣é\u2003\u212a", r"\d"]
    assert [allows(grammar, text) for text in texts] == [bool(re.fullmatch(pattern, text, re.ASCII)) for text in texts]


@pytest.mark.parametrize(
    ("grammar", "allowed", "refused"),
    [
        ('?start: word\n?word: "a" -> first\n  | "b"', "b", "c"),
        ('// First\r\n!start: "a" "::="\r\n', "a::=", "a"),
        (r'start: "\\d/" /\d/', r"\d/1", "1/1"),
        ('start: "a" %json {"properties": {"b": {"const": "/"}}} /\\d/', 'a{"b":"/"}1', 'a{"c":1}1'),
        ('root ::= start "b"\nstart ::= "a"', "ab", "a"),
        ('start ::= "a" start?\nroot ::= start "b"', "aab", "b"),
        ('root ::= A a a-b a_b 1\nA ::= "1"\na ::= "2"\na-b ::= "3"\na_b ::= "4"\n1 ::= "5"', "12345", "1"),
        (r'root ::= "\u00e9a\u0041\U0001F600\[\x2f" [\u0061-c&&~^-] .', "éaA😀[/&\n", "éaA😀[/d\n"),
        ('root ::= word "s" | "(" root ")"\nword ::= [a-z]+', "(cats)", "(cat)"),
        ('root ::= ("a" | "abc") "bd" | "(" root ")"', "(abd)", "(abc)"),
        ('root ::= "(" root ")" | ' + " | ".join(f'"{n}x"' for n in range(3000)), "(2999x)", "(3000x)"),
    ],
    ids=lambda text: text[:20],
)
def test_what_a_grammar_allows(byte_model, grammar, allowed, refused):
    grammar = compiled(byte_model.tokenizer, "grammar", grammar)
    assert allows(grammar, allowed)
    assert not allows(grammar, refused)


def test_a_recursive_gbnf_grammar_allows_what_its_expression_does(byte_model):
    texts = ["".join(letters) for length in range(6) for letters in product("ab", repeat=length)]
    for chance in map(random.Random, range(40)):
        words = [chance.sample(["a", "ab", "aba", "b", "bb", ""], 2) for _ in range(3)]
        parts = [f'("{one}" | "{other}"){chance.choice(["", "*", "+", "?", "{1,2}"])}' for one, other in words]
        rules = "".join(f"p{number} ::= {part}\n" for number, part in enumerate(parts))
        root = chance.choice(["p0 p1 p2", "(p0 | p1)+ p2", "p0 (p1 | p2)*"])
        grammar = compiled(byte_model.tokenizer, "grammar", f'root ::= {root} | "<" root\n{rules}')
        pattern = re.sub('[" ]', "", re.sub(r"p(\d)", r"{\1}", root).format(*parts))
        assert [text for text in texts if allows(grammar, text)] == [t for t in texts if re.fullmatch(pattern, t)]


@pytest.mark.parametrize(("regex", "texts"), [("a|b", {"a", "b"}), ("a|b{7}|c{7}", {"b" * 7, "c" * 7})])
def test_beams_end_with_their_grammar_and_prefer_the_least_length(byte_model, regex, texts):
    samples = byte_model.generate("a", regex=regex, num_beams=3, n=2, min_new_tokens=5).samples
    assert {(sample.text, sample.finish_reason) for sample in samples} == {(text, "stop") for text in texts}


@pytest.mark.parametrize("fault", ["late", "killed"])
def test_a_trial_that_failed_once_is_made_again(byte_model, monkeypatch, tmp_path, fault):
    names = [f"{fault} number {number}" for number in range(300)]
    (tmp_path / "dies.py").write_text("import os\nos._exit(9)")
    name, value = ("_TRIAL_SECONDS", 0) if fault == "late" else ("_TRIAL", tmp_path / "dies.py")
    with monkeypatch.context() as patch:
        patch.setattr(f"playground.sampling.grammar.matcher.{name}", value)
        with pytest.raises(PlaygroundError, match="too complex to compile"):
            byte_model.generate("a", json_schema={"enum": names})
    assert json.loads(byte_model.generate("a", json_schema={"enum": names}).text) in names


def test_a_loop_in_a_loop_is_followed_through_a_long_text(pythia):
    rules = 'root ::= part*\npart ::= text | "(" root ")"\ntext ::= [^()]+'
    ids = pythia.tokenizer.encode("(" + "the quick brown fox " * 40)
    assert compiled(pythia.tokenizer, "grammar", rules).allowed(ids, 0)[pythia.tokenizer.encode(")")].all()
