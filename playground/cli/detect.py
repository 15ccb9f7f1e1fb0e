"""Test texts for the watermark of a key. It needs the model's tokenizer, and not its weights."""

import argparse
import os

from playground.cli.arguments import DEFAULT_MODEL
from playground.cli.tables import read_input
from playground.errors import PlaygroundError
from playground.records import to_json
from playground.sampling.watermark import detect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a text; - for standard input")
    parser.add_argument("--key", help="the watermark key (default: $WATERMARK_KEY, which a list of processes hides)")
    text = f"the model that wrote it, or only its tokenizer (default: {DEFAULT_MODEL})"
    parser.add_argument("--model", "--tokenizer", default=DEFAULT_MODEL, help=text)
    parser.add_argument("--encoding", help="the input's encoding, such as cp1250 (default: detected)")
    parser.add_argument("--json", action="store_true", help="write one line of JSON per text")


def run(arguments: argparse.Namespace) -> None:
    if not (key := arguments.key or os.environ.get("WATERMARK_KEY")):
        raise PlaygroundError("The watermark key is missing; give it with --key, or in the variable WATERMARK_KEY.")
    texts = [(name, read_input(name, arguments.encoding)) for name in arguments.files]
    from playground.checkpoints.opening import open_tokenizer

    tokenizer = open_tokenizer(arguments.model)
    for name, text in texts:
        found = detect(text, key, tokenizer)
        print(to_json({"file": name, **found.summary()}) if arguments.json else f"{name}: {found.verdict}")
