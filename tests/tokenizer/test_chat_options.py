"""Started answers, template variables, clients' own messages, and conversations that outgrow the context."""

import json
from pathlib import Path

import pytest
import transformers

import playground
from playground import PlaygroundError
from playground.cli import main
from playground.request import Request
from playground.sampling.settings import Settings

THINKING = Path(__file__).parents[1] / "data/thinking.jinja"
HI = [{"role": "user", "content": "Hi"}]
TRIMMING = "{% for m in messages %}<{{ m.role }}>{{ m.reasoning_content }}|{{ m.content | trim }}</>{% endfor %}"


@pytest.fixture(scope="module")
def thinker(byte_folder):
    return playground.load(byte_folder, chat_template=THINKING, device="cpu")


def seen(model, messages, written=(), **knobs):
    request = Request.of_chat(messages)
    request = Request(request.prompt, Settings.of(knobs), written, messages=request.messages)
    return model.tokenizer.decode(model.context_ids(request))


@pytest.mark.parametrize("source", [THINKING.read_text(), TRIMMING])
def test_a_started_answer_is_transformers_continue_final_message(byte_folder, bpe_folder, tmp_path, source):
    (tmp_path / "own.jinja").write_text(source)
    model = playground.load(byte_folder, chat_template=tmp_path / "own.jinja", device="cpu")
    theirs = transformers.AutoTokenizer.from_pretrained(bpe_folder)
    earlier = [*HI, {"role": "assistant", "content": "Yes.", "reasoning_content": "Easy."}, *HI]
    for start in ("The", " The ", "<think>Hm.</think>So"):
        messages = [*earlier, {"role": "assistant", "content": start}]
        expected = theirs.apply_chat_template(
            messages, chat_template=source, continue_final_message=True, tokenize=False
        )
        assert seen(model, messages) == expected


def test_a_grammar_goes_on_from_a_started_answer(chat_model):
    schema = {"properties": {"name": {"enum": ["Ada", "Bob"]}}, "required": ["name"], "additionalProperties": False}
    start = '{"name": "B'
    run = chat_model.chat(
        [*HI, {"role": "assistant", "content": start}], json_schema=schema | {"type": "object"}, seed=1
    )
    assert json.loads(start + run.text) == {"name": "Bob"}
    with pytest.raises(PlaygroundError, match="regex"):
        chat_model.chat([*HI, {"role": "assistant", "content": "Well"}], regex="[0-9]+")


def test_template_variables_reach_the_template(thinker, byte_folder, capsys):
    off = {"enable_thinking": False}
    assert seen(thinker, HI) == "[user]Hi[end][assistant]<think>"
    assert seen(thinker, HI, chat_template_kwargs=off) == "[user]Hi[end][assistant]<think></think>"
    run = thinker.chat(HI, chat_template_kwargs=off, seed=1, max_new_tokens=9)
    assert run.text == thinker.generate("[user]Hi[end][assistant]<think></think>", seed=1, max_new_tokens=9).text
    assert run.notices == []
    flags = ["--model", str(byte_folder), "--chat-template", str(THINKING), "--seed", "1", "--max-new-tokens", "9"]
    main(["generate", *flags, "--device", "cpu", "--chat", "Hi", "--chat-template-kwargs", json.dumps(off)])
    assert capsys.readouterr().out == run.text + "\n"
    assert "enable_thinkin'" in thinker.chat(HI, chat_template_kwargs={"enable_thinkin": False}).notices[0]
    for bad, words in (({"messages": []}, "cannot set messages"), ("[1]", "JSON object"), ("a=1", "not valid JSON")):
        with pytest.raises(PlaygroundError, match=words):
            thinker.chat(HI, chat_template_kwargs=bad)


def test_a_clients_own_messages_can_be_sent_back(thinker):
    bookkeeping = {"id": 7, "parsed": {"a": 1}, "annotations": [], "tool_calls": None, "refusal": None, "audio": None}
    answers = [{"role": "assistant", "content": "Yes.", **bookkeeping}, {"role": "assistant", "content": None}]
    assert seen(thinker, [*HI, *answers, *HI]) == seen(
        thinker, [*HI, {"role": "assistant", "content": "Yes."}, {"role": "assistant", "content": ""}, *HI]
    )


SYSTEM = {"role": "system", "content": "Be kind."}
LONG = [
    SYSTEM,
    *({"role": role, "content": f"{role} {turn}"} for turn in range(40) for role in ("user", "assistant")),
    {"role": "user", "content": "And now?"},
]


def test_a_long_chat_loses_its_oldest_whole_turns_and_never_the_system_message(chat_model):
    firsts = []
    for written in (0, 130, 300):
        prompt = seen(chat_model, LONG, [9] * written)
        first = next(place for place in range(1, len(LONG), 2) if f"\n{LONG[place]['content']}<" in prompt)
        assert prompt == seen(chat_model, [SYSTEM, *LONG[first:]])
        assert 512 - 128 - 50 < len(chat_model.tokenizer.encode(prompt)) + written <= 512
        firsts.append(first)
    assert 1 < firsts[0] < firsts[1] < firsts[2]
    run = chat_model.chat(LONG, seed=1, max_new_tokens=1)
    assert run.text == chat_model.chat([SYSTEM, *LONG[firsts[0] :]], seed=1, max_new_tokens=1).text
    assert f"oldest {firsts[0] - 1} messages" in run.notices[0]


def test_an_answer_ends_when_it_fills_the_context_and_continue_sees_what_it_saw(chat_model):
    knobs = {"seed": 1, "ignore_eos": True, "max_new_tokens": 700}
    run = chat_model.chat(LONG, **knobs)
    (sample,) = run.samples
    least = chat_model.chat([SYSTEM, LONG[-1]], max_new_tokens=0).prompt_tokens
    assert (len(sample.token_ids), sample.finish_reason) == (512 - least, "length")
    assert "filled the context" in run.notices[-1]
    rest = chat_model.chat(LONG, written=sample.token_ids[:200], **knobs)
    assert rest.samples[0].token_ids == sample.token_ids[200:]
    with pytest.raises(PlaygroundError, match="last turn and the system message have"):
        chat_model.chat([SYSTEM, {"role": "user", "content": "Why? " * 400}])
