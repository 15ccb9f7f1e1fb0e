"""The handlers that make and open share links, and import and export preset files."""

from playground.errors import Items, PlaygroundError, brief
from playground.sampling.presets.files import read_presets, write_preset
from playground.sampling.presets.links import Link
from playground.sampling.settings import Settings
from playground.sampling.text_forms import panel_values
from playground.server.limits import TooLargeError
from playground.server.page.panel import with_titles
from playground.server.page.payloads import (
    AddonChoice,
    FilePayload,
    PanelValues,
    Payload,
    RunPayload,
    Updates,
    panel_settings,
)
from playground.server.pool import ModelPool


class _LinkPayload(RunPayload):
    picked: Items[int] = ()


class _OpenPayload(Payload):
    link: str


class _SizePayload(Payload):
    size: float


class _ExportPayload(Payload):
    name: str
    knobs: PanelValues


def make_link(pool: ModelPool, payload: _LinkPayload) -> Updates:
    _check_offered(pool, payload.model)
    choice = AddonChoice.read(payload.knobs)
    if choice.soft_prompt not in ("", *pool.addons.soft_prompts):
        raise PlaygroundError(
            "A link cannot hold an uploaded soft prompt; offer it with --soft-prompt, or choose none."
        )
    link = Link(
        **choice.model_dump(),
        **payload.model_dump(include={"model", "prompt", "sample", "written", "forced", "picked", "messages"}),
        knobs=panel_settings(payload.knobs).changed(),
        started=payload.started,
        drawn=payload.most_tokens or 0,
    )
    try:
        yield [{"type": "result", "link": link.encode()}]
    except ValueError:
        raise PlaygroundError("The prompt holds half of a character; remove it.") from None


def open_link(pool: ModelPool, payload: _OpenPayload) -> Updates:
    link = Link.decode(payload.link)
    _check_offered(pool, link.model)
    pool.addons.soft_prompt(link.soft_prompt)
    pool.addons.chosen_hooks(link.hooks)
    knobs = panel_values(Settings.of(link.knobs)) | link.model_dump(include=set(AddonChoice.model_fields))
    yield [{"type": "result", **link.model_dump(), "knobs": knobs}]


def _check_offered(pool: ModelPool, model: str) -> None:
    """Refuse a model that is not offered, even on a private server: a link comes from somebody else."""
    if model not in pool.offered:
        raise PlaygroundError(
            f"A link can only use a model that the server offers, and {brief(model)} is not one; "
            "start the server with --model to offer it."
        )


def may_upload(pool: ModelPool, payload: _SizePayload) -> Updates:
    """Check a file's size before the browser reads and sends it."""
    pool.limits.check("upload_mb", payload.size / 1e6, TooLargeError)
    yield [{"type": "result"}]


def export_preset(pool: ModelPool, payload: _ExportPayload) -> Updates:
    yield [{"type": "result", "content": write_preset(payload.name, panel_settings(payload.knobs))}]


def import_presets(pool: ModelPool, payload: FilePayload) -> Updates:
    presets = [
        {"name": preset.name, "knobs": panel_values(preset.settings), "stated": preset.stated}
        | {"notCarried": list(map(with_titles, preset.not_carried))}
        for preset in read_presets(payload.content, payload.name)
    ]
    yield [{"type": "result", "presets": presets}]
