"""The handlers that load a model, with its progress, and list its training snapshots and generate with one."""

from collections.abc import Generator

from playground.checkpoints.history import PYTHIA_LAST_STEP, kept_steps, logged_losses
from playground.errors import TooLargeError
from playground.language_model import LanguageModel
from playground.server.page.payloads import Message, Payload, RunPayload, Updates
from playground.server.page.report import UPDATE_SECONDS
from playground.server.pool import LargeDownloadError, ModelPool


class _ModelPayload(Payload):
    model: str
    large_download: bool = False
    precision: str | None = None


def loaded_model(
    pool: ModelPool, name: str, large_download: bool = False
) -> Generator[list[Message], None, LanguageModel]:
    loading = pool.start(name, large_download=large_download)
    while not loading.finished.wait(0.2):
        yield [{"type": "loading", "text": loading.status, "fraction": loading.fraction}]
    return loading.result()


def load_model(pool: ModelPool, payload: _ModelPayload) -> Updates:
    if payload.precision:
        pool.set_precision(payload.model, payload.precision)
    try:
        model = yield from loaded_model(pool, payload.model, payload.large_download)
        yield [
            {
                "type": "ready",
                "chats": model.tokenizer.chat_template is not None,
                "snapshots": bool(pool.snapshot_steps(payload.model)),
                "facts": model.facts,
                "note": pool.default_note if payload.model == pool.default else "",
            }
        ]
    except LargeDownloadError as error:
        yield [{"type": "confirm", "text": str(error).partition(";")[0]}]
    except TooLargeError as error:
        if pool.takes_precisions and error.fitting:
            yield [{"type": "too_large", "text": str(error), "precisions": error.fitting}]
        else:
            raise


class _SnapshotPayload(RunPayload):
    step: int | None = None  # that the page shows for this model
    large_download: bool = False
    score_prompt: bool = False


def list_snapshots(pool: ModelPool, payload: _ModelPayload) -> Updates:
    name = payload.model
    spec, steps = pool.spec(name), pool.snapshot_steps(name)
    losses, on_the_hub = logged_losses(spec) if steps else [], bool(steps) and not kept_steps(spec)
    stops = [{"step": step, "model": f"{name}@step{step}"} for step in steps]
    last = PYTHIA_LAST_STEP if on_the_hub else losses[-1][0] if losses else 0
    if steps and last > steps[-1]:
        stops.append({"step": last, "model": name})
    yield [{"type": "result", "stops": stops, "losses": losses, "downloads": on_the_hub}]


def write_at_snapshot(pool: ModelPool, payload: _SnapshotPayload) -> Updates:
    request = payload.request(pool)
    spec = pool.spec(payload.model)
    # The last stop is the model's own folder, which training writes over.
    if (
        payload.step is not None
        and kept_steps(spec)
        and (losses := logged_losses(spec))
        and losses[-1][0] != payload.step
    ):
        yield [{"type": "moved"}]
        return
    pool.drop_if_retrained(payload.model)
    try:
        model = yield from loaded_model(pool, payload.model, payload.large_download)
    except LargeDownloadError as error:
        yield [{"type": "confirm", "text": str(error).partition(";")[0]}]
        return
    with model.generate(request) as run:
        text = ""
        while not run.exhausted:
            text += "".join(step.text for step in run.take(UPDATE_SECONDS))
            yield [{"type": "text", "text": text}]
    bits = model.score(payload.prompt).bits_per_byte if payload.score_prompt and payload.prompt else None
    yield [{"type": "end", "text": run.text, "notices": list(run.notices), "bits": bits}]
