"""Draw one token after another."""

from collections.abc import Generator

from playground.engine.job import Decoder, Interrupted
from playground.engine.plan import Plan
from playground.engine.row import Row
from playground.engine.runner import Question
from playground.sampling.chain import draw, next_mirostat_mu
from playground.sampling.distribution import Distribution, Floats
from playground.sampling.lexicon import as_ids

_REPLAYED_AT_ONCE = 32


def sample(plan: Plan, row: Row) -> Decoder:
    try:
        if not plan.settings.max_new_tokens:
            return row.finish("length")
        forced = iter(plan.forced)
        mu = yield from _mirostat_mu_so_far(plan, row.sample.noise_index)
        while not row.finished:
            answers = yield plan.questions(row.generated)
            at = plan.position(row.generated, answers, row.sample.noise_index, mu)
            outcome = plan.chain.run(Distribution.of(answers[0][0]), at)
            token = next(forced, None)
            if token is None:
                if not len(outcome.final):
                    return row.finish("banned")
                token = draw(outcome.final, at)
            if plan.settings.mirostat_tau:
                mu = next_mirostat_mu(outcome.final, token, at)
            row.add(
                token, float(outcome.raw_logprobs(as_ids([token]))[0]), outcome.trace(plan.request.candidates, [token])
            )
    except Interrupted as interruption:
        row.finish(interruption.reason)


def _mirostat_mu_so_far(plan: Plan, noise_index: int) -> Generator[list[Question], list[Floats], float]:
    """Mirostat is the one stage with a memory. It is rebuilt from the text, so nobody has to keep it."""
    mu = 2 * plan.settings.mirostat_tau
    steps = range(len(plan.written) if plan.settings.mirostat_tau else 0)
    for start in steps[::_REPLAYED_AT_ONCE]:
        asked = {step: plan.questions(plan.written[:step]) for step in steps[start : start + _REPLAYED_AT_ONCE]}
        received = iter((yield [question for questions in asked.values() for question in questions]))
        for step, questions in asked.items():
            answers = [next(received) for _ in questions]
            at = plan.position(plan.written[:step], answers, noise_index, mu)
            mu = next_mirostat_mu(plan.chain.run(Distribution.of(answers[0][0]), at).final, plan.written[step], at)
    return mu
