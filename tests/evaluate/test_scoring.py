import math
import shutil
from pathlib import Path

import pandas
import pytest
import torch

import playground
from playground import PlaygroundError
from playground.engine.sampling_step import SamplingStep
from playground.evaluate.study import Design, resume_journal
from tests.support.models import CORPUS, driven, random_reference

TEXTS = ["the king", "", "a", CORPUS[0][:100], "the king of 🤗", "the king"]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who came?"}]


def test_a_list_is_scored_in_shared_passes_without_the_chain(byte_folder, monkeypatch):
    model, _ = driven(byte_folder)
    with monkeypatch.context() as patch:
        patch.setattr(SamplingStep, "__init__", lambda *_: pytest.fail("the chain ran"))
        scores = model.score(pandas.Series(TEXTS * 20))
    assert model.runner.forward_passes < 12
    for text, score in zip(TEXTS * 20, scores, strict=True):
        assert ("".join(score.pieces), score.final_logprobs) == (text, score.logprobs)
    for text, score in zip(TEXTS, scores, strict=False):
        by_the_chain = model.score(text, temperature=0.5)
        assert (score.tokens, score.byte_count) == (by_the_chain.tokens, by_the_chain.byte_count)
        assert score.logprobs == pytest.approx(by_the_chain.logprobs, abs=1e-4)


def test_prompts_pair_with_texts_and_a_refusal_names_its_text(byte_model):
    expected = [byte_model.score("ng", prompt=prompt).logprob for prompt in ("ki", "ri")]
    for texts in ("ng", ["ng", "ng"]):
        assert [score.logprob for score in byte_model.score(texts, prompt=["ki", "ri"])] == pytest.approx(expected)
    with pytest.raises(PlaygroundError, match="3 texts and 2 prompts"):
        byte_model.score(["a", "b", "c"], prompt=["a", "b"])
    with pytest.raises(PlaygroundError, match=r"Text 1 of the list.*nan"):
        byte_model.score(["a king", math.nan])


def test_past_the_context_each_window_is_read_once(byte_folder):
    model, _ = driven(byte_folder)
    ids = torch.randint(5, 256, (129 + 10 * 32,), generator=torch.Generator().manual_seed(0)).tolist()
    model.score(ids)
    assert model.runner.tokens_processed <= 11 * 128


@pytest.mark.parametrize(
    ("knobs", "temperature", "kept"), [({"top_k": 100}, 1, 100), ({"temperature": 0.002}, 0.002, 256)]
)
def test_final_logprobs_follow_the_knobs(byte_model, knobs, temperature, kept):
    ids, expected = list("the king é".encode()), []
    for end in range(1, len(ids)):
        logits = byte_model.next_logits(ids[:end]).double() / temperature
        logits[logits < logits.topk(kept).values[-1]] = -math.inf
        expected.append(float(logits.log_softmax(0)[ids[end]]))
    score = byte_model.score(ids, **knobs)
    assert score.final_logprobs[1:] == pytest.approx(expected, rel=1e-3, abs=1e-3)
    assert (score.final_logprob == -math.inf) == (kept < 256)


def test_xtcs_outcomes_are_weighed(byte_model):
    never, mixed, always = (
        byte_model.score(CORPUS[0][:30], xtc_probability=chance, xtc_threshold=0.01).final_logprobs[1:]
        for chance in (0, 0.25, 1)
    )
    assert never != always
    expected = [0.75 * math.exp(one) + 0.25 * math.exp(other) for one, other in zip(never, always, strict=True)]
    assert list(map(math.exp, mixed)) == pytest.approx(expected)


@torch.no_grad()
def test_kl_is_that_of_transformers(byte_model, bpe_model, tmp_path):
    ids, second = list(CORPUS[0].encode())[:60], random_reference("gpt2", seed=1)
    second.save_pretrained(tmp_path)
    other = playground.load(tmp_path, tokenizer="bytes", device="cpu")
    ours, theirs = (
        net(torch.tensor([ids])).logits[0, :-1].log_softmax(-1) for net in (random_reference("gptj"), second)
    )
    expected = (ours.exp() * (ours - theirs)).sum(-1).tolist()
    score = byte_model.score(ids, against=other, top_k=3)
    assert score.kl == pytest.approx([None, *expected], abs=1e-3)
    assert score.to_frame().kl.mean() == pytest.approx(score.mean_kl)
    assert byte_model.score([ids[9:]], prompt=ids[:9], against=other)[0].kl == pytest.approx(expected[8:], abs=1e-3)
    assert byte_model.score(ids * 4, against=byte_model).kl == pytest.approx([None, *[0] * 239], abs=1e-6)
    assert byte_model.score(ids, against=byte_model, ablate=["mlp 0"]).mean_kl > 1e-3
    with pytest.raises(PlaygroundError, match="different vocabularies"):
        byte_model.score("a king", against=bpe_model)


def test_choose(bpe_model):
    frame = bpe_model.choose("the king of ", ["the sea", "é"])
    logprobs = [bpe_model.score(text, prompt="the king of").logprob for text in (" the sea", " é")]
    assert list(frame.option) == ["the sea", "é"]
    assert list(frame.logprob_per_byte) == pytest.approx([logprobs[0] / 7, logprobs[1] / 2])
    assert list(frame.probability) == pytest.approx(torch.tensor(logprobs).softmax(0).tolist(), abs=1e-6)
    with pytest.raises(PlaygroundError, match="list of texts"):
        bpe_model.choose("the king", "ab")


def test_messages_stand_for_their_rendered_prompt(chat_model, chat_folder, tmp_path):
    import transformers

    theirs = transformers.AutoTokenizer.from_pretrained(chat_folder)
    assert chat_model.render(CHAT) == theirs.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True)
    assert chat_model.score(CHAT).token_ids == chat_model.render(CHAT, tokenize=True)
    (sample,) = chat_model.chat(CHAT, seed=0, max_new_tokens=5).samples
    for score in chat_model.score(sample.token_ids, prompt=[CHAT, chat_model.render(CHAT)]):
        assert score.logprobs == pytest.approx(sample.logprobs, abs=1e-4)
    options = {"references": [" the king"], "seeds": [0], "max_new_tokens": 5, "out": tmp_path}
    study = chat_model.study([CHAT], {"plain": {}}, **options)
    human, written = study.texts
    assert written.text == sample.text
    assert human.logprobs == pytest.approx(chat_model.score(human.token_ids, prompt=CHAT).logprobs)
    assert chat_model.study([CHAT], {"plain": {}}, **options).texts == study.texts


def test_a_version_2_study_resumes(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "data" / "study-v2", tmp_path / "study")
    design = Design(model="tales-byte", precision="exact", prompts=[CHAT], settings={"plain": {}}, seeds=[1])
    assert [text.cell for text in resume_journal(folder, design, True)[1]] == [("plain", 0, 10**6)]
