"""Translate a schema, a regex or a grammar into llguidance's format, and llguidance's errors into ours."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from llguidance import LLMatcher

from playground.errors import PlaygroundError
from playground.sampling.grammar.gbnf import lark_of_gbnf
from playground.sampling.grammar.patterns import with_ascii_classes
from playground.sampling.grammar.schema import PlainSchema
from playground.sampling.grammar.schema_reader import refusal

# Else, where only one text can follow, it would allow only that text's usual tokens.
_WHOLE_MASK = '%llguidance {"no_forcing": true}\nstart: @asked'
# A base model may write white space for ever.
_JSON_OPTIONS: Any = {"whitespace_pattern": r"\x20|\n[\x20\t]{0,16}"}
_GBNF_RULE = re.compile(r"(?m)^[ \t]*[\w-]+[ \t]*::=")
_LARK_LINE = re.compile(r"(?m)^[ \t]*(%\w|[?!]{0,2}\w[\w.-]*[ \t]*(\[[^\]\n]*\][ \t]*)?:(?!=))")
# Comments, strings and special tokens are passed over. An unclosed one takes the rest, which keeps the search linear.
_LARK_PART = re.compile(r'(?s)(?:#|//)[^\n]*|"(?:\\.|[^"\\])*"?|<[^<>\s]+>|(?P<regex>/(?:\\.|[^/\\])*/?)|%json\s*')
_TOO_COMPLEX = re.compile(r"(?i)fuel|too (big|large|complex|many)|\blimits?\b|max is \d|exhausted")
_OUR_WORDS = {
    "lookarounds not supported": r"a word boundary (\b, \B) or an anchor inside an expression cannot be followed; "
    r"write the character beside it, such as a space or \W",
    "min/maxProperties only supported": "minProperties and maxProperties cannot count keys that are optional; "
    "require the keys, or leave the bound out",
    "Unsatisfiable schema": "no value fits it",
}


@dataclass
class Source:
    """A grammar in llguidance's format, with notices of what it does not enforce."""

    text: str = ""
    schema: PlainSchema | None = None
    notices: list[str] = field(default_factory=list)


def compiled_source(knob: str, text: str) -> Source:
    source = Source()
    try:
        if knob == "grammar":
            asked = {"lark_grammar": _plain_lark(text, source.notices) if _is_lark(text) else lark_of_gbnf(text)}
        elif knob == "regex":
            (asked,) = json.loads(LLMatcher.grammar_from_regex(with_ascii_classes(text)))["grammars"]
        else:
            source.schema = PlainSchema(json.loads(text))
            source.notices = source.schema.notices
            wrapped = LLMatcher.grammar_from_json_schema(json.dumps(source.schema.root), _JSON_OPTIONS)
            (asked,) = json.loads(wrapped)["grammars"]
    except PlaygroundError:
        raise
    except RecursionError:
        raise PlaygroundError(f"{knob} is nested too deeply; simplify it.") from None
    except Exception as error:  # the GBNF parser raises plain Exception
        raise PlaygroundError(explained(knob, text, str(error))) from None
    source.text = json.dumps({"grammars": [{"lark_grammar": _WHOLE_MASK}, {**asked, "name": "asked"}]})
    return source


def _is_lark(text: str) -> bool:
    return not _GBNF_RULE.search(text) and bool(_LARK_LINE.search(text))


def _plain_lark(text: str, notices: list[str]) -> str:
    """A Lark grammar with its embedded regexes and JSON schemas rewritten as stand-alone ones are."""
    parts, end = [], 0
    while found := _LARK_PART.search(text, end):
        parts += [text[end : found.start()], with_ascii_classes(found[0]) if found["regex"] else found[0]]
        end = found.end()
        if found[0].startswith("%json") and text.startswith("{", end):
            written, end = json.JSONDecoder().raw_decode(text, end)
            try:
                schema = PlainSchema(written)
                if schema.has_unique_items:
                    raise refusal("", "uniqueItems works only in a schema on its own")
            except PlaygroundError as error:
                raise PlaygroundError(f"grammar has an error in line {_line(text, found.end())}: {error}") from None
            notices += schema.notices
            parts.append(json.dumps(schema.root))
    return "".join(parts) + text[end:]


def _line(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def explained(knob: str, text: str, problem: str, schema: PlainSchema | None = None) -> str:
    """An error of llguidance as a one-line message, with its place in the user's text where that is known."""
    at, problem = schema.located(problem) if schema and not _TOO_COMPLEX.search(problem) else ("", problem)
    place = re.match(r"(?:at )?(\d+)\(\d+\): ", problem)
    cause = re.search(r"(?m)^error: (.+)", problem)
    words = cause[1] if cause else problem[place.end() if place else 0 :].splitlines()[0]
    ours = next((ours for theirs, ours in _OUR_WORDS.items() if theirs in words), None)
    if not ours and _TOO_COMPLEX.search(problem):
        limit = problem.splitlines()[0].partition(";")[0][:150]
        return f"{knob} is too complex to follow ({limit}); simplify it."
    if ours and (reason := words.partition("Unsatisfiable schema: ")[2]):
        ours += f" ({reason})"
    words = (ours or words)[:300].rstrip(".")
    if schema:
        return str(refusal(at, words))
    line = int(place[1]) if place and knob == "grammar" and _is_lark(text) else 1 if knob == "regex" else None
    if line is None and not re.search(r"line \d", words):
        for name in re.findall(r"""(?:Rule '|regex ")([^'"\s]+)""", problem):
            if found := re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text):
                line = line or _line(text, found.start())
    return f"{knob} has an error{f' in line {line}' if line else ''}: {words}."
