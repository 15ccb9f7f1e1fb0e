"""Save a result as an offline HTML report, or embed that report in a notebook's output."""

import base64
import gzip
import secrets
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from playground.engine.run import Run
from playground.errors import PlaygroundError, PlaygroundWarning, brief
from playground.evaluate.score import Score
from playground.files import write_whole
from playground.results import Drawable
from playground.ui.report.document import document, html_path
from playground.ui.report.linker import STATIC
from playground.ui.report.positions import Detail
from playground.ui.report.sections import section_of

_IN_NOTEBOOKS = Detail(asks_model=False, charts=200)
_CELL_BYTES = 600_000  # of views; a cell's further outputs are plain
_SPENT = Counter[object]()


def save(result: Drawable, path: str | Path, title: str, inside: Iterable[int]) -> None:
    """Write a result, such as a generation or a score, to `path` as an offline HTML report."""
    file = html_path(path)
    places = list(inside) if isinstance(inside, Iterable) else [inside]
    if any(isinstance(place, bool) or not hasattr(place, "__index__") for place in places):
        raise PlaygroundError(f"inside must list positions of tokens, as in [0, 7], not {brief(inside)}.")
    if places and not isinstance(result, Run | Score):
        raise PlaygroundError("inside is for a run or a score; leave it out.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PlaygroundWarning)  # the result has given its own
        section = section_of(result, Detail(inside=frozenset(map(int, places))))
    write_whole(file, document(str(title) or file.stem, [section]).encode())


def for_notebook(result: Drawable, plain: str) -> str:
    """A result's notebook HTML: the static drawing `plain`, and a script that swaps in the interactive report."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell = shell.execution_count if shell else object()
    if cell not in _SPENT:
        _SPENT.clear()
    if _SPENT[cell] >= _CELL_BYTES:
        return plain
    file = document("", [section_of(result, _IN_NOTEBOOKS)]).encode()
    packed, name = base64.b64encode(gzip.compress(file, 6, mtime=0)).decode(), secrets.token_hex(8)
    if _SPENT[cell] + len(packed) > _CELL_BYTES:
        _SPENT[cell] += 0 if len(packed) > _CELL_BYTES else _CELL_BYTES
        return plain
    _SPENT[cell] += len(packed)
    script = (STATIC / "report/notebook.js").read_text(encoding="utf-8").replace("export ", "")
    return f'<div id="lm-playground-{name}">{plain}</div><script>{{\n{script}embed("{name}", "{packed}");\n}}</script>'
