"""Write a Hugging Face Space, and upload it if asked."""

import argparse
from pathlib import Path

from playground.cli.arguments import (
    MODEL_HELP,
    add_hook_argument,
    add_knob_arguments,
    add_loading_arguments,
    add_welcome_arguments,
    check_options_have_a_model,
    loading_options,
    opening_flags,
    welcome_from,
)
from playground.cli.report import pool_for
from playground.cli.terminal import say
from playground.errors import PlaygroundError
from playground.ui.lessons import course


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", action="append", default=[], help=f"{MODEL_HELP}; repeat it to offer several")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or an earlier --out")
    parser.add_argument(
        "--static", action="store_true", help="only lessons, with their runs stored: those of --lesson, or the course"
    )
    parser.add_argument("--push", metavar="USER/NAME", help="create or update this Space; run hf auth login first")
    parser.add_argument("--hardware", help="such as cpu-basic; a new Space gets zero-a10g, the only free kind")
    visibility = parser.add_mutually_exclusive_group()
    visibility.add_argument("--public", action="store_true", help="let anyone use the Space and download its files")
    visibility.add_argument("--private", action="store_true", help="let only you see the Space, as a new one does")
    add_hook_argument(parser, ", with its config, to offer there")
    parser.add_argument("--snapshots", action="store_true", help="carry the snapshots of local models too")
    add_welcome_arguments(parser)
    add_loading_arguments(parser)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.devices != 1:
        raise PlaygroundError("A Space runs each model on one device; leave --devices out.")
    check_options_have_a_model(arguments)
    if arguments.push is None and (arguments.hardware or arguments.public or arguments.private):
        raise PlaygroundError("--hardware, --public and --private are set by the upload; add --push USER/NAME.")
    options, flags = loading_options(arguments), opening_flags(arguments)
    welcome = welcome_from(arguments)
    live = {"--hardware": arguments.hardware, "--hook": arguments.hook, "--snapshots": arguments.snapshots}
    live |= {"--example": arguments.example, "the knobs and --preset": flags}
    if arguments.static and (unused := [name for name, value in live.items() if value]):
        raise PlaygroundError(f"A static Space runs no model; leave out {unused[0]}.")
    flags += [
        f"--{name}={options[name]}"
        for name in ("precision", "device", "context")
        if options[name] not in (None, "auto")
    ]

    # These take seconds to import, so they come after the checks.
    from playground.checkpoints.spec import ModelSpec
    from playground.server.space.contents import write_contents
    from playground.server.space.folder import check_name, fill, upload
    from playground.server.space.static import write_site

    if arguments.push is not None:
        check_name(arguments.push)
    if arguments.static:
        lessons = welcome.lessons or course()
        pool = pool_for(lessons, arguments)
        files = fill(arguments.out, lambda staging: write_site(staging, lessons, pool, welcome, say), say)
        say(f"The Space is in {arguments.out}. Try it by opening {arguments.out / 'index.html'}")
    else:
        specs = [ModelSpec.of_operator(name, **options) for name in arguments.model]
        extras = {"hooks": arguments.hook, "samplers": arguments.sampler, "snapshots": arguments.snapshots}
        files = fill(arguments.out, lambda staging: write_contents(staging, specs, flags, welcome, say, **extras), say)
        say(f"The Space is in {arguments.out}. Try it with: python {arguments.out / 'app.py'}")
    if arguments.push is not None:
        private = arguments.private if arguments.private or arguments.public else None
        address, is_private = upload(
            arguments.out, files, arguments.push, arguments.hardware, private, arguments.static
        )
        print(address)
        if not arguments.static:
            say("It is being built there, which takes some minutes.")
        say(
            "The Space is private. To open it, and its files, to everyone, add --public or run: "
            f"hf repos settings {arguments.push} --type space --public"
            if is_private
            else "The Space is public: anyone can use it and download its files. Add --private to hide it."
        )
