"""The Story tab's handlers: import, export, soft prompt uploads, and the assembled prompt."""

from itertools import groupby
from typing import Any, Literal

from playground.checkpoints.soft_prompts import read_soft_prompt
from playground.server.page.loading import loaded_model
from playground.server.page.payloads import FilePayload, Payload, RunPayload, Updates
from playground.server.pool import ModelPool
from playground.story import Story, kobold
from playground.story.context import assemble
from playground.story.files import import_file, write_story


class _ContextPayload(RunPayload):
    output: str = ""


class _StoryPayload(Payload):
    story: dict[str, Any]


class _ExportPayload(_StoryPayload):
    kind: Literal["playground", "kobold", "text"]


def show_context(pool: ModelPool, payload: _ContextPayload) -> Updates:
    request = payload.request(pool)
    pool.limits.check_request(request)
    model = yield from loaded_model(pool, payload.model)
    soft_rows, new = len(request.soft_prompt.rows) if request.soft_prompt else 0, request.settings.max_new_tokens
    budget = model.context - soft_rows - new
    context = assemble(request.story or Story(), model.tokenizer, budget, "", payload.output, request.settings.seed)
    parts = (
        [{"kind": "soft prompt", "text": request.soft_prompt.name, "tokens": soft_rows}] if request.soft_prompt else []
    )
    # Turns that follow each other are shown as one part.
    for _, alike in groupby(enumerate(context.parts), lambda entry: entry[1].kind == "story" or -1 - entry[0]):
        run = [part for _, part in alike]
        text, tokens = "".join(part.text for part in run), sum(len(part.ids) for part in run)
        parts.append({"kind": run[0].kind, "text": text, "tokens": tokens, "reason": run[0].reason})
    yield [{"type": "result", "parts": parts, "context": model.context, "new": new, "dropped": context.dropped}]


def import_story(pool: ModelPool, payload: FilePayload) -> Updates:
    story, notices, is_lorebook = import_file(payload.content, payload.name)
    yield [{"type": "result", "story": story.model_dump(), "notices": notices, "lorebook": is_lorebook}]


def upgrade_story(pool: ModelPool, payload: _StoryPayload) -> Updates:
    """Upgrade a story that an earlier release stored in the browser; sends None if nothing changes."""
    story = Story.of(payload.story)
    upgraded = kobold.upgraded(story)
    yield [{"type": "result", "story": upgraded.model_dump() if upgraded != story else None}]


def export_story(pool: ModelPool, payload: _ExportPayload) -> Updates:
    story = Story.of(payload.story)
    notices = kobold.export_notices(story) if payload.kind == "kobold" else []
    yield [{"type": "result", "content": write_story(story, payload.kind), "notices": notices}]


def upload_soft_prompt(pool: ModelPool, payload: FilePayload) -> Updates:
    soft_prompt = read_soft_prompt(
        payload.content, payload.name, lambda size: pool.limits.check("upload_mb", size / 1e6)
    )
    rows, width = soft_prompt.rows.shape
    label = f"{soft_prompt.name} ({rows} rows of width {width})"
    yield [{"type": "result", "id": pool.addons.keep(soft_prompt), "label": label}]
