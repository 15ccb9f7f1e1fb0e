"""The knob panel: one control per declaration."""

from typing import Any

import gradio as gr

from playground.sampling.presets import INITIAL_PRESET, PRESETS
from playground.sampling.settings import BASIC, KNOBS, Knob, Settings
from playground.sampling.text_forms import describe_default, panel_values
from playground.ui.view import View

_ONE_PER_LINE = " One per line; \\n is a line break, and quotes keep spaces."
_TYPING_HINTS = {"strings": _ONE_PER_LINE, "phrases": _ONE_PER_LINE, "biases": " One per line."}


def build_panel(initial: Settings | None, hooks: list[str], soft_prompts: list[str]) -> None:
    """`initial` holds the operator's knob flags, which become the first preset."""
    presets = {"Server's choice": initial, **PRESETS} if initial else PRESETS
    first = next(iter(presets)) if initial else INITIAL_PRESET
    values = panel_values(presets[first])
    groups: dict[str, list[str]] = {}
    for name, knob in KNOBS.items():
        groups.setdefault(knob.group, []).append(name)

    view = View(
        "panel/panel",
        presets={name: panel_values(settings) for name, settings in presets.items()},
        first=first,
        neutral=panel_values(Settings()),
        addons={"hooks": hooks, "softPrompts": soft_prompts},
        knobs={name: _description(knob) for name, knob in KNOBS.items()},
        groups={title: names for title, names in groups.items() if title != BASIC},
    )
    controls = {name: _control(name, values[name]) for name in groups.pop(BASIC)}
    View("panel/active")
    sections: dict[str, gr.Accordion] = {}
    for title, names in groups.items():
        with gr.Accordion(title, open=False, elem_id=f"group-{len(sections)}", elem_classes="knob-group") as sections[
            title
        ]:
            controls |= {name: _control(name, values[name]) for name in names}
            if "sampler_order" in names:
                View("panel/order")

    View("panel/extras")

    view.control(controls, sections)
    view.on("knobChanged", *(control.change for control in controls.values()))


def _description(knob: Knob) -> dict[str, Any]:
    return {
        "title": knob.title,
        "help": knob.help,
        "otherNames": knob.aliases,
        "slider": knob.slider,
        "group": knob.group,
    }


def _control(name: str, value: Any) -> gr.Slider | gr.Checkbox | gr.Textbox:
    knob = KNOBS[name]
    common: dict[str, Any] = {
        "label": knob.title,
        "info": f"{knob.help}{_TYPING_HINTS.get(str(knob.form), '')} {describe_default(name)}".strip(),
        "value": value,
        "interactive": True,
        "elem_id": f"knob-{name}",
        "elem_classes": ["knob", f"knob-{'slider' if knob.slider else knob.form or 'switch'}"],
    }
    if knob.slider:
        low, high, step = knob.slider
        return gr.Slider(min(low, value), max(high, value), step=step, buttons=[], **common)
    if not knob.form:
        return gr.Checkbox(**common)
    lines = 1 if knob.form in ("number", "schedule") else 2
    return gr.Textbox(placeholder=knob.example, lines=lines, max_lines=1 if lines == 1 else 8, **common)
