"""Thompson's automaton for banned regular expressions, which reads a text token by token in linear time.

Unlike a backtracking matcher, it also knows where each unfinished match began, and so what may yet be taken back.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from playground.errors import PlaygroundError, brief

# Python's own parser, so that a pattern means what it means to `re`. These modules have no type stubs.
_PARSER, _COMPILER = import_module("re._parser"), import_module("re._compiler")
_MOST_NODES = 200_000
_MOST_WORK = 3_000_000  # nodes visited in one go, which takes about a second
_CHARACTERS = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_ASSERTIONS = ("AT_BOUNDARY", "AT_NON_BOUNDARY", "AT_BEGINNING")
_LINE_BREAK = "\n"  # also stands for both ends of the text

Nodes = frozenset[int]
_Test = Callable[[str], object]
NO_NODES: Nodes = frozenset()


class _Node(NamedTuple):
    then: list[int]
    reads: _Test | None = None  # the character that it consumes
    asserts: tuple[str, int] | None = None  # with the pattern's flags
    ends: str = ""  # the knob whose match is complete here


class Match(NamedTuple):
    """A match of a banned text: the position of the token in which it begins, and the parameter that bans it."""

    start: int
    knob: str


class Scan(NamedTuple):
    """The state of the banned-regex matcher after some tokens: its unfinished matches and any partial character."""

    threads: tuple[tuple[int, Nodes], ...] = ()  # unfinished matches, by the place of their first token
    before: str = _LINE_BREAK  # the `kind_of` the last character
    partial: bytes = b""  # of an unfinished character
    partial_start: int = 0

    @property
    def is_clean(self) -> bool:
        """Whether the text read so far ends with no partial match of a banned pattern, and no partial character."""
        return not (self.threads or self.partial)


def kind_of(character: str) -> str:
    """A representative of a character's class for regex assertions: ASCII word, other word, line break or other."""
    if character.isalnum() or character == "_":
        return "a" if character.isascii() else "é"
    return _LINE_BREAK if character == _LINE_BREAK else " "


def whole_characters(data: bytes) -> tuple[str, bytes]:
    """The text of these bytes, and the bytes of an unfinished last character."""
    text, used = codecs.utf_8_decode(data, "replace", False)
    return text, data[used:]


class Automaton:
    """The banned regular expressions of one generation as one NFA, with a cache of its transitions."""

    def __init__(self, patterns: Mapping[str, Iterable[str]]) -> None:
        self._nodes: list[_Node] = []
        self._tests: dict[object, _Test] = {}
        self._closures: dict[tuple[Nodes, str, str], tuple[dict[_Test, list[int]], str]] = {}
        self._steps: dict[tuple[Nodes, str, str], tuple[Nodes, str]] = {}
        self._unended: dict[tuple[Nodes, str], tuple[Nodes, str]] = {}
        self._work = self._earlier_work = 0
        self._knobs = " and ".join(patterns)
        self.first = frozenset(self._compiled(knob, one) for knob, own in patterns.items() for one in own)

    def read(self, scan: Scan, piece: bytes, place: int) -> tuple[Scan, Match | None]:
        """Feed one token's bytes to the matcher. Returns the new state, and the earliest banned match or None.

        `place` is the token's position. Assertions such as `\\b` are judged as if the text ended after this token.
        """
        text, partial = whole_characters(scan.partial + piece)
        threads, before, start = scan.threads, scan.before, scan.partial_start if scan.partial else place
        matches = []
        for character in text:
            moved, seen = dict[int, Nodes](), set[int]()
            for began, nodes in (*threads, (start, self.first)):
                after, knob = self.step(nodes, before, character)
                matches += [Match(began, knob)] if knob else []
                if not seen.issuperset(after):
                    moved[began] = moved.get(began, NO_NODES) | (after - seen)
                    seen |= after
            self.spend(len(seen) + len(threads))
            threads, before, start = tuple(moved.items()), kind_of(character), place
        ends = [(began, *self.at_end(nodes, before)) for began, nodes in threads]
        matches += [Match(began, knob) for began, _, knob in ends if knob]
        going_on = tuple((began, nodes) for began, nodes, _ in ends if nodes)
        return Scan(going_on, before, partial, start), min(matches, default=None)

    def step(self, nodes: Nodes, before: str, character: str) -> tuple[Nodes, str]:
        """The NFA states after a character, and the parameter whose ban matches just before it, if one does."""
        if (found := self._steps.get(key := (nodes, before, character))) is None:
            readers, knob = self._closure(nodes, before, kind_of(character))
            after = frozenset(node for test, then in readers.items() if test(character) for node in then)
            self.spend(5 + len(readers) + len(after))
            found = self._steps[key] = after, knob
        return found

    def at_end(self, nodes: Nodes, before: str) -> tuple[Nodes, str]:
        """If the text ended here: the NFA states that would not match, and the parameter whose ban would, or ""."""
        if (found := self._unended.get((nodes, before))) is None:
            left, knob = nodes, self._closure(nodes, before, _LINE_BREAK)[1]
            if knob:
                left = frozenset(node for node in nodes if not self._closure(frozenset([node]), before, _LINE_BREAK)[1])
            found = self._unended[nodes, before] = left, knob
        return found

    def renew_budget(self) -> None:
        """Reset the count of work that `spend` limits, and empty the transition caches if they have grown large."""
        self._earlier_work, self._work = self._earlier_work + self._work, 0
        if self._earlier_work > 2 * _MOST_WORK:
            self._closures, self._steps, self._unended, self._earlier_work = {}, {}, {}, 0

    def spend(self, work: int) -> None:
        """Count matching work, and raise past the limit. Counting steps, not seconds, makes refusals deterministic."""
        self._work += work
        if self._work > _MOST_WORK:
            raise PlaygroundError(f"{self._knobs} cannot be followed in time; use fewer entries, or simpler ones.")

    def _closure(self, nodes: Nodes, before: str, after: str) -> tuple[dict[_Test, list[int]], str]:
        """The NFA's epsilon closure: the states behind each test of the next character, and any ban that matches."""
        if (found := self._closures.get((nodes, before, after))) is None:
            readers, knobs, seen, stack = defaultdict[_Test, list[int]](list), [""], set(nodes), list(nodes)
            while stack:
                node = self._nodes[stack.pop()]
                if node.reads:
                    readers[node.reads] += node.then
                elif node.ends:
                    knobs.append(node.ends)
                elif not node.asserts or _holds(*node.asserts, before, after):
                    stack += [then for then in node.then if then not in seen]
                    seen.update(node.then)
            self.spend(5 + len(seen))
            found = self._closures[nodes, before, after] = readers, max(knobs)
        return found

    def _compiled(self, knob: str, pattern: str) -> int:
        try:
            parsed = _PARSER.parse(pattern)
            if not parsed.getwidth()[0]:
                raise re.error("it matches even an empty text")
            return self._sequence(parsed, parsed.state.flags, self._add(_Node([], ends=knob)))
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise PlaygroundError(f"{knob} cannot use {brief(pattern)} ({error}); repair or remove it.") from None

    def _add(self, node: _Node) -> int:
        if len(self._nodes) == _MOST_NODES:
            raise re.error("with it, the entries are too long or repeat too much")
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _sequence(self, items: Any, flags: int, then: int) -> int:
        """Compile a sequence of parsed regex items to NFA states that lead to `then`, and return the first."""
        for operation, argument in reversed(list(items)):
            then = self._item(operation, argument, flags, then)
        return then

    def _item(self, operation: Any, argument: Any, flags: int, then: int) -> int:
        if operation.name in _CHARACTERS:
            return self._add(_Node([then], reads=self._test(operation, argument, flags)))
        if operation.name == "AT":
            if argument.name not in _ASSERTIONS:
                raise re.error(r"the text's two ends are unknown, so write ^ and \n for those of a line")
            return self._add(_Node([then], asserts=(argument.name, flags)))
        if operation.name == "BRANCH":
            return self._add(_Node([self._sequence(branch, flags, then) for branch in argument[1]]))
        if operation.name == "SUBPATTERN":
            return self._sequence(argument[3], (flags | argument[1]) & ~argument[2], then)
        if operation.name not in ("MAX_REPEAT", "MIN_REPEAT"):
            raise re.error("look-arounds, back-references and atomic groups are not supported")
        least, most, body = argument
        end = then
        if most == _PARSER.MAXREPEAT:
            then = self._add(_Node(loop := [end]))
            loop.append(self._sequence(body, flags, then))
        for copy in range(least if most == _PARSER.MAXREPEAT else most, 0, -1):
            then = self._add(_Node([self._sequence(body, flags, then), *([end] if copy > least else [])]))
        return then

    def _test(self, operation: Any, argument: Any, flags: int) -> _Test:
        if (key := (operation, str(argument), flags)) not in self._tests:
            spans = [span for kind, span in argument if kind.name == "RANGE"] if operation.name == "IN" else []
            self.spend(200 + sum(min(high - low, 2**16) for low, high in spans))  # `re` walks through each
            alone = _PARSER.SubPattern(_PARSER.State(), [(operation, argument)])
            self._tests[key] = _COMPILER.compile(alone, flags).match
        return self._tests[key]


def _holds(assertion: str, flags: int, before: str, after: str) -> bool:
    if assertion == "AT_BEGINNING":
        return before == _LINE_BREAK
    letters = "a" if flags & re.ASCII else "aé"
    return ((before in letters) != (after in letters)) == (assertion == "AT_BOUNDARY")
