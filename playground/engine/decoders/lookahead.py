"""Backtracking for banned phrases (`rewind_bans`): tokens are held here until no ban can take them back.

The search is depth-first: a banned phrase bans its first token at that position. What follows the released tokens
depends on them alone, and never on the length limit, so a resumed run equals an unbroken one.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from playground.engine.model_requests import Rows
from playground.engine.sequence import SequenceState
from playground.request import Step
from playground.sampling.automaton import Match, Scan
from playground.sampling.pattern_mask import TextScanner
from playground.sampling.position import ChainState, TakenBack
from playground.sampling.trace import Rewind

_MOST_DRAWS = 128  # after a place was reached; then its token stays, which bounds the work and a stream's delay
_MOST_REWINDS = 16  # to one place; then the bans mask there, as they do without rewinding


@dataclass
class _Place:
    """One position of a held-back token, with the state that is needed to backtrack to it after a banned phrase."""

    scan: Scan  # of the text before it
    state: ChainState
    reached_at: int  # in draws
    rewinds: list[Rewind] = field(default_factory=list)
    record: Step | None = None  # None for the last, whose token is to be drawn


class Lookahead:
    """The backtracking buffer of one sequence: its newest tokens, which a banned phrase may still take back."""

    def __init__(self, sequence: SequenceState, scanner: TextScanner, state: ChainState) -> None:
        self._sequence, self._scanner, self._draws = sequence, scanner, 0
        self._start_at(state)

    def _start_at(self, state: ChainState) -> None:
        self._plan = self._sequence.plan
        self.generated = self._sequence.generated[:]  # with the unsettled ones
        scan = self._scanner.scan_of(self._plan.context.before(self.generated), self.generated)
        self._places = [_Place(scan, state, self._draws)]

    def advance(self, logits: Sequence[Rows], forced: int | None) -> Generator[Any, list[Any], ChainState]:
        """Draw the next token, then backtrack from a banned phrase or release the tokens that are safe.

        Returns the logits processors' state at the new end of the text.
        """
        plan, place, sample = self._plan, self._places[-1], self._sequence.sample.noise_index
        masks = len(place.rewinds) >= _MOST_REWINDS or self._is_overdue(place)
        taken_back = TakenBack(tuple((each.knob, each.token_ids[0]) for each in place.rewinds), masks)
        step = yield from plan.sampling_step(self.generated, logits, sample, place.state, taken_back=taken_back)
        token = step.draw() if forced is None else forced
        if token is None:
            self._meet_dead_end()
            return self._places[-1].state
        self._draws += 1
        previous = (self.generated or plan.context.ids)[-1]
        scan, match = self._scanner.read(place.scan, token, previous, len(self.generated))
        if match and forced is None:
            self.generated.append(token)
            self._rewind(match)
            self._settle(everything=False)
            return self._places[-1].state
        place.record = step.record(token)
        if place.rewinds:
            trace = step.trace([token, *(first for _, first in taken_back.tokens)])
            place.record = replace(place.record, trace=replace(trace, rewinds=tuple(place.rewinds)))
        if plan.has_state and (place.rewinds or masks):  # Continue rebuilds the state from the text alone
            plain = yield from plan.sampling_step(self.generated, logits, sample, place.state)
            place.record = replace(place.record, state=plain.state_after(token))
        self.generated.append(token)
        self._places.append(_Place(scan, place.record.state, self._draws))
        self._settle(everything=scan.is_clean or forced is not None or self._has_stop_string())
        return self._places[-1].state

    def _is_overdue(self, place: _Place) -> bool:
        return self._draws - place.reached_at >= _MOST_DRAWS

    def _rewind(self, match: Match) -> None:
        """Backtrack to the start of a banned phrase, or by one token if that start has already been streamed."""
        settled = len(self._sequence.generated)
        start = match.start if match.start >= settled else len(self.generated) - 1
        ids = self.generated[start:].tolist()
        del self.generated[start:], self._places[start - settled + 1 :]
        text = b"".join(map(self._plan.tokenizer.piece, ids, [(self.generated or self._plan.context.ids)[-1], *ids]))
        self._places[-1].rewinds.append(Rewind(match.knob, tuple(ids), text.decode(errors="replace")))

    def _meet_dead_end(self) -> None:
        """Handle a position with no allowed token: backtrack further if bans are the cause, or end the sequence."""
        reason = self._plan.dead_end(self.generated, self._sequence.sample.noise_index)
        if reason == "banned" and len(self._places) > 1 and (rewinds := self._places[-1].rewinds):
            return self._rewind(Match(len(self.generated) - 1, rewinds[0].knob))
        plan = self._plan
        self._settle(everything=True)
        if plan is self._plan:
            self._sequence.finish(reason)

    def _has_stop_string(self) -> bool:
        """Whether the newest token completes a stop string."""
        if not (stops := [stop.encode() for stop in self._plan.settings.stop]):
            return False
        ids = self.generated[-1 - max(map(len, stops)) :]
        *earlier, last = map(self._plan.tokenizer.piece, ids, [self._plan.context.ids[-1], *ids])
        text = b"".join(earlier)
        return any(stop in text[max(0, len(text) - len(stop) + 1) :] + last for stop in stops)

    def _settle(self, everything: bool) -> None:
        sequence, places = self._sequence, self._places
        while len(places) > 1 and not sequence.finished and (everything or self._is_overdue(places[0])):
            record = places.pop(0).record
            assert record is not None
            sequence.add(record)
            if sequence.plan is not self._plan:  # a hook has changed the prompt from which the rest was drawn
                return self._start_at(record.state)
