"""World info keys that are regular expressions: compile them, search within a time budget, and index them."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from playground.errors import PlaygroundError, brief

_FORM = re.compile(r"/((?:[^\\/]|\\.)+)/([gimsuy]*)", re.DOTALL)
_REPEAT = re.compile(r"(\)?)(?:\+|\{(\d+))")
_NOT_JAVASCRIPT = re.compile(r"(?<!\\)(?:\\\\)*\(\?(?![:=!<])")  # such as flags that would hide a repeat from us
_DIALECT = re.compile(r"\\u\{([0-9a-fA-F]{1,6})\}|\\k<(\w+)>|\[\^\]|\\.", re.DOTALL)
_LONGEST = 2000
_LARGEST_UNROLLED, _LARGEST_CACHED = 20_000, 300
_SECONDS, _SECONDS_PER_TOKEN = 1.0, 0.025
_INDEXED_END, _DEEPEST_GROUP = 4, 50
# The syntax that `_literals` understands. A pattern with anything else has no literals, and is always searched.
_PART = re.compile(
    r"(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?)|(?P<open>\((?:\?:|\?<?[=!]|\?<\w+>|(?![?*])))|(?P<close>\))|(?P<bar>\|)"
    r"|(?P<wild>[.^$]|\\[bBdDsSwWnrt]|\\[pP]\{\w+\}|\[(?:\^|(?!\^))(?:[^\[\]\\]|\\.)+\])|(?P<literal>\\\W|[^\\\[({])|(?P<other>.)",
    re.DOTALL,
)


def is_pattern(key: str) -> bool:
    return bool(_FORM.fullmatch(key))


def compiled(key: str) -> Any:
    is_small = len(key) <= _LONGEST and _unrolled_size(key) <= _LARGEST_CACHED
    return _cached(key) if is_small else _compile(key)


def _compile(key: str) -> Any:
    import regex  # here, so that start-up does not pay for it; unlike `re`, it can give up on a search

    source, letters = key[1:].rsplit("/", 1)
    try:
        if len(source) > _LONGEST or _unrolled_size(source) > _LARGEST_UNROLLED:
            raise regex.error("it is too long, or repeats too much")
        if _NOT_JAVASCRIPT.search(source):
            raise regex.error("JavaScript has no such group")
        flags = sum(flag for letter, flag in zip("ims", (regex.I, regex.M, regex.S), strict=True) if letter in letters)
        return regex.compile(_DIALECT.sub(_translated, source), flags, cache_pattern=False)
    except Exception as error:  # its parser raises several kinds
        raise PlaygroundError(
            f"The key {brief(key)} is no usable regular expression ({str(error)[:80]}); repair or remove it."
        ) from None


_cached = lru_cache(maxsize=4096)(_compile)


def _translated(match: re.Match[str]) -> str:
    if match[1] or match[2]:
        return rf"\U{int(match[1], 16):08x}" if match[1] else f"(?P={match[2]})"
    return r"[\s\S]" if match[0] == "[^]" else match[0]


def _unrolled_size(source: str) -> int:
    """An upper bound on a regex's size with its repeats expanded, which compiling does without any timeout."""
    repeats = [(group, 1 + int(least or 1)) for group, least in _REPEAT.findall(source)]
    longest_run = max((copies for group, copies in repeats if not group), default=1)
    return (len(source) + longest_run * len(repeats)) * math.prod(copies for group, copies in repeats if group)


class TimedSearch:
    """Searches with untrusted regular expressions under one time budget, which each generated token tops up.

    Running out raises, and skips nothing, as a prompt must not depend on the machine's speed.
    """

    def __init__(self) -> None:
        self._seconds = _SECONDS
        self._compiled: dict[str, Any] = {}

    def add_token(self, seconds: float = _SECONDS_PER_TOKEN) -> None:
        self._seconds = min(_SECONDS, self._seconds + seconds)

    def finds(self, key: str, text: str, start: int = 0) -> bool:
        return bool(self.search(key, text, start))

    def search(self, key: str, text: str, start: int = 0) -> Any:
        began = time.thread_time()
        try:
            if self._seconds <= 0:
                raise TimeoutError
            if key not in self._compiled:
                self._compiled[key] = compiled(key)
            return self._compiled[key].search(text, start, timeout=self._seconds)
        except (TimeoutError, MemoryError):
            raise PlaygroundError(
                f"The world info's regular expressions take too long, and were stopped at {brief(key)}; "
                "simplify that key, or search less text."
            ) from None
        finally:
            self._seconds -= time.thread_time() - began


class PatternIndex:
    """A prefilter for many regular expressions: indexes each by literal strings, one of which every match contains."""

    def __init__(self, patterns: Iterable[tuple[str, int]]) -> None:
        """Index pairs of a regular expression and the number by which `possible_in` reports it."""
        self._always: set[int] = set()
        self._by_end: dict[str, list[tuple[str, int]]] = {}
        for key, number in patterns:
            try:
                literals = _literals(_PART.finditer(key[1:].rsplit("/", 1)[0])) if len(key) <= _LONGEST else [""]
            except ValueError:
                literals = [""]
            for literal in literals:
                if literal:
                    self._by_end.setdefault(literal[-_INDEXED_END:], []).append((literal, number))
                else:
                    self._always.add(number)

    def possible_in(self, text: str) -> set[int]:
        """The numbers of the patterns that may match in a text."""
        text = _caseless(text) if self._by_end else ""
        ends = {text[at : at + size] for size in range(1, _INDEXED_END + 1) for at in range(len(text))}
        listed = (pair for end in ends & self._by_end.keys() for pair in self._by_end[end])
        return self._always | {number for literal, number in listed if literal in text}


def _literals(parts: Iterator[re.Match[str]], depth: int = 0) -> list[str]:
    """Parse a regex group into case-folded literal strings, one of which every match contains; perhaps just ""."""
    found: list[str] = []
    atoms: list[str | list[str]] = []  # of this alternative: a character, or what a wildcard or a group must hold
    for part in parts:
        kind, text = part.lastgroup, part[0]
        if kind == "other" or depth > _DEEPEST_GROUP or (kind == "close" and not depth):
            raise ValueError(text)
        if kind == "close":
            break
        if kind == "bar":
            found, atoms = found + _most_telling(atoms), []
        elif kind == "open":
            inside = _literals(parts, depth + 1)
            atoms.append([""] if text[-1] in "=!" else inside)  # what a lookaround sees is outside the match
        elif kind == "repeat":
            is_needed = text[0] == "+" or (text[0] == "{" and text[1] != "0")
            atoms[len(atoms) - (not is_needed) :] = [[""]]
        else:
            atoms.append(_caseless(text[-1]) if kind == "literal" else [""])
    return found + _most_telling(atoms)


def _most_telling(atoms: list[str | list[str]]) -> list[str]:
    """The most selective prefilter for a regex alternative: the set of literals whose shortest is longest."""
    choices, run = list[list[str]](), ""
    for atom in atoms:
        if isinstance(atom, str):
            run += atom
        else:
            choices, run = [*choices, [run], atom], ""
    return max([*choices, [run]], key=lambda literals: min(map(len, literals)))


def _caseless(text: str) -> str:
    """Case-fold a text, so that characters that match under the regex flag `i` become equal."""
    return text.lower().upper().replace("\N{COMBINING DOT ABOVE}", "")
