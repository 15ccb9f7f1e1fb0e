"""A run's steps as a drawing and as the rows of a frame."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from playground.request import Request, Sample, Step, describe_finish
from playground.tokenizer import Tokenizer
from playground.ui.drawing.markup import Html, note
from playground.ui.drawing.text import Token, count_tokens, shaded_text

COLUMNS = ("sample", "position", "token_id", "token", "text", "logprob", "bits", "final_probability", "entropy")


def token_rows(steps: Sequence[Step], tokenizer: Tokenizer) -> Iterator[tuple[Any, ...]]:
    positions: Counter[int] = Counter()
    for step in sorted(steps, key=lambda step: step.sample):
        if step.token_id is None or step.logprob is None or step.retold:
            continue
        yield (
            *(step.sample, positions[step.sample], step.token_id, tokenizer.label(step.token_id), step.piece),
            *(step.logprob, -step.logprob / math.log(2)),
            step.chosen.final_probability if step.chosen else math.nan,
            step.trace.entropy if step.trace else math.nan,
        )
        positions[step.sample] += 1


def prompt_text(request: Request, tokenizer: Tokenizer) -> str:
    """What the user gave, without a chat template or a story's context."""
    prompt = request.prompt if isinstance(request.prompt, str) else tokenizer.decode(request.prompt)
    turns = "".join(f"{message.role}: {message.content}\n" for message in request.messages)
    return f"{turns}assistant: {prompt}" if turns else prompt


def draw_sample(before: str, sample: Sample, steps: Sequence[Step], seed: int) -> list[Html]:
    tokens = [Token(step.piece, step.logprob) for step in steps if step.token_id is not None and not step.retold]
    status = f"{count_tokens(len(sample.token_ids))} · seed {seed} · stopped: {describe_finish(sample)}"
    return [shaded_text(before, _as_shown(tokens, sample.text)), note(status)]


def _as_shown(tokens: list[Token], text: str) -> list[Token]:
    """The tokens without a stop string. A text that a hook has rewritten no longer fits them, and stays unshaded."""
    if not "".join(token.text for token in tokens).startswith(text):
        return [Token(text, None)]
    shown, left = [], len(text)
    for token in tokens:
        if left <= 0:
            break
        shown.append(token._replace(text=token.text[:left]))
        left -= len(token.text)
    return shown
