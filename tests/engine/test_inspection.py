import json
import math

import pytest

from playground.cli import main
from playground.request import Request
from playground.sampling.settings import Settings
from tests.support.models import CORPUS, driven


@pytest.mark.parametrize(
    "knobs",
    [{"top_p": 0.7, "repetition_penalty": 1.3}, {"mirostat_tau": 3, "mirostat_eta": 0.5}, {"guidance_scale": 2}],
)
def test_inspecting_and_teacher_forcing_give_the_traces_of_the_run(byte_model, knobs):
    settings = Settings.of(knobs | {"seed": 1, "ignore_eos": True, "max_new_tokens": 150})
    steps = list(byte_model.generate(Request("the king", settings)))
    ids = [step.token_id for step in steps]
    echoed = list(byte_model.generate(Request("the king", settings, ids, echo=True, most_tokens=0)))
    assert [step.piece for step in echoed] == [step.piece for step in steps]
    expected = [step.chosen.final_probability for step in steps]
    assert [step.chosen.final_probability for step in echoed] == pytest.approx(expected, abs=1e-3)
    for place in (1, 60, 149):
        trace, drawn = byte_model.inspect(Request("the king", settings, ids[:place]), (), steps[place - 1].state)
        assert drawn == ids[place]
        assert [stage.tokens_left for stage in trace.stages] == [
            stage.tokens_left for stage in steps[place].trace.stages
        ]


def test_other_settings_do_not_ask_the_model_again(byte_folder, monkeypatch):
    model, _ = driven(byte_folder)
    model.inspect(Request("the king"))
    monkeypatch.setattr(model.runner, "answer", lambda *_: pytest.fail("the model was asked"))
    for k in (1, 5, 9):
        assert model.inspect(Request("the king", Settings(top_k=k)))[0].stages[0].tokens_left == k


def test_a_score_says_which_tokens_the_knobs_forbid(byte_model):
    ids = list("the king é".encode())
    score = byte_model.score(ids, top_k=100, ban_brackets=True)
    ranks = [
        int((logits := byte_model.next_logits(ids[:end])).gt(logits[ids[end]]).sum()) for end in range(1, len(ids))
    ]
    assert score.removed_by == [None, *("top_k" if rank >= 100 else None for rank in ranks)]
    assert len(set(score.removed_by)) == 2
    assert score.bits_per_byte == pytest.approx(math.log2(score.perplexity))


def test_bits_per_byte_counts_the_bytes_after_the_first_token(bpe_model):
    score = bpe_model.score("a king 🤗")
    assert score.bits_per_byte == pytest.approx(-sum(score.logprobs[1:]) / math.log(2) / len(" king 🤗".encode()))
    assert bpe_model.score("").logprobs == []
    assert (bpe_model.score("a").logprobs, bpe_model.score("a").perplexity) == ([None], None)


def test_the_score_command(bpe_folder, bpe_model, tmp_path, capsys):
    file, text = tmp_path / "tale.txt", "".join(CORPUS)
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    main(["score", str(file), "--model", str(bpe_folder), "--device", "cpu", "--top-k", "50", "--json", "--tokens"])
    output, expected = capsys.readouterr(), bpe_model.score(text, top_k=50)
    report = json.loads(output.out)
    assert report["bits_per_byte"] == pytest.approx(expected.bits_per_byte)
    assert report["forbidden"] == {"top_k": expected.removed_by.count("top_k")}
    assert bytes.fromhex("".join(row["bytes"] for row in report["per_token"])) == text.encode()
    assert "outgrew the context" in output.err
    main(["score", str(file), "--model", str(bpe_folder)])
    assert f"perplexity {expected.perplexity:.2f}"[:-2] in capsys.readouterr().out
