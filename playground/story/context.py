"""Assemble a story's prompt (memory, world info, latest turns, author's note) by classic KoboldAI's rules.

Only the end of a story is ever tokenized, so a turn costs the same however long the story is.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from playground.errors import PlaygroundError
from playground.story.decorators import decorated
from playground.story.rewriting import filled, filled_apart, without_comments, without_note_comments
from playground.story.scanning import Active, Scanner
from playground.story.story import NOTE_PLACE, Story
from playground.tokenizer import Tokenizer

_WORD_END = re.compile(r"\S{0,30}(?=\s)")
_LONGEST_TOKEN = 16  # characters, on average over a context, in any real text
_FAR_TOO_MANY = 2000  # tokens
_SUBWORD_VOCABULARY = 1000


@dataclass(frozen=True)
class Part:
    kind: str  # start, memory, world info, opening, story or note
    text: str
    ids: tuple[int, ...]
    reason: str = ""  # why an entry is here


@dataclass(frozen=True)
class StoryContext:
    parts: tuple[Part, ...]
    dropped: int  # characters of the story that are left out

    @property
    def ids(self) -> list[int]:
        return [token for part in self.parts for token in part.ids]


def active_entries(story: Story, submitted: str = "", output: str = "", seed: int | None = None) -> Active:
    return Scanner(story, submitted, seed).active(output)


def assemble(
    story: Story, tokenizer: Tokenizer, budget: int, submitted: str = "", output: str = "", seed: int | None = None
) -> StoryContext:
    """A story's prompt in at most `budget` tokens, ending in `submitted`. `output` is only searched for entry keys."""
    return assemble_with(active_entries(story, submitted, output, seed), story, tokenizer, budget, submitted)


def assemble_with(active: Active, story: Story, tokenizer: Tokenizer, budget: int, submitted: str) -> StoryContext:
    def part(kind: str, text: str, reason: str = "") -> Part:
        return Part(kind, text, tuple(tokenizer.encode_inside(text)), reason)

    memory = without_note_comments(story.memory)
    notes = [memory and memory.removesuffix("\n") + "\n", _filled_template(story)]
    notes += [decorated(story.entries[index]).entry.content + "\n" for index, _ in active]
    memory, note_text, *contents = filled_apart(notes, story.placeholders)
    head = [Part("start", "", tokenizer.prefix_ids), part("memory", memory)]
    spare = _FAR_TOO_MANY + 2 * max(0, budget)  # this may run between two tokens, so it gives up early
    for content, (_, reason) in zip(contents, active, strict=True):
        if len(content) <= spare * _LONGEST_TOKEN:
            head.append(part("world info", content, reason))
        if len(content) > spare * _LONGEST_TOKEN or (spare := spare - len(head[-1].ids)) < 0:
            raise PlaygroundError(
                f"The context has room for {max(0, budget)} tokens beside the new ones, and the active world info "
                f"({len(active):,} of its entries) has far more; shorten it, or give the entries rarer keys."
            )
    # Comments go first, as a model's own tags look like them.
    opening, *actions, new_turn = filled(
        without_comments((story.prompt, *story.actions, submitted)), story.placeholders
    )
    note = part("note", note_text)
    kept_opening = part("opening", opening if story.keep_prompt else "")
    newest = part("story", new_turn)
    fixed = [*head, note, kept_opening, newest]
    available = budget - _count(fixed)

    turns = ["" if story.keep_prompt else opening, *actions]
    kept, dropped = _latest_turns(turns, tokenizer, max(0, available))
    if available < 0 or (dropped and not newest.ids and not _count(kept)):
        raise PlaygroundError(_too_full(fixed, budget))
    if kept and len(kept) == len(turns):
        kept_opening = kept_opening if story.keep_prompt else Part("opening", kept[0].text, kept[0].ids)
        del kept[0]
    kept += [newest] if newest.ids else []
    before_note = len(kept) - story.note_depth
    body = (
        [kept_opening, *kept[:before_note], note, *kept[before_note:]]
        if before_note >= 0
        else [note, kept_opening, *kept]
    )
    return StoryContext(tuple(part for part in (*head, *body) if part.ids), dropped)


def _latest_turns(turns: list[str], tokenizer: Tokenizer, available: int) -> tuple[list[Part], int]:
    """The story's latest turns that fit in `available` tokens, and how many characters are dropped before them.

    The cut lies on a grid of about a quarter of `available`, so it stays put for many turns and the prefix cache hits.
    """
    ends = list(accumulate(map(len, turns)))
    total = ends[-1]

    def from_offset(cut: int) -> list[Part] | None:
        parts: list[Part] = []
        left = available
        for turn, end in zip(reversed(turns), reversed(ends), strict=True):
            if cut and end <= cut:
                break
            text = turn[max(0, cut - end + len(turn)) :]
            if len(text) < len(turn) and (word := _WORD_END.match(text)) and text[word.end() :].strip():
                text = text[word.end() :]
            parts.append(Part("story", text, tuple(tokenizer.encode_inside(text))))
            if (left := left - len(parts[-1].ids)) < 0:
                return None
        return parts[::-1]

    def cuts(stride: int, earliest: int) -> range:
        return range(-(-earliest // stride) * stride, total, stride)

    # A power of two, so that the grid does not move when world info changes the budget a little.
    stride = 2 ** max(0, (available * (4 if len(tokenizer) > _SUBWORD_VOCABULARY else 1) // 3).bit_length() - 1)
    best: list[Part] = from_offset(0) or [] if total <= available * _LONGEST_TOKEN else []
    if best:
        return best, 0
    # Where a character takes several tokens, a step of the grid may be most of the budget; then it is refined.
    while stride and 2 * _count(best) < available:
        grid = cuts(stride, max(1, total - available * _LONGEST_TOKEN))
        first = bisect_left(grid, True, key=lambda cut: from_offset(cut) is not None)
        best = (from_offset(grid[first]) or best) if first < len(grid) else best
        stride //= 2
    return best, total - sum(len(part.text) for part in best)


def _filled_template(story: Story) -> str:
    if not (note := without_note_comments(story.note)):
        return ""
    if NOTE_PLACE not in story.note_template:
        raise PlaygroundError(f"The author's note's template has no {NOTE_PLACE} to stand for the note; add it.")
    return f"\n{story.note_template.replace(NOTE_PLACE, note)}\n"


def _count(parts: Sequence[Part]) -> int:
    return sum(len(part.ids) for part in parts)


def _too_full(fixed: list[Part], budget: int) -> str:
    def sizes() -> Iterator[str]:
        for kind in dict.fromkeys(part.kind for part in fixed if part.ids and part.kind != "start"):
            size = _count([part for part in fixed if part.kind == kind])
            yield f"{'the new text' if kind == 'story' else kind} {size}"

    return (
        f"The context has room for {max(0, budget)} tokens beside the new ones, which leaves none for the story "
        f"({', '.join(sizes()) or 'nothing else is in it'}); shorten these or lower max_new_tokens."
    )
