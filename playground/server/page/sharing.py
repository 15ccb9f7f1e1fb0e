"""The handlers that share a run: as a link, as a preset file, or as a Python program and a shell command."""

import json
import shlex
from collections.abc import Iterable
from typing import Any

from playground.errors import Items, PlaygroundError, brief
from playground.hooks.loading import file_name
from playground.sampling.presets.files import read_presets, write_preset
from playground.sampling.presets.links import Link, View
from playground.sampling.registry import custom_stages
from playground.sampling.settings import KNOBS, Settings
from playground.sampling.text_forms import flag, panel_values, to_flags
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
from playground.ui.report.document import frame, is_secret


class LinkPayload(RunPayload):
    picked: Items[int] = ()
    view: View = View()
    lesson: str = ""


class _OpenPayload(Payload):
    link: str


class _SizePayload(Payload):
    size: float


class _FramePayload(Payload):
    views: Items[str]


class _ExportPayload(Payload):
    name: str
    knobs: PanelValues


def link_of(pool: ModelPool, payload: LinkPayload) -> Link:
    """The content of a share link for what the page shows: its text, model, sampling parameters and display state."""
    view = payload.view.model_copy(deep=True)
    for column in view.columns:
        addons = AddonChoice.read(column.knobs).model_dump(exclude_defaults=True)
        column.knobs = panel_settings(column.knobs).shareable() | addons
    if view.shade == "surprise":  # the usual one, which need not replace the reader's own
        view.shade = None
    return Link(
        **AddonChoice.read(payload.knobs).model_dump(),
        **payload.model_dump(include=set(Link.model_fields) - {"knobs", "view"}),
        knobs=panel_settings(payload.knobs).shareable(),
        drawn=payload.most_tokens or 0,
        view=view,
    )


def make_link(pool: ModelPool, payload: LinkPayload) -> Updates:
    link = link_of(pool, payload)
    if any(choice.soft_prompt not in ("", *pool.addons.soft_prompts) for choice in _addon_choices(link)):
        raise PlaygroundError(
            "A link cannot hold an uploaded soft prompt; offer it with --soft-prompt, or choose none."
        )
    _check_offered(pool, link)
    try:
        yield [{"type": "result", "link": link.encode(), "needs": _secrets_of(link)}]
    except ValueError:
        raise PlaygroundError("The prompt holds half of a character; remove it.") from None


def open_link(pool: ModelPool, payload: _OpenPayload) -> Updates:
    link = Link.decode(payload.link)
    _check_offered(pool, link)
    for choice in _addon_choices(link):
        pool.addons.soft_prompt(choice.soft_prompt)
        pool.addons.chosen_hooks(choice.hooks)
    view = shown_view(link.view)
    knobs = shown_knobs(link.knobs | link.model_dump(include=set(AddonChoice.model_fields)))
    yield [{"type": "result", **link.model_dump(), "knobs": knobs, "view": view, "needs": _secrets_of(link)}]


def shown_knobs(knobs: dict[str, Any]) -> PanelValues:
    """The sampling parameters of a link or a lesson, converted to the values of the page's controls."""
    own = {name: value for name, value in knobs.items() if name not in AddonChoice.model_fields}
    _check_known(own)
    return panel_values(Settings.of(own)) | AddonChoice.read(knobs).model_dump()


def shown_view(view: View) -> dict[str, Any]:
    """A link's or a lesson's display state as JSON for the page. Seeds are text, as browsers round above 2**53."""
    _check_known(view.sweep)
    if view.tab == "compare" and not (view.sweep or view.columns):
        raise PlaygroundError("This comparison has neither a sweep nor columns.")
    columns = [{"model": column.model, "knobs": shown_knobs(column.knobs)} for column in view.columns]
    return view.model_dump() | {"columns": columns, "seeds": list(map(str, view.seeds))}


def _check_known(names: Iterable[str]) -> None:
    if lacking := [name for name in names if name not in KNOBS]:
        raise PlaygroundError(
            f"This link uses the sampler {brief(lacking[0])}, which this server lacks; ask the link's author for its "
            "file, and start the server with --sampler."
        )


def _secrets_of(link: Link) -> list[str]:
    """The names of the secret sampling parameters, such as a watermark key, that a share link needs but lacks."""
    return [name for name in link.knobs if KNOBS[name].secret]


def _addon_choices(link: Link) -> list[AddonChoice]:
    own = link.model_dump(include=set(AddonChoice.model_fields))
    return [AddonChoice.read(knobs) for knobs in (own, *(column.knobs for column in link.view.columns))]


def _check_offered(pool: ModelPool, link: Link) -> None:
    """Refuse a share link that names a model that is not offered, even for the owner, as links are untrusted."""
    for model in (link.model, *filter(None, (link.view.against, *(column.model for column in link.view.columns)))):
        if model not in pool.offered:
            raise PlaygroundError(
                f"A link can only use a model that the server offers, and {brief(model)} is not one; "
                "start the server with --model to offer it."
            )


def may_upload(pool: ModelPool, payload: _SizePayload) -> Updates:
    """Check a file's size before the browser reads and sends it."""
    pool.limits.check("upload_mb", payload.size / 1e6, TooLargeError)
    yield [{"type": "result"}]


def report_frame(pool: ModelPool, payload: _FramePayload) -> Updates:
    """Send the HTML that goes before and after the data of an offline report, which the browser assembles."""
    before, after = frame(payload.views)
    yield [{"type": "result", "before": before, "after": after, "secrets": list(filter(is_secret, KNOBS))}]


def export_preset(pool: ModelPool, payload: _ExportPayload) -> Updates:
    yield [{"type": "result", "content": write_preset(payload.name, panel_settings(payload.knobs))}]


def import_presets(pool: ModelPool, payload: FilePayload) -> Updates:
    presets = [
        {"name": preset.name, "knobs": panel_values(preset.settings), "stated": preset.stated}
        | {"notCarried": list(map(with_titles, preset.not_carried))}
        for preset in read_presets(payload.content, payload.name)
    ]
    yield [{"type": "result", "presets": presets}]


def show_code(pool: ModelPool, payload: RunPayload) -> Updates:
    settings = panel_settings(payload.knobs)
    if payload.most_tokens is not None:
        settings = settings.but(max_new_tokens=payload.most_tokens)
    # Visitors are not told the operator's paths.
    name, options = pool.how_to_load(payload.model) if pool.serves_owner else (payload.model, {})
    going_on: dict[str, Any] = {"written": payload.written, "forced": payload.forced, "first_sample": payload.sample}
    going_on |= {"messages": payload.messages, "started": payload.started}
    extras = {key: value for key, value in (_addons(pool, payload) | going_on).items() if value}
    parts = (name, options, payload.prompt, settings, extras)
    yield [{"type": "result", "python": _python(*parts), "shell": _shell(*parts)}]


def _addons(pool: ModelPool, payload: RunPayload) -> dict[str, Any]:
    """The run's soft prompt and hooks as file names, for an exported script to load from the user's own folder."""
    choice = AddonChoice.read(payload.knobs)
    is_named = choice.soft_prompt in ("", *pool.addons.soft_prompts)
    hooks = pool.addons.chosen_hooks(choice.hooks)
    return {
        "soft_prompt": choice.soft_prompt if is_named else "soft-prompt.zip",
        "hooks": list(map(file_name, hooks)),
    }


def _sampler_files(settings: Settings) -> dict[str, bool]:
    """The file name of each custom sampler in use, and whether the file exists, which in a notebook it does not."""
    files = {name: stage.origin and stage.origin.file for name, stage in custom_stages(settings).items()}
    return {file.name if file else f"{name}.py": bool(file) for name, file in files.items()}


def _python(name: str, options: dict[str, Any], prompt: str, settings: Settings, extras: dict[str, Any]) -> str:
    loading = ", ".join([repr(name), *(f"{option}={value!r}" for option, value in options.items())])
    extras, call = dict(extras), f"prompt = {prompt!r}\nrun = model.generate(\n    prompt,"
    if messages := extras.pop("messages", None):
        lines = "".join(f"    {message!r},\n" for message in messages)
        start = (
            '    {"role": "assistant", "content": start},\n' if prompt or messages[-1]["role"] == "assistant" else ""
        )
        call = (
            f"start = {prompt!r}\n" if start else ""
        ) + f"messages = [\n{lines}{start}]\nrun = model.chat(\n    messages,"
    before = "prompt + " if not messages else "start + " if start else ""
    values = {key: repr(value) for key, value in (settings.changed() | extras).items()}
    values |= {key: f"os.environ[{key.upper()!r}]" for key in settings.secrets}
    arguments = "".join(f"    {key}={value},\n" for key, value in values.items())
    shown = f"print({before}run.{'continuation' if 'written' in extras else 'text'})"
    if settings.n > 1:
        shown = f"for sample in run.samples:\n    print({before}sample.text)"
    samplers = "".join(
        f"playground.load_samplers({file!r})\n" if is_file else f"# First define the sampler {file[:-3]}.\n"
        for file, is_file in _sampler_files(settings).items()
    )
    imports = "import os\n\n" if settings.secrets else ""
    return f"{imports}import playground\n\n{samplers}model = playground.load({loading})\n{call}\n{arguments})\n{shown}"


def _shell(name: str, options: dict[str, Any], prompt: str, settings: Settings, extras: dict[str, Any]) -> str:
    words = ["playground", "generate", "--model", name]
    # "-" and "--" mean something else to the command, and a terminal would act on control characters.
    is_plain = prompt not in ("-", "--") and prompt.replace("\n", "").isprintable()
    words += [part for option, value in options.items() for part in (flag(option), str(value))]
    words += [part for file in _sampler_files(settings) for part in ("--sampler", file)]
    words += [
        f"--prompt={prompt}" if is_plain else f"--prompt-json={json.dumps(prompt)}",
        "--echo",
        *to_flags(settings.but(**dict.fromkeys(settings.secrets))),
    ]
    for key, value in extras.items():
        if key == "hooks":
            words += [part for hook in value for part in ("--hook", hook)]
        elif key == "messages":
            words += ["--messages", json.dumps(value)]
        else:
            words += [flag(key), *map(str, value if isinstance(value, list) else [value])]
    return shlex.join(words) + "".join(f' {flag(key)} "${key.upper()}"' for key in settings.secrets)
