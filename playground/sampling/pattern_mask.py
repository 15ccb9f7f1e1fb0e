"""The tokens that would complete a banned regular expression, from a lazy DFA over the whole vocabulary at once."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from playground.sampling.automaton import NO_NODES, Automaton, Match, Nodes, Scan, kind_of, whole_characters
from playground.sampling.distribution import Ids, Mask
from playground.sampling.token_sets import as_ids
from playground.tokenizer import Tokenizer

_REACH = 1024  # tokens by which a match may reach back into the prompt, or into the text that a run continues
_UNKNOWN, _MATCHED = 0, 1  # among the DFA's states
_KEPT_STATES, _STATE_WORK = 20_000, 50  # with the automaton's budget, these bound the table


class _State(NamedTuple):
    """A DFA state, as sets of NFA states. The many matches that the last character began are shared, so kept apart."""

    older: Nodes
    newest: Nodes
    before: str
    partial: bytes


class _Columns:
    """The vocabulary's bytes by offset: for each offset, an array of the byte that each ordinary token has there.

    The tokens are sorted longest first.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        special = tokenizer.special_ids | tokenizer.eos_ids
        pieces = [b"" if token in special else piece or b"" for token, piece in enumerate(tokenizer.pieces)]
        sizes, joined = as_ids(map(len, pieces)), np.frombuffer(b"".join(pieces), np.uint8)
        self.ids = np.argsort(-sizes)[: np.count_nonzero(sizes)]
        starts, sizes = (sizes.cumsum() - sizes)[self.ids], sizes[self.ids]
        self.columns = [joined[starts[sizes > place] + place] for place in range(sizes.max(initial=0))]


_COLUMNS: WeakKeyDictionary[Tokenizer, _Columns] = WeakKeyDictionary()


class TextScanner:
    """Matches banned regular expressions against token ids. Positions count from the first generated token."""

    def __init__(self, automaton: Automaton, tokenizer: Tokenizer) -> None:
        self.automaton, self.tokenizer = automaton, tokenizer

    def read(self, scan: Scan, token: int, previous: int | None, place: int) -> tuple[Scan, Match | None]:
        """Feed one token to the matcher. Returns its new state, and the earliest banned match or None.

        A special token is no text, and no match reaches across it.
        """
        self.automaton.renew_budget()
        return self._read(scan, token, previous, place)

    def _read(self, scan: Scan, token: int, previous: int | None, place: int) -> tuple[Scan, Match | None]:
        if token in self.tokenizer.special_ids or token in self.tokenizer.eos_ids:
            return Scan(), None
        return self.automaton.read(scan, self.tokenizer.piece(token, previous), place)

    def scan_of(self, prompt: Sequence[int] | Ids, generated: Sequence[int] | Ids) -> Scan:
        """The banned-regex matcher's state at the end of a text. Matches that the text already holds are ignored."""
        scan, ids = Scan(), list(map(int, (*prompt[-_REACH:], *generated[-_REACH:])))[-_REACH:]
        self.automaton.renew_budget()
        for place, (token, previous) in enumerate(zip(ids, [None, *ids], strict=False), len(generated) - len(ids)):
            scan = self._read(scan, token, previous, place)[0]
        return scan


class PatternMask:
    """Finds the tokens that would complete a banned regular expression, from the token history alone."""

    _table: NDArray[np.int32]  # the next state, by state and byte

    def __init__(self, scanner: TextScanner) -> None:
        self._scanner, self._automaton, self._tokenizer = scanner, scanner.automaton, scanner.tokenizer
        self._scans: LRUCache[tuple[int, int], Scan] = LRUCache(4096)  # by the history's length and hash
        self._masks: LRUCache[_State, Mask] = LRUCache(128)
        self._forget_states()

    def completing(self, history: Ids, generated: int) -> Ids:
        """The ids of the tokens that would complete a banned match. `generated` counts the history's non-prompt ids."""
        scan = self._scan(history, generated)
        self._automaton.renew_budget()
        if len(self._states) > _KEPT_STATES:
            self._forget_states()
        nodes = NO_NODES.union(*(own for _, own in scan.threads))
        mask = self._mask(state := _State(nodes, NO_NODES, scan.before, scan.partial))
        if len(history) and len(spaced := as_ids(self._tokenizer.spaced_after(int(history[-1])))):
            mask, after_space = mask.copy(), self._after(state, b" ")
            mask[spaced] = self._mask(after_space)[spaced] if after_space else True
        return np.flatnonzero(mask)

    def _scan(self, history: Ids, generated: int) -> Scan:
        earlier, own = ((len(ids), hash(ids.tobytes())) for ids in (history[:-1], history))
        if own not in self._scans:
            if generated and len(history) > 1 and earlier in self._scans:
                previous, token = history[-2:].tolist()
                self._scans[own] = self._scanner.read(self._scans[earlier], token, previous, generated - 1)[0]
            else:
                self._scans[own] = self._scanner.scan_of(*np.split(history, [len(history) - generated]))
        return self._scans[own]

    def _mask(self, state: _State) -> Mask:
        if state not in self._masks:
            if self._tokenizer not in _COLUMNS:
                _COLUMNS[self._tokenizer] = _Columns(self._tokenizer)
            vocabulary = _COLUMNS[self._tokenizer]
            reached = np.full(len(vocabulary.ids), self._number(state), np.int32)
            for column in vocabulary.columns:
                cells = reached[: len(column)] * 256 + column
                for cell in np.unique(cells[self._table[cells] == _UNKNOWN]).tolist():
                    number = self._number(self._after(self._states[cell // 256], bytes([cell % 256])))
                    self._table[cell] = number  # only now, as the table may have been replaced
                reached[: len(column)] = self._table[cells]
            mask = self._masks[state] = np.zeros(len(self._tokenizer), np.bool_)
            mask[vocabulary.ids] = np.array(self._matches_at_end)[reached]
        return self._masks[state]

    def _after(self, state: _State, data: bytes) -> _State | None:
        """The state after these bytes, or None if a match ends among them."""
        automaton, (older, newest, before, partial) = self._automaton, state
        text, partial = whole_characters(partial + data)
        for character in text:
            (one, ended), (other, also_ended) = (automaton.step(own, before, character) for own in (older, newest))
            if ended or also_ended:
                return None
            older = one | other if one and other else one or other
            newest, before = automaton.step(automaton.first, before, character)[0], kind_of(character)
        automaton.spend(10 + len(older))
        return _State(older, newest, before, partial)

    def _number(self, state: _State | None) -> int:
        if state is None:
            return _MATCHED
        if state not in self._numbers:
            self._automaton.spend(_STATE_WORK)
            ends = any(self._automaton.at_end(nodes, state.before)[1] for nodes in (state.older, state.newest))
            self._numbers[state] = len(self._states)
            self._states.append(state)
            self._matches_at_end.append(ends)
            if len(self._states) * 256 > len(self._table):
                self._table = np.pad(self._table, (0, len(self._table)))
        return self._numbers[state]

    def _forget_states(self) -> None:
        self._numbers: dict[_State, int] = {}
        self._states = [_State(NO_NODES, NO_NODES, "", b"")] * 2  # placeholders for the unknown and the matched
        self._matches_at_end = [False, True]
        self._table = np.zeros(64 * 256, np.int32)
        self._table[_MATCHED * 256 : (_MATCHED + 1) * 256] = _MATCHED
