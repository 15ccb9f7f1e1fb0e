"""Run a lesson, and save it as one HTML file that works offline."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from playground.cli.arguments import (
    DEFAULT_MODEL,
    MODEL_HELP,
    add_loading_arguments,
    add_sampler_argument,
    check_options_have_a_model,
    loading_options,
)
from playground.cli.terminal import say
from playground.errors import PlaygroundError, brief, suggestion
from playground.files import write_whole
from playground.ui.lessons import Lesson, course, read_lessons
from playground.ui.report.document import html_path

if TYPE_CHECKING:
    from playground.server.pool import ModelPool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lesson", metavar="LESSON", help="a Markdown file, or the name of a built-in lesson")
    parser.add_argument("--out", required=True, metavar="FILE.html", help="the file to write")
    purpose = f"for steps that name none (default: {DEFAULT_MODEL}), or in place of a model of the same name"
    parser.add_argument("--model", action="append", default=[], help=f"{MODEL_HELP}, {purpose}; may be repeated")
    add_loading_arguments(parser)
    add_sampler_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    out, lesson = html_path(arguments.out), _lesson(arguments.lesson)
    check_options_have_a_model(arguments)

    from playground.server.space.static import lesson_report  # here, as it takes seconds

    write_whole(out, lesson_report(lesson, pool_for([lesson], arguments), say))
    say(f"The report is in {out}.")


def _lesson(name: str) -> Lesson:
    if (path := Path(name)).is_dir():
        raise PlaygroundError(f"{name} is a folder; name one lesson, or use space --static --lesson for them all.")
    if path.exists() or path.suffix:
        return read_lessons([path])[0]
    known = {lesson.name: lesson for lesson in course()}
    if name not in known:
        raise PlaygroundError(f"{brief(name)} is no file and no built-in lesson{suggestion(name, known)}.")
    return known[name]


def pool_for(lessons: Sequence[Lesson], arguments: argparse.Namespace) -> "ModelPool":
    """A model pool with the models of `--model` and those that the lessons name, which may not be paths or code."""
    from playground.checkpoints.aliases import offered_name
    from playground.checkpoints.spec import ModelSpec
    from playground.server.pool import ModelPool

    options = loading_options(arguments)
    specs = [ModelSpec.of_operator(name, **options) for name in arguments.model or [DEFAULT_MODEL]]
    known = {offered_name(spec.name) for spec in specs}
    named = dict.fromkeys(name for lesson in lessons for name in lesson.models if name not in known)
    if local := [name for name in named if offered_name(name) != name]:
        raise PlaygroundError(f"A lesson cannot name a path, as {brief(local[0])} is; name it by --model's last part.")
    specs += [ModelSpec(name, precision=options["precision"], device=options["device"]) for name in named]
    return ModelPool(specs, private=True)
