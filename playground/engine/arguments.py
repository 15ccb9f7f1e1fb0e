"""Convert the arguments of `LanguageModel`'s methods to a `Request`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from playground.checkpoints.soft_prompts import open_soft_prompt
from playground.errors import PlaygroundError, PlaygroundWarning, brief
from playground.hooks import install
from playground.model.sites import Edit
from playground.request import Prompt, Request, SoftPrompt
from playground.sampling.presets.choosing import PresetChoice, with_preset
from playground.story import Story
from playground.story.files import open_story

Messages = Sequence[Mapping[str, Any]]
AnyPrompt = Prompt | Messages | Request
Edits = Mapping[str, Edit] | None
SoftPromptChoice = SoftPrompt | str | Path | None


def request_of(
    prompt: AnyPrompt,
    preset: PresetChoice,
    knobs: Mapping[str, Any],
    soft_prompt: SoftPromptChoice = None,
    edits: Edits = None,
    story: Story | str | Path | None = None,
    hooks: Sequence[object] = (),
) -> Request:
    """Build a generation request from a text, token ids or chat messages, and `generate`'s options.

    The sampling parameters (`knobs`) override `preset`, and a given request's own.
    """
    if not isinstance(prompt, Request):
        is_chat = isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Mapping)
        prompt = Request.of_chat(prompt) if is_chat else Request(prompt)  # type: ignore[arg-type]
    if not isinstance(edits, Mapping | None):
        raise PlaygroundError(f'edits must be like {{"resid 5": lambda x, positions: x}}, not {brief(edits)}.')
    return replace(
        prompt,
        settings=with_preset(preset, {**prompt.settings.changed(), **knobs}),
        story=_story(story) or prompt.story,
        soft_prompt=_soft_prompt(soft_prompt) or prompt.soft_prompt,
        hooks=(*prompt.hooks, *map(install, hooks if isinstance(hooks, list | tuple) else [hooks])),
        edits=edits or prompt.edits,
    )


def is_several(prompts: object) -> bool:
    """Whether the argument is a list of prompts, and not one prompt's token ids or messages."""
    return isinstance(prompts, list | tuple) and bool(prompts) and isinstance(prompts[0], str | list | tuple)


def warn(notices: Iterable[str], stacklevel: int = 3) -> None:
    """Raise each notice as a warning, by default at the line that called the caller."""
    for notice in notices:
        warnings.warn(notice, PlaygroundWarning, stacklevel=stacklevel)


def _story(given: object) -> Story | None:
    if given is None or isinstance(given, Story):
        return given
    if not isinstance(given, str | Path):
        raise PlaygroundError(f"story must be a Story or the path of a story file, not {brief(given)}.")
    story, notices = open_story(given)
    warn(notices, 5)
    return story


def _soft_prompt(given: object) -> SoftPrompt | None:
    if given is None or isinstance(given, SoftPrompt):
        return given
    if not isinstance(given, str | Path):
        raise PlaygroundError(f"soft_prompt must be the path of a KoboldAI .zip file, not {brief(given)}.")
    return open_soft_prompt(given)
