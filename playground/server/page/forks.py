"""The page's handler that estimates, after each token of a text, how likely the output is to match a regex."""

from contextlib import closing

from playground.engine.engine_client import Progress
from playground.evaluate.forks.search import SAMPLES, forks_program
from playground.server.page.loading import loaded_model
from playground.server.page.payloads import RunPayload, Updates
from playground.server.page.report import UPDATE_SECONDS
from playground.server.pool import ModelPool


class _ForksPayload(RunPayload):
    outcome: str
    n: int = SAMPLES


def find_forks(pool: ModelPool, payload: _ForksPayload) -> Updates:
    """Stream the probability, after each token of a text, that the output matches a regex, as rollouts come in."""
    request, sent = payload.request(pool), 0
    model = yield from loaded_model(pool, payload.model)
    program = forks_program(model, request, payload.written, payload.outcome, payload.n)
    with closing(model.updates(program, UPDATE_SECONDS)) as updates:
        for results in updates:
            latest = results[-1] if results else None
            forks, share = (latest.partial, latest.done / latest.total) if isinstance(latest, Progress) else (latest, 1)
            if forks is None:
                yield []
                continue
            record = forks.to_dict() | {"seed": str(forks.seed), "isFinished": latest is forks}
            record["continuations"], sent = record["continuations"][sent:], len(forks.continuations)
            yield [{"type": "picture", "record": record, "fraction": share}]
