"""The handlers that stream generations to the page, alone or side by side, and show a chat's rendered prompt."""

import secrets
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from weakref import WeakValueDictionary

from pydantic import Field

from playground.engine.run import Run
from playground.server.page.loading import loaded_model
from playground.server.page.payloads import Payload, RunPayload, Updates
from playground.server.page.report import UPDATE_SECONDS, RunReport
from playground.server.pool import ModelPool
from playground.tokenizer import TextDecoder

# By a secret that only their own page knows.
_HOLDING_TEXT_BACK: WeakValueDictionary[str, Run] = WeakValueDictionary()


class _StopPayload(Payload):
    ticket: str


class _ComparePayload(Payload):
    prompt: str
    cells: list[RunPayload] = Field(min_length=1, fail_fast=True)


def write(pool: ModelPool, payload: RunPayload) -> Updates:
    request = payload.request(pool)
    model = yield from loaded_model(pool, payload.model)
    with model.generate(request) as run:
        # What a Python hook does to a story is for one run, and could not be told from a userscript's changes.
        story = None if any(hook.has("edit_request") for hook in request.hooks) else request.story
        report = RunReport(run, model.tokenizer, story)
        start = report.start()
        if run.holds_text_back:
            start["ticket"] = secrets.token_urlsafe()
            _HOLDING_TEXT_BACK[start["ticket"]] = run
        yield [start]
        while not run.exhausted:
            yield report.progress(report.next_steps())
        yield report.end()


def stop(pool: ModelPool, payload: _StopPayload) -> Updates:
    """Cancel a generation but keep its stream open, for text that is sent only at the end, as with `best_of`."""
    if run := _HOLDING_TEXT_BACK.get(payload.ticket):
        run.cancel()
    yield [{"type": "result"}]


def compare(pool: ModelPool, payload: _ComparePayload) -> Updates:
    pool.limits.check("batch", len(payload.cells))
    requests = [replace(cell.request(pool), prompt=payload.prompt) for cell in payload.cells]
    models = []
    for name in (cell.model for cell in payload.cells):
        models.append((yield from loaded_model(pool, name)))
    with ExitStack() as runs:
        reports = {
            cell: RunReport(runs.enter_context(model.generate(request)), model.tokenizer)
            for cell, (model, request) in enumerate(zip(models, requests, strict=True))
        }
        yield [{"type": "start", "tokenizers": [model.tokenizer.fingerprint for model in models]}]
        while reports:
            messages, patience = [], UPDATE_SECONDS
            for cell, report in list(reports.items()):
                news, patience = report.progress(report.run.take(patience)), 0
                news += reports.pop(cell).end() if report.run.exhausted else []
                messages += [message | {"cell": cell} for message in news]
            yield messages


def show_prompt(pool: ModelPool, payload: RunPayload) -> Updates:
    """Send the page the rendered chat prompt, split into special tokens and the plain text between them."""
    request = payload.request(pool)
    model = yield from loaded_model(pool, payload.model)
    tokenizer, ids, decoder = model.tokenizer, model.context_ids(request), TextDecoder(model.tokenizer)
    marked = tokenizer.special_ids | tokenizer.eos_ids
    pieces = [
        (token in marked, decoder.push(token) or (tokenizer.label(token) if token in marked else "")) for token in ids
    ]
    parts = [
        {"special": is_special, "text": "".join(text for _, text in group)}
        for is_special, group in groupby(pieces, key=lambda piece: piece[0])
    ]
    yield [{"type": "result", "parts": parts, "tokens": len(ids)}]
