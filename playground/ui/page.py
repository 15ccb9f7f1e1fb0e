"""The page's layout and look."""

import re
from typing import Any

import gradio as gr

from playground.serving.library import ModelLibrary
from playground.settings import Settings
from playground.story import Story
from playground.ui.endpoint import add_generate_endpoint
from playground.ui.panel import build_panel
from playground.ui.picker import build_picker
from playground.ui.view import STATIC, View


def build_page(library: ModelLibrary, initial: Settings | None = None) -> gr.Blocks:
    page = gr.Blocks(title=library.welcome.title, analytics_enabled=False, fill_width=True)
    models = {"models": list(library.offered), "anyModel": library.private}
    tabs: dict[str, dict[str, Any]] = {
        "write": {"starters": library.welcome.starters},
        "chat": {},
        "compare": {**models, "mostCells": library.limits.batch},
        "score": {},
        "story": {"blank": Story().model_dump()},
    }
    with page:
        with gr.Row(elem_id="masthead"):
            gr.HTML(
                f"<h1>{_as_text(library.welcome.title)}</h1>", elem_id="title", apply_default_css=False, js_on_load=None
            )
            build_picker(library)
            View("shell/shell", **models, blank=Story().model_dump())
        if description := library.welcome.description:
            gr.HTML(f"<p>{_as_text(description)}</p>", elem_id="description", apply_default_css=False, js_on_load=None)
        with gr.Row(elem_id="desk"):
            with gr.Column(elem_id="main"), gr.Tabs(elem_id="tabs", overflow_behavior="wrap"):
                for name, setup in tabs.items():
                    with gr.Tab(name.title(), elem_id=f"{name}-tab"):
                        View(f"{name}/{name}", **setup)
            with gr.Column(elem_id="knobs"):
                build_panel(initial, library.addons)
        add_generate_endpoint(library)
    page.queue(max_size=library.limits.queue, api_open=False)
    return page


def _as_text(text: str) -> str:
    """More than `html.escape`, as Gradio's HTML also passes through templates."""
    return re.sub(r"[^\w ]", lambda match: f"&#{ord(match[0])};", text)


def page_options() -> dict[str, Any]:
    """The arguments of `launch` that concern looks. System fonts only, so the page asks no other host."""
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
