"""Prefix caching: a trie from token sequences to KV cache slots, one token per node, with LRU eviction.

Sequences with a common beginning share its slots, so samples, beams and branches never copy anything.

On a CPU a slot takes memory only once it is written, so the cache starts smaller than its capacity. It
grows when the open sequences need it, and by one slot for each evicted token that has to be computed again. Once it
has grown past half of the capacity it takes the rest, or a busy server's memory would creep up with each record burst.
"""

from collections.abc import Sequence
from itertools import pairwise, takewhile

import numpy as np
from cachetools import FIFOCache

from playground.sampling.distribution import Ids

_ROOT = -1
_FREE = np.iinfo(np.int64).max  # as a time of last use, sorts after every real one
_NO_SLOTS = np.zeros(0, np.int64)
_AWAITED_SHARE = 0.9  # of the capacity
_SPARE_EVICTIONS = 256  # so that a full cache is not sorted on every tick


class PrefixCache:
    """Maps token sequences to the slots that hold their keys and values."""

    def __init__(self, capacity: int, size: int | None = None) -> None:
        self.capacity = capacity
        self._size = capacity if size is None else size  # beyond it, idle tokens are evicted
        self._hashes = {_ROOT: 0}  # slot -> a hash of its token and all before it
        self._evicted: FIFOCache[int, None] = FIFOCache(capacity)  # such hashes
        self._children: dict[tuple[int, int], int] = {}  # (parent slot, token) -> slot
        self._edges: dict[int, tuple[int, int]] = {}
        self._last_used = np.full(capacity, _FREE)
        self._depth = np.zeros(capacity, np.int64)
        self._free = list(reversed(range(capacity)))
        self._tick = 0
        self._guessed_in = np.full(capacity, _FREE)  # the tick, for a guess that no request has confirmed yet
        self._guessed: tuple[list[int], ...] = ([], [])  # this tick's slots of guesses, and the last's
        self._extended: set[int] = set()  # the slots that this tick gave a new child
        self._awaited: Sequence[tuple[int, ...]] = ()
        self._reserved = 0
        self.walked = 0  # tokens looked up in this tick
        self._recent: tuple[dict[tuple[int, ...], Ids], ...] = ({}, {})  # this tick's paths, and the last's

    def __len__(self) -> int:
        return len(self._edges)

    def next_tick(self, awaited: Sequence[tuple[int, ...]] = ()) -> None:
        """Begin an engine step: unpin the last step's slots, and free those of rejected speculative tokens.

        The prefixes in `awaited` will be asked for soon, so eviction spares them.
        """
        self._awaited, wrong = awaited, []
        confirmed = [slot for slot in self._guessed[1] if self._guessed_in[slot] == _FREE and slot in self._edges]
        self._extended.update(self._edges[slot][0] for slot in confirmed)
        for slot in self._guessed[1]:  # parents come first
            if self._guessed_in[slot] == self._tick - 1 and self._edges[slot][0] in self._extended:
                self._extended.add(slot)
                self._guessed_in[slot] = _FREE
                wrong.append(slot)
        if wrong:
            self._free_slots(np.array(wrong))  # the last tick's paths avoid them, so they stay memoised
        self._guessed, self._extended = ([], self._guessed[0]), set()
        self._tick += 1
        self._recent = ({}, self._recent[0])
        self._reserved = self.walked = 0

    def longest_prefix(self, tokens: tuple[int, ...], known: Ids | None = None, guesses: int = 0) -> Ids:
        """The slots of the longest cached prefix of `tokens`, searched for onward from a prefix's `known` slots."""
        if known is None:  # usually the tokens are those of a request from the last tick, and one more, and guesses
            last_tick = self._recent[1]
            known = last_tick.get(tokens[: -1 - guesses])
            known = last_tick.get(tokens, _NO_SLOTS) if known is None else known
        slots = self.walk(tokens[len(known) :], int(known[-1]) if len(known) else _ROOT)
        self.walked += len(slots)
        path = np.append(known, slots) if slots else known
        if any(self._guessed):
            self._guessed_in[path] = _FREE
        return path

    def walk(self, tokens: Sequence[int], slot: int = _ROOT) -> list[int]:
        """The slots of the longest cached prefix of `tokens` below the trie node `slot`. It changes nothing."""
        slots = []
        for token in tokens:
            child = self._children.get((slot, token))
            if child is None:
                break
            slots.append(slot := child)
        return slots

    def remember(self, tokens: tuple[int, ...], slots: Ids) -> None:
        """Memoise the slots of these tokens' cached prefix, so that the next engine step need not walk the trie."""
        self._recent[0][tokens] = slots

    def reserve(self, slots: Ids, more: int) -> bool:
        """Pin these KV cache slots for this engine step, and reserve `more` free ones. False if they do not fit.

        Setting aside all that a sequence still needs keeps long prompts from evicting each other for ever.
        """
        needed = int(np.count_nonzero(self._last_used[slots] != self._tick)) + more
        if self._reserved + needed > self.capacity:
            return False
        self._reserved += needed
        self.pin(slots)
        return True

    def pin(self, slots: Ids) -> None:
        """Protect these KV cache slots from eviction in this engine step. `reserve` must have set them aside."""
        self._last_used[slots] = self._tick

    def extend(self, slots: Ids, tokens: Sequence[int], guesses: int = 0) -> Ids:
        """Allocate slots for tokens that follow a reserved prefix, and return the whole sequence's slots.

        The last `guesses` tokens are speculative, and their slots are freed if the next engine step rejects them.
        """
        parent, added = int(slots[-1]) if len(slots) else _ROOT, []
        last = self._hashes[parent]
        hashes = [last := hash((last, token)) for token in tokens]
        self._make_room(hashes)
        self._extended.add(parent)
        for token in tokens:
            slot = self._free.pop()
            self._children[parent, token], self._edges[slot] = slot, (parent, token)
            added.append(parent := slot)
        self._hashes.update(zip(added, hashes, strict=True))
        new = np.array(added, np.int64)
        self._last_used[new] = self._tick
        self._depth[new] = np.arange(len(slots), len(slots) + len(added))
        if guesses:
            self._guessed_in[added[-guesses:]] = self._tick
            self._guessed[0].extend(added[-guesses:])
        return np.concatenate((slots, new))

    def forget(self, slots: Ids) -> None:
        """Free these KV cache slots, which must include all their descendants in the trie."""
        self._free_slots(slots)
        self._recent = ({}, {})

    def _free_slots(self, slots: Ids) -> None:
        for slot in slots.tolist():
            del self._children[self._edges.pop(slot)]
        self._last_used[slots] = self._guessed_in[slots] = _FREE
        self._free += sorted(slots.tolist(), reverse=True)

    def _make_room(self, hashes: Sequence[int]) -> None:
        """Evict idle tokens or grow the cache, so that new tokens with these prefix hashes fit."""
        before = self._size
        for missed in filter(self._evicted.__contains__, hashes):
            del self._evicted[missed]
            self._size += 1
        if (excess := len(self) + len(hashes) - min(self._size, self.capacity)) > 0:
            self._spare_awaited()
            idle = int(np.count_nonzero(self._last_used < self._tick - 1))
            wanted = max(excess, min(_SPARE_EVICTIONS, self.capacity // 16))
            if count := max(len(hashes) - len(self._free), min(idle, wanted)):
                self._evict(count)
            self._size = max(self._size, len(self) + len(hashes))
        if self._size > max(before, self.capacity // 2):
            self._size = self.capacity

    def _spare_awaited(self) -> None:
        awaited, self._awaited, left = self._awaited, (), _AWAITED_SHARE * self.capacity
        for tokens in awaited:
            slots = self.walk(tokens)
            if (left := left - len(slots)) < 0:
                return
            self._last_used[slots] = np.maximum(self._last_used[slots], self._tick - 1)

    def _evict(self, count: int) -> None:
        # Using a token uses all before it, so oldest first, then deepest first, removes only leaves.
        slots = np.lexsort((-self._depth, self._last_used))[:count]
        self._evicted.update((self._hashes[slot], None) for slot in slots.tolist())
        self.forget(slots)


def footprint(sequences: Sequence[tuple[tuple[int, ...], Ids]]) -> tuple[Ids, int]:
    """The slots that these sequences' cached prefixes hold, and how many more the sequences need together."""
    # Each tail starts with the slot that it hangs from. Sorted, it shares the most with the one before it.
    tails = sorted((int(slots[-1]) if len(slots) else _ROOT, *tokens[len(slots) :]) for tokens, slots in sequences)
    missing = 0
    for before, tail in pairwise([(), *tails]):
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(before, tail, strict=False)))
        missing += len(tail) - max(1, shared)
    return np.unique(np.concatenate([slots for _, slots in sequences])), missing
