"""The joint between Gradio and our scripts. `static/view.js` is its other half."""

import json
import mimetypes
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from playground.errors import PlaygroundError
from playground.ui.feeds import Feed, Message

STATIC = Path(__file__).with_name("static")
STATIC_ROUTE = "/playground-static"

_SCRIPT = f"(await import(new URL('.{STATIC_ROUTE}/view.js', document.baseURI)))"
_ON_LOAD = (STATIC / "on_load.js").read_text()
_QUIET: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "trigger_mode": "multiple"}


class View:
    """A part of the page that the script `static/NAME.js` draws.

    The script can read and set some Gradio controls, call functions, and follow one stream.
    Text reaches it only as JSON and is shown with `textContent`, never through a template.
    """

    def __init__(
        self,
        name: str,
        *,
        stream: Callable[[Any], Feed] | None = None,
        calls: Mapping[str, Callable[[Any], Any]] | None = None,
        **setup: Any,
    ) -> None:
        self.name = name
        self.html = gr.HTML(
            "",
            html_template="<div></div>",
            js_on_load=f"const viewName = {json.dumps(name)}, setup = {json.dumps(setup)};\n{_ON_LOAD}",
            server_functions=[_answering(call_name, call) for call_name, call in (calls or {}).items()],
            apply_default_css=False,
            elem_id=name,
            elem_classes="view",
        )
        if stream:
            streaming = self.html.follow(_streaming(stream), outputs=self.html, concurrency_limit=None, **_QUIET)
            streaming.then(None, js=self._js("streamClosed()"), **_QUIET)
            self.html.halt(None, cancels=[streaming], **_QUIET)

    def control(self, inputs: Mapping[str, Any], others: Mapping[str, Any] | None = None) -> None:
        """Let the script read and update `inputs`, and update `others`."""
        outputs = {**inputs, **(others or {})}
        self.html.read(
            None, list(inputs.values()), js=self._js(f"resolveRead({json.dumps(list(inputs))}, values)"), **_QUIET
        )
        self.html.write(
            None,
            None,
            list(outputs.values()),
            js=self._js(f"takeUpdates({json.dumps(list(outputs))})", result=True),
            **_QUIET,
        )

    def on(self, action: str, *triggers: Any) -> None:
        """Run one of the script's actions on Gradio events."""
        gr.on(list(triggers), None, js=self._js(f"act({json.dumps(action)})"), **_QUIET)

    def _js(self, call: str, result: bool = False) -> str:
        statement = f"(await {_SCRIPT}.mounted({json.dumps(self.name)})).{call}"
        return f"async (...values) => {{ {'return ' if result else ''}{statement}; }}"


def static_files() -> StaticFiles:
    class Revalidated(StaticFiles):
        def file_response(self, *arguments: Any, **options: Any) -> Response:
            response = super().file_response(*arguments, **options)
            response.headers["Cache-Control"] = "no-cache"  # or an upgrade would meet old scripts
            return response

    mimetypes.add_type("text/javascript", ".js")  # Windows may call it text/plain, which browsers refuse
    return Revalidated(directory=STATIC)


def _answering(name: str, call: Callable[[Any], Any]) -> Callable[[Any], Message]:
    def answer(payload: Any) -> Message:
        try:
            return {"result": call(payload)}
        except PlaygroundError as error:
            return {"error": str(error)}

    answer.__name__ = name
    return answer


def _streaming(stream: Callable[[Any], Feed]) -> Callable[[gr.EventData], Generator[str, None, None]]:
    def follow(event: gr.EventData) -> Generator[str, None, None]:
        data = event._data if isinstance(event._data, dict) else {}
        # Gradio sends only what was appended to a string, so the value is JSON lines that only grow.
        lines = _line(str(data.get("ticket")))
        try:
            with closing(stream(data.get("payload"))) as feed:
                for messages in feed:
                    lines += "".join(map(_line, messages))
                    yield lines
        except PlaygroundError as error:
            lines += _line({"type": "error", "message": str(error)})
        yield lines + _line({"type": "closed"})

    return follow


def _line(message: Message | str) -> str:
    return json.dumps(message, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c") + "\n"
