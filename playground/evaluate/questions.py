"""Multiple-choice questions: read from a file of records, and answered by the likeliest choice."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from string import ascii_lowercase
from typing import Any, NamedTuple

from playground.errors import PlaygroundError, brief
from playground.evaluate.scoring import Scorer, Text, option_pairs, probabilities, scores
from playground.files import spaced
from playground.records import Column, Record, json_cell
from playground.request import Request

QUESTION_NAMES = ("question", "prompt", "query", "ctx", "goal", "messages")
_CHOICES_NAMES = ("choices", "options", "endings")
_ANSWER_NAMES = ("answer", "label", "gold", "correct", "answerkey", "target")
_ONE_CHOICE = re.compile(r"(?:choice|option|ending|sol|answer)[ _]?(\d{1,3}|[a-z])|([a-j])")
_FIELD = re.compile(r"\{([\w ]+)\}")


def _numbered(first: int) -> Callable[[str, list[str]], int]:
    return lambda answer, _: int(float(answer)) - first if re.fullmatch(r"\d{1,3}(\.0+)?", answer) else -1


def _lettered(answer: str, _: list[str]) -> int:
    return ascii_lowercase.find(found[1]) if (found := re.fullmatch(r"\(?([a-z])[.)]?", answer.lower())) else -1


def _spelt_out(answer: str, choices: list[str]) -> int:
    return next((index for index, choice in enumerate(choices) if choice.strip() == answer), -1)


# The ways in which a file names the right choice. Each gives its index, or -1.
ANSWER_FORMS = {"text": _spelt_out, "letter": _lettered, "from-0": _numbered(0), "from-1": _numbered(1)}


class Question(NamedTuple):
    place: str
    prompt: Text
    choices: list[str]
    answer: int | None  # the index of the right choice, if the file has answers


class Answer(NamedTuple):
    """A model's answer to a multiple-choice question: each choice's log-probability, and the likeliest choice.

    `choice` is None if the sampling parameters rule out every choice.
    """

    logprobs: list[float]
    probability: float  # of its choice, among all
    choice: int | None
    choice_by_length: int | None  # by log-probability per character, as lm-evaluation-harness's `acc_norm`


def read_questions(
    column: Column, template: str | None, answer_form: str | None, say: Callable[[str], None]
) -> list[Question]:
    """Parse a file's multiple-choice questions. `template` builds a prompt from fields, as in "Q: {question}"."""
    places = list(map(column.where, column.records))
    prompts = (
        [_filled(template, *each) for each in zip(column.records, places, strict=True)] if template else column.texts()
    )
    choices = list(map(_choices, column.records, places))
    if name := next((name for name in _ANSWER_NAMES if name in column.records[0].named), None):
        given = [record.named.get(name) for record in column.records]
        return list(map(Question, places, prompts, choices, _answers(given, choices, places, answer_form, say)))
    if answer_form:
        raise PlaygroundError(f"{column.file_name} has no column called answer; add it, or leave out --answers.")
    say(f"{column.file_name} has no column called answer, so there is no accuracy.")
    return [Question(*fields, None) for fields in zip(places, prompts, choices, strict=True)]


def _filled(template: str, record: Record, place: str) -> str:
    def field(found: re.Match[str]) -> str:
        if not isinstance(value := record.named.get(found[1].strip().lower()), str | int | float):
            raise PlaygroundError(f"{place} has no text under {found[1]}, which --template names.")
        return str(value).strip(" ") if record.is_row else str(value)

    return _FIELD.sub(field, template.replace("\\n", "\n"))


def _choices(record: Record, place: str) -> list[str]:
    fields = record.named
    if name := next((name for name in _CHOICES_NAMES if name in fields), None):
        found: Any = json_cell(fields[name], place) if record.is_row else fields[name]
        found = found.get("text") if isinstance(found, dict) else found  # as in ARC
    else:
        keys = {name: key[1] or key[2] for name in fields if (key := _ONE_CHOICE.fullmatch(name))}
        found = [fields[name] for name in sorted(keys, key=lambda name: keys[name].zfill(3))]
        found = [value.strip(" \t\xa0") if record.is_row else value for value in found]
        while found and found[-1] in ("", None):  # a question may have fewer than others
            found.pop()
    if not isinstance(found, list) or len(found) < 2:
        raise PlaygroundError(f"{place} has no two choices; give a list called choices, or columns A, B and so on.")
    if not all(type(choice) in (str, int, float) and str(choice).strip() for choice in found):
        raise PlaygroundError(f"{place} has a choice that is empty or no text, in {brief(found, 100)}; repair it.")
    return list(map(str, found))


def _answers(
    given: list[Any], choices: list[list[str]], places: list[str], form: str | None, say: Callable[[str], None]
) -> list[int]:
    """The index of each right choice, from answers that are all letters, all numbers or all the choices' texts."""
    texts = ["" if answer is None else str(answer).strip() for answer in given]
    readings = {name: list(map(ANSWER_FORMS[name], texts, choices)) for name in ([form] if form else ANSWER_FORMS)}
    misfits = {
        name: [row for row, index in enumerate(indices) if not 0 <= index < len(choices[row])]
        for name, indices in readings.items()
    }
    if not (fitting := [name for name in readings if not misfits[name]]):
        row = min(misfits.values(), key=len)[0]
        raise PlaygroundError(
            f"{places[row]} has the answer {brief(texts[row])}, which names none of its {len(choices[row])} choices; "
            "give every answer as the choice's text, as its letter or as its number."
        )
    if "from-0" in fitting and all(type(answer) is int for answer in given):
        if len(fitting) > 1:
            say("The answers are read as indices from 0; --answers says otherwise.")
        return readings["from-0"]
    if len({tuple(readings[name]) for name in fitting}) > 1:
        raise PlaygroundError(
            f"{places[0]} has the answer {brief(texts[0])}, and all the answers can be read in more than one way; "
            f"say which with --answers {' or '.join(fitting)}."
        )
    return readings[fitting[0]]


def answers(model: Scorer, questions: Sequence[Question], request: Request) -> Iterator[Answer]:
    """Yield the model's answer to each multiple-choice question, under the request's sampling parameters."""
    pairs = [pair for question in questions for pair in option_pairs(question.prompt, _options(question))]
    names = [question.place for question in questions for _ in question.choices]
    with closing(scores(model, pairs, request, names=names)) as scored:
        for question in questions:
            logprobs = [score.final_logprob for score in islice(scored, len(question.choices))]
            by_length = [logprob / len(choice) for logprob, choice in zip(logprobs, question.choices, strict=True)]
            yield Answer(logprobs, max(probabilities(logprobs)), _best(logprobs), _best(by_length))


def _options(question: Question) -> list[str]:
    """A question's choices as continuations of its prompt: with a leading space where the prompt needs one."""
    prompt = question.prompt
    if not isinstance(prompt, str) or prompt[-1:].isspace():
        return question.choices
    is_spaced = spaced(prompt, "a") != "a"
    return [f" {choice}" if is_spaced and not choice[0].isspace() else choice for choice in question.choices]


def _best(values: list[float]) -> int | None:
    return values.index(max(values)) if max(values) > float("-inf") else None
