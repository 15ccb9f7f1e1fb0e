"""Draw each kind of result, such as a generation or a score, as HTML for a notebook."""

from collections import Counter
from collections.abc import Sequence
from functools import singledispatch

from playground.engine.run import Run
from playground.evaluate.score import Score
from playground.request import Sample, Step, count_tokens, describe_finish
from playground.ui.drawing.causes import draw_circuit, draw_effects
from playground.ui.drawing.forks import draw_forks
from playground.ui.drawing.markup import figure, knob_title, note
from playground.ui.drawing.text import Token, legend, shaded_text
from playground.ui.drawing.trace import draw_trace
from playground.ui.drawing.why import draw_why


@singledispatch
def draw(result: object) -> str:
    """The notebook HTML of a result, such as a generation, a score or an analysis."""
    raise TypeError(f"{type(result).__name__} has no drawing")


draw.register(draw_effects)
draw.register(draw_circuit)
draw.register(draw_forks)
draw.register(draw_trace)
draw.register(draw_why)


@draw.register
def _score(score: Score) -> str:
    tokens = list(map(Token, score.pieces, score.logprobs, score.removed_by))
    counts = Counter(filter(None, score.removed_by)).most_common()
    forbidden = [f"{count:,} forbidden by {knob_title(knob)} (underlined)" for knob, count in counts]
    return figure(shaded_text(score.prompt, tokens), note(" · ".join(score.summary() + forbidden)), legend())


@draw.register
def _run(run: Run) -> str:
    record, parts = run.record(), list[str]()
    for index, sample in enumerate(record.samples):
        before = record.prompt + record.written[: len(record.written) - sample.retracted]
        tokens = _as_shown([step for step in record.steps if step.sample == index], sample)
        status = f"{count_tokens(len(sample.token_ids))} · seed {run.seed} · stopped: {describe_finish(sample)}"
        parts += [shaded_text(before, tokens), note(status)]
    failure = [f"The run failed: {record.error}"] if record.error else []
    return figure(*parts, legend(), *map(note, [*run.notices, *failure]))


def _as_shown(steps: Sequence[Step], sample: Sample) -> list[Token]:
    """A sample's tokens for display, with their log-probabilities, cut before any stop string.

    If a hook has rewritten the text, the result is that text as one piece, without a log-probability.
    """
    if not "".join(step.piece for step in steps).startswith(sample.text):
        return [Token(sample.text, None)]
    shown, left = [], len(sample.text)
    for step in steps:
        if left <= 0:
            break
        shown.append(Token(step.piece[:left], step.logprob))
        left -= len(step.piece)
    return shown
