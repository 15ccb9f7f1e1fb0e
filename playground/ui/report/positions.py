"""Precompute the server's replies about single token positions, so that an offline report can show them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from playground.interpret.why import Why
from playground.language_model import LanguageModel
from playground.request import Request, Step
from playground.sampling.notices import drawing_knobs
from playground.sampling.position import ChainState
from playground.sampling.settings import Settings
from playground.sampling.trace import Trace
from playground.tokenizer import Tokenizer
from playground.ui.messages import Message, inspection_message

ABOUT_THE_RUN = ("n", "best_of", "max_time")
_DRIFT = 0.25  # nats; more than rounding to bf16 explains


@dataclass(frozen=True)
class Detail:
    """Options for how much an HTML report precomputes: how many tokens get charts, and which get attribution."""

    asks_model: bool = True  # for the curves; otherwise a run's own traces give the candidates
    charts: int = 400  # how many tokens have one, at about 9 kB each
    inside: frozenset[int] = frozenset()  # the positions that have "Inside the model"


def root_node(text: str) -> Message:
    """The prompt as the root node of the page's tree of generations, in JSON for an offline report."""
    return {"type": "text", "id": 1, "parent": None, "base": 0, "from": 0, "to": 0, "insert": text}


def stored(stream: str, message: Message, **asked: Any) -> Message:
    """A precomputed server reply for an offline report, keyed by its route and arguments for `report/open.js`."""
    return {"stream": stream, "asked": asked, "messages": [{"type": "result", **message}]}


def stored_why(why: Why) -> Message:
    return stored("why", why.to_dict() | why.packed_maps(), token=why.token_id, versus=why.versus_id)


def for_one_position(request: Request, **knobs: Any) -> Request:
    """A generation's request adapted to inspect one position: without the parameters that concern a whole run."""
    kept = {name: value for name, value in request.settings.changed().items() if name not in ABOUT_THE_RUN}
    return replace(request, settings=Settings.of(kept | knobs), forced=(), echo=False, candidates=20)


def inspection_at(model: LanguageModel, request: Request, step: Step, state: ChainState) -> Trace | None:
    """The next-token candidates after a request's text, computed again, with their rank curve.

    None if the model no longer gives the probability that `step` recorded.
    """
    token = step.token_id
    back = [(each.knob, each.token_ids[0]) for each in step.trace.rewinds] if step.trace else []
    also = [*([] if token is None else [token]), *(taken for _, taken in back)]
    found = model.inspect(request, also, state, True, True, back)
    assert found
    trace = found[0]
    now = next((line.raw_logprob for line in trace.candidates if line.token_id == token), 0)
    if step.logprob is not None and abs(now - step.logprob) > _DRIFT:
        return None
    if step.trace:  # a pass over the whole text may round differently, so the run's own figures stay
        own = {line.token_id: line for line in step.trace.candidates}
        lines = tuple(own.get(line.token_id, line) for line in trace.candidates)
        trace = replace(trace, candidates=lines, entropy=step.trace.entropy)
    return trace


def answers_at(
    model: LanguageModel | None,
    request: Callable[[], Request],
    step: Step,
    state: ChainState,
    tokenizer: Tokenizer,
    has_inside: bool,
) -> list[Message]:
    """An offline report's data for one token: its chart of candidates and, with `has_inside`, its logit attribution.

    If `model` is None or has changed since the generation, there is only a chart from `step.trace`.
    """
    inspection = inspection_at(model, request(), step, state) if model else None
    if not (trace := inspection or step.trace):
        return []
    answers = [stored("inspect", inspection_message(trace, tokenizer) | {"drawn": None, "notices": []})]
    if model and inspection and has_inside:
        own = request()  # the chart shows the run's other knobs at work, so they must not be called unused
        unused = dict.fromkeys(drawing_knobs(own.settings, bool(own.story), bool(own.messages)))
        answers.append(stored_why(model.why(replace(own, settings=own.settings.but(**unused)), step.token_id)))
    return answers
