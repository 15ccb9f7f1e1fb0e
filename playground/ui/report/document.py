"""Build an offline HTML report: its JSON data, with the page's styles and scripts around it."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError, brief
from playground.files import short_hash
from playground.records import to_json
from playground.sampling.settings import KNOBS, Settings
from playground.sampling.text_forms import panel_values
from playground.ui.report.linker import STATIC, linked

FORMAT, VERSION = "lm-playground-report", 1
Section = dict[str, Any]  # its "view" names the script in `static/report/views/` that draws it

_UNUSED_SHEETS = ("panel", "story", "training")
_TAB = re.compile(r"#(write|chat|compare|score|story)(?![\w-])")


def html_path(path: str | Path) -> Path:
    """The path for an HTML report, with `~` expanded. One that does not end in .html or .htm is refused."""
    if not isinstance(path, str | Path) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise PlaygroundError(f"A report's file must end in .html, and {brief(str(path))} does not.")
    return Path(path).expanduser()


def is_secret(knob: str) -> bool:
    return knob in KNOBS and KNOBS[knob].secret


def shown_knobs(settings: Settings) -> dict[str, Any]:
    """The sampling parameters that differ from their defaults, as the page's controls hold them, without secrets."""
    values = panel_values(settings)
    return {name: values[name] for name in settings.changed() if not is_secret(name)}


def public_design(design: dict[str, Any]) -> dict[str, Any]:
    """A study's design, as JSON, without the secrets among its sampling parameters."""
    settings = {
        name: {knob: value for knob, value in knobs.items() if not is_secret(knob)}
        for name, knobs in design["settings"].items()
    }
    return design | {"settings": settings}


def document(title: str, sections: Sequence[Section], **more: Any) -> str:
    """The whole HTML of an offline report. The same sections give the same bytes."""
    declared = {name: {"title": knob.title, "scope": knob.scope} for name, knob in KNOBS.items()}
    knobs = {"declared": declared, "neutral": panel_values(Settings())}
    name = short_hash(json.dumps(sections).encode())
    report = {"format": FORMAT, "version": VERSION, "id": name, "title": title, "knobs": knobs, "sections": sections}
    inner = (each for section in sections for scene in section.get("scenes", ()) for each in scene)
    before, after = frame(section["view"] for section in (*sections, *inner))
    # With every "<" escaped, no text can end the data's element.
    data = re.sub("[<\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", to_json(report | more))
    return before + data + after


def frame(views: Iterable[str]) -> tuple[str, str]:
    """The HTML before and after an offline report's data, with only the scripts that these views need."""
    names = sorted(set(views))
    known = {file.stem for file in (STATIC / "report/views").glob("*.js")}
    if unknown := [name for name in names if name not in known]:
        raise PlaygroundError(f"A report has no view called {brief(unknown[0])}; reload the page.")
    files = {name: f"report/views/{name}.js" for name in names}
    table = ", ".join(f'{name}: MODULES["{file}"].default' for name, file in files.items())
    script = f'{linked(["report/open.js", *files.values()])}\nMODULES["report/open.js"].openReport({{{table}}});'
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    before, after = (STATIC / "report/frame.html").read_text(encoding="utf-8").split("$DATA")
    return before.replace("$DIGEST", digest).replace("$STYLES", _styles()), after.replace("$SCRIPT", script)


@cache
def _styles() -> str:
    """The page's style sheets joined for an offline report. Tab ids also match `data-tab`, as a tab may repeat."""
    sheets = sorted(STATIC.rglob("*.css"), key=lambda sheet: sheet.name)
    text = "".join(sheet.read_text(encoding="utf-8") for sheet in sheets if sheet.stem not in _UNUSED_SHEETS)
    return _TAB.sub(r':is(#\1, [data-tab="\1"])', re.sub(r"/\*.*?\*/\n?", "", text, flags=re.DOTALL))
