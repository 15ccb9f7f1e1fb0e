import json

import openai
import pytest

from tests.support.browser import PROMPT


@pytest.fixture
def create(tales_server):
    client = openai.OpenAI(base_url=f"{tales_server.url}v1", api_key="none", max_retries=0)
    assert [model.id for model in client.models.list()] == ["tales-byte", "pythia-70m"]
    return lambda **fields: client.completions.create(**{"model": "tales-byte", "prompt": PROMPT, "seed": 1} | fields)


def test_batches_samples_knobs_and_usage(create, tales):
    prompts = [PROMPT, "The king"]
    knobs = {
        "n": 2,
        "best_of": 3,
        "stop": ["e "],
        "logit_bias": {"97": 2},
        "presence_penalty": 0.5,
        "frequency_penalty": 0.2,
    }
    samples = [
        sample
        for prompt in prompts
        for sample in tales.generate(prompt, seed=1, max_new_tokens=16, min_p=0.1, **knobs).samples
    ]
    for prompt in (prompts, [list(text.encode()) for text in prompts]):
        response = create(prompt=prompt, extra_body={"min_p": 0.1}, **knobs)
        assert [(choice.index, choice.text, choice.finish_reason) for choice in response.choices] == [
            (index, sample.text, sample.finish_reason) for index, sample in enumerate(samples)
        ]
        assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (
            25,
            sum(len(sample.token_ids) for sample in samples),
        )


def test_a_stream_adds_up_to_the_whole(create):
    fields = {"n": 2, "echo": True, "logprobs": 2, "max_tokens": 20}
    whole = create(**fields)
    *chunks, last = create(stream=True, stream_options={"include_usage": True}, **fields)
    for choice in whole.choices:
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        assert (
            [offset for part in parts for offset in part.logprobs.text_offset]
            == choice.logprobs.text_offset
            == [*range(37)]
        )
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + ["length"]
    assert last.usage == whole.usage


@pytest.mark.parametrize("knobs", [{}, {"top_k": 1}])
def test_echo_gives_one_raw_logprob_per_token(tales_server, tales, knobs):
    fields = {"prompt": "é🤗 king", "echo": True, "logprobs": 100, "max_tokens": 3, "seed": 1, **knobs}
    text = tales_server.http.post("/v1/completions", json=fields).text
    (choice,) = json.loads(text, parse_constant=pytest.fail)["choices"]
    table = choice["logprobs"]
    ids = [
        *fields["prompt"].encode(),
        *tales.generate(fields["prompt"], max_new_tokens=3, seed=1, **knobs).samples[0].token_ids,
    ]
    assert table["token_logprobs"] == pytest.approx(tales.score(ids).logprobs, abs=1e-4)
    assert (table["token_logprobs"][0], table["top_logprobs"][0], table["tokens"][:2]) == (
        None,
        None,
        ["bytes:\\xc3", "bytes:\\xa9"],
    )
    for token, logprob, top in list(zip(table["tokens"], table["token_logprobs"], table["top_logprobs"], strict=True))[
        1:
    ]:
        assert top[token] == logprob
        assert len(top) in (100, 101), "no byte token overwrites another"


def test_the_generated_token_is_listed_even_if_it_ends_the_text(create):
    (choice,) = create(
        prompt=[[72, 105]], echo=True, logprobs=1, max_tokens=1, temperature=0, logit_bias={"4": 100}
    ).choices
    assert (choice.text, choice.logprobs.tokens, choice.finish_reason) == ("Hi", ["H", "i", "\x04"], "stop")
    assert create(echo=True, max_tokens=0).choices[0].text == PROMPT


def test_the_trace(create):
    (step,) = create(max_tokens=1, extra_body={"trace": True, "top_k": 2}).choices[0].trace
    assert [(stage["knob"], stage["tokens_left"]) for stage in step["stages"]] == [("top_k", 2)]
    assert [candidate["removed_by"] for candidate in step["candidates"][:3]] == [None, None, "top_k"]


def test_what_sillytavern_sends(create, tales):
    fields = {
        **{"rep_pen": 1.2, "repetition_penalty": 1.2, "typical": 0.9, "typical_p": 0.9, "sampler_seed": 1, "top_k": -1},
        **{"stopping_strings": ["zz"], "mirostat_mode": 0, "mirostat_tau": 5, "grammar": "", "skew": 1},
        **{"dry_sequence_breakers": '["\\n"]', "sampler_order": [6, 0, 1, 3, 4, 2, 5], "ban_eos_token": False},
    }
    response = create(extra_body=fields)
    assert (
        response.choices[0].text
        == tales.generate(PROMPT, seed=1, max_new_tokens=16, repetition_penalty=1.2, typical_p=0.9).text
    )
    assert "skew" in response.notices[0]


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"top_p": 2}, openai.BadRequestError, "top_p must be"),
        ({"prompt": [999]}, openai.BadRequestError, "id 999"),
        ({"logprobs": -1}, openai.BadRequestError, "logprobs"),
        ({"suffix": "The end."}, openai.BadRequestError, "suffix is not supported"),
        ({"extra_body": {"grammar": "root ::= 'a'"}}, openai.BadRequestError, "grammar has an error"),
        ({"model": "gpt2"}, openai.NotFoundError, "does not offer 'gpt2'"),
        ({"max_tokens": 10**6, "stream": True}, openai.BadRequestError, "--limit-tokens"),
    ],
)
def test_refusals(create, fields, error, words):
    with pytest.raises(error) as refusal:
        create(**fields)
    assert words in refusal.value.body["message"]
    assert set(refusal.value.body) == {"message", "type", "param", "code"}
