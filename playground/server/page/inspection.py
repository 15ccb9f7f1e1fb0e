"""The handlers that analyse without generating: a position's candidate tokens, logit attribution and scoring."""

from dataclasses import replace

from pydantic import FiniteFloat

from playground.errors import Items
from playground.evaluate.score import Score
from playground.evaluate.scoring import check_comparable, divergences
from playground.request import Request
from playground.sampling.notices import idle_knob_notices, without_run_knobs
from playground.sampling.settings import is_hidden
from playground.server.page.loading import loaded_model
from playground.server.page.payloads import RunPayload, Updates
from playground.server.page.report import UPDATE_SECONDS, QueuePosition
from playground.server.pool import ModelPool
from playground.ui.messages import inspection_message, token_message


class PositionPayload(RunPayload):
    """The body of a request from the page about one token position: the text before it, and the run's settings."""

    start: int | None = None  # a scored text's first token, in place of a prompt
    may_spend: bool = False  # whether the user asked for this, so that it may use their GPU quota

    def request(self, pool: ModelPool) -> Request:
        request = super().request(pool)
        return request if self.start is None else replace(request, prompt=[self.start])


class _InspectPayload(PositionPayload):
    state: Items[tuple[str, FiniteFloat | Items[FiniteFloat]]] = ()  # of the sampler chain, after the last token
    curve: bool = False
    back: Items[tuple[str, int, str]] = ()  # what was taken back here, as `token_message` gives it


class _WhyPayload(PositionPayload):
    token: int | str | None = None
    versus: int | str | None = None


class _ScorePayload(RunPayload):
    against: str = ""  # a second model


def inspect(pool: ModelPool, payload: _InspectPayload) -> Updates:
    """Send one position's top tokens and what each logits processor did. The token in `forced` is always listed."""
    request = payload.request(pool)
    model = yield from loaded_model(pool, payload.model)
    # A secret bears only on the draw, so the chart of a stored run can do without it.
    lost = [name for name, secret in request.settings.secrets.items() if is_hidden(secret)]
    request = replace(request, settings=request.settings.but(**dict.fromkeys(lost)))
    may_run = payload.may_spend or not model.metered
    back = [(knob, token) for knob, token, _ in payload.back]
    also = [*payload.forced, *(token for _, token in back)]
    inspection = model.inspect(request, also, payload.state, may_run, payload.curve, back)
    if inspection is None:
        yield [{"type": "result", "costs": True}]
        return
    trace, drawn = inspection
    facts = {"drawn": None if lost or request.search else drawn, "notices": idle_knob_notices(request.settings)}
    yield [{"type": "result", **inspection_message(trace, model.tokenizer), **facts}]


def look_inside(pool: ModelPool, payload: _WhyPayload) -> Updates:
    request = payload.request(pool)
    model = yield from loaded_model(pool, payload.model)
    if model.metered and not payload.may_spend:
        yield [{"type": "result", "costs": True}]
        return
    why = model.why(request, payload.token, payload.versus)
    yield [{"type": "result", **why.to_dict(), **why.packed_maps()}]


def score_text(pool: ModelPool, payload: _ScorePayload) -> Updates:
    request = payload.request(pool)
    key = request.settings.watermark_key
    settings, notices = without_run_knobs(request.settings.but(watermark_key=None))
    model = yield from loaded_model(pool, payload.model)
    other = (yield from loaded_model(pool, payload.against)) if payload.against else None
    if other:
        check_comparable(model, other)
    tokenizer, score = model.tokenizer, Score()
    request = replace(request, settings=settings, candidates=1, story=None)
    steps, run = model.start_scoring(request)
    with run:
        position = QueuePosition(run)
        yield [{"type": "start"}]
        while steps or not run.exhausted:
            tokens = []
            for step in steps:
                score.add(step, tokenizer)
                tokens.append(
                    token_message(step, tokenizer) | {"bytes": (tokenizer.pieces[score.token_ids[-1]] or b"").hex(" ")}
                )
            figures = {"perplexity": score.perplexity, "bitsPerByte": score.bits_per_byte}
            yield [*position.news(), {"type": "tokens", "tokens": tokens, **figures}]
            steps = run.take(UPDATE_SECONDS)
        run.wait()
    if key:
        found = model.detect(score.token_ids, key=key)
        evidence = [value and round(value, 3) for value in found.evidence]
        yield [{"type": "watermark", "verdict": found.verdict, "evidence": evidence}]
    for part in divergences(model, other, request) if other else ():
        yield [{"type": "divergences", "kl": [float(f"{value:.4g}") for value in part]}]
    yield [{"type": "notices", "notices": notices + run.notices}]
