"""The web page's handler that loads a model and streams its progress."""

from collections.abc import Generator

from playground.errors import TooLargeError
from playground.language_model import LanguageModel
from playground.server.page.payloads import Message, Payload, Updates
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
        if not (pool.takes_precisions and error.fitting):
            raise
        yield [{"type": "too_large", "text": str(error), "precisions": error.fitting}]
