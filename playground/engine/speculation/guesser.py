"""Adaptive speculation: a token is guessed if its expected saving of time exceeds its cost in the pass."""

from bisect import bisect
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

from playground.engine.model_requests import DraftRequest
from playground.engine.plan import Plan
from playground.engine.runner import MOST_GUESSES, Runner
from playground.engine.speculation.draft import Drafter
from playground.sampling.position import ChainState

MATCH_LENGTHS = (1, 2, 3, 4, 6, 10, 20)  # of prompt lookup's n-grams
_KEPT_TOKENS = 8192
MOST_SEQUENCES = 4  # with more in a pass, it waits for arithmetic and not for memory, so a row is no bargain
_LOOKUP_PRIORS: dict[float, float] = dict(zip(MATCH_LENGTHS, (0.12, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95), strict=True))
_SHARES = (0.0, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9)  # of the draft's belief, each the start of a kind
_DRAFT_PRIORS = dict(zip(_SHARES, (0.03, 0.08, 0.13, 0.2, 0.3, 0.42, 0.57, 0.72, 0.88), strict=True))
_ANY_DRAFT = -1.0  # the kind that counts a draft's first two tokens together
_USUAL_AGREEMENT = 0.8
_WARINESS = 1.25  # a wrong guess costs a little beyond its row, and the estimates are rough
_DECAY = 0.9  # per pass
_PRIOR_WEIGHT = 6  # in guesses
_RATE_DECAY = 0.95  # per guess, as a text may pass from copying to inventing
_FIRST_RETRY = 16  # passes after which a draft that did not pay is tried again; it doubles each time


class Lookup:
    """Prompt lookup: an n-gram search in a text's latest ids, held as the characters of a string for speed."""

    def __init__(self, ids: Sequence[int]) -> None:
        self._text = "".join(map(chr, ids[-_KEPT_TOKENS:]))

    def append(self, token: int) -> None:
        self._text = self._text[1 - _KEPT_TOKENS :] + chr(token)

    def next_after(self, guesses: Sequence[int]) -> tuple[int, int] | None:
        """Look up the longest n-gram that ends the text plus `guesses`; return the token that followed it, and n."""
        text, found = self._text + "".join(map(chr, guesses)), None
        end = len(text) - 1
        for length in MATCH_LENGTHS:
            if (start := text.rfind(text[-length:], 0, end)) < 0:
                break
            end = start + length  # a longer match cannot end later
            found = ord(text[end]), length
        return found


def can_speculate(plan: Plan, runner: Runner) -> bool:
    settings = plan.settings
    samples = max(settings.n, settings.best_of)
    # A hook would see the samples in another order, and an edit would see tokens that are never written.
    if samples > MOST_SEQUENCES or (samples > 1 and plan.request.hooks) or plan.request.edits:
        return False
    return runner.speculates and not plan.request.search and not (settings.penalty_alpha and settings.top_k)


class Acceptance:
    """Running acceptance rates of speculative tokens, by kind: an n-gram's length, or a draft's confidence bucket."""

    def __init__(self, priors: Mapping[float, float]) -> None:
        self._priors = priors
        self._counts = dict.fromkeys(priors, (0.0, 0.0))

    def chance(self, kind: float) -> float:
        right, tried = self._counts[kind]
        return (right + _PRIOR_WEIGHT * self._priors[kind]) / (tried + _PRIOR_WEIGHT)

    def record(self, kind: float, was_right: bool) -> None:
        right, tried = self._counts[kind]
        self._counts[kind] = _RATE_DECAY * right + was_right, _RATE_DECAY * tried + 1


class _Proposal(NamedTuple):
    """The speculative tokens that prompt lookup and the draft model proposed for one position."""

    match: tuple[int, int] | None  # the lookup's token and length
    kinds: dict[int, float]  # of the draft's tokens
    guesses: list[int]  # those that got a row; the next position follows the first


class Guesser:
    """The proposer for speculative decoding: chooses one sequence's guesses, by prompt lookup or a draft model.

    Costs and savings are measured in one-token forward passes.
    """

    def __init__(self, plan: Plan, runner: Runner, draft: Runner | None, sample: int) -> None:
        self._runner, self._lookup = (
            runner,
            Lookup([*plan.context.ids[-runner.context :], *plan.written[-runner.context :]]),
        )
        self._drafter = Drafter(draft, plan, sample) if draft else None
        self._lookups = Acceptance(_LOOKUP_PRIORS)
        self._drafts = Acceptance(_DRAFT_PRIORS | {_ANY_DRAFT: _USUAL_AGREEMENT})
        self._pending: list[_Proposal] = []  # a last one without guesses is judged all the same
        self._time = self._tokens = 1.0
        self._passes_without_draft, self._retry_after = 0, _FIRST_RETRY

    def guesses(
        self, generated: Sequence[int], state: ChainState, most: int, requests: int
    ) -> Generator[list[DraftRequest], list[Any], tuple[list[int], list[tuple[int, ...]]]]:
        """The speculative tokens after `generated`, and alternative branches off them; at most `most` in all."""
        self._pending, costs, batch = [], self._runner.costs, max(requests, self._runner.batch_size)
        tokens: list[int] = []
        branches: list[tuple[int, ...]] = []
        if batch > MOST_SEQUENCES:
            return tokens, branches
        share, row = costs.relative(batch) * requests / batch, costs.row * requests
        worth = share * self._time / self._tokens  # of a right guess at the next position: the time that it saves
        draft_time = self._drafter.seconds / costs.seconds if self._drafter and costs.seconds else 0.0
        must_draft, drafted, most = self._is_retry_due(), 0, min(most, (MOST_GUESSES + 1) // batch - 1)
        while (room := most - len(tokens) - len(branches)) > 0:
            match, shares = self._lookup.next_after(tokens), {}
            free_gain = worth * self._lookups.chance(match[1]) - row if match else 0.0
            pays = worth * self._drafts.chance(_ANY_DRAFT) - row - draft_time > max(0.0, free_gain)
            if self._drafter and (pays or (must_draft and drafted < 3)):
                shares, drafted = (yield from self._drafter.guess([*generated, *tokens], state)), drafted + 1
            kinds = {token: _SHARES[bisect(_SHARES, share) - 1] for token, share in shares.items()}
            chances = self._chances(match, kinds)
            worthy = [token for token in chances if worth * chances[token] > row * (1 if shares else _WARINESS)]
            worthy = sorted(worthy, key=lambda token: -chances[token])[: room if requests == 1 else 1]
            self._pending.append(_Proposal(match, kinds, worthy))
            if not worthy:
                break
            branches += [(*tokens, token) for token in worthy[1:]]
            tokens.append(worthy[0])
            worth *= chances[worthy[0]]
        self._passes_without_draft = 0 if drafted else self._passes_without_draft + 1
        self._time = _DECAY * self._time + 1 + ((len(tokens) + len(branches)) * row + drafted * draft_time) / share
        self._tokens = _DECAY * self._tokens + 1
        return tokens, branches

    def observe(self, token: int) -> None:
        """Update the acceptance rates and the n-gram history with the token that was drawn."""
        self._lookup.append(token)
        if not self._pending:
            return
        proposal = self._pending.pop(0)
        self._tokens += token in proposal.guesses
        if proposal.match:
            self._lookups.record(proposal.match[1], proposal.match[0] == token)
        if proposal.kinds:
            self._drafts.record(_ANY_DRAFT, token in list(proposal.kinds)[:2])
        for candidate, kind in proposal.kinds.items():
            self._drafts.record(kind, candidate == token)
        if proposal.guesses[:1] != [token]:
            self._pending = []

    def _chances(self, match: tuple[int, int] | None, kinds: dict[int, float]) -> dict[int, float]:
        chances = {token: self._drafts.chance(kind) for token, kind in kinds.items()}
        if match:
            token, chance = match[0], self._lookups.chance(match[1])
            drafts, others = chances.get(token, 0.0), sum(chances.values())
            chances[token] = drafts + max(0.0, 1 - others) * chance
        return chances

    def _is_retry_due(self) -> bool:
        if self._passes_without_draft < self._retry_after:
            return False
        self._retry_after *= 2
        return True
