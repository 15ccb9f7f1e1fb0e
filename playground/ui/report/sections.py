"""Convert each kind of result to the JSON of one section of an offline HTML report."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial, singledispatch
from typing import Any

from playground.engine.run import Run
from playground.errors import PlaygroundError
from playground.evaluate.forks.result import Forks
from playground.evaluate.score import Score
from playground.evaluate.study import Study
from playground.interpret.circuits import Circuit
from playground.interpret.patching import Effects
from playground.interpret.why import Why
from playground.language_model import LanguageModel
from playground.request import Request, Sample, Step, describe_finish
from playground.results import origin_of
from playground.sampling.notices import without_run_knobs
from playground.sampling.settings import Settings
from playground.sampling.trace import Trace
from playground.ui.messages import Message, token_message
from playground.ui.report.document import Section, public_design, shown_knobs
from playground.ui.report.positions import Detail, answers_at, for_one_position, root_node, stored, stored_why


@singledispatch
def section_of(result: object, detail: Detail) -> Section:
    """A result, such as a generation or a score, as the JSON of a report's section (see `static/report/format.js`)."""
    raise TypeError(f"{type(result).__name__} has no section")


def _model_of(result: object, detail: Detail, length: int) -> LanguageModel | None:
    """The model that produced a result, or None if it is unloaded or not wanted. Also validates `detail.inside`."""
    model: LanguageModel | None = origin_of(result).model() if detail.asks_model else None
    if wrong := [place for place in detail.inside if not 0 <= place < length]:
        raise PlaygroundError(f"inside has the position {wrong[0]}, and there are {length:,} tokens, counted from 0.")
    if detail.inside and not model:
        raise PlaygroundError("inside needs the model, which is no longer loaded; keep it in a variable.")
    return model


def ending_of(steps: Sequence[Step], sample: Sample) -> Message:
    unedited = "".join(step.piece for step in steps)
    cut = {"hidden": len(unedited) - len(sample.text)} if unedited.startswith(sample.text) else {"edited": sample.text}
    return {"reason": describe_finish(sample), "hidden": 0, **cut}


@section_of.register
def _run(run: Run, detail: Detail) -> Section:
    record, origin = run.record(), origin_of(run)
    request, tokenizer = origin.request, run.tokenizer
    by_sample = [[step for step in record.steps if step.sample == index] for index in range(len(record.samples))]
    model = _model_of(run, detail, len(by_sample[0]))
    written = record.written[: len(record.written) - record.samples[0].retracted]
    root = root_node((request.prompt if request.messages else record.prompt) + written)
    if request.messages:
        said = [{"role": message.role, "content": message.content} for message in request.messages]
        root["turn"] = {"system": "", "messages": said}
    common = {"type": "run", "parent": 1, "start": 0, "batch": 2, "given": 0, "forced": 0, "model": origin.name}
    common |= {"knobs": shown_knobs(run.settings), "seed": str(run.seed)}
    nodes, answers, base = [root], {}, for_one_position(request, seed=run.seed)

    def asked(sample: Sample, before: Sequence[Step]) -> Request:
        ids = [step.token_id for step in before if step.token_id is not None]
        return replace(base, written=[*request.written, *ids], first_sample=sample.noise_index)

    for index, (sample, steps) in enumerate(zip(record.samples, by_sample, strict=True)):
        tokens = [token_message(step, tokenizer) for step in steps]
        if tokens and run.is_end(tokens[-1]["id"]):
            tokens[-1]["end"] = True
        own = {"id": 2 + index, "sample": sample.noise_index, "tokens": tokens, "end": ending_of(steps, sample)}
        nodes.append(common | own)
        inside = detail.inside if index == 0 else frozenset()
        for place in sorted({*range(min(len(steps), detail.charts // len(by_sample))), *inside}):
            step, state = steps[place], steps[place - 1].state if place else ()
            at = partial(asked, sample, steps[:place])
            answers[f"{2 + index}:{place}"] = answers_at(model, at, step, state, tokenizer, place in inside)
    nodes[1]["notices"] = [*run.notices, *([f"The run failed: {record.error}"] if record.error else [])]
    opened = {"at": f"2:{min(detail.inside, default=0)}", "view": "inside" if detail.inside else "candidates"}
    return {"view": "text", "nodes": nodes, "current": 2, "answers": answers, "opened": opened}


@section_of.register
def _score(score: Score, detail: Detail) -> Section:
    origin, model = origin_of(score), _model_of(score, detail, len(score.token_ids))
    settings = without_run_knobs((origin.request or Request()).settings)[0]
    rows = zip(score.token_ids, score.pieces, score.tokens, score.logprobs, score.removed_by, strict=True)
    tokens = [
        {"id": token, "text": piece, "label": None if label == piece else label, "lp": logprob, "cut": knob}
        for token, piece, label, logprob, knob in rows
    ]
    for token, divergence in zip(tokens, score.kl or (), strict=False):
        token["kl"] = divergence
    tokens = [{name: value for name, value in token.items() if value is not None} for token in tokens]
    answers = _inspect_score(score, model, replace(origin.request, settings=settings), tokens, detail) if model else {}
    record = {"type": "score", "id": 1, "text": "".join(score.pieces), "model": origin.name, "tokens": tokens}
    record |= {"knobs": shown_knobs(settings), "perplexity": score.perplexity, "bitsPerByte": score.bits_per_byte}
    record |= {"finished": True, "notices": []} | ({} if score.kl is None else {"against": origin.against})
    opened = {"at": str(min(detail.inside)), "view": "inside"} if detail.inside else None
    return {"view": "score", "record": record, "prompt": score.prompt, "answers": answers, "opened": opened}


def _inspect_score(
    score: Score, model: LanguageModel, request: Request, tokens: list[Message], detail: Detail
) -> dict[str, list[Message]]:
    """An offline report's charts for a scored text, by position. It also adds each token's details to `tokens`."""
    places = {*range(min(len(tokens), detail.charts)), *detail.inside}
    ids, before = score.token_ids[: max(places, default=-1) + 1], list(score.prompt_ids)
    first, run = model.start_scoring(replace(request, prompt=ids, candidates=1), before or None)
    steps, base, answers = [*first, *(step for step in run if step.token_id is not None)], for_one_position(request), {}
    for place, (step, token) in enumerate(zip(steps, tokens, strict=False)):
        token["bytes"] = (model.tokenizer.pieces[token["id"]] or b"").hex(" ")
        if place not in places or "lp" not in token:
            continue
        at = partial(replace, base, prompt=before or ids[:1], written=ids[not before : place])
        kept, state = replace(step, logprob=token["lp"], trace=None), steps[place - 1].state if place else ()
        if found := answers_at(model, at, kept, state, model.tokenizer, place in detail.inside):
            answers[str(place)], tokens[place] = found, token_message(step, model.tokenizer) | token
    return answers


@section_of.register
def _trace(trace: Trace, detail: Detail) -> Section:
    rows = trace.rows()
    candidates = [
        {"id": row["token_id"], "label": row["token"], "lp": row["raw_logprob"], "q": row["final_probability"]}
        | {"cut": row["removed_by"], "path": None}
        for row in rows
    ]
    stages = list(map(asdict, trace.stages))
    chosen = next(({"id": row["token_id"], "text": row["token"]} for row in rows if row["chosen"]), None)
    chart = {"candidates": candidates, "stages": stages, "entropy": trace.entropy, "notices": []}
    answers = {"only": [stored("inspect", chart)]}
    return {"view": "position", "model": "", "knobs": {}, "token": chosen, "answers": answers}


@section_of.register
def _why(why: Why, detail: Detail) -> Section:
    origin = origin_of(why)
    knobs = shown_knobs((origin.request or Request()).settings)
    fields = {"model": origin.name, "knobs": knobs, "text": "".join(why.words), "answers": {"only": [stored_why(why)]}}
    return {"view": "inside", **fields}


@section_of.register
def _effects(effects: Effects, detail: Detail) -> Section:
    # `by_position` costs as much again, so it comes along only if it has been read.
    by_position = vars(effects).get("by_position")
    record = effects.to_dict() | {"byPosition": None if by_position is None else by_position.T.tolist()}
    return {"view": "effects", "model": origin_of(effects).name, "record": record, "text": "".join(effects.words)}


@section_of.register
def _circuit(circuit: Circuit, detail: Detail) -> Section:
    return {"view": "circuit", "model": getattr(circuit.model, "name", ""), "record": circuit.to_dict()}


@section_of.register
def _forks(forks: Forks, detail: Detail) -> Section:
    record = forks.to_dict() | {"model": origin_of(forks).name, "seed": str(forks.seed), "isFinished": True}
    return {"view": "forks", "forks": record, "text": "".join(forks.tokens)}


@section_of.register
def _study(study: Study, detail: Detail) -> Section:
    design = public_design(study.design.model_dump())
    design["prompts"] = list(map(_as_text, design["prompts"]))
    variants = [
        {"x": x, "tick": name, "series": "", "label": name, "model": design["model"], "knobs": _known(knobs)}
        for x, (name, knobs) in enumerate(study.design.settings.items())
    ]
    plan = {"variants": variants, "seeds": list(map(str, design["seeds"])), "axis": "", "joined": False, "notices": []}
    files = {"figure.svg": study.figure(), "table.csv": study.table_csv()}
    kept: Message = {"design": design, "source": None, "size": study.design.size}
    kept["texts"] = [text.model_dump() for text in study.texts]
    kept["report"] = {"rows": study.shown_rows(), "notices": study.notices, "files": files}
    record = {"type": "comparison", "id": 1, "prompt": design["prompts"][0], "plan": plan, "cells": [], "notices": []}
    return {"view": "study", "record": record | {"study": kept}}


def _as_text(prompt: Any) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(f"{said['role']}: {said['content']}" for said in prompt)


def _known(knobs: dict[str, Any]) -> dict[str, Any]:
    try:
        return shown_knobs(Settings.of(knobs))
    except PlaygroundError:  # a custom sampler that this process lacks
        return {}
