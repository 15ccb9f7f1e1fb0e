"""Convert a lesson's Markdown to a JSON tree of text and a few tags, so that the browser never parses its HTML."""

import re
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, get_args

from playground.errors import PlaygroundError, brief, suggestion
from playground.ui.lessons.records import Part, Prose

if TYPE_CHECKING:
    from markdown_it.token import Token

_DEEPEST = 20  # markdown-it drops what is nested deeper than its own limit
_ADDRESS = re.compile(r"https?://|mailto:|#lesson=", re.IGNORECASE)
_PARSING = threading.Lock()  # mdurl fills its table on first use, and a second thread would garble a link meanwhile


class MistakeError(PlaygroundError):
    """Raised for a mistake in a lesson, with its line."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def tokens_of(text: str) -> list["Token"]:
    """Parse CommonMark with tables into markdown-it's tokens. HTML stays plain text."""
    from markdown_it import MarkdownIt

    with _PARSING:
        return MarkdownIt("commonmark", {"html": False, "maxNesting": 2 * _DEEPEST}).enable("table").parse(text)


def line_of(token: "Token") -> int:
    return token.map[0] + 1 if token.map else 1


def words_of(prose: Prose) -> str:
    """The plain text of a parsed Markdown tree."""
    return "".join(node if isinstance(node, str) else words_of(node["children"]) for node in prose)


def prose_of(tokens: Iterable["Token"], line: int = 1) -> Prose:
    stack: list[Prose] = [[]]
    for token in tokens:
        line = line_of(token) if token.map else line
        if token.hidden:  # a paragraph in a tight list
            continue
        if token.nesting > 0:
            if len(stack) > _DEEPEST:
                raise MistakeError(line, f"the text nests more than {_DEEPEST} deep; flatten it.")
            children: Prose = []
            stack[-1].append({**_element(token, line), "children": children})
            stack.append(children)
        elif token.nesting < 0:
            stack.pop()
        elif token.type == "inline":
            stack[-1] += prose_of(token.children or (), line)
        elif token.type == "image":
            raise MistakeError(line, "a lesson cannot hold a picture; link to it, without the !.")
        elif token.type in ("fence", "code_block", "code_inline"):
            tag = "code" if token.type == "code_inline" else "pre"
            stack[-1].append({"tag": tag, "children": [token.content.removesuffix("\n")]})
        elif token.type in ("hr", "hardbreak"):
            stack[-1].append({"tag": token.tag, "children": []})
        elif words := " " if token.type == "softbreak" else token.content:
            stack[-1].append(words)
        line += token.type in ("softbreak", "hardbreak")
    return stack[0]


def _element(token: "Token", line: int) -> dict[str, str]:
    if token.type == "heading_open":
        return {"tag": "h4"}
    if token.type != "link_open":
        return {"tag": token.tag}
    href, parts = str(token.attrs["href"]), get_args(Part)
    if _ADDRESS.match(href):
        return {"tag": "a", "href": href}
    if href.startswith("#") and href[1:] in parts:
        return {"tag": "a", "part": href[1:]}
    raise MistakeError(
        line,
        f"a link must go to https://…, to #lesson=NAME or to a part of the page such as #candidates, "
        f"not to {brief(href)}{suggestion(href, (f'#{part}' for part in parts))}.",
    )
