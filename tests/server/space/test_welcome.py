import runpy

import pytest

import playground
from playground.checkpoints.history import kept_steps, logged_losses
from playground.checkpoints.spec import ModelSpec
from playground.cli import build_parser
from playground.cli.arguments import welcome_from
from playground.server.options import Welcome
from tests.server.space.test_export import assert_valid_space, refusal, write_space


def test_the_owners_words_stay_text(tmp_path):
    welcome = Welcome("--- <b>Tom's</b>: {x} #1", 'A "long" [story](x): ' * 9, ("-a\n'''\\n{b}", "--share"))
    write_space(tmp_path, *welcome.flags())
    card = assert_valid_space(tmp_path)
    assert card["title"] == welcome.title
    assert card["short_description"] == welcome.description[:59] + "…"
    assert "\n# \\--- \\<b\\>Tom's\\</b\\>: {x} \\#1\n" in (tmp_path / "README.md").read_text(encoding="utf-8")
    arguments = build_parser().parse_args(["serve", *runpy.run_path(tmp_path / "app.py")["ARGUMENTS"]])
    assert welcome_from(arguments) == welcome
    assert not arguments.share


def test_lessons_come_along_under_their_names(tmp_path):
    (tmp_path / "01-2 Köln.md").write_bytes("# Köln\r\n```step\r\ntext: a\r\n```".encode("utf-16"))
    write_space(tmp_path / "space", "--lesson", tmp_path)
    arguments = build_parser().parse_args(["serve", *runpy.run_path(tmp_path / "space/app.py")["ARGUMENTS"]])
    assert arguments.lesson[0].is_relative_to(tmp_path / "space")
    assert [(lesson.name, lesson.title) for lesson in welcome_from(arguments).lessons] == [("köln", "Köln")]


def test_snapshots_come_along_only_if_asked(tmp_path, snapshot_model, capsys):
    carried = ModelSpec(str(tmp_path / "models" / "learner"))
    write_space(tmp_path, "--model", snapshot_model, "--snapshots")
    assert kept_steps(carried) == [0, 20, 40]
    assert logged_losses(carried) == logged_losses(ModelSpec(str(snapshot_model))) != []
    there, here = (playground.load(f"{name}@step20").score("Once") for name in (carried.name, snapshot_model))
    assert there.logprobs == here.logprobs
    write_space(tmp_path, "--model", snapshot_model)
    assert "add --snapshots" in capsys.readouterr().err
    assert kept_steps(carried) == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--title", " "], "--title must have"),
        (["--description", "a\nb"], "one line"),
        (["--example", "\udcff"], "not valid text"),
        (["--lesson", "nowhere.md"], "cannot be read"),
        (["--model", "tales-byte", "--snapshots"], "--keep-every"),
    ],
)
def test_refusals(tmp_path, capsys, flags, words):
    assert words in refusal(capsys, tmp_path / "space", *flags)
    assert not (tmp_path / "space").exists()
