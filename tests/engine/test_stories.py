"""Stories and soft prompts, through `generate()`."""

import pytest
import torch

from playground import PlaygroundError
from playground.checkpoints.soft_prompts import read_soft_prompt
from playground.cli import main
from playground.request import Request
from playground.server.addons import Addons
from playground.story import Entry, Story
from playground.story.files import write_story
from tests.support.browser import running
from tests.support.checkpoints import soft_prompt_zip
from tests.support.models import driven, random_reference

REFERENCE = random_reference("gptj")


def embeddings(text):
    return REFERENCE.transformer.wte.weight.data[list(text.encode())]


@torch.no_grad()
def test_an_entry_that_fires_midway_equals_rebuilding_from_scratch(byte_folder):
    letters = {
        "logit_bias": dict.fromkeys(range(97, 123), 30),
        "frequency_penalty": 1,
        "temperature": 0,
        "max_new_tokens": 30,
    }

    def naive(key):
        written = ""
        for _ in range(30):
            context = "A long memory.\n" + ("Lore.\n" if key in written else "") + "ONE TWO" + written
            logits = REFERENCE(torch.tensor([list(context.encode())])).logits[0, -1, 97:123]
            written += chr(97 + int((logits - torch.tensor([written.count(chr(97 + i)) for i in range(26)])).argmax()))
        return written

    key = naive("never")[9:12]
    story = Story(memory="A long memory.", prompt="ONE", entries=[Entry(keys=key, content="Lore.")])
    model, _ = driven(byte_folder)
    run = model.generate(" TWO", story=story, **letters)
    assert run.text == naive(key) != naive("never")
    assert model.runner.tokens_processed <= (22 + 29) + (6 + 7 + 12), "the memory was not read again"
    rest = model.generate(
        Request(" TWO", written=run.samples[0].token_ids[:20], most_tokens=10), story=story, **letters
    )
    assert rest.text == run.text[20:]
    assert model.generate(" TWO", story=story.model_copy(update={"dynamic": False}), **letters).text == naive("never")


def test_output_options(tales):
    def written(**options):
        script = Request(forced=list(b'\n"Go." He went. And\nthen'), most_tokens=24)
        run = tales.generate(script, story=Story(prompt="A tale.", **options))
        assert "".join(step.text for step in run) == run.text
        return run.text

    assert written(one_line=True) == '\n"Go." He went. And'
    assert written(whole_sentences=True) == '\n"Go." He went.'


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("by_columns", [False, True])
def test_soft_prompt_files(dtype, by_columns):
    rows = embeddings("abc").to(dtype)
    assert torch.from_numpy(read_soft_prompt(soft_prompt_zip(rows, by_columns), "a.zip").rows).equal(rows.float())


def test_a_soft_prompt_of_real_embeddings_gives_their_logits_and_shares_no_cache(byte_folder, device):
    model, _ = driven(byte_folder, chunk=4, device=device)
    for text in ("The wolf", "The king"):
        soft = read_soft_prompt(soft_prompt_zip(embeddings(text)), "a.zip")
        torch.testing.assert_close(model.next_logits(" said", soft_prompt=soft), model.next_logits(f"{text} said"))
    long = " and on" * 19  # the window slides, and the soft prompt stays in front
    torch.testing.assert_close(model.next_logits(long, soft_prompt=soft), model.next_logits("The king" + long[30:]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (soft_prompt_zip(torch.ones(3, 4096)), "width 4096, and this one has width 64"),
        (soft_prompt_zip(torch.ones(120, 64)), "fill the context"),
        (soft_prompt_zip(torch.full((3, 64), torch.nan)), "NaN"),
        (soft_prompt_zip(torch.ones(64)), "shape"),
        (soft_prompt_zip(torch.ones(3, 64, dtype=torch.int64)), "int64"),
        (soft_prompt_zip(torch.ones(3, 64))[:-30], "damaged"),
        (b"PK\x05\x06" + bytes(18), "no tensor.npy"),
    ],
    ids=range(7),
)
def test_unfit_soft_prompts(byte_model, tmp_path, content, words):
    (tmp_path / "soft.zip").write_bytes(content)
    with pytest.raises(PlaygroundError, match=words):
        byte_model.generate("a", soft_prompt=tmp_path / "soft.zip")


def test_soft_prompts_through_the_kobold_routes(byte_folder, byte_model, tmp_path):
    (tmp_path / "wolf.zip").write_bytes(soft_prompt_zip(embeddings("The wolf")))
    plain, soft = (
        byte_model.generate(prompt, temperature=0, max_new_tokens=9).text for prompt in (" said", "The wolf said")
    )
    with running(byte_folder, addons=Addons(soft_prompts=[tmp_path])) as server:

        def generate(**more):
            return server.http.post(
                "/api/v1/generate", json={"prompt": " said", "temperature": 0, "max_length": 9, **more}
            ).json()

        assert server.http.get("/api/v1/config/soft_prompts_list").json() == {"values": [{"value": "wolf.zip"}]}
        assert (generate()["results"][0]["text"], generate(soft_prompt="wolf.zip")["results"][0]["text"]) == (
            plain,
            soft,
        )
        assert "no soft_prompt" in generate(soft_prompt=str(tmp_path / "wolf.zip"))["detail"]["msg"]
        assert "no hook" in generate(hooks=["no_letter_e"])["detail"]["msg"], "a visitor cannot install one"
        server.http.put("/api/v1/config/soft_prompt", json={"value": "wolf.zip"})
        assert generate()["results"][0]["text"] == soft != plain


def test_all_three_on_the_command_line(byte_folder, byte_model, tmp_path, capsys):
    story, soft = tmp_path / "tale.json", tmp_path / "soft.zip"
    story.write_text(write_story(Story(memory="Memo", prompt="One"), "kobold"))
    soft.write_bytes(soft_prompt_zip(embeddings("Soft ")))
    flags = (
        f"--model {byte_folder} --story {story} --soft-prompt {soft} --hook no_letter_e --seed 1 --max-new-tokens 30"
    )
    main(["generate", *flags.split(), "--prompt", " two"])
    assert (
        capsys.readouterr().out
        == byte_model.generate("Soft Memo\nOne two", hooks=["no_letter_e"], seed=1, max_new_tokens=30).text + "\n"
    )
