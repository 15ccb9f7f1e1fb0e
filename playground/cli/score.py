"""Measure how surprising texts are to a model, and which of their tokens the sampling parameters would forbid."""

import argparse
import json
import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import playground
from playground.cli.arguments import add_knob_arguments, add_model_arguments, model_from, settings_from
from playground.cli.tables import (
    add_table_arguments,
    read_column,
    read_input,
    shown_notices,
    with_progress,
    with_results,
    write_rows,
)
from playground.cli.terminal import say
from playground.errors import PlaygroundError
from playground.files import JSON_SUFFIXES, TABLE_SUFFIXES
from playground.records import Record, check_output, to_json
from playground.request import Request, count_tokens

if TYPE_CHECKING:
    from playground.evaluate.score import Score
    from playground.tokenizer import Tokenizer


class _Text(NamedTuple):
    name: str  # its file, with its line or record if the file has several
    record: Record
    text: Any
    prompt: Any
    is_whole_file: bool = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a text, or CSV, TSV or JSON Lines with many; - for standard input"
    )
    add_table_arguments(parser, "text", "for the texts with their scores")
    reading = parser.add_mutually_exclusive_group()
    reading.add_argument("--lines", action="store_true", help="each line of a text file is a text of its own")
    reading.add_argument("--raw", action="store_true", help="each file is one text, even if it holds records")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", help="score each text as the continuation of this one, its first token included")
    prompt.add_argument("--prompt-column", metavar="NAME", help="the same, with each record's own prompt")
    parser.add_argument("--against", metavar="MODEL", help="also measure the KL divergence from this model")
    parser.add_argument("--tokens", action="store_true", help="list every token, with its id, bytes and surprise")
    parser.add_argument("--json", action="store_true", help="write one line of JSON per text")
    add_model_arguments(parser)
    add_knob_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    request = Request(settings=settings_from(arguments))
    if arguments.raw and (arguments.column or arguments.prompt_column):
        raise PlaygroundError("With --raw a file has no columns; leave out one or the other.")
    if arguments.out:
        check_output(arguments.out, *map(Path, arguments.files))
    texts = [text for name in dict.fromkeys(arguments.files) for text in _read(name, arguments)]
    model = model_from(arguments)
    other = arguments.against and playground.load(
        arguments.against, precision=arguments.precision, device=arguments.device
    )

    from playground.evaluate.scoring import scores

    scored = scores(
        model, [(each.text, each.prompt) for each in texts], request, other or None, [each.name for each in texts]
    )
    reports, nats, size = [], 0.0, 0
    with shown_notices():
        for each, score in zip(
            texts, with_progress(scored, len(texts), "text") if arguments.out else scored, strict=True
        ):
            if score.bits_per_byte is None and each.is_whole_file:
                raise PlaygroundError(
                    f"{each.name} has fewer than two tokens, and the first is never scored; give a longer text."
                    if each.prompt is None
                    else f"{each.name} is empty; give the text that continues the prompt."
                )
            report = _report(score, model.tokenizer if arguments.tokens else None)
            nats, size = nats + score.nats, size + score.byte_count
            if arguments.out:
                reports.append(report)
            if arguments.json:
                print(to_json(with_results([each.record], [report])[0]))
            elif not arguments.out:
                print(_as_text(each.name, report))
    if arguments.out:
        write_rows(arguments.out, with_results([each.record for each in texts], reports))
    if len(texts) > 1 and size:
        say(f"All {len(texts):,} texts: {nats / math.log(2) / size:.3f} bits per byte")


def _read(name: str, arguments: argparse.Namespace) -> list[_Text]:
    has_records = Path(name).suffix.lower() in (*JSON_SUFFIXES, *TABLE_SUFFIXES) and not arguments.raw
    if not (has_records or arguments.column or arguments.prompt_column or arguments.lines):
        return [_Text(name, Record("", {"file": name}), read_input(name, arguments.encoding), arguments.prompt, True)]
    column = read_column(name, arguments, ("text", "messages", "content", "sentence", "document"))
    texts = column.texts(keeps_spaces=bool(arguments.prompt or arguments.prompt_column))
    prompts = column.texts(arguments.prompt_column) if arguments.prompt_column else [arguments.prompt] * len(texts)
    return list(map(_Text, map(column.where, column.records), column.records, texts, prompts))


def _report(score: "Score", listing: "Tokenizer | None") -> dict[str, Any]:
    """A scored text's perplexity and other figures as a dict; given a tokenizer in `listing`, with a row per token."""
    return {
        **{"tokens": len(score.token_ids), "perplexity": score.perplexity, "bits_per_byte": score.bits_per_byte},
        **{"logprob": score.logprob, "final_logprob": score.final_logprob},
        **({} if score.kl is None else {"kl": score.mean_kl}),
        "forbidden": dict(Counter(filter(None, score.removed_by)).most_common()),
        **({"per_token": _token_rows(score, listing)} if listing else {}),
    }


def _token_rows(score: "Score", tokenizer: "Tokenizer") -> list[dict[str, Any]]:
    def bits(logprob: float | None, digits: int = 4) -> float | None:
        return None if logprob is None else round(-logprob / math.log(2), digits)

    has_knobs = score.final_logprobs != score.logprobs
    return [
        {
            "id": token,
            "text": tokenizer.label(token),
            "bytes": (tokenizer.pieces[token] or b"").hex(" "),
            "bits": bits(score.logprobs[index]),
            "forbidden_by": score.removed_by[index],
            **({"final_bits": bits(score.final_logprobs[index], 8)} if has_knobs else {}),
            **({} if score.kl is None else {"kl": score.kl[index]}),
        }
        for index, token in enumerate(score.token_ids)
    ]


def _as_text(name: str, report: dict[str, Any]) -> str:
    rows = report.get("per_token", [])
    lines = ["\t".join(rows[0])] if rows else []
    for row in rows:
        cells = row | {"text": json.dumps(row["text"], ensure_ascii=False)}
        lines.append("\t".join("" if cell is None else str(cell) for cell in cells.values()))
    parts = [count_tokens(report["tokens"])]
    if report["bits_per_byte"] is not None:
        parts += [f"perplexity {report['perplexity']:.2f}", f"{report['bits_per_byte']:.3f} bits per byte"]
    if report["logprob"] != report["final_logprob"] > -math.inf:
        parts += [f"log-probability {report['logprob']:.2f}, and {report['final_logprob']:.2f} under the knobs"]
    if report.get("kl") is not None:
        parts += [f"KL {report['kl']:.3g} nats a token"]
    parts += [f"{count:,} forbidden by {knob}" for knob, count in report["forbidden"].items()]
    return "\n".join([*lines, f"{name}: {' · '.join(parts)}"])
