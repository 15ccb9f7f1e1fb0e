"""Stream a continuation to standard output."""

import argparse
import io
import sys
import time

from playground.cli.arguments import add_knob_arguments, add_model_arguments, model_from, settings_from
from playground.request import Request, describe_finish


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prompt", default="", help="the text to continue, or - to read it from standard input")
    add_model_arguments(parser)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments)
    prompt = sys.stdin.read() if arguments.prompt == "-" else arguments.prompt
    model = model_from(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a model can write what a legacy code page cannot
    _say(f"{model.name} · {model.facts}")
    start = time.perf_counter()
    with model.generate(Request(prompt, settings)) as generation:
        for step in generation:
            if step.sample == 0:
                print(step.text, end="", flush=True)
    seconds = time.perf_counter() - start
    for number, sample in enumerate(generation.samples[1:], start=2):
        print(flush=True)
        _say(f"--- sample {number}")
        print(sample.text, end="")
    print(flush=True)
    tokens = sum(len(sample.token_ids) for sample in generation.samples)
    reasons = ", ".join(dict.fromkeys(map(describe_finish, generation.samples)))
    _say(
        *generation.notices,
        f"{tokens} tokens · {tokens / seconds:.0f} tokens/s · seed {generation.seed} · stopped: {reasons}",
    )


def _say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)
