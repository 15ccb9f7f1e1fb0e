"""Match world info keys (words, or regular expressions such as `/wol(f|ves)/i`) to find a story's active entries."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from playground.story.decorators import decorated
from playground.story.patterns import PatternIndex, TimedSearch, is_pattern
from playground.story.rewriting import without_comments
from playground.story.story import Entry, Story

Active = tuple[tuple[int, str], ...]  # each entry's index in the list, and why it is active

_KEY_END = 4  # characters
_PATTERN_REACH = 200  # characters by which a pattern's match in the output may reach back into the story
_BOTH = " & "


class Scanner:
    """Finds a story's active world info entries. It scans the story once, and after each token only the output.

    Without a seed, entries that depend on chance count as active.
    """

    def __init__(self, story: Story, submitted: str = "", seed: int | None = None) -> None:
        self._story, self._submitted, self._seed = story, submitted, seed
        self._patterns = TimedSearch()
        self._last_window: tuple[object, str] = (None, "")  # only one, as each may be the whole story
        self._in_story: dict[object, tuple[bool, str]] = {}  # whether a key occurs, and the text's end
        self._entries = list(map(decorated, story.entries))
        self._candidates = [
            (index, entry)
            for index, (entry, _) in enumerate(self._entries)
            if entry.content and not entry.disabled and self._is_lucky(index, entry)
        ]
        if story.dynamic:
            self._touched_by("")  # builds the indices now, and not on the engine's thread

    def active(self, output: str = "") -> Active:
        """The index of each world info entry that the story or the model's `output` activates, with the reason."""
        self._patterns.add_token()
        output = output if self._story.dynamic else ""
        outputs = {True: output, False: _folded(output)}
        if not output:
            return tuple(self._without_output.items())
        touched = self._touched_by(output)
        reasons = self._without_output | {index: self._full_reason(index, outputs) for index in touched}
        return tuple(sorted(pair for pair in reasons.items() if pair[1]))

    @cached_property
    def _without_output(self) -> dict[int, str]:
        reasons = ((index, self._full_reason(index, {True: "", False: ""})) for index, _ in self._candidates)
        return {index: reason for index, reason in reasons if reason}

    def _full_reason(self, index: int, outputs: dict[bool, str]) -> str:
        entry = self._entries[index].entry
        reason = self._reason(entry, outputs)
        return reason and reason + self._odds(entry) + self._entries[index].remark

    def _touched_by(self, output: str) -> set[int]:
        """The indices of the entries with a key that may end in this output, and so need a new check."""
        found: list[Iterable[int]] = [index.possible_in(end + output) for end, index in self._by_literals.items()]
        (inside, straddling), output = self._by_key_end, _folded(output)
        pieces = {output[at : at + size] for size in range(_KEY_END + 1) for at in range(len(output))}
        found += [inside[piece] for piece in pieces & inside.keys()]
        found += [straddling.get(output[:size], []) for size in range(1, _KEY_END)]
        return set().union(*found)

    @cached_property
    def _by_key_end(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Entries by their keys' last characters: for keys inside the output, and for keys begun before it."""
        inside: dict[str, list[int]] = {}
        straddling: dict[str, list[int]] = {}
        for index, entry in self._candidates:
            for term in (term for key in entry.all_keys for term in (terms(key) if entry.patterns else [key])):
                if entry.patterns and is_pattern(term):
                    continue
                end = _folded(term)[-_KEY_END:]
                inside.setdefault(end, []).append(index)
                for size in range(1, len(end)):
                    straddling.setdefault(end[-size:], []).append(index)
        return inside, straddling

    @cached_property
    def _by_literals(self) -> dict[str, PatternIndex]:
        """Prefilters for the entries' regex keys, keyed by the story's last characters, in which a match may begin."""
        by_scope: dict[tuple[int, int | None], list[tuple[str, int]]] = {}
        for index, entry in self._candidates:
            if keys := [term for key in entry.all_keys if entry.patterns for term in terms(key) if is_pattern(term)]:
                by_scope.setdefault(self._scope(entry), []).extend((key, index) for key in keys)
        by_end: dict[str, list[tuple[str, int]]] = {}
        for scope, patterns in by_scope.items():
            by_end.setdefault(self._window(*scope)[-_PATTERN_REACH - 1 :], []).extend(patterns)
        return {end: PatternIndex(patterns) for end, patterns in by_end.items()}

    def _is_lucky(self, index: int, entry: Entry) -> bool:
        if self._seed is None or entry.probability == 100:
            return entry.probability > 0
        # The number of turns is in it, so that a fixed seed still rolls anew each turn.
        name = f"{self._seed}/world info/{len(self._story.actions)}/{index}"
        roll = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=6).digest(), "little") / 2**48
        return 100 * roll < entry.probability

    def _odds(self, entry: Entry) -> str:
        if entry.probability == 100:
            return ""
        return f", {'if it wins' if self._seed is None else 'and won'} its {entry.probability:g}% chance"

    def _reason(self, entry: Entry, outputs: dict[bool, str]) -> str:
        if entry.constant:
            return "constant"

        def occurs(key: str) -> bool:
            return all(self._occurs(term, entry, outputs) for term in (terms(key) if entry.patterns else [key]))

        def found(keys: Sequence[str], needs_all: bool = False) -> Sequence[str]:
            if needs_all:
                return keys if all(map(occurs, keys)) else ()
            return next(([key] for key in keys if occurs(key)), ())

        if not (first := found(entry.keys)):
            return ""
        second = found(entry.secondary_keys, entry.match_all)
        if (entry.secondary_keys and not second) or found(entry.anti_keys, entry.match_all):
            return ""
        return " and ".join(f"“{key}”" for key in (*first, *second))

    def _occurs(self, key: str, entry: Entry, outputs: dict[bool, str]) -> bool:
        is_regex = entry.patterns and is_pattern(key)
        keeps_case = is_regex or (self._story.case_sensitive if entry.case_sensitive is None else entry.case_sensitive)
        key = key if keeps_case else _folded(key)
        scope = (*self._scope(entry), keeps_case)

        def search(text: str, start: int) -> bool:
            if is_regex:
                return self._patterns.finds(key, text, start)
            if text.find(key, start) < 0:
                return False
            if not entry.whole_words or len(key.split()) > 1:
                return True
            # As in SillyTavern, only ASCII continues a word, so that it works in scripts without spaces.
            return bool(re.compile(rf"(?<!\w){re.escape(key)}(?!\w)", re.ASCII).search(text, start))

        lookup, reach = (key, scope, is_regex, entry.whole_words), _PATTERN_REACH if is_regex else len(key)
        if lookup not in self._in_story:
            if self._last_window[0] != scope:
                text = self._window(*scope[:2])
                self._last_window = scope, text if keeps_case else _folded(text)
            text = self._last_window[1]
            # One character more, so that the cut does not look like the start of a word or of the text.
            self._in_story[lookup] = search(text, 0), text[-reach - 1 :]
        (is_there, end), output = self._in_story[lookup], outputs[keeps_case]
        return is_there or (bool(output) and search(end + output, int(len(end) > reach)))

    def _scope(self, entry: Entry) -> tuple[int, int | None]:
        if entry.scan_depth is None and entry.scan_characters is None:
            return self._story.scan_depth, self._story.scan_characters
        return entry.scan_depth or self._story.scan_depth, entry.scan_characters

    def _window(self, depth: int, characters: int | None) -> str:
        if characters is not None:
            return "".join(self._turns)[-characters:]  # 0 gives all
        text = "".join((self._story.prompt, *self._story.actions[-depth:], self._submitted)[-depth - 1 :])
        # A comment may have begun in any earlier turn.
        return "".join(self._turns[-depth - 1 :]) if "|>" in text else text

    @cached_property
    def _turns(self) -> list[str]:
        return without_comments((self._story.prompt, *self._story.actions, self._submitted))


def _folded(text: str) -> str:
    # Browsers' editors slip in no-break spaces, and a final sigma depends on what follows.
    return text.lower().replace("\xa0", " ").replace("ς", "\N{GREEK SMALL LETTER SIGMA}")


def terms(key: str) -> list[str]:
    """Split a world info key at ` & `, NovelAI's notation for terms that must all occur, as in `wolf & moon`."""
    return [key] if is_pattern(key) else [term.strip() for term in key.split(_BOTH) if term.strip()]
