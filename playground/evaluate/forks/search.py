"""The engine job of a forking-paths analysis: teacher-force a text, and sample rollouts that leave it at each token."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from playground.engine.arguments import AnyPrompt, request_of
from playground.engine.cache_scope import CacheScope
from playground.engine.decoders.side_by_side import AccessRequest, Coroutine, side_by_side
from playground.engine.decoders.teacher_forcing import teacher_force
from playground.engine.engine_client import Program, Progress, Publish
from playground.engine.frontend import Frontend
from playground.engine.model_info import ModelInfo
from playground.engine.model_requests import Decoder
from playground.engine.output_text import StopScanner
from playground.engine.plan import Plan
from playground.engine.sequence import SequenceState
from playground.engine.token_budget import DECODES_PER_TICK
from playground.errors import PlaygroundError, brief
from playground.evaluate.forks.estimates import Tally, allocation, estimates, may_move
from playground.evaluate.forks.outcome import Outcome, OutcomeChoice
from playground.evaluate.forks.result import Continuation, Forks
from playground.request import Prompt, Request
from playground.sampling.notices import idle_knob_notices, not_used
from playground.sampling.position import ChainState
from playground.sampling.registry import enabled_stages
from playground.tokenizer import Tokenizer

SAMPLES = 16  # the default of `n`
# These choose among whole texts, or fix the draws, so under them a continuation is no sample of what may follow.
_UNUSED = ("best_of", "num_beams", "length_penalty", "max_time", "particles", "power", "rewind_bans", "watermark_key")
_FIRST_NOISE = 2**40  # beyond any run's samples, or the seed that wrote the text would write it again
_FIRST_CONTINUATIONS, _PICTURES = 12, 24
_CONTINUATION_BYTES, _TOKEN_BYTES = 600, 16


def forks_program(
    model: Frontend, prompt: AnyPrompt, text: Prompt, outcome: OutcomeChoice, n: int, **knobs: Any
) -> Program:
    """An engine job that estimates by rollouts how likely `outcome` is after each token of a text.

    The job publishes its progress with the estimates so far, and then a `Forks`. Rollouts end at the request's
    `most_tokens`, else at `max_new_tokens` if that is set, else at the text's length.
    """
    options = {name: knobs.pop(name, None) for name in ("preset", "soft_prompt", "edits", "story")}
    request = request_of(prompt, knobs=knobs, **options)
    if request.hooks:
        raise PlaygroundError(f"Continuations cannot be written with the hook {request.hooks[0].name}; switch it off.")
    changed, length = request.settings.changed(), request.most_tokens
    if length is None and ("max_new_tokens" in changed or knobs.get("max_new_tokens") is not None):
        length = request.settings.max_new_tokens
    unused = [name for name in changed if name in _UNUSED]
    settings = request.settings.but(**dict.fromkeys(unused), n=n)
    model.guard.check(Request(text if isinstance(text, str) else "", most_tokens=length or 0))
    ids = _ids_of(text, request, model.tokenizer)
    model.guard.check_batch(len(ids))
    if length is not None and length < len(ids):
        raise PlaygroundError(
            f"max_new_tokens ({length:,}) counts from the prompt, and the text has {len(ids):,} tokens; raise it."
        )
    request = replace(request, settings=settings, written=ids, most_tokens=(length or len(ids)) - len(ids))
    plan = model.plan(replace(request, forced=(), echo=True, scoring=True, candidates=0))
    notices = [*not_used("Each continuation is a plain sample", unused), *idle_knob_notices(settings)]
    _Search(plan, Outcome(outcome), notices).check_text()
    request = replace(plan.request, settings=plan.settings.but(seed=plan.seed))
    task = _Task(request, model.client.info, plan.scope, outcome, notices, plan)
    length = len(ids) + plan.most_tokens
    count, tokens = settings.n * (len(ids) + 1), settings.n * sum(length - place for place in range(len(ids) + 1))
    passes = 3 * length + tokens // DECODES_PER_TICK + tokens // 2 // (1 + model.client.info.config.layers)
    memory = count * _CONTINUATION_BYTES + tokens * _TOKEN_BYTES
    return Program(task.run, plan.first_input(), passes=passes, memory=memory, settings=settings)


def _ids_of(text: Prompt, request: Request, tokenizer: Tokenizer) -> list[int]:
    if not isinstance(text, str):
        ids = tokenizer.checked(text, "The text")
    elif request.settings.token_healing:
        raise PlaygroundError("With token_healing, the text's first token rewrites the prompt; give its token ids.")
    elif request.prompt or request.messages or request.story:
        ids = tokenizer.encode_inside(text)
    else:
        ids = tokenizer.encode(text, prefix=False)
    if not ids:
        raise PlaygroundError(f"The text must have at least one token after the prompt, not {brief(text)}.")
    return ids


@dataclass
class _Task:
    """A forking-paths analysis as it is sent to the engine. A worker tokenizes the request again for itself."""

    request: Request
    info: ModelInfo
    scope: CacheScope
    outcome: OutcomeChoice
    notices: list[str]
    plan: Plan | None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"plan": None}

    def run(self, publish: Publish) -> Decoder:
        (model,) = yield [AccessRequest()]
        plan = self.plan or Plan(self.request, model.tokenizer, self.info, self.scope)
        yield from _Search(plan, Outcome(self.outcome), self.notices).run(model.executor.slots, publish)


class _Reader:
    """A detokenizer for one rollout, which applies stop strings and tests the growing text for the outcome."""

    def __init__(self, plan: Plan, outcome: Outcome, ids: Iterable[int] = ()) -> None:
        self._plan, self._outcome = plan, outcome
        self._decoder, self._stops = plan.context.text_decoder(), StopScanner(plan.settings.stop)
        self.ids = list(ids)
        self.text = self._stops.push("".join(map(self._decoder.push, self.ids)))

    def push(self, token: int) -> bool | None:
        """Add a token, and return whether the rollout passes the outcome's test, or None while that is open."""
        plan, is_end = self._plan, self._plan.is_end(token)
        self.ids.append(token)
        self.text += self._stops.push(self._decoder.flush() if is_end else self._decoder.push(token))
        if is_end or self._stops.found or len(self.ids) >= len(plan.written) + plan.most_tokens:
            return self.end()
        return self._outcome.is_certain(self.text) or None

    def end(self) -> bool:
        self.text += self._stops.release()
        return self._outcome.holds(self.text)


class _Search:
    """One forking-paths analysis: samples rollouts from each token of a text, and counts those with the outcome.

    `plan.written` is the text, and `plan.most_tokens` how many tokens a rollout may go beyond the text's end.
    """

    def __init__(self, plan: Plan, outcome: Outcome, notices: list[str]) -> None:
        self._plan, self._outcome, self._notices = plan, outcome, notices
        self._ids, self._length = plan.written.tolist(), len(plan.written) + plan.most_tokens
        self._pieces = list(map(plan.context.text_decoder().push, self._ids))
        self._labels = list(map(plan.tokenizer.label, self._ids))
        # The following are by place, up to the one at which the outcome is settled.
        self._follows: list[float] = []
        self._states: list[ChainState] = [()]
        self._tallies: list[Tally] = []
        self._ending = False
        self._continuations: list[Continuation] = []

    def check_text(self) -> None:
        """Refuse a text that goes on after a stop string or an end-of-text token, as no run could have written it."""
        stops = StopScanner(self._plan.settings.stop)
        for number, (token, piece) in enumerate(zip(self._ids[:-1], self._pieces, strict=False), 1):
            stops.push(piece)
            if stops.found or self._plan.is_end(token):
                end = f"the stop string {brief(stops.found)}" if stops.found else "an end of text"
                raise PlaygroundError(
                    f"The text goes on after {end} at token {number}, where a run ends; cut it there."
                )

    def run(self, slots: int, publish: Publish) -> Decoder:
        """Sample the rollouts in three rounds, publishing the estimates so far. `slots` is the KV cache's size.

        A few give a first estimate, then each position gets half of `n`, then all of `n` where the outcome may shift.
        """
        plan, n = self._plan, self._plan.settings.n
        yield from self._follow_text()
        half, whole = allocation(self._follows, math.ceil(n / 2)), allocation(self._follows, n)
        texts, shared = len(plan.logits_requests([])), len(plan.first_input().tokens)
        width = min(DECODES_PER_TICK, max(texts, (slots - shared) // 2 // self._length)) // texts
        total, started = sum(map(max, half, whole)), [0] * len(half)

        def take(continuation: Continuation) -> None:
            hits, count = self._tallies[continuation.place]
            self._tallies[continuation.place] = Tally(hits + continuation.has_outcome, count + 1)
            self._continuations.append(continuation)
            if (done := len(self._continuations)) == len(first) or not done % max(32, total // _PICTURES):
                publish(Progress(done, total, self._result()))

        def write(places: Sequence[int]) -> Decoder:
            return side_by_side(map(continuation, places), width, take)

        def continuation(place: int) -> Coroutine[Continuation]:
            started[place] += 1
            return self._continuation(place, _FIRST_NOISE * (1 + place) + started[place])

        needed = [place for place, count in enumerate(half) if count]
        first = needed[:: -math.ceil(len(needed) / _FIRST_CONTINUATIONS) or 1]
        yield from write(first)
        yield from write(_in_rounds(started, half))
        ending = Tally(n * self._ending, n)
        wanted = [count * may_move(at, self._tallies, ending, 1 - at / self._length) for at, count in enumerate(whole)]
        total = sum(map(max, half, wanted))
        yield from write(sorted(_in_rounds(started, wanted)))  # the longest first, so that the batch stays full
        publish(self._result())

    def _follow_text(self) -> Decoder:
        """Teacher-force the text, to find where its outcome is settled and each token's probability until there."""
        plan, reader = self._plan, _Reader(self._plan, self._outcome)
        steps: list[tuple[float | None, ChainState]] = []  # a whole step would keep its logits
        sequence = SequenceState(plan, 0, lambda step: steps.append((step.final_logprob, step.state)))
        yield from teacher_force(plan, sequence)
        # Where a stage is random, a token has no one probability, and each place gets continuations of its own.
        is_random = any(stage.random for stage in enabled_stages(plan.settings))
        for token, (logprob, state) in zip(self._ids, steps, strict=True):
            assert logprob is not None
            self._follows.append(0.0 if is_random else min(1.0, math.exp(logprob)))
            self._states.append(state)
            if (verdict := reader.push(token)) is not None:
                self._ending = verdict
                break
        else:
            self._follows.append(0.0)  # the text is unfinished, so every continuation leaves it here
        self._tallies = [Tally()] * len(self._follows)

    def _continuation(self, place: int, noise: int) -> Coroutine[Continuation]:
        plan, reader, state = self._plan, _Reader(self._plan, self._outcome, self._ids[:place]), self._states[place]
        besides, verdict = self._ids[place] if self._follows[place] else None, None
        while verdict is None:
            logits = yield plan.logits_requests(reader.ids)
            step = yield from plan.sampling_step(reader.ids, logits, noise, state)
            if (token := step.draw() if besides is None else step.draw_besides(besides)) is None:
                verdict = reader.end()
            else:
                verdict, state, besides = reader.push(token), step.state_after(token), None
            del step, logits  # or each waiting continuation would keep a pass's logits
        if plan.grammar:
            plan.grammar.release(noise)
        return Continuation(place, reader.text[sum(map(len, self._pieces[:place])) :], verdict)

    def _result(self) -> Forks:
        plan, found = self._plan, estimates(self._follows, self._tallies, self._ending)
        notices = [
            *self._notices,
            *plan.context.notices,
            *plan.stage_notices.values(),
            *(plan.grammar.notices if plan.grammar else ()),
            *plan.overflow_notices(self._length - 1),
        ]
        return Forks(
            self._outcome.name,
            self._pieces,
            self._labels,
            (found + found[-1:] * len(self._ids))[: len(self._ids) + 1],
            self._follows,
            self._continuations[:],
            self._length,
            plan.seed,
            notices,
        )


def _in_rounds(started: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """The token position of each rollout that is still to start, in an order that refines all positions alike."""
    turns = ((turn, place) for place, count in enumerate(wanted) for turn in range(started[place], count))
    return [place for _, place in sorted(turns)]
