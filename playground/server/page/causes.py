"""The page's handlers for causal analyses: ablation effects, patching, circuits, attention patterns and neurons.

Each runs one engine job, and so costs one ZeroGPU call. The page merges a handler's messages into one result:
"found" messages add fields to it, and "progress" messages may add effects by component, as `figures`.
"""

import base64
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import Field

from playground.engine.engine_client import Program, Progress
from playground.errors import ItemList, PlaygroundError
from playground.interpret.analysis import PromptPair, prompt_pairs
from playground.interpret.circuits import Circuit, circuit_program
from playground.interpret.heads import HeadScores, head_scores_program, patterns_program
from playground.interpret.neurons import strongest_neurons_program, top_activations_program
from playground.interpret.patching import Effects, patching_program, positions_program, total_effects_program
from playground.interpret.why import Pair, words_of
from playground.language_model import LanguageModel
from playground.request import Request
from playground.sampling.settings import Settings
from playground.server.page.inspection import PositionPayload
from playground.server.page.loading import loaded_model
from playground.server.page.payloads import Message, Updates
from playground.server.page.report import UPDATE_SECONDS
from playground.server.pool import ModelPool
from playground.tokenizer import Tokenizer

_SIZES = (300, 200, 140, 100, 70, 50, 35, 25, 18, 13, 10)  # about the rounds of pruning that a search takes anyway
_MOST_POSITIONS = 48  # from the first change on; patching each costs the square of their number
PATTERN_TOKENS = 40
_NEURONS, _EXAMPLES = 6, 3
_HEAD_SCORES: WeakKeyDictionary[LanguageModel, HeadScores] = WeakKeyDictionary()


class _PairPayload(PositionPayload):
    token: int
    versus: int | None = None


class _ContrastPayload(_PairPayload):
    contrast: str  # an edited copy of the text that the model saw


class _LayerPayload(PositionPayload):
    layer: int | None = Field(default=None, ge=0)  # without one, all layers


class _NeuronsPayload(PositionPayload):
    layer: int = Field(ge=0)
    token: int
    versus: int


class _ExamplesPayload(PositionPayload):
    neurons: ItemList[str] = Field(min_length=1, max_length=_NEURONS)
    text: str


class _Stage(NamedTuple):
    """One step of an analysis for the page: its engine job, its progress label, and its results' conversion to JSON."""

    program: Program
    doing: str
    fields: Callable[[Any], Message]


def total_effects(pool: ModelPool, payload: _PairPayload) -> Updates:
    """Send the page how much two tokens' logit difference falls when each head and MLP is ablated."""
    if model := (yield from _model_if_allowed(pool, payload)):
        text = model.model_input(payload.request(pool))[0]
        pair = Pair.of(payload.token, payload.versus, model.tokenizer)
        program = total_effects_program(model.client.info, text, pair)
        yield from _run(model, _Stage(program, "Switching off each part", lambda losses: {"figures": losses}))


def what_if(pool: ModelPool, payload: _ContrastPayload) -> Updates:
    """Run activation patching between a text and its edited copy, and send the page the effects.

    The effects are by head and MLP, and for the residual stream by layer and position.
    """
    if not (model := (yield from _model_if_allowed(pool, payload))):
        return
    pair, info = _prompt_pair(pool, model, payload), model.client.info
    words, changed = (_shown(text.tokens, model.tokenizer) for text in (pair.clean, pair.contrast))
    yield [{"type": "found", "words": words, "changed": changed, "first": (first := pair.first_difference)}]

    def fields(found: Effects) -> Message:
        leads = {"rival": found.tokens[0][1], "leads": [found.clean, found.contrast]}
        return {"figures": found.effects, "notices": found.notices, **leads}

    stages = [_Stage(patching_program(info, [pair]), "Trying each part", fields)]
    if len(words) - first <= _MOST_POSITIONS:
        program = positions_program(info, [pair])
        stages.append(_Stage(program, "Trying each word", lambda rows: {"byWord": rows[:, first:].T.tolist()}))
    yield from _run(model, *stages)


def find_circuits(pool: ModelPool, payload: _ContrastPayload) -> Updates:
    """Send the page nested circuits for the logit gap between a text and its edited copy, and the head scores.

    Each circuit comes with its measured faithfulness.
    """
    if not (model := (yield from _model_if_allowed(pool, payload))):
        return
    circuits: list[Message] = []

    def fields(circuit: Circuit) -> Message:
        edges = [(source, target, round(score, 4)) for source, target, score in circuit.edges]
        circuits.insert(0, {"edges": edges, "faithfulness": circuit.faithfulness})
        return {"circuits": list(circuits), "possible": circuit.possible_edges, "hasAll": len(edges) <= _SIZES[-1]}

    program = circuit_program(model.client.info, [_prompt_pair(pool, model, payload)], _SIZES)
    yield from _run(model, _Stage(program, "Cutting connections", fields), with_scores=True)


def head_scores(model: LanguageModel) -> Updates:
    """Send each head's induction, previous-token and duplicate-token score."""
    yield from _run(model, with_scores=True)


def attention_patterns(pool: ModelPool, payload: _LayerPayload) -> Updates:
    """Send the attention among the text's last tokens, a byte for each weight, by layer, head, query and key."""
    if not (model := (yield from _model_if_allowed(pool, payload))):
        return
    text = model.model_input(payload.request(pool))[0]
    if payload.layer is None and len(text.tokens) > PATTERN_TOKENS:
        raise PlaygroundError(f"Past {PATTERN_TOKENS} tokens, attention patterns come one layer at a time; name one.")
    layers = range(model.config.layers) if payload.layer is None else [payload.layer]

    def fields(weights: Any) -> Message:
        levels = base64.b64encode(weights.tobytes()).decode()
        words = _shown(text.tokens, model.tokenizer)[-PATTERN_TOKENS:]
        return {"levels": levels, "shape": weights.shape, "firstLayer": layers[0], "words": words}

    yield from _run(model, _Stage(patterns_program(model.client.info, text, layers, PATTERN_TOKENS), "", fields))


def strongest_neurons(pool: ModelPool, payload: _NeuronsPayload) -> Updates:
    """Send the page the neurons of one MLP that add most to two tokens' logit difference, or take most from it."""
    if model := (yield from _model_if_allowed(pool, payload)):
        text = model.model_input(payload.request(pool))[0]
        Pair.of(*(ids := (payload.token, payload.versus)), model.tokenizer)  # refuses ids that are no pair
        program = strongest_neurons_program(model.client.info, text, payload.layer, ids, _NEURONS)
        yield from _run(model, _Stage(program, "", lambda found: {"neurons": [one._asdict() for one in found]}))


def neuron_examples(pool: ModelPool, payload: _ExamplesPayload) -> Updates:
    """Send the tokens of the user's text on which each of these neurons fires most."""
    if not payload.text.strip():
        raise PlaygroundError("The text for examples is empty; paste one.")

    def fields(found: list[Any]) -> Message:
        lists = ([example._asdict() for example in own] for own in found)
        return {"examples": dict(zip(payload.neurons, lists, strict=True))}

    if model := (yield from _model_if_allowed(pool, payload)):
        program = top_activations_program(model, [payload.text], payload.neurons, _EXAMPLES)
        yield from _run(model, _Stage(program, "Reading your text", fields))


def _model_if_allowed(
    pool: ModelPool, payload: PositionPayload
) -> Generator[list[Message], None, LanguageModel | None]:
    """The loaded model, or None if it would spend ZeroGPU quota that the user has not agreed to by a click."""
    model = yield from loaded_model(pool, payload.model)
    if model.metered and not payload.may_spend:
        yield [{"type": "costs"}]
        return None
    return model


def _run(model: LanguageModel, *given: _Stage, with_scores: bool = False) -> Updates:
    """Run these analyses as one engine job, and yield their progress and results as messages for the page.

    Head scores come last, and are measured only once for a model.
    """

    def keep(scores: HeadScores) -> Message:
        if not model.client.info.is_live:
            _HEAD_SCORES[model] = scores
        return {"scores": scores}

    stages = list(given)
    if with_scores and model in _HEAD_SCORES:
        yield [{"type": "found", "scores": _HEAD_SCORES[model]}]
    elif with_scores:
        stages.append(_Stage(head_scores_program(model.client.info), "Scoring the heads", keep))
    if not stages:
        return
    with closing(model.updates(Program.chained([stage.program for stage in stages]), UPDATE_SECONDS)) as updates:
        for results in updates:
            yield [_message(stages[index], result) for index, result in results]


def _message(stage: _Stage, result: Any) -> Message:
    if not isinstance(result, Progress):
        return {"type": "found", **stage.fields(result)}
    figures = result.partial if isinstance(result.partial, dict) else {}
    by_part = {name: figure for name, figure in figures.items() if isinstance(name, str)}
    return {"type": "progress", "text": stage.doing, "fraction": result.done / result.total, "figures": by_part}


def _shown(ids: Sequence[int], tokenizer: Tokenizer) -> list[str]:
    return [tokenizer.label(token) if token >= 0 else "▪" for token in ids]


def _prompt_pair(pool: ModelPool, model: LanguageModel, payload: _ContrastPayload) -> PromptPair:
    """The clean and corrupted prompts for patching: the text that the model saw, and the user's edited copy."""
    pool.limits.check("prompt", len(payload.contrast))
    request = payload.request(pool)
    seen = model.model_input(request)[0].tokens
    ids, copy = [token for token in seen if token >= 0], payload.contrast
    copy = copy.removeprefix("▪" * (len(seen) - len(ids)))  # a soft prompt cannot be edited
    if (edited := edited_ids(ids, copy, model.tokenizer)) == ids:
        raise PlaygroundError("The copy is the same as the text; change a word in it.")
    whole = Request(ids, Settings(), soft_prompt=request.soft_prompt, must_fit=True)
    return prompt_pairs(model, whole, replace(whole, prompt=edited), payload.token, payload.versus)[0]


def edited_ids(ids: list[int], copy: str, tokenizer: Tokenizer) -> list[int]:
    """Tokenize `copy`, an edited version of the text of `ids`, keeping the ids before and after the edits.

    Tokenizing it afresh would differ wherever the model wrote a word in other tokens than the tokenizer chooses.
    """
    words, special = words_of(ids, tokenizer), tokenizer.special_ids
    text, offsets = "".join(words), list(accumulate(map(len, words), initial=0))
    if copy == text:
        return ids
    firm = {0, len(ids), *(at + side for at, token in enumerate(ids) if token in special for side in (0, 1))}
    cuts = sorted(firm | {at for at, word in enumerate(words) if word[:1].isspace()})
    same, same_at_end = (
        next((at for at, pair in enumerate(zip(*texts, strict=False)) if pair[0] != pair[1]), min(map(len, texts)))
        for texts in ((text, copy), (text[::-1], copy[::-1]))
    )
    # A word is whole if the space after it is unchanged too.
    start = max(at for at in cuts if offsets[at] < same + (at in firm and at < len(ids)))
    room = min(same_at_end, len(copy) - offsets[start])
    end = min(at for at in cuts if at >= start and len(text) - offsets[at] <= room)
    middle = copy[offsets[start] : len(copy) - len(text) + offsets[end]]
    new = tokenizer.encode_inside(middle) if offsets[start] else tokenizer.encode(middle, prefix=False)
    return [*ids[:start], *new, *ids[end:]]
