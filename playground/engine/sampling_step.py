"""One sampling step of one sequence: its logits go through the logits processors, and a token is drawn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from playground.request import Step
from playground.sampling.chain import Chain, draw, state_after
from playground.sampling.deferred import raw_distribution
from playground.sampling.distribution import Distribution, Floats, Ids
from playground.sampling.position import ChainState, Position
from playground.sampling.stages.contrastive import contrasted
from playground.sampling.summary import AnyRow
from playground.sampling.trace import Trace, curve_of, paths_of


class SamplingStep:
    """The result of the logits processors at one position, from which a token is drawn, scored or explained."""

    def __init__(self, chain: Chain, logits: AnyRow, position: Position, candidates: int) -> None:
        raw = raw_distribution(logits)
        if position.settings.num_beams > 1:  # beams add up log-probabilities, and transformers penalises those
            raw = raw.with_logits(raw.logprobs)
        self._outcome, self._position, self._candidates = chain.run(raw, position), position, candidates
        self._chain = chain
        self.final = self._outcome.final

    @property
    def rivals(self) -> Ids:
        """The tokens that contrastive search must choose among; none if it is off or has no choice."""
        has_choice = self._chain.is_contrastive and len(self.final) > 1
        return self.final.top(self._position.settings.top_k if has_choice else 0)

    @property
    def unconstrained(self) -> Distribution:
        """The distribution before the grammar and the bans, which sequential Monte Carlo (`particles`) weights by."""
        return self._outcome.before(self._chain.weighed)

    def contrast(self, similarities: Floats) -> None:
        self._outcome = contrasted(self._outcome, self.rivals, similarities, self._position.settings.penalty_alpha)
        self.final = self._outcome.final

    def draw(self) -> int | None:
        """The token sampled with this position's seeded noise; None if the bans left no token."""
        return draw(self.final, self._position) if len(self.final) else None

    def draw_besides(self, token: int) -> int:
        """A token sampled with `token` excluded, unless no other is left."""
        return draw(self.final.without(np.array([token])) or self.final, self._position)

    def state_after(self, token: int) -> ChainState:
        return state_after(self._outcome, token, self._position)

    def trace(self, also: Sequence[int]) -> Trace:
        """A record of the likeliest tokens and those in `also`, with what each logits processor did to them."""
        return self._outcome.trace(self._candidates, also)

    def in_detail(self, trace: Trace, also: Sequence[int]) -> Trace:
        """`trace` with details added: probability by rank, and each candidate's after each logits processor.

        These details cost too much to compute during decoding.
        """
        paths = paths_of(self._outcome, [line.token_id for line in trace.candidates])
        return replace(trace, curve=curve_of(self._outcome, also), paths=paths)

    def judge(self, token: int) -> Step:
        """The per-token output for a teacher-forced token. With XTC, its probability is averaged over both outcomes."""
        record, chance = self.record(token), self._position.settings.xtc_probability
        if "xtc_probability" not in self._chain.stages or chance == 1:
            return replace(record, final_logprob=_logprob_in(self.final, token))
        raw = self._outcome.raw
        outcomes = [self._chain.run(raw, replace(self._position, xtc_fires=fires)) for fires in (False, True)]
        traces = [outcome.trace(0, [token]) for outcome in outcomes]
        either = np.log([1 - chance, chance]) + [_logprob_in(outcome.final, token) for outcome in outcomes]
        (spared,), (fired,) = (trace.candidates for trace in traces)
        line = replace(
            spared,
            final_probability=(1 - chance) * spared.final_probability + chance * fired.final_probability,
            removed_by=fired.removed_by and spared.removed_by,
            at_risk=bool(fired.removed_by) != bool(spared.removed_by),
        )
        lines = tuple(line if other.token_id == token else other for other in self.trace([token]).candidates)
        return replace(record, trace=replace(traces[0], candidates=lines), final_logprob=float(np.logaddexp(*either)))

    def record(self, token: int) -> Step:
        """The per-token output for drawing this token: its log-probability and what each logits processor kept.

        `SequenceState.add` fills in the sample's index and the text.
        """
        trace, logprob = self._outcome.lazy_trace(self._candidates, token)
        return Step(0, "", token, "", logprob, trace, state=self.state_after(token))


def _logprob_in(live: Distribution, token: int) -> float:
    """A token's log-probability, from the logits, as at a low temperature its probability would round to zero."""
    if not len(live):
        return -np.inf
    (position,), (is_live,) = live.find(np.array([token]))
    return float(live.logits[position]) - live.log_total if is_live else -np.inf
