"""Load a model, and report the progress."""

from collections.abc import Generator
from typing import Any

from playground.engine.language_model import LanguageModel
from playground.errors import TooLargeError
from playground.serving.library import LargeDownloadError, ModelLibrary
from playground.ui.handlers.payloads import Message, Payload, Updates


class _ModelPayload(Payload):
    model: str
    large_download: bool = False
    precision: str | None = None


def loaded_model(
    library: ModelLibrary, name: str, large_download: bool = False
) -> Generator[list[Message], None, LanguageModel]:
    loading = library.start(name, large_download=large_download)
    while not loading.finished.wait(0.2):
        yield [{"type": "loading", "text": loading.status, "fraction": loading.fraction}]
    return loading.result()


def load_model(library: ModelLibrary, body: Any) -> Updates:
    payload = _ModelPayload.read(body)
    if payload.precision:
        library.set_precision(payload.model, payload.precision)
    try:
        model = yield from loaded_model(library, payload.model, payload.large_download)
        yield [
            {
                "type": "ready",
                "chats": model.tokenizer.chat_template is not None,
                "snapshots": bool(library.snapshot_steps(payload.model)),
                "facts": model.facts,
                "note": library.default_note if payload.model == library.default else "",
            }
        ]
    except LargeDownloadError as error:
        yield [{"type": "confirm", "text": str(error).partition(";")[0]}]
    except TooLargeError as error:
        if library.takes_precisions and error.fitting:
            yield [{"type": "too_large", "text": str(error), "precisions": error.fitting}]
        else:
            raise
