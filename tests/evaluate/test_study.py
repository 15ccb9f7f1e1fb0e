import csv
import io
import json
import math
import shutil
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import pytest

from playground import PlaygroundError
from playground.cli import main
from playground.engine.token_budget import DECODES_PER_TICK
from playground.evaluate import study_runs
from playground.evaluate.study import Study
from tests.support.models import driven

PROMPTS, REFERENCES = ["=the king", "the wolf", "she went"], [" said go to the well and come home", " was", " in"]
SETTINGS = {"greedy": {"temperature": 0}, "<hot>": {"temperature": 2, "logit_bias": {0: 3}}, "beams": {"num_beams": 2}}
OPTIONS = {"references": REFERENCES, "max_new_tokens": 6, "seeds": [1, 2]}


def perplexity(logprobs):
    return math.exp(-fmean(logprob for own in logprobs for logprob in own))


def test_each_text_is_what_generate_writes_and_the_table_follows(bpe_model):
    study = bpe_model.study(PROMPTS, SETTINGS, **OPTIONS)
    table, samples = study.table, study.samples
    assert (list(table.index), len(samples), study.notices) == (["human", *SETTINGS], 3 * 7, [])
    for name, knobs in SETTINGS.items():
        rows = list(samples[samples.setting == name].itertuples())
        again = [bpe_model.generate(row.prompt, seed=row.seed, max_new_tokens=6, **knobs).samples[0] for row in rows]
        assert [row.text for row in rows] == [sample.text for sample in again]
        assert table.perplexity[name] == pytest.approx(perplexity(sample.logprobs for sample in again), rel=1e-3)
        assert table.perplexity_low[name] < table.perplexity[name] < table.perplexity_high[name]
    assert samples.seed.nunique() == 6, "settings share their seeds, and prompts do not"
    human = samples[samples.setting == "human"]
    assert (human.tokens.max(), REFERENCES[0].startswith(human.text.iloc[0])) == (6, True)
    scores = [bpe_model.score(row.text, prompt=row.prompt).logprobs for row in human.itertuples()]
    assert table.perplexity["human"] == pytest.approx(perplexity(scores), rel=1e-3)
    assert "<hot>" in "".join(ElementTree.fromstring(study._repr_html_()).itertext())


def test_a_judge_and_a_preset(bpe_model, tales):
    study = bpe_model.study(PROMPTS, {"mine": "Greedy"}, judge=tales, max_new_tokens=6)
    scores = [tales.score(row.text, prompt=row.prompt).logprobs for row in study.samples.itertuples()]
    assert study.table.perplexity["mine"] == pytest.approx(perplexity(scores), rel=1e-3)
    assert study.design.settings == {"mine": {"temperature": 0, "max_new_tokens": 6}}


def test_texts_share_passes_and_only_a_batch_is_open(byte_folder, monkeypatch):
    model, scheduler = driven(byte_folder)
    tick, open_jobs = scheduler.tick, []
    monkeypatch.setattr(scheduler, "tick", lambda: open_jobs.append(len(scheduler.jobs)) or tick())
    model.study([f"{number}" for number in range(200)], {"plain": {}}, max_new_tokens=5, ban_eos=True)
    assert (max(open_jobs), model.runner.forward_passes < 200) == (DECODES_PER_TICK, True)


def test_a_stopped_study_keeps_what_is_done_and_resumes(bpe_model, tmp_path, monkeypatch):
    def interrupted(folder, texts):
        append(folder, texts[:5])
        with (folder / "journal.jsonl").open("a") as journal:
            journal.write('{"setting": "cut o')
        raise KeyboardInterrupt

    prompts, append = [f"the {number}" for number in range(40)], study_runs.append_to_journal
    with monkeypatch.context() as patched:
        patched.setattr(study_runs, "append_to_journal", interrupted)
        part = bpe_model.study(prompts, SETTINGS, max_new_tokens=3, out=tmp_path)
    assert (part.is_complete, "stopped after" in part.notices[-1], len(part.table) > 0) == (False, True, True)
    whole = bpe_model.study(prompts, SETTINGS, max_new_tokens=3, out=tmp_path)
    unbroken = bpe_model.study(prompts, SETTINGS, max_new_tokens=3, seeds=part.design.seeds)
    assert list(whole.samples.text) == list(unbroken.samples.text)
    assert len((tmp_path / "journal.jsonl").read_text().split("\n")) == 1 + 120 + 1
    with pytest.raises(PlaygroundError, match="other settings"):
        bpe_model.study(prompts, SETTINGS, max_new_tokens=4, out=tmp_path)


def words_of(study):
    return " ".join(ElementTree.fromstring(study.figure()).itertext())


def test_the_figure_of_a_stopped_study_counts_what_was_written(bpe_model):
    whole = bpe_model.study(PROMPTS, SETTINGS, **OPTIONS)
    assert "· 3 prompts · 21 texts" in words_of(whole)
    assert "· 2 of 3 prompts · 14 of 21 texts · stopped early" in words_of(Study(whole.design, whole.texts[:14]))


def test_the_figure_has_every_name_in_full_and_a_point_even_for_one_text(bpe_model):
    names = [f"Repetition penalty 1.1, Temperature 0.8, Top-p 0.9{digit}" for digit in range(1, 10)]
    study = bpe_model.study(PROMPTS[:1], {name: {} for name in names}, max_new_tokens=6, ban_eos=True, seed=1)
    assert [name for name in (*names, "Distinct pairs") if name not in words_of(study)] == []
    figure = ElementTree.fromstring(study.figure())
    assert len(figure.findall("{*}circle")) == 9
    assert max(float(text.get("y")) for text in figure.findall("{*}text")) < float(figure.get("height"))
    assert "only one" in study.notices[0]


def test_the_command_resumes_version_1_and_exports(tmp_path, capsys):
    (tmp_path / "p.csv").write_text("prompt;reference\n=The king; said\nThe wolf; ran\n")
    out = shutil.copytree(Path(__file__).parents[1] / "data/study-v1", tmp_path / "out")
    flags = ["--setting", "Greedy", "--setting", 'hot={"temperature": 2}', "--max-new-tokens", "4", "--out", str(out)]
    main(["study", str(tmp_path / "p.csv"), "--model", "tales-byte", "--device", "cpu", *flags])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["Setting", "human", "Greedy", "hot"]
    rows = list(csv.DictReader(io.StringIO((out / "samples.csv").read_text(encoding="utf-8-sig"))))
    assert (len(rows), rows[1]["prompt"], json.loads(rows[2]["knobs"])["temperature"]) == (6, "'=The king", 2)
    saved = json.loads((out / "study.json").read_text(), parse_constant=pytest.fail)
    assert (saved["model"], saved["seeds"], len(saved["table"])) == ("tales-byte", [1], 3)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"prompts": "the king"}, "bad prompts"),
        ({"references": [" a"]}, "3 prompts and 1 references"),
        ({"settings": {"a": {"n": 2}}}, "n or a seed"),
        ({"settings": {"a": {"top_q": 2}}}, "no knob"),
        ({"settings": {"human": {}}}, "name human"),
        ({"settings": [1]}, "settings must be like"),
        ({"seed": 1}, "seed and seeds"),
    ],
)
def test_refusals(bpe_model, changes, words):
    with pytest.raises(PlaygroundError, match=words):
        bpe_model.study(**{"prompts": PROMPTS, "settings": SETTINGS} | OPTIONS | changes)
