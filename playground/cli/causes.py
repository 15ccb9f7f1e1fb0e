"""The commands `patch`, `circuit`, `head-scores` and `top-activations`."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playground.cli.arguments import add_knob_arguments, add_model_arguments, model_from, settings_from
from playground.cli.tables import add_table_arguments, read_column, shown_notices, write_rows
from playground.cli.terminal import say
from playground.errors import PlaygroundError
from playground.files import spaced
from playground.records import check_output, to_json

if TYPE_CHECKING:
    from pandas import DataFrame

    from playground.language_model import LanguageModel

_LISTED = 20


class Command:
    """A subcommand whose result is a table. It prints the first rows, or writes all with `--out` or `--json`."""

    def __init__(
        self,
        own_arguments: Callable[[argparse.ArgumentParser], None],
        table: Callable[[argparse.Namespace], tuple[str, "DataFrame"]],
        lists_all: bool = False,
    ) -> None:
        self._lists_all = lists_all
        self._own_arguments, self._table, self.__doc__ = own_arguments, table, table.__doc__

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        self._own_arguments(parser)
        parser.add_argument("--json", action="store_true", help="write all rows as JSON Lines")
        add_model_arguments(parser)

    def run(self, arguments: argparse.Namespace) -> None:
        if arguments.out:
            check_output(arguments.out, Path(getattr(arguments, "file", None) or "-"))
        with shown_notices():
            finding, frame = self._table(arguments)
        frame = frame.dropna(axis="columns", how="all")
        rows = frame.to_dict("records")
        (say if arguments.json else print)(finding)
        if arguments.out:
            write_rows(arguments.out, rows)
        if arguments.json:
            print(*map(to_json, rows), sep="\n")
        elif not arguments.out:
            shown = frame if self._lists_all else frame.head(_LISTED)
            print(shown.map(_printable).to_string(index=False))
            if len(rows) > len(shown):
                say(f"These are the first {_LISTED} of {len(rows):,} rows; --out or --json gives all.")


def _printable(value: Any) -> str:
    return f"{value:.3f}" if isinstance(value, float) else repr(value)[1:-1] if isinstance(value, str) else str(value)


def _pair_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a table with prompt, contrast, token and versus")
    parser.add_argument("--prompt", help="in place of a file: the text before the token")
    parser.add_argument("--contrast", help="the same text with a word changed")
    parser.add_argument("--token", help='the text of one token, such as " Mary" (default: the prompt\'s likeliest)')
    parser.add_argument("--versus", help="its rival (default: the contrast's likeliest)")
    add_table_arguments(parser, "prompt", "for all rows")


def _pairs(arguments: argparse.Namespace) -> tuple["LanguageModel", Sequence[Any]]:
    """The loaded model and the inputs of patching: clean prompts, corrupted prompts, target tokens and rival tokens."""
    texts, tokens = [arguments.prompt, arguments.contrast], [arguments.token, arguments.versus]
    if texts.count(None) != (2 if arguments.file else 0) or (arguments.column and not arguments.file):
        raise PlaygroundError("Give either a file of pairs, or both --prompt and --contrast.")
    if not arguments.file:
        return model_from(arguments), [*texts, *tokens]
    column = read_column(arguments.file, arguments, ["prompt"])
    texts, model = [column.texts(), column.texts("contrast")], model_from(arguments)

    def as_token(prompt: Any, cell: str) -> str:
        """A table cell as a token's text, with a leading space if that makes one token; spreadsheets drop it."""
        word = spaced(prompt, cell) if isinstance(prompt, str) else cell
        return word if len(model.tokenizer.encode_inside(word)) == 1 else cell

    for at, name in enumerate(("token", "versus")):
        if name in column.records[0].named:
            if tokens[at] is not None:
                raise PlaygroundError(f"{arguments.file} has a column {name}, so leave --{name} out.")
            cells = column.texts(name, keeps_spaces=True)
            tokens[at] = list(map(as_token, texts[0], cells)) if column.records[0].is_row else cells
    return model, [*texts, *tokens]


def _patch_arguments(parser: argparse.ArgumentParser) -> None:
    _pair_arguments(parser)
    add_knob_arguments(parser)


def _patch(arguments: argparse.Namespace) -> tuple[str, "DataFrame"]:
    """Show how much of the logit difference between a prompt and a contrasting one each head and MLP restores."""
    knobs, (model, pairs) = settings_from(arguments).changed(), _pairs(arguments)
    effects = model.patch(*pairs, **knobs)
    lead = "{!r} leads {!r}".format(*effects.tokens[0]) if len(set(effects.tokens)) == 1 else "The tokens lead"
    finding = (
        f"{lead} by {effects.clean:.3f} logits after the prompts, and by {effects.contrast:.3f} after the contrasts."
    )
    return finding, effects.to_frame().sort_values("effect", key=abs, ascending=False)


def _circuit_arguments(parser: argparse.ArgumentParser) -> None:
    _pair_arguments(parser)
    parser.add_argument("--edges", type=int, default=300, metavar="N", help="the circuit's size (default: 300)")


def _circuit(arguments: argparse.Namespace) -> tuple[str, "DataFrame"]:
    """Find the edges between heads and MLPs that make two prompts' logits differ, and measure their faithfulness."""
    model, pairs = _pairs(arguments)
    circuit = model.circuit(*pairs, edges=arguments.edges)  # type: ignore[misc]
    low, high = circuit.interval
    interval = f" (95% interval {low:.2f} to {high:.2f})" if low <= high else ""
    size = f"{len(circuit.edges):,} of {circuit.possible_edges:,} edges"
    finding = (
        f"{size} have a faithfulness of {circuit.faithfulness:.2f}{interval} on these pairs. Scores are estimates."
    )
    return finding, circuit.to_frame()


def _head_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="a .jsonl, .csv or .tsv file for all rows")


def _head_scores(arguments: argparse.Namespace) -> tuple[str, "DataFrame"]:
    """Find the induction, previous-token and duplicate-token heads."""
    scores = model_from(arguments).head_scores()
    ordered = scores.loc[scores.max(axis="columns").sort_values(ascending=False).index]
    return "Each score is a share of the head's attention, on random tokens that repeat.", ordered.reset_index()


def _neuron_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a text with a passage on each line, a table or JSON Lines")
    parser.add_argument("--site", required=True, help="the neuron, such as 'neuron 3.100'")
    parser.add_argument("-k", type=int, default=10, metavar="N", help="how many tokens to list (default: 10)")
    add_table_arguments(parser, "text", "for all rows")


def _top_activations(arguments: argparse.Namespace) -> tuple[str, "DataFrame"]:
    """Show the tokens of some texts on which a neuron fires most."""
    texts = read_column(arguments.file, arguments, ["text", "prompt"]).texts()
    top = model_from(arguments).top_activations(texts, arguments.site, arguments.k)
    return f"The strongest activations of {arguments.site} in {len(texts):,} texts.", top


COMMANDS = {
    "patch": Command(_patch_arguments, _patch),
    "circuit": Command(_circuit_arguments, _circuit),
    "head-scores": Command(_head_arguments, _head_scores),
    "top-activations": Command(_neuron_arguments, _top_activations),
}
