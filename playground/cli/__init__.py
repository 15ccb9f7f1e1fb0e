"""The `playground` command. Each subcommand is a module with `add_arguments` and `run`."""

import errno
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from playground.cli import causes, choose, detect, forks, generate, report, score, serve, space, study, train, why
from playground.cli.arguments import Parser, load_named_samplers
from playground.cli.terminal import flushed_output, make_output_safe, say
from playground.errors import PlaygroundError, PlaygroundWarning

_COMMANDS: dict[str, Any] = {
    "serve": serve,
    "generate": generate,
    "score": score,
    "choose": choose,
    "detect": detect,
    "why": why,
    **causes.COMMANDS,
    "forks": forks.COMMAND,
    "study": study,
    "train": train,
    "report": report,
    "space": space,
}


def build_parser() -> Parser:
    parser = Parser(prog="playground", description="Play with a base language model, and see what sampling does to it.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    # Gradio and the Hub client read these when they are imported.
    os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    make_output_safe()
    try:
        with flushed_output(), warnings.catch_warnings():
            load_named_samplers(argv)
            arguments = build_parser().parse_args(argv)
            warnings.simplefilter("ignore", PlaygroundWarning)  # each command shows notices in its own way
            _COMMANDS[arguments.command].run(arguments)
    except PlaygroundError as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as in `playground generate | head`
        sys.exit(141)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            problem = f"{error.filename or 'The output'} cannot be written ({error.strerror}); free some space."
        elif error.filename:
            problem = f"{error.filename} cannot be used ({error.strerror}); check the path and its rights."
        else:
            raise
        say(problem)
        sys.exit(1)
