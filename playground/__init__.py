"""Play with a language model, and see what sampling does to it."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playground.errors import PlaygroundError, PlaygroundWarning
from playground.sampling.custom.declaration import sampler
from playground.sampling.custom.files import load_samplers
from playground.sampling.explain import explain

if TYPE_CHECKING:
    from playground.engine.run import Run
    from playground.language_model import LanguageModel
    from playground.request import Sample, Step
    from playground.server.inline_page import Page

__all__ = [
    "LanguageModel",
    "Page",
    "PlaygroundError",
    "PlaygroundWarning",
    "Run",
    "Sample",
    "Step",
    "explain",
    "launch",
    "load",
    "load_samplers",
    "sampler",
]
_HOMES = {
    "LanguageModel": "language_model",
    "Run": "engine.run",
    "Sample": "request",
    "Step": "request",
    "Page": "server.inline_page",
}


def load(
    name: str | Path | Callable[..., Any],
    *,
    precision: str = "auto",
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    heads: int | None = None,
    adapter: str | Path | None = None,
    chat_template: str | Path | None = None,
    draft: str | Path | None = None,
    devices: int = 1,
    context: int | None = None,
) -> "LanguageModel":
    """Load a model by alias, Hub id, folder or file, or take a live module or function from ids to logits.

    For such a network, `tokenizer` is any object with `encode` and `decode`, and `context` its longest input.
    "model.py:load" runs that file, whose function returns both: so never pass on a visitor's text as `name`.

    `NAME@REVISION` names a revision too. `heads` is for a checkpoint without a config, as tensors cannot tell their
    head count. `adapter` is a PEFT LoRA to merge in. `draft` is a small model with the same vocabulary, whose guesses
    make the same text come faster; "none" switches all speculation off. `devices` spreads the model over so many GPUs,
    or processes on a CPU.
    """
    # Imported here because PyTorch takes seconds, and `explain` and `--help` do not need it.
    from playground.checkpoints.build import tokenizer_files
    from playground.checkpoints.loader import adopt_model, load_model
    from playground.checkpoints.spec import LoadHost, ModelSpec
    from playground.language_model import LanguageModel

    spec = partial(ModelSpec.of_operator, precision=precision, revision=revision, device=device, devices=devices)
    spec = partial(spec, heads=heads, adapter=adapter, chat_template=chat_template, draft=draft, context=context)
    if not isinstance(name, str | Path):
        return LanguageModel.of(adopt_model(name, tokenizer, spec("")))
    with tokenizer_files(tokenizer) as named:
        where = str(name.absolute()) if isinstance(name, Path) else name
        return LanguageModel.of(load_model(spec(where, tokenizer=named), LoadHost()))


def launch(model: "LanguageModel | str | Path", *others: "LanguageModel | str | Path", **options: Any) -> "Page":
    """Serve the page and the API on these models, in the background. In a notebook, the page is shown inline.

    The options are the flags of `playground serve`: `host`, `port`, `share`, `auth`, `api_key`, `allow_origin`,
    `hooks`, `samplers`, `soft_prompts`, `limit_tokens` and the other limits, `preset` and any knob. `root_path` names
    a proxy's prefix, such as "/proxy/{port}", and `height` is the frame's. `docs/notebooks.md` lists them all.
    """
    os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")  # read when Gradio is imported
    from playground.server.inline_page import open_page

    return open_page((model, *others), options)


def __getattr__(name: str) -> Any:
    """Import the public classes on first use, so that `import playground` does not import PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'playground' has no attribute {name!r}")
    return getattr(importlib.import_module(f"playground.{_HOMES[name]}"), name)
