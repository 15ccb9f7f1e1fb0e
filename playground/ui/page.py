"""Build the web page in Gradio: its layout and theme."""

import re
from dataclasses import dataclass
from typing import Any

import gradio as gr

from playground.sampling.settings import Settings
from playground.story import Story
from playground.ui.panel import build_panel
from playground.ui.view import STATIC, View


@dataclass(frozen=True)
class PageSetup:
    """The options that the web page is built from: its title, example texts, models, hooks and starting settings."""

    title: str
    description: str | None
    starters: list[tuple[str, str]]  # example texts, each after its title
    models: list[str]
    default_model: str
    any_model: bool  # a visitor may also name a model that is not offered
    hooks: list[str]
    soft_prompts: list[str]
    most_cells: int  # in a comparison
    initial: Settings | None  # the operator's knob flags
    watches_samplers: bool  # whether its user is likely to be editing them
    keeps_library: bool  # on disk, for a page that has the token


def build_page(setup: PageSetup) -> gr.Blocks:
    page = gr.Blocks(title=setup.title, analytics_enabled=False, fill_width=True)
    models = {"models": setup.models, "anyModel": setup.any_model}
    tabs: dict[str, dict[str, Any]] = {
        "write": {"starters": setup.starters},
        "chat": {},
        "compare": {**models, "mostCells": setup.most_cells},
        "score": models,
        "story": {"blank": Story().model_dump()},
    }
    with page:
        with gr.Row(elem_id="masthead"):
            gr.HTML(f"<h1>{_as_text(setup.title)}</h1>", elem_id="title", apply_default_css=False, js_on_load=None)
            _build_picker(setup)
            View("shell/shell", **models, keepsLibrary=setup.keeps_library, blank=Story().model_dump())
        if description := setup.description:
            gr.HTML(f"<p>{_as_text(description)}</p>", elem_id="description", apply_default_css=False, js_on_load=None)
        with gr.Row(elem_id="desk"):
            with gr.Column(elem_id="main"), gr.Tabs(elem_id="tabs", overflow_behavior="wrap"):
                for name, props in tabs.items():
                    with gr.Tab(name.title(), elem_id=f"{name}-tab"):
                        View(f"{name}/{name}", **props)
            with gr.Column(elem_id="knobs"):
                build_panel(setup.initial, setup.hooks, setup.soft_prompts, setup.watches_samplers)
    return page


def _build_picker(setup: PageSetup) -> None:
    model = gr.Dropdown(
        list(setup.models),
        value=setup.default_model,
        label="Model",
        container=False,
        allow_custom_value=setup.any_model,
        filterable=setup.any_model,
        interactive=True,
        elem_id="model",
    )
    view = View("panel/picker", offered=setup.models, anyModel=setup.any_model)
    view.control({"model": model})
    view.on("choose", model.input)


def _as_text(text: str) -> str:
    """Escape a text for `gr.HTML`. All punctuation is escaped, as Gradio also treats the HTML as a template."""
    return re.sub(r"[^\w ]", lambda match: f"&#{ord(match[0])};", text)


def page_options() -> dict[str, Any]:
    """The theme and style arguments of Gradio's `launch`. Only system fonts are used, so no other host is contacted."""
    theme = gr.themes.Default(
        primary_hue="indigo",
        neutral_hue="slate",
        font=("system-ui", "sans-serif"),
        font_mono=("ui-monospace", "monospace"),
    ).set(
        button_primary_background_fill="*primary_600",
        button_primary_background_fill_hover="*primary_700",
        block_info_text_color="*neutral_600",
        block_title_text_color="*neutral_800",
        block_title_text_weight="600",
        body_text_color_subdued="*neutral_600",
    )
    # Not `css_paths`: Gradio rewrites the selectors and at-rules of those sheets.
    sheets = sorted(STATIC.rglob("*.css"), key=lambda sheet: sheet.name)
    styles = "".join(f"<style>{sheet.read_text(encoding='utf-8')}</style>" for sheet in sheets)
    return {"theme": theme, "head": styles, "footer_links": ["api", "gradio"]}
