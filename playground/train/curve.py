"""The loss curve as an SVG picture, and in a notebook."""

import math
import sys
from collections.abc import Sequence
from typing import Any

_WIDTH, _HEIGHT = 640, 360
_LEFT, _RIGHT, _TOP, _FLOOR = 56, 612, 52, 312
_LINES = (("Training", 3, "#64748b", "6 3"), ("Held out", 4, "#4f46e5", "none"))  # name, column, colour, dashes


def draw_curve(log: Sequence[Sequence[float]]) -> str:
    """The training and validation loss curves as SVG, from the rows of `log.csv`."""
    rows = [row for row in log if all(map(math.isfinite, row))]
    losses = [row[column] for row in rows for _, column, _, _ in _LINES] or [0]
    steps, bits = _ticks(0, max([5, *(row[0] for row in rows)])), _ticks(min(losses), max(losses) + 0.001)

    def across(step: float) -> float:
        return round(_LEFT + step / steps[-1] * (_RIGHT - _LEFT), 1)

    def up(loss: float) -> float:
        return round(_FLOOR - (loss - bits[0]) / (bits[-1] - bits[0]) * (_FLOOR - _TOP), 1)

    parts = [_label(16, 28, "Loss in bits per byte", "start", 16), _label(334, 348, "Training step")]
    parts += [_label(across(step), _FLOOR + 17, f"{step:,.0f}") for step in steps]
    for loss in bits:
        parts += [f'<path d="M{_LEFT} {up(loss)}H{_RIGHT}" stroke="#e2e8f0"/>']
        parts += [_label(_LEFT - 6, up(loss) + 4, f"{loss:g}", "end")]
    for index, (name, column, colour, dashes) in enumerate(_LINES):
        stroke, x = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"', 420 + 105 * index
        points = [(across(row[0]), up(row[column])) for row in rows]
        parts += [f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" {stroke}/>']
        parts += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in points]
        parts += [f'<path d="M{x} 24h26" {stroke}/>', _label(x + 32, 28, name, "start")]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="system-ui, sans-serif" role="img"><title>Loss curve</title>'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


class NotebookCurve:
    """Shows the loss curve in the running notebook cell, redrawn in place. Outside a notebook it does nothing."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, log: Sequence[Sequence[float]]) -> None:
        ipython = sys.modules.get("IPython")  # a notebook has imported it already
        if not log or ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
            return
        picture = {"image/svg+xml": draw_curve(log), "text/plain": "The loss curve"}
        if self._handle:
            self._handle.update(picture, raw=True)
        else:
            self._handle = ipython.display.display(picture, raw=True, display_id=True)


def _ticks(low: float, high: float) -> list[float]:
    """Axis ticks: about five round numbers that enclose the range."""
    rough = (high - low) / 5
    unit = 10.0 ** math.floor(math.log10(rough))
    gap = next(multiple * unit for multiple in (1, 2, 5, 10) if multiple * unit >= rough)
    return [index * gap for index in range(math.floor(low / gap), math.ceil(high / gap) + 1)]


def _label(x: float, y: float, text: str, anchor: str = "middle", size: int = 12) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="{size}" fill="#0f172a">{text}</text>'
