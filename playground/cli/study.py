"""Compare settings over many prompts. Run the same command again to resume."""

import argparse
import json
from pathlib import Path
from typing import Any

from playground.cli.arguments import add_knob_arguments, add_model_arguments, model_from, typed_knobs
from playground.cli.tables import read_column
from playground.cli.terminal import say
from playground.errors import PlaygroundError, brief
from playground.files import read_bytes
from playground.sampling.presets.choosing import open_preset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompts", type=Path, metavar="FILE", help="a prompt per line, or CSV or JSONL with references")
    reading = parser.add_mutually_exclusive_group()
    reading.add_argument(
        "--passages", type=int, metavar="N", help="FILE is a book: cut N prompts and references from it"
    )
    reading.add_argument("--column", metavar="NAME", help="the prompts' column (default: prompt); messages, for chats")
    parser.add_argument("--encoding", help="the file's encoding, such as cp1250 (default: detected)")
    parser.add_argument(
        "--setting",
        action="append",
        default=[],
        metavar="NAME=JSON",
        help="such as 'nucleus={\"top_p\": 0.95}', or a preset; may be repeated (default: those of Holtzman et al.)",
    )
    parser.add_argument("--seeds", type=int, nargs="+", metavar="N", help="write each text once for each (default: 1)")
    parser.add_argument("--judge", metavar="MODEL", help="measure the perplexity with this model")
    parser.add_argument("--out", type=Path, metavar="DIR", help="for the results, and to resume from")
    add_model_arguments(parser)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from playground.evaluate.prompt_files import cut_passages, prompts_of, read_prompts

    name, common = str(arguments.prompts), typed_knobs(arguments)
    if arguments.column:
        found = prompts_of(read_column(name, arguments, ["prompt"]))
    elif arguments.passages is None:
        found = read_prompts(read_bytes(arguments.prompts), name, arguments.encoding)
    else:
        found = cut_passages(read_bytes(arguments.prompts), name, arguments.passages, arguments.encoding)
    settings = dict(map(_setting, arguments.setting))
    if len(settings) < len(arguments.setting):
        raise PlaygroundError("Two settings have the same name; give each its own.")
    presets = [arguments.preset, *(own for own in settings.values() if isinstance(own, str))]
    notices = [*found.notices, *(notice for preset in presets for notice in open_preset(preset)[1])]
    model = model_from(arguments)
    say(*notices)
    seeds = arguments.seeds or (None if "seed" in common else [1])
    options = {"references": found.references, "seeds": seeds, "judge": arguments.judge, "out": arguments.out}
    study = model.study(found.prompts, settings or None, preset=arguments.preset, **options, **common)
    say(study.caption, *study.notices)
    print(study)
    if not study.is_complete:
        raise KeyboardInterrupt


def _setting(typed: str) -> tuple[str, Any]:
    name, has_knobs, knobs = typed.partition("=")
    if not (has_knobs and knobs.lstrip().startswith("{")):
        return name, knobs or name
    try:
        return name, json.loads(knobs)
    except (ValueError, RecursionError) as error:
        raise PlaygroundError(f"The setting {brief(name)} is not valid JSON ({error}); repair it.") from None
