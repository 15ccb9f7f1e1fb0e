"""The sampling loop of one sequence. A speculative token is accepted if the run's own sampler and noise draw it."""

from time import monotonic

from playground.engine.decoders.lookahead import Lookahead
from playground.engine.decoders.teacher_forcing import teacher_force
from playground.engine.job import Interrupted
from playground.engine.model_requests import Decoder, LogitsRequest, Rows
from playground.engine.plan import Plan
from playground.engine.sequence import SequenceState
from playground.engine.speculation.guesser import Guesser
from playground.sampling.summary import has_finite_best

_SECONDS_AT_ONCE = 0.05  # with a slow hook, other jobs run before the remaining guesses are judged


def sample(plan: Plan, sequence: SequenceState, guesser: Guesser | None = None) -> Decoder:
    """Sample one sequence's tokens until it finishes, as a generator that yields model requests."""
    try:
        state = yield from teacher_force(plan, sequence)
        if not plan.most_tokens:
            return sequence.finish("length")
        noise_index, forced = sequence.sample.noise_index, iter(plan.forced)
        unguessed = max(1, len(plan.forced))  # the first token should not wait for a draft
        asked: list[LogitsRequest] = []
        logits: list[Rows] = []
        until = 0.0
        ahead = Lookahead(sequence, plan.ban_scanner, state) if plan.ban_scanner else None
        while not sequence.finished:
            plan, generated = sequence.plan, (ahead or sequence).generated
            requests = plan.logits_requests(generated)
            if monotonic() > until or not (answers := _guessed_answers(requests, asked, logits)):
                asked = requests
                if guesser and len(sequence.sample.token_ids) >= unguessed:
                    most = min(sequence.tokens_left - 1, plan.context_left(requests))
                    guesses = yield from guesser.guesses(generated, state, most, len(requests))
                    asked = [request.with_guesses(*guesses) for request in requests]
                answers = logits = yield asked
                until = monotonic() + _SECONDS_AT_ONCE
                sequence.sample.passes += 1
            if ahead:
                drawn = len(generated)
                state = yield from ahead.advance(answers, next(forced, None))
                if guesser and len(ahead.generated) > drawn:
                    guesser.observe(ahead.generated[-1])
                continue
            step = yield from plan.sampling_step(sequence.generated, answers, noise_index, state)
            token = next(forced, None)
            if token is None and (token := step.draw()) is None:
                return sequence.finish(plan.dead_end(sequence.generated, noise_index))
            state = step.state_after(token)
            if guesser:
                guesser.observe(token)
            sequence.add(step.record(token))
    except Interrupted as interruption:
        sequence.finish(interruption.reason)


def _guessed_answers(requests: list[LogitsRequest], asked: list[LogitsRequest], logits: list[Rows]) -> list[Rows]:
    """The logits for `requests`, if the last pass (`asked`, `logits`) computed them speculatively; else []."""
    answers = []
    for new, old, rows in zip(requests, asked, logits, strict=False):
        if (row := old.row_for(new)) is not None and has_finite_best(rows[row]):
            answers.append(rows[row:])
    return answers if len(answers) == len(requests) else []
