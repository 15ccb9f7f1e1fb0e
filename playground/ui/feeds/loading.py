"""Loading and generating as messages for the page. Nothing here knows Gradio."""

import time
from collections.abc import Generator, Iterable
from typing import Any

from playground.engine.language_model import LanguageModel
from playground.engine.library import LargeDownloadError, ModelLibrary
from playground.engine.run import Run
from playground.request import Step, describe_finish
from playground.ui.orders import ModelOrder, WriteOrder

Message = dict[str, Any]
Feed = Generator[list[Message], None, None]  # a batch of messages for each update of the page

# Every update takes processor time from the model, in the server and in the browser.
UPDATE_SECONDS = 0.08


def loaded_model(
    library: ModelLibrary, name: str, large_download: bool = False
) -> Generator[list[Message], None, LanguageModel]:
    loading = library.start(name, large_download=large_download)
    while not loading.finished.wait(2 * UPDATE_SECONDS):
        yield [{"type": "loading", "text": loading.status, "fraction": loading.fraction}]
    return loading.result()


def model_feed(library: ModelLibrary, payload: Any) -> Feed:
    order = ModelOrder.read(payload)
    try:
        model = yield from loaded_model(library, order.model, order.large_download)
        yield [
            {
                "type": "ready",
                "facts": model.facts,
                "note": library.default_note if order.model == library.default else "",
            }
        ]
    except LargeDownloadError as error:
        yield [{"type": "confirm", "text": str(error).partition(";")[0]}]


def write_feed(library: ModelLibrary, payload: Any) -> Feed:
    order = WriteOrder.read(payload)
    request = order.request()
    model = yield from loaded_model(library, order.model)
    with model.generate(request) as run:
        report = RunReport(run, model)
        yield [report.start()]
        while not run.exhausted:
            yield report.tokens(run.take(UPDATE_SECONDS))
        yield report.end()


class RunReport:
    """Turns a run's steps into messages, keeping back tokens that may turn out to begin a stop string."""

    def __init__(self, run: Run, model: LanguageModel) -> None:
        self._run, self._tokenizer = run, model.tokenizer
        self._started = time.perf_counter()
        self._held: list[list[Step]] = [[] for _ in range(run.settings.n)]
        self._unshown = [0] * run.settings.n  # characters in tokens, less characters released
        self._notices: list[str] = []

    def start(self) -> Message:
        # As text, because a browser's numbers round above 2**53.
        return {"type": "start", "seed": str(self._run.seed), "samples": len(self._held)}

    def tokens(self, steps: Iterable[Step]) -> list[Message]:
        for step in steps:
            self._unshown[step.sample] += len(step.piece) - len(step.text)
            if step.token_id is not None:
                self._held[step.sample].append(step)
        messages = [self._release(sample, self._unshown[sample]) for sample in range(len(self._held))]
        messages = [message for message in messages if message["tokens"]]
        if self._run.notices != self._notices:
            self._notices = self._run.notices
            messages.append({"type": "notices", "notices": self._notices})
        return messages

    def end(self) -> list[Message]:
        ends = [
            {"reason": describe_finish(sample), "hidden": unshown, "sample": sample.noise_index}
            for sample, unshown in zip(self._run.samples, self._unshown, strict=True)
        ]
        rest = [self._release(sample, 0) for sample in range(len(ends))]
        return [
            *self.tokens([]),
            *rest,
            {"type": "end", "samples": ends, "seconds": time.perf_counter() - self._started},
        ]

    def _release(self, sample: int, unshown: int) -> Message:
        held = self._held[sample]
        count = len(held)
        while unshown > 0:
            count -= 1
            unshown -= len(held[count].piece)
        self._held[sample] = held[count:]
        return {"type": "tokens", "sample": sample, "tokens": [self._token(step) for step in held[:count]]}

    def _token(self, step: Step) -> Message:
        return {"id": step.token_id, "text": step.piece}
