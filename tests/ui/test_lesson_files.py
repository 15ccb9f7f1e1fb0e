import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground import PlaygroundError
from playground.ui.lessons import Scene, course, parse_lesson, read_lessons
from playground.ui.lessons.blocks import write_step
from playground.ui.lessons.records import Part, Prediction
from playground.ui.view import STATIC
from tests.support.models import real_model

SAMPLE = Path(__file__).parents[1] / "data" / "lesson-v1.md"


def test_a_version_1_lesson_opens_whole():
    (lesson,) = read_lessons([SAMPLE])
    write, sweep, columns, score, by_hand, prose = lesson.steps
    assert (lesson.name, lesson.title, lesson.models) == ("lesson-v1", "A sample </script> lesson", ["tales-byte"])
    link = {"tag": "a", "href": "https://example.org/a", "children": ["a link"]}
    assert write.before == [{"tag": "p", "children": ["It has <b>no</b> HTML, and ", link, "."]}]
    assert write.after[0]["children"][1] == {"tag": "a", "part": "candidates", "children": ["the candidates"]}
    assert write.prediction == Prediction(predict="Which wins?", choices=["this", "that"], answer="that")
    assert write.scene == Scene(
        **{"model": "tales-byte", "text": "Once upon a time", "token": 3, "view": "inside", "rival": "a"},
        **{"shade": "entropy", "point": "inside"},
        knobs={"temperature": 0.5, "seed": 1, "max_new_tokens": 12, "stop": ("\n",)},
    )
    assert (sweep.scene.text, sweep.scene.sweep["ban_eos"]) == ("Once upon a time", [False, True])
    assert columns.scene.columns[0].knobs == {"top_k": 2, "max_new_tokens": 8}
    assert (score.scene.text, score.scene.claims) == ("The king\nslept.", {"figures": ["Tokens 15"]})
    assert (by_hand.scene.replay.forced, prose.scene) == ([97], None)
    assert prose.before == [{"tag": "pre", "children": ['print("<i>")']}]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_the_same_lesson(encoding):
    saved = SAMPLE.read_text().replace("\n", "\r\n").encode(encoding)
    assert parse_lesson(saved, SAMPLE.name) == read_lessons([SAMPLE])[0]


def step(*lines):
    """Its first field is in line 5."""
    return "\n".join(["# A", "## B", "", "```step", *lines, "```"])


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "begins with its title"),
        ("\nHello\n# A", 2, "begins with its title"),
        ("# A\nProse alone.", 1, "no ```step block"),
        ("---\nlesson: 2\n---\n" + step("text: a"), 2, "newer release"),
        ("---\nlesson: 1\nauthor: me\n---\n" + step("text: a"), 3, "only lesson"),
        ("---\nlesson: 1\n---\n" + step("txet: a"), 8, "did you mean text"),
        (step("text: a", "top_p: 0.5"), 6, "goes under knobs"),
        (step("knobs:", "  top_k: 2", "  top_p: 7"), 7, "top_p"),
        (step("knobs:", "  top_k: 2", "  temprature: 1"), 7, "did you mean temperature"),
        (step("text: a", "text: b"), 6, "twice"),
        (step("model: a", "text: Q: why?"), 6, "in quotes"),
        (step("model: a", 'text: "open', "token: 1"), 6, "in quotes"),
        (step("text: 12"), 5, "in quotes"),
        (step("text: a", "tab: story"), 6, "'write', 'compare' or 'score'"),
        (step("text: a", "token: 0"), 6, "token cannot have 0"),
        (step("text: a", "sweep: {top_k: [1]}"), 6, "add tab: compare"),
        (step("tab: compare"), 5, "sweep or columns"),
        (step("tab: compare", "sweep: {top_p: [0.5, 2]}"), 6, "top_p"),
        (step("tab: compare", "sweep: {seed: [1]}"), 6, "cannot be swept"),
        (step("tab: compare", "columns:", "- knobs: {}", "- knobs: {top_k: -1}"), 8, "top_k"),
        (step("text: a", "rival: b"), 6, "view: inside"),
        (step("predict: Why?", "choices: [a, b]", "answer: c"), 7, "one of the choices"),
        (step("choices: [a, b]"), 4, "predict is missing"),
        (step("text: !!python/object/apply:os.getcwd []"), 5, "not YAML"),
        (step("text: &a x", "model: *a"), 4, "aliases"),
        (step("knobs: {hooks: [a.py]}"), 5, "no knob 'hooks'"),
        (step("text: a")[:-3], 4, "not closed"),
        (step("text: a")[:-3] + "\n## C\n```step\ntext: b\n```", 4, "not closed"),
        (step("text: a") + "\n```step\ntext: b\n```", 7, "put a ## heading"),
        (step("text: a").replace("```step", "```steps"), 4, "```step alone"),
        ("# A\n- ```step\n  text: a\n  ```", 2, "in a list"),
        (step("text: a") + "\n# C", 7, "one title"),
        (step("text: a") + "\nOne\ntwo ![x](https://example.org/a.png)", 8, "picture"),
        (step("text: a") + "\n[x](#candidate)", 7, "did you mean #candidates"),
        (step("text: a") + "\n[x](/gradio_api/file)", 7, "a link must"),
        (step("text: a") + "\n" + ">" * 99 + " deep", 7, "nests"),
        (step("text: a") + "\n## C" * 100, 106, "at most 100"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, words):
    with pytest.raises(PlaygroundError, match=rf"^a\.md, line {line}: .*{re.escape(words)}"):
        parse_lesson(text.encode(), "a.md")


def test_a_script_in_a_link_or_a_tag_stays_text():
    hostile = "[a](javascript:alert(1)) <img src=x onerror=alert(1)>"
    (only,) = parse_lesson(f"{step('text: a')}\n{hostile}".encode(), "a.md").steps
    assert only.after == [{"tag": "p", "children": [hostile]}]


TEXTS = st.one_of(st.text(), st.sampled_from(["```", "a\n```\n# b", "no", "1e3", " a ", "\x85\u2028\x7f", "~"]))


@given(TEXTS, TEXTS.filter(str.strip), st.floats(1e-9, 1, exclude_max=True), st.integers(0, 2**64 - 1))
def test_a_written_step_reads_back(text, word, share, seed):
    knobs = {"top_p": share, "seed": seed, "stop": (word,), "logit_bias": {f"{word}a": -1.0, 5: 2.0}}
    scene, prediction = Scene(text=text, knobs=knobs, token=word), Prediction(predict=word, choices=[word, "no"])
    (read,) = parse_lesson(f"# A\n{write_step('B', prediction, scene, '')}".encode(), "a.md").steps
    assert (read.scene, read.prediction) == (scene, prediction)


def test_a_folder_gives_its_lessons_in_order_by_name(tmp_path):
    with pytest.raises(PlaygroundError, match="holds no lesson"):
        read_lessons([tmp_path])
    for name in ("10-Last one.md", "2_first.md", "README.md", "._2_first.md", "notes.txt"):
        (tmp_path / name).write_text(step("text: a"))
    assert [lesson.name for lesson in read_lessons([tmp_path])] == ["first", "last-one"]
    with pytest.raises(PlaygroundError, match="Two lessons would be named first"):
        read_lessons([tmp_path, tmp_path / "2_first.md"])


def test_the_page_knows_every_part():
    table = (STATIC / "shell/lesson-parts.js").read_text(encoding="utf-8").partition("PARTS = {")[2].partition("};")[0]
    assert tuple(re.findall(r'^  "?([\w-]+)"?: \[', table, re.MULTILINE)) == Part.__args__


def told(prose):
    """The words, without code and exercises."""
    for node in prose:
        if isinstance(node, str):
            yield node
        elif node["tag"] != "pre" and node["children"][:1] != [{"tag": "strong", "children": ["Try it:"]}]:
            yield from told(node["children"])


@pytest.mark.parametrize("lesson", course(), ids=lambda lesson: lesson.name)
def test_every_figure_that_the_course_reports_is_declared_as_a_claim(lesson):
    """`test_lessons.py` checks the claims against the page."""
    figures = re.compile(r"\d+(?:[.,]\d+)*%?")
    declared = set()
    for own in (own for own in lesson.steps if own.scene):
        assert own.scene.claims
        assert own.scene.point
        given = own.model_dump(include={"scene", "prediction", "before"}, exclude_defaults=True)
        declared |= set(figures.findall(json.dumps(given, ensure_ascii=False).replace(".0,", ",").replace(".0}", "}")))
        assert set(figures.findall(" ".join(told(own.after)))) <= declared, own.title


def built_in(name):
    return next(lesson for lesson in course() if lesson.name == name)


@pytest.mark.usefixtures("own_samplers")
def test_the_samplers_that_a_student_types_do_what_the_lesson_says(tmp_path):
    lesson, model = built_in("own-sampler"), real_model("pythia-160m")
    (tmp_path / "mine.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", lesson.source, re.DOTALL)))
    playground.load_samplers(tmp_path / "mine.py")
    target = lesson.scenes[-1]
    run = model.generate(target.text, **target.knobs | {"min_p": 0, "near_best": 0.1})
    assert target.claims["text"][0] in target.text + run.text
    second = model.next_logits(target.text).topk(2).indices[1].item()
    assert model.generate(target.text, never_best=True, temperature=0, max_new_tokens=1).samples[0].token_ids == [
        second
    ]


def test_the_induction_head_needs_the_head_that_looks_back_one_token():
    model, text = real_model("pythia-160m"), built_in("induction-heads").scenes[0].text
    place = list(map(model.tokenizer.label, model.tokenizer.encode(text))).index("orf")
    intact = model.activations(text, ["attention 3", "attention 5"])
    assert intact["attention 3"][2, place].argmax() == place - 1
    without = model.activations(text, ["attention 5"], ablate=["head 3.2"])
    assert intact["attention 5"][0, -1, place] > 0.5 > without["attention 5"][0, -1, place]


def test_lessons_with_links_can_be_read_at_once_by_a_server_that_has_just_started(monkeypatch):
    source, usual = b"# A\n[look](#candidates)\n```step\ntext: a\n```", sys.getswitchinterval()
    tables = {}
    monkeypatch.setattr("mdurl._encode.encode_cache", tables)
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(150):
                tables.clear()
                first, *others = pool.map(parse_lesson, [source] * 4, ["a.md"] * 4)
                assert others == [first] * 3
    finally:
        sys.setswitchinterval(usual)
