"""Stream a continuation to standard output, or continue each prompt of a file."""

import argparse
import io
import json
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from playground.checkpoints.soft_prompts import open_soft_prompt
from playground.cli.arguments import (
    add_hook_argument,
    add_knob_arguments,
    add_model_arguments,
    model_from,
    settings_from,
)
from playground.cli.tables import add_table_arguments, read_column, say_notices
from playground.cli.terminal import say
from playground.errors import PlaygroundError
from playground.files import decode_bytes
from playground.hooks import install
from playground.records import check_output, to_json
from playground.request import Request, describe_finish
from playground.story.files import open_story

_FOR_A_FILE = ("out", "column", "encoding")
_FOR_ONE_PROMPT = ("chat", "messages", "echo", "written", "forced", "first_sample", "started", "story")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", default="", help="the text to continue, or - to read it from standard input")
    prompt.add_argument(
        "--prompt-json", type=_json_string, metavar="JSON", help="the same as a JSON string, which can hold any text"
    )
    prompt.add_argument("--prompts", metavar="FILE", help="continue each prompt of a CSV, TSV, JSON Lines or text file")
    add_table_arguments(parser, "prompt", "for the results of --prompts; run the command again to resume")
    chat = parser.add_mutually_exclusive_group()
    chat.add_argument("--chat", metavar="TEXT", help="a message to answer; the prompt is then the start of the answer")
    chat.add_argument(
        "--messages", type=_json, metavar="JSON", help="the same for a whole conversation, in OpenAI's form"
    )
    parser.add_argument("--echo", action="store_true", help="print the prompt too")
    ids: dict[str, Any] = {"type": int, "nargs": "+", "default": [], "metavar": "ID"}
    parser.add_argument("--written", help="tokens that were generated before; the run goes on from them", **ids)
    parser.add_argument("--forced", help="tokens to write first, whatever the draw says", **ids)
    parser.add_argument(
        "--first-sample", type=int, default=0, metavar="N", help="draw as this sample of the seed does, counting from 0"
    )
    parser.add_argument(
        "--started", type=int, default=0, metavar="N", help="a grammar goes on from the prompt's last N characters"
    )
    parser.add_argument("--story", metavar="FILE", help="a story to go on with; the prompt is then its next turn")
    parser.add_argument("--soft-prompt", metavar="FILE", help="a KoboldAI soft prompt")
    add_hook_argument(parser)
    add_model_arguments(parser)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments)
    prompt = _piped_prompt() if arguments.prompt == "-" else arguments.prompt_json or arguments.prompt
    story, notices = open_story(arguments.story) if arguments.story else (None, [])
    soft_prompt = open_soft_prompt(arguments.soft_prompt) if arguments.soft_prompt else None
    request = Request(prompt, settings, story=story, soft_prompt=soft_prompt, hooks=tuple(map(install, arguments.hook)))
    if arguments.prompts is not None:
        return _continue_all(arguments, request)
    if given := [f"--{name}" for name in _FOR_A_FILE if getattr(arguments, name) is not None]:
        raise PlaygroundError(f"{given[0]} belongs to a file of prompts; name that with --prompts.")
    if arguments.chat is not None or arguments.messages is not None:
        chat = Request.of_chat(
            [{"role": "user", "content": arguments.chat}] if arguments.messages is None else arguments.messages
        )
        prompt = f"{chat.prompt}{prompt}"
        request = replace(request, prompt=prompt, messages=chat.messages)
    model = model_from(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model can write what a legacy code page cannot
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    say(*notices)
    start = time.perf_counter()
    echoed = prompt if arguments.echo else ""
    going_on = {name: getattr(arguments, name) for name in ("written", "forced", "first_sample", "started")}
    with model.generate(request, **going_on) as generation:
        print(echoed, end="", flush=True)
        if arguments.written:  # not streamed, as a stop string may take back the end of its text
            print(generation.continuation, end="")
        else:
            for step in generation:
                if step.sample == 0:
                    print(step.text, end="", flush=True)
    seconds = time.perf_counter() - start
    for number, sample in enumerate(generation.samples[1:], start=2):
        print(flush=True)
        say(f"--- sample {number}")
        print(echoed + generation.continuation_of(sample), end="")
    print(flush=True)
    tokens = sum(len(sample.token_ids) for sample in generation.samples)
    reasons = ", ".join(dict.fromkeys(map(describe_finish, generation.samples)))
    speed = f"{tokens / seconds:.0f} tokens/s"
    if round(generation.tokens_per_pass, 1) > 1:
        speed += f" · {generation.tokens_per_pass:.1f} tokens per pass"
    if (met := generation.constraint_probability) is not None:
        speed += f" · the model meets the constraints by itself with probability {met:.2g}"
    say(*generation.notices, f"{tokens} tokens · {speed} · seed {generation.seed} · stopped: {reasons}")


def _continue_all(arguments: argparse.Namespace, request: Request) -> None:
    if given := [name for name in _FOR_ONE_PROMPT if getattr(arguments, name)]:
        raise PlaygroundError(f"--{given[0].replace('_', '-')} is for a single prompt; leave it out with --prompts.")
    if arguments.out:
        check_output(arguments.out, Path(arguments.prompts))
    column = read_column(arguments.prompts, arguments, ("prompt", "prompts", "messages", "text", "question"))
    column.texts()  # a bad record is refused before the model loads
    model = model_from(arguments)

    from playground.evaluate.completions import Completions

    recipe = {name: getattr(arguments, name) for name in ("tokenizer", "revision", "adapter", "chat_template", "hook")}
    recipe |= {"model": model.name, "precision": model.precision}
    recipe |= {"soft_prompt": request.soft_prompt and request.soft_prompt.digest}
    completions = Completions(column, request, {name: value for name, value in recipe.items() if value}, arguments.out)
    if len(completions):
        say(f"Resuming: {len(completions):,} of {len(column.records):,} prompts are done.")
    try:
        completions.write(model.generate)
    finally:
        if not arguments.out:
            print(*map(to_json, completions.rows()), sep="\n")
        say_notices(completions.notices)
        place = f" · in {arguments.out}" if arguments.out and len(completions) else ""
        say(f"{len(completions):,} of {len(column.records):,} prompts · seeds from {completions.seed}{place}")


def _json(argument: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(argument)
    raise argparse.ArgumentTypeError("it is not valid JSON")


def _json_string(argument: str) -> str:
    with suppress(ValueError, RecursionError):
        if isinstance(text := json.loads(argument), str):
            return text
    raise argparse.ArgumentTypeError('it must be a JSON string, in double quotes, such as "One\\nTwo"')


def _piped_prompt() -> str:
    """The prompt from standard input. A pipe's encoding is detected, and a terminal's is its own."""
    if sys.stdin.isatty() or not hasattr(sys.stdin, "buffer"):
        return sys.stdin.read()
    return decode_bytes(sys.stdin.buffer.read(), "Standard input", say=say)
