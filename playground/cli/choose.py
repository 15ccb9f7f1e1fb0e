"""Answer a file of multiple-choice questions with the likeliest choices, and report the accuracy."""

import argparse
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from playground.cli.arguments import add_knob_arguments, add_model_arguments, model_from, settings_from
from playground.cli.tables import (
    add_table_arguments,
    read_column,
    shown_notices,
    with_progress,
    with_results,
    write_rows,
)
from playground.cli.terminal import long_lived_imports, say
from playground.records import check_output, to_json
from playground.request import Request

if TYPE_CHECKING:
    from playground.evaluate.questions import Answer, Question

_TITLES = {"accuracy": "Accuracy", "accuracy_by_length": "By log-probability per character"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="CSV, TSV or JSON Lines, with question, choices and answer")
    add_table_arguments(parser, "question", "for the questions with the model's answers")
    parser.add_argument("--template", metavar="TEXT", help="the prompt, such as 'Question: {question}\\nAnswer:'")
    parser.add_argument(
        "--answers",
        choices=("text", "letter", "from-0", "from-1"),
        help="how the file names the right choice (default: the one way that fits)",
    )
    parser.add_argument("--json", action="store_true", help="write the report as one line of JSON")
    add_model_arguments(parser)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    with long_lived_imports():
        from playground.evaluate.questions import QUESTION_NAMES, answers, read_questions

    request = Request(settings=settings_from(arguments))
    if arguments.out:
        check_output(arguments.out, Path(arguments.file))
    column = read_column(arguments.file, arguments, QUESTION_NAMES)
    questions = read_questions(column, arguments.template, arguments.answers, say)
    model = model_from(arguments)
    with shown_notices():
        found = list(with_progress(answers(model, questions, request), len(questions), "question"))
    if lost := sum(answer.choice is None for answer in found):
        say(f"In {lost:,} of the questions the knobs remove every choice; those count as wrong.")
    rows = with_results(column.records, list(map(_result, questions, found)))
    if arguments.out:
        write_rows(arguments.out, rows)
    if questions[0].answer is not None:
        report = _report(questions, found)
        print(to_json(report) if arguments.json else _as_text(report))
    elif not arguments.out:
        print(*map(to_json, rows), sep="\n")


def _result(question: "Question", answer: "Answer") -> dict[str, Any]:
    chosen = None if answer.choice is None else question.choices[answer.choice]
    marked = {} if question.answer is None else {"is_correct": answer.choice == question.answer}
    figures = {"probability": answer.probability, "logprobs": answer.logprobs}
    return {"chosen": chosen, "chosen_index": answer.choice, **marked, **figures}


def _report(questions: list["Question"], found: list["Answer"]) -> dict[str, Any]:
    from playground.evaluate.measures import proportion

    report: dict[str, Any] = {"questions": len(questions)}
    for name, chosen in zip(_TITLES, ([a.choice for a in found], [a.choice_by_length for a in found]), strict=True):
        right = sum(choice == question.answer for choice, question in zip(chosen, questions, strict=True))
        report |= zip((name, f"{name}_low", f"{name}_high"), proportion(right, len(questions)), strict=True)
    return report | {"chance": fmean(1 / len(question.choices) for question in questions)}


def _as_text(report: dict[str, Any]) -> str:
    lines = [
        f"{title}: {report[name]:.1%} (95% interval {report[f'{name}_low']:.1%} to {report[f'{name}_high']:.1%})"
        for name, title in _TITLES.items()
    ]
    return "\n".join([*lines, f"Questions: {report['questions']:,}; guessing would get {report['chance']:.1%}"])
