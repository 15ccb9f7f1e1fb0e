"""Command-line flags that several commands share, with a generated one for each sampling parameter (knob)."""

import argparse
import importlib
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import playground
from playground.cli.terminal import long_lived_imports, say
from playground.errors import PlaygroundError, suggestion
from playground.sampling.presets import INITIAL_PRESET, PRESETS
from playground.sampling.presets.choosing import dropped_from_opening, open_preset, public
from playground.sampling.settings import BASIC, CUSTOM, KNOBS, Settings
from playground.sampling.text_forms import describe_default, flag, from_entries, to_flags
from playground.server.options import TITLE, Welcome
from playground.ui.lessons import read_lessons

if TYPE_CHECKING:
    from playground.language_model import LanguageModel

DEFAULT_MODEL = "pythia-160m"
MODEL_HELP = (
    "an alias, a Hub id, a folder, a file, or model.py:load for your own network; NAME@REVISION names a revision"
)


class Parser(argparse.ArgumentParser):
    """An ArgumentParser whose errors are one line, and suggest the nearest flag for a misspelt one."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later knob made it ambiguous.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise PlaygroundError(f"{message[0].upper()}{message[1:]}; see {self.prog} --help.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, unknown = super().parse_known_args(args, namespace)
        if unknown:
            name = re.sub(r"=.*", "", unknown[0])
            hint = suggestion(name, self._option_string_actions)
            knob = re.search(r"--([\w-]+)", hint)
            if knob and (nearest := knob[1].replace("-", "_")) in KNOBS:
                hint = f" (did you mean {flag(nearest)}, the knob {nearest}?)"
            self.error(f"there is no option {name}{hint}")
        return arguments, unknown


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--precision", default="auto", help="auto (the default), exact, bf16, fp16, int8 or int4")
    parser.add_argument("--tokenizer", help="a Hub id, a folder, a file or 'bytes', if the model has none of its own")
    parser.add_argument("--revision", help="a branch, tag or commit on the Hub, such as step1000")
    parser.add_argument("--heads", type=int, help="the head count of a checkpoint that has no config")
    parser.add_argument("--context", type=int, metavar="N", help="the longest input of a network of your own")
    parser.add_argument("--adapter", help="a PEFT LoRA to merge into the model: a folder or a Hub id")
    parser.add_argument("--chat-template", help="a Jinja file, an instruct model, 'chatml' or 'plain'")
    parser.add_argument(
        "--draft", metavar="MODEL", help="a small model of the same family, to write faster; 'none' for no speculation"
    )
    parser.add_argument("--device", help="auto (the default), cpu, cuda, cuda:N or mps")
    parser.add_argument(
        "--devices", type=int, default=1, metavar="N", help="spread the model over N GPUs, or N processes on a CPU"
    )


def add_hook_argument(parser: argparse.ArgumentParser, purpose: str = "") -> None:
    text = f"a Python hook or a KoboldAI .lua userscript{purpose}; may be repeated"
    parser.add_argument("--hook", action="append", default=[], metavar="FILE", help=text)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=DEFAULT_MODEL, help=f"{MODEL_HELP} (default: {DEFAULT_MODEL})")
    add_loading_arguments(parser)


def loading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("precision", "tokenizer", "revision", "device", "heads", "adapter", "chat_template", "draft", "devices")
    return {name: getattr(arguments, name) for name in (*names, "context")}


def check_options_have_a_model(arguments: argparse.Namespace) -> None:
    if not arguments.model and (arguments.tokenizer or arguments.revision or arguments.heads or arguments.adapter):
        raise PlaygroundError("--tokenizer, --revision, --heads and --adapter belong to a model; name it with --model.")
    if not arguments.model and arguments.draft not in (None, "none"):
        raise PlaygroundError("--draft belongs to a model with the same vocabulary; name that with --model.")
    if not arguments.model and arguments.context is not None:
        raise PlaygroundError("--context belongs to a network of your own; name it with --model model.py:load.")
    if not arguments.model and arguments.devices != 1:
        raise PlaygroundError("--devices must divide a model's heads; name the model with --model.")


def model_from(arguments: argparse.Namespace) -> "LanguageModel":
    """Load the model that the flags name, and print its warnings, name and size to standard error."""
    with long_lived_imports():
        importlib.import_module("playground.language_model")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", playground.PlaygroundWarning)
        model = playground.load(arguments.model, **loading_options(arguments))
    say(*(str(warning.message) for warning in caught), f"{model.name} · {model.facts}")
    return model


class _FullHelp(argparse.Action):
    """The argparse action of `--help-all`: prints the help with the sampling parameters that `--help` leaves out."""

    hidden: dict[argparse.Action, str]  # the help of each

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        for action, text in self.hidden.items():
            action.help = text
        parser.print_help()
        parser.exit()


def add_sampler_argument(parser: argparse.ArgumentParser) -> None:
    text = "a Python file of @playground.sampler functions, each of which becomes a knob; may be repeated"
    parser.add_argument("--sampler", action="append", default=[], type=Path, metavar="FILE", help=text)


def load_named_samplers(argv: Sequence[str] | None) -> None:
    """Import the custom samplers that `--sampler` names. This precedes the real parsing, as each adds flags."""
    add_sampler_argument(parser := Parser(prog="playground", add_help=False))
    playground.load_samplers(*argparse.ArgumentParser.parse_known_args(parser, argv)[0].sampler)


def _destination(name: str) -> str:
    """The argparse `dest` of a sampling parameter. A custom sampler's is prefixed, to avoid other arguments' names."""
    return f"custom {name}" if KNOBS[name].group == CUSTOM else name


def add_knob_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each sampling parameter (knob) to a parser. `--help` lists only the common ones."""
    full = parser.add_argument("--help-all", action=_FullHelp, nargs=0, help=f"show all {len(KNOBS)} knobs too")
    assert isinstance(full, _FullHelp)
    full.hidden = {}
    parser.add_argument(
        "--preset",
        metavar="NAME|FILE",
        help=f"what the knob flags start from: {', '.join(PRESETS)}, or a preset file (default: Raw model)",
    )
    add_sampler_argument(parser)
    groups = {title: parser.add_argument_group(title) for title in dict.fromkeys(knob.group for knob in KNOBS.values())}
    for name, knob in KNOBS.items():
        text = f"{knob.help} {describe_default(name)}"
        if isinstance(knob.default, bool):
            options: dict[str, Any] = {"nargs": "?", "const": "true", "metavar": "true|false"}
        elif knob.form in (None, "number"):
            options = {"metavar": "N"}
        else:
            options = {"metavar": "TEXT"}
            text += (f" For example '{knob.example}'." if knob.example else "") + (
                " May be repeated." if knob.form in ("strings", "phrases", "patterns", "biases") else ""
            )
        text = text.replace("%", "%%")  # argparse formats it
        shown = text if knob.common or knob.group == BASIC else argparse.SUPPRESS
        options |= {"dest": _destination(name), "action": "append", "help": shown}
        try:
            full.hidden[groups[knob.group].add_argument(flag(name), **options)] = text
        except argparse.ArgumentError:
            raise PlaygroundError(
                f"The knob {name} would be {flag(name)}, which {parser.prog} has; rename it."
            ) from None


def settings_from(arguments: argparse.Namespace) -> Settings:
    """The sampling parameters of a command line: its preset, overridden by its sampling flags."""
    preset, notices = open_preset(arguments.preset)
    say(*notices)
    return preset.but(**typed_knobs(arguments))


def opening_settings(arguments: argparse.Namespace) -> Settings | None:
    """The sampling parameters that the web page starts with, from the flags; None for the page's default preset."""
    typed, settings = typed_knobs(arguments), public(settings_from(arguments))
    if arguments.preset is None and not typed:
        return None
    if arguments.preset is None and (dropped := dropped_from_opening(typed)):
        say(
            f"Knob flags start from the knobs' defaults, so the page opens without its usual {dropped}; "
            f"add --preset {INITIAL_PRESET} to start from that."
        )
    return settings


def opening_flags(arguments: argparse.Namespace) -> list[str]:
    """The web page's starting sampling parameters as flags of `playground serve`, with a preset file spelt out."""
    settings = opening_settings(arguments)
    return [] if settings is None else to_flags(settings) or ["--preset", "Raw model"]


def typed_knobs(arguments: argparse.Namespace) -> dict[str, Any]:
    typed = {name: entries for name in KNOBS if (entries := getattr(arguments, _destination(name)))}
    # As is usual for flags, the last of several single values wins.
    return {
        name: from_entries(name, entries[-1:] if KNOBS[name].form in (None, "number") else entries)
        for name, entries in typed.items()
    }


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
    parser.add_argument(
        "--lesson",
        action="append",
        default=[],
        type=Path,
        metavar="FILE_OR_FOLDER",
        help="a lesson in Markdown to offer, or a folder of them; may be repeated",
    )


def welcome_from(arguments: argparse.Namespace) -> Welcome:
    return Welcome(arguments.title, arguments.description, tuple(arguments.example), read_lessons(arguments.lesson))
