"""Open the playground in a browser."""

import argparse
import os
import re
import sys
from dataclasses import fields
from pathlib import Path

from playground.cli.arguments import (
    MODEL_HELP,
    add_knob_arguments,
    add_loading_arguments,
    loading_options,
    settings_from,
)
from playground.errors import PlaygroundError
from playground.exposure import Exposure
from playground.limits import Limits, limit_flag

_KEY_VARIABLE = "PLAYGROUND_API_KEY"
_BUNDLED_MODEL = "tales-byte"
_USUAL_MODELS = ("pythia-160m", "pythia-70m", "pythia-410m", "gpt2", _BUNDLED_MODEL)
_PRIVATE_MODELS = ("gpt-j-6b",)  # too large a download for a visitor to start


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", action="append", help=f"{MODEL_HELP}; repeat it to offer several, the default first")
    add_loading_arguments(parser)
    parser.add_argument(
        "--max-memory", type=float, metavar="GB", help="for loaded models and their caches (default: what is free)"
    )
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1, this computer only)")
    parser.add_argument("--port", type=int, help="default: the first free port from 7860")
    parser.add_argument("--share", action="store_true", help="ask Gradio for a public link")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser window")
    parser.add_argument(
        "--api-key", help=f"required by the API, and by the page if others can reach it (or set {_KEY_VARIABLE})"
    )
    parser.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="URL",
        help="let pages from this origin, or *, use the API",
    )
    parser.add_argument(
        "--hook",
        action="append",
        default=[],
        metavar="FILE",
        help="a hook that visitors can switch on; may be repeated",
    )
    parser.add_argument(
        "--soft-prompt",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="a soft prompt to offer, or a folder of them",
    )
    limits = parser.add_argument_group("Limits")
    for limit in fields(Limits):
        text = f"the most {limit.metadata['counts']} (default: {limit.default:,})"
        limits.add_argument(limit_flag(limit.name), type=int, default=limit.default, metavar="N", help=text)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    opening = settings_from(arguments)
    exposure = Exposure.of(arguments.host, arguments.port, arguments.share)
    if not arguments.model and (arguments.tokenizer or arguments.revision or arguments.heads):
        raise PlaygroundError("--tokenizer, --revision and --heads belong to a model; name it with --model.")
    if arguments.max_memory is not None and not 0 < arguments.max_memory < 1e6:
        raise PlaygroundError(f"--max-memory must be a positive number of GB, not {arguments.max_memory}.")
    limits = Limits(**{limit.name: getattr(arguments, f"limit_{limit.name}") for limit in fields(Limits)})
    api_key = os.environ.get(_KEY_VARIABLE) if arguments.api_key is None else arguments.api_key
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise PlaygroundError(
            f"--api-key (or {_KEY_VARIABLE}) must be visible ASCII characters, as it travels in a header."
        )
    origins = tuple(origin.rstrip("/") for origin in arguments.allow_origin)
    for origin in origins:
        if not re.fullmatch(r"\*|null|https?://[^/\s]+", origin):
            raise PlaygroundError(
                f"--allow-origin takes an origin such as https://lite.koboldai.net, or *, not {origin}."
            )

    # These take seconds to import, so they come after the checks.
    from playground.engine.addons import Addons
    from playground.engine.library import ModelLibrary
    from playground.model.hub import HubUnreachableError
    from playground.model.loader import ModelSpec
    from playground.server import serve
    from playground.web.access import Access

    names = arguments.model or _USUAL_MODELS + (_PRIVATE_MODELS if exposure.private else ())
    library = ModelLibrary(
        [ModelSpec(name, **loading_options(arguments)) for name in names],
        private=exposure.private,
        limits=limits,
        addons=Addons(arguments.hook, arguments.soft_prompt),
        max_memory=arguments.max_memory and int(arguments.max_memory * 1e9),
    )
    try:
        library.get(library.default, large_download=True)
    except HubUnreachableError as error:
        if arguments.model:
            raise
        library.default, library.default_note = (
            _BUNDLED_MODEL,
            f"{error} Meanwhile, this is the bundled {_BUNDLED_MODEL}.",
        )
        print(library.default_note, file=sys.stderr)
        library.get(library.default)
    serve(
        library,
        Access(exposure, api_key, origins),
        opening if opening.changed() else None,
        open_browser=not arguments.no_browser,
    )
