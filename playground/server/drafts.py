"""A server's draft models for speculative decoding: loaded models that draft for larger ones, and a spare one."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch

from playground.checkpoints.loader import have_one_vocabulary, is_small_enough, load_draft
from playground.checkpoints.spec import LoadHost
from playground.engine.engine_client import LocalClient
from playground.engine.generation import JobOutput
from playground.errors import PlaygroundError

logger = logging.getLogger(__name__)


def lend_drafts(engines: Sequence[LocalClient], spare: LocalClient | None) -> LocalClient | None:
    """Give each loaded model the smallest compatible other one, or `spare`, as its speculative draft model.

    Returns `spare` if it is used, and else None.
    """
    for engine in engines:
        fitting = [other for other in (*engines, spare) if other and _can_draft(other, engine)]
        engine.borrowed_draft = min(fitting, key=lambda other: other.info.weight_bytes, default=None)
    return spare if spare and any(engine.borrowed_draft is spare for engine in engines) else None


def _can_draft(small: LocalClient, large: LocalClient) -> bool:
    return (
        small.info.device == large.info.device
        and "@" not in small.info.name  # an early checkpoint would guess badly
        and is_small_enough(small.info.config, large.info.config)
        and have_one_vocabulary(small.runner.tokenizer, large.runner.tokenizer)
    )


class SpareDraft(LoadHost):
    """Loads a draft model for speculative decoding into unused memory, in the background. A failure is only logged."""

    def __init__(
        self, name: str, room: Callable[[torch.device], int], lock: threading.Lock, keep: Callable[[LocalClient], None]
    ) -> None:
        """Prepare to load the draft model `name`, and to pass it to `keep`.

        `room` returns a device's spare bytes, and `lock` is held while any model's weights are read.
        """
        super().__init__()
        self._name, self._room, self._lock, self._keep = name, room, lock, keep
        self._held = ExitStack()

    def load_behind(self, engine: LocalClient, first: JobOutput) -> None:
        if not engine.draft:
            threading.Thread(target=self._load, args=(engine, first), name="playground-draft", daemon=True).start()

    def downloading(self, name: str, done: int, total: int) -> None:
        """Ignore the download's progress, as no user waits for the draft model."""

    def available(self, device: torch.device) -> int:
        return max(0, self._room(device))

    @contextmanager
    def reserving_memory(self, needed: int, device: torch.device) -> Iterator[None]:
        self._held.enter_context(self._lock)  # until the draft counts as loaded
        if needed > self._room(device):
            raise PlaygroundError("The models need the memory.")
        yield

    def _load(self, engine: LocalClient, first: JobOutput) -> None:
        first.job.wait(until=lambda: any(sample.token_ids for sample in first.samples))
        info = engine.info
        try:
            with self._held:
                self._keep(
                    LocalClient.of(load_draft(self._name, info.name, engine.runner.tokenizer, self, info.device))
                )
        except (PlaygroundError, MemoryError, OSError, RuntimeError) as error:
            logger.info("%s writes without the draft %s. %s", info.name, self._name, error)
