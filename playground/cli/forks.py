"""The command `forks`, which estimates after each token of a text how likely sampling is to reach a given outcome."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playground.cli.arguments import add_knob_arguments, model_from, settings_from, typed_knobs
from playground.cli.causes import Command
from playground.cli.terminal import say

if TYPE_CHECKING:
    from pandas import DataFrame


def _arguments(parser: argparse.ArgumentParser) -> None:
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", default="", help="what comes before the text")
    prompt.add_argument("--chat", metavar="TEXT", help="in its place: the message that the text answers")
    parser.add_argument("--text", help="the text, with its first space (default: the model writes one)")
    parser.add_argument("--outcome", required=True, metavar="REGEX", help="what to look for, such as 'died|dead'")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a .jsonl, .csv or .tsv file for the rows")
    add_knob_arguments(parser)


def _forks(arguments: argparse.Namespace) -> tuple[str, "DataFrame"]:
    """Show how likely an outcome is after each token of a text, from --n continuations (default: 16)."""
    from playground.evaluate.forks.outcome import Outcome

    Outcome(arguments.outcome)  # refuses a bad one before the model loads
    settings, text = settings_from(arguments), arguments.text
    knobs = settings.changed() | typed_knobs(arguments)
    prompt: Any = arguments.prompt if arguments.chat is None else [{"role": "user", "content": arguments.chat}]
    model = model_from(arguments)
    if text is None:
        single: dict[str, Any] = knobs | {"n": 1}
        run = model.generate(prompt, **single)
        run.wait()
        text, knobs = run.samples[0].token_ids, knobs | {"max_new_tokens": settings.max_new_tokens, "seed": run.seed}
    forks = model.forks(prompt, text, arguments.outcome, **knobs)
    say(f"{len(forks.continuations):,} continuations up to token {forks.length:,} · seed {forks.seed}")
    return forks.finding, forks.to_frame()


COMMAND = Command(_arguments, _forks, lists_all=True)
