import json

import openai
import pydantic
import pytest

HELLO = [{"role": "user", "content": "Hello\nthere"}]


@pytest.fixture
def client(chat_server):
    return openai.OpenAI(base_url=f"{chat_server.url}v1", api_key="none", max_retries=0)


def test_samples_logprobs_parts_and_streams(client, chat_server):
    model = chat_server.pool.get("tiny-chat")
    run = model.chat(HELLO, seed=1, n=2, max_new_tokens=9, ban_eos=True, logit_bias={2: -100})
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}, {"type": "text", "text": "there"}]}]
    fields = {
        "model": "tiny-chat",
        "seed": 1,
        "n": 2,
        "logprobs": True,
        "top_logprobs": 3,
        "logit_bias": {"2": -100},
        "extra_body": {"ban_eos": True},
    }
    whole = client.chat.completions.create(messages=parts, max_tokens=9, **fields)
    with client.chat.completions.stream(
        messages=HELLO, max_completion_tokens=9, stream_options={"include_usage": True}, **fields
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert whole.object == "chat.completion"
    for answer in (whole, streamed):
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (run.prompt_tokens, 18)
        for choice, sample in zip(answer.choices, run.samples, strict=True):
            assert (choice.message.role, choice.message.content, choice.finish_reason) == (
                "assistant",
                sample.text,
                "length",
            )
            assert [entry.logprob for entry in choice.logprobs.content] == sample.logprobs
            assert [bytes(entry.bytes) for entry in choice.logprobs.content] == [
                model.tokenizer.pieces[token] for token in sample.token_ids
            ]
            assert {len(entry.top_logprobs) for entry in choice.logprobs.content} == {3}


def test_response_format_and_kobolds_grammar(client, chat_server):
    class Verdict(pydantic.BaseModel):
        guilty: bool

    answer = client.chat.completions.parse(model="tiny-chat", messages=HELLO, response_format=Verdict, seed=1)
    assert isinstance(answer.choices[0].message.parsed, Verdict)
    loose = client.chat.completions.create(
        model="tiny-chat", messages=HELLO, response_format={"type": "json_object"}, max_tokens=3
    )
    assert loose.choices[0].message.content.lstrip().startswith("{")
    fields = {"prompt": "a", "max_length": 20, "grammar": 'root ::= "yes" | "no"', "json_schema": {}}
    assert chat_server.http.post("/api/v1/generate", json=fields).json()["results"][0]["text"] in ("yes", "no")
    answer = chat_server.http.post("/v1/completions", json={"guided_json": {"const": 7}, "max_tokens": 30})
    assert json.loads(answer.json()["choices"][0]["text"]) == 7


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"model": "tiny-bytes"}, "no chat template"),
        ({"extra_body": {"audio": {"voice": "a"}}}, "audio is not supported"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"stream": True, "extra_body": {"grammar": 'root ::= a\na ::= "b'}}, "line"),
    ],
)
def test_refusals(client, fields, words):
    with pytest.raises(openai.BadRequestError, match=words):
        client.chat.completions.create(**{"model": "tiny-chat", "messages": HELLO} | fields)
