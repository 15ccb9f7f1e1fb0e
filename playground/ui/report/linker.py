"""Bundle some of the page's ES modules into one script, for offline reports.

An import map would need a Content Security Policy that lets any `data:` script run; one script needs only its hash.
"""

import json
import posixpath
import re
from collections.abc import Iterable
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

STATIC = Path(__file__).parents[1] / "static"

_COMMENT_OR_INDENT = re.compile(r"/\*\*.*?\*/|^[ ]*//[^\n]*\n|^[ ]+", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r'^import \{([^}]*)\} from "([^"]+)";', re.MULTILINE)
_EXPORT = re.compile(r"^export (default )?(?=(?:async )?(?:function\*?|class|const) (\w+|\[[\w, ]+\]))", re.MULTILINE)


class _Module(NamedTuple):
    code: str
    imports: list[str]


@cache
def _module(name: str) -> _Module:
    """One JavaScript module rewritten as a statement that stores its exports in `MODULES`, for bundling."""
    imports, exports = list[str](), list[str]()

    def imported(found: re.Match[str]) -> str:
        imports.append(posixpath.normpath(posixpath.join(posixpath.dirname(name), found[2])))
        return f"const {{{found[1].replace(' as ', ': ')}}} = MODULES[{json.dumps(imports[-1])}];"

    def exported(found: re.Match[str]) -> str:
        exports.append(f"default: {found[2]}" if found[1] else found[2].strip("[]"))
        return ""

    code = _COMMENT_OR_INDENT.sub("", (STATIC / name).read_text(encoding="utf-8"))
    code = _EXPORT.sub(exported, _IMPORT.sub(imported, code))
    if other := re.search(r"^(?:import|export)[ {].*", code, re.MULTILINE):
        raise ValueError(f"{name} has a statement that cannot be linked: {other[0]}")
    return _Module(
        f"MODULES[{json.dumps(name)}] = (() => {{\n{code}\nreturn {{{', '.join(exports)}}};\n}})();", imports
    )


def linked(entries: Iterable[str]) -> str:
    """A script that fills `MODULES` with the exports of these files of `static/`, and of all that they import."""
    graph, waiting = dict[str, list[str]](), list(entries)
    while waiting:
        if (name := waiting.pop()) not in graph:
            graph[name] = _module(name).imports
            waiting += graph[name]
    code = "\n".join(_module(name).code for name in TopologicalSorter(graph).static_order())
    return "const MODULES = {};\n" + re.sub(r"<(?=/script|!--)", r"\\x3c", re.sub(r"\n+", "\n", code), flags=re.I)
