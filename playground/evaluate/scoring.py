"""Score given texts in batches: alone, against a second model, or as the options of a question."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from playground.engine.arguments import Messages, is_several, warn
from playground.engine.context import prompt_ids
from playground.engine.decoders.teacher_forcing import passes_of
from playground.engine.engine_client import Program
from playground.engine.plan import Plan
from playground.engine.run import Run
from playground.errors import PlaygroundError, brief
from playground.evaluate.batching import Task, in_order, until_done
from playground.evaluate.score import Score
from playground.request import Prompt, Request, Step
from playground.results import Frame, frame
from playground.sampling.distribution import Floats
from playground.sampling.notices import network_knobs, score_notices, without_run_knobs
from playground.tokenizer import TextDecoder, Tokenizer
from playground.tokenizer.chat import chat_format

Text = Prompt | Messages
Pair = tuple[Text, Text | None]  # a text, and the prompt that it continues


class Scorer(Protocol):
    """The interface that a model must offer for texts to be scored with it."""

    name: str
    tokenizer: Tokenizer

    def generate(self, prompt: Request) -> Run: ...

    def start_scoring(self, request: Request, prompt: Prompt | None = None) -> tuple[list[Step], Run]: ...
    def plan(self, request: Request) -> Plan: ...
    def results(self, program: Program) -> Iterable[Any]: ...


def is_chat(text: object) -> bool:
    """Whether a prompt is a list of chat messages, and not text or token ids."""
    return isinstance(text, list | tuple) and bool(text) and isinstance(text[0], Mapping)


def chat_ids(messages: object, tokenizer: Tokenizer, variables: str = "") -> list[int]:
    """The token ids of a conversation in the chat template. `variables` are the `chat_template_kwargs` as JSON."""
    chat, template = Request.of_chat(messages), chat_format(tokenizer)
    warn(template.unread_notices(variables))
    return template.prompt_ids(chat.messages, str(chat.prompt), variables)


def rendered(text: Any, tokenizer: Tokenizer, variables: str = "") -> Any:
    """The token ids of chat messages under the chat template; a text or ids are returned as they are."""
    return chat_ids(text, tokenizer, variables) if is_chat(text) else text


def scoring_request(request: Request, prompt: Prompt | None, tokenizer: Tokenizer) -> tuple[list[Step], Request]:
    """Turn a request into one that teacher-forces `request.prompt`, as a continuation of `prompt` if given.

    Also returns, first, a list with the text's first token if no prompt precedes it, as that cannot be scored.
    """
    text, first = request.prompt, []
    if prompt is None:
        ids = prompt_ids(text, tokenizer)
        before, ids = ids[:1], ids[1:]
        first = [Step(0, "", token, TextDecoder(tokenizer).push(token), echoed=True) for token in before]
    else:
        before = _ids_before(prompt, tokenizer)
        if not isinstance(text, str):
            ids = tokenizer.checked(text)
        elif before[-1] in tokenizer.prefix_ids:  # it opens the whole text, so a space may be added
            ids = tokenizer.encode(text, prefix=False)
        else:
            ids = tokenizer.encode_inside(text)
    return first, replace(request, prompt=before, written=ids, echo=True, scoring=True, messages=(), most_tokens=0)


def _ids_before(prompt: Prompt, tokenizer: Tokenizer) -> list[int]:
    return prompt_ids(prompt, tokenizer) or [tokenizer.start_id]


def listed(texts: Any) -> Any:
    """A pandas column, an array or a generator as a list. Anything else as it is."""
    return list(texts) if isinstance(texts, Iterable) and not isinstance(texts, Sequence | Mapping) else texts


def pairs_of(texts: Any, prompts: Any) -> tuple[list[Pair], bool]:
    """The (text, prompt) pairs to score, and whether a list was given. A single text or prompt serves every pair."""
    given = [listed(texts), listed(prompts)]
    counts = [len(each) for each in given if is_several(each)]
    if len(set(counts)) > 1:
        raise PlaygroundError(f"There are {counts[0]} texts and {counts[1]} prompts; give one prompt, or one for each.")
    texts, prompts = (each if is_several(each) else [each] * max(counts, default=1) for each in given)
    return list(zip(texts, prompts, strict=True)), bool(counts)


def scores(
    model: Scorer,
    pairs: Sequence[Pair],
    request: Request,
    against: Scorer | None = None,
    names: Sequence[str] | None = None,
) -> Generator[Score, None, None]:
    """Yield the `Score` of each (text, prompt) pair in order, under the request's sampling parameters and edits.

    `against` is a second model, for the KL divergence. `names` are the texts' labels in error messages.
    """
    has_chats = any(is_chat(text) for pair in pairs for text in pair)
    variables = request.settings.chat_template_kwargs if has_chats else ""
    settings, notices = without_run_knobs(
        request.settings.but(chat_template_kwargs=None) if has_chats else request.settings
    )
    warn(notices + score_notices(settings), 4)
    request = replace(request, settings=settings, candidates=0, logprobs_only=True)
    if against is not None:
        check_comparable(model, against)

    def task(index: int) -> Task[Score]:
        try:
            text, prompt = (rendered(each, model.tokenizer, variables) for each in pairs[index])
            score = yield from scoring(model, replace(request, prompt=text), prompt)
        except PlaygroundError as error:
            if len(pairs) == 1 and not names:
                raise
            raise PlaygroundError(f"{names[index] if names else f'Text {index} of the list'}: {error}") from error
        if against is not None:
            score.kl = [None] * (len(score.token_ids) > 0 and not score.prompt_ids)
            for part in divergences(model, against, replace(request, prompt=text), prompt):
                score.kl += part
        return score

    yield from in_order(map(task, range(len(pairs))))


def scoring(model: Scorer, request: Request, prompt: Prompt | None) -> Task[Score]:
    """A coroutine that returns the per-token log-probabilities of a request's text, after `prompt` if given."""
    score, tokenizer = Score(), model.tokenizer
    if prompt is not None:
        score.prompt_ids = _ids_before(prompt, tokenizer)
        score.prompt = prompt if isinstance(prompt, str) else tokenizer.decode(prompt)
    first, run = model.start_scoring(request, prompt)
    for step in first:
        score.add(step, tokenizer)
    yield from until_done(run, lambda step: score.add(step, tokenizer))
    return score


def check_comparable(model: Scorer, other: Scorer) -> None:
    """Refuse two models with different vocabularies, between which there is no KL divergence."""
    if not hasattr(other, "start_scoring"):
        raise PlaygroundError(f"against must be a model from playground.load, not {brief(other)}.")
    if model.tokenizer.fingerprint != other.tokenizer.fingerprint:
        raise PlaygroundError(
            f"{model.name} and {other.name} have different vocabularies, so there is no KL divergence between them; "
            "choose a model with the same tokenizer, or compare their bits per byte."
        )


def divergences(
    model: Scorer, other: Scorer, request: Request, prompt: Prompt | None = None
) -> Generator[list[float], None, None]:
    """Yield KL(model ‖ other) in nats before each scored token, a pass at a time. Only `model` is ablated or edited."""
    _, whole = scoring_request(request, prompt, model.tokenizer)
    plain = Request(whole.prompt, written=whole.written, most_tokens=0)
    own = replace(plain, settings=network_knobs(whole.settings), edits=whole.edits, soft_prompt=whole.soft_prompt)
    plans = model.plan(own), other.plan(plain)
    for span in passes_of(plans):
        asked = (plan.logits_requests(plan.written[: span.stop - 1], len(span)) for plan in plans)
        ((ours,),), ((theirs,),) = (
            each.results(Program.asking(requests)) for each, requests in zip((model, other), asked, strict=True)
        )
        yield list(map(_divergence, ours, theirs))


def _divergence(logits: Floats, other_logits: Floats) -> float:
    ours, theirs = _log_softmax(logits), _log_softmax(other_logits)
    live = ours > -np.inf
    return max(0.0, float((np.exp(ours[live]) * (ours[live] - theirs[live])).sum()))


def _log_softmax(logits: Floats) -> Floats:
    gaps: Floats = np.subtract(logits, logits.max(), dtype=np.float64)
    gaps -= np.log(np.exp(gaps).sum())
    return gaps


def option_pairs(prompt: Text, options: Any) -> list[Pair]:
    """Pair each multiple-choice option with the prompt, whose trailing spaces move to the option's start."""
    options = listed(options)
    if not (is_several(options) and all(isinstance(option, str) and option for option in options)):
        raise PlaygroundError(f'options must be a list of texts, such as [" yes", " no"], not {brief(options)}.')
    if not isinstance(prompt, str):
        return [(option, prompt) for option in options]
    stem = prompt.rstrip()
    return [(prompt[len(stem) :] + option, stem) for option in options]


def probabilities(logprobs: Sequence[float]) -> list[float]:
    """The options' log-probabilities as probabilities that sum to 1; zeros if all are -inf."""
    return np.exp(_log_softmax(np.array(logprobs))).tolist() if max(logprobs) > -np.inf else [0.0] * len(logprobs)


def choice_frame(options: Sequence[str], scored: Iterable[Score]) -> Frame:
    """A DataFrame with a row per option: its text, log-probability, that per byte, and its normalised probability."""
    logprobs = [score.final_logprob for score in scored]
    per_byte = [logprob / len(option.encode()) for option, logprob in zip(options, logprobs, strict=True)]
    rows = zip(options, logprobs, per_byte, probabilities(logprobs), strict=True)
    return frame(rows, ("option", "logprob", "logprob_per_byte", "probability"))
