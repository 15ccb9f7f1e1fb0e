"""Train a model on text files, or fine-tune a model. Run the same command again to resume."""

import argparse
import shlex
import sys
import time
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

import playground
from playground.cli.terminal import say
from playground.errors import PlaygroundError
from playground.sampling.text_forms import flag
from playground.train.corpus import Tokens, digest, hold_out, read_corpus, read_documents
from playground.train.curve import NotebookCurve
from playground.train.recipe import FREEZABLE, Budget, Recipe, Tuning
from playground.train.vocabulary import LearntTokenizer, Vocabulary

if TYPE_CHECKING:
    from playground.tokenizer import Tokenizer
    from playground.train.trainer import Trainer

_USUAL_MINUTES = 10
_GOES_ON_RAW = "This run began with its files as they stand, as with --raw, and goes on so; a new --out would not."
_WINDOWS_PER_CHECK = 64  # the same ones each time, so that the curve's points can be compared


class _DefaultInt(int):
    """An int that marks a flag as not given, so that fine-tuning can apply a different default."""


class _DefaultFloat(float):
    pass


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", nargs="+", type=Path, metavar="FILES_OR_FOLDERS")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="where the model, its log and its state go"
    )
    parser.add_argument(
        "--from", dest="base", metavar="MODEL", help="fine-tune this model, such as tales-byte, pythia-70m or gpt2"
    )
    parser.add_argument(
        "--freeze",
        metavar="PARTS",
        help=f"what --from leaves as it is: none, or a list such as mlp,layers:0-3, of {', '.join(FREEZABLE)} "
        "(default: embedding,head,queries,keys; none for a model that was trained here)",
    )
    parser.add_argument(
        "--tokenizer", metavar="KIND:N", help="learn one too: bpe:2000 or sentencepiece:2000 (default: bytes)"
    )
    parser.add_argument("--keep-every", type=int, metavar="STEPS", help="keep snapshots, which load as DIR@step200")
    parser.add_argument(
        "--minutes", type=float, help=f"the time budget (default: {_USUAL_MINUTES}, unless --steps is given)"
    )
    parser.add_argument("--steps", type=int, help="the step budget")
    parser.add_argument("--validation", nargs="+", type=Path, metavar="PATH", help="default: the last 5%% of the text")
    reading = parser.add_mutually_exclusive_group()
    reading.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME",
        help="the field of a CSV or JSON record that holds its text (default: text, or its kin); may be repeated",
    )
    reading.add_argument("--raw", action="store_true", help="learn each file as it stands, with its markup")
    parser.add_argument("--encoding", help="the files' encoding, such as cp1250 (default: detected)")
    parser.add_argument(
        "--check-every", type=float, default=60, metavar="SECONDS", help="validate, sample and save (default: 60)"
    )
    parser.add_argument("--device", help="auto (the default), cpu, cuda, cuda:N or mps")
    for option in fields(Recipe):
        usual: Any = option.default
        tuned = getattr(Tuning, option.name, None)
        note = "; not with --from" if tuned is None else "" if tuned == usual else f"; with --from, usually {tuned}"
        default = _DefaultInt(usual) if isinstance(usual, int) else _DefaultFloat(usual)
        text = f"{option.metadata['help']} (default: {usual}{note})"
        parser.add_argument(flag(option.name), type=type(usual), default=default, help=text)


def run(arguments: argparse.Namespace) -> None:
    unbounded = arguments.minutes is None and arguments.steps is None
    budget = Budget(_USUAL_MINUTES if unbounded else arguments.minutes, arguments.steps)
    if not arguments.check_every >= 0:
        raise PlaygroundError(f"--check-every must be a number of seconds, not {arguments.check_every}.")
    if arguments.keep_every is not None and arguments.keep_every < 1:
        raise PlaygroundError(f"--keep-every must be a positive number of steps, not {arguments.keep_every}.")
    trainer, text, validation = _prepare(arguments)
    progress, is_tuning, curve = trainer.progress, arguments.base is not None, NotebookCurve()
    held_out = digest(validation)
    if progress.recipe.setdefault("validation", held_out) != held_out:
        raise PlaygroundError(
            f"{arguments.out} holds a run that was validated on other text, and its loss curve would mix the two; "
            "use the same --validation, or choose another --out."
        )
    sizes = f"{len(text):,} {trainer.unit} of text, {len(validation):,} to validate on"
    start = f"Resuming at step {progress.step:,}" if progress.step else "Starting"
    say(f"{start}: {trainer.config.parameters:,} parameters, {sizes}.")
    trainer.save()  # so that a folder that cannot be written costs no training
    curve.show(progress.log)
    first_step = progress.step

    def is_kept() -> bool:
        return bool(arguments.keep_every) and progress.step % arguments.keep_every == 0

    def check(training_bits: float) -> None:
        bits = trainer.bits_per_byte(validation, _WINDOWS_PER_CHECK)
        progress.log.append(
            [progress.step, round(progress.seconds, 1), trainer.bytes_seen, round(training_bits, 4), round(bits, 4)]
        )
        if is_kept():
            trainer.keep_snapshot()  # before the state, so that a killed run cannot resume past a missing one
        trainer.save()
        curve.show(progress.log)
        sample = _sample(arguments.out, progress.step)
        tqdm.write(f"Step {progress.step:,}: {bits:.3f} bits per byte in validation. {sample!r}", file=sys.stderr)

    if not progress.log and (is_tuning or arguments.keep_every):
        check(trainer.bits_per_byte(text, _WINDOWS_PER_CHECK // 4))
    losses: list[float] = []
    last_check = time.monotonic()
    spent = budget.spent(progress.step, progress.seconds)
    with tqdm(
        total=1,
        initial=spent,
        bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
        smoothing=0,
        mininterval=1,
    ) as bar:
        while spent < 1:
            losses.append(trainer.step(budget))
            spent = budget.spent(progress.step, progress.seconds)
            bar.set_postfix_str(f"step {progress.step:,}, {fmean(losses[-20:]):.3f} bits per byte", refresh=False)
            bar.update(spent - bar.n)
            if spent == 1 or is_kept() or time.monotonic() - last_check >= arguments.check_every:
                check(fmean(losses))
                losses, last_check = [], time.monotonic()
    if is_tuning:
        before, after = progress.log[0][-1], progress.log[-1][-1]
        advice = "" if after < before else " It did not fall; try more text, fewer steps or a lower --learning-rate."
        say(f"Held-out loss: {before:.3f} bits per byte before, {after:.3f} after.{advice}")
    elif progress.step > first_step:
        say(f"On all of the validation text: {trainer.bits_per_byte(validation):.3f} bits per byte.")
    if arguments.keep_every and progress.step // arguments.keep_every == first_step // arguments.keep_every:
        say(f"No snapshot was kept after step {first_step:,}; lower --keep-every, or raise the budget.")
    say(f"The loss curve is in {arguments.out / 'loss.svg'}.")
    say(f"The budget is spent. Try the model with: playground serve --model {shlex.quote(str(arguments.out))}")


def _prepare(arguments: argparse.Namespace) -> tuple["Trainer", Tokens, Tokens]:
    """The trainer that the flags describe, with the training tokens and the validation tokens."""
    values = {option.name: getattr(arguments, option.name) for option in fields(Recipe)}
    given = {name: value for name, value in values.items() if not isinstance(value, _DefaultInt | _DefaultFloat)}
    recipe: Recipe | Tuning
    if arguments.base is None:
        if arguments.freeze is not None:
            raise PlaygroundError("--freeze keeps parts of a trained model as they are; name that with --from.")
        base, recipe = None, Recipe(**given)
    else:
        if arguments.tokenizer is not None:
            raise PlaygroundError("A fine-tuned model keeps the tokenizer of --from; leave out --tokenizer.")
        if fixed := [flag(name) for name in given if not hasattr(Tuning, name)]:
            raise PlaygroundError(f"A fine-tuned model keeps the sizes of --from; leave out {' and '.join(fixed)}.")
        from playground.model.machine import choose_device
        from playground.train.base_model import open_base

        base, recipe = open_base(arguments.base, given, choose_device(arguments.device), arguments.freeze)
    learnt = _learnt_tokenizer(arguments)
    tokenizer = base.tokenizer if base else learnt.tokenizer if learnt else None
    notices: list[str] = []
    try:
        text, validation = _read_texts(arguments, tokenizer, notices)
    finally:
        say(*notices)

    from playground.train.trainer import Trainer  # takes seconds to import

    return Trainer(recipe, text, arguments.out, arguments.device, base, learnt), text, validation


def _learnt_tokenizer(arguments: argparse.Namespace) -> LearntTokenizer | None:
    """The tokenizer to train with: the one saved in --out, or else one newly learnt from the text; None for bytes."""
    if arguments.tokenizer is None or not (vocabulary := Vocabulary.named(arguments.tokenizer)):
        return None
    from playground.train.folder import read_learnt

    # Reading the text for the model will give the same notices.
    documents = read_documents(arguments.texts, arguments.encoding, lambda _: None, arguments.column, arguments.raw)
    return read_learnt(arguments.out, vocabulary) or vocabulary.learn(documents, say)


def _read_texts(
    arguments: argparse.Namespace, tokenizer: "Tokenizer | None", notices: list[str]
) -> tuple[Tokens, Tokens]:
    """The training and validation tokens. A resumed run reads its files as with `--raw` if it began that way."""

    def read(raw: bool) -> tuple[Tokens, Tokens]:
        corpus = partial(read_corpus, encoding=arguments.encoding, say=notices.append, tokenizer=tokenizer, raw=raw)
        text = corpus(arguments.texts, columns=arguments.column)
        return (
            (text, corpus(arguments.validation, columns=arguments.column)) if arguments.validation else hold_out(text)
        )

    if arguments.out.exists() and not (arguments.raw or arguments.column):
        from playground.train.folder import read_progress

        if saved := read_progress(arguments.out):
            for raw in (False, True):
                notices.clear()
                with suppress(PlaygroundError):
                    if digest((texts := read(raw))[0]) == saved.recipe.get("text"):
                        notices += [_GOES_ON_RAW] if raw else []
                        return texts
            notices.clear()
    return read(arguments.raw)


def _sample(folder: Path, seed: int) -> str:
    model = playground.load(folder, device="cpu")
    return model.generate("\n", max_new_tokens=100, temperature=0.8, seed=seed, ban_eos=True).text
