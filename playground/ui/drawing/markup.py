"""Helpers that build HTML elements for notebooks, escaping their text.

Styles are inline, as notebooks strip style sheets. Text takes the notebook's colour and every fill is translucent,
so one drawing suits a light and a dark theme.
"""

import re
from collections.abc import Iterable, Sequence
from html import escape

from playground.sampling.settings import KNOBS

SURPRISE, FOR, AGAINST, GREY, RED = "245,140,20", "99,102,241", "234,112,20", "128,134,148", "225,60,60"
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_MARKS = str.maketrans({" ": "␣", "\n": "↵", "\t": "⇥", "\r": "␍"})


class Html(str):
    """A string that is already HTML, and so is not escaped again."""


def element(tag: str, *children: str, style: str = "", title: str = "") -> Html:
    attributes = "".join(f' {name}="{_text(value)}"' for name, value in (("style", style), ("title", title)) if value)
    inner = "".join(child if isinstance(child, Html) else _text(child) for child in children)
    return Html(f"<{tag}{attributes}>{inner}</{tag}>")


def figure(*parts: str) -> str:
    """The outer HTML element of a notebook drawing. Its classes keep MathJax from typesetting text between dollars."""
    body = element("div", *parts, style="max-width:60em;line-height:1.5")
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def fill(colour: str, opacity: float) -> str:
    return f"background-color:rgba({colour},{opacity:.2f});"


def note(*children: str) -> Html:
    return element("div", *children, style="opacity:0.8;font-size:0.9em;margin:4px 0")


def heading(*children: str) -> Html:
    return element("div", *children, style="font-weight:600;margin:10px 0 4px")


def sheet(*children: str) -> Html:
    """An HTML box for running text, which keeps its white space."""
    box = f"padding:8px 12px;border:1px solid rgba({GREY},0.4);border-radius:8px;overflow-wrap:anywhere"
    return element("div", *children, style=f"white-space:pre-wrap;font-family:Georgia,serif;font-size:1.2em;{box}")


def chip(label: str, colour: str = GREY) -> Html:
    """An HTML badge for one token, with its white space made visible."""
    shape = "font-family:monospace;padding:1px 4px;margin:0 2px;border-radius:4px"
    return element("span", visible(label), style=fill(colour, 0.22) + shape)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], marked: int | None = None) -> Html:
    cell = "text-align:left;padding:2px 8px;border:none;font-size:1.08em"
    head = element("tr", *(element("th", title, style=cell) for title in titles), style=fill(GREY, 0))
    body = (
        element("tr", *(element("td", part, style=cell) for part in row), style=fill(FOR, 0.16 * (at == marked)))
        for at, row in enumerate(rows)
    )
    return element("table", head, *body, style="border-collapse:collapse;margin:0;width:auto;color:inherit")


def visible(label: str) -> str:
    return label.translate(_MARKS) or "∅"


def percent(probability: float) -> str:
    if 0 < probability < 1e-4:
        return "<0.01%"
    return f"{probability:.{0 if probability >= 0.1 or not probability else 1 if probability >= 0.01 else 2}%}"


def knob_title(name: str) -> str:
    """The page's label for a sampling parameter, such as "Top-p". Any other name is returned as it is."""
    return KNOBS[name].title if name in KNOBS else name


def _text(text: str) -> str:
    return escape(_UNPRINTABLE.sub("\ufffd", text))
