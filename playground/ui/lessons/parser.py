"""Parse a lesson's Markdown into its title and steps."""

import re
from typing import TYPE_CHECKING

from playground.errors import PlaygroundError, brief
from playground.files import decode_text
from playground.ui.lessons.blocks import Block, read_step
from playground.ui.lessons.prose import MistakeError, line_of, prose_of, tokens_of, words_of
from playground.ui.lessons.records import VERSION, Lesson, Scene, Step

if TYPE_CHECKING:
    from markdown_it.token import Token

LARGEST = 200_000  # bytes
_MOST_STEPS = 100
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)---[ \t]*$", re.DOTALL | re.MULTILINE)


def parse_lesson(content: bytes, file_name: str) -> Lesson:
    """Parse a lesson's Markdown file. The lesson is named after the file, less its suffix and any leading number."""
    if len(content) > LARGEST:
        raise PlaygroundError(f"{file_name} is larger than {LARGEST // 1000} kB, the limit for a lesson; split it.")
    source = decode_text(content, file_name)
    try:
        title, steps = _sections(tokens_of(_without_front_matter(source) + "\n"))
    except MistakeError as error:
        raise PlaygroundError(f"{file_name}, line {error.line}: {error}") from None
    stem = re.sub(r"^(\d+[\W_]+)+(?=\w)", "", re.sub(r"\.\w+$", "", file_name))
    return Lesson(
        name=re.sub(r"\W+", "-", stem.lower()).strip("-") or "lesson", title=title, steps=steps, source=source
    )


def _without_front_matter(text: str) -> str:
    """A lesson's Markdown with blank lines in place of its front matter, whose format version is checked."""
    if not (found := _FRONT_MATTER.match(text)):
        return text
    block = Block(found[1], 1)
    for name, value in block.fields.items():
        if name != "lesson":
            raise block.mistake([name], f"the front matter takes only lesson: {VERSION}, not {brief(name)}.")
        if type(value) is not int or value < 1:
            raise block.mistake([name], f"lesson is the format's version, {VERSION}, not {brief(value)}.")
        if value > VERSION:
            raise block.mistake([name], "this lesson was written for a newer release; upgrade to open it.")
    return "\n" * found[0].count("\n") + text[found.end() :]


def _sections(tokens: list["Token"]) -> tuple[str, list[Step]]:
    starts = [
        place
        for place, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.tag in ("h1", "h2")
    ]
    if not starts or starts[0] or tokens[0].tag != "h1":
        raise MistakeError(line_of(tokens[0]) if tokens else 1, "a lesson begins with its title, as in # Temperature.")
    title, steps, scene = "", list[Step](), None
    for start, end in zip(starts, [*starts[1:], len(tokens)], strict=True):
        line, heading = line_of(tokens[start]), words_of(prose_of(tokens[start + 1 : start + 2]))
        if not heading:
            raise MistakeError(line, "this heading is empty; give it some words.")
        if start and tokens[start].tag == "h1":
            raise MistakeError(line, "a lesson has one title; begin a step with ##.")
        if len(steps) == _MOST_STEPS:
            raise MistakeError(line, f"a lesson has at most {_MOST_STEPS} steps; split it.")
        step = _step(Step(title=heading if start else "", line=line), tokens[start + 3 : end], scene)
        title, scene = title or heading, step.scene or scene
        if len(steps) == 1 and not steps[0].title and not steps[0].scene:  # the introduction opens the first step
            step.before = steps.pop().before + step.before
        steps.append(step)
    if not scene:
        raise MistakeError(line_of(tokens[0]), "this lesson has no ```step block; docs/lessons.md shows one.")
    return title, steps


def _step(step: Step, tokens: list["Token"], previous: Scene | None) -> Step:
    blocks = [place for place, token in enumerate(tokens) if _is_step(token)]
    if len(blocks) > 1:
        raise MistakeError(line_of(tokens[blocks[1]]), "a step has one block; put a ## heading above this one.")
    place = blocks[0] if blocks else len(tokens)
    step.before = prose_of(tokens[:place])
    if blocks:
        step.prediction, step.scene = read_step(tokens[place].content, line_of(tokens[place]), previous)
        step.after = prose_of(tokens[place + 1 :])
    return step


def _is_step(token: "Token") -> bool:
    if token.type != "fence" or not token.map:
        return False
    runs_on = token.map[1] - token.map[0] - token.content.count("\n") < 2
    if runs_on or re.search(rf"(?m)^{token.markup}step", token.content):
        raise MistakeError(line_of(token), f"this block is not closed; end it with {token.markup}.")
    kind = token.info.strip().lower()
    if kind in ("steps", "setp", "predict", "yaml step", "step yaml") or kind.startswith(("step ", "step:")):
        raise MistakeError(line_of(token), f"a step's block begins with ```step alone, not {brief(token.info)}.")
    if kind == "step" and token.level:
        raise MistakeError(line_of(token), "a step's block cannot stand in a list or a quotation; move it out.")
    return kind == "step"
