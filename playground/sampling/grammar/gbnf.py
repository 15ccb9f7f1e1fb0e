"""Convert a GBNF grammar (llama.cpp's format) to a Lark grammar that allows the same texts.

GBNF has no lexer, and llguidance has a greedy one. Without recursion the whole grammar becomes one lexeme, and with it
each character is one. Either way no lexeme can run into the next.
"""

import re
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import groupby

from llguidance import gbnf_to_lark as gbnf

_MOST_RULES = 1000
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\.|[\s\S]"
_RANGE = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_SHARED_CHARACTERS = 4  # of alternative words, so that a long list does not fill the parser's row


def lark_of_gbnf(text: str) -> str:
    text = re.sub(r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|.)", _without_long_escape, text)
    rules = gbnf.GrammarParser().parse(text.replace("\r\n", "\n") + "\n")
    if len(rules) > _MOST_RULES:
        raise ValueError(f"too many rules: more than {_MOST_RULES}")
    uses = {name: list(_names_in(rule)) for name, rule in rules.items()}
    for name in ("root", *(name for names in uses.values() for name in names)):
        if name not in rules:
            raise ValueError(f"Rule '{name}' not found")
    reached = ["root"]
    for name in reached:
        reached += [used for used in dict.fromkeys(uses[name]) if used not in reached]
    try:
        TopologicalSorter({name: uses[name] for name in reached}).prepare()
        letter = "R"  # Lark's terminals have capitals
    except CycleError:
        letter = "r"
    writer = _Writer({name: f"{letter}{number}" for number, name in enumerate(reached)}, letter == "r")
    lines = [f"start: {letter}0", *(f"{writer.names[name]}: {writer(rules[name])}" for name in reached)]
    for name in writer.looped:  # which grows meanwhile
        lines.append(f"{writer.names[name]}_looped: {writer.in_loop(rules[name].alternatives)}")
    return "\n".join(lines)


class _Writer:
    def __init__(self, names: dict[str, str], by_character: bool) -> None:
        self.names, self._by_character = names, by_character
        self.looped: list[str] = []  # the rules that are also needed as `in_loop` writes them

    def __call__(self, node: gbnf.ASTNode) -> str:
        match node:
            case gbnf.RuleRefNode():
                return self.names[node.name]
            case gbnf.LiteralNode():
                return self._word(_word_of(node))
            case gbnf.RegexNode():
                return _character_class(node.rx)
            case gbnf.RepetitionNode(min_times=0 | 1, max_times=None) if self._by_character:
                return f"({self.in_loop(node.node)}){'+' if node.min_times else '*'}"
            case gbnf.RepetitionNode():
                return f"({self(node.node)}){{{node.min_times},{'' if node.max_times is None else node.max_times}}}"
            case gbnf.AlternativeNode():
                return self._alternatives(node, self)
        return " ".join(map(self, node.children())) or '""'

    def in_loop(self, node: gbnf.ASTNode) -> str:
        """The Lark text of a repeated GBNF node without inner repetitions: (a+ | b)* becomes (a | b)*.

        That has far fewer parses.
        """
        match node := node.simplify():
            case gbnf.RuleRefNode():
                self.looped += [] if node.name in self.looped else [node.name]
                return f"{self.names[node.name]}_looped"
            case gbnf.RepetitionNode(min_times=0 | 1, max_times=None):
                return f"({self.in_loop(node.node)}){'' if node.min_times else '?'}"
            case gbnf.AlternativeNode():
                return self._alternatives(node, self.in_loop)
        return self(node)

    def _alternatives(self, node: gbnf.AlternativeNode, write: Callable[[gbnf.ASTNode], str]) -> str:
        options = [option.simplify() for option in node.alternatives]
        words = sorted({_word_of(option) for option in options if isinstance(option, gbnf.LiteralNode)})
        others = [write(option) for option in options if not isinstance(option, gbnf.LiteralNode)]
        return f"({' | '.join(self._words(words, _SHARED_CHARACTERS * self._by_character) + others)})"

    def _word(self, word: str) -> str:
        parts = word if self._by_character else [word] if word else []
        return " ".join(f"/{_escaped(part)}/" for part in parts) or '""'

    def _words(self, words: list[str], shared: int) -> list[str]:
        if not shared or len(words) < 2:
            return list(map(self._word, words))
        return [
            f"{self._word(first)} ({' | '.join(self._words([word[1:] for word in alike], shared - 1))})"
            for first, alike in groupby(words, lambda word: word[:1])
        ]


def _names_in(node: gbnf.ASTNode) -> Iterator[str]:
    if isinstance(node, gbnf.RuleRefNode):
        yield node.name
    for child in node.children():
        yield from _names_in(child)


def _without_long_escape(escape: re.Match[str]) -> str:
    """A long Unicode escape rewritten, as llguidance's parser drops its leading zeros and then fails."""
    if not (digits := escape[1] or escape[2]):
        return escape[0]
    return chr(code) if (code := int(digits, 16)) > 0xFF else rf"\x{code:02x}"


def _unescaped(character: str) -> str:
    if len(character) == 1:
        return character
    return chr(int(character[2:], 16)) if character[1] == "x" else _CONTROLS.get(character[1], character[1])


def _escaped(text: str) -> str:
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


def _word_of(literal: gbnf.LiteralNode) -> str:
    return "".join(map(_unescaped, re.findall(_CHARACTER, literal.value)))


def _character_class(source: str) -> str:
    """A GBNF character class as a regex. In GBNF a dot matches a line break too, and only ^ and - are special."""
    if source == ".":
        return "/(?s:.)/"
    negation = "^" if source.startswith("[^") else ""
    ranges = _RANGE.findall(source[1 + len(negation) : -1])
    return f"/[{negation}{''.join('-'.join(_escaped(_unescaped(end)) for end in ends if end) for ends in ranges)}]/"
