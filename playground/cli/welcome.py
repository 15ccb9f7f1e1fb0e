"""The flags for the page's title, description and examples, which `serve` and `space` share."""

import argparse

from playground.server.welcome import TITLE, Welcome


def add_welcome_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--title", default=TITLE, help=f"the page's title (default: {TITLE})")
    parser.add_argument("--description", metavar="TEXT", help="a line under the title")
    parser.add_argument(
        "--example",
        action="append",
        default=[],
        metavar="PROMPT",
        help="a prompt to offer in place of the usual ones; may be repeated, and the page opens with the first",
    )


def welcome_from(arguments: argparse.Namespace) -> Welcome:
    return Welcome(arguments.title, arguments.description, tuple(arguments.example))
