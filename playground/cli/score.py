"""Measure how surprising texts are to a model, and which of their tokens the knobs would forbid."""

import argparse
import json
import math
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playground.cli.arguments import add_knob_arguments, add_model_arguments, model_from, settings_from
from playground.cli.terminal import say
from playground.errors import PlaygroundError, PlaygroundWarning
from playground.files import decode_text, read_text

if TYPE_CHECKING:
    from playground.evaluate.score import Score
    from playground.tokenizer import Tokenizer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a text file, or - for standard input")
    parser.add_argument("--prompt", help="score each file as the continuation of this text, its first token included")
    parser.add_argument("--tokens", action="store_true", help="list every token, with its id, bytes and surprise")
    parser.add_argument("--json", action="store_true", help="write one line of JSON per file")
    parser.add_argument("--encoding", help="the files' encoding, such as cp1250 (default: detected)")
    add_model_arguments(parser)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments)
    texts = {name: _read(name, arguments.encoding) for name in arguments.files}
    model = model_from(arguments)
    say(f"{model.name} · {model.facts}")
    for name, text in texts.items():
        with warnings.catch_warnings(record=True) as notices:
            warnings.simplefilter("always", PlaygroundWarning)
            score = model.score(text, prompt=arguments.prompt, **settings.changed())
        for notice in notices:
            say(str(notice.message))
        if score.bits_per_byte is None and arguments.prompt is not None:
            raise PlaygroundError(f"{name} is empty; give the text that continues the prompt.")
        if score.bits_per_byte is None:
            raise PlaygroundError(
                f"{name} has fewer than two tokens, and the first is never scored; give a longer text."
            )
        report: dict[str, Any] = {
            "file": name,
            "tokens": len(score.token_ids),
            "perplexity": score.perplexity,
            "bits_per_byte": score.bits_per_byte,
            "forbidden": dict(Counter(filter(None, score.removed_by)).most_common()),
            **({"per_token": _token_rows(score, model.tokenizer)} if arguments.tokens else {}),
        }
        print(json.dumps(report) if arguments.json else _as_text(report))


def _read(name: str, encoding: str | None) -> str:
    if name == "-":
        return decode_text(sys.stdin.buffer.read(), "Standard input", encoding, say)
    return read_text(Path(name), encoding, say)


def _token_rows(score: "Score", tokenizer: "Tokenizer") -> list[dict[str, Any]]:
    return [
        {
            "id": token,
            "text": tokenizer.label(token),
            "bytes": (tokenizer.pieces[token] or b"").hex(" "),
            "bits": None if logprob is None else round(-logprob / math.log(2), 4),
            "forbidden_by": knob,
        }
        for token, logprob, knob in zip(score.token_ids, score.logprobs, score.removed_by, strict=True)
    ]


def _as_text(report: dict[str, Any]) -> str:
    rows = report.get("per_token", [])
    lines = ["\t".join(rows[0])] if rows else []
    for row in rows:
        cells = row | {"text": json.dumps(row["text"], ensure_ascii=False)}
        lines.append("\t".join("" if cell is None else str(cell) for cell in cells.values()))
    parts = [
        f"{report['tokens']:,} tokens",
        f"perplexity {report['perplexity']:.2f}",
        f"{report['bits_per_byte']:.3f} bits per byte",
    ]
    parts += [f"{count:,} forbidden by {knob}" for knob, count in report["forbidden"].items()]
    return "\n".join([*lines, f"{report['file']}: {' · '.join(parts)}"])
