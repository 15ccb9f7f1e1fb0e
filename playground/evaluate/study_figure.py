"""Draw a study's scatter plot of perplexity against diversity, with error bars, as SVG."""

import math
import re
import textwrap
from collections.abc import Mapping
from html import escape

from playground.evaluate.measures import Estimate

_WIDTH, _HEIGHT = 640, 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 440, 62, 316
_INK, _MUTED, _GRID, _POINT, _AIM = "#0f172a", "#475569", "#e2e8f0", "#4f46e5", "#c2570c"
_NOT_IN_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")
_LINE, _GAP, _NAME_LENGTH = 12, 5, 29


def quality_against_diversity(
    points: Mapping[str, tuple[Estimate, Estimate]], axis: str, caption: str, aim: str | None
) -> str:
    """An SVG scatter plot of (diversity, perplexity) estimates by name. `aim` names the point to highlight."""
    known = {name: pair for name, pair in points.items() if all(math.isfinite(part.value) for part in pair)}
    xs, ys = ([end for pair in known.values() for end in pair[side] if math.isfinite(end)] or [1] for side in (0, 1))
    first, last = math.floor(min(xs) * 20 - 0.1) / 20, math.ceil(max(xs) * 20 + 0.1) / 20
    top = max(1, math.ceil(2 * math.log10(max(1, *ys)))) / 2

    def across(value: float) -> float:
        return round(_LEFT + (value - first) / (last - first) * (_RIGHT - _LEFT), 1)

    def up(value: float) -> float:
        return round(_BOTTOM - math.log10(max(1, value)) / top * (_BOTTOM - _TOP), 1)

    # Names are wrapped and never cut, as they may differ only at their ends.
    names = {
        name: textwrap.wrap(f"{name} (aim here)" if name == aim else name, _NAME_LENGTH, break_on_hyphens=False) or [""]
        for name in known
    }
    room = sum(_LINE * len(lines) + _GAP for lines in names.values())
    height = max(_HEIGHT, _TOP + room + 8)
    parts = [
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        _text(20, 28, "Quality against diversity", _INK, more='font-size="17" font-weight="700"'),
        _text(20, 45, caption, _MUTED),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, axis, _MUTED, "middle"),
        _text(-(_TOP + _BOTTOM) / 2, 22, "Perplexity", _MUTED, "middle", 'transform="rotate(-90)"'),
    ]
    for tick in (step * 10**power for power in range(int(top) + 1) for step in ((1, 3) if top < 5 else (1,))):
        if math.log10(tick) <= top:
            parts += [
                _line(_LEFT, up(tick), _RIGHT, up(tick), _GRID),
                _text(_LEFT - 6, up(tick) + 4, f"{tick:g}", _MUTED, "end"),
            ]
    steps = round((last - first) * 20)
    for share in (
        first + step / 20 for step in range(0, steps + 1, 1 + steps // 9) if 0 <= round(first + step / 20, 2) <= 1
    ):
        parts.append(_text(across(share), _BOTTOM + 16, f"{share:.2f}", _MUTED, "middle"))

    # The names stand in a column, by height, as the points may lie close together.
    free = float(_TOP)
    for name, (bleu, perplexity) in sorted(known.items(), key=lambda entry: -entry[1][1].value):
        x, y, colour = across(bleu.value), up(perplexity.value), _AIM if name == aim else _POINT
        place, taken = max(free, min(y, height - room)), _LINE * len(names[name]) + _GAP
        free, room = place + taken, room - taken
        parts += [_line(x, y, _RIGHT + 10, place, _MUTED, 'stroke-dasharray="1 3"')]
        if math.isfinite(bleu.low + perplexity.low):
            parts += [_line(across(bleu.low), y, across(bleu.high), y, colour)]
            parts += [_line(x, up(perplexity.low), x, up(perplexity.high), colour)]
        ring = f'r="7" fill="none" stroke="{colour}" stroke-width="2"' if name == aim else f'r="3.5" fill="{colour}"'
        parts += [f'<circle cx="{x}" cy="{y}" {ring}/>']
        parts += [
            _text(_RIGHT + 14, place + 4 + _LINE * row, line, _AIM if name == aim else _INK)
            for row, line in enumerate(names[name])
        ]
    if not known:
        parts += [_text((_LEFT + _RIGHT) / 2, (_TOP + _BOTTOM) / 2, "The texts are too short to plot.", _INK, "middle")]
    size = f'viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" height="{height}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">{"".join(parts)}</svg>'
    )


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, more: str = "") -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}" {more}/>'


def _text(x: float, y: float, words: str, colour: str, anchor: str = "start", more: str = "") -> str:
    shown = escape(_NOT_IN_XML.sub(" ", words))
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}" {more}>{shown}</text>'
