"""Rewriting a story's text: removing comments, filling placeholders, and trimming the model's continuation."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from playground.errors import PlaygroundError, brief

COMMENT = re.compile(r"<\|(?:(?!<\|).)*?\|>", re.DOTALL)
# Those of character cards, which may hold another macro, and SillyTavern's over several lines.
_MACRO_COMMENT = re.compile(
    r"\{\{//\}\}(?:(?!\{\{//\}\}).)*?\{\{///\}\}"
    r"|\{\{(?://|comment[:\s]|hidden_key:)(?:[^{}]++|\{\{[^{}]*+\}\}|\{(?!\{)|\}(?!\}))*+\}\}",
    re.DOTALL | re.IGNORECASE,
)
_ANY_CASE = ("{{user}}", "{{char}}", "{{original}}", "<user>", "<char>", "<bot>")
_BARRIER = "\ud800"  # half a character, which no placeholder can hold
_MOST_GROWTH = 1_000_000  # characters beyond twice the text
_UP_TO_LAST_SENTENCE_END = re.compile(r".*[.!?…。！？][\"'”’»)」]*", re.DOTALL)


def without_comments(turns: Sequence[str]) -> list[str]:
    return _replaced(turns, COMMENT, "") if "<|" in "".join(turns) else list(turns)


def without_note_comments(note: str) -> str:
    """A memory, author's note or world info text without its `<|…|>` and `{{// …}}` comments."""
    return _MACRO_COMMENT.sub("", COMMENT.sub("", note))


def filled(turns: Sequence[str], placeholders: Mapping[str, str]) -> list[str]:
    """The turns with placeholders such as `{{user}}` replaced in order, so that one may expand to a later one."""
    result, text = list(turns), "".join(turns) if placeholders else ""
    most = 2 * len(text) + _MOST_GROWTH
    for name, pattern in _patterns(placeholders):
        if count := len(pattern.findall(text)):
            if len(text) + count * (len(placeholders[name]) - len(name)) > most:
                raise PlaygroundError(f"The placeholder {brief(name)} makes the story far too long; shorten its text.")
            result = _replaced(result, pattern, placeholders[name])
            text = "".join(result)
    return result


def filled_apart(texts: Sequence[str], placeholders: Mapping[str, str]) -> list[str]:
    """Replace placeholders in separate texts, so that no match spans two, under one limit on their growth."""
    return filled([piece for text in texts for piece in (text, _BARRIER)], placeholders)[::2]


def _patterns(placeholders: Mapping[str, str]) -> Iterator[tuple[str, re.Pattern[str]]]:
    # Lite writes an instruct tag on a line of its own, and those two line breaks are part of it.
    for name in placeholders:
        if name.startswith("{{[") and name.endswith("]}}"):
            yield name, re.compile(re.escape(f"\n{name}\n"))
    for name in filter(None, placeholders):
        yield name, re.compile(re.escape(name), re.IGNORECASE if name in _ANY_CASE else 0)


def _replaced(turns: Sequence[str], pattern: re.Pattern[str], replacement: str) -> list[str]:
    """The turns with each match replaced. A match may span turns; its replacement goes where it began."""
    text, ends = "".join(turns), list(accumulate(map(len, turns)))
    pieces: list[list[str]] = [[] for _ in turns]

    def keep(start: int, end: int) -> None:
        while start < end:
            index = bisect_right(ends, start)
            pieces[index].append(text[start : min(end, ends[index])])
            start = ends[index]

    done = 0
    for match in pattern.finditer(text):
        keep(done, match.start())
        pieces[bisect_right(ends, match.start())].append(replacement)
        done = match.end()
    keep(done, len(text))
    return list(map("".join, pieces))


def whole_sentences(text: str) -> str:
    """The text without an unfinished last sentence, unless that is all there is."""
    match = _UP_TO_LAST_SENTENCE_END.match(text)
    return match[0] if match else text


def first_line(text: str) -> str:
    """The text up to its first line break, not counting leading white space."""
    start = len(text) - len(text.lstrip())
    return text[:start] + text[start:].partition("\n")[0]
