"""The page's panel of sampling controls: one Gradio control for each sampling parameter (knob)."""

from typing import Any

import gradio as gr

from playground.errors import PlaygroundError
from playground.files import short_hash
from playground.sampling.presets import INITIAL_PRESET, PRESETS
from playground.sampling.registry import custom_stages
from playground.sampling.settings import BASIC, CUSTOM, KNOBS, Knob, Settings
from playground.sampling.text_forms import describe_default, panel_values
from playground.ui.view import View

_ONE_PER_LINE = " One per line; \\n is a line break, and quotes keep spaces."
_TYPING_HINTS = {"strings": _ONE_PER_LINE, "phrases": _ONE_PER_LINE}
_TYPING_HINTS |= dict.fromkeys(("biases", "patterns"), " One per line.")


def knob_layout() -> str:
    """A hash of the custom samplers' controls (names, ranges, help) but not their code, or "" without any."""
    shown = [
        (stage.after, name, knob.title, knob.help, knob.default, knob.slider, knob.valid_range)
        for stage in custom_stages().values()
        for name, knob in stage.knobs.items()
    ]
    return short_hash(repr(shown).encode()) if shown else ""


def build_panel(initial: Settings | None, hooks: list[str], soft_prompts: list[str], watches_samplers: bool) -> None:
    """Build the page's Gradio controls for the sampling parameters. `initial` becomes the first preset."""
    initial = initial and _still_valid(initial)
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
        samplers={"layout": knob_layout(), "watch": watches_samplers},
        neutral=panel_values(Settings()),
        addons={"hooks": hooks, "softPrompts": soft_prompts},
        knobs={name: _description(knob) for name, knob in KNOBS.items()},
        groups={title: names for title, names in groups.items() if title != BASIC},
    )
    controls = {name: _control(name, values[name]) for name in groups.pop(BASIC)}
    View("panel/active")
    sections: dict[str, gr.Accordion] = {}
    for title, names in groups.items():
        place = f"group-{len(sections)}"
        sections[title] = gr.Accordion(title, open=title == CUSTOM, elem_id=place, elem_classes="knob-group")
        with sections[title]:
            controls |= {name: _control(name, values[name]) for name in names}
            if "sampler_order" in names:
                View("panel/order")

    View("panel/extras")

    view.control(controls, sections)
    view.on("knobChanged", *(control.change for control in controls.values()))


def _still_valid(initial: Settings) -> Settings:
    """The server's starting settings, without the custom samplers' values if their edited code now refuses them."""
    try:
        return initial.but()
    except PlaygroundError:
        ours = KNOBS.keys() - {"sampler_order", *(name for stage in custom_stages().values() for name in stage.knobs)}
        return Settings.of({name: value for name, value in initial.changed().items() if name in ours})


def _description(knob: Knob) -> dict[str, Any]:
    return {
        "title": knob.title,
        "help": knob.help,
        "otherNames": knob.aliases,
        "slider": knob.slider,
        "group": knob.group,
        "scope": knob.scope,
        "secret": knob.secret,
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
    if knob.secret:
        unfilled = gr.InputHTMLAttributes(autocomplete="new-password")  # or a browser puts the site's login there
        return gr.Textbox(type="password", html_attributes=unfilled, **common)
    lines = 1 if knob.form in ("number", "schedule") else 2
    return gr.Textbox(placeholder=knob.example, lines=lines, max_lines=1 if lines == 1 else 8, **common)
