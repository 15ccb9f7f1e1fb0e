"""Show which heads, which words and which layers made a model prefer one token to another."""

import argparse
import json
import math
from typing import TYPE_CHECKING

from playground.cli.arguments import add_knob_arguments, add_model_arguments, model_from, settings_from
from playground.cli.terminal import say

if TYPE_CHECKING:
    from playground.interpret.why import Why

_LISTED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prompt", required=True, help="the text before the token")
    parser.add_argument("--token", help='the text of one token, such as " Mary" (default: the likeliest)')
    parser.add_argument("--versus", help="its rival (default: the likeliest other token)")
    parser.add_argument("--json", action="store_true", help="write all the figures as JSON")
    add_model_arguments(parser)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    settings, model = settings_from(arguments), model_from(arguments)
    why = model.why(arguments.prompt, arguments.token, arguments.versus, **settings.changed())
    say(*why.notices)
    print(json.dumps(why.to_dict()) if arguments.json else _as_text(why))


def _as_text(why: "Why") -> str:
    facts, verb = why.to_dict(), "leads" if why.logit_difference >= 0 else "trails"
    token, versus = (_quoted(facts[name]["text"]) for name in ("token", "versus"))
    read = sorted(enumerate(why.context), key=lambda entry: -abs(entry[1]))[:_LISTED]
    sections = {
        "The largest direct contributions": [f"{part:+7.3f}  {name}" for name, part in why.largest(_LISTED)],
        "What the heads read most": [f"{part:+7.3f}  {_quoted(facts['words'][at])} at {at}" for at, part in read],
        "The logit lens: layer, rank, probability, best guesses": [
            f"{number:7}  {layer['rank']:6}  {math.exp(layer['logprob']):6.1%}  "
            + " ".join(map(_quoted, layer["top_tokens"][:3]))
            for number, layer in enumerate(facts["lens"])
        ],
    }
    listed = ("\n".join((title, *lines)) for title, lines in sections.items() if lines)
    return "\n\n".join((f"{token} {verb} {versus} by {abs(why.logit_difference):.3f} logits.", *listed))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
