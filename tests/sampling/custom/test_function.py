"""A custom sampler in Python: its declaration, its results, its faults, and the engine around it."""

import inspect
import pickle
import re
import threading
import warnings

import numpy as np
import pytest
import torch

import playground
from playground import PlaygroundError, PlaygroundWarning, explain, sampler
from playground.hooks import Rebuild
from playground.sampling.custom import watchdog
from playground.sampling.custom.declaration import RESERVED
from playground.sampling.custom.files import SAMPLER_FILES
from playground.sampling.registry import default_order
from playground.sampling.settings import KNOBS, Settings
from playground.server import inline_page
from playground.server.api import jserv, kobold, llama, olmax, openai, split_lm
from playground.server.api.knob_fields import KNOB_FIELDS
from tests.support.process import ROOT
from tests.support.samplers import EXAMPLES, forcing

pytestmark = pytest.mark.usefixtures("own_samplers")
PROMPT = "Once upon a time"
PLAIN = {"seed": 1, "max_new_tokens": 24, "ban_eos": True}
ROW = [2.0, 1.0, -np.inf, 0.0]


@pytest.fixture(scope="module")
def model():
    return playground.load("tales-byte", device="cpu")


def define(body, **options):
    @sampler(**options)
    def mine(logits, value, draft):
        return body(logits, draft)


def test_the_first_example_of_the_docs(model, capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/samplers.md").read_text("utf-8"), re.DOTALL)[1], {})
    assert capsys.readouterr().out == model.generate(PROMPT, min_p=0.1, seed=1).text + "\n"


@pytest.mark.parametrize(("ours", "value"), [("min_p", 0.2), ("top_p", 0.7)])
def test_min_p_and_top_p_give_the_built_in_texts_and_scores(model, ours, value):
    playground.load_samplers(EXAMPLES)
    for seed in range(4):
        knobs = PLAIN | {"seed": seed, "temperature": 1.3, "top_k": 20, "n": 2}
        theirs = model.generate(PROMPT, **knobs, **{f"my_{ours}": value}).samples
        assert theirs == model.generate(PROMPT, **knobs, **{ours: value}).samples
        assert theirs != model.generate(PROMPT, **knobs).samples
    frames = [model.score("Once upon a quiz", **{name: value}).to_frame() for name in (ours, f"my_{ours}")]
    assert (frames[0].removed_by == ours).any()
    assert (frames[0].removed_by == ours).equals(frames[1].removed_by == f"my_{ours}")


def in_place(logits, draft):
    logits[0] = -np.inf


@pytest.mark.parametrize(
    "body",
    [
        in_place,
        lambda logits, _: [-np.inf, *logits[1:]],
        lambda logits, _: torch.tensor([-np.inf, *logits[1:]], dtype=torch.bfloat16, requires_grad=True),
        lambda logits, _: np.array([np.finfo(float).min, 1, np.nan, 0]),
    ],
)
def test_forms_of_a_result(body):
    define(body)
    result = explain(ROW, mine=1)
    assert result.probs == pytest.approx([0, np.e / (np.e + 1), 0, 1 / (np.e + 1)])
    assert (result.removed_by[0], result.trace.candidates[0].raw_logprob > -1) == ("mine", True)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda logits, _: logits * np.nan, "nan for the token 0"),
        (lambda logits, _: logits / 0, "inf for the token 0"),
        (lambda logits, _: logits[:2], r"shape \(2,\), not \(4,\)"),
        (lambda logits, _: logits > 0, "a mask"),
        (lambda logits, _: "text", "returned 'text'"),
        (lambda logits, _: np.exp(logits) / np.exp(logits).sum(), "probabilities"),
        (lambda logits, _: logits - np.inf, "removed every token"),
        (lambda logits, _: 1 // 0, rf"in line {inspect.currentframe().f_lineno} of test_function.py \(ZeroDivision"),
    ],
)
def test_a_bad_result_is_named(body, words):
    define(body)
    with pytest.raises(PlaygroundError, match=f"At step 0, the sampler 'mine' .*{words}"):
        explain(ROW, mine=1)


def test_a_removed_token_stays_removed_with_a_notice(model):
    define(lambda logits, _: np.zeros_like(logits), after="top_k")
    with pytest.warns(PlaygroundWarning, match="stay removed"):
        assert model.generate(PROMPT, mine=1, top_k=1, **PLAIN).text == model.generate(PROMPT, top_k=1, **PLAIN).text
    with warnings.catch_warnings(action="error"):
        model.generate(PROMPT, mine=1, max_new_tokens=2).wait()


def test_further_parameters_are_knobs():
    seen = []

    @sampler(low=0, high=50, step=1, part=(0, 1), title="Mine!")
    def mine(logits, value, part=0.5, span=4, *, strict=True, letters="ab", weight: float = 1):
        """Does this.
        part: How much
            of it.
        """
        seen.append((value, part, span, strict, letters, weight))

    explain(ROW, mine=3.0, span=-(10**12), strict=False, letters="", weight=0.5)
    assert repr(seen) == repr([(3, 0.5, -(10**12), False, "", 0.5)])
    assert (KNOBS["mine"].title, KNOBS["mine"].help, KNOBS["part"].help) == ("Mine!", "Does this.", "How much of it.")
    with pytest.raises(PlaygroundError, match="part must be a number that is at least 0 and at most 1,"):
        explain(ROW, mine=1, part=2)
    with pytest.warns(PlaygroundWarning, match="span has no effect while mine is off"):
        explain(ROW, span=2)


@pytest.mark.parametrize(
    ("options", "definition", "words"),
    [
        ("", "top_p(logits, value): pass", "top_p is taken.*my_top_p"),
        ("", "mine(logits, value, top_k=3): pass", "top_k is taken.*mine_top_k"),
        ("", "mine(logits, value, prompt=''): pass", "prompt is taken.*mine_prompt"),
        ("", "mine(logits): pass", "must take"),
        ("", "mine(logits, value, draft, **rest): pass", "must take"),
        ("", "mine(logits, value, ids=[1]): pass", "ids cannot be a knob"),
        ("", "mine(logits, value): logits = logits * 2", "end it with a return"),
        ("hihg=2", "mine(logits, value): pass", "did you mean high"),
        ("low=1, high=2", "mine(logits, value): pass", "off value"),
        ("after='temprature'", "mine(logits, value): pass", "did you mean temperature"),
        ("after='mine'", "mine(logits, value): pass", "cannot run after"),
        ("after='mirostat_tau'", "mine(logits, value): pass", "cannot run after"),
        ("0, 1", "mine(logits, value): pass", "line 4 of bad.py"),
    ],
)
def test_a_bad_declaration_is_named_and_changes_nothing(options, definition, words, tmp_path):
    good = "import playground\n@playground.sampler\ndef good(logits, value): pass"
    (tmp_path / "bad.py").write_text(f"{good}\n@playground.sampler({options})\ndef {definition}")
    with pytest.raises(PlaygroundError, match=words):
        playground.load_samplers(tmp_path / "bad.py")
    assert "good" not in KNOBS


def test_every_name_beside_the_knobs_is_reserved():
    methods = (playground.LanguageModel.generate, playground.LanguageModel.why, playground.LanguageModel.study, explain)
    names = {name for method in methods for name in inspect.signature(method).parameters} - {"knobs"}
    names |= {*KNOB_FIELDS, *inline_page._OTHERS, *inline_page._LOADING}
    for module in (jserv, kobold, llama, olmax, openai, split_lm):
        bodies = [each for each in vars(module).values() if getattr(each, "model_config", {}).get("extra") == "allow"]
        names |= {name for body in bodies for name in body.model_fields}
    assert names - RESERVED - KNOBS.keys() == set()


def test_the_order_depends_on_names_alone_and_a_stored_one_omits_what_it_can():
    for name, after in (("b", "temperature"), ("a", "temperature"), ("c", "a"), ("b", "temperature")):
        exec(f"@sampler(after={after!r})\ndef {name}(logits, value): pass", {"sampler": sampler})
    assert "temperature a c b smoothing_factor" in " ".join(default_order())
    settings = Settings(sampler_order=["top_p", "b", "temperature"])
    assert {"a", "b", "c"} & set(settings.changed()["sampler_order"]) == {"b"}
    assert pickle.loads(pickle.dumps(settings)).sampler_order == settings.sampler_order


def test_the_draft_and_its_random_numbers(model):
    seen = {}

    def noisy(logits, draft):
        seen[draft.sample, draft.step] = draft.text, draft.token_ids, draft.history, draft.random.random()
        return logits + draft.random.normal(0, 2, len(logits))

    define(noisy)
    sample = model.generate(PROMPT, mine=1, n=2, **PLAIN).samples[1]
    ids = sample.token_ids
    assert seen[1, 5][:3] == (sample.text[:5], ids[:5], model.tokenizer.encode(PROMPT) + ids[:5])
    assert len({entry[3] for entry in seen.values()}) == 48
    rest = model.generate(PROMPT, written=ids[:9], first_sample=1, mine=1, **PLAIN | {"max_new_tokens": 15})
    assert rest.samples[0].token_ids == ids[9:]


def test_a_draft_model_changes_no_text_and_never_reaches_the_function(model):
    steps = []
    define(lambda logits, draft: steps.append(draft.step) or logits * 2)
    text = playground.load("tales-byte", device="cpu", draft="tales-byte").generate(PROMPT, mine=1, **PLAIN).text
    assert steps == list(range(24))
    assert text == model.generate(PROMPT, mine=1, **PLAIN).text


def test_beams_use_it_after_a_penalty_and_else_say_so(model):
    beams, space = {"num_beams": 2, "max_new_tokens": 8, "mine": 1}, model.tokenizer.encode_inside(" ")

    def no_spaces(logits, draft):
        logits[space] = -np.inf

    define(no_spaces)
    with pytest.warns(PlaygroundWarning, match="so mine is not used"):
        assert " " in model.generate(PROMPT, **beams).text
    define(no_spaces, after="repetition_penalty")
    assert " " not in model.generate(PROMPT, **beams).text


def test_a_slow_one_holds_up_nobody_and_its_run_keeps_its_version(model):
    entered, released, steps = threading.Event(), threading.Event(), []

    def slow(logits, draft):
        entered.set()
        assert released.wait(15)
        steps.append(draft.step)

    class Rebuilding:
        def on_token(self, draft):
            return Rebuild("The king")

    for hooks in ([], [Rebuilding()]):
        define(slow)
        run = model.generate(PROMPT, mine=1, hooks=hooks, **PLAIN)
        assert entered.wait(15)
        define(lambda logits, _: 1 // 0)
        with pytest.raises(PlaygroundError, match="ZeroDivisionError"):
            model.generate(PROMPT, mine=1).wait()
        assert len(model.generate(PROMPT, **PLAIN).samples[0].token_ids) == 24
        released.set()
        run.wait()
        entered.clear(), released.clear()
    assert steps == [*range(24)] * 2


def test_an_endless_one_is_interrupted_at_its_line(model, monkeypatch):
    monkeypatch.setattr(watchdog, "LONGEST_SECONDS", 0.05)

    def endless(logits, draft):
        while True:
            logits.max()

    define(endless)
    with pytest.raises(PlaygroundError, match=r"line \d+ of test_function.py \(it was still running after"):
        model.generate(PROMPT, mine=1).wait()


def test_it_may_call_a_model(model):
    define(lambda logits, draft: np.where(logits > -np.inf, model.next_logits(draft.history).numpy() * 1e4, logits))
    assert model.generate(PROMPT, mine=1, **PLAIN).text == model.generate(PROMPT, temperature=0, **PLAIN).text


def test_a_study_resumes_only_with_the_same_code(model, tmp_path):
    def study(code):
        (tmp_path / "mine.py").write_text(code)
        playground.load_samplers(tmp_path / "mine.py")
        return model.study(["A", "B"], {"own": {"only": 1}}, seeds=[1], max_new_tokens=3, out=tmp_path / "out")

    assert [text.text for text in study(forcing("x")).texts] == ["xxx", "xxx"]
    assert study(f"# A comment\n{forcing('x')}").is_complete
    with pytest.raises(PlaygroundError, match="other code in its custom samplers"):
        study(forcing("y"))


def test_a_study_in_a_notebook_notices_a_changed_helper_even_halfway(model, tmp_path):
    def declare(factor):
        define(lambda logits, _: logits * factor)

    options = {"seeds": [1], "max_new_tokens": 1, "out": tmp_path}
    for _ in range(2):
        declare(2)
        model.study(["A"], {"own": {"mine": 1}}, **options)
    declare(3)
    with pytest.raises(PlaygroundError, match="other code"):
        model.study(["A"], {"own": {"mine": 1}}, **options)
    define(lambda logits, _: declare(4))
    with pytest.raises(PlaygroundError, match="changed during the study"):
        model.study(["A"] * 300, {"own": {"mine": 1}}, max_new_tokens=1)


def test_a_worker_gets_the_file_with_its_task(tmp_path):
    (file := tmp_path / "mine.py").write_text(forcing("x"))
    playground.load_samplers(file)
    sent = pickle.dumps((SAMPLER_FILES.shipment(), Settings(only=1)))
    SAMPLER_FILES.forget()
    file.unlink()
    assert pickle.loads(sent)[1].only == 1
