"""One bound on the memory that all requests hold together. Sizes are estimates, made before the memory is taken."""

import gc
import threading
from collections.abc import Hashable

import torch

from playground.engine.client import Client
from playground.model.machine import free_memory, release_freed_memory
from playground.server.limits import BusyError, Limits, TooLargeError, limit_flag

_LEAST_BYTES = 5 * 10**8
_WORTH_RETURNING = 16 * 10**6
_RETURN_SECONDS = 1  # by then the request's objects are gone
_SELDOM = 10_000  # younger collections before a full one; Python's own is 10
_FLAG = limit_flag("memory_mb")


class MemoryBudget:
    def __init__(self, limits: Limits) -> None:
        free = free_memory(torch.device("cpu"))
        self.size = limits.memory_mb * 10**6 if limits.memory_mb else max(_LEAST_BYTES, free // 4)
        self.held = 0
        self._usual_thresholds: tuple[int, ...] = ()
        self._lock = threading.Lock()

    def take(self, more: int, in_all: int) -> None:
        """`in_all` is what the request will then hold. The last eighth is kept for small requests."""
        room = self.size if in_all <= self.size // 256 else self.size - self.size // 8
        has = f"This server has {self.size // 10**6:,} MB for all requests ({_FLAG})"
        if in_all > room:
            raise TooLargeError(f"{has}, and this one needs too much of it; ask for less at a time, or stream it.")
        with self._lock:
            if self.held + more > room:
                raise BusyError(f"{has}, and others are using it; try again shortly.")
            self.held += more
            self._pace_collections()

    def give_back(self, size: int) -> None:
        with self._lock:
            self.held -= size
            self._pace_collections()

    def _pace_collections(self) -> None:
        """A full garbage collection stops all threads while it walks through what the requests hold."""
        if self.held > _WORTH_RETURNING and not self._usual_thresholds:
            self._usual_thresholds = gc.get_threshold()
            gc.set_threshold(*self._usual_thresholds[:2], _SELDOM)
        elif self.held <= _WORTH_RETURNING and self._usual_thresholds:
            gc.set_threshold(*self._usual_thresholds)
            self._usual_thresholds = ()


class BudgetedClient(Client):
    def __init__(self, visitor: Hashable, budget: MemoryBudget) -> None:
        super().__init__(visitor)
        self._budget, self._lock = budget, threading.Lock()
        self._held = self._unsent = self._most_held = 0

    def hold(self, size: int, until_sent: bool = False) -> None:
        with self._lock:
            if not self.has_left:
                self._budget.take(size, self._held + size)
                self._held += size
                self._unsent += size * until_sent
                self._most_held = max(self._most_held, self._held)

    def note_sent(self) -> None:
        with self._lock:
            self._budget.give_back(self._unsent)
            self._held, self._unsent = self._held - self._unsent, 0

    def leave(self) -> None:
        super().leave()
        with self._lock:
            self._budget.give_back(self._held)
            self._held = self._unsent = 0
        if self._most_held > _WORTH_RETURNING:  # each thread's heap would stay as large as its largest request
            timer = threading.Timer(_RETURN_SECONDS, release_freed_memory)
            timer.daemon = True
            timer.start()
