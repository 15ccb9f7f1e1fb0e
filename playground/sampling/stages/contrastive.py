"""Contrastive search: of the top k tokens, take the likely one that is least like the text so far (Su et al., 2022)."""

from playground.sampling.distribution import Distribution, Floats, Ids
from playground.sampling.registry import ordered, stage
from playground.sampling.settings import SEARCH, Knob, Settings
from playground.sampling.trace import Outcome


def _has_no_choice(settings: Settings) -> str:
    is_greedy = settings.top_k == 1 or (settings.top_k and not (settings.temperature or settings.dynatemp_range))
    return "penalty_alpha has no choice while temperature is 0 or top_k is 1." if is_greedy else ""


@stage(
    "truncation",
    Knob("Contrastive search", 0.0, SEARCH, (0, 1, 0.01), needs=("top_k",), scope="sequence", notice=_has_no_choice),
    place="final",
    lookahead=True,
    replaces=lambda other: other.random and not other.origin,
    reason="draws nothing",
)
def penalty_alpha(outcome: Outcome, rivals: Ids, similarities: Floats, alpha: float) -> Distribution:
    """In place of a draw, weigh top-k's tokens by how unlike the text so far they are; 0.6 is usual."""
    uncut = outcome.before(ordered("truncation"))
    scores = (1 - alpha) * uncut.probs[uncut.positions_of(rivals)] - alpha * similarities
    return outcome.final.keep(outcome.final.ids == rivals[scores.argmax()])


def contrasted(outcome: Outcome, rivals: Ids, similarities: Floats, alpha: float) -> Outcome:
    """The logits processors' results with contrastive search's choice among the `rivals` appended as the last.

    `similarities` has one value for each rival.
    """
    winner = penalty_alpha(outcome, rivals, similarities, alpha)
    return Outcome(outcome.raw, [*outcome.after, ("penalty_alpha", winner)], outcome.stateful)
