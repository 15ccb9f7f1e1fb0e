import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.request import Request
from playground.sampling.grammar import Grammar
from playground.settings import Settings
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
        ({"json_schema": '{\n"type": "array",\n"uniqueItems": true}'}, "line 3.*uniqueItems"),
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
    for knob in ("grammar", "regex"):
        try:
            run = byte_model.generate("a", max_new_tokens=3, **{knob: opening + text})
        except PlaygroundError as error:
            assert str(error).startswith(knob)  # noqa: PT017 (either outcome is right)
        else:
            assert run.samples[0].finish_reason in ("stop", "length", "banned")


def grammar_after(started, model, knob="regex", text="né[a-c]{2}!"):
    return Grammar(knob, text, model.tokenizer, lambda token: model.tokenizer.pieces[token], [], started=started)


def test_a_grammar_goes_on_from_a_started_text(byte_model):
    grammar = grammar_after("néa", byte_model)
    assert grammar.allowed([], 0).nonzero()[0].tolist() == list(b"abc")
    assert grammar.allowed(list(b"b"), 0).nonzero()[0].tolist() == list(b"!")
    assert grammar.is_complete(list(b"c!"), 0)
    assert not grammar.is_complete([], 0)
    assert grammar_after("néab!", byte_model).is_exhausted([], 0)


@pytest.mark.parametrize(("started", "words"), [("néx!", "'x!' at character 3"), ("nè", "'è' at character 2")])
def test_a_started_text_that_does_not_fit_is_refused(byte_model, started, words):
    with pytest.raises(PlaygroundError, match=f"regex does not allow {words} of the started answer"):
        grammar_after(started, byte_model)
