"""Generate the texts of a study, which compares sampling settings over many prompts, in full batches."""

import math
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from playground.engine.token_budget import DECODES_PER_TICK
from playground.errors import PlaygroundError, brief
from playground.evaluate.batching import Task, as_finished, until_done
from playground.evaluate.scoring import Scorer, Text, rendered, scoring
from playground.evaluate.study import Cell, Design, Study, Written, append_to_journal, files_of, resume_journal
from playground.files import write_whole
from playground.request import Request
from playground.sampling.presets.choosing import with_preset
from playground.sampling.registry import sampler_digests
from playground.sampling.settings import Settings


def settings_by_name(settings: object, common: Mapping[str, Any]) -> dict[str, Settings]:
    """Validate the named sampler configurations that a study compares, each a dict of knobs or a preset's name.

    A configuration's own knobs override the `common` ones, which override its preset.
    """
    if not isinstance(settings, Mapping):
        raise PlaygroundError(f'settings must be like {{"greedy": {{"temperature": 0}}}}, not {brief(settings)}.')
    merged = {
        name: {**common, **(own if isinstance(own, Mapping) else {"preset": own})} for name, own in settings.items()
    }
    return {name: with_preset(knobs.pop("preset", None), knobs) for name, knobs in merged.items()}


def run_study(model: Scorer, judge: Scorer | None, design: Design, out: Path | None, has_seeds: bool) -> Study:
    """Generate a study's texts, resuming from `out` if given. Ctrl-C returns the study with what is done."""
    design, texts = resume_journal(out, design, not has_seeds) if out else (design, [])
    done, cells = {text.cell for text in texts}, list(design.cells())
    batches = write_cells(model, judge, design, (cell for cell in cells if cell not in done))
    bar = tqdm(total=len(cells), initial=len(texts), unit="text", delay=2, mininterval=1, smoothing=0, leave=False)
    with suppress(KeyboardInterrupt), closing(batches), bar:
        for batch in filter(None, batches):
            texts += batch
            if out:
                append_to_journal(out, batch)
            bar.update(len(batch))
    study = Study(design, texts)
    if out:
        for name, content in files_of(study).items():
            write_whole(out / name, content.encode())
    return study


def write_cells(
    model: Scorer, judge: Scorer | None, design: Design, cells: Iterable[Cell], is_windowed: bool = True
) -> Generator[list[Written], None, None]:
    """Generate a study's text for each (setting, prompt, seed) cell, yielding lists of the newly finished ones.

    `is_windowed` keeps only one batch in flight.
    """
    settings = {name: design.settings_of(name) for name in design.settings}
    longest = max(own.max_new_tokens for own in settings.values())
    tasks = (
        _human(model, judge, design, cell, longest)
        if cell.seed is None
        else _generated(model, judge, design, cell, settings[cell.setting])
        for cell in cells
    )
    with closing(as_finished(tasks, DECODES_PER_TICK if is_windowed else math.inf)) as batches:
        yield from (list(batch.values()) for batch in batches)


def _generated(model: Scorer, judge: Scorer | None, design: Design, cell: Cell, settings: Settings) -> Task[Written]:
    prompt = design.prompts[cell.prompt_index]
    request = Request(prompt) if isinstance(prompt, str) else Request.of_chat(prompt)
    if design.samplers and not sampler_digests([settings]).items() <= design.samplers.items():
        raise PlaygroundError("A custom sampler was changed during the study, so its texts would not compare.")
    # Beams draw nothing, and would report a seed as unused.
    seeded = settings.but(seed=None if settings.num_beams > 1 else cell.seed)
    run = model.generate(replace(request, settings=seeded, candidates=0))
    yield from until_done(run)
    (sample,), notices = run.samples, run.notices
    ids = sample.token_ids[:-1] if sample.token_ids and run.is_end(sample.token_ids[-1]) else sample.token_ids
    logprobs = (
        (yield from _scores(judge, prompt, judge.tokenizer.encode_inside(sample.text))) if judge else sample.logprobs
    )
    facts = {"text": sample.text, "token_ids": ids, "logprobs": logprobs, "finish_reason": sample.finish_reason}
    return Written.model_validate(cell._asdict() | facts | {"notices": notices})


def _human(model: Scorer, judge: Scorer | None, design: Design, cell: Cell, length: int) -> Task[Written]:
    """Score a prompt's human reference, cut to `length` tokens like the generated texts, as length biases measures."""
    assert design.references is not None
    prompt, whole = design.prompts[cell.prompt_index], design.references[cell.prompt_index]
    ids = model.tokenizer.encode_inside(whole)[:length]
    text = b"".join(model.tokenizer.pieces[token] or b"" for token in ids).decode(errors="ignore")
    logprobs = yield from _scores(judge or model, prompt, judge.tokenizer.encode_inside(text) if judge else ids)
    return Written(**cell._asdict(), text=text, token_ids=ids, logprobs=logprobs)


def _scores(model: Scorer, prompt: Text, ids: list[int]) -> Task[list[float]]:
    request = Request(ids, candidates=0, logprobs_only=True)
    score = yield from scoring(model, request, rendered(prompt, model.tokenizer))
    return [logprob for logprob in score.logprobs if logprob is not None]
