"""The web page's backend: handlers that each turn a request's `payload` into a stream of messages."""

from collections.abc import Callable
from typing import Any

from playground.server.limits import TooLargeError
from playground.server.page import (
    causes,
    forks,
    generation,
    inspection,
    lessons,
    loading,
    panel,
    sharing,
    story,
    studies,
    training,
)
from playground.server.page.payloads import FilePayload, Updates
from playground.server.pool import ModelPool

HANDLERS: dict[str, Callable[[ModelPool, Any], Updates]] = {
    "model": loading.load_model,
    "write": generation.write,
    "stop": generation.stop,
    "compare": generation.compare,
    "study": studies.write_study,
    "study-report": studies.report_study,
    "import-prompts": studies.import_prompts,
    "inspect": inspection.inspect,
    "why": inspection.look_inside,
    "total-effects": causes.total_effects,
    "what-if": causes.what_if,
    "circuits": causes.find_circuits,
    "patterns": causes.attention_patterns,
    "neurons": causes.strongest_neurons,
    "neuron-examples": causes.neuron_examples,
    "forks": forks.find_forks,
    "order": panel.stage_order,
    "samplers": panel.sampler_status,
    "check": panel.check_knobs,
    "score": inspection.score_text,
    "make-link": sharing.make_link,
    "open-link": sharing.open_link,
    "lessons": lessons.list_lessons,
    "open-lesson": lessons.open_lesson,
    "read-lesson": lessons.read_lesson,
    "add-step": lessons.add_step,
    "code": sharing.show_code,
    "report-frame": sharing.report_frame,
    "may-upload": sharing.may_upload,
    "export-preset": sharing.export_preset,
    "import-presets": sharing.import_presets,
    "snapshots": training.list_snapshots,
    "snapshot-text": training.write_at_snapshot,
    "snapshot-scores": training.score_snapshot,
    "chat-prompt": generation.show_prompt,
    "context": story.show_context,
    "import-story": story.import_story,
    "upgrade-story": story.upgrade_story,
    "export-story": story.export_story,
    "upload-soft-prompt": story.upload_soft_prompt,
}


def updates_of(name: str, pool: ModelPool, body: Any) -> Updates:
    """Validate a request body, run the web page's handler `name` on it, and yield its messages for the browser."""
    handler = HANDLERS[name]
    payload = handler.__annotations__["payload"].read(body)
    if isinstance(payload, FilePayload):
        pool.limits.check("upload_mb", len(payload.content) / 1e6, TooLargeError)
    yield from handler(pool, payload)
