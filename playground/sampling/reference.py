"""Regenerate the sampling parameter tables of `docs/knobs.md`: `python -m playground.sampling.reference FILE`."""

import sys
from pathlib import Path

from playground.sampling.registry import default_order
from playground.sampling.settings import KNOBS, Knob
from playground.sampling.text_forms import to_entries

_START, _END = "<!-- From here, `make docs` writes this page from the registry. -->", "<!-- End of that part. -->"


def with_knob_reference(page: str) -> str:
    """The Markdown page with its reference tables of sampling parameters, and their default order, regenerated."""
    lines = [page[: page.index(_START)] + _START, ""]
    for group in dict.fromkeys(knob.group for knob in KNOBS.values()):
        lines += [f"## {group}\n", "| Knob | On the page | Default | Valid | What it does |", "|---|---|---|---|---|"]
        lines += [*(_row(name, knob) for name, knob in KNOBS.items() if knob.group == group), ""]
    order = ", ".join(f"`{stage}`" for stage in default_order())
    return "\n".join([*lines, f"## Order\n\nThe default is transformers': {order}.\n", page[page.index(_END) :]])


def _row(name: str, knob: Knob) -> str:
    entries = to_entries(name, knob.default) if knob.form else [str(knob.default)]
    default = "see below" if knob.form == "order" else " ".join(f"`{entry}`" for entry in entries if entry) or "none"
    return f"| `{name}` | {knob.title} | {default} | {knob.valid_range} | {knob.help} |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_knob_reference(path.read_text(encoding="utf-8")), encoding="utf-8")
