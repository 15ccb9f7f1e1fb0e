"""The handler that writes a Python program and a shell command which reproduce a generation."""

import json
import shlex
from typing import Any

from playground.hooks.loading import file_name
from playground.sampling.settings import Settings
from playground.sampling.text_forms import flag, to_flags
from playground.server.page.payloads import AddonChoice, RunPayload, Updates, panel_settings
from playground.server.pool import ModelPool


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
    """The run's soft prompt and hooks, by the file names that they would have in the user's own folder."""
    choice = AddonChoice.read(payload.knobs)
    is_named = choice.soft_prompt in ("", *pool.addons.soft_prompts)
    hooks = pool.addons.chosen_hooks(choice.hooks)
    return {
        "soft_prompt": choice.soft_prompt if is_named else "soft-prompt.zip",
        "hooks": list(map(file_name, hooks)),
    }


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
    arguments = "".join(f"    {key}={value!r},\n" for key, value in (settings.changed() | extras).items())
    shown = f"print({before}run.{'continuation' if 'written' in extras else 'text'})"
    if settings.n > 1:
        shown = f"for sample in run.samples:\n    print({before}sample.text)"
    return f"import playground\n\nmodel = playground.load({loading})\n{call}\n{arguments})\n{shown}"


def _shell(name: str, options: dict[str, Any], prompt: str, settings: Settings, extras: dict[str, Any]) -> str:
    words = ["playground", "generate", "--model", name]
    # "-" and "--" mean something else to the command, and a terminal would act on control characters.
    is_plain = prompt not in ("-", "--") and prompt.replace("\n", "").isprintable()
    words += [part for option, value in options.items() for part in (flag(option), str(value))]
    words += [
        f"--prompt={prompt}" if is_plain else f"--prompt-json={json.dumps(prompt)}",
        "--echo",
        *to_flags(settings),
    ]
    for key, value in extras.items():
        if key == "hooks":
            words += [part for hook in value for part in ("--hook", hook)]
        elif key == "messages":
            words += ["--messages", json.dumps(value)]
        else:
            words += [flag(key), *map(str, value if isinstance(value, list) else [value])]
    return shlex.join(words)
