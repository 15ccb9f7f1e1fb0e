"""The Python side of the bridge between Gradio's controls and the page's JavaScript (`static/shared/view.js`)."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gradio as gr

STATIC = Path(__file__).with_name("static")
ROUTE = "/playground"

_MODULE = f"import(new URL('.{ROUTE}/static/shared/view.js', document.baseURI))"
_IN_BROWSER: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "trigger_mode": "multiple"}


class View:
    """A part of the page that the JavaScript module `static/FOLDER/NAME.js` draws. `script` is `FOLDER/NAME`."""

    def __init__(self, script: str, **setup: Any) -> None:
        folder, name = script.split("/")
        self._name = json.dumps(name)
        # Gradio offers an event only if its name stands in quotes in this script.
        gradio = "{element, read: () => trigger('read'), write: () => trigger('write')}"
        arguments = f"{self._name}, {json.dumps(folder)}, {gradio}, {json.dumps(setup)}"
        self._html = gr.HTML(
            html_template="",
            js_on_load=f"{_MODULE}.then((module) => module.mount({arguments}));",
            apply_default_css=False,
            min_width=260,
            elem_id=name,
            elem_classes="view",
        )

    def control(self, inputs: Mapping[str, Any], others: Mapping[str, Any] | None = None) -> None:
        """Let this view's JavaScript read and update the Gradio controls `inputs`, and update `others`."""
        outputs = {**inputs, **(others or {})}
        read, write = f"resolveRead({json.dumps(list(inputs))}, values)", f"takeUpdates({json.dumps(list(outputs))})"
        self._html.read(None, list(inputs.values()), js=self._js(read), **_IN_BROWSER)
        writing = self._html.write(None, None, list(outputs.values()), js=self._js(write), **_IN_BROWSER)
        writing.then(None, js=self._js("updatesApplied()"), **_IN_BROWSER)

    def on(self, action: str, *triggers: Any) -> None:
        """Run the named action of this view's JavaScript whenever one of these Gradio events fires."""
        gr.on(list(triggers), None, js=self._js(f"act({json.dumps(action)})"), **_IN_BROWSER)

    def _js(self, call: str) -> str:
        return f"async (...values) => (await (await {_MODULE}).mounted({self._name})).{call}"
