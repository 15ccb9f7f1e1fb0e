"""The web page's handlers that list a model's training checkpoints, and generate and score heads at each."""

from collections.abc import Generator

from playground.checkpoints.history import PYTHIA_LAST_STEP, kept_steps, logged_losses
from playground.language_model import LanguageModel
from playground.server.page.causes import head_scores
from playground.server.page.loading import loaded_model
from playground.server.page.payloads import Message, Payload, RunPayload, Updates
from playground.server.page.report import UPDATE_SECONDS
from playground.server.pool import LargeDownloadError, ModelPool


class _ModelPayload(Payload):
    model: str


class _SnapshotPayload(RunPayload):
    step: int | None = None  # that the page shows for this model
    large_download: bool = False
    score_prompt: bool = False
    may_spend: bool = False  # whether the user asked for head scores, so that they may use their GPU quota


def list_snapshots(pool: ModelPool, payload: _ModelPayload) -> Updates:
    name = payload.model
    spec, steps = pool.spec(name), pool.snapshot_steps(name)
    losses, on_the_hub = logged_losses(spec) if steps else [], bool(steps) and not kept_steps(spec)
    stops = [{"step": step, "model": f"{name}@step{step}"} for step in steps]
    last = PYTHIA_LAST_STEP if on_the_hub else losses[-1][0] if losses else 0
    if steps and last > steps[-1]:
        stops.append({"step": last, "model": name})
    yield [{"type": "result", "stops": stops, "losses": losses, "downloads": on_the_hub}]


def _snapshot(pool: ModelPool, payload: _SnapshotPayload) -> Generator[list[Message], None, LanguageModel | None]:
    """Load a model's checkpoint at one training step, or else send the page the reason and return None."""
    spec = pool.spec(payload.model)
    losses = logged_losses(spec) if payload.step is not None and kept_steps(spec) else []
    # The last stop is the model's own folder, which training writes over.
    if losses and losses[-1][0] != payload.step:
        yield [{"type": "moved"}]
        return None
    pool.drop_if_retrained(payload.model)
    try:
        return (yield from loaded_model(pool, payload.model, payload.large_download))
    except LargeDownloadError as error:
        yield [{"type": "confirm", "text": str(error).partition(";")[0]}]
        return None


def score_snapshot(pool: ModelPool, payload: _SnapshotPayload) -> Updates:
    """Send the page the induction, previous-token and duplicate-token head scores of one training checkpoint."""
    if model := (yield from _snapshot(pool, payload)):
        yield from [[{"type": "costs"}]] if model.metered and not payload.may_spend else head_scores(model)


def write_at_snapshot(pool: ModelPool, payload: _SnapshotPayload) -> Updates:
    request = payload.request(pool)
    if not (model := (yield from _snapshot(pool, payload))):
        return
    with model.generate(request) as run:
        text = ""
        while not run.exhausted:
            text += "".join(step.text for step in run.take(UPDATE_SECONDS))
            yield [{"type": "text", "text": text}]
    bits = model.score(payload.prompt).bits_per_byte if payload.score_prompt and payload.prompt else None
    yield [{"type": "end", "text": run.text, "notices": list(run.notices), "bits": bits}]
