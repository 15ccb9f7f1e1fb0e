"""A job is some decoders that succeed or fail together."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from playground.engine.runner import Question, Runner
from playground.errors import PlaygroundError
from playground.request import FinishReason
from playground.sampling.distribution import Floats

# Yields questions and is sent their answers. It never sees a cache or another user.
Decoder = Generator[list[Question], list[Floats], None]

logger = logging.getLogger(__name__)


class Interrupted(Exception):  # noqa: N818 (a signal, not an error)
    """Thrown into a decoder that must wrap up now."""

    def __init__(self, reason: FinishReason) -> None:
        self.reason = reason


class Asker:
    """A decoder and the questions that it waits for."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.answers: dict[Question, Floats | None] = dict.fromkeys(next(decoder, []))

    def resume_if_answered(self) -> None:
        answers = [answer for answer in self.answers.values() if answer is not None]
        if not answers or len(answers) < len(self.answers):
            return
        self.answers = {}
        if not all(np.isfinite(answer.max(axis=1)).all() for answer in answers):
            raise PlaygroundError("The model gave NaN or infinite logits; use precision exact, or check its weights.")
        try:
            self.answers = dict.fromkeys(self.decoder.send(answers))
        except StopIteration:
            return


class Job:
    def __init__(
        self,
        runner: Runner,
        decoders: Sequence[Decoder],
        max_time: float = 0,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.runner = runner
        self._decoders, self._on_end = decoders, on_end
        self._deadline = time.monotonic() + max_time if max_time else None
        self._askers: list[Asker] | None = None
        self.cancelled = False
        self.changed = threading.Condition()
        self.error: PlaygroundError | None = None
        self.done = False

    def cancel(self) -> None:
        """Safe from any thread, and never blocks."""
        self.cancelled = True

    def open_questions(self) -> Iterator[tuple[Asker, Question]]:
        for asker in self._askers or []:
            yield from ((asker, question) for question, answer in asker.answers.items() if answer is None)

    def advance(self) -> None:
        """Let every decoder that has its answers go on, and end the job if it is over."""
        if self.done:
            return
        try:
            if self._askers is None:
                self._askers = [Asker(decoder) for decoder in self._decoders]
            if self.cancelled:
                return self._end("cancelled")
            for asker in self._askers:
                asker.resume_if_answered()
            self._askers = [asker for asker in self._askers if asker.answers]
            if not self._askers or (self._deadline and time.monotonic() > self._deadline):
                self._end("time")
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self.error = _as_refusal(error)
        self._end("error")

    def _end(self, reason: FinishReason) -> None:
        """`reason` goes to the decoders that have not finished by themselves."""
        for decoder in self._decoders:
            self._guarded(decoder.throw, Interrupted(reason))
        self._guarded(self._on_end)
        self._askers = []
        with self.changed:
            self.done = True
            self.changed.notify_all()

    def _guarded(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except (Interrupted, StopIteration):
            return
        except Exception as error:
            self.error = self.error or _as_refusal(error)


def _as_refusal(error: Exception) -> PlaygroundError:
    if isinstance(error, PlaygroundError):
        return error
    if isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "allocate memory")):
        return PlaygroundError("The run ran out of memory; ask for fewer samples or a shorter text.")
    logger.error("A run failed", exc_info=error)
    refusal = PlaygroundError(f"The run failed with an unexpected {type(error).__name__}; the log has the details.")
    refusal.__cause__ = error
    return refusal
