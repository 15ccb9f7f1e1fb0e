"""`playground.explain`: run the logits processors on a given row of logits, with no model."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from playground.errors import PlaygroundError, PlaygroundWarning
from playground.sampling.chain import Chain
from playground.sampling.deferred import raw_distribution
from playground.sampling.distribution import Floats
from playground.sampling.noise import Noise, fresh_seed
from playground.sampling.notices import idle_knob_notices, knobs_in, without_run_knobs
from playground.sampling.position import Position
from playground.sampling.registry import enabled_stages
from playground.sampling.settings import Settings
from playground.sampling.token_sets import TokenSets, as_ids
from playground.sampling.trace import Trace
from playground.tokenizer import Tokenizer
from playground.tokenizer.base import as_token_id


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`: the final distribution, and which logits processor removed each token."""

    probs: Floats  # one per id, after the whole chain
    removed_by: list[str | None]  # per id, the knob that removed it
    trace: Trace


def explain(
    logits: Any,
    history: Sequence[int] = (),
    *,
    prompt_length: int = 0,
    negative_logits: Any = None,
    tokenizer: Tokenizer | None = None,
    **knobs: Any,
) -> Explanation:
    """Apply sampling parameters (knobs) to one row of logits, a list, array or tensor, and report what each did.

    `history` holds the ids so far; its first `prompt_length` are the prompt and the rest count as
    generated. Guidance needs `negative_logits`, and knobs that name text need a `tokenizer`.
    """
    given = Settings.of(knobs)
    is_random = any(stage.random for stage in enabled_stages(given))
    settings, notices = without_run_knobs(
        given, also=knobs_in("sequence", "network") + (() if is_random else ("seed",))
    )
    for notice in notices + idle_knob_notices(settings):
        warnings.warn(notice, PlaygroundWarning, stacklevel=2)

    row = _as_row(logits, "logits")
    past = _as_history(history, len(row))
    if not 0 <= prompt_length <= len(past):
        raise PlaygroundError(f"prompt_length must be from 0 to the length of history ({len(past)}).")
    at = Position(
        settings,
        TokenSets(settings, tokenizer, len(row)),
        as_ids(past),
        Noise(fresh_seed() if settings.seed is None else settings.seed, 0, len(past) - prompt_length),
        negative_logits=_as_negative_row(negative_logits, row) if settings.guidance_scale != 1 else None,
    )
    unscored = max(0, len(tokenizer or ()) - len(row))  # ids that only the tokenizer knows are out
    outcome = Chain(settings).run(raw_distribution(np.pad(row, (0, unscored), constant_values=-np.inf)), at)
    trace = outcome.trace(20)
    if not len(outcome.final):
        raise PlaygroundError(f"No token is left after {trace.stages[-1].knob}; ban fewer.")
    for notice in at.token_sets.notices.values():
        warnings.warn(notice, PlaygroundWarning, stacklevel=2)
    if tokenizer:
        trace.describe(lambda token: tokenizer.label(token) if tokenizer.is_token(token) else f"#{token}")
    ids = np.arange(len(row))
    return Explanation(outcome.final_probs(ids), outcome.removed_by(ids), trace)


def _as_row(logits: Any, name: str) -> Floats:
    try:
        row = np.array(logits.tolist() if hasattr(logits, "tolist") else logits, dtype=np.float64)
    except (TypeError, ValueError):
        raise PlaygroundError(f"{name} must be a list, an array or a tensor of numbers.") from None
    if row.ndim != 1 or not len(row):
        raise PlaygroundError(f"{name} must be one row of numbers, not of shape {row.shape}.")
    if not np.isfinite(row.max()):
        raise PlaygroundError(f"{name} must hold at least one finite number, and no NaN or +inf.")
    return row


def _as_negative_row(negative_logits: Any, row: Floats) -> Floats:
    if negative_logits is None:
        raise PlaygroundError("guidance_scale needs negative_logits, the logits after the negative prompt.")
    negative = _as_row(negative_logits, "negative_logits")
    if len(negative) != len(row) or not np.isfinite(negative[row > -np.inf]).all():
        raise PlaygroundError("negative_logits must have a finite number wherever logits has one.")
    return negative


def _as_history(history: Sequence[int], size: int) -> list[int]:
    try:
        ids = [as_token_id(token) for token in history]
    except TypeError:
        raise PlaygroundError("history must be a list of token ids.") from None
    if any(not 0 <= token < size for token in ids):
        raise PlaygroundError(f"history must hold ids from 0 to {size - 1}, as there are {size} logits.")
    return ids
