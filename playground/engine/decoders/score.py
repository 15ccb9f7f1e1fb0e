"""Read a given text, and say how likely each token was."""

from collections.abc import Callable, Sequence
from itertools import groupby

from playground.engine.job import Decoder
from playground.engine.runner import Question
from playground.engine.window import Window
from playground.sampling.distribution import Floats

_ROWS_AT_ONCE = 128  # a row of logits is 200 kB


def read_logits(tokens: Sequence[int], window: Window, visit: Callable[[int, Floats], None]) -> Decoder:
    """Call `visit(i, logits)` with the logits that predict token i, for each i from 1.

    The window slides as it does in generation, so scoring a generated text gives its own log-probabilities.
    """
    for _, same_window in groupby(range(1, len(tokens)), key=window.dropped):
        positions = list(same_window)
        for start in range(0, len(positions), _ROWS_AT_ONCE):
            batch = positions[start : start + _ROWS_AT_ONCE]
            (answer,) = yield [Question(window.view(tokens, batch[-1]), len(batch))]
            for position, logits in zip(batch, answer, strict=True):
                visit(position, logits)
