"""Open the playground in a browser."""

import argparse
import sys

from playground.cli.arguments import (
    MODEL_HELP,
    add_knob_arguments,
    add_loading_arguments,
    loading_options,
    settings_from,
)
from playground.errors import PlaygroundError
from playground.exposure import Exposure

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
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    opening = settings_from(arguments)
    exposure = Exposure.of(arguments.host, arguments.port, arguments.share)
    if not arguments.model and (arguments.tokenizer or arguments.revision or arguments.heads):
        raise PlaygroundError("--tokenizer, --revision and --heads belong to a model; name it with --model.")
    if arguments.max_memory is not None and not 0 < arguments.max_memory < 1e6:
        raise PlaygroundError(f"--max-memory must be a positive number of GB, not {arguments.max_memory}.")

    # These take seconds to import, so they come after the checks.
    from playground.engine.library import ModelLibrary
    from playground.model.hub import HubUnreachableError
    from playground.model.loader import ModelSpec
    from playground.server import serve

    names = arguments.model or _USUAL_MODELS + (_PRIVATE_MODELS if exposure.private else ())
    library = ModelLibrary(
        [ModelSpec(name, **loading_options(arguments)) for name in names],
        private=exposure.private,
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
    serve(library, exposure, opening if opening.changed() else None, open_browser=not arguments.no_browser)
